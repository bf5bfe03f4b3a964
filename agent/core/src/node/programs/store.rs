//! Where each release lies:
//!
//! ```text
//! /opt/plimsoll/kubelet/1.34.3-6ad1c2f0e4b7/bin/kubelet
//! /opt/plimsoll/kubelet/current -> 1.34.3-6ad1c2f0e4b7
//! ```
//!
//! Units name `current`, so one rename switches all of a release's files. SELinux lets a service run
//! what lies in a `bin` under `/opt`, and Flatcar lets that be written.

use std::path::{Path, PathBuf};

use super::spec::ProgramName;
use crate::Failure;
use crate::machine::{Action, FileKind, Files, Machine};
use crate::node::Version;

pub(in crate::node) const STORE: &str = "/opt/plimsoll";
/// How many digits of its sum tell a file from another of the same version.
const ID_DIGITS: usize = 12;

/// A declared release, for this machine's architecture.
#[derive(Clone)]
pub(in crate::node) struct Build {
    pub name: ProgramName,
    pub version: String,
    pub architecture: String,
    pub url: String,
    pub sha256: String,
}

impl Build {
    /// The name of its directory, and so the target of a link to it.
    pub fn id(&self) -> PathBuf {
        let digits = self.sha256.get(..ID_DIGITS).unwrap_or_default();
        format!("{}-{digits}", self.version).into()
    }

    pub fn directory(&self) -> PathBuf {
        self.name.home().join(self.id())
    }

    /// Its own path, whichever release is current.
    pub fn executable(&self) -> PathBuf {
        self.directory().join("bin").join(self.name.as_str())
    }

    pub fn minor(&self) -> Option<Version> {
        self.version.parse().ok()
    }
}

/// A link beside a program's releases. One that no link names is removed.
#[derive(Clone, Copy)]
pub(in crate::node) enum Slot {
    Current,
    /// What was current before, so that a rollback needs no download.
    Previous,
    /// What was fetched last, and may be waiting for a drain.
    Staged,
}

impl Slot {
    pub fn path(self, name: ProgramName) -> PathBuf {
        name.home().join(match self {
            Self::Current => "current",
            Self::Previous => "previous",
            Self::Staged => "staged",
        })
    }

    /// The [`Build::id`] that it names.
    pub fn read(self, files: &dyn Files, name: ProgramName) -> Result<Option<PathBuf>, Failure> {
        Ok(match files.inspect(&self.path(name))?.map(|it| it.kind) {
            Some(FileKind::Link(target)) => Some(target),
            _ => None,
        })
    }
}

impl ProgramName {
    /// The directory of all its releases.
    pub fn home(self) -> PathBuf {
        Path::new(STORE).join(self.as_str())
    }

    /// Holds the executables of whichever release is current.
    pub fn current_bin(self) -> PathBuf {
        Slot::Current.path(self).join("bin")
    }

    pub fn current_executable(self) -> PathBuf {
        self.current_bin().join(self.as_str())
    }
}

/// The names of the files in a release's `bin` that may be run.
pub(in crate::node) fn executables_in(
    files: &dyn Files,
    release: &Path,
) -> Result<Vec<String>, Failure> {
    let bin = release.join("bin");

    let mut names = Vec::new();
    for name in files.list(&bin)? {
        let entry = files.inspect(&bin.join(&name))?;
        if entry.is_some_and(|it| it.kind == FileKind::File && it.mode & 0o100 != 0) {
            names.push(name);
        }
    }
    Ok(names)
}

/// Whether the process runs this very file. `process` is a process id, or `self`.
pub(in crate::node) fn runs(
    files: &dyn Files,
    process: &str,
    file: &Path,
) -> Result<bool, Failure> {
    let link = files.inspect(format!("/proc/{process}/exe").as_ref())?;
    let wanted = FileKind::Link(files.resolve(file)?);
    Ok(link.is_some_and(|it| it.kind == wanted))
}

/// Removes the releases that no link names. A hidden one is still being unpacked.
pub(in crate::node) fn collect_unused(machine: &mut dyn Machine) -> Result<(), Failure> {
    if machine.inspect(Path::new(STORE))?.is_none() {
        return Ok(());
    }

    for name in ProgramName::ALL {
        // Listed first, since a release gets its link before it gets its name.
        let entries = machine.list(&name.home())?;
        let mut kept = Vec::new();
        for slot in [Slot::Current, Slot::Previous, Slot::Staged] {
            kept.extend(slot.read(machine, name)?);
        }

        for entry in entries {
            let is_release = entry.starts_with(|c: char| c.is_ascii_digit());
            if is_release && !kept.iter().any(|id| *id == Path::new(&entry)) {
                let path = name.home().join(entry);
                machine.perform(&Action::Remove { path })?;
            }
        }
    }
    Ok(())
}
