//! The inventory of one machine. Only CPUs and memory are always known; the rest is empty or `None`
//! where the kernel, or a capture, does not say.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CpuSet, spell_bytes};
use crate::{Failure, Reason};

/// All that was measured. It is the `hardware` of the `capacity` document.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Hardware {
    /// As `uname -m` prints it.
    pub architecture: Option<String>,
    pub kernel: Option<String>,
    pub identity: MachineIdentity,
    pub cpus: Cpus,
    /// `MemTotal`: what is installed, less what firmware and the kernel keep.
    pub memory_bytes: u64,
    /// Kept for a crash kernel, and so missing from `memory_bytes`.
    pub crash_kernel_bytes: u64,
    pub page_size_bytes: Option<u64>,
    pub huge_pages: Vec<HugePages>,
    pub swap_bytes: u64,
    pub numa_nodes: Vec<NumaNode>,
    pub memory_errors: Option<MemoryErrors>,
    pub disks: Vec<Disk>,
    pub filesystems: Filesystems,
    pub nics: Vec<Nic>,
    pub accelerators: Vec<Accelerator>,
    /// 1 (hybrid layouts included) or 2.
    pub cgroup_version: Option<u8>,
    /// Such as `cpu` and `memory`. Known only under cgroup v2, and only `check` needs them.
    #[serde(skip)]
    pub cgroup_controllers: Option<Vec<String>>,
    /// The present value of each of [`super::KUBELET_SYSCTLS`] that could be read; also for `check`.
    #[serde(skip)]
    pub kubelet_sysctls: BTreeMap<&'static str, i64>,
}

/// From DMI or the device tree. Nothing here tells one machine from another of its model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct MachineIdentity {
    pub vendor: Option<String>,
    pub product: Option<String>,
    pub firmware: Option<String>,
}

/// The processors and their topology. A thread is what Kubernetes calls a CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Cpus {
    pub model: Option<String>,
    /// Sockets, cores and threads count only what is online.
    pub sockets: u64,
    pub cores: u64,
    pub threads: u64,
    pub online: CpuSet,
    /// Present but not online. Empty hot-plug slots are neither.
    pub offline: CpuSet,
    /// Kept from the scheduler by `isolcpus=`. The kubelet counts them all the same.
    pub isolated: CpuSet,
}

/// The pool of huge pages of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct HugePages {
    pub size_bytes: u64,
    pub count: u64,
}

/// One NUMA node. It may have memory and no CPUs, or the reverse.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NumaNode {
    pub id: u32,
    pub cpus: CpuSet,
    pub memory_bytes: Option<u64>,
    pub huge_pages: Vec<HugePages>,
}

/// EDAC's counts since boot, over all memory controllers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryErrors {
    pub corrected: u64,
    pub uncorrected: u64,
}

/// A local, fixed disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Disk {
    pub name: String,
    pub size_bytes: u64,
    pub rotational: Option<bool>,
    pub model: Option<String>,
}

/// The filesystems behind the kubelet's root directory and the runtime's images.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filesystems {
    pub kubelet: Option<Filesystem>,
    pub runtime: Option<Filesystem>,
}

/// The filesystem that holds a directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filesystem {
    /// The directory that was asked about, not the mount point.
    pub directory: String,
    pub size_bytes: u64,
    pub device: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

/// A network port on a bus.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Nic {
    pub name: String,
    pub up: bool,
    /// Known only while the link is up.
    pub speed_mbps: Option<u64>,
}

/// A PCI device that computes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Accelerator {
    pub kind: AcceleratorKind,
    pub pci_address: String,
    /// Vendor and device: `10de:20b5`.
    pub pci_id: String,
    pub numa_node: Option<u64>,
}

/// What its PCI class makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AcceleratorKind {
    Gpu,
    Other,
}

impl Hardware {
    /// How many there are of one kind.
    pub fn accelerators_of(&self, kind: AcceleratorKind) -> u64 {
        let of_kind = self
            .accelerators
            .iter()
            .filter(|device| device.kind == kind);
        of_kind.count() as u64
    }

    /// A finding, if the memory has had an error that ECC could not correct.
    pub fn uncorrected_memory_errors(&self) -> Option<Failure> {
        let count = self.memory_errors?.uncorrected;
        if count == 0 {
            return None;
        }

        let message = format!(
            "uncorrected memory errors since boot: {count}; the kernel's log names the DIMM"
        );
        Some(Failure::new(Reason::MemoryErrors, message))
    }

    /// A machine of which only the size is known.
    pub fn sized(cpus: u32, memory_bytes: u64) -> Self {
        let threads = cpus.into();
        let cpus = Cpus {
            sockets: 1,
            cores: threads,
            threads,
            online: (0..cpus).collect(),
            ..Cpus::default()
        };

        Self {
            cpus,
            memory_bytes,
            ..Self::default()
        }
    }
}

impl HugePages {
    /// The size of the whole pool.
    pub fn bytes(&self) -> u64 {
        self.size_bytes.saturating_mul(self.count)
    }

    /// `hugepages-2Mi`.
    pub fn resource_name(&self) -> String {
        format!("hugepages-{}", spell_bytes(self.size_bytes))
    }
}
