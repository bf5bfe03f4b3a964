//! Reads the small files that say whom to contact, and as whom.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use plimsoll_core::{Failure, Reason, text};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub(crate) fn read(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let failed = |error: io::Error| {
        let reason = if error.kind() == io::ErrorKind::NotFound {
            Reason::FileNotFound
        } else {
            Reason::ReadFailed
        };
        Failure::cannot(reason, "read", path.display(), error)
    };
    let length = File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(failed)?;
    if length as u64 > MAX_FILE_BYTES {
        return Err(failed(io::Error::other(format!(
            "larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        ))));
    }
    text::decode(path, &bytes).map(str::to_owned)
}
