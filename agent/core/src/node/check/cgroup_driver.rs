//! Whether the kubelet and its runtime manage cgroups the same way. If they do not, pods fail to
//! start, or run outside their limits.
//!
//! See <https://kubernetes.io/docs/tasks/administer-cluster/kubeadm/configure-cgroup-driver/>.

use serde_json::Value;

use super::facts::HostFacts;
use crate::Reason;
use crate::node::effective::{NodeConfig, Program, containerd, docker};
use crate::node::{Component, Finding, Key, Origin, Version};

/// From this release the kubelet asks the runtime, and ignores its own setting if it gets an
/// answer.
const KUBELET_ASKS_RUNTIME: Version = Version(1, 31);

/// The cgroup driver of a runtime.
struct RuntimeDriver<'a> {
    name: &'a str,
    /// The key that sets it.
    key: Key,
    /// False if the name is a guess, or the kubelet may go by it anyway.
    mismatch_is_certain: bool,
}

/// `runtime` is containerd or dockerd, whichever runs the kubelet's pods.
pub(super) fn mismatch(
    node: &NodeConfig,
    runtime: &Program,
    facts: HostFacts<'_>,
) -> Option<Finding> {
    let kubelet = node.program(Component::Kubelet);
    let ours = kubelet.settings.text(&["cgroupDriver"]);
    let ours = ours.unwrap_or("cgroupfs");
    let theirs = match runtime.component {
        Component::Docker => docker_driver(node, runtime, facts)?,
        _ => containerd_driver(node, runtime)?,
    };

    // A driver that does not exist has a finding of its own.
    if ours == theirs.name || !matches!(ours, "systemd" | "cgroupfs") {
        return None;
    }

    let our_origin = kubelet.describe_origin(&Key::of(&["cgroupDriver"]));
    let their_origin = match replacing_import(runtime, &theirs.key) {
        Some(import) => format!("the default, since {import} replaces its table"),
        None => runtime.describe_origin(&theirs.key),
    };
    let message = format!(
        "the kubelet's cgroup driver is {ours} ({our_origin}), but {}'s is {} ({}: {their_origin})",
        runtime.component,
        theirs.name,
        theirs.key.last()
    );

    // systemd is the right driver, so the one that does not have it is to change.
    let (at, fix) = match ours {
        "cgroupfs" => fix_for_kubelet(kubelet),
        _ => fix_for_runtime(runtime, &theirs.key),
    };
    let finding = Finding::error(Reason::CgroupDriverMismatch, &at, message, fix);
    Some(finding.error_if(theirs.mismatch_is_certain))
}

fn docker_driver<'a>(
    node: &NodeConfig,
    docker: &'a Program,
    facts: HostFacts<'_>,
) -> Option<RuntimeDriver<'a>> {
    let configured = docker::cgroup_driver(docker);
    let name = match configured {
        Some(name) => name,
        None if facts.hardware.cgroup_version? == 2 => "systemd",
        None => "cgroupfs",
    };

    let is_known = configured.is_some() || facts.hardware_is_the_nodes;
    // Recent releases of cri-dockerd answer the kubelet.
    let may_be_asked = node.cri() == Some(Component::CriDockerd)
        && node.versions.kubelet >= Some(KUBELET_ASKS_RUNTIME);
    Some(RuntimeDriver {
        name,
        key: Key::of(&["exec-opts"]),
        mismatch_is_certain: is_known && !may_be_asked,
    })
}

fn containerd_driver(node: &NodeConfig, containerd: &Program) -> Option<RuntimeDriver<'static>> {
    let config = &containerd.settings.value;
    if !containerd::runs_runc(config) {
        return None;
    }

    let key = containerd::systemd_cgroup_key(config);
    let is_asked = node.versions.kubelet >= Some(KUBELET_ASKS_RUNTIME)
        && node.versions.containerd >= Some(Version(2, 0));
    Some(RuntimeDriver {
        name: containerd::cgroup_driver_name(key.find(config) == Some(&Value::Bool(true))),
        key,
        mismatch_is_certain: !is_asked,
    })
}

/// The later file that wiped the last assignment to `key`, if one did.
fn replacing_import<'a>(runtime: &'a Program, key: &Key) -> Option<&'a Origin> {
    let mut sources = runtime.settings.sources.iter();
    let last = sources.rfind(|source| source.key == *key)?;
    last.overridden_by.as_ref()
}

fn fix_for_kubelet(kubelet: &Program) -> (Origin, String) {
    let key = Key::of(&["cgroupDriver"]);
    let fix = match kubelet.settings.flag_setting(&key) {
        Some(_) => "pass --cgroup-driver=systemd there, or drop the flag: it wins over the file",
        None => "set `cgroupDriver: systemd`",
    };
    (kubelet.place(&key), fix.into())
}

fn fix_for_runtime(runtime: &Program, key: &Key) -> (Origin, String) {
    if runtime.component == Component::Docker {
        let fix = "set exec-opts to [\"native.cgroupdriver=systemd\"]";
        return (runtime.place(key), fix.into());
    }

    let at = match replacing_import(runtime, key) {
        Some(import) => import.clone(),
        None => runtime.place(key),
    };
    (at, format!("set {key} = true there"))
}
