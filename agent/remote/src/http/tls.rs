//! Whom a client trusts, and who it says that it is.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use plimsoll_core::Failure;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use secrecy::{ExposeSecret, SecretString};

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
    pub(super) fn connector(&self, tcp: HttpConnector) -> Result<HttpsConnector<HttpConnector>, Failure> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(self.config()?).https_or_http();
        if let Some(name) = &self.server_name {
            let name = ServerName::try_from(name.clone()).map_err(|error| invalid("the TLS server name", &error))?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok(builder.enable_http1().wrap_connector(tcp))
    }

    fn config(&self) -> Result<ClientConfig, Failure> {
        let provider = crypto_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| invalid("the TLS settings", &error))?;
        let builder = if self.insecure {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
        } else {
            builder.with_root_certificates(self.roots()?)
        };
        let Some(identity) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let chain = certificates(&identity.certificate_pem, "the client certificate")?;
        let key = PrivateKeyDer::from_pem_slice(identity.key_pem.expose_secret().as_bytes())
            .map_err(|_| invalid("the client key", &"it holds no unencrypted PEM private key"))?;
        builder.with_client_auth_cert(chain, key).map_err(|error| invalid("the client certificate", &error))
    }

    fn roots(&self) -> Result<RootCertStore, Failure> {
        let mut roots = RootCertStore::empty();
        if let Some(pem) = &self.ca_pem {
            roots.add_parsable_certificates(certificates(pem, "the CA certificate")?);
        }
        if !(self.only_ca && self.ca_pem.is_some()) {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        Ok(roots)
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
    Failure::cannot("InvalidCertificate", "use", what, cause)
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
