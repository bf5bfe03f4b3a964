//! The `mount` states. A mount point that holds another device is reported, never unmounted.

use std::path::{Path, PathBuf};

use plimsoll_core::machine::{Action, Command, Machine};
use plimsoll_core::resource::{Context, missing_parents};
use plimsoll_core::{Failure, Reason};

use super::kernel::{persist, with_line};
use super::{BuildResult, DeclaredState, PlanBuilder, PlanResult, closure_resource};
use crate::error::{Result, bail};
use crate::functions::is_directory;
use crate::python::string_list;

/// Options that the kernel shows, so that their absence is known to need a remount.
const VISIBLE: [&str; 9] = [
    "ro",
    "rw",
    "nosuid",
    "nodev",
    "noexec",
    "noatime",
    "nodiratime",
    "sync",
    "dirsync",
];

/// As fstab and `/proc` write it.
fn escaped(text: &str) -> String {
    let octal = |text: String, c: char| text.replace(c, &format!("\\{:03o}", u32::from(c)));
    let text = "\\ \t\n\r".chars().fold(text.to_owned(), octal);
    text.strip_prefix('#')
        .map(|rest| format!("\\043{rest}"))
        .unwrap_or(text)
}

/// Whether the kernel's list shows that a mount lacks this option.
fn lacks(active: &str, option: &str) -> bool {
    let kibibytes = |option: &str| {
        let size = option.strip_prefix("size=")?.to_lowercase();
        let (number, unit) = size.split_at_checked(size.len().checked_sub(1)?)?;
        // The kernel rounds up to whole pages.
        Some(
            number
                .parse::<u64>()
                .ok()?
                .checked_mul(1 << (10 * "kmg".find(unit)?))?
                .div_ceil(64),
        )
    };
    match kibibytes(option).zip(active.split(',').find_map(kibibytes)) {
        Some((wanted, found)) => wanted != found,
        None => VISIBLE.contains(&option) && !active.split(',').any(|other| other == option),
    }
}

fn fields(line: &str) -> Vec<&str> {
    if line.trim_start().starts_with('#') {
        Vec::new()
    } else {
        line.split_whitespace().collect()
    }
}

/// The device and options of what is mounted there now.
fn mounted_at(
    machine: &dyn Machine,
    path: &Path,
) -> std::result::Result<Option<(String, String)>, Failure> {
    let (table, point) = (
        machine
            .read_text(Path::new("/proc/self/mounts"))?
            .unwrap_or_default(),
        escaped(&machine.resolve(path)?.to_string_lossy()),
    );
    let mut rows = table.lines().map(fields);
    Ok(rows
        .rfind(|row| row.len() > 3 && row[1] == point)
        .map(|row| (row[0].to_owned(), row[3].to_owned())))
}

/// The device file behind a path or `UUID=...`, if there is one.
fn device_file(
    machine: &dyn Machine,
    device: &str,
) -> std::result::Result<Option<PathBuf>, Failure> {
    let path = device.split_once('=').map_or_else(
        || PathBuf::from(device),
        |(kind, id)| format!("/dev/disk/by-{}/{id}", kind.to_lowercase()).into(),
    );
    Ok(if path.starts_with("/dev") && machine.exists(&path)? {
        Some(machine.resolve(&path)?)
    } else {
        None
    })
}

/// The file to persist in, if the state is to.
fn table_file(state: &DeclaredState<'_, '_>, by_default: bool) -> Option<PathBuf> {
    let file = state
        .params
        .nonempty("config")
        .unwrap_or("/etc/fstab".into());
    state
        .params
        .flag("persist", by_default)
        .then(|| file.into())
}

/// Rows are told apart by the field at `key`.
fn keep_row(context: &Context<'_>, file: &Path, row: &[String; 6], key: usize) -> PlanResult {
    let is_ours = |line: &str| fields(line).get(key) == Some(&&*row[key]);
    persist(context, file, |text| {
        with_line(text, &row.join("\t"), is_ours, |line| fields(line) == *row)
    })
}

fn tool(program: &str, arguments: &[&str]) -> Action {
    Action::Tool(Command::new(program, arguments.iter().copied()))
}

pub(super) fn mounted(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (params, path) = (state.params, state.path()?);
    params.accept("extra_mount_invisible_options extra_mount_invisible_keys extra_mount_ignore_fs_keys hidden_opts bind_mount_copy_active_opts");
    if params
        .text("match_on")
        .is_some_and(|key| key != "auto" && key != "name")
    {
        return Err(crate::error::Error::unsupported(
            "`match_on` supports only `auto` and `name`",
        ));
    }
    let (device, kind) = (params.required("device")?, params.required("fstype")?);
    if device.is_empty() || kind.is_empty() {
        bail!("`device` and `fstype` cannot be empty");
    }
    let options = Some(string_list(&params.take("opts")).join(","))
        .filter(|options| !options.is_empty())
        .unwrap_or("defaults".into());
    let number = |key| -> Result<String> { Ok(params.int(key)?.unwrap_or(0).to_string()) };
    let row = [
        escaped(&device),
        escaped(&path.to_string_lossy()),
        escaped(&kind),
        escaped(&options),
        number("dump")?,
        number("pass_num")?,
    ];
    let (file, mounts, makes_point) = (
        table_file(state, true),
        params.flag("mount", true),
        params.flag("mkmnt", false),
    );
    closure_resource(move |context| {
        let (machine, point, mut work) = (
            context.machine,
            &*path.to_string_lossy(),
            PlanBuilder::default(),
        );
        if makes_point && !is_directory(machine, &path)? {
            work.add(
                "directory",
                "new",
                missing_parents(machine, &path.join("x"), Default::default())?,
            );
        }
        match if machine.is_live() && mounts {
            Some(mounted_at(machine, &path)?)
        } else {
            None
        } {
            None => work.deferred = mounts,
            Some(None) => work.add(
                "mount",
                true,
                [tool(
                    "mount",
                    &[
                        "-t", &kind, "-o", &options, "--source", &device, "--target", point,
                    ],
                )],
            ),
            Some(Some((found, active))) => {
                if device_file(machine, &device)?
                    .zip(device_file(machine, &found)?)
                    .is_some_and(|(wanted, found)| wanted != found)
                {
                    return Err(Failure::cannot(
                        Reason::MountPointBusy,
                        "mount",
                        &device,
                        format!("{found} is mounted at {point}; unmount it first"),
                    ));
                }
                if context.notified || options.split(',').any(|option| lacks(&active, option)) {
                    work.add(
                        "remount",
                        true,
                        [tool(
                            "mount",
                            &["-o", &format!("remount,{options}"), "--target", point],
                        )],
                    );
                }
            }
        }
        file.iter().try_for_each(|file| {
            keep_row(context, file, &row, 1).map(|plan| work.include("persist", plan))
        })?;
        Ok(work.into_plan("mount", point))
    })
}

pub(super) fn unmounted(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (path, file, device) = (
        PathBuf::from(&state.name),
        table_file(state, false),
        state.params.nonempty("device"),
    );
    closure_resource(move |context| {
        let (point, mut work) = (&*path.to_string_lossy(), PlanBuilder::default());
        if context.machine.is_live()
            && path.is_absolute()
            && mounted_at(context.machine, &path)?.is_some()
        {
            work.add("umount", true, [tool("umount", &[point])]);
        }
        let is_ours = |line: &str| matches!(fields(line)[..], [source, target, ..] if target == escaped(point) && device.as_ref().is_none_or(|device| escaped(device) == source));
        if let Some(file) = &file {
            work.include(
                "persist",
                persist(context, file, |text| {
                    text.split_inclusive('\n')
                        .filter(|line| !is_ours(line))
                        .collect()
                })?,
            );
        }
        Ok(work.into_plan("unmount", point))
    })
}

pub(super) fn swap(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (device, file) = (state.name.clone(), table_file(state, true));
    if device.is_empty() || device.starts_with('-') {
        bail!("`{device}` is not a device");
    }
    let row = [&*escaped(&device), "none", "swap", "defaults", "0", "0"].map(str::to_owned);
    closure_resource(move |context| {
        let (machine, mut work) = (context.machine, PlanBuilder::default());
        let real = escaped(
            &device_file(machine, &device)?
                .unwrap_or_else(|| device.clone().into())
                .to_string_lossy(),
        );
        work.deferred = !machine.is_live();
        if machine.is_live()
            && !machine
                .read_text(Path::new("/proc/swaps"))?
                .unwrap_or_default()
                .lines()
                .any(|line| fields(line).first() == Some(&&*real))
        {
            work.add("swapon", true, [tool("swapon", &[&device])]);
        }
        file.iter().try_for_each(|file| {
            keep_row(context, file, &row, 0).map(|plan| work.include("persist", plan))
        })?;
        Ok(work.into_plan("swap to", &device))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_option_that_the_kernel_would_show_calls_for_a_remount() {
        let active = "rw,nosuid,size=1024k";
        assert!(
            ["ro", "nodev", "size=2m"]
                .iter()
                .all(|option| lacks(active, option))
        );
        assert!(
            !["nosuid", "nofail", "size=1M", "size=1023k", "size=50%"]
                .iter()
                .any(|option| lacks(active, option))
        );
    }
}
