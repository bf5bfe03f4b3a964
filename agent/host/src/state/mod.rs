//! The state directory: one JSON record per file, each carrying its format version.
//! Reading creates nothing, and saving an unchanged record writes nothing.
//!
//! A record that cannot be loaded is never just overwritten or removed. It is first kept aside as
//! `NAME.json.kept-1`, so that the damage can be examined while the node can still be paused.
//! One that a newer plimsoll wrote is not damaged, so [`StateDir::save`] leaves it in place and
//! fails.

#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use plimsoll_core::{Failure, Reason};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::path_at::PathAt;
use crate::root::{Root, place_under};
use crate::{durable, text};

/// The version of the records that this plimsoll reads and writes.
pub const FORMAT: u64 = 1;

/// How many unreadable copies of one record are kept. The earliest stay, since they hold what was
/// there before the trouble began; the last place goes to the newest.
const MAX_KEPT_COPIES: usize = 4;

/// Where the records are. Holding one opens nothing, and the directory need not exist.
#[derive(Clone, Debug)]
pub struct StateDir {
    path: PathBuf,
    /// An offline root and the path inside it, which no link may lead out of.
    rooted: Option<(PathBuf, PathBuf)>,
}

/// Held until dropped, or until the process ends.
#[derive(Debug)]
pub struct Lock {
    _file: File,
}

/// What to do with a record that a newer plimsoll wrote.
#[derive(Clone, Copy, PartialEq)]
enum IfNewer {
    Refuse,
    KeepAside,
}

/// Says whether a stored record has the shape that its readers expect.
type ShapeCheck = fn(Value) -> bool;

fn parses_as<T: DeserializeOwned>(record: Value) -> bool {
    serde_json::from_value::<T>(record).is_ok()
}

impl StateDir {
    /// At a path of this machine.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            rooted: None,
        }
    }

    /// In an offline root, whose links are followed as that machine would follow them.
    pub fn under(root: &Path, path: &Path) -> Self {
        Self {
            path: place_under(root, path),
            rooted: Some((root.to_owned(), path.to_owned())),
        }
    }

    /// Where the directory is on this machine.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The record `name.json`, or `None` if it was never saved.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Failure> {
        let Some(record) = self.load_value(name)? else {
            return Ok(None);
        };

        serde_json::from_value(record)
            .map(Some)
            .map_err(|error| self.corrupt(name, &error))
    }

    /// Replaces the record atomically and durably. One that does not load as a `T` is kept aside
    /// first. Fails with `StateTooNew` if a newer plimsoll wrote it.
    pub fn save<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        record: &T,
    ) -> Result<(), Failure> {
        self.save_value(
            name,
            serde_json::to_value(record),
            parses_as::<T>,
            IfNewer::Refuse,
        )
    }

    /// As [`Self::save`], but a newer plimsoll's record is kept aside too. For an order, such as a
    /// pause, that must hold whatever is there.
    pub fn force_save<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        record: &T,
    ) -> Result<(), Failure> {
        self.save_value(
            name,
            serde_json::to_value(record),
            parses_as::<T>,
            IfNewer::KeepAside,
        )
    }

    /// Removes the record, if there is one. One that does not load as a `T` is kept aside first.
    pub fn delete<T: DeserializeOwned>(&self, name: &str) -> Result<(), Failure> {
        self.keep_if_unreadable(name, parses_as::<T>, IfNewer::KeepAside)?;

        durable::remove(self.locate(&file_name(name)))
            .map_err(|error| self.unwritable(name, &error))
    }

    /// Takes the lock `name.lock`, or gives `None` if another process holds it.
    pub fn try_lock(&self, name: &str) -> Result<Option<Lock>, Failure> {
        let relative = PathBuf::from(format!("{name}.lock"));

        self.lock_file(&relative).map_err(|error| {
            let path = self.path.join(&relative);
            Failure::cannot(Reason::StateUnwritable, "lock", path.display(), error)
        })
    }

    /// Makes the directory, for its owner alone: records can hold secrets.
    pub fn create(&self) -> io::Result<()> {
        if self.path.is_dir() {
            return Ok(());
        }

        if let Some(parent) = self.path.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(parent)?;
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.path)?;
        durable::sync_parent(&self.path)
    }

    /// A path in the directory.
    pub(crate) fn locate(&self, relative: &Path) -> io::Result<PathAt> {
        match &self.rooted {
            Some((root, path)) => Root::new(root.clone()).locate(&path.join(relative)),
            None => Ok(PathAt::unanchored(&self.path.join(relative))),
        }
    }

    /// Replaces a private file, and makes the directories above it.
    pub(crate) fn store(
        &self,
        relative: &Path,
        fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.make_parents(relative)
            .and_then(|()| durable::replace_at(&self.locate(relative)?, fill))
            .map_err(|error| {
                let path = self.path.join(relative);
                Failure::cannot(Reason::StateUnwritable, "write", path.display(), error)
            })
    }

    pub(crate) fn make_parents(&self, relative: &Path) -> io::Result<()> {
        self.create()?;

        let mut folder = PathBuf::new();
        for part in relative.parent().into_iter().flatten() {
            folder.push(part);
            // One that is there already is no fault, and any other shows in the write.
            let _ = self.locate(&folder)?.make_private_directory();
        }
        Ok(())
    }

    fn lock_file(&self, relative: &Path) -> io::Result<Option<Lock>> {
        self.create()?;
        let file = self
            .locate(relative)?
            .open(OFlag::O_WRONLY | OFlag::O_CREAT)?;

        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn load_value(&self, name: &str) -> Result<Option<Value>, Failure> {
        let path = self.file(name);
        let Some(text) = text::read_if_present(&path)? else {
            return Ok(None);
        };
        let mut envelope: Value =
            serde_json::from_str(&text).map_err(|error| self.corrupt(name, &error))?;

        match envelope["format"].as_u64() {
            Some(FORMAT) => match envelope.get_mut("record") {
                Some(record) => Ok(Some(record.take())),
                None => Err(self.corrupt(name, &"it holds no record")),
            },
            Some(newer) if newer > FORMAT => {
                let cause = format!(
                    "it has format {newer} and this plimsoll reads {FORMAT}; upgrade plimsoll"
                );
                Err(Failure::cannot(
                    Reason::StateTooNew,
                    "read",
                    path.display(),
                    cause,
                ))
            }
            _ => Err(self.corrupt(name, &"it has no format version")),
        }
    }

    fn save_value(
        &self,
        name: &str,
        record: serde_json::Result<Value>,
        has_shape: ShapeCheck,
        if_newer: IfNewer,
    ) -> Result<(), Failure> {
        let record = record.map_err(|error| self.unwritable(name, &error))?;
        let text = format!("{}\n", json!({"format": FORMAT, "record": record}));
        if text.len() as u64 > text::MAX_TEXT_BYTES {
            return Err(self.unwritable(name, &"the record would be too large to read back"));
        }

        let is_unchanged =
            std::fs::read(self.file(name)).is_ok_and(|found| found == text.as_bytes());
        if is_unchanged {
            return Ok(());
        }

        self.keep_if_unreadable(name, has_shape, if_newer)?;
        self.store(&file_name(name), &mut |file| {
            file.write_all(text.as_bytes())
        })
    }

    /// Once this succeeds, the record's file may be replaced or removed.
    fn keep_if_unreadable(
        &self,
        name: &str,
        has_shape: ShapeCheck,
        if_newer: IfNewer,
    ) -> Result<(), Failure> {
        let is_readable = match self.load_value(name) {
            Ok(record) => record.is_none_or(has_shape),
            Err(failure)
                if failure.reason == Reason::StateTooNew && if_newer == IfNewer::Refuse =>
            {
                return Err(failure);
            }
            Err(_) => false,
        };
        if is_readable {
            return Ok(());
        }

        let copy = self
            .keep_aside(name)
            .map_err(|error| self.unwritable(name, &error))?;
        tracing::warn!(
            "cannot read {}; it is kept as {}",
            self.file(name).display(),
            copy.name.display()
        );
        Ok(())
    }

    /// Gives the record's file a second name. That needs no read, and unlike a rename it leaves no
    /// moment at which a crash would make the record seem never to have been saved.
    fn keep_aside(&self, name: &str) -> io::Result<PathAt> {
        let record = self.locate(&file_name(name))?;
        let inode = record.status()?.st_ino;

        let mut number = 1;
        loop {
            let copy = record.sibling(format!("{name}.json.kept-{number}").as_ref());
            match copy.status() {
                // An earlier write got this far, and then failed.
                Ok(found) if found.st_ino == inode => return Ok(copy),
                Ok(_) if number < MAX_KEPT_COPIES => number += 1,
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {
                    durable::replace_with(&copy, |draft| record.hard_link_as(draft))?;
                    return Ok(copy);
                }
            }
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path.join(file_name(name))
    }

    fn corrupt(&self, name: &str, cause: &dyn Display) -> Failure {
        let cause = format!("{cause}; restore the file, or move it aside to start without it");
        Failure::cannot(
            Reason::StateCorrupt,
            "read",
            self.file(name).display(),
            cause,
        )
    }

    fn unwritable(&self, name: &str, cause: &dyn Display) -> Failure {
        Failure::cannot(
            Reason::StateUnwritable,
            "write",
            self.file(name).display(),
            cause,
        )
    }
}

fn file_name(record: &str) -> PathBuf {
    format!("{record}.json").into()
}
