//! Asks the kubelet, the CRI runtime and dockerd on this machine whether they work, and the API
//! server which pods are theirs. No proxy is ever used on this machine, and the caller does the
//! polling.

mod api_server;
mod cri;
mod docker;
mod local;

use std::net::SocketAddr;
use std::path::Path;

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::capacity::HugePages;
use plimsoll_core::node::{BoundPods, DockerStatus, NodeIdentity, Prober, Sandbox, Version};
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
        cri::check_condition(socket, "RuntimeReady")
    }

    fn cri_network(&self, socket: &Path) -> Result<(), Failure> {
        cri::check_condition(socket, "NetworkReady")
    }

    fn sandboxes(&self, socket: &Path) -> Result<Vec<Sandbox>, Failure> {
        cri::sandboxes(socket)
    }

    fn runs_container(&self, socket: &Path, sandbox_id: &str) -> Result<bool, Failure> {
        cri::runs_container(socket, sandbox_id)
    }

    fn remove_sandbox(&self, socket: &Path, sandbox_id: &str) -> Result<(), Failure> {
        cri::remove_sandbox(socket, sandbox_id)
    }

    fn has_image(&self, socket: &Path, name: &str) -> Result<bool, Failure> {
        cri::has_image(socket, name)
    }

    fn pause_image(&self, socket: &Path) -> Result<Option<String>, Failure> {
        cri::pause_image(socket)
    }

    fn bound_pods(&self, node: &NodeIdentity) -> Result<BoundPods, Failure> {
        api_server::bound_pods(node)
    }

    fn lease_renewed_at(&self, node: &NodeIdentity) -> Result<Option<Timestamp>, Failure> {
        api_server::lease_renewed_at(node)
    }

    fn huge_pages(&self, node: &NodeIdentity) -> Result<Vec<HugePages>, Failure> {
        api_server::huge_pages(node)
    }

    fn api_server_version(&self, node: &NodeIdentity) -> Result<Version, Failure> {
        api_server::version(node)
    }

    fn docker(&self, socket: &Path) -> Result<DockerStatus, Failure> {
        docker::status(socket)
    }

    fn docker_reloaded_at(&self, socket: &Path) -> Result<u64, Failure> {
        docker::last_reload(socket)
    }
}
