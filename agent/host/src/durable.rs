//! Replaces a file so that a kill or a power cut leaves the old one or the new one, whole.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// `fill` gets a file that only its owner can read; it writes the contents and may widen the mode.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    replace_with(path, |draft| {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft)?;
        fill(&mut file)?;
        file.sync_all()
    })
}

/// `make` creates the replacement, of any kind, at the path that it is given.
pub fn replace_with(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = draft_of(path);
    ignore_missing(fs::remove_file(&draft))?;
    let replaced = make(&draft).and_then(|()| fs::rename(&draft, path));
    if replaced.is_err() {
        let _ = fs::remove_file(&draft);
    }
    replaced.and_then(|()| sync_parent(path))
}

pub fn remove(path: &Path) -> io::Result<()> {
    ignore_missing(fs::remove_file(path).and_then(|()| sync_parent(path)))
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

/// Hidden, so that kubelet and systemd skip it, and always the same, so that the next write clears
/// what a crash left.
fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let draft = [b".", &name[..name.len().min(230)], b".plimsoll-new"].concat();
    path.with_file_name(OsString::from_vec(draft))
}

fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
