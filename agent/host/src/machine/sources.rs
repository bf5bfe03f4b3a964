//! Compares, hashes, copies and downloads files as streams.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::OFlag;
use plimsoll_core::Failure;
use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::{Archive, Attributes, Member, Source, Sources, Url};

use super::stamps::{LARGE_BYTES, TICK, is_settled, stamp};
use super::{Host, archive};
use crate::{durable, text};

const BUFFER_BYTES: usize = 128 << 10;
const COPY_OF: &str = "copy of";
const MAX_REMEMBERED_LISTING_BYTES: usize = 256 << 10;

/// Writes the body at a URL, of at most so many bytes.
pub type Fetch = fn(&Url, u64, &mut (dyn Write + Send)) -> Result<(), Failure>;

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
        Failure::cannot("ReadFailed", "read", self.path.display(), error)
    }

    fn reader(&self) -> BufReader<&File> {
        BufReader::with_capacity(BUFFER_BYTES.min(self.found.len() as usize + 1), &self.file)
    }
}

impl Host {
    fn place_of(&self, source: &Source) -> Result<PathBuf, Failure> {
        Ok(match source {
            Source::Inside(path) => self.root.real(path)?,
            Source::Outside(path) => path.clone(),
            Source::Download(url) => {
                self.state.path().join("downloads").join(Algorithm::Sha256.hex(url.address.as_bytes()))
            }
        })
    }

    pub(super) fn open(&self, source: &Source) -> Result<Opened, Failure> {
        let path = self.place_of(source)?;
        let opened = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&path);
        match opened.and_then(|file| Ok((file.metadata()?, file))) {
            Ok((found, file)) if found.is_file() => Ok(Opened { settled: is_settled(&found), path, file, found }),
            Ok(_) => Err(Failure::cannot("ReadFailed", "read", path.display(), "it is not a regular file")),
            Err(error) => Err(Failure::cannot("ReadFailed", "read", path.display(), error)),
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

    pub(super) fn copy(&self, source: &Source, path: &Path, attributes: Attributes) -> Result<(), Failure> {
        let from = self.open(source)?;
        let mut written = None;
        self.root.write_with(path, attributes, &mut |file| {
            io::copy(&mut &from.file, file)?;
            if from.found.len() >= LARGE_BYTES {
                written = Some(backdate(file)?);
            }
            Ok(())
        })?;
        let real = self.root.real(path)?;
        if let Some(now) = written.and_then(|written| untouched_since(&real, &written)).filter(|_| from.settled) {
            self.stamps.learn(&real, &now, COPY_OF, &stamp(&from.found));
        }
        Ok(())
    }

    pub(super) fn download(&self, url: &Url) -> Result<(), Failure> {
        let path = self.place_of(&Source::Download(url.clone()))?;
        evict(path.parent().unwrap_or(&path));
        let mut fetched = Ok(());
        let stored =
            self.state.create().and_then(|()| fs::create_dir_all(path.parent().unwrap_or(&path))).and_then(|()| {
                durable::replace(&path, |file| {
                    fetched = (self.fetch)(url, MAX_DOWNLOAD_BYTES, file);
                    fetched.clone().map_err(io::Error::other)
                })
            });
        fetched.and(stored.map_err(|error| Failure::cannot("StateUnwritable", "write", path.display(), error)))
    }

    pub(super) fn discard(&self, url: &Url) -> Result<(), Failure> {
        let path = self.place_of(&Source::Download(url.clone()))?;
        durable::remove(&path).map_err(|error| Failure::cannot("StateUnwritable", "remove", path.display(), error))
    }
}

/// Makes room for one more download by dropping the oldest.
fn evict(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut kept: Vec<_> =
        entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
    kept.sort();
    for (_, path) in kept.iter().rev().skip(MAX_DOWNLOADS - 1) {
        let _ = fs::remove_file(path);
    }
}

/// Moves a new file's mtime back one tick, so that any later write shows, however soon it comes.
fn backdate(file: &File) -> io::Result<Metadata> {
    file.set_modified(SystemTime::now() - TICK)?;
    file.metadata()
}

fn untouched_since(path: &Path, written: &Metadata) -> Option<Metadata> {
    let contents = |file: &Metadata| (file.ino(), file.len(), (file.mtime(), file.mtime_nsec()));
    let now = fs::symlink_metadata(path).ok()?;
    (contents(&now) == contents(written) && contents(&now).2 < (now.ctime(), now.ctime_nsec())).then_some(now)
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
        let path = self.place_of(source)?;
        match fs::metadata(&path) {
            Ok(found) => Ok(found.is_file().then_some(found.len())),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(Failure::cannot("ReadFailed", "inspect", path.display(), error)),
        }
    }

    fn load(&self, source: &Source) -> Result<Vec<u8>, Failure> {
        if let Source::Download(url) = source
            && self.size(source)?.is_none()
        {
            let mut body = Vec::new();
            return (self.fetch)(url, text::MAX_TEXT_BYTES, &mut body).map(|()| body);
        }
        let opened = self.open(source)?;
        opened.file.try_clone().and_then(text::read_bounded).map_err(|error| opened.failed(error))
    }

    fn same_contents(&self, source: &Source, path: &Path) -> Result<bool, Failure> {
        let (from, to) = (self.open(source)?, self.open(&Source::Inside(path.to_owned()))?);
        if from.found.len() != to.found.len() {
            return Ok(false);
        }
        if self.stamps.recall(&to.path, &to.found, COPY_OF).is_some_and(|copied| copied == stamp(&from.found)) {
            return Ok(true);
        }
        let same = equal(&mut from.reader(), &mut to.reader()).map_err(|error| to.failed(error))?;
        if same && from.settled && to.settled {
            self.stamps.learn(&to.path, &to.found, COPY_OF, &stamp(&from.found));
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
        let listing = self.remembered(&opened, &topic, || archive::list(&opened.file, wanted.strip))?;
        Ok(archive::parse_listing(&listing))
    }
}
