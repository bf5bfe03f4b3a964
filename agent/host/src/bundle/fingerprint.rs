//! One hash of an unpacked bundle, which shows whether it is still as it was signed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use plimsoll_core::digest::Algorithm;

/// Of every name, kind and content below the directory, and of which files are executable. It is
/// stored, so what goes into it may never change.
pub(super) fn of(directory: &Path) -> io::Result<String> {
    let mut hasher = Algorithm::Sha256.hasher();
    let mut buffer = vec![0; 32 << 10];

    let mut waiting = vec![PathBuf::new()];
    while let Some(name) = waiting.pop() {
        let path = directory.join(&name);
        let found = fs::symlink_metadata(&path)?;
        hasher.update(name.as_os_str().as_bytes());

        if found.is_dir() {
            hasher.update(b"\0directory\0");
            waiting.extend(sorted_children(&path, &name)?);
        } else if found.is_file() {
            let executable = found.permissions().mode() & 0o100;
            hasher.update(format!("\0file {executable} {}\0", found.len()).as_bytes());

            let mut file = File::open(&path)?;
            while let length @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..length]);
            }
        } else {
            hasher.update(b"\0other\0");
        }
    }
    Ok(hasher.hex())
}

/// What is in the directory at `path`, whose own name in the bundle is `name`.
fn sorted_children(path: &Path, name: &Path) -> io::Result<Vec<PathBuf>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(path)? {
        children.push(name.join(entry?.file_name()));
    }

    children.sort();
    Ok(children)
}
