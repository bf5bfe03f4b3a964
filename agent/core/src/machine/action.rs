//! Every change that can be made to a machine, as a value.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Archive, Command, ContentSource, Entry, ModuleName, PackageName, SysctlName, UnitName, Url,
    draft_of,
};

/// One change, for [`Machine::perform`](super::Machine::perform).
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Atomic and durable. Attributes that are not given are kept from the file being replaced, and
    /// so are its ACL and other extended attributes.
    Write {
        path: PathBuf,
        contents: Vec<u8>,
        attributes: Attributes,
    },
    /// As `Write`, but streamed.
    Copy {
        source: ContentSource,
        path: PathBuf,
        attributes: Attributes,
    },
    /// As `Copy`, of a file on the machine together with its mode, owner and extended attributes.
    Duplicate {
        from: PathBuf,
        path: PathBuf,
    },
    /// The steps build something at [`draft_of`] the path, which then takes the path's place whole.
    Assemble {
        path: PathBuf,
        steps: Vec<Action>,
    },
    /// Into a directory that exists.
    Extract {
        archive: Archive,
        path: PathBuf,
    },
    /// Keeps a copy in the state directory.
    Download(Url),
    /// The same, but it goes on where a broken one stopped, and takes `file://` too. The caller must
    /// check the result's sum.
    ResumeDownload(Url),
    /// Removes that copy, if it is there.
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
    /// Replaces what is at `path`.
    Rename {
        from: PathBuf,
        path: PathBuf,
    },
    /// One level; the parent must exist.
    MakeDirectory {
        path: PathBuf,
        attributes: Attributes,
    },
    /// A link at the path is changed itself, not followed.
    SetAttributes {
        path: PathBuf,
        attributes: Attributes,
    },
    /// A symbolic link, in place of any file or link that is there.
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
    /// `systemctl VERB UNIT`, which waits until it is done.
    Control {
        verb: Verb,
        unit: UnitName,
    },
    /// In the running kernel only.
    SetSysctl {
        name: SysctlName,
        value: String,
    },
    /// `modprobe`.
    LoadModule {
        name: ModuleName,
    },
    /// Its failure is none of the pass's, since stale lists may still hold the packages.
    RefreshPackageLists,
    /// In one transaction, which may remove nothing.
    Install {
        packages: Vec<PackageName>,
    },
    /// Its exit code is for the resource to judge.
    Run(Command),
    /// A system tool, such as `useradd`. Unlike `Run`, it fails unless the exit code is 0.
    Tool(Command),
    Wait(Duration),
}

impl Action {
    /// A symbolic link that is never seen with another owner.
    pub fn owned_link(path: &Path, target: &Path, owner: Attributes) -> Self {
        let draft = draft_of(path);
        let link = Self::Link {
            path: draft.clone(),
            target: target.to_owned(),
        };
        let set_owner = Self::SetAttributes {
            path: draft,
            attributes: owner,
        };

        Self::Assemble {
            path: path.to_owned(),
            steps: vec![link, set_owner],
        }
    }

    /// The path that it changes.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Write { path, .. }
            | Self::Copy { path, .. }
            | Self::Duplicate { path, .. }
            | Self::Assemble { path, .. }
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

/// A file's mode and owner. What is `None` is left alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Attributes {
    /// This mode, and the owner left alone.
    pub fn mode(mode: u32) -> Self {
        Self {
            mode: Some(mode),
            ..Self::default()
        }
    }

    /// All that the entry has.
    pub fn of(entry: &Entry) -> Self {
        Self {
            mode: Some(entry.mode),
            uid: Some(entry.uid),
            gid: Some(entry.gid),
        }
    }

    /// Takes from `fallback` what is not given.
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

/// What `systemctl` can be told to do to a unit.
///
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
