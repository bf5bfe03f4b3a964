//! Reads tar and zip archives, told apart by their first bytes, within limits on what they expand to.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use plimsoll_core::machine::{Attributes, Member};

#[derive(Clone, Copy)]
struct Limits {
    members: usize,
    name_bytes: usize,
    bytes: u64,
}

const LIMITS: Limits = Limits {
    members: 1_000_000,
    name_bytes: 128 << 20,
    bytes: 64 << 30,
};
/// Of the headers before one member, which the tar reader holds in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_XZ_MEMORY_KIB: u32 = 256 << 10;

pub(super) enum Shape {
    File,
    Directory,
    Link(PathBuf),
    HardLink(PathBuf),
}

pub(super) struct Item<'a> {
    pub path: PathBuf,
    pub shape: Shape,
    pub attributes: Attributes,
    pub is_zipped: bool,
    pub modified: Option<u64>,
    size: u64,
    pub contents: &'a mut dyn Read,
}

type Visit<'a> = &'a mut dyn FnMut(Item<'_>) -> io::Result<()>;

/// Each member as a letter for its kind, its path and a NUL: a form that can be remembered.
pub(super) fn list(file: &File, strip: usize) -> io::Result<String> {
    let mut listing = String::new();
    walk(file, strip, &mut |item| {
        let letter = match item.shape {
            Shape::Directory if item.path.file_name().is_none() => return Ok(()),
            Shape::Directory => 'd',
            Shape::Link(_) => 'l',
            Shape::File | Shape::HardLink(_) => 'f',
        };
        listing += &format!("{letter}{}\0", item.path.display());
        Ok(())
    })?;
    Ok(listing)
}

pub(super) fn parse_listing(listing: &str) -> Vec<Member> {
    let members = listing
        .split_terminator('\0')
        .filter_map(|member| member.split_at_checked(1));
    members
        .map(|(kind, path)| Member {
            path: path.trim_start_matches("./").into(),
            is_directory: kind == "d",
            is_link: kind == "l",
            is_dotted: path.starts_with("./"),
        })
        .collect()
}

pub(super) fn walk(file: &File, strip: usize, visit: Visit<'_>) -> io::Result<()> {
    walk_within(LIMITS, file, strip, visit)
}

fn walk_within(limits: Limits, file: &File, strip: usize, visit: Visit<'_>) -> io::Result<()> {
    let (mut members, mut name_bytes, mut bytes) = (0, 0, 0_u64);
    let mut checked = |item: Item<'_>| {
        members += 1;
        name_bytes += item.path.as_os_str().len();
        bytes = bytes.saturating_add(item.size);
        if members > limits.members || name_bytes > limits.name_bytes {
            let limit = format!(
                "{} members, or {} MiB of their names",
                limits.members,
                limits.name_bytes >> 20
            );
            return Err(io::Error::other(format!("it is past the limit of {limit}")));
        }
        if bytes > limits.bytes {
            return Err(io::Error::other(format!(
                "it expands past the limit of {} GiB",
                limits.bytes >> 30
            )));
        }
        let shape = match item.shape {
            Shape::HardLink(original) => Shape::HardLink(relative(&original, strip)?),
            other => other,
        };
        let path = relative(&item.path, strip)?;
        let is_destination = matches!(shape, Shape::Directory) && path == Path::new(".");
        if path.file_name().is_none() && !is_destination {
            Ok(())
        } else {
            visit(Item {
                path,
                shape,
                ..item
            })
        }
    };
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let stream: Box<dyn Read> = match reader.fill_buf()? {
        [b'P', b'K', 3 | 5, ..] => return walk_zip(reader, &mut checked),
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
            return Err(io::Error::other(
                "zstd is not supported; use gzip, bzip2 or xz",
            ));
        }
        _ => Box::new(reader),
    };
    walk_tar(stream, &mut checked).map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory => io::Error::other(format!(
            "unpacking it needs more than the limit of {} MiB",
            MAX_XZ_MEMORY_KIB >> 10
        )),
        _ => error,
    })
}

/// `tar --strip-components` counts a leading `.` as one.
fn relative(path: &Path, strip: usize) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other(format!(
            "the member {} leads out of the destination",
            path.display()
        )));
    }
    let parts = path
        .components()
        .filter(|part| *part != Component::RootDir)
        .skip(strip);
    Ok(parts.collect())
}

/// Fails once it has given as many bytes as are left.
struct Metered<'a> {
    stream: Box<dyn Read + 'a>,
    left: &'a Cell<u64>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        let cause = || {
            format!(
                "its headers or padding are past the limit of {} MiB",
                MAX_HEADER_BYTES >> 20
            )
        };
        let left = self.left.get().checked_sub(length as u64);
        self.left
            .set(left.ok_or_else(|| io::Error::new(io::ErrorKind::FileTooLarge, cause()))?);
        Ok(length)
    }
}

fn walk_tar(stream: Box<dyn Read + '_>, visit: Visit<'_>) -> io::Result<()> {
    let left = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Metered {
        stream,
        left: &left,
    });
    for entry in archive.entries()? {
        let mut entry = entry.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge | io::ErrorKind::OutOfMemory => error,
            _ => io::Error::other("it is not a tar or zip archive, or is damaged"),
        })?;
        let (header, target) = (
            entry.header(),
            entry.link_name()?.unwrap_or_default().into_owned(),
        );
        let shape = match header.entry_type() {
            tar::EntryType::Regular | tar::EntryType::Continuous | tar::EntryType::GNUSparse => {
                Shape::File
            }
            tar::EntryType::Directory => Shape::Directory,
            tar::EntryType::Symlink => Shape::Link(target),
            tar::EntryType::Link => Shape::HardLink(target),
            tar::EntryType::XGlobalHeader => continue,
            _ => {
                return Err(io::Error::other(format!(
                    "the member {} is a device or a pipe",
                    entry.path()?.display()
                )));
            }
        };
        let id = |id: io::Result<u64>| id.ok()?.try_into().ok();
        let attributes = Attributes {
            mode: Some(header.mode()? & 0o7777),
            uid: id(header.uid()),
            gid: id(header.gid()),
        };
        let (path, modified) = (entry.path()?.into_owned(), header.mtime().ok());
        let size = entry.size();
        left.set(size);
        visit(Item {
            path,
            shape,
            attributes,
            is_zipped: false,
            modified,
            size,
            contents: &mut entry,
        })?;
        io::copy(&mut entry, &mut io::sink())?;
        left.set(MAX_HEADER_BYTES);
    }
    left.set(LIMITS.bytes);
    // The checksum of a compressed stream is at its very end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

fn walk_zip(reader: BufReader<&File>, visit: Visit<'_>) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(reader)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let shape = if entry.is_symlink() {
            Shape::Link(io::read_to_string((&mut entry).take(4096))?.into())
        } else if entry.is_dir() {
            Shape::Directory
        } else {
            Shape::File
        };
        let mode = entry
            .unix_mode()
            .map(|mode| mode & 0o777)
            .filter(|mode| *mode != 0);
        let path = String::from_utf8_lossy(entry.name_raw())
            .into_owned()
            .into();
        let size = entry.size();
        visit(Item {
            path,
            shape,
            is_zipped: true,
            size,
            attributes: Attributes {
                mode,
                ..Attributes::default()
            },
            modified: None,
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

    fn complaint(limits: Limits, names: &[&str]) -> String {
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
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn each_limit_is_named_once_it_is_passed() {
        let (limits, names) = (
            Limits {
                members: 2,
                name_bytes: 2,
                bytes: 6,
            },
            ["a", "b", "c"],
        );
        assert_eq!(complaint(limits, &names[..2]), "");
        assert!(
            complaint(
                Limits {
                    members: 2,
                    ..LIMITS
                },
                &names
            )
            .contains("limit of 2 members")
        );
        assert!(
            complaint(
                Limits {
                    name_bytes: 2,
                    ..LIMITS
                },
                &names
            )
            .contains("of their names")
        );
        assert!(
            complaint(Limits { bytes: 6, ..LIMITS }, &names).contains("expands past the limit")
        );
        assert!(
            complaint(LIMITS, &[&"a".repeat(2 << 20)])
                .contains("headers or padding are past the limit")
        );
    }
}
