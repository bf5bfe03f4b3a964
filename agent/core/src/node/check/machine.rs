//! The kubelet's settings against the machine: its size, its swap and its cgroups.

use serde_json::Value;

use super::facts::HostFacts;
use crate::Reason;
use crate::capacity::{Resource, allocate};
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

    let mut findings = reservations(kubelet, facts);
    findings.extend(swap_on(kubelet, facts));
    findings.extend(cgroup_v1(kubelet, node.versions.kubelet, facts));
    findings.extend(static_memory_without_reservation(kubelet));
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
    let by_default = version >= Some(Version(1, 35));
    let refuses = kubelet.settings.switch(&["failCgroupV1"]);
    if facts.hardware.cgroup_version != Some(1) || !refuses.unwrap_or(by_default) {
        return None;
    }

    let at = kubelet.place_of(&["failCgroupV1"]);
    let message = "this machine uses cgroup v1, which the kubelet refuses (by default from 1.35)";
    let fix = "boot with systemd.unified_cgroup_hierarchy=1, or set `failCgroupV1: false`";
    Some(Finding::error(Reason::CgroupV1, &at, message, fix).error_if(facts.hardware_is_the_nodes))
}

fn static_memory_without_reservation(kubelet: &Program) -> Option<Finding> {
    let reserved = kubelet.settings.get(&["reservedMemory"]);
    let has_reserved = matches!(reserved, Some(Value::Array(items)) if !items.is_empty());
    if has_reserved || kubelet.settings.text(&["memoryManagerPolicy"]) != Some("Static") {
        return None;
    }

    let code = Reason::StaticPolicyNeedsReservation;
    let at = kubelet.place_of(&["memoryManagerPolicy"]);
    let message = "the Static memory policy needs reservedMemory";
    let fix = "set reservedMemory so that it adds up to the memory reserved \
               and the hard eviction threshold";
    Some(Finding::error(code, &at, message, fix))
}

fn reservations(kubelet: &Program, facts: HostFacts<'_>) -> Vec<Finding> {
    let allocation = match allocate(facts.hardware, &kubelet.settings.value) {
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
