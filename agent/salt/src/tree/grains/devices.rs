//! The grains that list disks and GPUs. Where Salt runs `lspci`, these read what it reads.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/disks.py>, and `_linux_gpu_data` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/grains/core.py>

use plimsoll_core::machine::FileKind;

use super::GrainSource;
use crate::error::Result;
use crate::python::{Dict, Value};

/// VGA, 3D and other display controllers, and processing accelerators.
const GPU_CLASSES: [&str; 4] = ["0x0300", "0x0302", "0x0380", "0x1200"];

const GPU_VENDORS: [(&str, &str); 7] = [
    ("10de", "nvidia"),
    ("1002", "amd"),
    ("1022", "amd"),
    ("8086", "intel"),
    ("15ad", "vmware"),
    ("102b", "matrox"),
    ("1a03", "aspeed"),
];

const PCI_NAMES: [&str; 2] = ["/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids"];

pub(super) fn add_disks(grains: &Dict, source: &GrainSource) -> Result<()> {
    let mut spinning = Vec::new();
    let mut solid = Vec::new();
    for name in source.list_kernel("sys/block")? {
        let path = format!("sys/block/{name}");
        let entry = source
            .input
            .outside
            .inspect(&source.input.sysroot.join(&path))?;
        if let Some(FileKind::Link(target)) = entry.map(|entry| entry.kind)
            && target.starts_with("../devices/virtual")
        {
            continue;
        }

        match source
            .kernel(&format!("{path}/queue/rotational"))?
            .as_deref()
        {
            Some("0") => solid.push(Value::from(name)),
            Some("1") => spinning.push(Value::from(name)),
            _ => {}
        }
    }

    grains.set("disks", spinning);
    grains.set("ssds", solid);
    Ok(())
}

pub(super) fn add_storage(grains: &Dict, source: &GrainSource) -> Result<()> {
    if let Some(mdstat) = source.kernel("proc/mdstat")? {
        let mut arrays: Vec<&str> = mdstat
            .lines()
            .filter_map(|line| Some(line.split_once(" : ")?.0))
            .filter(|name| *name != "Personalities")
            .collect();
        arrays.sort_unstable();
        grains.set("mdadm", Value::from_iter(arrays));
    }

    let has_fibre_channel = source.kernel_has("sys/class/fc_host")?;
    grains.set("fibre_channel_host", has_fibre_channel);
    Ok(())
}

pub(super) fn add_gpus(grains: &Dict, source: &GrainSource) -> Result<()> {
    let mut ids = Vec::new();
    for address in source.list_kernel("sys/bus/pci/devices")? {
        let read = |file: &str| -> Result<String> {
            let text = source.kernel(&format!("sys/bus/pci/devices/{address}/{file}"))?;
            Ok(text.unwrap_or_default())
        };

        let class = read("class")?;
        if GPU_CLASSES.iter().any(|gpu| class.starts_with(gpu)) {
            ids.push((read("vendor")?, read("device")?));
        }
    }

    // The list of names is over a megabyte.
    let mut names = None;
    for path in PCI_NAMES {
        if names.is_none() && !ids.is_empty() {
            names = source.system(path)?;
        }
    }

    let names = names.unwrap_or_default();
    let gpus = ids.iter().map(|(vendor, device)| {
        describe_gpu(
            vendor.trim_start_matches("0x"),
            device.trim_start_matches("0x"),
            &names,
        )
    });
    grains.set("num_gpus", ids.len());
    grains.set("gpus", gpus.collect::<Value>());
    Ok(())
}

/// `names` is the text of `pci.ids`: a line for each vendor, and below it its devices, indented.
fn describe_gpu(vendor: &str, device: &str, names: &str) -> Dict {
    let vendor_row = format!("{vendor}  ");
    let device_row = format!("\t{device}  ");
    let model = names
        .lines()
        .skip_while(|line| !line.starts_with(&vendor_row))
        .skip(1)
        .take_while(|line| line.starts_with(['\t', '#']))
        .find_map(|line| line.strip_prefix(&device_row));

    let known = GPU_VENDORS.iter().find(|(id, _)| *id == vendor);
    Dict::from_iter([
        ("vendor", known.map_or("unknown", |(_, name)| name)),
        ("model", model.unwrap_or(&format!("Device {device}"))),
    ])
}
