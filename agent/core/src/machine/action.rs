//! Every change that can be made to a machine, as a value.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Archive, Command, Entry, Source, Url};
use crate::resource::{ModuleName, PackageName, SysctlName};
use crate::systemd::UnitName;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Atomic and durable. Attributes that are not given are kept from the file being replaced.
    Write {
        path: PathBuf,
        contents: Vec<u8>,
        attributes: Attributes,
    },
    /// As `Write`, but streamed.
    Copy {
        source: Source,
        path: PathBuf,
        attributes: Attributes,
    },
    /// Into a directory that exists.
    Extract {
        archive: Archive,
        path: PathBuf,
    },
    /// Keeps a copy in the state directory.
    Download(Url),
    DiscardDownload(Url),
    /// Keeps a copy of a file in the state directory, in place of its last one.
    BackUp(PathBuf),
    /// Saves a record in the state directory.
    Remember {
        name: &'static str,
        record: serde_json::Value,
    },
    /// In seconds since 1970; `None` is now.
    SetTimes {
        path: PathBuf,
        accessed: Option<i64>,
        modified: Option<i64>,
    },
    Rename {
        from: PathBuf,
        path: PathBuf,
    },
    /// One level; the parent must exist.
    MakeDirectory {
        path: PathBuf,
        attributes: Attributes,
    },
    SetAttributes {
        path: PathBuf,
        attributes: Attributes,
    },
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    /// A file, a link or a whole tree.
    Remove {
        path: PathBuf,
    },
    /// `systemctl daemon-reload`.
    ReloadUnits,
    Control {
        verb: Verb,
        unit: UnitName,
    },
    SetSysctl {
        name: SysctlName,
        value: String,
    },
    LoadModule {
        name: ModuleName,
    },
    Install {
        packages: Vec<PackageName>,
    },
    Run(Command),
    /// A system tool, such as `useradd`. Unlike `Run`, it fails unless the exit code is 0.
    Tool(Command),
    Wait(Duration),
}

impl Action {
    /// The path that it changes.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Write { path, .. }
            | Self::Copy { path, .. }
            | Self::Extract { path, .. }
            | Self::Rename { path, .. }
            | Self::MakeDirectory { path, .. }
            | Self::SetAttributes { path, .. }
            | Self::Link { path, .. }
            | Self::Remove { path } => Some(path),
            _ => None,
        }
    }
}

/// What is `None` is left alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Attributes {
    pub fn mode(mode: u32) -> Self {
        Self {
            mode: Some(mode),
            ..Self::default()
        }
    }

    pub fn of(entry: &Entry) -> Self {
        Self {
            mode: Some(entry.mode),
            uid: Some(entry.uid),
            gid: Some(entry.gid),
        }
    }

    pub fn or(self, fallback: Self) -> Self {
        Self {
            mode: self.mode.or(fallback.mode),
            uid: self.uid.or(fallback.uid),
            gid: self.gid.or(fallback.gid),
        }
    }

    /// Only those that the entry does not have already.
    pub fn lacking_in(self, entry: &Entry) -> Self {
        Self {
            mode: self.mode.filter(|mode| *mode != entry.mode),
            uid: self.uid.filter(|uid| *uid != entry.uid),
            gid: self.gid.filter(|gid| *gid != entry.gid),
        }
    }
}

/// Ordered so that, of two owed to one unit, the greater also does the job of the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Enable,
    Disable,
    Stop,
    Start,
    Reload,
    Restart,
}

impl fmt::Display for Verb {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Enable => "enable",
            Self::Disable => "disable",
            Self::Stop => "stop",
            Self::Start => "start",
            Self::Reload => "reload",
            Self::Restart => "restart",
        })
    }
}
