//! Takes the machine's inventory. Everything is read by path, so a captured tree reads like the
//! live kernel. Whatever is absent is left out, and only CPUs and memory must be there. A part that
//! is there but cannot be read is an error, since it would otherwise be taken for a lost one.

mod capture;
mod cpus;
mod devices;
mod filesystems;
pub mod first_boot;
mod health;
mod memory;
mod probes;
mod sysroot;
mod usage;

use std::collections::BTreeMap;
use std::path::Path;

use nix::sys::utsname::uname;
use nix::unistd::{SysconfVar, sysconf};
use plimsoll_core::Failure;
use plimsoll_core::capacity::{Filesystems, Hardware, KUBELET_SYSCTLS, MachineIdentity};
use serde::{Deserialize, Serialize};

pub use self::capture::capture;
pub use self::filesystems::is_on_read_only_mount;
pub use self::health::read_health;
pub use self::probes::DeviceProbes;
use self::sysroot::Sysroot;
pub use self::usage::UsageSampler;

/// Where to look. The default is the running machine, with the usual directories.
#[derive(Clone, Copy, Debug, Default)]
pub struct InventoryPaths<'a> {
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
struct SyscallFacts {
    architecture: Option<String>,
    page_size_bytes: Option<u64>,
    filesystems: Filesystems,
}

/// Measures the machine. It writes nothing, and runs no program.
pub fn measure(paths: InventoryPaths) -> Result<Hardware, Failure> {
    inventory(&Sysroot::new(paths.sysroot), paths)
}

fn inventory(sysroot: &Sysroot, paths: InventoryPaths) -> Result<Hardware, Failure> {
    let facts = match paths.sysroot {
        Some(captured) => capture::recorded_facts(captured)?,
        None => ask_the_kernel(paths),
    };
    let memory = memory::read(sysroot)?;
    let processor = cpus::Processor::read(sysroot);

    let architecture = facts
        .architecture
        .or_else(|| sysroot.detail("proc/sys/kernel/arch"))
        .or(processor.architecture);

    Ok(Hardware {
        architecture,
        kernel: sysroot.detail("proc/sys/kernel/osrelease"),
        identity: identity(sysroot),
        cpus: cpus::read(sysroot, processor.model)?,
        page_size_bytes: facts.page_size_bytes,
        disks: devices::disks(sysroot)?,
        filesystems: facts.filesystems,
        nics: devices::nics(sysroot)?,
        accelerators: devices::accelerators(sysroot)?,
        cgroup_version: cgroup_version(sysroot),
        cgroup_controllers: cgroup_controllers(sysroot),
        kubelet_sysctls: kubelet_sysctls(sysroot),
        ..memory
    })
}

fn ask_the_kernel(paths: InventoryPaths) -> SyscallFacts {
    let system = uname().ok();
    let page_size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();

    SyscallFacts {
        architecture: system.map(|system| system.machine().to_string_lossy().into_owned()),
        page_size_bytes: page_size.and_then(|size| size.try_into().ok()),
        filesystems: filesystems::read(paths),
    }
}

fn identity(sysroot: &Sysroot) -> MachineIdentity {
    let dmi = |name: &str| sysroot.detail(&format!("sys/class/dmi/id/{name}"));

    MachineIdentity {
        vendor: dmi("sys_vendor").or_else(|| device_tree_vendor(sysroot)),
        product: dmi("product_name").or_else(|| device_tree(sysroot, "model")),
        firmware: dmi("bios_version"),
    }
}

/// `compatible` starts with `vendor,board`.
fn device_tree_vendor(sysroot: &Sysroot) -> Option<String> {
    let compatible = device_tree(sysroot, "compatible")?;
    let (vendor, _) = compatible.split_once(',')?;
    Some(vendor.to_owned())
}

fn device_tree(sysroot: &Sysroot, property: &str) -> Option<String> {
    ["sys/firmware/devicetree/base", "proc/device-tree"]
        .iter()
        .find_map(|base| sysroot.detail(&format!("{base}/{property}")))
}

fn cgroup_controllers(sysroot: &Sysroot) -> Option<Vec<String>> {
    let names = sysroot.detail("sys/fs/cgroup/cgroup.controllers")?;
    Some(names.split_whitespace().map(str::to_owned).collect())
}

fn kubelet_sysctls(sysroot: &Sysroot) -> BTreeMap<&'static str, i64> {
    let mut values = BTreeMap::new();
    for sysctl in KUBELET_SYSCTLS {
        let text = sysroot.detail(&format!("proc/sys/{}", sysctl.name.replace('.', "/")));
        if let Some(value) = text.and_then(|text| text.parse().ok()) {
            values.insert(sysctl.name, value);
        }
    }
    values
}

fn cgroup_version(sysroot: &Sysroot) -> Option<u8> {
    if sysroot.has("sys/fs/cgroup/cgroup.controllers") {
        return Some(2);
    }

    let has_v1_hierarchy = ["memory", "cpu", "unified"]
        .iter()
        .any(|name| sysroot.has(&format!("sys/fs/cgroup/{name}")));
    has_v1_hierarchy.then_some(1)
}
