//! Compares, hashes, copies and downloads files as streams.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::{AT_FDCWD, OFlag};
use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::{Archive, Attributes, Member, Source, Sources, Url};
use plimsoll_core::{Failure, Reason};

use super::stamps::{LARGE_BYTES, TICK, is_settled, stamp};
use super::{Host, archive};
use crate::root::size_of_file;
use crate::spot::{READING, Spot, names_in, open_resolved};
use crate::{durable, text};

const BUFFER_BYTES: usize = 128 << 10;
const COPY_OF: &str = "copy of";
const MAX_REMEMBERED_LISTING_BYTES: usize = 256 << 10;

/// Writes the body at a URL, of at most so many bytes.
pub type Fetch = fn(&Url, u64, &mut (dyn Write + Send)) -> Result<(), Failure>;

const DOWNLOADS: &str = "downloads";
const MAX_DOWNLOADS: usize = 32;
const MAX_DOWNLOAD_BYTES: u64 = 16 << 30;

pub(super) struct Opened {
    path: PathBuf,
    pub file: File,
    found: Metadata,
    settled: bool,
}

impl Opened {
    fn failed(&self, error: io::Error) -> Failure {
        Failure::cannot(Reason::ReadFailed, "read", self.path.display(), error)
    }

    fn reader(&self) -> BufReader<&File> {
        BufReader::with_capacity(BUFFER_BYTES.min(self.found.len() as usize + 1), &self.file)
    }
}

impl Host {
    /// For messages, and for what is remembered of it.
    fn place_of(&self, source: &Source) -> PathBuf {
        match source {
            Source::Inside(path) => self.root.shown(path),
            Source::Outside(path) => path.clone(),
            Source::Download(url) => self.state.path().join(kept_as(url)),
        }
    }

    pub(super) fn open(&self, source: &Source) -> Result<Opened, Failure> {
        let path = self.place_of(source);
        let opened = match source {
            Source::Inside(path) => self.root.open(path, READING),
            Source::Outside(path) => open_resolved(AT_FDCWD, path, READING).map(File::from),
            Source::Download(url) => self
                .state
                .locate(&kept_as(url))
                .and_then(|spot| spot.open(READING)),
        };
        match opened.and_then(|file| Ok((file.metadata()?, file))) {
            Ok((found, file)) if found.is_file() => Ok(Opened {
                settled: is_settled(&found, SystemTime::now()),
                path,
                file,
                found,
            }),
            Ok(_) => Err(Failure::cannot(
                Reason::ReadFailed,
                "read",
                path.display(),
                "it is not a regular file",
            )),
            Err(error) => Err(Failure::cannot(
                Reason::ReadFailed,
                "read",
                path.display(),
                error,
            )),
        }
    }

    fn remembered(
        &self,
        opened: &Opened,
        topic: &str,
        find: impl FnOnce() -> io::Result<String>,
    ) -> Result<String, Failure> {
        if let Some(fact) = self.stamps.recall(&opened.path, &opened.found, topic) {
            return Ok(fact);
        }
        let fact = find().map_err(|error| opened.failed(error))?;
        if opened.settled && fact.len() <= MAX_REMEMBERED_LISTING_BYTES {
            self.stamps.learn(&opened.path, &opened.found, topic, &fact);
        }
        Ok(fact)
    }

    pub(super) fn copy(
        &self,
        source: &Source,
        path: &Path,
        attributes: Attributes,
    ) -> Result<(), Failure> {
        let from = self.open(source)?;
        let mut written = None;
        self.root.write_with(path, attributes, &mut |file| {
            io::copy(&mut &from.file, file)?;
            if from.found.len() >= LARGE_BYTES {
                written = Some(backdate(file)?);
            }
            Ok(())
        })?;
        if let Some(now) = written
            .and_then(|written| self.untouched_since(path, &written))
            .filter(|_| from.settled)
        {
            self.stamps
                .learn(&self.root.shown(path), &now, COPY_OF, &stamp(&from.found));
        }
        Ok(())
    }

    fn untouched_since(&self, path: &Path, written: &Metadata) -> Option<Metadata> {
        let contents =
            |file: &Metadata| (file.ino(), file.len(), (file.mtime(), file.mtime_nsec()));
        let now = self.root.open(path, OFlag::O_PATH).ok()?.metadata().ok()?;
        (contents(&now) == contents(written) && contents(&now).2 < (now.ctime(), now.ctime_nsec()))
            .then_some(now)
    }

    pub(super) fn download(&self, url: &Url) -> Result<(), Failure> {
        let mut fetched = Ok(());
        let stored = self.state.store(&kept_as(url), &mut |file| {
            let _ = self
                .state
                .locate(Path::new(DOWNLOADS))
                .and_then(|folder| evict(&folder));
            fetched = (self.fetch)(url, MAX_DOWNLOAD_BYTES, file);
            fetched.clone().map_err(io::Error::other)
        });
        fetched.and(stored)
    }

    pub(super) fn discard(&self, url: &Url) -> Result<(), Failure> {
        durable::remove(self.state.locate(&kept_as(url))).map_err(|error| {
            Failure::cannot(
                Reason::StateUnwritable,
                "remove",
                self.state.path().join(kept_as(url)).display(),
                error,
            )
        })
    }

    pub(super) fn back_up(&self, path: &Path) -> Result<(), Failure> {
        let (from, resolved) = (
            self.open(&Source::Inside(path.to_owned()))?,
            self.root.resolve(path)?,
        );
        let copy = Path::new("backups").join(resolved.strip_prefix("/").unwrap_or(&resolved));
        self.state
            .store(&copy, &mut |file| io::copy(&mut &from.file, file).map(drop))
    }
}

fn kept_as(url: &Url) -> PathBuf {
    Path::new(DOWNLOADS).join(Algorithm::Sha256.hex(url.address.as_bytes()))
}

/// Drops the oldest downloads, to make room for the draft of one more.
fn evict(folder: &Spot) -> io::Result<()> {
    let inside = Spot::within(folder.open(OFlag::O_DIRECTORY)?.into(), "first".as_ref());
    let mut kept = Vec::new();
    for name in names_in(inside.directory().try_clone_to_owned()?)? {
        if !name.to_string_lossy().starts_with('.') {
            kept.push((inside.beside(name.as_os_str()).status()?.st_mtime, name));
        }
    }
    kept.sort();
    kept.iter()
        .rev()
        .skip(MAX_DOWNLOADS - 1)
        .try_for_each(|(_, name)| inside.beside(name.as_os_str()).unlink())
}

/// Moves a new file's mtime back one tick, so that any later write shows, however soon it comes.
fn backdate(file: &File) -> io::Result<Metadata> {
    file.set_modified(SystemTime::now() - TICK)?;
    file.metadata()
}

fn equal(ours: &mut impl BufRead, theirs: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let (left, right) = (ours.fill_buf()?, theirs.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        ours.consume(length);
        theirs.consume(length);
    }
}

impl Sources for Host {
    fn size(&self, source: &Source) -> Result<Option<u64>, Failure> {
        let found = match source {
            Source::Inside(path) => self.root.size(path),
            _ => size_of_file(std::fs::metadata(self.place_of(source))),
        };
        found.map_err(|error| {
            Failure::cannot(
                Reason::ReadFailed,
                "inspect",
                self.place_of(source).display(),
                error,
            )
        })
    }

    fn load(&self, source: &Source) -> Result<Vec<u8>, Failure> {
        if let Source::Download(url) = source
            && self.size(source)?.is_none()
        {
            let mut body = Vec::new();
            return (self.fetch)(url, text::MAX_TEXT_BYTES, &mut body).map(|()| body);
        }
        let Opened { path, file, .. } = self.open(source)?;
        text::read_bounded(file)
            .map_err(|error| Failure::cannot(Reason::ReadFailed, "read", path.display(), error))
    }

    fn same_contents(&self, source: &Source, path: &Path) -> Result<bool, Failure> {
        let (from, to) = (
            self.open(source)?,
            self.open(&Source::Inside(path.to_owned()))?,
        );
        if from.found.len() != to.found.len() {
            return Ok(false);
        }
        if self
            .stamps
            .recall(&to.path, &to.found, COPY_OF)
            .is_some_and(|copied| copied == stamp(&from.found))
        {
            return Ok(true);
        }
        let same = equal(&mut from.reader(), &mut to.reader()).map_err(|error| to.failed(error))?;
        if same && from.settled && to.settled {
            self.stamps
                .learn(&to.path, &to.found, COPY_OF, &stamp(&from.found));
        }
        Ok(same)
    }

    fn digest(&self, source: &Source, algorithm: Algorithm) -> Result<String, Failure> {
        let opened = self.open(source)?;
        self.remembered(&opened, &format!("{algorithm:?}"), || {
            let (mut hasher, mut buffer) = (algorithm.hasher(), vec![0; BUFFER_BYTES]);
            loop {
                match (&opened.file).read(&mut buffer)? {
                    0 => return Ok(hasher.hex()),
                    length => hasher.update(&buffer[..length]),
                }
            }
        })
    }

    fn members(&self, wanted: &Archive) -> Result<Vec<Member>, Failure> {
        let opened = self.open(&wanted.source)?;
        let topic = format!("members less {}", wanted.strip);
        let listing = self.remembered(&opened, &topic, || {
            archive::list(&opened.file, wanted.strip)
        })?;
        Ok(archive::parse_listing(&listing))
    }
}
