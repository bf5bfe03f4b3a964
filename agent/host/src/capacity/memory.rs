//! Memory, huge pages, swap, NUMA nodes and memory errors. The kernel gives sizes in KiB, never in pages.

use std::collections::BTreeMap;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{Hardware, HugePages, MemoryErrors, NumaNode};

use super::sysroot::{Sysroot, field};

const NODES: &str = "sys/devices/system/node";
const CONTROLLERS: &str = "sys/devices/system/edac/mc";

/// An inventory with only its memory filled in.
pub fn read(sysroot: &Sysroot) -> Result<Hardware, Failure> {
    let info = sysroot.text("proc/meminfo").unwrap_or_default();
    let numa_nodes: Vec<_> = sysroot
        .numbered(NODES, "node")
        .iter()
        .map(|id| numa_node(sysroot, id))
        .collect();
    Ok(Hardware {
        memory_bytes: bytes(&info, "MemTotal")
            .ok_or_else(|| sysroot.lacks("MemTotal", "proc/meminfo"))?,
        crash_kernel_bytes: sysroot.number("sys/kernel/kexec_crash_size").unwrap_or(0),
        huge_pages: machine_huge_pages(sysroot, &numa_nodes, &info),
        swap_bytes: bytes(&info, "SwapTotal")
            .filter(|total| *total > 0)
            .unwrap_or_else(|| swap_areas_bytes(sysroot)),
        numa_nodes,
        memory_errors: memory_errors(sysroot),
        ..Hardware::default()
    })
}

fn bytes(info: &str, name: &str) -> Option<u64> {
    kibibytes(field(info, name)?)
}

fn kibibytes(text: &str) -> Option<u64> {
    text.strip_suffix("kB")?
        .trim()
        .parse::<u64>()
        .ok()?
        .checked_mul(1024)
}

fn swap_areas_bytes(sysroot: &Sysroot) -> u64 {
    let areas = sysroot.text("proc/swaps").unwrap_or_default();
    let sizes = areas
        .lines()
        .filter_map(|area| area.split_whitespace().nth(2)?.parse::<u64>().ok());
    sizes.fold(0, u64::saturating_add).saturating_mul(1024)
}

fn numa_node(sysroot: &Sysroot, id: u32) -> NumaNode {
    let node = format!("{NODES}/node{id}");
    let cpus = sysroot
        .cpu_list(&format!("{node}/cpulist"))
        .or_else(|| sysroot.cpu_mask(&format!("{node}/cpumap")));
    let info = sysroot.text(&format!("{node}/meminfo"));
    NumaNode {
        id,
        cpus: cpus.unwrap_or_default(),
        memory_bytes: info.and_then(|info| bytes(&info, &format!("Node {id} MemTotal"))),
        huge_pages: huge_pages(sysroot, &format!("{node}/hugepages")),
    }
}

fn huge_pages(sysroot: &Sysroot, directory: &str) -> Vec<HugePages> {
    let pool = |name: &String| {
        let size_bytes = kibibytes(name.strip_prefix("hugepages-")?)?;
        Some((
            size_bytes,
            sysroot.number(&format!("{directory}/{name}/nr_hugepages"))?,
        ))
    };
    by_size(&mut sysroot.names(directory).iter().filter_map(pool))
}

/// The kubelet reads the first source. The other two say the same, for a tree that lacks it.
fn machine_huge_pages(sysroot: &Sysroot, nodes: &[NumaNode], info: &str) -> Vec<HugePages> {
    let mut pools = huge_pages(sysroot, "sys/kernel/mm/hugepages");
    if pools.is_empty() {
        pools = by_size(
            &mut nodes
                .iter()
                .flat_map(|node| &node.huge_pages)
                .map(|pool| (pool.size_bytes, pool.count)),
        );
    }
    if pools.is_empty() {
        let count = field(info, "HugePages_Total").and_then(|count| count.parse().ok());
        pools = by_size(&mut bytes(info, "Hugepagesize").zip(count).into_iter());
    }
    pools
}

fn by_size(pools: &mut dyn Iterator<Item = (u64, u64)>) -> Vec<HugePages> {
    let mut counts = BTreeMap::<u64, u64>::new();
    for (size, count) in pools {
        let total = counts.entry(size).or_default();
        *total = total.saturating_add(count);
    }
    counts
        .into_iter()
        .map(|(size_bytes, count)| HugePages { size_bytes, count })
        .collect()
}

fn memory_errors(sysroot: &Sysroot) -> Option<MemoryErrors> {
    let controllers = sysroot.numbered(CONTROLLERS, "mc");
    let total = |name: &str| {
        let counts = controllers
            .iter()
            .filter_map(|id| sysroot.number(&format!("{CONTROLLERS}/mc{id}/{name}")));
        counts.fold(0, u64::saturating_add)
    };
    (!controllers.is_empty()).then(|| MemoryErrors {
        corrected: total("ce_count"),
        uncorrected: total("ue_count"),
    })
}
