//! Replaces a file so that a kill or a power cut leaves the old one or the new one, whole.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use nix::fcntl::OFlag;
use plimsoll_core::machine;

use crate::path_at::PathAt;

/// `fill` gets a file that only its owner can read; it writes the contents and may widen the mode.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    replace_at(&PathAt::unanchored(path), fill)
}

/// Makes a new or removed name survive a power cut.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    PathAt::unanchored(path).sync_parent()
}

/// As [`replace`].
pub(crate) fn replace_at(
    path: &PathAt,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    replace_with(path, |draft| {
        let mut file = draft.open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL)?;
        fill(&mut file)?;
        file.sync_all()
    })
}

/// `make` creates the replacement, of any kind, at the path that it is given.
pub(crate) fn replace_with(
    path: &PathAt,
    make: impl FnOnce(&PathAt) -> io::Result<()>,
) -> io::Result<()> {
    let draft = draft_of(path);
    ignore_missing(draft.unlink())?;

    if let Err(error) = make(&draft).and_then(|()| draft.rename(path)) {
        let _ = draft.unlink();
        return Err(error);
    }
    path.sync_parent()
}

/// A file, a link or a whole tree, if it is there. It takes the result of looking the path up,
/// since a missing parent is no fault either.
pub(crate) fn remove(located: io::Result<PathAt>) -> io::Result<()> {
    ignore_missing(located.and_then(|path| {
        path.remove_tree()?;
        path.sync_parent()
    }))
}

/// Where [`replace_with`] makes the path's replacement.
pub(crate) fn draft_of(path: &PathAt) -> PathAt {
    let draft = machine::draft_of(&path.name);
    path.sibling(draft.file_name().unwrap_or_default())
}

pub(crate) fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
