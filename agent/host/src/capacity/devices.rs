//! Disks, network ports and accelerators. Only hardware counts: what software makes and removes
//! (loop devices, bridges, SR-IOV functions, attached volumes) must never look like a lost part.

use plimsoll_core::capacity::{Accelerator, AcceleratorKind, Disk, Nic};

use super::sysroot::Sysroot;

const NOT_DISKS: [&str; 12] = [
    "bcache", "dm-", "drbd", "fd", "loop", "md", "nbd", "ram", "rbd", "sr", "zd", "zram",
];
/// What the device path of an iSCSI, Fibre Channel or NVMe over Fabrics volume holds.
const REMOTE_PATHS: [&str; 3] = ["/session", "/rport-", "/nvme-fabrics/"];
/// NVIDIA, AMD and Intel. Any other VGA device is a server's console.
const GPU_VENDORS: [u32; 3] = [0x10de, 0x1002, 0x8086];
/// `size` counts these whatever the disk's own sector size.
const SECTOR_BYTES: u64 = 512;

pub fn disks(sysroot: &Sysroot) -> Vec<Disk> {
    let disk = |name: String| {
        let number = |file: &str| sysroot.number(&format!("sys/block/{name}/{file}"));
        let device = sysroot
            .target(&format!("sys/block/{name}"))
            .unwrap_or_default();
        if REMOTE_PATHS.iter().any(|mark| device.contains(mark)) {
            return None;
        }
        let sectors = number("size").filter(|sectors| *sectors > 0)?;
        // A hidden device is one more path to an NVMe disk that is listed already.
        if number("removable") == Some(1) || number("hidden") == Some(1) {
            return None;
        }
        Some(Disk {
            size_bytes: sectors.saturating_mul(SECTOR_BYTES),
            rotational: number("queue/rotational").map(|flag| flag == 1),
            model: sysroot.text(&format!("sys/block/{name}/device/model")),
            name,
        })
    };
    let names = sysroot.names("sys/block").into_iter();
    names
        .filter(|name| !NOT_DISKS.iter().any(|prefix| name.starts_with(prefix)))
        .filter_map(disk)
        .collect()
}

pub fn nics(sysroot: &Sysroot) -> Vec<Nic> {
    let nic = |name: String| {
        let path = |file: &str| format!("sys/class/net/{name}/{file}");
        let on_a_bus = || {
            sysroot
                .target(&format!("sys/class/net/{name}"))
                .is_some_and(|it| !it.contains("/virtual/"))
        };
        if !(sysroot.has(&path("device")) || on_a_bus()) || sysroot.has(&path("device/physfn")) {
            return None;
        }
        // Drivers spell an unknown speed as -1, in 16 or 32 bits, signed or not.
        let known = |speed: &u64| ![0, u16::MAX.into(), u32::MAX.into()].contains(speed);
        Some(Nic {
            up: sysroot
                .text(&path("operstate"))
                .is_some_and(|state| state == "up"),
            speed_mbps: sysroot.number(&path("speed")).filter(known),
            name,
        })
    };
    sysroot
        .names("sys/class/net")
        .into_iter()
        .filter_map(nic)
        .collect()
}

pub fn accelerators(sysroot: &Sysroot) -> Vec<Accelerator> {
    let accelerator = |pci_address: String| {
        let path = |file: &str| format!("sys/bus/pci/devices/{pci_address}/{file}");
        let hex = |file: &str| {
            u32::from_str_radix(sysroot.text(&path(file))?.trim_start_matches("0x"), 16).ok()
        };
        let kind = match hex("class")? >> 8 {
            0x0300 if GPU_VENDORS.contains(&hex("vendor")?) => AcceleratorKind::Gpu,
            0x0302 | 0x0380 => AcceleratorKind::Gpu,
            0x0b40 | 0x1200..=0x12ff => AcceleratorKind::Other,
            _ => return None,
        };
        let pci_id = format!(
            "{:04x}:{:04x}",
            hex("vendor").unwrap_or(0),
            hex("device").unwrap_or(0)
        );
        let numa_node = sysroot.number(&path("numa_node"));
        (!sysroot.has(&path("physfn"))).then_some(Accelerator {
            kind,
            pci_address,
            pci_id,
            numa_node,
        })
    };
    sysroot
        .names("sys/bus/pci/devices")
        .into_iter()
        .filter_map(accelerator)
        .collect()
}
