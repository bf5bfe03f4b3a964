//! The state directory: one JSON record per file, each carrying its format version.
//! Reading creates nothing, and saving an unchanged record writes nothing.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use plimsoll_core::{Failure, Reason};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::root::Root;
use crate::spot::Spot;
use crate::{durable, text};

pub const FORMAT: u64 = 1;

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

impl StateDir {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            rooted: None,
        }
    }

    /// In an offline root, whose links are followed as that machine would follow them.
    pub fn under(root: &Path, path: &Path) -> Self {
        Self {
            path: crate::machine::place_under(root, path),
            rooted: Some((root.to_owned(), path.to_owned())),
        }
    }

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

    pub fn save<T: Serialize>(&self, name: &str, record: &T) -> Result<(), Failure> {
        let record = serde_json::to_value(record).map_err(|error| self.unwritable(name, &error))?;
        self.save_value(name, record)
    }

    pub fn remove(&self, name: &str) -> Result<(), Failure> {
        durable::remove(self.locate(format!("{name}.json").as_ref()))
            .map_err(|error| self.unwritable(name, &error))
    }

    /// Takes the lock `name.lock`, or gives `None` if another process holds it.
    pub fn try_lock(&self, name: &str) -> Result<Option<Lock>, Failure> {
        let path = self.path.join(format!("{name}.lock"));
        let failed = |error: io::Error| {
            Failure::cannot(Reason::StateUnwritable, "lock", path.display(), error)
        };
        let spot = self
            .create()
            .and_then(|()| self.locate(format!("{name}.lock").as_ref()));
        let file = spot
            .and_then(|spot| spot.open(OFlag::O_WRONLY | OFlag::O_CREAT))
            .map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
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

    pub(crate) fn locate(&self, relative: &Path) -> io::Result<Spot> {
        match &self.rooted {
            Some((root, path)) => Root::new(root.clone()).locate(&path.join(relative)),
            None => Ok(Spot::at(&self.path.join(relative))),
        }
    }

    /// Replaces a private file, and makes the directories above it.
    pub(crate) fn store(
        &self,
        relative: &Path,
        fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let mut write = || {
            self.create()?;
            let folders: Vec<&Path> = relative
                .ancestors()
                .skip(1)
                .filter(|above| above.file_name().is_some())
                .collect();
            for folder in folders.into_iter().rev() {
                let spot = self.locate(folder)?;
                // One that is there already is no fault, and any other shows in the write.
                let _ = nix::sys::stat::mkdirat(
                    spot.directory(),
                    &spot.name,
                    nix::sys::stat::Mode::S_IRWXU,
                );
            }
            durable::replace_at(&self.locate(relative)?, &mut *fill)
        };
        write().map_err(|error| {
            Failure::cannot(
                Reason::StateUnwritable,
                "write",
                self.path.join(relative).display(),
                error,
            )
        })
    }

    fn load_value(&self, name: &str) -> Result<Option<Value>, Failure> {
        let path = self.file(name);
        let Some(stored) = text::read_if_present(&path)? else {
            return Ok(None);
        };
        let mut stored: Value =
            serde_json::from_str(&stored).map_err(|error| self.corrupt(name, &error))?;
        match stored["format"].as_u64() {
            Some(FORMAT) => Ok(Some(stored["record"].take())),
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

    fn save_value(&self, name: &str, record: Value) -> Result<(), Failure> {
        let path = self.file(name);
        let stored = format!("{}\n", json!({"format": FORMAT, "record": record}));
        if stored.len() as u64 > text::MAX_TEXT_BYTES {
            return Err(self.unwritable(name, &"the record would be too large to read back"));
        }
        if std::fs::read(&path).is_ok_and(|found| found == stored.as_bytes()) {
            return Ok(());
        }
        match self.load_value(name) {
            Err(failure) if failure.reason == Reason::StateTooNew => Err(failure),
            _ => self.store(format!("{name}.json").as_ref(), &mut |file| {
                file.write_all(stored.as_bytes())
            }),
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}.json"))
    }

    fn corrupt(&self, name: &str, cause: &dyn std::fmt::Display) -> Failure {
        let cause = format!("{cause}; restore the file, or move it aside to start without it");
        Failure::cannot(
            Reason::StateCorrupt,
            "read",
            self.file(name).display(),
            cause,
        )
    }

    fn unwritable(&self, name: &str, cause: &dyn std::fmt::Display) -> Failure {
        Failure::cannot(
            Reason::StateUnwritable,
            "write",
            self.file(name).display(),
            cause,
        )
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn an_unchanged_record_is_not_written_again() {
        let temp = tempfile::tempdir().unwrap();
        let state = StateDir::new(temp.path().join("state"));
        assert_eq!(state.load::<u32>("count"), Ok(None));
        assert!(!state.path().exists());
        state.save("count", &7).unwrap();
        let first = fs::metadata(state.file("count")).unwrap();
        state.save("count", &7).unwrap();
        assert_eq!(
            fs::metadata(state.file("count")).unwrap().ino(),
            first.ino()
        );
        assert_eq!(first.mode() & 0o777, 0o600);
        assert_eq!(state.load("count"), Ok(Some(7)));
    }

    #[test]
    fn a_newer_record_is_never_overwritten() {
        let temp = tempfile::tempdir().unwrap();
        let (state, stored) = (StateDir::new(temp.path()), r#"{"format":2,"record":7}"#);
        fs::write(state.file("count"), stored).unwrap();
        assert_eq!(
            state.save("count", &8).unwrap_err().reason,
            Reason::StateTooNew
        );
        assert_eq!(fs::read_to_string(state.file("count")).unwrap(), stored);
    }

    #[test]
    fn no_link_leads_an_offline_roots_records_out_of_it() {
        let temp = tempfile::tempdir().unwrap();
        let (root, outside) = (temp.path().join("root"), temp.path().join("outside"));
        [&root, &outside]
            .iter()
            .for_each(|directory| fs::create_dir(directory).unwrap());
        std::os::unix::fs::symlink(&outside, root.join("var")).unwrap();
        let state = StateDir::under(&root, Path::new("var/lib"));
        state.save("count", &7).unwrap();
        assert!(state.try_lock("apply").unwrap().is_some() && state.path().starts_with(&root));
        assert_eq!(
            (state.load("count"), fs::read_dir(outside).unwrap().count()),
            (Ok(Some(7)), 0)
        );
    }

    #[test]
    fn a_newer_or_damaged_record_is_refused() {
        let temp = tempfile::tempdir().unwrap();
        let state = StateDir::new(temp.path());
        for (stored, reason) in [
            (r#"{"format":2,"record":7}"#, Reason::StateTooNew),
            ("{\"form", Reason::StateCorrupt),
            ("[]", Reason::StateCorrupt),
        ] {
            fs::write(state.file("count"), stored).unwrap();
            assert_eq!(state.load::<u32>("count").unwrap_err().reason, reason);
        }
    }
}
