//! A machine's files as they would be after some actions, so that a change can be checked before it is made.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Action, Entry, Files, Kind};
use crate::Failure;

pub struct Overlay<'a> {
    base: &'a dyn Files,
    /// `None` hides the base's file.
    changed: BTreeMap<PathBuf, Option<(Kind, Vec<u8>)>>,
}

impl<'a> Overlay<'a> {
    pub fn new(base: &'a dyn Files) -> Self {
        Self {
            base,
            changed: BTreeMap::new(),
        }
    }

    pub fn put(&mut self, path: &Path, contents: Option<&[u8]>) -> Result<(), Failure> {
        let path = self.resolve(path)?;
        self.changed.insert(
            path,
            contents.map(|contents| (Kind::File, contents.to_vec())),
        );
        Ok(())
    }

    pub fn apply(&mut self, action: &Action) -> Result<(), Failure> {
        let (path, made) = match action {
            Action::Write { path, contents, .. } => (path, Some((Kind::File, contents.clone()))),
            Action::MakeDirectory { path, .. } => (path, Some((Kind::Directory, Vec::new()))),
            Action::Link { path, target } => (path, Some((Kind::Link(target.clone()), Vec::new()))),
            Action::Remove { path } => (path, None),
            _ => return Ok(()),
        };
        let parent = self.resolve(path.parent().unwrap_or(path))?;
        self.changed
            .insert(parent.join(path.file_name().unwrap_or_default()), made);
        Ok(())
    }
}

impl Files for Overlay<'_> {
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        match self.changed.get(path) {
            Some(made) => Ok(made.as_ref().map(|(kind, _)| Entry {
                kind: kind.clone(),
                mode: 0o644,
                uid: 0,
                gid: 0,
            })),
            None => self.base.inspect(path),
        }
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        let path = self.resolve(path)?;
        match self.changed.get(&path) {
            Some(made) => Ok(made.as_ref().map(|(_, contents)| contents.clone())),
            None => self.base.read(&path),
        }
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        let directory = self.resolve(directory)?;
        let mut names: BTreeSet<String> = self.base.list(&directory)?.into_iter().collect();
        for (path, made) in self
            .changed
            .iter()
            .filter(|(path, _)| path.parent() == Some(&directory))
        {
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            if made.is_some() {
                names.insert(name);
            } else {
                names.remove(&name);
            }
        }
        Ok(names.into_iter().collect())
    }
}
