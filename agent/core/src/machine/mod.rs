//! What `core` needs from a machine. Looking takes `&self`; every change is an [`Action`] handed to
//! [`Machine::perform`], so code that holds `&dyn Machine` can only plan.
//!
//! Paths are as the machine itself would write them, even when it is an offline root.

mod action;
mod command;
#[cfg(test)]
pub(crate) mod fake;
mod overlay;
pub mod packages;
mod source;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use action::{Action, Attributes, Verb};
pub use command::{Attachment, Command, Finished};
pub use overlay::Overlay;
pub use source::{Archive, Contents, Member, Source, Sources, Url};

use crate::engine::Label;
use crate::systemd::{UnitName, UnitState};
use crate::{Failure, Reason, text};

const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: Kind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Link(PathBuf),
    /// A socket, a device or a pipe.
    Special,
}

pub trait Files {
    /// What is at the path; a link is described, not followed.
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure>;
    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure>;
    /// The names in a directory, sorted; none if it is missing.
    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure>;

    fn read_text(&self, path: &Path) -> Result<Option<String>, Failure> {
        self.read(path)?
            .map(|bytes| text::decode(path, &bytes).map(str::to_owned))
            .transpose()
    }

    fn exists(&self, path: &Path) -> Result<bool, Failure> {
        Ok(self.inspect(&self.resolve(path)?)?.is_some())
    }

    /// Follows every link. Neither `..` nor an absolute target can lead above the machine's root.
    fn resolve(&self, path: &Path) -> Result<PathBuf, Failure> {
        follow_links(path, |step| {
            Ok(match self.inspect(step)? {
                Some(Entry {
                    kind: Kind::Link(target),
                    ..
                }) => Some(target),
                _ => None,
            })
        })
    }
}

pub trait Machine: Files {
    /// False for an offline root, where nothing is started, loaded or run.
    fn is_live(&self) -> bool;
    fn unit(&self, name: &UnitName) -> Result<UnitState, Failure>;
    /// Each installed package's version.
    fn packages(&self) -> Result<BTreeMap<String, String>, Failure>;
    /// For commands that only look. Those that change something are an [`Action::Run`].
    fn query(&self, command: &Command) -> Result<Finished, Failure>;
    /// Gives the result of an [`Action::Run`], whatever its exit code.
    fn perform(&mut self, action: &Action) -> Result<Option<Finished>, Failure>;

    /// A record in the state directory.
    fn record(&self, name: &str) -> Result<Option<Value>, Failure>;
    /// Durable once it returns.
    fn save_record(&mut self, name: &str, record: &Value) -> Result<(), Failure>;

    /// Never jumps, unlike the time of day.
    fn elapsed(&self) -> Duration;
    fn sleep(&self, time: Duration);

    fn sources(&self) -> Result<&dyn Sources, Failure> {
        Err(Failure::new(
            Reason::Internal,
            "this machine cannot copy, download or unpack files",
        ))
    }

    /// Names the units that the pass will ask about, so that one question can serve them all.
    fn expect_units(&mut self, _units: Vec<UnitName>) {}

    /// False stops the pass here.
    fn step_begins(&mut self, _done: usize, _total: usize, _label: &Label) -> bool {
        true
    }

    /// A pass that was no dry run has ended.
    fn pass_ends(&mut self) {}
}

pub(crate) fn load<T: DeserializeOwned + Default>(
    machine: &dyn Machine,
    name: &str,
) -> Result<T, Failure> {
    let Some(record) = machine.record(name)? else {
        return Ok(T::default());
    };
    serde_json::from_value(record)
        .map_err(|error| Failure::cannot(Reason::StateCorrupt, "read the record", name, error))
}

pub(crate) fn save(
    machine: &mut dyn Machine,
    name: &str,
    record: &impl Serialize,
) -> Result<(), Failure> {
    let record = serde_json::to_value(record);
    machine.save_record(
        name,
        &record.map_err(|error| Failure::cannot(Reason::StateUnwritable, "save", name, error))?,
    )
}

/// Walks a path as the kernel would inside a chroot. `target_of` sees only paths whose parents hold no link.
pub fn follow_links(
    path: &Path,
    target_of: impl Fn(&Path) -> Result<Option<PathBuf>, Failure>,
) -> Result<PathBuf, Failure> {
    let mut ahead = path.to_path_buf();
    let mut walked = PathBuf::from("/");
    let mut links = 0;
    loop {
        let mut parts = ahead.components();
        let Some(part) = parts.next() else {
            return Ok(walked);
        };
        let mut rest = parts.as_path().to_path_buf();
        match part {
            Component::RootDir => walked = PathBuf::from("/"),
            Component::ParentDir => drop(walked.pop()),
            Component::Normal(name) => {
                walked.push(name);
                if let Some(target) = target_of(&walked)? {
                    links += 1;
                    walked.pop();
                    rest = target.join(rest);
                }
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
        if links > MAX_LINKS {
            return Err(Failure::cannot(
                Reason::LinkLoop,
                "follow",
                path.display(),
                "too many levels of symbolic links",
            ));
        }
        ahead = rest;
    }
}
