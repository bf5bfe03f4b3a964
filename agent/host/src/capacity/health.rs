//! Reads the health of a machine's parts from `proc/` and `sys/`. What takes more than a read is in
//! `probes`. A part that cannot be read is named in the result, and does not hide the others.

use plimsoll_core::Failure;
use plimsoll_core::capacity::{
    DiskReading, DiskTrouble, ErrorCount, HealthReadings, Port, PortLink, RaidArray,
};

use super::sysroot::Sysroot;
use super::{InventoryPaths, devices, filesystems, memory};

/// In a port's `flags`: an administrator has switched it on.
const IFF_UP: u32 = 0x1;

/// It writes nothing, and runs no program.
pub fn read_health(paths: InventoryPaths) -> HealthReadings {
    let mut readings = of_devices(&Sysroot::new(paths.sysroot));
    readings.unwritable = filesystems::read_only(paths);
    readings
}

/// All but the filesystems, whose mounts a capture must not hold.
pub(super) fn of_devices(sysroot: &Sysroot) -> HealthReadings {
    let mut readings = HealthReadings::default();
    for add in [add_arrays, add_memory, add_pcie, add_ports, add_disks] {
        if let Err(failure) = add(sysroot, &mut readings) {
            readings.unread.get_or_insert(failure);
        }
    }
    readings
}

/// See <https://docs.kernel.org/admin-guide/md.html>.
fn add_arrays(sysroot: &Sysroot, readings: &mut HealthReadings) -> Result<(), Failure> {
    for name in sysroot.names("sys/block")? {
        let directory = format!("sys/block/{name}/md");
        if !name.starts_with("md") || !sysroot.has(&directory) {
            continue;
        }

        let detail = |file: &str| sysroot.detail(&format!("{directory}/{file}"));
        let entries = sysroot.names(&directory)?;
        let members = entries.iter().filter_map(|it| it.strip_prefix("dev-"));
        readings.arrays.push(RaidArray {
            level: detail("level").unwrap_or_default(),
            size: detail("raid_disks").and_then(first_number).unwrap_or(0),
            missing: sysroot
                .number(&format!("{directory}/degraded"))?
                .unwrap_or(0),
            is_broken: detail("array_state").as_deref() == Some("broken"),
            members: members.map(String::from).collect(),
            name,
        });
    }

    // A tree that was captured by other means may have only this summary.
    if readings.arrays.is_empty() {
        readings.arrays = arrays_in(&sysroot.text("proc/mdstat")?.unwrap_or_default());
    }
    Ok(())
}

/// During a reshape, `raid_disks` is followed by the old number in brackets.
fn first_number(text: String) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}

/// From `md0 : active raid1 sdb1[1] sda1[0]`, and a next line that holds `[2/1]`.
fn arrays_in(mdstat: &str) -> Vec<RaidArray> {
    let mut arrays = Vec::new();
    for (head, status) in mdstat.lines().zip(mdstat.lines().skip(1)) {
        let broken = head.split_once(" : broken ");
        let Some((name, rest)) = head.split_once(" : active ").or(broken) else {
            continue;
        };
        let Some((size, working)) = status.split(['[', ']']).find_map(fraction) else {
            continue;
        };

        let words = rest.split_whitespace();
        let level = words.clone().find(|word| word.starts_with("raid"));
        let members = words.filter_map(|word| Some(word.split_once('[')?.0.to_owned()));
        arrays.push(RaidArray {
            name: name.into(),
            level: level.unwrap_or_default().into(),
            size,
            missing: size.saturating_sub(working),
            is_broken: broken.is_some(),
            members: members.collect(),
        });
    }
    arrays
}

fn fraction(text: &str) -> Option<(u64, u64)> {
    let (first, second) = text.split_once('/')?;
    first.parse().ok().zip(second.parse().ok())
}

fn add_memory(sysroot: &Sysroot, readings: &mut HealthReadings) -> Result<(), Failure> {
    let info = sysroot.text("proc/meminfo")?.unwrap_or_default();
    readings.corrupted_bytes = memory::field_bytes(&info, "HardwareCorrupted").unwrap_or(0);

    for id in sysroot.numbered(memory::CONTROLLERS, "mc")?.iter() {
        let device = format!("mc{id}");

        // The second counts those for which no DIMM is known.
        let mut count: u64 = 0;
        for file in ["ue_count", "ue_noinfo_count"] {
            let path = format!("{}/{device}/{file}", memory::CONTROLLERS);
            count = count.max(sysroot.number(&path)?.unwrap_or(0));
        }
        readings
            .uncorrected_memory_errors
            .push(ErrorCount { device, count });
    }
    Ok(())
}

/// Each line is a kind of error and its count: see
/// <https://docs.kernel.org/PCI/pcieaer-howto.html#aer-statistics-counters>.
fn add_pcie(sysroot: &Sysroot, readings: &mut HealthReadings) -> Result<(), Failure> {
    for device in sysroot.names("sys/bus/pci/devices")? {
        let Some(text) = sysroot.text(&format!("sys/bus/pci/devices/{device}/aer_dev_fatal"))?
        else {
            continue;
        };

        // The total is the largest.
        let counts = text
            .lines()
            .filter_map(|line| line.split_whitespace().last()?.parse().ok());
        let count = counts.max().unwrap_or(0);
        readings
            .fatal_pcie_errors
            .push(ErrorCount { device, count });
    }
    Ok(())
}

fn add_ports(sysroot: &Sysroot, readings: &mut HealthReadings) -> Result<(), Failure> {
    let names = sysroot.names("sys/class/net")?;
    let mut cabled_bonds = Vec::new();

    for name in names
        .iter()
        .filter(|it| devices::is_physical_port(sysroot, it))
    {
        let directory = format!("sys/class/net/{name}");
        let (link, bond) = match sysroot.detail(&format!("{directory}/bonding_slave/mii_status")) {
            Some(_) if !is_switched_on(sysroot, &directory) => (PortLink::Unused, None),
            Some(status) if status == "down" => {
                (PortLink::Lost, Some(bond_of(sysroot, &directory)))
            }
            Some(_) => (PortLink::Up, Some(bond_of(sysroot, &directory))),
            None => (link_of(sysroot, &directory), None),
        };

        let ups = sysroot.detail_number(&format!("{directory}/carrier_up_count"));
        if link == PortLink::Up || ups != Some(0) {
            cabled_bonds.extend(bond.clone());
        }
        let name = name.clone();
        readings.ports.push(Port { name, link, bond });
    }

    // A member that has had no link since the boot is in use if any other of its bond is.
    for port in &mut readings.ports {
        if port
            .bond
            .as_ref()
            .is_some_and(|it| !cabled_bonds.contains(it))
        {
            port.link = PortLink::Unused;
        }
    }
    Ok(())
}

fn bond_of(sysroot: &Sysroot, directory: &str) -> String {
    let master = sysroot.link_target(&format!("{directory}/master"));
    let name = master.as_deref().and_then(|path| path.rsplit('/').next());
    name.unwrap_or("a bond").to_owned()
}

/// See <https://www.kernel.org/doc/Documentation/ABI/testing/sysfs-class-net>.
fn link_of(sysroot: &Sysroot, directory: &str) -> PortLink {
    let number = |file: &str| sysroot.detail_number(&format!("{directory}/{file}"));

    // Before Linux 4.16 only changes are counted, and a driver's first is to "no link".
    let has_had_link = match number("carrier_up_count") {
        Some(count) => count > 0,
        None => number("carrier_changes") > Some(1),
    };

    // The kernel refuses to read `carrier` for a port that is switched off.
    match number("carrier") {
        Some(0) if has_had_link && is_switched_on(sysroot, directory) => PortLink::Lost,
        Some(1) => PortLink::Up,
        _ => PortLink::Unused,
    }
}

fn is_switched_on(sysroot: &Sysroot, directory: &str) -> bool {
    let flags = sysroot.detail(&format!("{directory}/flags"));
    let flags = flags.and_then(|it| u32::from_str_radix(it.trim_start_matches("0x"), 16).ok());
    flags.is_none_or(|it| it & IFF_UP != 0)
}

fn add_disks(sysroot: &Sysroot, readings: &mut HealthReadings) -> Result<(), Failure> {
    let mut states = Vec::new();
    for name in devices::nvme_controllers(sysroot)? {
        states.push((format!("sys/class/nvme/{name}/state"), name));
    }
    for name in sysroot.names("sys/block")? {
        if name.starts_with("sd") && devices::is_fixed_disk(sysroot, &name)? {
            states.push((format!("sys/block/{name}/device/state"), name));
        }
    }

    for (path, name) in states {
        if let Some(state) = sysroot
            .text(&path)?
            .filter(|it| it == "dead" || it == "offline")
        {
            let trouble = DiskTrouble::State(state);
            readings.disks.push(DiskReading { name, trouble });
        }
    }
    Ok(())
}
