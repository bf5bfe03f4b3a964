//! Reads tar and zip archives, told apart by their first bytes, within limits on what they expand
//! to.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use plimsoll_core::machine::{ArchiveMember, Attributes};
use tar::EntryType;

/// How much an archive holds, or may hold.
#[derive(Clone, Copy, Default)]
struct Totals {
    members: usize,
    name_bytes: usize,
    bytes: u64,
}

const LIMITS: Totals = Totals {
    members: 1_000_000,
    name_bytes: 128 << 20,
    bytes: 64 << 30,
};
/// Of the headers before one member, which the tar reader holds in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_XZ_MEMORY_KIB: u32 = 256 << 10;
const MAX_LINK_TARGET_BYTES: u64 = 4096;

pub(super) enum MemberKind {
    File,
    Directory,
    Link(PathBuf),
    HardLink(PathBuf),
}

/// A member that the walk has reached, with its contents still to be read.
pub(super) struct OpenMember<'a> {
    pub path: PathBuf,
    pub kind: MemberKind,
    pub attributes: Attributes,
    pub is_zipped: bool,
    /// In seconds since 1970.
    pub modified: Option<u64>,
    size: u64,
    pub contents: &'a mut dyn Read,
}

type Visitor<'a> = &'a mut dyn FnMut(OpenMember<'_>) -> io::Result<()>;

/// Each member as a letter for its kind, its path and a NUL: a form that can be cached.
pub(super) fn list(file: &File, strip: usize) -> io::Result<String> {
    let mut listing = String::new();
    walk(file, strip, &mut |member| {
        let letter = match member.kind {
            MemberKind::Directory if member.path.file_name().is_none() => return Ok(()),
            MemberKind::Directory => 'd',
            MemberKind::Link(_) => 'l',
            MemberKind::File | MemberKind::HardLink(_) => 'f',
        };
        listing += &format!("{letter}{}\0", member.path.display());
        Ok(())
    })?;

    Ok(listing)
}

/// Reads what [`list`] wrote.
pub(super) fn parse_listing(listing: &str) -> Vec<ArchiveMember> {
    listing
        .split_terminator('\0')
        .filter_map(|member| member.split_at_checked(1))
        .map(|(letter, path)| ArchiveMember {
            path: path.trim_start_matches("./").into(),
            is_directory: letter == "d",
            is_link: letter == "l",
            is_dotted: path.starts_with("./"),
        })
        .collect()
}

/// Visits each member, with its path made relative and less `strip` leading directories.
pub(super) fn walk(file: &File, strip: usize, visit: Visitor<'_>) -> io::Result<()> {
    walk_within(LIMITS, file, strip, visit)
}

fn walk_within(limits: Totals, file: &File, strip: usize, visit: Visitor<'_>) -> io::Result<()> {
    let mut seen = Totals::default();

    walk_any_format(file, &mut |member| {
        seen.add(&member, limits)?;
        match stripped(member, strip)? {
            Some(member) => visit(member),
            None => Ok(()),
        }
    })
}

impl Totals {
    fn add(&mut self, member: &OpenMember<'_>, limits: Self) -> io::Result<()> {
        self.members += 1;
        self.name_bytes += member.path.as_os_str().len();
        self.bytes = self.bytes.saturating_add(member.size);

        if self.members > limits.members || self.name_bytes > limits.name_bytes {
            return Err(io::Error::other(format!(
                "it is past the limit of {} members, or {} MiB of their names",
                limits.members,
                limits.name_bytes >> 20
            )));
        }
        if self.bytes > limits.bytes {
            let cause = format!("it expands past the limit of {} GiB", limits.bytes >> 30);
            return Err(io::Error::other(cause));
        }
        Ok(())
    }
}

/// `None` if nothing is left of its path.
fn stripped(mut member: OpenMember<'_>, strip: usize) -> io::Result<Option<OpenMember<'_>>> {
    if let MemberKind::HardLink(original) = &mut member.kind {
        *original = relative(original, strip)?;
    }
    member.path = relative(&member.path, strip)?;

    let is_destination =
        matches!(member.kind, MemberKind::Directory) && member.path == Path::new(".");
    let is_left = is_destination || member.path.file_name().is_some();
    Ok(is_left.then_some(member))
}

/// `tar --strip-components` counts a leading `.` as one.
fn relative(path: &Path, strip: usize) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        let cause = format!("the member {} leads out of the destination", path.display());
        return Err(io::Error::other(cause));
    }

    let parts = path.components().filter(|part| *part != Component::RootDir);
    Ok(parts.skip(strip).collect())
}

fn walk_any_format(file: &File, visit: Visitor<'_>) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let tar: Box<dyn Read> = match reader.fill_buf()? {
        [b'P', b'K', 3 | 5, ..] => return walk_zip(reader, visit),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(reader))
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new_mem_limit(
            reader,
            true,
            MAX_XZ_MEMORY_KIB,
        )),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            let cause = "zstd is not supported; use gzip, bzip2 or xz";
            return Err(io::Error::other(cause));
        }
        _ => Box::new(reader),
    };

    walk_tar(tar, visit).map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory => io::Error::other(format!(
            "unpacking it needs more than the limit of {} MiB",
            MAX_XZ_MEMORY_KIB >> 10
        )),
        _ => error,
    })
}

/// Fails once it has given as many bytes as are left.
struct LimitedReader<'a> {
    stream: Box<dyn Read + 'a>,
    left: &'a Cell<u64>,
}

impl Read for LimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;

        let Some(left) = self.left.get().checked_sub(length as u64) else {
            let cause = format!(
                "its headers or padding are past the limit of {} MiB",
                MAX_HEADER_BYTES >> 20
            );
            return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
        };
        self.left.set(left);
        Ok(length)
    }
}

fn walk_tar(stream: Box<dyn Read + '_>, visit: Visitor<'_>) -> io::Result<()> {
    let left = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(LimitedReader {
        stream,
        left: &left,
    });

    for entry in archive.entries()? {
        let mut entry = entry.map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge | ErrorKind::OutOfMemory => error,
            _ => io::Error::other("it is not a tar or zip archive, or is damaged"),
        })?;
        let Some(kind) = tar_member_kind(&entry)? else {
            continue;
        };

        left.set(entry.size());
        visit(OpenMember {
            kind,
            attributes: tar_attributes(entry.header())?,
            path: entry.path()?.into_owned(),
            is_zipped: false,
            modified: entry.header().mtime().ok(),
            size: entry.size(),
            contents: &mut entry,
        })?;

        // What the visitor left unread must not count as the next member's headers.
        io::copy(&mut entry, &mut io::sink())?;
        left.set(MAX_HEADER_BYTES);
    }

    // The checksum of a compressed stream is at its very end.
    left.set(LIMITS.bytes);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// `None` for an entry that is no member.
fn tar_member_kind(entry: &tar::Entry<'_, LimitedReader<'_>>) -> io::Result<Option<MemberKind>> {
    let target = entry.link_name()?.unwrap_or_default().into_owned();

    let kind = match entry.header().entry_type() {
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => MemberKind::File,
        EntryType::Directory => MemberKind::Directory,
        EntryType::Symlink => MemberKind::Link(target),
        EntryType::Link => MemberKind::HardLink(target),
        EntryType::XGlobalHeader => return Ok(None),
        _ => {
            let path = entry.path()?;
            let cause = format!("the member {} is a device or a pipe", path.display());
            return Err(io::Error::other(cause));
        }
    };
    Ok(Some(kind))
}

/// Some packers leave the owner's fields blank.
fn tar_attributes(header: &tar::Header) -> io::Result<Attributes> {
    Ok(Attributes {
        mode: Some(header.mode()? & 0o7777),
        uid: header.uid().ok().and_then(|id| id.try_into().ok()),
        gid: header.gid().ok().and_then(|id| id.try_into().ok()),
    })
}

fn walk_zip(reader: BufReader<&File>, visit: Visitor<'_>) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(reader)?;

    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let kind = if entry.is_symlink() {
            let target = io::read_to_string((&mut entry).take(MAX_LINK_TARGET_BYTES))?;
            MemberKind::Link(target.into())
        } else if entry.is_dir() {
            MemberKind::Directory
        } else {
            MemberKind::File
        };

        let mode = entry.unix_mode().map(|mode| mode & 0o777);
        let attributes = Attributes {
            mode: mode.filter(|mode| *mode != 0),
            ..Attributes::default()
        };
        let path = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let size = entry.size();

        visit(OpenMember {
            path: path.into(),
            kind,
            attributes,
            is_zipped: true,
            modified: None,
            size,
            // One more than it declares, so that the end and its checksum are reached.
            contents: &mut entry.take(size.saturating_add(1)),
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use super::*;

    /// Walks a tar that has a file of three bytes under each name.
    fn walk_files(limits: Totals, names: &[&str]) -> io::Result<()> {
        let mut tar = tar::Builder::new(tempfile::tempfile().unwrap());
        for name in names {
            let mut header = tar::Header::new_gnu();
            header.set_size(3);
            header.set_mode(0o644);
            tar.append_data(&mut header, name, &b"abc"[..]).unwrap();
        }

        let mut file = tar.into_inner().unwrap();
        file.rewind().unwrap();
        walk_within(limits, &file, 0, &mut |_| Ok(()))
    }

    #[test]
    fn an_archive_may_reach_every_limit() {
        let limits = Totals {
            members: 2,
            name_bytes: 2,
            bytes: 6,
        };

        assert!(walk_files(limits, &["a", "b"]).is_ok());
    }

    #[test]
    fn each_limit_is_named_once_it_is_passed() {
        let few_members = Totals {
            members: 2,
            ..LIMITS
        };
        let short_names = Totals {
            name_bytes: 2,
            ..LIMITS
        };
        let few_bytes = Totals { bytes: 6, ..LIMITS };

        for (limits, expected) in [
            (few_members, "limit of 2 members"),
            (short_names, "of their names"),
            (few_bytes, "expands past the limit"),
        ] {
            let error = walk_files(limits, &["a", "b", "c"]).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }

        let error = walk_files(LIMITS, &[&"a".repeat(2 << 20)]).unwrap_err();
        let expected = "headers or padding are past the limit";
        assert!(error.to_string().contains(expected), "{error}");
    }
}
