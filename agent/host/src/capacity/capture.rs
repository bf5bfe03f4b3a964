//! Saves a sysroot for a bug report. It holds only the files that the inventory reads, which leaves
//! out serial numbers and addresses; the few that hide in those files and their names are taken
//! out.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::{fs, io};

use plimsoll_core::{Failure, Reason};

use super::sysroot::{Seen, Sysroot};
use super::{InventoryPaths, SyscallFacts, health, inventory};
use crate::state::StateDir;

const RECORD: &str = "plimsoll-capture";

/// Writes a tree that `--sysroot` reads as this machine. `into` must be empty or absent.
pub fn capture(paths: InventoryPaths, into: &Path) -> Result<(), Failure> {
    if fs::read_dir(into).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(cannot_capture(
            into,
            &"it is not empty; name a new directory",
        ));
    }

    let sysroot = Sysroot::recording(paths.sysroot);
    let hardware = inventory(&sysroot, paths)?;
    health::of_devices(&sysroot);
    write_tree(sysroot.into_seen(), into).map_err(|error| cannot_capture(into, &error))?;

    // A device can be a server's address, or a name made from a serial number.
    let mut filesystems = hardware.filesystems;
    for filesystem in filesystems
        .kubelet
        .iter_mut()
        .chain(&mut filesystems.runtime)
    {
        filesystem.device = None;
    }

    let facts = SyscallFacts {
        architecture: hardware.architecture,
        page_size_bytes: hardware.page_size_bytes,
        filesystems,
    };
    StateDir::new(into).save(RECORD, &facts)
}

/// All are unknown in a tree that [`capture`] did not make.
pub(super) fn recorded_facts(sysroot: &Path) -> Result<SyscallFacts, Failure> {
    Ok(StateDir::new(sysroot).load(RECORD)?.unwrap_or_default())
}

fn cannot_capture(into: &Path, cause: &dyn Display) -> Failure {
    Failure::cannot(Reason::CaptureFailed, "capture into", into.display(), cause)
}

fn write_tree(seen: BTreeMap<String, Seen>, into: &Path) -> io::Result<()> {
    let mut renamed = Vec::new();
    for (path, found) in seen {
        let target = into.join(without_mac_address(&path, &mut renamed));
        match found {
            Seen::Directory => fs::create_dir_all(target)?,
            Seen::File(text) => {
                fs::create_dir_all(target.parent().unwrap_or(into))?;
                fs::write(target, without_serials(&path, &text))?;
            }
        }
    }
    Ok(())
}

/// udev names a port `enx<MAC address>` when it has nothing else to go by. Such ports are numbered
/// instead. Paths must come in order; `renamed` holds the names met so far.
fn without_mac_address(path: &str, renamed: &mut Vec<String>) -> String {
    let name = path
        .strip_prefix("sys/class/net/")
        .and_then(|rest| rest.split('/').next());
    let Some(name) = name.filter(|name| name.len() == 15 && name.get(2..3) == Some("x")) else {
        return path.to_owned();
    };

    if renamed.last().is_none_or(|last| last != name) {
        renamed.push(name.to_owned());
    }
    path.replacen(name, &format!("{}{}", &name[..3], renamed.len()), 1)
}

/// Drops a board's serial number, and the names of swap areas, which may hold a UUID.
fn without_serials(path: &str, text: &str) -> String {
    let mut kept = String::new();
    for line in text.lines() {
        match path {
            "proc/cpuinfo" if line.to_ascii_lowercase().starts_with("serial") => {}
            "proc/swaps" if line.starts_with('/') => {
                if let Some((_, columns)) = line.split_once(char::is_whitespace) {
                    kept += &format!("/swap {columns}\n");
                }
            }
            _ => kept += &format!("{line}\n"),
        }
    }
    kept
}
