//! The bundle file: a gzipped tar of plain files and directories, whose first entry is `bundle.json`.
//! The same directory and serial always give the same bytes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::{Archive, Builder, EntryType, Header};

use super::{PILLAR, PROFILE, TREE};

pub const MAX_PACKED_BYTES: usize = 16 << 20;
const MAX_UNPACKED_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 10_000;
/// Room for each entry's header, long name and padding.
const MAX_TAR_BYTES: u64 = MAX_UNPACKED_BYTES + MAX_ENTRIES as u64 * 4096;
const MANIFEST: &str = "bundle.json";
const FORMAT: u64 = 1;

#[derive(Default)]
struct Tally {
    entries: usize,
    bytes: u64,
}

impl Tally {
    fn add(&mut self, bytes: u64) -> io::Result<()> {
        (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(bytes));
        if self.entries > MAX_ENTRIES || self.bytes > MAX_UNPACKED_BYTES {
            let limit = format!(
                "a bundle holds at most {MAX_ENTRIES} entries and {} MiB",
                MAX_UNPACKED_BYTES >> 20
            );
            return Err(io::Error::other(limit));
        }
        Ok(())
    }
}

/// Packs what links point to, and leaves out `.git`.
pub fn pack(directory: &Path, serial: u64) -> io::Result<Vec<u8>> {
    let (mut tar, mut tally) = (
        Builder::new(GzEncoder::new(Vec::new(), Compression::best())),
        Tally::default(),
    );
    let manifest = json!({"format": FORMAT, "serial": serial}).to_string();
    append(
        &mut tar,
        Path::new(MANIFEST),
        EntryType::Regular,
        0o644,
        manifest.as_bytes(),
    )?;
    let mut waiting = Vec::from([TREE, PILLAR, PROFILE].map(|name| Path::new(name).to_owned()));
    waiting.retain(|name| directory.join(name).symlink_metadata().is_ok());
    while let Some(name) = waiting.pop() {
        let path = directory.join(&name);
        let named = |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
        let found = fs::metadata(&path).map_err(named)?;
        tally.add(if found.is_file() { found.len() } else { 0 })?;
        if found.is_dir() {
            append(&mut tar, &name, EntryType::Directory, 0o755, &[])?;
            let inside = fs::read_dir(&path)
                .map_err(named)?
                .map(|entry| Ok(name.join(entry?.file_name())));
            let mut inside = inside.collect::<io::Result<Vec<_>>>().map_err(named)?;
            inside.sort();
            waiting.extend(
                inside
                    .into_iter()
                    .rev()
                    .filter(|name| !name.ends_with(".git")),
            );
        } else if found.is_file() {
            let mode = if found.permissions().mode() & 0o100 == 0 {
                0o644
            } else {
                0o755
            };
            append(
                &mut tar,
                &name,
                EntryType::Regular,
                mode,
                &fs::read(&path).map_err(named)?,
            )?;
        } else {
            return Err(named(io::Error::other("neither a file nor a directory")));
        }
    }
    let packed = tar.into_inner()?.finish()?;
    if packed.len() > MAX_PACKED_BYTES {
        return Err(io::Error::other(format!(
            "it would be larger than the limit of {} MiB",
            MAX_PACKED_BYTES >> 20
        )));
    }
    Ok(packed)
}

fn append(
    tar: &mut Builder<GzEncoder<Vec<u8>>>,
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

pub(super) fn serial(packed: &[u8]) -> io::Result<u64> {
    let foreign = || {
        io::Error::other(format!(
            "it does not start with {MANIFEST}; make it with `plimsoll bundle`"
        ))
    };
    let (mut archive, mut manifest) = (open(packed), Vec::new());
    let first = archive
        .entries()?
        .next()
        .and_then(Result::ok)
        .filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    first
        .ok_or_else(foreign)?
        .take(4096)
        .read_to_end(&mut manifest)?;
    let manifest: Value = serde_json::from_slice(&manifest)?;
    if manifest["format"] != FORMAT {
        let cause = format!(
            "it has format {} and this plimsoll reads {FORMAT}; upgrade plimsoll",
            manifest["format"]
        );
        return Err(io::Error::other(cause));
    }
    manifest["serial"].as_u64().ok_or_else(foreign)
}

/// Into an empty directory. It makes no links, so no entry can lead out of it.
pub(super) fn unpack(packed: &[u8], directory: &Path) -> io::Result<()> {
    let mut tally = Tally::default();
    for entry in open(packed).entries()? {
        let mut entry = entry?;
        tally.add(entry.size())?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let stays_inside = name
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || !(kind.is_dir() || kind.is_file()) {
            return Err(io::Error::other(format!(
                "{} is not a plain file or directory inside it",
                name.display()
            )));
        }
        let path = directory.join(name);
        if kind.is_dir() {
            fs::create_dir(path)?;
        } else {
            let mode = entry.header().mode()? & 0o755;
            io::copy(
                &mut entry,
                &mut File::options()
                    .write(true)
                    .create_new(true)
                    .mode(mode)
                    .open(path)?,
            )?;
        }
    }
    Ok(nix::unistd::syncfs(File::open(directory)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_packed_comes_back_and_packs_the_same_again() {
        let [source, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let long = format!("salt/{}/é.sls", "d".repeat(150));
        for name in [long.as_str(), "salt/.git/HEAD", "README.md"] {
            fs::create_dir_all(source.path().join(name).parent().unwrap()).unwrap();
            fs::write(source.path().join(name), name).unwrap();
        }
        std::os::unix::fs::symlink("../README.md", source.path().join("salt/linked")).unwrap();
        let packed = pack(source.path(), 7).unwrap();
        unpack(&packed, copy.path()).unwrap();
        assert_eq!(
            (
                serial(&packed).unwrap(),
                fs::read_to_string(copy.path().join(&long)).unwrap()
            ),
            (7, long)
        );
        assert!(!copy.path().join("salt/.git").exists() && !copy.path().join("README.md").exists());
        assert_eq!(pack(copy.path(), 7).unwrap(), packed);
    }

    #[test]
    fn no_entry_leaves_the_directory() {
        for (name, kind) in [
            ("../out", EntryType::Regular),
            ("link", EntryType::Symlink),
            ("link", EntryType::Link),
        ] {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_size(0);
            header.set_cksum();
            let mut tar = Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
            tar.append(&header, io::empty()).unwrap();
            let temp = tempfile::tempdir().unwrap();
            fs::create_dir(temp.path().join("in")).unwrap();
            let refusal = unpack(
                &tar.into_inner().unwrap().finish().unwrap(),
                &temp.path().join("in"),
            )
            .unwrap_err();
            assert!(
                refusal.to_string().contains("is not a plain file"),
                "{refusal}"
            );
        }
    }
}
