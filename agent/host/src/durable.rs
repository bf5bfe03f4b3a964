//! Replaces a file so that a kill or a power cut leaves the old one or the new one, whole.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::OFlag;

use crate::spot::Spot;

/// `fill` gets a file that only its owner can read; it writes the contents and may widen the mode.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    replace_at(&Spot::at(path), fill)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    Spot::at(path).sync_parent()
}

pub(crate) fn replace_at(
    spot: &Spot,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    replace_with(spot, |draft| {
        let mut file = draft.open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL)?;
        fill(&mut file)?;
        file.sync_all()
    })
}

/// `make` creates the replacement, of any kind, at the spot that it is given.
pub(crate) fn replace_with(
    spot: &Spot,
    make: impl FnOnce(&Spot) -> io::Result<()>,
) -> io::Result<()> {
    let draft = draft_of(spot);
    ignore_missing(draft.unlink())?;
    let replaced = make(&draft).and_then(|()| draft.rename(spot));
    if replaced.is_err() {
        let _ = draft.unlink();
    }
    replaced.and_then(|()| spot.sync_parent())
}

/// A file, a link or a whole tree, if it is there.
pub(crate) fn remove(spot: io::Result<Spot>) -> io::Result<()> {
    ignore_missing(spot.and_then(|spot| spot.remove_tree().and_then(|()| spot.sync_parent())))
}

/// Hidden, so that kubelet and systemd skip it, and always the same, so that the next write clears
/// what a crash left.
fn draft_of(spot: &Spot) -> Spot {
    let name = spot.name.file_name().unwrap_or_default().as_bytes();
    spot.beside(OsStr::from_bytes(
        &[b".", &name[..name.len().min(230)], b".plimsoll-new"].concat(),
    ))
}

fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
