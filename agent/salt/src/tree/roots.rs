//! The files of a tree's roots. A link is followed only if it leads to one of the roots, and each
//! place that is handed out holds no link, so that one swapped in later cannot redirect a read.
//!
//! Roots overlay one another as in `find_file` of
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/fileserver/roots.py>

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::{Entry, FileKind, Machine};

use crate::error::{Error, Result, bail};
use crate::python::os_path;

const MAX_FILES: usize = 100_000;
const MAX_FOLDER_DEPTH: usize = 64;

/// Several directories, seen as one.
pub struct RootFiles {
    files: Rc<dyn Machine>,
    /// Absolute, and without links.
    pub directories: Vec<PathBuf>,
    /// Where each folder that has been looked for really is.
    folders: RefCell<HashMap<PathBuf, Option<PathBuf>>>,
}

impl RootFiles {
    /// Of two files with one name, that in the earlier directory is used.
    pub fn new(files: Rc<dyn Machine>, directories: Vec<PathBuf>) -> Self {
        Self {
            files,
            directories,
            folders: RefCell::default(),
        }
    }

    /// What a name in a real folder leads to, and where that is.
    fn follow(&self, place: PathBuf) -> Result<Option<(PathBuf, FileKind)>> {
        match self.files.inspect(&place)? {
            Some(Entry {
                kind: FileKind::Link(_),
                ..
            }) => {}
            found => return Ok(found.map(|found| (place, found.kind))),
        }

        let real = self.files.resolve(&place)?;
        let Some(found) = self.files.inspect(&real)? else {
            return Ok(None);
        };
        if !self.directories.iter().any(|top| real.starts_with(top)) {
            return Err(Error::unsupported(format!(
                "the link {} leads out of the tree; to allow it, give the directory that it leads to as another root",
                place.display()
            )));
        }
        Ok(Some((real, found.kind)))
    }

    /// Where a folder of the root `top` really is.
    fn folder(&self, top: &Path, relative: &Path) -> Result<Option<PathBuf>> {
        let mut written = top.to_owned();
        let mut real = top.to_owned();

        for name in relative.iter().filter(|name| *name != ".") {
            written.push(name);
            let known = self.folders.borrow().get(&written).cloned();
            let found = match known {
                Some(found) => found,
                None => self.remember_folder(&written, real.join(name))?,
            };
            let Some(found) = found else { return Ok(None) };
            real = found;
        }
        Ok(Some(real))
    }

    fn remember_folder(&self, written: &Path, place: PathBuf) -> Result<Option<PathBuf>> {
        let found = match self.follow(place)? {
            Some((real, FileKind::Directory)) => Some(real),
            _ => None,
        };
        self.folders
            .borrow_mut()
            .insert(written.to_owned(), found.clone());
        Ok(found)
    }

    /// Where a path of this kind is, in the first root that has it.
    pub fn locate(&self, path: &str, kind: &FileKind) -> Result<Option<PathBuf>> {
        let relative = path_in_root(path)?;
        for top in &self.directories {
            let Some(folder) = self.folder(top, relative.parent().unwrap_or(&relative))? else {
                continue;
            };
            match self.follow(folder.join(relative.file_name().unwrap_or_default()))? {
                Some((place, found)) if found == *kind => return Ok(Some(place)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Everything below a folder in any root, sorted, by its path from that folder.
    pub fn walk(&self, folder: &str, keeps_links: bool) -> Result<Vec<(String, FileKind)>> {
        let relative = path_in_root(folder)?;

        let mut found = Vec::new();
        for top in &self.directories {
            if let Some(folder) = self.folder(top, &relative)? {
                self.walk_into(&folder, "", keeps_links, &mut found)?;
            }
        }

        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.dedup_by(|a, b| a.0 == b.0);
        Ok(found)
    }

    fn walk_into(
        &self,
        folder: &Path,
        prefix: &str,
        keeps_links: bool,
        found: &mut Vec<(String, FileKind)>,
    ) -> Result<()> {
        if found.len() > MAX_FILES || prefix.matches('/').count() > MAX_FOLDER_DEPTH {
            bail!(
                "{} is past the limit of {MAX_FILES} files or {MAX_FOLDER_DEPTH} levels; look for a link that loops",
                folder.display()
            );
        }

        for name in self.files.list(folder)? {
            let place = folder.join(&name);
            let Some(Entry { kind, .. }) = self.files.inspect(&place)? else {
                continue;
            };
            let (place, kind) = match kind {
                FileKind::Link(_) if !keeps_links => match self.follow(place.clone()) {
                    // Listed, but not entered: whoever asks for it is refused.
                    Err(refusal) if refusal.is_unsupported() => (place, FileKind::File),
                    followed => followed?.unwrap_or((place, FileKind::Special)),
                },
                _ => (place, kind),
            };

            if kind != FileKind::Special {
                found.push((format!("{prefix}{name}"), kind.clone()));
            }
            if kind == FileKind::Directory {
                self.walk_into(&place, &format!("{prefix}{name}/"), keeps_links, found)?;
            }
        }
        Ok(())
    }
}

/// A path from the top of a root, which may not climb out of it.
fn path_in_root(path: &str) -> Result<PathBuf> {
    let relative = PathBuf::from(os_path::normalize(path.trim_start_matches('/')));
    if relative.starts_with("..") {
        bail!("`{path}` leads out of the tree");
    }
    Ok(relative)
}
