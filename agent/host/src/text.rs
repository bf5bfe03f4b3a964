//! Reads a small text file that someone else wrote.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

pub use plimsoll_core::text::MAX_TEXT_BYTES;
use plimsoll_core::{Failure, Reason};

/// The file's text without a byte order mark, or `None` if there is no such file.
pub fn read_if_present(path: &Path) -> Result<Option<String>, Failure> {
    let bytes = match File::open(path).and_then(read_bounded) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(read_failure(path, error)),
    };

    let text = plimsoll_core::text::decode(path, &bytes)?;
    Ok(Some(text.to_owned()))
}

/// As [`read_if_present`], for a file that must be there.
pub fn read(path: &Path) -> Result<String, Failure> {
    read_if_present(path)?.ok_or_else(|| {
        Failure::cannot(Reason::FileNotFound, "read", path.display(), "no such file")
    })
}

/// The whole file, unless it is larger than [`MAX_TEXT_BYTES`].
pub(crate) fn read_bounded(file: File) -> io::Result<Vec<u8>> {
    // Room for most files, which would otherwise be read in pieces of 32, 64, 128 bytes.
    let mut bytes = Vec::with_capacity(8 << 10);
    file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;

    if bytes.len() as u64 > MAX_TEXT_BYTES {
        let cause = format!("larger than the limit of {} MiB", MAX_TEXT_BYTES >> 20);
        return Err(io::Error::other(cause));
    }
    Ok(bytes)
}

pub(crate) fn read_failure(path: &Path, error: io::Error) -> Failure {
    Failure::cannot(Reason::ReadFailed, "read", path.display(), error)
}
