//! The `mount` states. A mount point that holds another device is reported, never unmounted.
//!
//! Copies `mounted`, `unmounted` and `swap` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/mount.py>

mod table;

use std::path::{Path, PathBuf};

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::{Action, Command, Machine};
use plimsoll_core::{Failure, Reason};

use self::table::{
    ActiveMount, DEVICE_FIELD, MOUNT_POINT_FIELD, OPTIONS_FIELD, escaped, fields, is_active_swap,
    kernel_options,
};
use super::config_file::{persist, with_line, without_lines};
use super::file::make_directories;
use super::plan::PlanBuilder;
use super::resource::closure_resource;
use super::{BuildResult, DeclaredState, PlanResult, RunResult};
use crate::error::{Error, bail};
use crate::functions::is_directory;
use crate::lowstate::StateParams;
use crate::python::{has_word, string_list};

/// Escaped: device, mount point, type, options, dump and pass.
type FstabRow = [String; 6];

struct MountState {
    path: PathBuf,
    device: String,
    fs_type: String,
    options: String,
    row: FstabRow,
    fstab: Option<PathBuf>,
    /// If false, only fstab is kept.
    mounts: bool,
    makes_mount_point: bool,
}

/// Builds `mount.mounted`.
pub fn mounted(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("extra_mount_invisible_options extra_mount_invisible_keys hidden_opts");
    params.accept("extra_mount_ignore_fs_keys bind_mount_copy_active_opts");

    let path = state.path()?;
    if !matches!(
        params.text("match_on").as_deref(),
        None | Some("auto" | "name")
    ) {
        return Err(Error::unsupported(
            "`match_on` supports only `auto` and `name`",
        ));
    }

    let device = params.required("device")?;
    let fs_type = params.required("fstype")?;
    if device.is_empty() || fs_type.is_empty() {
        bail!("`device` and `fstype` cannot be empty");
    }
    let mut options = string_list(&params.take("opts")).join(",");
    if options.is_empty() {
        options = "defaults".into();
    }

    let row = [
        escaped(&device),
        escaped(&path.to_string_lossy()),
        escaped(&fs_type),
        escaped(&options),
        params.int("dump")?.unwrap_or(0).to_string(),
        params.int("pass_num")?.unwrap_or(0).to_string(),
    ];
    let mount = MountState {
        path,
        device,
        fs_type,
        options,
        row,
        fstab: fstab_path(params, true),
        mounts: params.flag("mount", true),
        makes_mount_point: params.flag("mkmnt", false),
    };
    closure_resource(move |context| mount.plan(context))
}

impl MountState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let machine = context.machine;
        let mut plan = PlanBuilder::default();
        if self.makes_mount_point && !is_directory(machine, &self.path)? {
            plan.add("directory", "new", make_directories(machine, &self.path)?);
        }

        if self.mounts && machine.is_live() {
            self.plan_mount(context, &mut plan)?;
        } else {
            plan.deferred = self.mounts;
        }

        if let Some(fstab) = &self.fstab {
            let persisted = keep_row(context, fstab, &self.row, MOUNT_POINT_FIELD)?;
            plan.include("persist", persisted);
        }
        Ok(plan.into_plan("mount", self.path.display()))
    }

    fn plan_mount(&self, context: &PlanContext<'_>, plan: &mut PlanBuilder) -> RunResult<()> {
        let machine = context.machine;
        let point = &*self.path.to_string_lossy();
        let Some(active) = ActiveMount::at(machine, &self.path)? else {
            let arguments = [
                "-t",
                &self.fs_type,
                "-o",
                &self.options,
                "--source",
                &self.device,
                "--target",
                point,
            ];
            plan.add("mount", true, [tool("mount", &arguments)]);
            return Ok(());
        };

        if self.is_another_device(machine, &active)? {
            let cause = format!("{} is mounted at {point}; unmount it first", active.device);
            return Err(Failure::cannot(
                Reason::MountPointBusy,
                "mount",
                &self.device,
                cause,
            ));
        }

        let lacks_an_option = self.options.split(',').any(|option| active.lacks(option));
        if context.notified || lacks_an_option || self.has_new_options(machine, &active)? {
            // Without the source, `mount` would add the options that fstab still has.
            let options = format!("remount,{}", self.options);
            let arguments = ["-o", &options, "--source", &self.device, "--target", point];
            plan.add("remount", true, [tool("mount", &arguments)]);
        }
        Ok(())
    }

    /// Only device files and shares can be compared. The source of a tmpfs, say, is any word.
    fn is_another_device(&self, machine: &dyn Machine, active: &ActiveMount) -> RunResult<bool> {
        // systemd mounts the real one over it at the first use.
        if active.fs_type == "autofs" {
            return Ok(false);
        }
        if has_word("nfs nfs4 cifs", &self.fs_type) {
            let share = &self.row[DEVICE_FIELD];
            return Ok(share.trim_end_matches('/') != active.device.trim_end_matches('/'));
        }

        let wanted = device_file(machine, &self.device)?;
        let found = device_file(machine, &active.device)?;
        Ok(match (wanted, found) {
            (Some(wanted), Some(found)) => wanted != found,
            (Some(_), None) => !active.device.starts_with('/'),
            (None, Some(_)) => self.device.starts_with("/dev/") && !self.options.contains("bind"),
            (None, None) => false,
        })
    }

    /// The kernel shows many options in other words, or not at all. So it is the row in fstab that
    /// tells which were last asked for, as a cache does in Salt.
    fn has_new_options(&self, machine: &dyn Machine, active: &ActiveMount) -> RunResult<bool> {
        let Some(fstab) = &self.fstab else {
            return Ok(false);
        };
        let wanted = kernel_options(&self.row[OPTIONS_FIELD]);

        let text = machine.read_text(fstab)?.unwrap_or_default();
        for line in text.lines() {
            if let [_, point, _, options, ..] = fields(line)[..]
                && point == self.row[MOUNT_POINT_FIELD]
            {
                return Ok(kernel_options(options) != wanted);
            }
        }

        let shown = kernel_options(&active.options);
        Ok(wanted.iter().any(|option| !shown.contains(option)))
    }
}

/// Builds `mount.unmounted`. Its `device` narrows only which rows leave fstab.
pub fn unmounted(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let point = state.name.clone();
    let fstab = fstab_path(state.params, false);
    let device = state.params.nonempty("device");

    closure_resource(move |context| {
        let machine = context.machine;
        let path = Path::new(&point);
        let mut plan = PlanBuilder::default();
        if machine.is_live() && path.is_absolute() && ActiveMount::at(machine, path)?.is_some() {
            plan.add("umount", true, [tool("umount", &[&point])]);
        }

        if let Some(fstab) = &fstab {
            let is_ours = |line: &str| is_row_for(line, &point, device.as_deref());
            let persisted = persist(context, fstab, &|text| without_lines(text, &is_ours))?;
            plan.include("persist", persisted);
        }
        Ok(plan.into_plan("unmount", &point))
    })
}

fn is_row_for(line: &str, point: &str, device: Option<&str>) -> bool {
    let [row_device, row_point, ..] = fields(line)[..] else {
        return false;
    };
    row_point == escaped(point) && device.is_none_or(|device| row_device == escaped(device))
}

/// Builds `mount.swap`.
pub fn swap(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let device = state.name.clone();
    let fstab = fstab_path(state.params, true);
    if device.is_empty() || device.starts_with('-') {
        bail!("`{device}` is not a device");
    }
    let row = [&*escaped(&device), "none", "swap", "defaults", "0", "0"].map(str::to_owned);

    closure_resource(move |context| {
        let machine = context.machine;
        let real = device_file(machine, &device)?.unwrap_or_else(|| PathBuf::from(&device));

        let mut plan = PlanBuilder::default();
        if !machine.is_live() {
            plan.deferred = true;
        } else if !is_active_swap(machine, &real)? {
            plan.add("swapon", true, [tool("swapon", &[&device])]);
        }

        if let Some(fstab) = &fstab {
            plan.include("persist", keep_row(context, fstab, &row, DEVICE_FIELD)?);
        }
        Ok(plan.into_plan("swap to", &device))
    })
}

/// The file to persist in, if the state is to.
fn fstab_path(params: &StateParams, persists_by_default: bool) -> Option<PathBuf> {
    let file = params.nonempty("config").unwrap_or("/etc/fstab".into());
    params
        .flag("persist", persists_by_default)
        .then(|| file.into())
}

/// Rows are told apart by the field at `key`.
fn keep_row(context: &PlanContext<'_>, fstab: &Path, row: &FstabRow, key: usize) -> PlanResult {
    let is_ours = |line: &str| fields(line).get(key) == Some(&&*row[key]);
    let is_right = |line: &str| fields(line) == *row;
    persist(context, fstab, &|text| {
        with_line(text, &row.join("\t"), &is_ours, &is_right)
    })
}

/// The device file behind a path or `UUID=...`, if there is one.
fn device_file(machine: &dyn Machine, device: &str) -> RunResult<Option<PathBuf>> {
    let path = match device.split_once('=') {
        Some((tag, id)) => PathBuf::from(format!("/dev/disk/by-{}/{id}", tag.to_lowercase())),
        None => PathBuf::from(device),
    };

    if !path.starts_with("/dev") || !machine.exists(&path)? {
        return Ok(None);
    }
    machine.resolve(&path).map(Some)
}

fn tool(program: &str, arguments: &[&str]) -> Action {
    Action::Tool(Command::new(program, arguments.iter().copied()))
}
