//! CPUs and their topology. A CPU without its own `online` file cannot be switched off, so it is
//! online. The kubelet likewise counts online CPUs alone, through cAdvisor:
//! <https://github.com/google/cadvisor/blob/v0.52.1/utils/sysfs/sysfs.go#L456>

use std::collections::BTreeSet;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{CpuSet, Cpus};

use super::sysroot::{Sysroot, field};

const CPUS: &str = "sys/devices/system/cpu";
const CPUINFO: &str = "proc/cpuinfo";
const FIRST_CPU_BYTES: u64 = 4096;

/// What `/proc/cpuinfo` says of the kind of processor.
pub struct Processor {
    pub model: Option<String>,
    /// A guess from its features, for a capture that did not record it.
    pub architecture: Option<String>,
}

impl Processor {
    /// From the first CPU alone: the kernel interrupts each further one that is read.
    pub fn read(sysroot: &Sysroot) -> Self {
        let Ok(Some(info)) = sysroot.head(CPUINFO, FIRST_CPU_BYTES) else {
            return Self {
                model: None,
                architecture: None,
            };
        };

        let architecture = if has_feature(&info, "flags", "lm") {
            Some("x86_64".into())
        } else if has_feature(&info, "Features", "asimd") {
            Some("aarch64".into())
        } else {
            None
        };
        Self {
            model: model(&info),
            architecture,
        }
    }
}

fn model(info: &str) -> Option<String> {
    if let Some(name) = field(info, "model name") {
        return Some(name.to_owned());
    }

    let implementer = field(info, "CPU implementer")?;
    let part = field(info, "CPU part")?;
    Some(format!("Arm implementer {implementer} part {part}"))
}

fn has_feature(info: &str, list: &str, feature: &str) -> bool {
    field(info, list).is_some_and(|features| features.split(' ').any(|found| found == feature))
}

/// Fails if it finds no CPU that is online.
pub fn read(sysroot: &Sysroot, model: Option<String>) -> Result<Cpus, Failure> {
    let present = match sysroot.cpu_list(&format!("{CPUS}/present"))? {
        Some(listed) => listed,
        None => sysroot.numbered(CPUS, "cpu")?,
    };
    let online = online(sysroot, &present)?;
    if online.is_empty() {
        return Err(sysroot.lacks("list of CPUs", &format!("{CPUS}/online")));
    }

    let mut sockets = count_groups(sysroot, &online, Grouping::Socket)?;
    if sockets > 1 && mixes_arm_cores(sysroot)? {
        sockets = 1;
    }
    let isolated = sysroot.cpu_list(&format!("{CPUS}/isolated"))?;

    Ok(Cpus {
        model,
        sockets,
        cores: count_groups(sysroot, &online, Grouping::Core)?,
        threads: online.len() as u64,
        offline: present.without(&online),
        isolated: isolated.unwrap_or_default(),
        online,
    })
}

/// Before Linux 6.0 each cluster of a big.LITTLE chip is listed as a package.
fn mixes_arm_cores(sysroot: &Sysroot) -> Result<bool, Failure> {
    let first_cpu = sysroot.head(CPUINFO, FIRST_CPU_BYTES)?.unwrap_or_default();
    if field(&first_cpu, "CPU part").is_none() {
        return Ok(false);
    }

    let info = sysroot.text(CPUINFO)?.unwrap_or_default();
    let parts: BTreeSet<_> = info
        .lines()
        .filter_map(|line| field(line, "CPU part"))
        .collect();
    Ok(parts.len() > 1)
}

/// From the kernel's list, else from each CPU's own file, else from `/proc/cpuinfo`.
fn online(sysroot: &Sysroot, present: &CpuSet) -> Result<CpuSet, Failure> {
    if let Some(listed) = sysroot.cpu_list(&format!("{CPUS}/online"))? {
        return Ok(listed);
    }

    let mut online = Vec::new();
    for cpu in present.iter() {
        if sysroot.number(&format!("{CPUS}/cpu{cpu}/online"))? != Some(0) {
            online.push(cpu);
        }
    }

    if present.is_empty() {
        for line in sysroot.text(CPUINFO)?.unwrap_or_default().lines() {
            if let Some(Ok(cpu)) = field(line, "processor").map(str::parse::<u16>) {
                online.push(cpu.into());
            }
        }
    }
    Ok(online.into_iter().collect())
}

/// A level of the topology, whose files are described in:
/// <https://docs.kernel.org/admin-guide/cputopology.html>
#[derive(Clone, Copy)]
enum Grouping {
    Socket,
    Core,
}

impl Grouping {
    /// The CPUs that share this one's socket or core.
    fn siblings(self, sysroot: &Sysroot, cpu: u32) -> Result<Option<CpuSet>, Failure> {
        let mask = match self {
            Self::Socket => topology_file(cpu, "core_siblings"),
            Self::Core => topology_file(cpu, "thread_siblings"),
        };
        sysroot.cpu_list_or_mask(&format!("{mask}_list"), &mask)
    }

    /// Text that is the same for siblings. Without ids, there is one socket and each CPU is a core.
    fn id(self, sysroot: &Sysroot, cpu: u32) -> Result<String, Failure> {
        let socket = sysroot.text(&topology_file(cpu, "physical_package_id"))?;
        let socket = socket.unwrap_or_default();

        Ok(match self {
            Self::Socket => socket,
            Self::Core => match sysroot.text(&topology_file(cpu, "core_id"))? {
                Some(core) => format!("{socket}/{core}"),
                None => cpu.to_string(),
            },
        })
    }
}

fn topology_file(cpu: u32, name: &str) -> String {
    format!("{CPUS}/cpu{cpu}/topology/{name}")
}

/// Counts cores or sockets, reading one file for each. Sibling lists come first, because ids repeat
/// between dies and clusters.
fn count_groups(sysroot: &Sysroot, online: &CpuSet, grouping: Grouping) -> Result<u64, Failure> {
    let mut counted = BTreeSet::new();
    let mut lists = 0;
    let mut ids = BTreeSet::new();

    for cpu in online.iter() {
        if counted.contains(&cpu) {
            continue;
        }

        if let Some(siblings) = grouping.siblings(sysroot, cpu)? {
            counted.extend(siblings.iter());
            lists += 1;
        } else {
            ids.insert(grouping.id(sysroot, cpu)?);
        }
    }
    Ok(lists + ids.len() as u64)
}
