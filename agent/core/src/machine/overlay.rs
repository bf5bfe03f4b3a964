//! A machine's files as they would be after some actions, so that a change can be checked before it
//! is made.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Action, Entry, FileKind, Files};
use crate::Failure;

/// Changes held in memory, over files that are only read. Modes and owners are not tracked.
pub struct Overlay<'a> {
    base: &'a dyn Files,
    /// Each path's kind and contents. `None` hides the base's file.
    changed: BTreeMap<PathBuf, Option<(FileKind, Vec<u8>)>>,
}

impl<'a> Overlay<'a> {
    /// With no changes yet.
    pub fn new(base: &'a dyn Files) -> Self {
        Self {
            base,
            changed: BTreeMap::new(),
        }
    }

    /// Over no files at all.
    pub fn empty() -> Self {
        Self::new(&NoFiles)
    }

    /// Gives the file that the path leads to these contents, or with `None` removes it.
    pub fn put(&mut self, path: &Path, contents: Option<&[u8]>) -> Result<(), Failure> {
        let path = self.resolve(path)?;
        let file = contents.map(|contents| (FileKind::File, contents.to_vec()));
        self.changed.insert(path, file);
        Ok(())
    }

    /// Takes on a write, a new directory, a link or a removal. Any other action is ignored.
    pub fn apply(&mut self, action: &Action) -> Result<(), Failure> {
        let (path, made) = match action {
            Action::Write { path, contents, .. } => {
                (path, Some((FileKind::File, contents.clone())))
            }
            Action::MakeDirectory { path, .. } => (path, Some((FileKind::Directory, Vec::new()))),
            Action::Link { path, target } => {
                (path, Some((FileKind::Link(target.clone()), Vec::new())))
            }
            Action::Remove { path } => (path, None),
            _ => return Ok(()),
        };

        // An action does not follow a link at the path's end.
        let parent = self.resolve(path.parent().unwrap_or(path))?;
        let name = path.file_name().unwrap_or_default();
        self.changed.insert(parent.join(name), made);
        Ok(())
    }
}

struct NoFiles;

impl Files for NoFiles {
    fn inspect(&self, _: &Path) -> Result<Option<Entry>, Failure> {
        Ok(None)
    }

    fn read(&self, _: &Path) -> Result<Option<Vec<u8>>, Failure> {
        Ok(None)
    }

    fn list(&self, _: &Path) -> Result<Vec<String>, Failure> {
        Ok(Vec::new())
    }
}

impl Files for Overlay<'_> {
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        match self.changed.get(path) {
            Some(Some((kind, _))) => Ok(Some(Entry {
                kind: kind.clone(),
                mode: 0o644,
                uid: 0,
                gid: 0,
            })),
            Some(None) => Ok(None),
            None => self.base.inspect(path),
        }
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        let path = self.resolve(path)?;

        match self.changed.get(&path) {
            Some(Some((_, contents))) => Ok(Some(contents.clone())),
            Some(None) => Ok(None),
            None => self.base.read(&path),
        }
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        let directory = self.resolve(directory)?;
        let mut names: BTreeSet<String> = self.base.list(&directory)?.into_iter().collect();

        for (path, made) in &self.changed {
            if path.parent() != Some(&directory) {
                continue;
            }

            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if made.is_some() {
                names.insert(name.into_owned());
            } else {
                names.remove(name.as_ref());
            }
        }
        Ok(names.into_iter().collect())
    }
}
