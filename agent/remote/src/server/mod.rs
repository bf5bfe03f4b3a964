//! What plimsoll serves: gRPC, on a Unix socket or behind mutual TLS, and a page of metrics.
//! Each listener bounds its connections, and none ends because of what a peer does.

pub mod grpc;
pub mod metrics;
mod mtls;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

pub use self::mtls::{GrpcHandler, MtlsListener};

/// The next connection. An error, such as having no file descriptor left, is waited out.
async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}
