//! The bundle file: a gzipped tar of plain files and directories, whose first entry is
//! `bundle.json`.
//! The same directory and serial always give the same bytes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::{Archive, Builder, EntryType, Header};

use super::{PILLAR, PROFILE, TREE};

/// The largest bundle file that is made or fetched.
pub const MAX_PACKED_BYTES: usize = 16 << 20;
const MAX_UNPACKED_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 10_000;
/// Room for each entry's header, long name and padding.
const MAX_TAR_BYTES: u64 = MAX_UNPACKED_BYTES + MAX_ENTRIES as u64 * 4096;
const MANIFEST: &str = "bundle.json";
const FORMAT: u64 = 1;

type TarWriter = Builder<GzEncoder<Vec<u8>>>;

/// How much a bundle has been found to hold so far.
#[derive(Default)]
struct Totals {
    entries: usize,
    bytes: u64,
}

impl Totals {
    /// Counts one entry, and fails past a limit.
    fn add(&mut self, bytes: u64) -> io::Result<()> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(bytes);

        if self.entries > MAX_ENTRIES || self.bytes > MAX_UNPACKED_BYTES {
            let cause = format!(
                "a bundle holds at most {MAX_ENTRIES} entries and {} MiB",
                MAX_UNPACKED_BYTES >> 20
            );
            return Err(io::Error::other(cause));
        }
        Ok(())
    }
}

/// Makes a bundle of a directory's profile, tree and pillar. It packs what links point to, and
/// leaves out `.git`.
pub fn pack(directory: &Path, serial: u64) -> io::Result<Vec<u8>> {
    let mut tar = Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    let manifest = json!({"format": FORMAT, "serial": serial}).to_string();
    append(
        &mut tar,
        Path::new(MANIFEST),
        EntryType::Regular,
        0o644,
        manifest.as_bytes(),
    )?;

    // A stack: the last name is packed next.
    let mut waiting = Vec::new();
    for name in [TREE, PILLAR, PROFILE] {
        let path = directory.join(name);
        match path.symlink_metadata() {
            Ok(_) => waiting.push(PathBuf::from(name)),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => return Err(naming(&path, error)),
        }
    }

    let mut totals = Totals::default();
    while let Some(name) = waiting.pop() {
        let path = directory.join(&name);
        let found = fs::metadata(&path).map_err(|error| naming(&path, error))?;
        totals.add(if found.is_file() { found.len() } else { 0 })?;

        let inside =
            append_path(&mut tar, &name, &path, &found).map_err(|error| naming(&path, error))?;
        waiting.extend(inside.into_iter().rev());
    }

    let packed = tar.into_inner()?.finish()?;
    if packed.len() > MAX_PACKED_BYTES {
        let cause = format!(
            "it would be larger than the limit of {} MiB",
            MAX_PACKED_BYTES >> 20
        );
        return Err(io::Error::other(cause));
    }
    Ok(packed)
}

fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", path.display()))
}

/// Appends what is at `path` as `name`. For a directory, gives the sorted names of what is in it.
fn append_path(
    tar: &mut TarWriter,
    name: &Path,
    path: &Path,
    found: &fs::Metadata,
) -> io::Result<Vec<PathBuf>> {
    if found.is_file() {
        let is_executable = found.permissions().mode() & 0o100 != 0;
        let mode = if is_executable { 0o755 } else { 0o644 };
        append(tar, name, EntryType::Regular, mode, &fs::read(path)?)?;
        return Ok(Vec::new());
    }
    if !found.is_dir() {
        return Err(io::Error::other("neither a file nor a directory"));
    }

    append(tar, name, EntryType::Directory, 0o755, &[])?;

    let mut inside = Vec::new();
    for entry in fs::read_dir(path)? {
        let child = entry?.file_name();
        if child != ".git" {
            inside.push(name.join(child));
        }
    }
    inside.sort();
    Ok(inside)
}

/// Records no owner and no time, so that the bytes depend on neither.
fn append(
    tar: &mut TarWriter,
    name: &Path,
    kind: EntryType,
    mode: u32,
    data: &[u8],
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(data.len() as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);

    tar.append_data(&mut header, name, data)
}

fn open(packed: &[u8]) -> Archive<impl Read> {
    Archive::new(GzDecoder::new(packed).take(MAX_TAR_BYTES))
}

/// The serial in the manifest. Nothing after the manifest is decompressed.
pub(super) fn serial(packed: &[u8]) -> io::Result<u64> {
    let mut archive = open(packed);
    let first = match archive.entries()?.next() {
        Some(Ok(entry)) if *entry.path_bytes() == *MANIFEST.as_bytes() => entry,
        _ => return Err(not_a_bundle()),
    };

    let mut text = Vec::new();
    first.take(4096).read_to_end(&mut text)?;
    let manifest: Value = serde_json::from_slice(&text)?;

    let format = &manifest["format"];
    if *format != FORMAT {
        let cause =
            format!("it has format {format} and this plimsoll reads {FORMAT}; upgrade plimsoll");
        return Err(io::Error::other(cause));
    }
    manifest["serial"].as_u64().ok_or_else(not_a_bundle)
}

fn not_a_bundle() -> io::Error {
    io::Error::other(format!(
        "it does not start with {MANIFEST}; make it with `plimsoll bundle`"
    ))
}

/// Into an empty directory. It makes no links, so no entry can lead out of it.
pub(super) fn unpack(packed: &[u8], directory: &Path) -> io::Result<()> {
    let mut totals = Totals::default();
    for entry in open(packed).entries()? {
        let mut entry = entry?;
        totals.add(entry.size())?;

        let name = entry.path()?.into_owned();
        let kind = entry.header().entry_type();
        let stays_inside = name
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || !(kind.is_dir() || kind.is_file()) {
            let cause = format!(
                "{} is not a plain file or directory inside it",
                name.display()
            );
            return Err(io::Error::other(cause));
        }

        let path = directory.join(name);
        if kind.is_dir() {
            fs::create_dir(path)?;
        } else {
            let mode = entry.header().mode()? & 0o755;
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(path)?;
            io::copy(&mut entry, &mut file)?;
        }
    }

    Ok(nix::unistd::syncfs(File::open(directory)?)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A gzipped tar of one empty entry. The name is set by hand, since the builder refuses `..`.
    fn packed_entry(name: &str, kind: EntryType) -> Vec<u8> {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_cksum();

        let mut tar = Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        tar.append(&header, io::empty()).unwrap();
        tar.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn what_is_packed_comes_back_and_packs_the_same_again() {
        let source = tempfile::tempdir().unwrap();
        let long = format!("salt/{}/é.sls", "d".repeat(150));
        for name in [long.as_str(), "salt/.git/HEAD", "README.md"] {
            let path = source.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, name).unwrap();
        }
        symlink("../README.md", source.path().join("salt/linked")).unwrap();

        let packed = pack(source.path(), 7).unwrap();
        let copy = tempfile::tempdir().unwrap();
        unpack(&packed, copy.path()).unwrap();

        assert_eq!(serial(&packed).unwrap(), 7);
        assert_eq!(fs::read_to_string(copy.path().join(&long)).unwrap(), long);
        assert!(!copy.path().join("salt/.git").exists());
        assert!(!copy.path().join("README.md").exists());
        assert_eq!(pack(copy.path(), 7).unwrap(), packed);
    }

    #[test]
    fn no_entry_leaves_the_directory() {
        for (name, kind) in [
            ("../out", EntryType::Regular),
            ("link", EntryType::Symlink),
            ("link", EntryType::Link),
        ] {
            let temp = tempfile::tempdir().unwrap();
            let directory = temp.path().join("in");
            fs::create_dir(&directory).unwrap();

            let refusal = unpack(&packed_entry(name, kind), &directory).unwrap_err();

            assert!(
                refusal.to_string().contains("is not a plain file"),
                "{refusal}"
            );
        }
    }
}
