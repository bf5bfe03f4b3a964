//! The autoscaler provider's listening socket: mutual TLS, with the three files read again for each
//! connection, so that rotated certificates need no restart.

use std::io;
use std::net::SocketAddr;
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
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;

use super::grpc;
use crate::http::{crypto_provider, parse_certificates};

const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Answers one gRPC call.
pub type GrpcHandler = Arc<dyn Fn(Request<Incoming>) -> grpc::ResponseFuture + Send + Sync>;

/// Serves gRPC to every client whose certificate the clients' CA has signed, and to no other.
pub struct MtlsListener {
    files: TlsFiles,
    /// From the last good reading of the files.
    acceptor: TlsAcceptor,
}

struct TlsFiles {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: PathBuf,
}

impl MtlsListener {
    /// Fails if the PEM files cannot be used now. Binds nothing.
    pub fn new(certificate: &Path, key: &Path, client_ca: &Path) -> Result<Self, Failure> {
        let files = TlsFiles {
            certificate: certificate.to_owned(),
            key: key.to_owned(),
            client_ca: client_ca.to_owned(),
        };
        let acceptor = files.load()?;

        Ok(Self { files, acceptor })
    }

    /// Never returns.
    pub async fn serve(mut self, listener: TcpListener, handler: GrpcHandler) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut has_warned = false;

        loop {
            let (stream, peer) = super::accept(&listener).await;

            // One warning for each flood, which has ended when half of the slots are free.
            let Ok(slot) = slots.clone().try_acquire_owned() else {
                if !has_warned {
                    tracing::warn!(
                        "refused {peer}: the limit of {MAX_CONNECTIONS} connections is reached"
                    );
                }
                has_warned = true;
                continue;
            };
            if slots.available_permits() >= MAX_CONNECTIONS / 2 {
                has_warned = false;
            }

            // A certificate and its key may be caught half replaced.
            match self.files.load() {
                Ok(fresh) => self.acceptor = fresh,
                Err(failure) => tracing::warn!("using the certificates read earlier: {failure}"),
            }

            let acceptor = self.acceptor.clone();
            tokio::spawn(serve_connection(
                stream,
                peer,
                acceptor,
                handler.clone(),
                slot,
            ));
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    peer: SocketAddr,
    acceptor: TlsAcceptor,
    handler: GrpcHandler,
    _slot: OwnedSemaphorePermit,
) {
    let _ = stream.set_nodelay(true);

    match tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => grpc::serve(Box::new(stream), &*handler).await,
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!("refused {peer}: {}", explain_refusal(&error));
        }
        // Anything else is a probe of the port.
        _ => {}
    }
}

fn explain_refusal(error: &io::Error) -> String {
    let cause = error.to_string();
    if cause.contains("UnsupportedCertVersion") {
        return "its certificate is X.509 version 1; issue it with an extension, such as extendedKeyUsage".into();
    }
    cause
}

impl TlsFiles {
    fn load(&self) -> Result<TlsAcceptor, Failure> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(read_certificates(&self.client_ca)?);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), crypto_provider())
                .build()
                .map_err(|error| unusable(&self.client_ca, &error))?;

        let chain = read_certificates(&self.certificate)?;
        let key = PrivateKeyDer::from_pem_slice(read_pem(&self.key)?.as_bytes())
            .map_err(|_| unusable(&self.key, &"it holds no unencrypted PEM key"))?;

        let mut config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable(&self.certificate, &error))?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(|error| unusable(&self.certificate, &error))?;
        config.alpn_protocols = vec![b"h2".to_vec()];

        Ok(Arc::new(config).into())
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    parse_certificates(&read_pem(path)?)
        .ok_or_else(|| unusable(path, &"it holds no PEM certificate"))
}

fn read_pem(path: &Path) -> Result<String, Failure> {
    crate::file::read(path)
        .map_err(|failure| Failure::new(Reason::InvalidCertificate, failure.message))
}

fn unusable(path: &Path, cause: &dyn std::fmt::Display) -> Failure {
    Failure::cannot(Reason::InvalidCertificate, "use", path.display(), cause)
}
