//! The CPU and memory managers' checkpoints. The kubelet will not start if its policy or the
//! hardware differs from what they record, and the only cure is to delete them.

use serde_json::Value;

use super::Facts;
use crate::capacity::{CpuSet, Hardware};
use crate::machine::Files;
use crate::node::Finding;
use crate::node::effective::{Origin, Program, kubelet};
use crate::{Failure, Reason};

pub(in crate::node) struct Invalid {
    pub finding: Finding,
    /// Otherwise it is the configuration that differs.
    pub by_hardware: bool,
}

pub(in crate::node) fn invalid(
    files: &dyn Files,
    program: &Program,
    facts: Facts<'_>,
) -> Result<Vec<Invalid>, Failure> {
    let mut found = Vec::new();
    for (file, key, default, code) in [
        (
            "cpu_manager_state",
            "cpuManagerPolicy",
            "none",
            Reason::CpuCheckpointInvalid,
        ),
        (
            "memory_manager_state",
            "memoryManagerPolicy",
            "None",
            Reason::MemoryCheckpointInvalid,
        ),
    ] {
        let path = kubelet::root_directory(program).join(file);
        let Some(bytes) = files.read(&path)? else {
            continue;
        };
        let policy = program.settings.text(&[key]).unwrap_or(default);
        let mut add = |message: String, by_hardware: bool| {
            let fix = "drain the node and run `plimsoll apply --drained`, which deletes the file while the kubelet is stopped";
            let finding = Finding::error(code.clone(), &Origin::file(&path), message, fix);
            found.push(Invalid {
                finding: finding.only_if(!by_hardware || facts.hardware_is_the_nodes),
                by_hardware,
            });
        };
        let Ok(recorded) = serde_json::from_slice::<Value>(&bytes) else {
            add("the checkpoint is damaged".into(), false);
            continue;
        };
        let before = recorded["policyName"].as_str().unwrap_or(policy);
        if before != policy {
            add(
                format!("{key} is {policy}, but the checkpoint was written under {before}"),
                false,
            );
        } else if policy == "static" {
            cpus_moved(&recorded, program, facts.hardware)
                .into_iter()
                .for_each(|message| add(message, true));
        } else if policy == "Static" {
            memory_moved(&recorded, facts.hardware)
                .into_iter()
                .for_each(|message| add(message, true));
        }
    }
    Ok(found)
}

fn cpus_moved(recorded: &Value, program: &Program, hardware: &Hardware) -> Option<String> {
    let assigned = recorded["entries"]
        .as_object()
        .into_iter()
        .flat_map(|pods| pods.values());
    let lists = assigned
        .filter_map(Value::as_object)
        .flat_map(|containers| containers.values())
        .chain([&recorded["defaultCpuSet"]]);
    let sets: Vec<CpuSet> = lists
        .filter_map(|list| list.as_str()?.parse().ok())
        .collect();
    let known: CpuSet = sets.iter().flat_map(CpuSet::iter).collect();
    let online = &hardware.cpus.online;
    // With strict reservation, the reserved CPUs are left out of the record.
    let strict = program
        .settings
        .text(&["cpuManagerPolicyOptions", "strict-cpu-reservation"])
        == Some("true");
    let differs = !known.without(online).is_empty() || (!strict && known != *online);
    (!known.is_empty() && differs)
        .then(|| format!("the checkpoint records CPUs {known}, but {online} are online"))
}

fn memory_moved(recorded: &Value, hardware: &Hardware) -> Vec<String> {
    let mut moved = Vec::new();
    for (id, state) in recorded["machineState"].as_object().into_iter().flatten() {
        let before = state["memoryMap"]["memory"]["total"].as_u64();
        let node = hardware
            .numa_nodes
            .iter()
            .find(|node| node.id.to_string() == *id);
        match (before, node.map(|node| node.memory_bytes)) {
            (Some(before), Some(Some(now))) if before != now => {
                moved.push(format!(
                    "NUMA node {id} has {now} bytes of memory, but the checkpoint records {before}"
                ));
            }
            (_, None) if !hardware.numa_nodes.is_empty() => moved.push(format!(
                "the checkpoint records NUMA node {id}, which is gone"
            )),
            _ => {}
        }
    }
    moved
}
