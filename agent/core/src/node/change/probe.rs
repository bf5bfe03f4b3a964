//! Where each program is asked whether it works.
//! Every probe is local: an API server that is down rolls nothing back. That server is asked only
//! which pods and huge pages the node has, when it last heard from the kubelet, and its version.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::capacity::{HugePages, Resource};
use crate::machine::Files;
use crate::node::effective::{NodeConfig, Program, containerd, docker, kubelet};
use crate::node::{Component, Key, Version};

/// Calls the node's programs. An answer that is late or cannot be read must be an `Err`.
pub trait Prober {
    /// Whether the kubelet's `/healthz` succeeds.
    fn kubelet(&self, healthz: SocketAddr) -> Result<(), Failure>;

    /// Whether the runtime says that it is ready. Its network need not be: that comes with the
    /// first pods.
    fn cri(&self, socket: &Path) -> Result<(), Failure>;

    /// Whether the runtime says that the pod network is ready.
    fn cri_network(&self, socket: &Path) -> Result<(), Failure>;

    /// Every pod sandbox that the runtime has, running or not.
    fn sandboxes(&self, socket: &Path) -> Result<Vec<Sandbox>, Failure>;

    /// Whether a container is running in this sandbox.
    fn runs_container(&self, socket: &Path, sandbox_id: &str) -> Result<bool, Failure>;

    /// Stops and removes a sandbox, with its containers. It is the one call that changes anything.
    fn remove_sandbox(&self, socket: &Path, sandbox_id: &str) -> Result<(), Failure>;

    /// Whether this image is on the node.
    fn has_image(&self, socket: &Path, name: &str) -> Result<bool, Failure>;

    /// The name of a pause image that is on the node, if one is.
    fn pause_image(&self, socket: &Path) -> Result<Option<String>, Failure>;

    /// Asks the node's API server.
    fn bound_pods(&self, node: &NodeIdentity) -> Result<BoundPods, Failure>;

    /// Asks it when the kubelet last renewed the Node's Lease. `None` if there is none.
    fn lease_renewed_at(&self, node: &NodeIdentity) -> Result<Option<Timestamp>, Failure>;

    /// Asks it for the pools in the Node's capacity. None if there is no Node.
    fn huge_pages(&self, node: &NodeIdentity) -> Result<Vec<HugePages>, Failure>;

    /// Asks it for its own version.
    fn api_server_version(&self, node: &NodeIdentity) -> Result<Version, Failure>;

    /// dockerd's `/info`.
    fn docker(&self, socket: &Path) -> Result<DockerStatus, Failure>;

    /// When dockerd last applied its file after a SIGHUP, in its own terms; later is greater.
    fn docker_reloaded_at(&self, socket: &Path) -> Result<u64, Failure>;
}

/// What the running dockerd says of itself, which need not be what its file says.
#[derive(Clone, Copy, Debug, Default)]
pub struct DockerStatus {
    pub live_restore: bool,
    pub running_containers: u64,
}

/// A pod as the runtime has it.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub id: String,
    pub pod_name: String,
    pub pod_uid: String,
    pub is_ready: bool,
}

/// Who the kubelet is to its API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeIdentity {
    pub kubeconfig: PathBuf,
    /// It names the Node unless the credential does.
    pub host_name: String,
}

impl NodeIdentity {
    /// `None` if the kubelet has no API server.
    pub(super) fn of(files: &dyn Files, node: &NodeConfig) -> Option<Result<Self, Failure>> {
        let kubelet = node.program(Component::Kubelet);
        let named = |flag| kubelet.flag_value(flag).filter(|value| !value.is_empty());
        let kubeconfig = named("kubeconfig")?.into();

        let host_name = match named("hostname-override") {
            Some(name) => Ok(Some(name.to_owned())),
            None => files.read_text(Path::new("/proc/sys/kernel/hostname")),
        };
        Some(host_name.map(|name| Self {
            kubeconfig,
            host_name: name.unwrap_or_default().trim().to_lowercase(),
        }))
    }
}

/// A node as its API server has it.
#[derive(Clone, Debug, Default)]
pub struct BoundPods {
    /// The Node's allocatable pods. `None` until it has registered.
    pub slots: Option<u64>,
    /// The Node's, as `kubectl taint` spells them. `None` until it has registered.
    pub taints: Option<Vec<String>>,
    pub is_cordoned: bool,
    /// Those that have not ended.
    pub pods: Vec<BoundPod>,
}

/// A pod that is bound to the node.
#[derive(Clone, Debug)]
pub struct BoundPod {
    pub name: String,
    /// Millicores or bytes, in the order of [`Resource::ALL`].
    pub requests: [u64; Resource::ALL.len()],
}

/// How to ask one program. It is stored in the undo log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Probe {
    Kubelet(SocketAddr),
    Cri(PathBuf),
    Docker(PathBuf),
    /// There is nothing to ask but systemd.
    Process,
}

/// In starting order.
pub(super) type Probes = BTreeMap<Component, Probe>;

/// The probes of these programs, as `node` configures them.
pub(super) fn probes(node: &NodeConfig, components: &[Component]) -> Probes {
    let mut probes = Probes::new();
    for &component in components {
        let probe = endpoint(node, component).unwrap_or(Probe::Process);
        probes.insert(component, probe);
    }
    probes
}

/// `None` if the program is configured to serve nothing that can be asked.
fn endpoint(node: &NodeConfig, component: Component) -> Option<Probe> {
    let program = node.program(component);
    match component {
        Component::Containerd if containerd::disabled_cri_plugin(program).is_some() => None,
        Component::Containerd => Some(Probe::Cri(containerd::socket(program))),
        Component::CriDockerd if node.cri() != Some(component) => None,
        Component::CriDockerd => node.cri_socket().map(Probe::Cri),
        Component::Docker => docker::socket(program).map(Probe::Docker),
        Component::Kubelet => healthz_address(program).map(Probe::Kubelet),
    }
}

fn healthz_address(kubelet: &Program) -> Option<SocketAddr> {
    let port = kubelet::value_of(kubelet, &Key::of(&["healthzPort"]))?;
    let port = u16::try_from(port.as_u64()?).ok()?;
    if port == 0 {
        return None;
    }

    let bound = kubelet.settings.text(&["healthzBindAddress"]);
    let address = match bound.map(str::parse::<IpAddr>) {
        Some(Ok(address)) if !address.is_unspecified() => address,
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    Some(SocketAddr::new(address, port))
}
