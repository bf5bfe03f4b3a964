//! Salt's usual grains, from local files and system calls alone: no name is ever looked up.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

mod distribution;
mod hardware;
mod network;

use std::net::IpAddr;
use std::path::Path;

use plimsoll_core::machine::Files;

use crate::python::{Dict, Value};

/// What only system calls can tell.
#[derive(Default)]
pub struct SystemFacts {
    pub hostname: String,
    /// `uname -r`, `-v` and `-m`.
    pub kernel_release: String,
    pub kernel_version: String,
    pub architecture: String,
    pub addresses: Vec<InterfaceAddress>,
}

/// One address of a network interface.
pub struct InterfaceAddress {
    pub interface: String,
    pub ip: IpAddr,
}

/// `sysroot` is a directory that holds `proc/` and `sys/`, among the `outside` files.
pub fn measure(
    inside: &dyn Files,
    outside: &dyn Files,
    sysroot: &Path,
    facts: &SystemFacts,
) -> Dict {
    let files = GrainFiles {
        inside,
        outside,
        sysroot,
    };

    let grains = Dict::from_iter([
        ("kernel", "Linux"),
        ("kernelrelease", &facts.kernel_release),
        ("kernelversion", &facts.kernel_version),
        ("cpuarch", &facts.architecture),
        ("saltversion", "3008.4"),
        ("init", "systemd"),
    ]);
    grains.set(
        "saltversioninfo",
        [3008_i64, 4].into_iter().collect::<Value>(),
    );
    grains.set("systemd", Dict::default());
    if let Some(id) = files.system("/etc/machine-id") {
        grains.set("machine_id", id);
    }

    // A template that loops over the grains sees this order.
    distribution::add(&grains, &files, &facts.architecture);
    network::add_names(&grains, &files, facts);
    network::add_addresses(&grains, &files, facts);
    hardware::add(&grains, &files);
    grains
}

/// The files that grains come from.
///
/// One that cannot be read counts as missing, because in Salt a grain that fails never stops a run
/// (`grains` in <https://github.com/saltstack/salt/blob/v3008.4/salt/loader/__init__.py>).
/// Only root may read the serial number, for one, and an interface may go while it is looked at.
struct GrainFiles<'a> {
    inside: &'a dyn Files,
    outside: &'a dyn Files,
    sysroot: &'a Path,
}

impl GrainFiles<'_> {
    /// A file of the managed machine.
    fn system(&self, path: &str) -> Option<String> {
        read_trimmed(self.inside, Path::new(path))
    }

    /// A file under `proc/` or `sys/`.
    fn kernel(&self, path: &str) -> Option<String> {
        read_trimmed(self.outside, &self.sysroot.join(path))
    }
}

fn read_trimmed(files: &dyn Files, path: &Path) -> Option<String> {
    let text = files.read_text(path).ok()??;
    Some(text.trim().to_owned())
}

/// The value on the first line that has this key, without its quotes.
fn value_in<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(separator))
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().trim_matches(['"', '\'']))
}
