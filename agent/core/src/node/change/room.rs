//! What room a node has for pods.
//!
//! A kubelet admits every pod again when it starts, and kills those that no longer fit. A static
//! pod that does not fit is admitted all the same, by evicting another: see
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/preemption/preemption.go>.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::options::ConvergeOptions;
use super::probe::{BoundPods, NodeIdentity, Prober, Sandbox};
use crate::Failure;
use crate::capacity::{Hardware, HugePages, Resource, Resources, allocate};
use crate::machine::{FileKind, Files, Machine};
use crate::node::effective::{NodeConfig, containerd};
use crate::node::profile::{ProfilePlan, needs_drain};
use crate::node::{Component, Finding};

/// How the name of each of plimsoll's throw-away pods begins.
pub(super) const PROOF_POD: &str = "plimsoll-proof-";

/// What the node's API server says of it.
pub(super) enum Cluster {
    /// The kubelet has no API server.
    Standalone,
    Answers(BoundPods),
    Silent(Failure),
}

impl Cluster {
    /// Asks the API server that the kubelet's own kubeconfig names.
    pub fn ask(files: &dyn Files, node: &NodeConfig, prober: &dyn Prober) -> Self {
        let Some(identity) = NodeIdentity::of(files, node) else {
            return Self::Standalone;
        };
        let answer = identity.and_then(|identity| prober.bound_pods(&identity));
        answer.map_or_else(Self::Silent, Self::Answers)
    }

    pub fn is_silent(&self) -> bool {
        matches!(self, Self::Silent(_))
    }

    /// The most pods that the kubelet admits. Until it has updated its Node, it goes by the figure
    /// there and not by the `configured` one.
    pub fn slots(&self, configured: u64) -> u64 {
        match self {
            Self::Answers(bound) => configured.min(bound.slots.unwrap_or(configured)),
            Self::Standalone | Self::Silent(_) => configured,
        }
    }

    /// How many pods hold a slot, or may be about to. plimsoll's own are left out.
    pub fn slots_taken(&self, sandboxes: &[Sandbox]) -> u64 {
        // Only the API server can tell a pod that has ended from one that a reboot stopped.
        let counts_stopped = !matches!(self, Self::Answers(_));
        let mut on_node = BTreeSet::new();
        for sandbox in sandboxes {
            if (sandbox.is_ready || counts_stopped) && !sandbox.pod_name.starts_with(PROOF_POD) {
                on_node.insert(sandbox.pod_uid.clone());
            }
        }

        let bound = match self {
            Self::Answers(bound) => {
                let pods = bound.pods.iter();
                pods.filter(|pod| !pod.name.starts_with(PROOF_POD)).count()
            }
            Self::Standalone | Self::Silent(_) => 0,
        };
        bound.max(on_node.len()) as u64
    }
}

/// The huge pages that the kubelet counted when it started. Only its Node shows them: it leaves the
/// pods' cgroup without a limit. Empty if there is no Node, or no answer.
pub fn counted_huge_pages(
    machine: &dyn Machine,
    node: &NodeConfig,
    prober: &dyn Prober,
) -> Vec<HugePages> {
    let identity = NodeIdentity::of(machine, node).filter(|_| machine.is_live());
    let answer = identity.map(|identity| prober.huge_pages(&identity?));
    answer.and_then(Result::ok).unwrap_or_default()
}

/// Where the kubelet finds its runtime.
pub(super) fn runtime_socket(node: &NodeConfig) -> PathBuf {
    let named = node.cri_socket();
    named.unwrap_or_else(|| containerd::DEFAULT_SOCKET.into())
}

/// What this configuration leaves for pods. `None` if the kubelet would refuse it.
pub(super) fn allocatable(hardware: &Hardware, node: &NodeConfig) -> Option<Resources> {
    let config = &node.program(Component::Kubelet).settings.value;
    Some(allocate(hardware, config).ok()?.allocatable)
}

/// Refuses a restart of the kubelet after which its pods would not all fit. What cannot be asked
/// refuses only a change that leaves less room than there was.
pub(super) fn overflow(
    files: &dyn Files,
    before: &NodeConfig,
    after: &NodeConfig,
    options: &ConvergeOptions<'_>,
) -> Option<Finding> {
    let new = allocatable(options.facts.hardware, after)?;
    let old = allocatable(options.facts.hardware, before).unwrap_or_else(|| new.clone());
    let cluster = Cluster::ask(files, before, options.prober);
    let sandboxes = options.prober.sandboxes(&runtime_socket(before));

    let kubelet = after.program(Component::Kubelet);
    if let Some(why) = too_few_slots(&cluster, sandboxes, old.pods, new.pods) {
        return Some(needs_drain(&kubelet.place_of(&["maxPods"]), why));
    }
    let why = too_little_left(&cluster, &old, &new)?;
    Some(needs_drain(&kubelet.place_of(&["kubeReserved"]), why))
}

/// Refuses another `staticPodPath` while the old one has pods, since the kubelet would stop them.
pub(super) fn static_pods_left_behind(
    files: &dyn Files,
    before: &NodeConfig,
    after: &NodeConfig,
) -> Result<Option<Finding>, Failure> {
    const KEY: [&str; 1] = ["staticPodPath"];
    let [old, new] = [before, after].map(|node| {
        let path = node.program(Component::Kubelet).settings.text(&KEY);
        path.map(Path::new).filter(|path| path.is_absolute())
    });
    let Some(old) = old.filter(|_| old != new) else {
        return Ok(None);
    };

    let directory = files.resolve(old)?;
    let has_pods = match files.inspect(&directory)? {
        Some(entry) if entry.kind == FileKind::Directory => {
            let names = files.list(&directory)?;
            names.iter().any(|name| !name.starts_with('.'))
        }
        found => found.is_some(),
    };

    let why = format!(
        "the kubelet would stop the static pods of {}",
        old.display()
    );
    let at = after.program(Component::Kubelet).place_of(&KEY);
    Ok(has_pods.then(|| needs_drain(&at, why)))
}

/// [`overflow`] takes the machine to be as the kubelet knows it, and so misses that huge pages have
/// taken memory from its pods.
pub(super) fn unknown_after_huge_pages(
    files: &dyn Files,
    node: &NodeConfig,
    plan: &ProfilePlan,
    prober: &dyn Prober,
) -> Option<Finding> {
    let stale = plan.stale_kubelet.as_ref().filter(|it| it.for_huge_pages)?;
    let Cluster::Silent(failure) = Cluster::ask(files, node, prober) else {
        return None;
    };

    let at = node.program(Component::Kubelet).place_of(&[""]);
    let why = format!("{}; what its pods request is unknown: {failure}", stale.why);
    Some(needs_drain(&at, why))
}

fn too_few_slots(
    cluster: &Cluster,
    sandboxes: Result<Vec<Sandbox>, Failure>,
    old: u64,
    new: u64,
) -> Option<String> {
    let mut running = match (sandboxes, cluster) {
        (Ok(sandboxes), _) => sandboxes,
        (Err(_), Cluster::Answers(_)) => Vec::new(),
        (Err(failure), _) => {
            return (new < old).then(|| {
                format!("this leaves room for {new} pods, and they cannot be counted: {failure}")
            });
        }
    };
    running.retain(|sandbox| sandbox.is_ready);

    let slots = cluster.slots(new);
    let taken = cluster.slots_taken(&running);
    (taken > slots).then(|| {
        format!(
            "this node has {taken} pods; the kubelet would start with room for {slots}, \
             and kill the others"
        )
    })
}

fn too_little_left(cluster: &Cluster, old: &Resources, new: &Resources) -> Option<String> {
    for (index, resource) in Resource::ALL.into_iter().enumerate() {
        let Some(left) = new.of(resource) else {
            continue;
        };
        let leaves = format!("{} of {}", resource.spell(left), resource.name());

        match cluster {
            Cluster::Answers(bound) => {
                let requests = bound.pods.iter().map(|pod| pod.requests[index]);
                let requested = requests.fold(0, u64::saturating_add);
                if requested > left {
                    return Some(format!(
                        "this node's pods request {}; the kubelet would start with {leaves} \
                         for them, and kill some",
                        resource.spell(requested)
                    ));
                }
            }
            Cluster::Silent(failure) if Some(left) < old.of(resource) => {
                return Some(format!(
                    "this leaves only {leaves} for pods, and what they request is unknown: \
                     {failure}"
                ));
            }
            Cluster::Silent(_) | Cluster::Standalone => {}
        }
    }
    None
}
