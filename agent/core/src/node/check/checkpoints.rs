//! The CPU and memory managers' checkpoints. The kubelet will not start if its policy or the
//! hardware differs from what they record, and the only cure is to delete them.
//!
//! See `restoreState` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.0/pkg/kubelet/cm/cpumanager/state/state_checkpoint.go>.
//! The files are read loosely, since their shape differs between releases.

use std::path::Path;

use serde_json::Value;

use super::facts::HostFacts;
use crate::capacity::{CpuSet, Hardware};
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

impl ResourceManager {
    fn objections(
        &self,
        path: &Path,
        checkpoint: &[u8],
        kubelet: &Program,
        facts: HostFacts<'_>,
    ) -> Vec<InvalidCheckpoint> {
        let Ok(recorded) = serde_json::from_slice::<Value>(checkpoint) else {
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

        let moved = match policy {
            "static" => Vec::from_iter(cpus_moved(&recorded, kubelet, facts.hardware)),
            "Static" => memory_moved(&recorded, facts.hardware),
            _ => Vec::new(),
        };
        let mut found = Vec::new();
        for why in moved {
            let finding = self.objection(path, why).finding;
            found.push(InvalidCheckpoint {
                finding: finding.error_if(facts.hardware_is_the_nodes),
                by_hardware: true,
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

fn cpus_moved(recorded: &Value, kubelet: &Program, hardware: &Hardware) -> Option<String> {
    let known = recorded_cpus(recorded);
    let online = &hardware.cpus.online;
    if known.is_empty() {
        return None;
    }

    // With strict reservation, the reserved CPUs are left out of the record.
    let option = ["cpuManagerPolicyOptions", "strict-cpu-reservation"];
    let matches = if kubelet.settings.text(&option) == Some("true") {
        known.without(online).is_empty()
    } else {
        known == *online
    };
    (!matches).then(|| format!("the checkpoint records CPUs {known}, but {online} are online"))
}

/// The shared pool, and the CPUs of each container of each pod.
fn recorded_cpus(recorded: &Value) -> CpuSet {
    let mut lists = vec![&recorded["defaultCpuSet"]];
    for (_, containers) in recorded["entries"].as_object().into_iter().flatten() {
        if let Some(containers) = containers.as_object() {
            lists.extend(containers.values());
        }
    }

    let sets: Vec<CpuSet> = lists
        .into_iter()
        .filter_map(|list| list.as_str()?.parse().ok())
        .collect();
    sets.iter().flat_map(CpuSet::iter).collect()
}

fn memory_moved(recorded: &Value, hardware: &Hardware) -> Vec<String> {
    let mut moved = Vec::new();
    if hardware.numa_nodes.is_empty() {
        return moved;
    }

    for (id, state) in recorded["machineState"].as_object().into_iter().flatten() {
        let mut nodes = hardware.numa_nodes.iter();
        let Some(node) = nodes.find(|node| node.id.to_string() == *id) else {
            let gone = format!("the checkpoint records NUMA node {id}, which is gone");
            moved.push(gone);
            continue;
        };

        if let Some(before) = state["memoryMap"]["memory"]["total"].as_u64()
            && let Some(now) = node.memory_bytes
            && before != now
        {
            moved.push(format!(
                "NUMA node {id} has {now} bytes of memory, but the checkpoint records {before}"
            ));
        }
    }
    moved
}
