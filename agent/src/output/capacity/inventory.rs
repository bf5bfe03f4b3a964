//! The machine's parts in words, for the top of the table. What is unknown is not mentioned.

use plimsoll_core::capacity::{
    Accelerator, AcceleratorKind, Cpus, Disk, Filesystem, Filesystems, Hardware, HugePages,
    MachineIdentity, Nic, NumaNode, rounded_size, spell_bytes,
};
use plimsoll_core::text::counted;

/// Each heading, with its rows.
pub fn sections(hardware: &Hardware) -> [(&'static str, Vec<String>); 9] {
    let numa_nodes = hardware.numa_nodes.iter().map(numa_node);
    let accelerators = hardware.accelerators.iter().map(accelerator);

    [
        ("Machine", vec![machine(&hardware.identity)]),
        ("System", vec![system(hardware)]),
        ("CPUs", vec![cpus(&hardware.cpus)]),
        ("Memory", vec![memory(hardware)]),
        ("NUMA nodes", numa_nodes.collect()),
        ("Disks", hardware.disks.iter().map(disk).collect()),
        ("Filesystems", filesystems(&hardware.filesystems)),
        ("NICs", hardware.nics.iter().map(nic).collect()),
        ("Accelerators", accelerators.collect()),
    ]
}

fn machine(identity: &MachineIdentity) -> String {
    listed(&[identity.vendor.clone(), identity.product.clone()])
}

fn system(hardware: &Hardware) -> String {
    let kernel = hardware.kernel.as_ref();

    listed(&[
        hardware.architecture.clone(),
        kernel.map(|release| format!("Linux {release}")),
        hardware
            .cgroup_version
            .map(|version| format!("cgroup v{version}")),
    ])
}

fn cpus(cpus: &Cpus) -> String {
    listed(&[
        Some(counted(cpus.sockets, "socket")),
        Some(counted(cpus.cores, "core")),
        Some(counted(cpus.threads, "thread")),
        (!cpus.offline.is_empty()).then(|| format!("{} offline", cpus.offline)),
        (!cpus.isolated.is_empty()).then(|| format!("{} isolated", cpus.isolated)),
        cpus.model.clone(),
    ])
}

fn memory(hardware: &Hardware) -> String {
    let mut facts = vec![rounded_size(hardware.memory_bytes)];
    facts.extend(huge_pages(&hardware.huge_pages));

    if hardware.swap_bytes > 0 {
        facts.push(format!("{} of swap", rounded_size(hardware.swap_bytes)));
    }
    if let Some(errors) = hardware.memory_errors {
        facts.push(format!(
            "{} corrected and {} uncorrected errors",
            errors.corrected, errors.uncorrected
        ));
    }
    facts.join(", ")
}

fn numa_node(node: &NumaNode) -> String {
    let facts = listed(&[
        (!node.cpus.is_empty()).then(|| format!("CPUs {}", node.cpus)),
        node.memory_bytes.map(rounded_size),
        huge_pages(&node.huge_pages),
    ]);
    format!("{}: {facts}", node.id)
}

fn huge_pages(pools: &[HugePages]) -> Option<String> {
    let in_use: Vec<_> = pools
        .iter()
        .filter(|pool| pool.count > 0)
        .map(|pool| format!("{} of {}", spell_bytes(pool.bytes()), pool.resource_name()))
        .collect();
    (!in_use.is_empty()).then(|| in_use.join(", "))
}

fn disk(disk: &Disk) -> String {
    let facts = listed(&[Some(rounded_size(disk.size_bytes)), disk.model.clone()]);
    format!("{}: {facts}", disk.name)
}

fn filesystems(filesystems: &Filesystems) -> Vec<String> {
    let known = filesystems.kubelet.iter().chain(&filesystems.runtime);
    known.map(filesystem).collect()
}

fn filesystem(filesystem: &Filesystem) -> String {
    let facts = listed(&[
        Some(rounded_size(filesystem.size_bytes)),
        filesystem.kind.clone(),
        filesystem.device.clone(),
    ]);
    format!("{}: {facts}", filesystem.directory)
}

fn nic(nic: &Nic) -> String {
    let state = if nic.up { "up" } else { "down" };
    match nic.speed_mbps {
        Some(speed) => format!("{}: {state}, {speed} Mb/s", nic.name),
        None => format!("{}: {state}", nic.name),
    }
}

fn accelerator(device: &Accelerator) -> String {
    let kind = match device.kind {
        AcceleratorKind::Gpu => "GPU",
        AcceleratorKind::Other => "accelerator",
    };
    format!("{}: {kind} {}", device.pci_address, device.pci_id)
}

/// Those that are known, with commas between.
fn listed(facts: &[Option<String>]) -> String {
    let known: Vec<&str> = facts.iter().filter_map(Option::as_deref).collect();
    known.join(", ")
}
