//! The `lvm` states: physical volumes, volume groups and plain logical volumes.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3008.4/salt/states/lvm.py> and
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/linux_lvm.py>
//!
//! Salt takes a question that fails for "it is absent", and goes on to create it over whatever is
//! on the disk. Here everything is listed, and a listing that fails stops the state.

use std::path::Path;

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::{Action, Command, Machine};
use plimsoll_core::{Failure, Reason};

use super::plan::{PlanBuilder, unchanged};
use super::tool::{ask, one_word, run, tool, tool_resource};
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::string_list;

// The arguments that Salt hands on to each program as options.
const PV_OPTIONS: &str = "metadatasize dataalignment dataalignmentoffset pvmetadatacopies \
    metadatacopies metadataignore labelsector setphysicalvolumesize";
const VG_OPTIONS: &str = "addtag alloc autobackup clustered maxlogicalvolumes maxphysicalvolumes \
    metadatatype vgmetadatacopies metadatacopies physicalextentsize zero";
const LV_OPTIONS: &str = "activate chunksize contiguous discards stripes stripesize minor \
    persistent mirrors monitor permission readahead regionsize type zero";

struct LogicalVolume {
    /// `GROUP/NAME`.
    name: String,
    create: Command,
    /// `None` for a share, such as `100%FREE`, which counts only when the volume is made.
    size: Option<Size>,
    grow: Command,
}

#[derive(Clone, Copy)]
enum Size {
    Bytes(u64),
    Extents(u64),
}

/// Builds `lvm.pv_present`. As in Salt, it wipes a file system unless `force` is false.
pub fn pv_present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let device = one_word(&state.name, "name")?;
    let mut create = tool("pvcreate", &[answer(state.params, true), &device]);
    add_options(&mut create, state.params, PV_OPTIONS);

    tool_resource(move |context| {
        Ok(match group_of(context.machine, &device)? {
            Some(_) => unchanged(&device),
            None => run(create.clone(), "create the physical volume", &device),
        })
    })
}

/// Builds `lvm.vg_present`. A group that exists is extended, and never reduced.
pub fn vg_present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let name = one_word(&state.name, "name")?;
    let mut devices = Vec::new();
    for device in string_list(&state.params.take("devices"))
        .join(",")
        .split(',')
    {
        devices.push(one_word(device, "devices")?);
    }

    let mut create = tool("vgcreate", &[answer(state.params, false), &name]);
    create.arguments.extend(devices.clone());
    add_options(&mut create, state.params, VG_OPTIONS);

    tool_resource(move |context| {
        if find(context.machine, "vgs", "vg_name", &name)?.is_none() {
            return Ok(run(create.clone(), "create the volume group", &name));
        }
        plan_extension(context.machine, &name, &devices)
    })
}

fn plan_extension(machine: &dyn Machine, name: &str, devices: &[String]) -> PlanResult {
    let mut plan = PlanBuilder::default();
    for device in devices {
        let (reason, cause) = match group_of(machine, device)?.as_deref() {
            Some(group) if group == name => continue,
            Some("") => {
                let extend = tool("vgextend", &["-qq", name, device]);
                plan.add(device, "added", [Action::Tool(extend)]);
                continue;
            }
            Some(_) => (Reason::InvalidState, "it is in another volume group"),
            None => (Reason::FileNotFound, "it needs an `lvm.pv_present` first"),
        };
        return Err(Failure::cannot(reason, "add", device, cause));
    }
    Ok(plan.into_plan("extend the volume group", name))
}

/// Builds `lvm.lv_present`. A volume that exists is grown, and never shrunk.
pub fn lv_present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let name = one_word(&state.name, "name")?;
    let group = one_word(&params.required("vgname")?, "vgname")?;

    let (option, size) = match (params.nonempty("size"), params.nonempty("extents")) {
        (Some(_), Some(_)) => bail!("give `size` or `extents`, not both"),
        (Some(size), None) => (format!("--size={size}"), Some(parse_size(&size)?)),
        (None, Some(count)) => {
            let size = count.parse().ok().map(Size::Extents);
            (format!("--extents={count}"), size)
        }
        (None, None) => (String::new(), None),
    };

    let mut create = tool("lvcreate", &[answer(params, false), "-n", &name, &group]);
    create.arguments.extend(params.nonempty("pv"));
    if !option.is_empty() {
        create.arguments.push(option.clone());
    }
    add_options(&mut create, params, LV_OPTIONS);

    let name = format!("{group}/{name}");
    let mut grow = tool("lvextend", &["-qq", &option, &name]);
    if params.flag("resizefs", false) {
        grow.arguments.push("--resizefs".into());
    }

    let volume = LogicalVolume {
        name,
        create,
        size,
        grow,
    };
    tool_resource(move |context| volume.plan(context))
}

impl LogicalVolume {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let name = &self.name;
        let fields = "lv_full_name,lv_size,vg_extent_size";
        let Some(row) = find(context.machine, "lvs", fields, name)? else {
            return Ok(run(self.create.clone(), "create the volume", name));
        };

        let (bytes, extent) = row.split_once('|').unwrap_or_default();
        let (Ok(bytes), Ok(extent @ 1..)) = (bytes.parse::<u64>(), extent.parse::<u64>()) else {
            let cause = "it gave no size";
            return Err(Failure::cannot(Reason::ToolFailed, "ask", "lvs", cause));
        };

        // LVM rounds a size up to whole extents.
        let found = bytes / extent;
        let wanted = match self.size {
            Some(Size::Bytes(bytes)) => bytes.div_ceil(extent),
            Some(Size::Extents(count)) => count,
            None => found,
        };
        if wanted < found {
            let cause = format!("it has {found} extents, and is never shrunk; use `lvreduce`");
            return Err(Failure::cannot(Reason::InvalidState, "resize", name, cause));
        }
        if wanted > found {
            return Ok(run(self.grow.clone(), "grow the volume", name));
        }
        Ok(unchanged(name))
    }
}

/// Builds `lvm.pv_absent`, `vg_absent` and `lv_absent`.
pub fn absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let mut name = one_word(&state.name, "name")?;
    let kind = state.function().replace("_absent", "");
    if kind == "lv" {
        let group = one_word(&state.params.required("vgname")?, "vgname")?;
        name = format!("{group}/{name}");
    }

    tool_resource(move |context| {
        let found = match kind.as_str() {
            "pv" => group_of(context.machine, &name)?,
            "vg" => find(context.machine, "vgs", "vg_name", &name)?,
            _ => find(context.machine, "lvs", "lv_full_name", &name)?,
        };
        if found.is_none() {
            return Ok(unchanged(&name));
        }
        let remove = tool(&format!("{kind}remove"), &["--yes", &name]);
        Ok(run(remove, "remove", &name))
    })
}

/// The option that answers LVM's questions: `-qq` says no to each.
fn answer(params: &StateParams, forces_by_default: bool) -> &'static str {
    if params.flag("force", forces_by_default) {
        "--yes"
    } else {
        "-qq"
    }
}

fn add_options(command: &mut Command, params: &StateParams, keys: &'static str) {
    for key in keys.split(' ') {
        if let Some(value) = params.nonempty(key) {
            command.arguments.push(format!("--{key}={value}"));
        }
    }
}

/// A bare number is in MiB.
fn parse_size(text: &str) -> Result<Size> {
    let text = text.to_ascii_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let shift = match unit {
        "s" => Some(9),
        "" | "m" | "mb" => Some(20),
        "g" | "gb" => Some(30),
        "t" | "tb" => Some(40),
        "p" | "pb" => Some(50),
        _ => None,
    };

    match (text[..text.len() - unit.len()].parse::<u64>(), shift) {
        (Ok(count), Some(shift)) => Ok(Size::Bytes(count.saturating_mul(1 << shift))),
        _ => bail!("`size` must be a whole number and a unit, such as 20G"),
    }
}

/// The volume group of a physical volume, which is empty if it is in none.
fn group_of(machine: &dyn Machine, device: &str) -> RunResult<Option<String>> {
    let device = machine.resolve(Path::new(device))?;
    for (name, group) in list(machine, "pvs", "pv_name,vg_name")? {
        if machine.resolve(Path::new(&name))? == device {
            return Ok(Some(group));
        }
    }
    Ok(None)
}

/// The other fields of the row whose first is `name`.
fn find(
    machine: &dyn Machine,
    program: &str,
    fields: &str,
    name: &str,
) -> RunResult<Option<String>> {
    let mut rows = list(machine, program, fields)?.into_iter();
    Ok(rows.find(|(first, _)| first == name).map(|(_, rest)| rest))
}

/// Each row's first field, and its others parted by `|`.
fn list(machine: &dyn Machine, program: &str, fields: &str) -> RunResult<Vec<(String, String)>> {
    let layout = ["--noheadings", "--separator=|", "--units=b", "--nosuffix"];
    let mut command = tool(program, &layout);
    command.arguments.push(format!("--options={fields}"));

    let mut rows = Vec::new();
    for line in ask(machine, &command)?.lines().map(str::trim) {
        let (first, rest) = line.split_once('|').unwrap_or((line, ""));
        rows.push((first.to_owned(), rest.to_owned()));
    }
    Ok(rows)
}
