//! Reads a `source_hash`: a checksum itself, or a file of them.
//!
//! Copies `get_source_sum` and `extract_hash` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>

use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::{ContentSource, SourceReader};
use plimsoll_core::{Failure, Reason};

use super::RunResult;
use crate::python::os_path;

/// What a source must hash to.
pub struct Checksum {
    pub algorithm: Algorithm,
    /// In lower case.
    pub hex: String,
}

impl Checksum {
    /// The length tells the algorithm.
    fn from_hex(hex: &str) -> Option<Self> {
        Some(Self {
            algorithm: Algorithm::from_hex_length(hex)?,
            hex: hex.to_lowercase(),
        })
    }

    /// From `HEX` or `sha256=HEX`. `None` if it is neither, or the two halves disagree.
    pub fn parse(text: &str) -> RunResult<Option<Self>> {
        let Some((name, hex)) = text.split_once('=') else {
            return Ok(Self::from_hex(text));
        };

        let named = Algorithm::named(name.trim())?;
        Ok(Self::from_hex(hex.trim()).filter(|checksum| checksum.algorithm == named))
    }

    /// The checksum on the line of the first name that has one, or else the first in the file.
    pub fn find_in(listing: &str, names: &[Option<&str>]) -> Option<Self> {
        for name in names.iter().flatten() {
            let mut lines = listing.lines().filter(|line| mentions(line, name));
            if let Some(checksum) = lines.find_map(Self::on_line) {
                return Some(checksum);
            }
        }
        listing.lines().find_map(Self::on_line)
    }

    fn on_line(line: &str) -> Option<Self> {
        line.split(|c: char| !c.is_ascii_alphanumeric())
            .find_map(Self::from_hex)
    }

    /// Whether the file exists and has this checksum.
    pub fn matches(&self, sources: &dyn SourceReader, file: &ContentSource) -> RunResult<bool> {
        Ok(sources.size(file)?.is_some() && sources.digest(file, self.algorithm)? == self.hex)
    }

    /// Fails unless `found`, the digest of the source called `name`, is this checksum.
    pub fn verify(&self, name: &str, found: &str) -> RunResult<()> {
        if self.hex == found {
            return Ok(());
        }
        let cause = format!("its sum is {found}, but `source_hash` says {}", self.hex);
        Err(Failure::cannot(Reason::HashMismatch, "trust", name, cause))
    }
}

/// For the lines of both `sha256sum` (`HEX *name`) and BSD (`SHA256 (name) = HEX`).
fn mentions(line: &str, name: &str) -> bool {
    line.split(|c: char| c.is_whitespace() || "*()".contains(c))
        .any(|word| word == name || os_path::basename(word) == name)
}
