//! Memory, huge pages, swap, NUMA nodes and memory errors. The kernel gives sizes in KiB, never in
//! pages.

use std::collections::BTreeMap;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{CpuSet, Hardware, HugePages, MemoryErrors, NumaNode};

use super::sysroot::{Sysroot, field};

const NODES: &str = "sys/devices/system/node";
pub const CONTROLLERS: &str = "sys/devices/system/edac/mc";

/// An inventory with only its memory filled in. The total is `MemTotal`, as for cAdvisor:
/// <https://github.com/google/cadvisor/blob/v0.52.1/machine/machine.go#L135>
pub fn read(sysroot: &Sysroot) -> Result<Hardware, Failure> {
    let info = sysroot.text("proc/meminfo")?.unwrap_or_default();
    let memory_bytes =
        field_bytes(&info, "MemTotal").ok_or_else(|| sysroot.lacks("MemTotal", "proc/meminfo"))?;

    let mut numa_nodes = Vec::new();
    for id in sysroot.numbered(NODES, "node")?.iter() {
        numa_nodes.push(numa_node(sysroot, id)?);
    }

    // The kernel can refuse this read while kdump is being loaded, which must not fail a boot's
    // join.
    let crash_kernel_bytes = sysroot.detail_number("sys/kernel/kexec_crash_size");

    Ok(Hardware {
        memory_bytes,
        crash_kernel_bytes: crash_kernel_bytes.unwrap_or(0),
        huge_pages: machine_huge_pages(sysroot, &numa_nodes, &info)?,
        swap_bytes: swap_bytes(sysroot, &info)?,
        numa_nodes,
        memory_errors: memory_errors(sysroot),
        ..Hardware::default()
    })
}

pub fn field_bytes(info: &str, name: &str) -> Option<u64> {
    parse_bytes(field(info, name)?)
}

/// From `2048 kB` or `2048kB`.
fn parse_bytes(text: &str) -> Option<u64> {
    let kibibytes: u64 = text.strip_suffix("kB")?.trim().parse().ok()?;
    kibibytes.checked_mul(1024)
}

fn swap_bytes(sysroot: &Sysroot, info: &str) -> Result<u64, Failure> {
    if let Some(total @ 1..) = field_bytes(info, "SwapTotal") {
        return Ok(total);
    }

    // The third column is the size, in KiB. The heading does not parse, and so is skipped.
    let areas = sysroot.text("proc/swaps")?.unwrap_or_default();
    let sizes = areas
        .lines()
        .filter_map(|area| area.split_whitespace().nth(2)?.parse::<u64>().ok());
    Ok(sizes.fold(0, u64::saturating_add).saturating_mul(1024))
}

fn numa_node(sysroot: &Sysroot, id: u32) -> Result<NumaNode, Failure> {
    let node = format!("{NODES}/node{id}");
    let cpus = sysroot.cpu_list_or_mask(&format!("{node}/cpulist"), &format!("{node}/cpumap"))?;
    let info = sysroot.detail(&format!("{node}/meminfo"));

    Ok(NumaNode {
        id,
        cpus: cpus.unwrap_or_default(),
        memory_bytes: info.and_then(|info| field_bytes(&info, &format!("Node {id} MemTotal"))),
        huge_pages: huge_pages(sysroot, &format!("{node}/hugepages"))?,
    })
}

/// The pools in a directory of `hugepages-2048kB` and the like. As `GetHugePagesInfo`:
/// <https://github.com/google/cadvisor/blob/v0.52.1/utils/sysinfo/sysinfo.go#L165>
fn huge_pages(sysroot: &Sysroot, directory: &str) -> Result<Vec<HugePages>, Failure> {
    let mut pools = Vec::new();
    for name in sysroot.names(directory)? {
        let Some(size_bytes) = name.strip_prefix("hugepages-").and_then(parse_bytes) else {
            continue;
        };
        if let Some(count) = sysroot.number(&format!("{directory}/{name}/nr_hugepages"))? {
            pools.push(HugePages { size_bytes, count });
        }
    }
    Ok(summed_by_size(&pools))
}

/// The kubelet reads the first source. The other two say the same, for a tree that lacks it.
/// <https://github.com/google/cadvisor/blob/v0.52.1/machine/info.go#L37>
fn machine_huge_pages(
    sysroot: &Sysroot,
    nodes: &[NumaNode],
    info: &str,
) -> Result<Vec<HugePages>, Failure> {
    let of_machine = huge_pages(sysroot, "sys/kernel/mm/hugepages")?;
    if !of_machine.is_empty() {
        return Ok(of_machine);
    }

    let of_nodes: Vec<_> = nodes
        .iter()
        .flat_map(|node| &node.huge_pages)
        .copied()
        .collect();
    if !of_nodes.is_empty() {
        return Ok(summed_by_size(&of_nodes));
    }

    Ok(default_pool(info).into_iter().collect())
}

/// `/proc/meminfo` tells only of the default size.
fn default_pool(info: &str) -> Option<HugePages> {
    Some(HugePages {
        size_bytes: field_bytes(info, "Hugepagesize")?,
        count: field(info, "HugePages_Total")?.parse().ok()?,
    })
}

/// One pool of each size, smallest first.
fn summed_by_size(pools: &[HugePages]) -> Vec<HugePages> {
    let mut counts = BTreeMap::<u64, u64>::new();
    for pool in pools {
        let total = counts.entry(pool.size_bytes).or_default();
        *total = total.saturating_add(pool.count);
    }

    counts
        .into_iter()
        .map(|(size_bytes, count)| HugePages { size_bytes, count })
        .collect()
}

/// `None` without EDAC, or if a count cannot be read.
fn memory_errors(sysroot: &Sysroot) -> Option<MemoryErrors> {
    let controllers = sysroot.numbered(CONTROLLERS, "mc").ok()?;
    if controllers.is_empty() {
        return None;
    }

    Some(MemoryErrors {
        corrected: error_count(sysroot, &controllers, "ce_count").ok()?,
        uncorrected: error_count(sysroot, &controllers, "ue_count").ok()?,
    })
}

fn error_count(sysroot: &Sysroot, controllers: &CpuSet, file: &str) -> Result<u64, Failure> {
    let mut total: u64 = 0;
    for id in controllers.iter() {
        let count = sysroot.number(&format!("{CONTROLLERS}/mc{id}/{file}"))?;
        total = total.saturating_add(count.unwrap_or(0));
    }
    Ok(total)
}
