//! What the kernel says of the health of a machine's parts, at one moment. `fault` judges it.

use crate::Failure;

/// One reading. It holds state and not events, so a part that was mended leaves no trace in it.
#[derive(Clone, Debug, Default)]
pub struct HealthReadings {
    pub arrays: Vec<RaidArray>,
    /// EDAC's count for each memory controller.
    pub uncorrected_memory_errors: Vec<ErrorCount>,
    /// Memory that the kernel has taken out of use.
    pub corrupted_bytes: u64,
    pub fatal_pcie_errors: Vec<ErrorCount>,
    pub ports: Vec<Port>,
    pub disks: Vec<DiskReading>,
    pub unwritable: Vec<UnwritableFilesystem>,
    /// Why some part may be missing from the lists above.
    pub unread: Option<Failure>,
}

/// A device's errors since boot.
#[derive(Clone, Debug)]
pub struct ErrorCount {
    pub device: String,
    pub count: u64,
}

/// One of Linux's software arrays.
#[derive(Clone, Debug, Default)]
pub struct RaidArray {
    pub name: String,
    /// Such as `raid1`.
    pub level: String,
    /// How many members it should have.
    pub size: u64,
    pub missing: u64,
    /// The kernel says that it has lost data.
    pub is_broken: bool,
    /// The names of its members' block devices.
    pub members: Vec<String>,
}

/// A physical network port.
#[derive(Clone, Debug, Default)]
pub struct Port {
    pub name: String,
    pub link: PortLink,
    /// The bond that it is a member of.
    pub bond: Option<String>,
}

/// Whether a port has its link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PortLink {
    Up,
    Lost,
    /// It is switched off, or has had no link since the boot.
    #[default]
    Unused,
}

/// A disk, or an NVMe controller, that says that something is wrong.
#[derive(Clone, Debug)]
pub struct DiskReading {
    pub name: String,
    pub trouble: DiskTrouble,
}

/// What is wrong with a disk.
#[derive(Clone, Debug)]
pub enum DiskTrouble {
    /// The first byte of NVMe's health log, which is not zero.
    CriticalWarning(u8),
    /// The driver has given up on it, and calls it this.
    State(String),
}

/// A filesystem of the kubelet's or the runtime's that takes no write.
#[derive(Clone, Debug)]
pub struct UnwritableFilesystem {
    pub device: String,
    pub directory: String,
    /// Completes "it …".
    pub why: String,
}
