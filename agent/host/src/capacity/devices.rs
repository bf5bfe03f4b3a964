//! Disks, network ports and accelerators. Only hardware counts: what software makes and removes
//! (loop devices, bridges, SR-IOV functions, attached volumes) must never look like a lost part.

use plimsoll_core::Failure;
use plimsoll_core::capacity::{Accelerator, AcceleratorKind, Disk, Nic};

use super::sysroot::Sysroot;

/// How the names of block devices that are no fixed disks start.
const NOT_DISKS: [&str; 12] = [
    "bcache", "dm-", "drbd", "fd", "loop", "md", "nbd", "ram", "rbd", "sr", "zd", "zram",
];
/// What the device path of an iSCSI, Fibre Channel or NVMe over Fabrics volume holds.
const REMOTE_PATHS: [&str; 3] = ["/session", "/rport-", "/nvme-fabrics/"];
/// NVIDIA, AMD and Intel. Any other VGA device is a server's console.
const GPU_VENDORS: [u32; 3] = [0x10de, 0x1002, 0x8086];
/// `size` counts these whatever the disk's own sector size.
const SECTOR_BYTES: u64 = 512;
/// Drivers spell an unknown speed as 0, or as -1 in 16 or 32 bits.
const UNKNOWN_SPEEDS: [u64; 3] = [0, u16::MAX as u64, u32::MAX as u64];

// PCI classes, each with its subclass:
// <https://github.com/torvalds/linux/blob/v6.12/include/linux/pci_ids.h>
const VGA_CONTROLLER: u32 = 0x0300;
const CONTROLLER_3D: u32 = 0x0302;
const OTHER_DISPLAY: u32 = 0x0380;
const CO_PROCESSOR: u32 = 0x0b40;
const FIRST_ACCELERATOR: u32 = 0x1200;
const LAST_ACCELERATOR: u32 = 0x12ff;

/// The local, fixed disks, by name.
pub fn disks(sysroot: &Sysroot) -> Result<Vec<Disk>, Failure> {
    let mut disks = Vec::new();
    for name in sysroot.names("sys/block")? {
        disks.extend(disk(sysroot, name)?);
    }
    Ok(disks)
}

/// Whether this block device is a disk in the machine itself.
pub fn is_fixed_disk(sysroot: &Sysroot, name: &str) -> Result<bool, Failure> {
    let directory = format!("sys/block/{name}");
    if NOT_DISKS.iter().any(|prefix| name.starts_with(prefix)) || is_remote(sysroot, &directory) {
        return Ok(false);
    }

    // A hidden device is one more path to an NVMe disk that is listed already.
    for flag in ["removable", "hidden"] {
        if sysroot.number(&format!("{directory}/{flag}"))? == Some(1) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Those in the machine itself.
pub fn nvme_controllers(sysroot: &Sysroot) -> Result<Vec<String>, Failure> {
    let mut names = sysroot.names("sys/class/nvme")?;
    names.retain(|name| !is_remote(sysroot, &format!("sys/class/nvme/{name}")));
    Ok(names)
}

fn is_remote(sysroot: &Sysroot, link: &str) -> bool {
    let device = sysroot.link_target(link).unwrap_or_default();
    REMOTE_PATHS.iter().any(|mark| device.contains(mark))
}

fn disk(sysroot: &Sysroot, name: String) -> Result<Option<Disk>, Failure> {
    if !is_fixed_disk(sysroot, &name)? {
        return Ok(None);
    }

    let directory = format!("sys/block/{name}");
    let Some(sectors @ 1..) = sysroot.number(&format!("{directory}/size"))? else {
        return Ok(None);
    };

    let rotational = sysroot.detail_number(&format!("{directory}/queue/rotational"));
    Ok(Some(Disk {
        name,
        size_bytes: sectors.saturating_mul(SECTOR_BYTES),
        rotational: rotational.map(|flag| flag == 1),
        model: sysroot.detail(&format!("{directory}/device/model")),
    }))
}

/// The network ports on a bus, by name.
pub fn nics(sysroot: &Sysroot) -> Result<Vec<Nic>, Failure> {
    let names = sysroot.names("sys/class/net")?;
    Ok(names
        .into_iter()
        .filter_map(|name| nic(sysroot, name))
        .collect())
}

/// Whether this interface is a port on a bus.
pub fn is_physical_port(sysroot: &Sysroot, name: &str) -> bool {
    let directory = format!("sys/class/net/{name}");
    let is_on_a_bus = sysroot.has(&format!("{directory}/device"))
        || sysroot
            .link_target(&directory)
            .is_some_and(|target| !target.contains("/virtual/"));

    // Only an SR-IOV virtual function has a `physfn`.
    is_on_a_bus && !sysroot.has(&format!("{directory}/device/physfn"))
}

fn nic(sysroot: &Sysroot, name: String) -> Option<Nic> {
    if !is_physical_port(sysroot, &name) {
        return None;
    }

    let directory = format!("sys/class/net/{name}");
    let state = sysroot.detail(&format!("{directory}/operstate"));
    let speed = sysroot.detail_number(&format!("{directory}/speed"));
    Some(Nic {
        name,
        up: state.is_some_and(|state| state == "up"),
        speed_mbps: speed.filter(|speed| !UNKNOWN_SPEEDS.contains(speed)),
    })
}

/// The GPUs and other accelerators, by PCI address.
pub fn accelerators(sysroot: &Sysroot) -> Result<Vec<Accelerator>, Failure> {
    let mut accelerators = Vec::new();
    for address in sysroot.names("sys/bus/pci/devices")? {
        accelerators.extend(accelerator(sysroot, address)?);
    }
    Ok(accelerators)
}

fn accelerator(sysroot: &Sysroot, pci_address: String) -> Result<Option<Accelerator>, Failure> {
    let directory = format!("sys/bus/pci/devices/{pci_address}");
    let Some(kind) = accelerator_kind(sysroot, &directory)? else {
        return Ok(None);
    };
    if sysroot.has(&format!("{directory}/physfn")) {
        return Ok(None);
    }

    let vendor = pci_number(sysroot, &directory, "vendor")?.unwrap_or(0);
    let device = pci_number(sysroot, &directory, "device")?.unwrap_or(0);
    Ok(Some(Accelerator {
        kind,
        pci_address,
        pci_id: format!("{vendor:04x}:{device:04x}"),
        numa_node: sysroot.detail_number(&format!("{directory}/numa_node")),
    }))
}

fn accelerator_kind(
    sysroot: &Sysroot,
    directory: &str,
) -> Result<Option<AcceleratorKind>, Failure> {
    let Some(class) = pci_number(sysroot, directory, "class")? else {
        return Ok(None);
    };

    // The lowest byte is the programming interface.
    Ok(match class >> 8 {
        VGA_CONTROLLER => pci_number(sysroot, directory, "vendor")?
            .filter(|vendor| GPU_VENDORS.contains(vendor))
            .map(|_| AcceleratorKind::Gpu),
        CONTROLLER_3D | OTHER_DISPLAY => Some(AcceleratorKind::Gpu),
        CO_PROCESSOR | FIRST_ACCELERATOR..=LAST_ACCELERATOR => Some(AcceleratorKind::Other),
        _ => None,
    })
}

/// From a file that holds, say, `0x10de`.
fn pci_number(sysroot: &Sysroot, directory: &str, file: &str) -> Result<Option<u32>, Failure> {
    let text = sysroot.text(&format!("{directory}/{file}"))?;
    Ok(text.and_then(|text| u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()))
}
