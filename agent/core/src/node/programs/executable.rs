//! What the first bytes of a file say of it. The offsets are those of `Elf64_Ehdr`:
//! <https://man7.org/linux/man-pages/man5/elf.5.html>.

use std::path::Path;

use crate::Failure;
use crate::machine::{ContentSource, Machine};

const HEADER_BYTES: usize = 64;

/// The kind of a file, as far as running it goes.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum FileType {
    Elf {
        /// As `uname -m` spells it.
        architecture: &'static str,
        /// Its table of sections would end past the end of the file.
        is_cut_short: bool,
    },
    Script,
    Other,
}

impl FileType {
    /// `Other` for what is missing, or is no regular file.
    pub fn of(machine: &dyn Machine, source: &ContentSource) -> Result<Self, Failure> {
        let sources = machine.sources()?;
        let Some(size) = sources.size(source)? else {
            return Ok(Self::Other);
        };
        Ok(Self::from_header(
            &sources.head(source, HEADER_BYTES)?,
            size,
        ))
    }

    fn from_header(header: &[u8], size: u64) -> Self {
        if header.starts_with(b"#!") {
            return Self::Script;
        }
        if !header.starts_with(b"\x7fELF") {
            return Self::Other;
        }

        let architecture = match little_endian(header, 18, 2) {
            62 => "x86_64",
            183 => "aarch64",
            _ => "another architecture",
        };
        let sections = little_endian(header, 58, 2) * little_endian(header, 60, 2);
        let end = little_endian(header, 40, 8).saturating_add(sections);
        Self::Elf {
            architecture,
            is_cut_short: sections > 0 && end > size,
        }
    }
}

/// Zero if the field lies past the end.
fn little_endian(header: &[u8], offset: usize, length: usize) -> u64 {
    let field = header.get(offset..offset + length).unwrap_or_default();
    let bytes = field.iter().rev();
    bytes.fold(0, |value, byte| (value << 8) | u64::from(*byte))
}

/// What the executable at this path is built for. `None` for a script, and for what is missing.
pub(in crate::node) fn architecture_of(
    machine: &dyn Machine,
    path: &Path,
) -> Result<Option<&'static str>, Failure> {
    let source = ContentSource::Inside(path.to_owned());
    Ok(match FileType::of(machine, &source)? {
        FileType::Elf { architecture, .. } => Some(architecture),
        FileType::Script | FileType::Other => None,
    })
}
