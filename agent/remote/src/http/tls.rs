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

use super::route::Route;

/// The default trusts the system's roots.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub ca_pem: Option<String>,
    /// Trust `ca_pem` alone, as a kubeconfig means it.
    pub only_ca: bool,
    pub identity: Option<Identity>,
    /// The name to expect in the certificate, in place of the URL's host.
    pub server_name: Option<String>,
    /// Accept any certificate, because the user's own file says so.
    pub insecure: bool,
}

/// One text may serve as both, as in the kubelet's `kubelet-client-current.pem`.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate_pem: String,
    pub key_pem: SecretString,
}

impl Tls {
    pub(super) fn connector(&self, route: Route) -> Result<HttpsConnector<Route>, Failure> {
        let mut builder = HttpsConnectorBuilder::new()
            .with_tls_config(self.config()?)
            .https_or_http();
        if let Some(name) = &self.server_name {
            let name = ServerName::try_from(name.clone())
                .map_err(|error| invalid("the TLS server name", &error))?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok(builder.enable_http1().wrap_connector(route))
    }

    fn config(&self) -> Result<ClientConfig, Failure> {
        let provider = crypto_provider();
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| invalid("the TLS settings", &error))?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.trust(&provider)?));
        let Some(identity) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        Ok(
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
                identity.signer(&provider)?,
            ))),
        )
    }

    fn trust(&self, provider: &CryptoProvider) -> Result<Trust, Failure> {
        let named = self
            .ca_pem
            .as_ref()
            .filter(|_| !self.insecure)
            .map(|pem| certificates(pem, "the CA certificate"));
        let named = named.transpose()?.unwrap_or_default();
        Ok(Trust {
            trusts_system: named.is_empty() || !self.only_ca,
            roots: OnceLock::new(),
            named,
            anyone: self.insecure,
            algorithms: provider.signature_verification_algorithms,
        })
    }
}

impl Identity {
    fn signer(&self, provider: &CryptoProvider) -> Result<CertifiedKey, Failure> {
        let chain = certificates(&self.certificate_pem, "the client certificate")?;
        let key = PrivateKeyDer::from_pem_slice(self.key_pem.expose_secret().as_bytes())
            .map_err(|_| invalid("the client key", &"it holds no unencrypted PEM private key"))?;
        let key = provider
            .key_provider
            .load_private_key(key)
            .map_err(|error| invalid("the client key", &error))?;
        let pair = CertifiedKey::new(chain, key);
        // Any other error means only that rustls cannot read it: `openssl x509 -req` long made version 1.
        if pair.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
            return Err(invalid("the client certificate", &"the key is not its own"));
        }
        Ok(pair)
    }
}

/// For clients and servers alike.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the alternative is aws-lc, which is far larger"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn certificates(pem: &str, what: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(invalid(what, &"it is not a PEM certificate")),
    }
}

fn invalid(what: &str, cause: &dyn std::fmt::Display) -> Failure {
    Failure::cannot(Reason::InvalidCertificate, "use", what, cause)
}

#[derive(Debug)]
struct Trust {
    trusts_system: bool,
    roots: OnceLock<RootCertStore>,
    /// The user's own CA file.
    named: Vec<CertificateDer<'static>>,
    anyone: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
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
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.anyone {
            let parsed = ParsedCertificate::try_from(presented)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                self.roots(),
                chain,
                now,
                self.algorithms.all,
            ) {
                // `openssl req -x509` marks a self-signed certificate as a CA. OpenSSL and Go let a server
                // present one that the user has named. Its dates are checked before this error can arise.
                Err(error)
                    if self.named.contains(presented)
                        && error.to_string().contains("CaUsedAsEndEntity") => {}
                verified => verified?,
            }
            verify_server_name(&parsed, name)?;
        }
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
