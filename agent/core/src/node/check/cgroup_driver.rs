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
const CONTAINERD_ANSWERS: Version = Version(2, 0);

/// The cgroup driver of a runtime.
struct RuntimeDriver<'a> {
    name: &'a str,
    /// The key that sets it.
    key: Key,
    /// False if the name is a guess, or the kubelet may go by it anyway.
    mismatch_is_certain: bool,
}

/// The driver that the kubelet will get from containerd when it starts, and use in place of its
/// own. `None` unless both are known to be releases that do so.
pub(in crate::node) fn announced_driver(node: &NodeConfig) -> Option<&'static str> {
    let is_asked = node.cri() == Some(Component::Containerd)
        && node.versions.kubelet >= Some(KUBELET_ASKS_RUNTIME)
        && node.versions.containerd >= Some(CONTAINERD_ANSWERS);

    let config = &node.program(Component::Containerd).settings.value;
    is_asked.then(|| containerd::announced_cgroup_driver(config))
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

    let announced = announced_driver(node);
    if announced.is_some_and(|announced| announced != theirs.name) {
        return Some(announces_another_runtimes(runtime, &theirs));
    }

    // A driver that does not exist has a finding of its own.
    if ours == theirs.name || !matches!(ours, "systemd" | "cgroupfs") {
        return None;
    }

    let our_origin = kubelet.describe_origin(&Key::of(&["cgroupDriver"]));
    let their_origin = match replacing_import(runtime, &theirs.key) {
        Some(import) => format!("the default, since {import} replaces its table"),
        None => runtime.describe_origin(&theirs.key),
    };
    let mut message = format!(
        "the kubelet's cgroup driver is {ours} ({our_origin}), but {}'s is {} ({}: {their_origin})",
        runtime.component,
        theirs.name,
        theirs.key.last()
    );

    // systemd is the right driver, so the one that does not have it is to change.
    let (at, mut fix) = match ours {
        "cgroupfs" => fix_for_kubelet(kubelet),
        _ => fix_for_runtime(node, runtime, &theirs.key),
    };
    if let Some(in_force) = announced {
        message += &format!("; {in_force} is in force, since this kubelet asks containerd");
        if in_force == "cgroupfs" {
            fix += ", but only on a drained node, and then restart containerd and the kubelet";
        }
    }

    let finding = Finding::error(Reason::CgroupDriverMismatch, &at, message, fix);
    Some(finding.error_if(theirs.mismatch_is_certain))
}

/// A default runtime with no `options` leaves it to another to say which driver the kubelet uses.
fn announces_another_runtimes(containerd: &Program, theirs: &RuntimeDriver<'_>) -> Finding {
    let message = format!(
        "the default runtime's cgroup driver is {}, \
         but containerd gives the kubelet that of another runtime, which differs",
        theirs.name
    );
    let fix = format!("set {} to match, on a drained node", theirs.key);
    let at = containerd.place(&theirs.key);
    Finding::warning(Reason::CgroupDriverMismatch, &at, message, fix)
}

/// Whether the kubelet may be a release that asks its runtime.
fn may_ask(node: &NodeConfig) -> bool {
    let version = node.versions.kubelet;
    version.is_none_or(|version| version >= KUBELET_ASKS_RUNTIME)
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
    let may_be_asked = node.cri() == Some(Component::CriDockerd) && may_ask(node);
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
    let version = node.versions.containerd;
    let may_be_asked = may_ask(node) && version.is_none_or(|it| it >= CONTAINERD_ANSWERS);
    Some(RuntimeDriver {
        name: containerd::cgroup_driver_name(key.find(config) == Some(&Value::Bool(true))),
        key,
        mismatch_is_certain: !may_be_asked,
    })
}

/// The later file that wiped the last assignment to `key`, if one did.
fn replacing_import<'a>(runtime: &'a Program, key: &Key) -> Option<&'a Origin> {
    if key.find(&runtime.settings.value).is_some() {
        return None;
    }

    let mut sources = runtime.settings.sources.iter();
    let last = sources.rfind(|source| source.key == *key)?;
    let by = last.overridden_by.as_ref();
    by.filter(|by| by.file != last.origin.file)
}

fn fix_for_kubelet(kubelet: &Program) -> (Origin, String) {
    let key = Key::of(&["cgroupDriver"]);
    let fix = match kubelet.settings.flag_setting(&key) {
        Some(_) => "pass --cgroup-driver=systemd there, or drop the flag: it wins over the file",
        None => "set `cgroupDriver: systemd`",
    };
    (kubelet.place(&key), fix.into())
}

fn fix_for_runtime(node: &NodeConfig, runtime: &Program, key: &Key) -> (Origin, String) {
    if runtime.component == Component::Docker {
        let fix = "set exec-opts to [\"native.cgroupdriver=systemd\"]";
        return (runtime.place(key), fix.into());
    }

    let at = match replacing_import(runtime, key) {
        Some(import) => import.clone(),
        None => runtime.place(key),
    };

    // Up to 2.2, containerd 2 does not read the CRI table of a file with no `version`.
    let is_in_layout_1 = key.is_under(&Key::of(&["plugins", "cri"]));
    if is_in_layout_1 && node.versions.containerd.is_none_or(|it| it.0 >= 2) {
        let key = containerd::Layout(2).spell(key);
        return (
            at,
            format!("give the file `version = 2`, and set {key} = true there"),
        );
    }
    (at, format!("set {key} = true there"))
}
