//! Reads a small text file that someone else wrote.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use plimsoll_core::{Failure, Reason};

pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// The file's text without a byte order mark, or `None` if there is no such file.
pub fn read_if_present(path: &Path) -> Result<Option<String>, Failure> {
    let failed = |cause: &dyn std::fmt::Display| {
        Failure::cannot(Reason::ReadFailed, "read", path.display(), cause)
    };
    let bytes = match File::open(path).and_then(read_bounded) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(failed(&error)),
    };
    plimsoll_core::text::decode(path, &bytes).map(|text| Some(text.to_owned()))
}

pub fn read(path: &Path) -> Result<String, Failure> {
    read_if_present(path)?.ok_or_else(|| {
        Failure::cannot(Reason::FileNotFound, "read", path.display(), "no such file")
    })
}

pub(crate) fn read_bounded(file: File) -> io::Result<Vec<u8>> {
    // Room for most files, which would otherwise be read in pieces of 32, 64, 128 bytes.
    let mut bytes = Vec::with_capacity(8 << 10);
    if file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_TEXT_BYTES {
        return Err(io::Error::other(format!(
            "larger than the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        )));
    }
    Ok(bytes)
}
