//! The provider's listening socket: mutual TLS, with the three files read again for each
//! connection, so that rotated certificates need no restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use hyper::body::Incoming;
use plimsoll_core::{Failure, Reason};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::grpc;
use crate::http::crypto_provider;

const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);

pub type Handler = Arc<dyn Fn(Request<Incoming>) -> grpc::Reply + Send + Sync>;

pub struct Door {
    /// The certificate, its key and the clients' CA.
    paths: [PathBuf; 3],
    acceptor: TlsAcceptor,
}

impl Door {
    pub fn new(certificate: &Path, key: &Path, client_ca: &Path) -> Result<Self, Failure> {
        let paths = [certificate, key, client_ca].map(Path::to_owned);
        Ok(Self {
            acceptor: acceptor(&paths)?,
            paths,
        })
    }

    /// Never returns.
    pub async fn serve(mut self, listener: TcpListener, handler: Handler) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut was_full = false;
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let Ok(slot) = slots.clone().try_acquire_owned() else {
                if !std::mem::replace(&mut was_full, true) {
                    tracing::warn!(
                        "refused {peer}: the limit of {MAX_CONNECTIONS} connections is reached"
                    );
                }
                continue;
            };
            was_full &= slots.available_permits() < MAX_CONNECTIONS / 2;
            // A certificate and its key may be caught half replaced.
            match acceptor(&self.paths) {
                Ok(fresh) => self.acceptor = fresh,
                Err(failure) => tracing::warn!("using the certificates read earlier: {failure}"),
            }
            let _ = stream.set_nodelay(true);
            let (handshake, handler) = (
                tokio::time::timeout(HANDSHAKE_TIME, self.acceptor.accept(stream)),
                handler.clone(),
            );
            tokio::spawn(async move {
                match handshake.await {
                    Ok(Ok(stream)) => grpc::serve(Box::new(stream), &*handler).await,
                    // Anything else is a probe of the port.
                    Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                        tracing::warn!("refused {peer}: {}", explained(&error))
                    }
                    _ => {}
                }
                drop(slot);
            });
        }
    }
}

fn explained(error: &std::io::Error) -> String {
    let said = error.to_string();
    if said.contains("UnsupportedCertVersion") {
        return "its certificate is X.509 version 1; issue it with an extension, such as extendedKeyUsage".into();
    }
    said
}

fn acceptor([certificate, key, client_ca]: &[PathBuf; 3]) -> Result<TlsAcceptor, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(client_ca)?);
    let verifier =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), crypto_provider()).build();
    let verifier = verifier.map_err(|error| unusable(client_ca, &error))?;
    let chain = certificates(certificate)?;
    let private = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| unusable(key, &"it holds no unencrypted PEM key"))?;
    let mut config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain, private)
        })
        .map_err(|error| unusable(certificate, &error))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let found = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(path, &"it holds no PEM certificate"))
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    crate::file::read(path)
        .map(Vec::from)
        .map_err(|failure| Failure::new(Reason::InvalidCertificate, failure.message))
}

fn unusable(path: &Path, cause: &dyn std::fmt::Display) -> Failure {
    Failure::cannot(Reason::InvalidCertificate, "use", path.display(), cause)
}
