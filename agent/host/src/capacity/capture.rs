//! Saves a sysroot for a bug report. It holds only the files that the inventory reads, which leaves out
//! serial numbers and addresses; the few that hide in those files and their names are taken out.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use plimsoll_core::{Failure, Reason};

use super::sysroot::{Seen, Sysroot};
use super::{Asked, Places, inventory};
use crate::state::StateDir;

const RECORD: &str = "plimsoll-capture";

pub fn capture(places: Places, into: &Path) -> Result<(), Failure> {
    let failed = |cause: &dyn std::fmt::Display| {
        Failure::cannot(Reason::CaptureFailed, "capture into", into.display(), cause)
    };
    if fs::read_dir(into).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(failed(&"it is not empty; name a new directory"));
    }
    let sysroot = Sysroot::recording(places.sysroot);
    let hardware = inventory(&sysroot, places)?;
    write_tree(sysroot.into_seen(), into).map_err(|error| failed(&error))?;
    let mut filesystems = hardware.filesystems;
    for filesystem in [&mut filesystems.kubelet, &mut filesystems.runtime]
        .into_iter()
        .flatten()
    {
        // It can be a server's address, or a name made from a serial number.
        filesystem.device = None;
    }
    let asked = Asked {
        architecture: hardware.architecture,
        page_size_bytes: hardware.page_size_bytes,
        filesystems,
    };
    StateDir::new(into).save(RECORD, &asked)
}

pub(super) fn recorded(sysroot: &Path) -> Result<Asked, Failure> {
    Ok(StateDir::new(sysroot).load(RECORD)?.unwrap_or_default())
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

/// udev names a port `enx<MAC address>` when it has nothing else to go by.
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

fn without_serials(path: &str, text: &str) -> String {
    let line = |line: &str| match path {
        "proc/cpuinfo" if line.to_ascii_lowercase().starts_with("serial") => None,
        "proc/swaps" if line.starts_with('/') => Some(format!(
            "/swap {}\n",
            line.split_once(char::is_whitespace)?.1
        )),
        _ => Some(format!("{line}\n")),
    };
    text.lines().filter_map(line).collect()
}
