//! Lists and unpacks tar and zip archives, told apart by their first bytes.
//!
//! Each file is replaced atomically, so a running binary can be upgraded and a crash leaves no half
//! of one. No member is written outside the destination, by `..` or through a link.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use plimsoll_core::Failure;
use plimsoll_core::machine::{Archive, Attributes, Kind, Member};

use super::files::Root;

const MAX_MEMBERS: usize = 1_000_000;

enum Shape {
    File,
    Directory,
    Link(PathBuf),
    HardLink(PathBuf),
}

struct Item<'a> {
    path: PathBuf,
    shape: Shape,
    attributes: Attributes,
    modified: Option<u64>,
    contents: &'a mut dyn Read,
}

type Visit<'a> = &'a mut dyn FnMut(Item<'_>) -> io::Result<()>;

/// Each member as a letter for its kind, its path and a NUL: a form that can be remembered.
pub(super) fn list(file: &File, strip: usize) -> io::Result<String> {
    let mut listing = String::new();
    walk(file, strip, &mut |item| {
        let letter = match item.shape {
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
    let members = listing.split_terminator('\0').filter_map(|member| member.split_at_checked(1));
    members
        .map(|(kind, path)| Member {
            path: path.trim_start_matches("./").into(),
            is_directory: kind == "d",
            is_link: kind == "l",
            is_dotted: path.starts_with("./"),
        })
        .collect()
}

pub(super) fn extract(root: &Root, file: &File, archive: &Archive, into: &Path) -> Result<(), Failure> {
    let into = root.resolve(into)?;
    let keep_owners = archive.keep_owners && nix::unistd::geteuid().is_root();
    let mut directories = Vec::new();
    let walked = walk(file, archive.strip, &mut |mut item| {
        if !keep_owners {
            item.attributes = Attributes { uid: None, gid: None, ..item.attributes };
        }
        if matches!(item.shape, Shape::Directory) {
            directories.push((into.join(&item.path).components().collect::<PathBuf>(), item.attributes));
        }
        place(root, &into, item).map_err(io::Error::other)
    });
    walked.map_err(|error| Failure::cannot("ExtractFailed", "extract into", into.display(), error))?;
    // Last, because a directory's own mode may forbid writing in it.
    directories.iter().rev().try_for_each(|(path, attributes)| root.set_attributes(path, *attributes))
}

fn place(root: &Root, into: &Path, item: Item<'_>) -> Result<(), Failure> {
    let contained = |path: &Path| {
        let escapes =
            || Failure::new("UnsafeArchive", format!("a link leads {} out of the destination", item.path.display()));
        Some(root.resolve(&into.join(path))?).filter(|resolved| resolved.starts_with(into)).ok_or_else(escapes)
    };
    let parent = contained(item.path.parent().unwrap_or(Path::new("")))?;
    let path = parent.join(item.path.file_name().unwrap_or_default());
    let deepest = if matches!(item.shape, Shape::Directory) { &path } else { &parent };
    let missing = deepest.ancestors().take_while(|folder| matches!(root.inspect(folder), Ok(None))).collect::<Vec<_>>();
    missing.iter().rev().try_for_each(|folder| root.make_directory(folder, Attributes::default()))?;
    match &item.shape {
        Shape::Directory if root.inspect(&root.resolve(&path)?)?.is_some_and(|found| found.kind == Kind::Directory) => {
            Ok(())
        }
        Shape::Directory => Err(Failure::cannot("WrongFileType", "create", path.display(), "something else is there")),
        Shape::Link(target) => root.link(&path, target),
        Shape::HardLink(original) => root.hard_link(&path, &contained(original)?),
        Shape::File => root.write_with(&path, item.attributes, &mut |file| {
            io::copy(item.contents, file)?;
            let modified = item.modified.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
            modified.map_or(Ok(()), |time| file.set_modified(time))
        }),
    }
}

fn walk(file: &File, strip: usize, visit: Visit<'_>) -> io::Result<()> {
    let mut count = 0;
    let mut checked = |item: Item<'_>| {
        count += 1;
        if count > MAX_MEMBERS {
            return Err(io::Error::other(format!("more than the limit of {MAX_MEMBERS} members")));
        }
        let shape = match item.shape {
            Shape::HardLink(original) => Shape::HardLink(relative(&original, strip)?),
            other => other,
        };
        let path = relative(&item.path, strip)?;
        if path.file_name().is_none() { Ok(()) } else { visit(Item { path, shape, ..item }) }
    };
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let stream: Box<dyn Read> = match reader.fill_buf()? {
        [b'P', b'K', 3 | 5, ..] => return walk_zip(reader, &mut checked),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(reader)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(reader, true)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return Err(io::Error::other("zstd is not supported; use gzip, bzip2 or xz")),
        _ => Box::new(reader),
    };
    walk_tar(stream, &mut checked)
}

/// `tar --strip-components` counts a leading `.` as one.
fn relative(path: &Path, strip: usize) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other(format!("the member {} leads out of the destination", path.display())));
    }
    let parts = path.components().filter(|part| *part != Component::RootDir).skip(strip);
    Ok(parts.collect())
}

fn walk_tar(stream: Box<dyn Read + '_>, visit: Visit<'_>) -> io::Result<()> {
    let mut archive = tar::Archive::new(stream);
    for entry in archive.entries()? {
        let mut entry = entry.map_err(|_| io::Error::other("it is not a tar or zip archive, or is damaged"))?;
        let (header, target) = (entry.header(), entry.link_name()?.unwrap_or_default().into_owned());
        let shape = match header.entry_type() {
            tar::EntryType::Regular | tar::EntryType::Continuous | tar::EntryType::GNUSparse => Shape::File,
            tar::EntryType::Directory => Shape::Directory,
            tar::EntryType::Symlink => Shape::Link(target),
            tar::EntryType::Link => Shape::HardLink(target),
            tar::EntryType::XGlobalHeader => continue,
            _ => return Err(io::Error::other(format!("the member {} is a device or a pipe", entry.path()?.display()))),
        };
        let id = |id: io::Result<u64>| id.ok()?.try_into().ok();
        let attributes =
            Attributes { mode: Some(header.mode()? & 0o7777), uid: id(header.uid()), gid: id(header.gid()) };
        let (path, modified) = (entry.path()?.into_owned(), header.mtime().ok());
        visit(Item { path, shape, attributes, modified, contents: &mut entry })?;
    }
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
        let mode = entry.unix_mode().map(|mode| mode & 0o777).filter(|mode| *mode != 0);
        let path = String::from_utf8_lossy(entry.name_raw()).into_owned().into();
        visit(Item {
            path,
            shape,
            attributes: Attributes { mode, ..Attributes::default() },
            modified: None,
            contents: &mut entry,
        })?;
    }
    Ok(())
}
