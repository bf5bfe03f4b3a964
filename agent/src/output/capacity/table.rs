//! The report for people: the machine, then each resource as a sum that can be checked by hand.

use plimsoll_core::capacity::{
    AcceleratorKind, Comparison, Filesystem, Gauge, Hardware, HugePages, Resource, Spread,
    rounded_size, spell_bytes,
};

use super::Report;

pub fn render(report: &Report) -> String {
    let inventory = inventory(&report.hardware)
        .into_iter()
        .filter(|(_, items)| !items.is_empty());
    let mut lines: Vec<String> = inventory
        .map(|(label, items)| format!("{label:<13}{items}"))
        .collect();
    lines.push(String::new());
    for resource in Resource::ALL {
        lines.extend(sum(report, resource));
    }
    for (name, bytes) in report
        .capacity
        .huge_pages_bytes
        .iter()
        .filter(|(_, bytes)| **bytes > 0)
    {
        lines.push(row(
            name,
            ' ',
            &spell_bytes(*bytes),
            "",
            "capacity and allocatable",
        ));
    }
    lines.push(row(
        "pods",
        ' ',
        &report.capacity.pods.to_string(),
        "",
        "capacity and allocatable",
    ));
    lines.push(String::new());
    lines.extend(section(
        "Expected",
        report.verdict.comparisons.iter().map(comparison).collect(),
    ));
    lines.extend(section(
        "Usage",
        report
            .usage
            .iter()
            .flat_map(|usage| &usage.gauges)
            .map(gauge)
            .collect(),
    ));
    lines.extend(
        report
            .findings
            .iter()
            .map(|finding| format!("{}: {finding}", finding.reason)),
    );
    lines.join("\n")
}

fn section(label: &str, rows: Vec<String>) -> Option<String> {
    (!rows.is_empty()).then(|| format!("{label:<13}{}\n", stacked(rows)))
}

fn comparison(comparison: &Comparison) -> String {
    format!(
        "{:<7}{comparison}",
        if comparison.short { "SHORT" } else { "ok" }
    )
}

fn gauge((gauge, spread): (&Gauge, &Spread)) -> String {
    let (bytes, percent) = (
        |bytes| rounded_size(bytes as u64),
        |percent| format!("{percent:.1}%"),
    );
    let (name, spell): (&str, fn(f64) -> String) = match gauge {
        Gauge::CpuMillis => ("cpu", |millis| format!("{millis:.0}m")),
        Gauge::MemoryBytes => ("memory", bytes),
        Gauge::EphemeralStorageBytes => ("ephemeral-storage", bytes),
        Gauge::CpuPressurePercent => ("cpu pressure", percent),
        Gauge::MemoryPressurePercent => ("memory pressure", percent),
        Gauge::IoPressurePercent => ("io pressure", percent),
    };
    format!(
        "{name}: {}, mean {}, peak {}",
        spell(spread.last),
        spell(spread.mean),
        spell(spread.peak)
    )
}

fn sum(report: &Report, resource: Resource) -> Vec<String> {
    let Some((capacity, allocatable)) = report
        .capacity
        .of(resource)
        .zip(report.allocatable.of(resource))
    else {
        let why = if report.hardware.filesystems.kubelet.is_some() {
            "not offered"
        } else {
            "not recorded"
        };
        return vec![row(resource.name(), ' ', "-", "", why)];
    };
    let line = |label: &str, sign: char, amount: u64, cause: &str| {
        let rounded = if resource == Resource::Cpu {
            String::new()
        } else {
            rounded_size(amount)
        };
        row(label, sign, &resource.spell(amount), &rounded, cause)
    };
    let subtractions = report
        .subtractions
        .iter()
        .filter(|subtraction| subtraction.resource == resource);
    let mut lines = vec![line(resource.name(), ' ', capacity, "capacity")];
    lines.extend(
        subtractions.map(|subtraction| line("", '-', subtraction.amount, &subtraction.cause)),
    );
    lines.push(line("", '=', allocatable, "allocatable"));
    lines
}

fn row(label: &str, sign: char, exact: &str, rounded: &str, cause: &str) -> String {
    format!("{label:<18}{sign}{exact:>14}{rounded:>12}  {cause}")
}

fn inventory(hardware: &Hardware) -> Vec<(&'static str, String)> {
    let identity = &hardware.identity;
    let nodes = hardware.numa_nodes.iter().map(|node| {
        let cpus = (!node.cpus.is_empty()).then(|| format!("CPUs {}", node.cpus));
        format!(
            "{}: {}",
            node.id,
            listed([
                cpus,
                node.memory_bytes.map(rounded_size),
                huge_pages(&node.huge_pages)
            ])
        )
    });
    let disks = hardware.disks.iter().map(|disk| {
        format!(
            "{}: {}",
            disk.name,
            listed([Some(rounded_size(disk.size_bytes)), disk.model.clone()])
        )
    });
    let nics = hardware.nics.iter().map(|nic| {
        let state = if nic.up { "up" } else { "down" };
        format!(
            "{}: {}",
            nic.name,
            listed([
                Some(state.into()),
                nic.speed_mbps.map(|speed| format!("{speed} Mb/s"))
            ])
        )
    });
    let accelerators = hardware.accelerators.iter().map(|device| {
        let kind = if device.kind == AcceleratorKind::Gpu {
            "GPU"
        } else {
            "accelerator"
        };
        format!("{}: {kind} {}", device.pci_address, device.pci_id)
    });
    let kernel = hardware
        .kernel
        .as_ref()
        .map(|release| format!("Linux {release}"));
    let cgroups = hardware
        .cgroup_version
        .map(|version| format!("cgroup v{version}"));
    vec![
        (
            "Machine",
            listed([identity.vendor.clone(), identity.product.clone()]),
        ),
        (
            "System",
            listed([hardware.architecture.clone(), kernel, cgroups]),
        ),
        ("CPUs", cpus(hardware)),
        ("Memory", memory(hardware)),
        ("NUMA nodes", stacked(nodes.collect())),
        ("Disks", stacked(disks.collect())),
        ("Filesystems", filesystems(hardware)),
        ("NICs", stacked(nics.collect())),
        ("Accelerators", stacked(accelerators.collect())),
    ]
}

fn cpus(hardware: &Hardware) -> String {
    let cpus = &hardware.cpus;
    listed([
        Some(counted(cpus.sockets, "socket")),
        Some(counted(cpus.cores, "core")),
        Some(counted(cpus.threads, "thread")),
        (!cpus.offline.is_empty()).then(|| format!("{} offline", cpus.offline)),
        (!cpus.isolated.is_empty()).then(|| format!("{} isolated", cpus.isolated)),
        cpus.model.clone(),
    ])
}

fn memory(hardware: &Hardware) -> String {
    listed([
        Some(rounded_size(hardware.memory_bytes)),
        huge_pages(&hardware.huge_pages),
        (hardware.swap_bytes > 0).then(|| format!("{} of swap", rounded_size(hardware.swap_bytes))),
        hardware.memory_errors.map(|errors| {
            format!(
                "{} corrected and {} uncorrected errors",
                errors.corrected, errors.uncorrected
            )
        }),
    ])
}

fn filesystems(hardware: &Hardware) -> String {
    let shown = |filesystem: &Filesystem| {
        let size = Some(rounded_size(filesystem.size_bytes));
        format!(
            "{}: {}",
            filesystem.directory,
            listed([size, filesystem.kind.clone(), filesystem.device.clone()])
        )
    };
    stacked(
        hardware
            .filesystems
            .kubelet
            .iter()
            .chain(&hardware.filesystems.runtime)
            .map(shown)
            .collect(),
    )
}

fn huge_pages(pools: &[HugePages]) -> Option<String> {
    let used = pools.iter().filter(|pool| pool.count > 0);
    let shown: Vec<_> = used
        .map(|pool| format!("{} of {}", spell_bytes(pool.bytes()), pool.resource_name()))
        .collect();
    (!shown.is_empty()).then(|| shown.join(", "))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn listed<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn stacked(lines: Vec<String>) -> String {
    lines.join(&format!("\n{:13}", ""))
}
