//! Has the machine boot with other kernel arguments: once, on trial, or from now on.
//!
//! This module only reads. It gives the files to write and the commands to run, and
//! `change::reboot` decides when.

mod command_line;
mod grub;
mod systemd_boot;

use std::path::{Path, PathBuf};

use self::command_line::Section;
pub(super) use self::command_line::{KernelArguments, RunningKernel};
use self::grub::Grub;
use self::systemd_boot::SystemdBoot;
use crate::engine::{Graph, GraphStep};
use crate::machine::{Attributes, Command, Files, Machine, StepLabel};
use crate::resource::{Absent, File};
use crate::{Failure, Reason};

/// Reboots a machine that is up, but on which no pass ends the trial.
pub(super) const TRIAL_TIMER: &str = "plimsoll-trial-boot.timer";

/// What makes a boot that goes wrong end in a reset, and so in the usual entry.
const SAFETY_ARGUMENTS: [&str; 5] = [
    // For the kernel, and for Debian's initramfs, which would otherwise open a shell.
    "panic=10",
    // The same for dracut's: see dracut.cmdline(7).
    "rd.shell=0",
    "rd.emergency=reboot",
    "rd.timeout=300",
    // systemd feeds the hardware's watchdog, if there is one.
    "systemd.watchdog_sec=120",
];

/// What a file of the boot is to hold.
pub(super) struct BootFile {
    path: PathBuf,
    /// `None` removes it.
    text: Option<String>,
}

/// Files to write, and commands that change what the next boot does.
#[derive(Default)]
pub(super) struct BootChange {
    pub files: Vec<BootFile>,
    pub commands: Vec<Command>,
}

/// The program that chose the running kernel's arguments.
pub(super) enum BootLoader {
    SystemdBoot(SystemdBoot),
    Grub(Grub),
}

impl BootLoader {
    /// Fails, and says why, for one that plimsoll cannot give arguments to.
    pub fn find(machine: &dyn Machine, kernel: &RunningKernel) -> Result<Self, Failure> {
        if SystemdBoot::has_booted(machine)? {
            return SystemdBoot::read(machine).map(Self::SystemdBoot);
        }
        match kernel.image() {
            Some(image) => Grub::read(machine, image).map(Self::Grub),
            None => Err(unsupported(
                "neither systemd-boot nor GRUB booted this machine",
            )),
        }
    }

    /// Makes the next boot, and no later one, that of the usual entry with `added`.
    pub fn trial(
        &self,
        machine: &dyn Machine,
        added: &[String],
        seconds: u32,
    ) -> Result<BootChange, Failure> {
        let mut safety = Vec::from(SAFETY_ARGUMENTS.map(String::from));
        safety.push(format!("systemd.wants={TRIAL_TIMER}"));

        let mut change = match self {
            Self::SystemdBoot(loader) => loader.trial(added, &safety),
            Self::Grub(loader) => loader.trial(machine, added, &safety)?,
        };
        change
            .files
            .push(BootFile::new(timer_path(), timer(seconds)));
        Ok(change)
    }

    /// Fails if the trial's entry, now that it is written, would be booted more than once.
    pub fn confirm_once_only(&self, machine: &dyn Machine) -> Result<(), Failure> {
        match self {
            Self::SystemdBoot(loader) => loader.confirm_default(machine),
            Self::Grub(_) => Ok(()),
        }
    }

    /// Gives `added` to the usual entry, and to those of kernels that are installed later.
    pub fn as_default(
        &self,
        files: &dyn Files,
        added: &[String],
    ) -> Result<Vec<BootFile>, Failure> {
        match self {
            Self::SystemdBoot(loader) => loader.as_default(files, added),
            Self::Grub(_) => grub::as_default(files, added),
        }
    }
}

/// Removes whatever there is of a trial, of either loader.
pub(super) fn end_of_trial(files: &dyn Files) -> Result<BootChange, Failure> {
    let mut change = BootChange::default();
    systemd_boot::end_trial(files, &mut change)?;
    grub::end_trial(files, &mut change)?;

    if files.exists(&timer_path())? {
        change.files.push(BootFile::absent(timer_path()));
    }
    Ok(change)
}

/// As [`BootLoader::as_default`], for every loader in an offline root. Empty if it has none.
pub(super) fn in_image(
    files: &dyn Files,
    declared: &KernelArguments,
) -> Result<Vec<BootFile>, Failure> {
    // The booted node would refuse them, for any entry that overrides one.
    for kernel in kernels_in_image(files)? {
        kernel.additions_for(declared)?;
    }

    let mut found = systemd_boot::in_image(files, declared.words())?;
    found.extend(grub::as_default(files, declared.words())?);
    Ok(found)
}

/// plimsoll's arguments: those of the running kernel, or in an offline root, of its boot files.
pub(super) fn added_arguments(files: &dyn Files) -> Result<Vec<String>, Failure> {
    if files.exists(Path::new(command_line::RUNNING))? {
        return Ok(RunningKernel::read(files)?.added);
    }
    let first = kernels_in_image(files)?.into_iter().next();
    Ok(first.map(|kernel| kernel.added).unwrap_or_default())
}

/// What an offline root's entries would boot.
fn kernels_in_image(files: &dyn Files) -> Result<Vec<RunningKernel>, Failure> {
    let mut lines = systemd_boot::command_lines(files)?;
    lines.extend(grub::command_line(files)?);
    Ok(lines.iter().map(|it| RunningKernel::parse(it)).collect())
}

/// Writes the files in this order.
pub(super) fn graph(files: Vec<BootFile>) -> Graph {
    let mut graph = Graph::default();
    for BootFile { path, text } in files {
        let state = match text {
            Some(_) => "file.managed",
            None => "file.absent",
        };
        let label = StepLabel::new("profile", "boot", state, &path.to_string_lossy());

        graph.add(match text {
            None => GraphStep::new(label, Absent { path }),
            Some(text) => GraphStep::new(
                label,
                File {
                    path,
                    contents: text.into_bytes(),
                    attributes: Attributes::default(),
                    parents: Some(Attributes::mode(0o755)),
                    // GRUB's files may hold its password.
                    secret: true,
                },
            ),
        });
    }
    graph
}

impl BootFile {
    fn new(path: impl Into<PathBuf>, text: String) -> Self {
        Self {
            path: path.into(),
            text: Some(text),
        }
    }

    fn absent(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            text: None,
        }
    }
}

fn timer_path() -> PathBuf {
    Path::new("/etc/systemd/system").join(TRIAL_TIMER)
}

/// It depends on nothing, so it runs in emergency mode too.
fn timer(seconds: u32) -> String {
    format!(
        "[Unit]\n\
         Description=Go back to the usual kernel arguments unless plimsoll keeps these\n\
         DefaultDependencies=no\n\
         IgnoreOnIsolate=yes\n\
         \n\
         [Timer]\n\
         OnActiveSec={seconds}\n\
         AccuracySec=1\n\
         Unit=reboot.target\n"
    )
}

fn unsupported(why: &str) -> Failure {
    let cause = format!("{why}; set them by hand, or in the image");
    Failure::cannot(Reason::CannotTryBoot, "try", "kernel arguments", cause)
}

/// The text with each line for which `edit` gives another replaced by that.
fn edit_lines(text: &str, edit: &dyn Fn(&str) -> Option<String>) -> String {
    let mut edited = String::new();
    for whole in text.split_inclusive('\n') {
        let line = whole.trim_end_matches(['\r', '\n']);
        edited += edit(line).as_deref().unwrap_or(line);
        edited += &whole[line.len()..];
    }
    edited
}

fn first_word(line: &str) -> &str {
    line.split_whitespace().next().unwrap_or_default()
}
