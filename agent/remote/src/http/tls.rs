//! Whom a client trusts, and who it says that it is.

use std::sync::{Arc, OnceLock};

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use plimsoll_core::{Failure, Reason};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use secrecy::{ExposeSecret, SecretString};

use super::connector::ProxyConnector;

/// A client's side of TLS. The default trusts the system's roots.
#[derive(Clone, Debug, Default)]
pub struct TlsOptions {
    /// More certificates to trust.
    pub ca_pem: Option<String>,
    /// ServerVerifier `ca_pem` alone, as a kubeconfig means it.
    pub only_ca: bool,
    pub identity: Option<Identity>,
    /// The name to expect in the certificate, in place of the URL's host.
    pub server_name: Option<String>,
    /// Accept any certificate, because the user's own file says so.
    pub insecure: bool,
}

/// A client certificate and its key.
/// One text may serve as both, as in the kubelet's `kubelet-client-current.pem`.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate_pem: String,
    pub key_pem: SecretString,
}

impl TlsOptions {
    /// Puts TLS on top of `tcp`, for the URLs that ask for it.
    pub(super) fn wrap(
        &self,
        tcp: ProxyConnector,
        offers_http2: bool,
    ) -> Result<HttpsConnector<ProxyConnector>, Failure> {
        let mut builder = HttpsConnectorBuilder::new()
            .with_tls_config(self.client_config()?)
            .https_or_http();

        if let Some(name) = &self.server_name {
            let name = ServerName::try_from(name.clone())
                .map_err(|error| invalid("the TLS server name", &error))?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }

        Ok(match offers_http2 {
            true => builder.enable_all_versions().wrap_connector(tcp),
            false => builder.enable_http1().wrap_connector(tcp),
        })
    }

    fn client_config(&self) -> Result<ClientConfig, Failure> {
        let provider = crypto_provider();
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| invalid("the TLS settings", &error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.verifier(&provider)?));

        let Some(identity) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let resolver = SingleCertAndKey::from(identity.certified_key(&provider)?);
        Ok(builder.with_client_cert_resolver(Arc::new(resolver)))
    }

    fn verifier(&self, provider: &CryptoProvider) -> Result<ServerVerifier, Failure> {
        let named = match &self.ca_pem {
            Some(pem) if !self.insecure => certificates(pem, "the CA certificate")?,
            _ => Vec::new(),
        };

        Ok(ServerVerifier {
            trusts_system: named.is_empty() || !self.only_ca,
            roots: OnceLock::new(),
            named,
            trusts_anyone: self.insecure,
            algorithms: provider.signature_verification_algorithms,
        })
    }
}

impl Identity {
    fn certified_key(&self, provider: &CryptoProvider) -> Result<CertifiedKey, Failure> {
        let chain = certificates(&self.certificate_pem, "the client certificate")?;

        let key = PrivateKeyDer::from_pem_slice(self.key_pem.expose_secret().as_bytes())
            .map_err(|_| invalid("the client key", &"it holds no unencrypted PEM private key"))?;
        let key = provider
            .key_provider
            .load_private_key(key)
            .map_err(|error| invalid("the client key", &error))?;

        // Any other error means only that rustls cannot read it: `openssl x509 -req` long made
        // version 1.
        let pair = CertifiedKey::new(chain, key);
        if pair.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
            return Err(invalid("the client certificate", &"the key is not its own"));
        }
        Ok(pair)
    }
}

/// The ciphers, for clients and servers alike.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the alternative is aws-lc, which is far larger"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// Every certificate in a PEM text. `None` if there is none, or one is malformed.
pub(crate) fn parse_certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    parsed.ok().filter(|found| !found.is_empty())
}

fn certificates(pem: &str, what: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    parse_certificates(pem).ok_or_else(|| invalid(what, &"it is not a PEM certificate"))
}

fn invalid(what: &str, cause: &dyn std::fmt::Display) -> Failure {
    Failure::cannot(Reason::InvalidCertificate, "use", what, cause)
}

/// rustls's own checks, with room for the self-signed certificates of private clouds.
#[derive(Debug)]
struct ServerVerifier {
    trusts_system: bool,
    roots: OnceLock<RootCertStore>,
    /// The user's own CA file.
    named: Vec<CertificateDer<'static>>,
    trusts_anyone: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerVerifier {
    /// The system's take a megabyte to read, so they wait for the first handshake.
    fn roots(&self) -> &RootCertStore {
        self.roots.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.named.clone());
            if self.trusts_system {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            roots
        })
    }

    /// `openssl req -x509` marks a self-signed certificate as a CA. OpenSSL and Go let a server
    /// present one that the user has named. Its dates are checked before this error can arise.
    fn is_named_self_signed(&self, presented: &CertificateDer<'_>, error: &rustls::Error) -> bool {
        self.named.contains(presented) && error.to_string().contains("CaUsedAsEndEntity")
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.trusts_anyone {
            return Ok(ServerCertVerified::assertion());
        }

        let parsed = ParsedCertificate::try_from(presented)?;
        let signed = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            self.roots(),
            chain,
            now,
            self.algorithms.all,
        );
        if let Err(error) = signed
            && !self.is_named_self_signed(presented, &error)
        {
            return Err(error);
        }

        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
