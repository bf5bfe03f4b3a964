//! Takes the machine's inventory. Everything is read by path, so a captured tree reads like the live
//! kernel, and whatever is absent is left out: only a machine without CPUs or memory is an error.

mod capture;
mod cpus;
mod devices;
mod filesystems;
pub mod first_boot;
mod memory;
mod sysroot;
mod usage;

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{Filesystems, Hardware, Identity};
use serde::{Deserialize, Serialize};

pub use self::capture::capture;
use self::sysroot::Sysroot;
pub use self::usage::Sampler;

/// Where to look. The default is the running machine, with the usual directories.
#[derive(Clone, Copy, Debug, Default)]
pub struct Places<'a> {
    /// Holds `proc/` and `sys/`.
    pub sysroot: Option<&'a Path>,
    /// Holds the two directories below.
    pub root: Option<&'a Path>,
    /// The kubelet's `--root-dir`.
    pub kubelet_dir: Option<&'a Path>,
    /// Where the container runtime keeps its images.
    pub runtime_dir: Option<&'a Path>,
}

/// What only system calls can tell, and a capture must therefore write down.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Asked {
    architecture: Option<String>,
    page_size_bytes: Option<u64>,
    filesystems: Filesystems,
}

pub fn measure(places: Places) -> Result<Hardware, Failure> {
    inventory(&Sysroot::new(places.sysroot), places)
}

fn inventory(sysroot: &Sysroot, places: Places) -> Result<Hardware, Failure> {
    let asked = match places.sysroot {
        Some(captured) => capture::recorded(captured)?,
        None => ask_the_kernel(places),
    };
    let (memory, processor) = (memory::read(sysroot)?, cpus::Processor::read(sysroot));
    Ok(Hardware {
        architecture: asked
            .architecture
            .or_else(|| sysroot.text("proc/sys/kernel/arch"))
            .or(processor.architecture),
        kernel: sysroot.text("proc/sys/kernel/osrelease"),
        identity: identity(sysroot),
        cpus: cpus::read(sysroot, processor.model)?,
        page_size_bytes: asked.page_size_bytes,
        disks: devices::disks(sysroot),
        filesystems: asked.filesystems,
        nics: devices::nics(sysroot),
        accelerators: devices::accelerators(sysroot),
        cgroup_version: cgroup_version(sysroot),
        ..memory
    })
}

fn ask_the_kernel(places: Places) -> Asked {
    let page_size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)
        .ok()
        .flatten();
    Asked {
        architecture: nix::sys::utsname::uname()
            .ok()
            .map(|name| name.machine().to_string_lossy().into_owned()),
        page_size_bytes: page_size.and_then(|size| size.try_into().ok()),
        filesystems: filesystems::read(places),
    }
}

fn identity(sysroot: &Sysroot) -> Identity {
    let dmi = |name: &str| sysroot.text(&format!("sys/class/dmi/id/{name}"));
    let tree = |name: &str| {
        let at = |base: &str| sysroot.text(&format!("{base}/{name}"));
        at("sys/firmware/devicetree/base").or_else(|| at("proc/device-tree"))
    };
    Identity {
        vendor: dmi("sys_vendor")
            .or_else(|| Some(tree("compatible")?.split_once(',')?.0.to_owned())),
        product: dmi("product_name").or_else(|| tree("model")),
        firmware: dmi("bios_version"),
    }
}

fn cgroup_version(sysroot: &Sysroot) -> Option<u8> {
    if sysroot.has("sys/fs/cgroup/cgroup.controllers") {
        return Some(2);
    }
    ["memory", "cpu", "unified"]
        .iter()
        .any(|name| sysroot.has(&format!("sys/fs/cgroup/{name}")))
        .then_some(1)
}
