//! Reads the small files that say whom to contact, and as whom.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use plimsoll_core::{Failure, Reason, text};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// The file's text. Only a file that does not exist fails with [`Reason::FileNotFound`].
pub(crate) fn read(path: &Path) -> Result<String, Failure> {
    let bytes = read_within_limit(path).map_err(|error| {
        let reason = match error.kind() {
            io::ErrorKind::NotFound => Reason::FileNotFound,
            _ => Reason::ReadFailed,
        };
        Failure::cannot(reason, "read", path.display(), error)
    })?;

    text::decode(path, &bytes).map(str::to_owned)
}

fn read_within_limit(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_FILE_BYTES + 1);
    file.read_to_end(&mut bytes)?;

    if bytes.len() as u64 > MAX_FILE_BYTES {
        let problem = format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(io::Error::other(problem));
    }
    Ok(bytes)
}
