//! Asks the kubelet, the CRI runtime and dockerd on this machine whether they work.
//! No proxy is ever used, and no question is asked twice: the caller does the polling.

mod cri;
mod docker;
mod local;

use std::net::SocketAddr;
use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_core::node::{DockerStatus, Prober};
use tokio::net::TcpStream;

/// Probes the real programs. Blocks the caller, which is a pass with no event loop of its own.
pub struct LocalProber;

impl Prober for LocalProber {
    fn kubelet(&self, healthz: SocketAddr) -> Result<(), Failure> {
        local::ask(&format!("http://{healthz}/healthz"), async {
            let stream = TcpStream::connect(healthz).await?;
            local::get(Box::new(stream), "/healthz").await?;
            Ok(())
        })
    }

    fn cri(&self, socket: &Path) -> Result<(), Failure> {
        cri::check_ready(socket)
    }

    fn docker(&self, socket: &Path) -> Result<DockerStatus, Failure> {
        docker::status(socket)
    }

    fn docker_reloaded_at(&self, socket: &Path) -> Result<u64, Failure> {
        docker::last_reload(socket)
    }
}
