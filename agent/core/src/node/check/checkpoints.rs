//! The CPU and memory managers' checkpoints. The kubelet will not start if its policy, what it
//! reserves or the hardware differs from what they record, and the only cure is to delete them.
//!
//! See `validateState` in each manager's `policy_static.go`, under
//! <https://github.com/kubernetes/kubernetes/tree/v1.34.3/pkg/kubelet/cm>.
//! The files are read loosely, since their shape differs between releases.

use std::path::Path;

use serde_json::Value;

use super::facts::HostFacts;
use super::kubelet_managers::has_cpu_option;
use super::kubelet_memory::reservations;
use crate::capacity::{CpuSet, Hardware, NumaNode, Quantity};
use crate::machine::Files;
use crate::node::effective::{Program, kubelet};
use crate::node::{Finding, Origin};
use crate::{Failure, Reason};

/// One reason why the kubelet would refuse a checkpoint. The finding names the file.
pub(in crate::node) struct InvalidCheckpoint {
    pub finding: Finding,
    /// Otherwise it is the configuration that differs, or the file is damaged.
    pub by_hardware: bool,
}

/// How a checkpoint differs from what the kubelet expects.
enum Mismatch {
    /// From the configuration, on any machine.
    Configuration(String),
    /// From what the configuration reserves of this machine.
    Reservation(String),
    Hardware(String),
}

const STRICT: &str = "strict-cpu-reservation";

/// One of the kubelet's resource managers.
struct ResourceManager {
    /// In the kubelet's root directory.
    file: &'static str,
    policy_key: &'static str,
    default_policy: &'static str,
    code: Reason,
}

const MANAGERS: [ResourceManager; 2] = [
    ResourceManager {
        file: "cpu_manager_state",
        policy_key: "cpuManagerPolicy",
        default_policy: "none",
        code: Reason::CpuCheckpointInvalid,
    },
    ResourceManager {
        file: "memory_manager_state",
        policy_key: "memoryManagerPolicy",
        default_policy: "None",
        code: Reason::MemoryCheckpointInvalid,
    },
];

/// Why the kubelet, as it is configured, would refuse the checkpoints that are on disk.
pub(in crate::node) fn invalid(
    files: &dyn Files,
    kubelet: &Program,
    facts: HostFacts<'_>,
) -> Result<Vec<InvalidCheckpoint>, Failure> {
    let mut found = Vec::new();
    for manager in MANAGERS {
        let path = kubelet::root_directory(kubelet).join(manager.file);
        if let Some(bytes) = files.read(&path)? {
            found.extend(manager.objections(&path, &bytes, kubelet, facts));
        }
    }
    Ok(found)
}

/// [`invalid`], for a kubelet that is changed from `old` to `new`. Where it picks the reserved CPUs
/// itself, it picks more of them from among those that containers are given first.
pub(in crate::node) fn invalid_after_change(
    files: &dyn Files,
    old: &Program,
    new: &Program,
    facts: HostFacts<'_>,
) -> Result<Vec<InvalidCheckpoint>, Failure> {
    let mut found = invalid(files, new, facts)?;

    let [cpu_manager, _] = MANAGERS;
    let picks_others = match (reserved_cpus(old), reserved_cpus(new)) {
        (ReservedCpus::Count(before), ReservedCpus::Count(after)) => after > before,
        (ReservedCpus::Named(_), ReservedCpus::Count(_)) => true,
        (_, ReservedCpus::Named(_)) => false,
    };
    if !picks_others || found.iter().any(|it| it.finding.code == cpu_manager.code) {
        return Ok(found);
    }

    let path = kubelet::root_directory(new).join(cpu_manager.file);
    let recorded = files.read(&path)?.and_then(|bytes| parse(&bytes));
    let held = held_cpus(&recorded.unwrap_or_default());
    if !held.is_empty() {
        let why = format!("the kubelet would reserve other CPUs, and containers hold {held}");
        found.push(cpu_manager.objection(&path, why));
    }
    Ok(found)
}

/// From 1.37 the whole record is a text in the file, beside a part of it for older kubelets.
fn parse(checkpoint: &[u8]) -> Option<Value> {
    let outer: Value = serde_json::from_slice(checkpoint).ok()?;
    match outer["data"].as_str() {
        Some(inner) if !inner.is_empty() => serde_json::from_str(inner).ok(),
        _ => Some(outer),
    }
}

impl ResourceManager {
    fn objections(
        &self,
        path: &Path,
        checkpoint: &[u8],
        kubelet: &Program,
        facts: HostFacts<'_>,
    ) -> Vec<InvalidCheckpoint> {
        let Some(recorded) = parse(checkpoint) else {
            return vec![self.objection(path, "the checkpoint is damaged".into())];
        };

        let key = self.policy_key;
        let policy = kubelet.settings.text(&[key]).unwrap_or(self.default_policy);
        if let Some(before) = recorded["policyName"].as_str()
            && before != policy
        {
            let why = format!("{key} is {policy}, but the checkpoint was written under {before}");
            return vec![self.objection(path, why)];
        }

        let mismatches = match policy {
            "static" => Vec::from_iter(cpu_mismatch(&recorded, kubelet, facts.hardware)),
            "Static" => memory_mismatches(&recorded, kubelet, facts.hardware),
            _ => Vec::new(),
        };
        let mut found = Vec::new();
        for mismatch in mismatches {
            let by_hardware = matches!(mismatch, Mismatch::Hardware(_));
            let (why, certain) = match mismatch {
                Mismatch::Configuration(why) => (why, true),
                Mismatch::Reservation(why) | Mismatch::Hardware(why) => {
                    (why, facts.hardware_is_the_nodes)
                }
            };
            found.push(InvalidCheckpoint {
                finding: self.objection(path, why).finding.error_if(certain),
                by_hardware,
            });
        }
        found
    }

    fn objection(&self, path: &Path, why: String) -> InvalidCheckpoint {
        let fix = "drain the node and run `plimsoll apply --drained`, \
                   which deletes the file while the kubelet is stopped";
        InvalidCheckpoint {
            finding: Finding::error(self.code.clone(), &Origin::file(path), why, fix),
            by_hardware: false,
        }
    }
}

/// The CPUs that the static policy gives to no container.
enum ReservedCpus {
    Named(CpuSet),
    /// The kubelet picks this many.
    Count(usize),
}

fn reserved_cpus(kubelet: &Program) -> ReservedCpus {
    let named = kubelet.settings.text(&["reservedSystemCPUs"]);
    if let Some(named) = named.and_then(|list| list.parse().ok()) {
        return ReservedCpus::Named(named);
    }

    let sum = ["kubeReserved", "systemReserved"]
        .into_iter()
        .filter_map(|section| kubelet.settings.text(&[section, "cpu"])?.parse().ok())
        .fold(Quantity::default(), Quantity::plus);
    ReservedCpus::Count(sum.value() as usize)
}

fn cpu_mismatch(recorded: &Value, kubelet: &Program, hardware: &Hardware) -> Option<Mismatch> {
    let shared = cpus_in(&recorded["defaultCpuSet"]);
    let held = held_cpus(recorded);
    let known: CpuSet = shared.iter().chain(held.iter()).collect();
    if known.is_empty() {
        return None;
    }

    // With strict reservation, the reserved CPUs are left out of the record.
    let is_strict = has_cpu_option(kubelet, STRICT);
    let reserved = reserved_cpus(kubelet);
    if let ReservedCpus::Named(named) = &reserved {
        let taken = if is_strict { &known } else { &held };
        let clash: CpuSet = named.iter().filter(|cpu| taken.contains(*cpu)).collect();
        if !clash.is_empty() {
            let why = format!("the checkpoint gives CPUs {clash} to pods, but they are reserved");
            return Some(Mismatch::Configuration(why));
        }
    }

    let online = &hardware.cpus.online;
    let left_out = online.without(&known);
    let why = format!("the checkpoint records CPUs {known}, but {online} are online");
    if !known.without(online).is_empty() {
        return Some(Mismatch::Hardware(why));
    }

    let (count, leaves_out_reserved) = match &reserved {
        ReservedCpus::Named(named) => (named.len(), left_out == *named),
        ReservedCpus::Count(count) => (*count, left_out.len() == *count),
    };
    let by_reservation = |why: &str| Some(Mismatch::Reservation(why.into()));
    match (is_strict, leaves_out_reserved) {
        (true, true) => None,
        (true, false) => by_reservation("the checkpoint does not leave out just the reserved CPUs"),
        (false, _) if left_out.is_empty() && count <= shared.len() => None,
        (false, _) if left_out.is_empty() => {
            by_reservation("more CPUs are reserved than the checkpoint has free")
        }
        (false, true) if matches!(reserved, ReservedCpus::Named(_)) => {
            by_reservation("the checkpoint leaves out the reserved CPUs")
        }
        (false, _) => Some(Mismatch::Hardware(why)),
    }
}

fn cpus_in(list: &Value) -> CpuSet {
    let cpus = list.as_str().and_then(|list| list.parse().ok());
    cpus.unwrap_or_default()
}

/// Those that a container, or from 1.36 a whole pod, has for itself.
fn held_cpus(recorded: &Value) -> CpuSet {
    let mut sets = Vec::new();
    for section in ["entries", "podEntries"] {
        for (_, of_pod) in entries(&recorded[section]) {
            sets.extend(entries(of_pod).map(|(_, list)| cpus_in(list)));
        }
    }
    sets.iter().flat_map(CpuSet::iter).collect()
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

fn memory_mismatches(recorded: &Value, kubelet: &Program, hardware: &Hardware) -> Vec<Mismatch> {
    let states = &recorded["machineState"];

    let mut found = Vec::new();
    for (id, state) in entries(states) {
        let memory_map = &state["memoryMap"];
        found.extend(reserved_memory_changed(id, memory_map, kubelet));

        let mut nodes = hardware.numa_nodes.iter();
        match nodes.find(|node| node.id.to_string() == *id) {
            Some(node) => found.extend(memory_moved(node, memory_map)),
            None if hardware.numa_nodes.is_empty() => {}
            None => {
                let gone = format!("the checkpoint records NUMA node {id}, which is gone");
                found.push(Mismatch::Hardware(gone));
            }
        }
    }

    // An empty record is filled in anew.
    let has_record = entries(states).next().is_some();
    for node in &hardware.numa_nodes {
        if has_record && node.memory_bytes > Some(0) && states[node.id.to_string()].is_null() {
            let added = format!("the checkpoint does not record NUMA node {}", node.id);
            found.push(Mismatch::Hardware(added));
        }
    }
    found
}

fn reserved_memory_changed(id: &str, memory_map: &Value, kubelet: &Program) -> Option<Mismatch> {
    let reserved = reservations(kubelet)?;

    entries(memory_map).find_map(|(resource, table)| {
        let before = table["systemReserved"].as_u64()?;
        let mut of_node = reserved.iter().filter(|it| it.numa_node.to_string() == id);
        let now = of_node.find(|it| it.resource == resource);
        let now = now.map_or(0, |reservation| reservation.amount.value());

        let why = format!(
            "reservedMemory has {now} bytes of {resource} on NUMA node {id}, \
             but the checkpoint records {before}"
        );
        (now != before).then_some(Mismatch::Configuration(why))
    })
}

/// Of the node's memory, and of each size of its huge pages.
fn memory_moved(node: &NumaNode, memory_map: &Value) -> Option<Mismatch> {
    let mut totals = Vec::from_iter(node.memory_bytes.map(|bytes| ("memory".to_owned(), bytes)));
    for pool in &node.huge_pages {
        totals.push((pool.resource_name(), pool.bytes()));
    }
    for (resource, _) in entries(memory_map) {
        if resource != "memory" && totals.iter().all(|(name, _)| name != resource) {
            totals.push((resource.clone(), 0));
        }
    }

    totals.into_iter().find_map(|(resource, now)| {
        let before = memory_map[&resource]["total"].as_u64().unwrap_or_default();
        let why = format!(
            "NUMA node {} has {now} bytes of {resource}, but the checkpoint records {before}",
            node.id
        );
        (now != before).then_some(Mismatch::Hardware(why))
    })
}
