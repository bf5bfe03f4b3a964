//! The kubelet's settings against the machine: its size, its swap and its cgroups.

use super::facts::HostFacts;
use super::kubelet_release::Kubelet;
use crate::Reason;
use crate::capacity::{Resource, allocate};
use crate::node::effective::kubelet::config_for_sizing;
use crate::node::effective::{NodeConfig, Program};
use crate::node::{Component, Finding, Key, Version};

/// The keys that take something from what pods may use.
const RESERVING_KEYS: [&str; 4] = [
    "reservedSystemCPUs",
    "kubeReserved",
    "systemReserved",
    "evictionHard",
];

/// Swap and cgroups give only warnings if the hardware is not the node's own.
pub(super) fn findings(node: &NodeConfig, facts: HostFacts<'_>) -> Vec<Finding> {
    let kubelet = node.program(Component::Kubelet);

    let mut findings = reservations(kubelet, node.versions.kubelet, facts);
    findings.extend(swap_on(kubelet, facts));
    findings.extend(cgroup_v1(kubelet, node.versions.kubelet, facts));
    findings.extend(no_memory_controller(kubelet, node.versions.kubelet, facts));
    findings
}

fn swap_on(kubelet: &Program, facts: HostFacts<'_>) -> Option<Finding> {
    if facts.hardware.swap_bytes == 0 || kubelet.settings.switch(&["failSwapOn"]) == Some(false) {
        return None;
    }

    let at = kubelet.place_of(&["failSwapOn"]);
    let message = "swap is on, and the kubelet will not start with it";
    let fix = "turn swap off (`swapoff -a`, and in /etc/fstab), or set `failSwapOn: false`";
    Some(Finding::error(Reason::SwapOn, &at, message, fix).error_if(facts.hardware_is_the_nodes))
}

fn cgroup_v1(kubelet: &Program, version: Option<Version>, facts: HostFacts<'_>) -> Option<Finding> {
    if version.is_some_and(|version| version < Version(1, 31)) {
        return None;
    }

    let by_default = version >= Some(Version(1, 35));
    let refuses = kubelet.settings.switch(&["failCgroupV1"]);
    if facts.hardware.cgroup_version != Some(1) || !refuses.unwrap_or(by_default) {
        return None;
    }

    let at = kubelet.place_of(&["failCgroupV1"]);
    let message = "this machine uses cgroup v1, which the kubelet refuses (by default from 1.35)";
    let fix = "add systemd.unified_cgroup_hierarchy=1 to `kernel.arguments`, or set `failCgroupV1: false`";
    Some(Finding::error(Reason::CgroupV1, &at, message, fix).error_if(facts.hardware_is_the_nodes))
}

/// The settings that the kubelet refuses under cgroup v1.
pub(super) fn needs_cgroup_v2(kubelet: Kubelet<'_>, facts: HostFacts<'_>) -> Option<Finding> {
    const SWAP: &str = "memorySwap.swapBehavior";
    const OOM_KILL: &str = "singleProcessOOMKill";
    facts
        .hardware
        .cgroup_version
        .filter(|version| *version == 1)?;

    let key = if kubelet.minor >= 30 && kubelet.text(SWAP) == Some("LimitedSwap") {
        SWAP
    } else if *kubelet.given(OOM_KILL)? == false {
        OOM_KILL
    } else {
        return None;
    };

    let at = kubelet.program.place(&Key::dotted(key));
    let message =
        format!("this machine uses cgroup v1, with which the kubelet refuses this `{key}`");
    let fix = "add systemd.unified_cgroup_hierarchy=1 to `kernel.arguments`, or remove the key";
    Some(Finding::error(Reason::CgroupV1, &at, message, fix).error_if(facts.hardware_is_the_nodes))
}

/// Some boards boot with it switched off. The kubelet starts, but from 1.28 it sets
/// `memory.oom.group` on every container, and so none does.
fn no_memory_controller(
    kubelet: &Program,
    version: Option<Version>,
    facts: HostFacts<'_>,
) -> Option<Finding> {
    let controllers = facts.hardware.cgroup_controllers.as_ref()?;
    if !facts.hardware_is_the_nodes
        || controllers.iter().any(|name| name == "memory")
        || kubelet.settings.switch(&["cgroupsPerQOS"]) == Some(false)
    {
        return None;
    }

    let at = kubelet.place_of(&["cgroupsPerQOS"]);
    let stops_all = version.is_none_or(|it| it >= Version(1, 28))
        && kubelet.settings.switch(&["singleProcessOOMKill"]) != Some(true);
    let message = if stops_all {
        "this machine has no memory cgroup, so no container starts"
    } else {
        "this machine has no memory cgroup, so no container with a memory limit starts"
    };
    let fix = "boot without cgroup_disable=memory, or with cgroup_enable=memory";
    Some(Finding::error(Reason::NoMemoryCgroup, &at, message, fix).error_if(stops_all))
}

fn reservations(kubelet: &Program, version: Option<Version>, facts: HostFacts<'_>) -> Vec<Finding> {
    let allocation = match allocate(facts.hardware, &config_for_sizing(kubelet, version)) {
        // The rules for eviction have said so.
        Err(bad) if bad.keys.first().is_some_and(|key| key == "evictionHard") => return Vec::new(),
        Ok(allocation) => allocation,
        Err(bad) => {
            let key = Key(bad.keys);
            let at = kubelet.place(&key);
            let message = format!("the kubelet refuses `{key}`");
            let refused = Finding::error(Reason::InvalidValue, &at, message, bad.problem);
            return vec![refused];
        }
    };

    let mut findings = Vec::new();
    for unmet in &allocation.unmet {
        findings.push(reservation_unmet(kubelet, &unmet.message));
    }

    let reserves_cpu =
        allocation.allocatable.of(Resource::Cpu) < allocation.capacity.of(Resource::Cpu);
    if kubelet.settings.text(&["cpuManagerPolicy"]) == Some("static") && !reserves_cpu {
        let code = Reason::StaticPolicyNeedsReservation;
        let at = kubelet.place_of(&["cpuManagerPolicy"]);
        let message = "the static CPU policy needs a CPU reservation above zero";
        let fix = "set kubeReserved.cpu or reservedSystemCPUs";
        findings.push(Finding::error(code, &at, message, fix));
    }
    findings
}

/// `complaint` names the key at fault, and may end in a fix after a semicolon.
fn reservation_unmet(kubelet: &Program, complaint: &str) -> Finding {
    let named = RESERVING_KEYS.into_iter().find(|it| complaint.contains(it));
    let at = kubelet.place_of(&[named.unwrap_or("kubeReserved")]);

    let parts = complaint.rsplit_once("; ");
    let (message, fix) = parts.unwrap_or((complaint, "reserve less"));
    Finding::error(Reason::ReservationUnmet, &at, message, fix)
}
