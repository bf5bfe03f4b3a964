//! The grains that describe processors, memory, the chassis and its firmware. As in Salt, an amount
//! that cannot be found is 0.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

use super::{GrainSource, value_in};
use crate::error::Result;
use crate::python::{Dict, Value};

pub(super) fn add_processors(grains: &Dict, source: &GrainSource) -> Result<()> {
    let cpuinfo = source.kernel("proc/cpuinfo")?.unwrap_or_default();
    let processors = cpuinfo.lines().filter(|line| line.starts_with("processor"));
    let model = value_in(&cpuinfo, "model name", ':').unwrap_or("Unknown");

    grains.set("num_cpus", processors.count());
    grains.set("cpu_model", model);
    grains.set("cpu_flags", Value::from_iter(cpu_flags(&cpuinfo)));
    Ok(())
}

/// Arm calls them features.
fn cpu_flags(cpuinfo: &str) -> Vec<&str> {
    let flags = value_in(cpuinfo, "flags", ':').or_else(|| value_in(cpuinfo, "Features", ':'));
    flags.unwrap_or_default().split_whitespace().collect()
}

pub(super) fn add_memory(grains: &Dict, source: &GrainSource) -> Result<()> {
    let meminfo = source.kernel("proc/meminfo")?.unwrap_or_default();
    grains.set("mem_total", mebibytes(&meminfo, "MemTotal").unwrap_or(0));
    grains.set("swap_total", mebibytes(&meminfo, "SwapTotal").unwrap_or(0));
    Ok(())
}

fn mebibytes(meminfo: &str, key: &str) -> Option<i64> {
    let amount = value_in(meminfo, key, ':')?;
    let kibibytes: i64 = amount.trim_end_matches(" kB").parse().ok()?;
    Some(kibibytes / 1024)
}

pub(super) fn add_product(grains: &Dict, source: &GrainSource) -> Result<()> {
    add_dmi(grains, source, "manufacturer", "sys_vendor")?;
    add_dmi(grains, source, "productname", "product_name")
}

pub(super) fn add_identity(grains: &Dict, source: &GrainSource) -> Result<()> {
    add_dmi(grains, source, "serialnumber", "product_serial")?;
    add_dmi(grains, source, "uuid", "product_uuid")
}

pub(super) fn add_firmware(grains: &Dict, source: &GrainSource) -> Result<()> {
    const VARIABLES: &str = "sys/firmware/efi/efivars";

    add_dmi(grains, source, "biosversion", "bios_version")?;
    add_dmi(grains, source, "biosvendor", "bios_vendor")?;
    add_dmi(grains, source, "boardname", "board_name")?;
    add_dmi(grains, source, "biosreleasedate", "bios_date")?;

    let mut is_secure = false;
    for name in source.list_kernel(VARIABLES)? {
        if name.starts_with("SecureBoot-") {
            let variable = source.kernel(&format!("{VARIABLES}/{name}"))?;
            is_secure = variable.is_some_and(|bytes| bytes.ends_with('\x01'));
        }
    }
    grains.set("efi", source.kernel_has(VARIABLES)?);
    grains.set("efi-secure-boot", is_secure);
    Ok(())
}

/// A machine whose firmware does not tell lacks the grain.
fn add_dmi(grains: &Dict, source: &GrainSource, grain: &str, file: &str) -> Result<()> {
    if let Some(value) = source.kernel(&format!("sys/class/dmi/id/{file}"))? {
        grains.set(grain, value);
    }
    Ok(())
}

/// Any hypervisor but VMware's is taken for KVM.
pub(super) fn add_virtualization(grains: &Dict, source: &GrainSource) -> Result<()> {
    let cpuinfo = source.kernel("proc/cpuinfo")?.unwrap_or_default();
    let kind = match source.kernel("sys/class/dmi/id/sys_vendor")? {
        _ if !cpu_flags(&cpuinfo).contains(&"hypervisor") => "physical",
        Some(vendor) if vendor.contains("VMware") => "VMware",
        _ => "kvm",
    };
    grains.set("virtual", kind);
    Ok(())
}
