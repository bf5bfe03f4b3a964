//! The grains that describe processors, memory and the chassis. As in Salt, an amount that cannot
//! be found is 0.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

use super::{GrainFiles, value_in};
use crate::python::{Dict, Value};

/// Each grain, and its file in `/sys/class/dmi/id`.
const DMI_GRAINS: [(&str, &str); 4] = [
    ("manufacturer", "sys_vendor"),
    ("productname", "product_name"),
    ("serialnumber", "product_serial"),
    ("uuid", "product_uuid"),
];

pub(super) fn add(grains: &Dict, files: &GrainFiles<'_>) {
    let cpuinfo = files.kernel("proc/cpuinfo").unwrap_or_default();
    let processors = cpuinfo.lines().filter(|line| line.starts_with("processor"));
    let model = value_in(&cpuinfo, "model name", ':').unwrap_or("Unknown");
    // Arm calls them features.
    let flags = value_in(&cpuinfo, "flags", ':')
        .or_else(|| value_in(&cpuinfo, "Features", ':'))
        .unwrap_or_default();
    grains.set("num_cpus", processors.count());
    grains.set("cpu_model", model);
    grains.set("cpu_flags", flags.split_whitespace().collect::<Value>());

    let meminfo = files.kernel("proc/meminfo").unwrap_or_default();
    grains.set("mem_total", mebibytes(&meminfo, "MemTotal").unwrap_or(0));
    grains.set("swap_total", mebibytes(&meminfo, "SwapTotal").unwrap_or(0));

    for (grain, file) in DMI_GRAINS {
        if let Some(value) = files.kernel(&format!("sys/class/dmi/id/{file}")) {
            grains.set(grain, value);
        }
    }
    grains.set("virtual", virtualization(files, flags));
}

fn mebibytes(meminfo: &str, key: &str) -> Option<i64> {
    let amount = value_in(meminfo, key, ':')?;
    let kibibytes: i64 = amount.trim_end_matches(" kB").parse().ok()?;
    Some(kibibytes / 1024)
}

/// Any hypervisor but VMware's is taken for KVM.
fn virtualization(files: &GrainFiles<'_>, cpu_flags: &str) -> &'static str {
    if !cpu_flags
        .split_whitespace()
        .any(|flag| flag == "hypervisor")
    {
        return "physical";
    }

    match files.kernel("sys/class/dmi/id/sys_vendor") {
        Some(vendor) if vendor.contains("VMware") => "VMware",
        _ => "kvm",
    }
}
