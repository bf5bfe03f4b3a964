//! The kubelet's memory manager, and the memory that it reserves on each NUMA node.
//!
//! See `validateReservedMemory` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/cm/memorymanager/memory_manager.go>.

use serde_json::Value;

use super::facts::HostFacts;
use super::kubelet_logging::quantity_of;
use super::kubelet_release::Kubelet;
use super::kubelet_values::{first_repeated, wrong_choice};
use crate::Reason;
use crate::capacity::{Quantity, memory_kept_back, spell_bytes};
use crate::node::effective::Program;
use crate::node::effective::kubelet::config_for_sizing;
use crate::node::{Finding, Version};

const KEY: &str = "reservedMemory";
const FLAG: &str = "reserved-memory";
const POLICY: &str = "memoryManagerPolicy";

/// One kind of memory that is kept from pods on one NUMA node.
pub(super) struct MemoryReservation<'a> {
    pub numa_node: i64,
    /// `memory`, or huge pages such as `hugepages-1Gi`.
    pub resource: &'a str,
    pub amount: Quantity,
}

/// From the flags if there are any, and else from the files. `None` if one does not parse.
pub(super) fn reservations(kubelet: &Program) -> Option<Vec<MemoryReservation<'_>>> {
    let mut found = Vec::new();
    for flag in kubelet.flags_named(FLAG) {
        found.extend(of_flag(flag.value.as_deref().unwrap_or_default())?);
    }
    if kubelet.flag(FLAG).is_some() {
        return Some(found);
    }

    let items = kubelet.settings.get(&[KEY]).and_then(Value::as_array);
    for item in items.into_iter().flatten() {
        for (resource, amount) in item["limits"].as_object().into_iter().flatten() {
            found.push(MemoryReservation {
                numa_node: item["numaNode"].as_i64().unwrap_or_default(),
                resource,
                amount: quantity_of(amount)?,
            });
        }
    }
    Some(found)
}

/// `0:memory=1Gi,hugepages-1Gi=2Gi;1:memory=2Gi`.
fn of_flag(text: &str) -> Option<Vec<MemoryReservation<'_>>> {
    let mut found = Vec::new();
    if text.is_empty() {
        return Some(found);
    }

    for of_node in text.split(';') {
        let (numa_node, limits) = of_node.split_once(':')?;
        for limit in limits.split(',') {
            let (resource, amount) = limit.split_once('=')?;
            found.push(MemoryReservation {
                numa_node: numa_node.parse().ok()?,
                resource,
                amount: amount.parse().ok()?,
            });
        }
    }
    Some(found)
}

/// The first thing that is wrong, since each rule builds on those before it.
pub(super) fn finding(kubelet: Kubelet<'_>, facts: HostFacts<'_>) -> Option<Finding> {
    let Some(reserved) = reservations(kubelet.program) else {
        let fix = "write `[{numaNode: 0, limits: {memory: 1Gi}}]`, or as a flag 0:memory=1Gi";
        return Some(kubelet.refuses(KEY, "it does not parse", fix));
    };
    if let Some((why, fix)) = objection(&reserved) {
        return Some(kubelet.refuses(KEY, &why, fix));
    }

    if kubelet.gate("MemoryManager") == Some(false) {
        return None;
    }
    if kubelet.text(POLICY) != Some("Static") {
        return wrong_choice(kubelet, POLICY, &["None", "Static"]);
    }

    if reserved.is_empty() {
        let code = Reason::StaticPolicyNeedsReservation;
        let at = kubelet.program.place_of(&[POLICY]);
        let message = "the Static memory policy needs reservedMemory";
        let fix = "set reservedMemory so that it adds up to the memory reserved \
                   and the hard eviction threshold";
        return Some(Finding::error(code, &at, message, fix));
    }
    absent_numa_node(kubelet, &reserved, facts).or_else(|| wrong_sum(kubelet, &reserved, facts))
}

/// What the kubelet refuses under any policy, and the fix.
fn objection(reserved: &[MemoryReservation<'_>]) -> Option<(String, &'static str)> {
    for reservation in reserved {
        let resource = reservation.resource;
        if resource != "memory" && !resource.starts_with("hugepages-") {
            let why = format!("{resource} is no kind of memory");
            return Some((why, "reserve only memory"));
        }
        if reservation.amount.is_zero() {
            return Some((format!("it reserves zero {resource}"), "remove that entry"));
        }
    }

    let places: Vec<_> = reserved
        .iter()
        .map(|it| (it.numa_node, it.resource))
        .collect();
    let (node, resource) = first_repeated(&places)?;
    let why = format!("it names {resource} twice for NUMA node {node}");
    Some((why, "keep one"))
}

fn absent_numa_node(
    kubelet: Kubelet<'_>,
    reserved: &[MemoryReservation<'_>],
    facts: HostFacts<'_>,
) -> Option<Finding> {
    let nodes = &facts.hardware.numa_nodes;
    if nodes.is_empty() {
        return None;
    }
    let mut named = reserved.iter().map(|reservation| reservation.numa_node);
    let absent = named.find(|id| nodes.iter().all(|node| i64::from(node.id) != *id))?;

    let why = format!("this machine has no NUMA node {absent}");
    let refusal = kubelet.refuses(KEY, &why, "reserve that memory on a node that it has");
    Some(refusal.only_if_certain(facts.hardware_is_the_nodes))
}

fn wrong_sum(
    kubelet: Kubelet<'_>,
    reserved: &[MemoryReservation<'_>],
    facts: HostFacts<'_>,
) -> Option<Finding> {
    if let Some(pages) = reserved.iter().find(|it| it.resource != "memory") {
        let why = format!("no other setting can keep back {} to match", pages.resource);
        return Some(kubelet.refuses(KEY, &why, "reserve only memory"));
    }

    let config = config_for_sizing(kubelet.program, Some(Version(1, kubelet.minor)));
    let expected = memory_kept_back(facts.hardware, &config).ok()?;
    let amounts = reserved.iter().map(|reservation| reservation.amount);
    let sum = amounts.fold(Quantity::default(), Quantity::plus);
    if sum == expected {
        return None;
    }

    let why = format!(
        "it adds up to {}, but kubeReserved, systemReserved and evictionHard keep back {}",
        spell_bytes(sum.value()),
        spell_bytes(expected.value())
    );
    let threshold = config["evictionHard"]["memory.available"].as_str();
    let is_share_of_machine = threshold.is_some_and(|it| it.ends_with('%'));
    let refusal = kubelet.refuses(KEY, &why, "make the two equal");
    Some(refusal.only_if_certain(facts.hardware_is_the_nodes || !is_share_of_machine))
}
