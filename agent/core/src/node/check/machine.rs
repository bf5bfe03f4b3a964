//! The kubelet's settings against the machine: its size, its swap and its cgroups.

use serde_json::Value;

use super::Facts;
use crate::Reason;
use crate::capacity::{Resource, allocate};
use crate::node::effective::{Node, Program};
use crate::node::{Component, Finding, Key, Version};

pub(super) fn findings(node: &Node, facts: Facts<'_>) -> Vec<Finding> {
    let kubelet = node.program(Component::Kubelet);
    let mut findings = reservations(kubelet, facts);
    if facts.hardware.swap_bytes > 0 && kubelet.settings.switch(&["failSwapOn"]) != Some(false) {
        let at = kubelet.place(&Key::of(&["failSwapOn"]));
        let fix = "turn swap off (`swapoff -a`, and in /etc/fstab), or set `failSwapOn: false`";
        findings.push(
            Finding::error(
                Reason::SwapOn,
                &at,
                "swap is on, and the kubelet will not start with it",
                fix,
            )
            .only_if(facts.hardware_is_the_nodes),
        );
    }
    let refuses_v1 = kubelet
        .settings
        .switch(&["failCgroupV1"])
        .unwrap_or(node.versions.kubelet >= Some(Version(1, 35)));
    if facts.hardware.cgroup_version == Some(1) && refuses_v1 {
        let at = kubelet.place(&Key::of(&["failCgroupV1"]));
        let message =
            "this machine uses cgroup v1, which the kubelet refuses (by default from 1.35)";
        let fix = "boot with systemd.unified_cgroup_hierarchy=1, or set `failCgroupV1: false`";
        findings.push(
            Finding::error(Reason::CgroupV1, &at, message, fix)
                .only_if(facts.hardware_is_the_nodes),
        );
    }
    let has_memory_reserved = kubelet
        .settings
        .get(&["reservedMemory"])
        .and_then(Value::as_array)
        .is_some_and(|items| !items.is_empty());
    if kubelet.settings.text(&["memoryManagerPolicy"]) == Some("Static") && !has_memory_reserved {
        let at = kubelet.place(&Key::of(&["memoryManagerPolicy"]));
        let fix = "set reservedMemory so that it adds up to the memory reserved and the hard eviction threshold";
        findings.push(Finding::error(
            Reason::StaticPolicyNeedsReservation,
            &at,
            "the Static memory policy needs reservedMemory",
            fix,
        ));
    }
    findings
}

fn reservations(kubelet: &Program, facts: Facts<'_>) -> Vec<Finding> {
    let allocation = match allocate(facts.hardware, &kubelet.settings.value) {
        Ok(allocation) => allocation,
        Err(bad) => {
            let key = Key(bad.keys);
            return vec![Finding::error(
                Reason::InvalidValue,
                &kubelet.place(&key),
                format!("the kubelet refuses `{key}`"),
                bad.problem,
            )];
        }
    };
    let sections = [
        "reservedSystemCPUs",
        "kubeReserved",
        "systemReserved",
        "evictionHard",
    ]
    .map(|name| Key::of(&[name]));
    let mut findings = Vec::new();
    for unmet in &allocation.unmet {
        let named = sections
            .iter()
            .find(|key| unmet.message.contains(key.first()))
            .unwrap_or(&sections[1]);
        let (message, fix) = unmet
            .message
            .rsplit_once("; ")
            .unwrap_or((&unmet.message, "reserve less"));
        findings.push(Finding::error(
            Reason::ReservationUnmet,
            &kubelet.place(named),
            message,
            fix,
        ));
    }
    let reserves_cpu =
        allocation.allocatable.of(Resource::Cpu) < allocation.capacity.of(Resource::Cpu);
    if kubelet.settings.text(&["cpuManagerPolicy"]) == Some("static") && !reserves_cpu {
        let at = kubelet.place(&Key::of(&["cpuManagerPolicy"]));
        let message = "the static CPU policy needs a CPU reservation above zero";
        findings.push(Finding::error(
            Reason::StaticPolicyNeedsReservation,
            &at,
            message,
            "set kubeReserved.cpu or reservedSystemCPUs",
        ));
    }
    findings
}
