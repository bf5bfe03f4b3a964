//! CPUs and their topology. A CPU without its own `online` file cannot be switched off, so it is online.

use std::collections::BTreeSet;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{CpuSet, Cpus};

use super::sysroot::{Sysroot, field};

const CPUS: &str = "sys/devices/system/cpu";
const FIRST_CPU_BYTES: u64 = 4096;

pub struct Processor {
    pub model: Option<String>,
    pub architecture: Option<String>,
}

impl Processor {
    /// From the first CPU alone: the kernel interrupts each further one that is read.
    pub fn read(sysroot: &Sysroot) -> Self {
        let info = sysroot
            .head("proc/cpuinfo", FIRST_CPU_BYTES)
            .unwrap_or_default();
        let arm = field(&info, "CPU implementer").zip(field(&info, "CPU part"));
        let arm =
            arm.map(|(implementer, part)| format!("Arm implementer {implementer} part {part}"));
        let long_mode =
            field(&info, "flags").is_some_and(|flags| flags.split(' ').any(|flag| flag == "lm"));
        let simd_64 = field(&info, "Features")
            .is_some_and(|flags| flags.split(' ').any(|flag| flag == "asimd"));
        Self {
            model: field(&info, "model name").map(str::to_owned).or(arm),
            architecture: long_mode
                .then_some("x86_64")
                .or(simd_64.then_some("aarch64"))
                .map(str::to_owned),
        }
    }
}

pub fn read(sysroot: &Sysroot, model: Option<String>) -> Result<Cpus, Failure> {
    let present = sysroot
        .cpu_list(&format!("{CPUS}/present"))
        .unwrap_or_else(|| sysroot.numbered(CPUS, "cpu"));
    let online = online(sysroot, &present);
    if online.is_empty() {
        return Err(sysroot.lacks("list of CPUs", &format!("{CPUS}/online")));
    }
    let id = |cpu: u32, name: &str| sysroot.text(&format!("{CPUS}/cpu{cpu}/topology/{name}"));
    let socket_id = |cpu| id(cpu, "physical_package_id").unwrap_or_default();
    let core_id = |cpu| {
        id(cpu, "core_id").map_or(cpu.to_string(), |core| format!("{}/{core}", socket_id(cpu)))
    };
    let packages = count_groups(sysroot, &online, "core_siblings", &socket_id);
    Ok(Cpus {
        model,
        sockets: if packages > 1 && mixes_arm_cores(sysroot) {
            1
        } else {
            packages
        },
        cores: count_groups(sysroot, &online, "thread_siblings", &core_id),
        threads: online.len() as u64,
        offline: present.without(&online),
        isolated: sysroot
            .cpu_list(&format!("{CPUS}/isolated"))
            .unwrap_or_default(),
        online,
    })
}

/// Before Linux 6.0 each cluster of a big.LITTLE chip is listed as a package.
fn mixes_arm_cores(sysroot: &Sysroot) -> bool {
    let parts = |info: Option<String>| {
        let info = info.unwrap_or_default();
        info.lines()
            .filter_map(|line| field(line, "CPU part"))
            .collect::<BTreeSet<_>>()
            .len()
    };
    parts(sysroot.head("proc/cpuinfo", FIRST_CPU_BYTES)) > 0
        && parts(sysroot.text("proc/cpuinfo")) > 1
}

fn online(sysroot: &Sysroot, present: &CpuSet) -> CpuSet {
    if let Some(listed) = sysroot.cpu_list(&format!("{CPUS}/online")) {
        return listed;
    }
    if !present.is_empty() {
        return present
            .iter()
            .filter(|cpu| sysroot.number(&format!("{CPUS}/cpu{cpu}/online")) != Some(0))
            .collect();
    }
    let info = sysroot.text("proc/cpuinfo").unwrap_or_default();
    info.lines()
        .filter_map(|line| field(line, "processor")?.parse::<u16>().ok())
        .map(u32::from)
        .collect()
}

/// Counts cores or sockets, reading one file for each. Sibling lists come first, because ids repeat
/// between dies and clusters.
fn count_groups(
    sysroot: &Sysroot,
    online: &CpuSet,
    siblings: &str,
    id: &dyn Fn(u32) -> String,
) -> u64 {
    let (mut counted, mut ids, mut lists) = (BTreeSet::new(), BTreeSet::new(), 0);
    for cpu in online.iter() {
        if counted.contains(&cpu) {
            continue;
        }
        let path = format!("{CPUS}/cpu{cpu}/topology/{siblings}");
        match sysroot
            .cpu_list(&format!("{path}_list"))
            .or_else(|| sysroot.cpu_mask(&path))
        {
            Some(group) => {
                counted.extend(group.iter());
                lists += 1;
            }
            None => drop(ids.insert(id(cpu))),
        }
    }
    lists + ids.len() as u64
}
