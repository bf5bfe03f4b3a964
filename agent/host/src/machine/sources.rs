//! Compares, hashes and copies files as streams. What it learns of a large one goes into the
//! [`StatCache`](super::stat_cache::StatCache), so the next pass need not read it.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::{AT_FDCWD, OFlag};
use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::{Archive, ArchiveMember, Attributes, ContentSource, SourceReader};
use plimsoll_core::{Failure, Reason};

use super::leftovers::InHand;
use super::stat_cache::{LARGE_BYTES, TICK, is_settled, stamp};
use super::{Host, archive, downloads};
use crate::path_at::{READ, open_resolved};
use crate::root::size_of_file;
use crate::text::{self, read_failure};

const BUFFER_BYTES: usize = 128 << 10;
/// The topic whose fact is the stamp of a file with the same contents.
const COPY_OF: &str = "copy of";
const MAX_CACHED_FACT_BYTES: usize = 256 << 10;

/// A regular file, open for reading.
pub(super) struct OpenSource {
    path: PathBuf,
    pub file: File,
    metadata: Metadata,
    /// Whether what is read from it may be cached.
    is_settled: bool,
}

impl OpenSource {
    fn new(path: &Path, file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }

        Ok(Self {
            path: path.to_owned(),
            file,
            is_settled: is_settled(&metadata, SystemTime::now()),
            metadata,
        })
    }

    fn reader(&self) -> BufReader<&File> {
        let capacity = BUFFER_BYTES.min(self.metadata.len() as usize + 1);
        BufReader::with_capacity(capacity, &self.file)
    }
}

impl Host {
    /// For messages, and as its key in the cache.
    fn path_of(&self, source: &ContentSource) -> PathBuf {
        match source {
            ContentSource::Inside(path) => self.root.host_path(path),
            ContentSource::Outside(path) => path.clone(),
            ContentSource::Download(url) => self.state.path().join(downloads::path_of(url)),
        }
    }

    pub(super) fn open(&self, source: &ContentSource) -> Result<OpenSource, Failure> {
        let opened = match source {
            ContentSource::Inside(path) => self.root.open(path, READ),
            ContentSource::Outside(path) => open_resolved(AT_FDCWD, path, READ).map(File::from),
            ContentSource::Download(url) => self
                .state
                .locate(&downloads::path_of(url))
                .and_then(|at| at.open(READ)),
        };

        let path = self.path_of(source);
        opened
            .and_then(|file| OpenSource::new(&path, file))
            .map_err(|error| read_failure(&path, error))
    }

    pub(super) fn copy(
        &self,
        source: &ContentSource,
        path: &Path,
        attributes: Attributes,
    ) -> Result<(), Failure> {
        let from = self.open(source)?;

        let mut written = None;
        self.root.write_with(path, attributes, &mut |file| {
            io::copy(&mut &from.file, file)?;
            if from.metadata.len() >= LARGE_BYTES {
                written = Some(backdate(file)?);
            }
            Ok(())
        })?;

        if from.is_settled
            && let Some(written) = written
            && let Some(copy) = self.untouched_since(path, &written)
        {
            let path = self.root.host_path(path);
            self.stat_cache
                .insert(&path, &copy, COPY_OF, &stamp(&from.metadata));
        }
        Ok(())
    }

    pub(super) fn back_up(&self, path: &Path) -> Result<(), Failure> {
        let from = self.open(&ContentSource::Inside(path.to_owned()))?;
        let resolved = self.root.resolve(path)?;

        let copy = Path::new("backups").join(resolved.strip_prefix("/").unwrap_or(&resolved));
        let _noted = self.leftovers.note(InHand::Stored, &copy);
        self.state
            .store(&copy, &mut |file| io::copy(&mut &from.file, file).map(drop))
    }

    /// The file as it is now, if it is certainly still what was written.
    fn untouched_since(&self, path: &Path, written: &Metadata) -> Option<Metadata> {
        let now = self.root.open(path, OFlag::O_PATH).ok()?.metadata().ok()?;
        let modified = (now.mtime(), now.mtime_nsec());

        let is_same = now.ino() == written.ino()
            && now.len() == written.len()
            && modified == (written.mtime(), written.mtime_nsec());
        // A write would have set both times alike.
        let is_backdated = modified < (now.ctime(), now.ctime_nsec());
        (is_same && is_backdated).then_some(now)
    }

    /// The fact from the cache, or else from `find`.
    fn cached(
        &self,
        source: &OpenSource,
        topic: &str,
        find: impl FnOnce() -> io::Result<String>,
    ) -> Result<String, Failure> {
        if let Some(fact) = self.stat_cache.get(&source.path, &source.metadata, topic) {
            return Ok(fact);
        }

        let fact = find().map_err(|error| read_failure(&source.path, error))?;
        if source.is_settled && fact.len() <= MAX_CACHED_FACT_BYTES {
            self.stat_cache
                .insert(&source.path, &source.metadata, topic, &fact);
        }
        Ok(fact)
    }
}

/// Moves a new file's mtime back one tick, so that any later write shows, however soon it comes.
fn backdate(file: &File) -> io::Result<Metadata> {
    file.set_modified(SystemTime::now() - TICK)?;
    file.metadata()
}

fn streams_are_equal(ours: &mut impl BufRead, theirs: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let left = ours.fill_buf()?;
        let right = theirs.fill_buf()?;

        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }

        ours.consume(length);
        theirs.consume(length);
    }
}

fn hash(mut file: &File, algorithm: Algorithm) -> io::Result<String> {
    let mut hasher = algorithm.hasher();
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.hex()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

impl SourceReader for Host {
    fn size(&self, source: &ContentSource) -> Result<Option<u64>, Failure> {
        let size = match source {
            ContentSource::Inside(path) => self.root.size(path),
            _ => size_of_file(fs::metadata(self.path_of(source))),
        };

        size.map_err(|error| {
            let path = self.path_of(source);
            Failure::cannot(Reason::ReadFailed, "inspect", path.display(), error)
        })
    }

    fn load(&self, source: &ContentSource) -> Result<Vec<u8>, Failure> {
        if let ContentSource::Download(url) = source
            && self.size(source)?.is_none()
        {
            let mut body = Vec::new();
            (self.fetch)(url, 0..text::MAX_TEXT_BYTES, &mut body)?;
            return Ok(body);
        }

        let OpenSource { path, file, .. } = self.open(source)?;
        text::read_bounded(file).map_err(|error| read_failure(&path, error))
    }

    fn head(&self, source: &ContentSource, length: usize) -> Result<Vec<u8>, Failure> {
        let OpenSource { path, file, .. } = self.open(source)?;

        let mut head = Vec::new();
        let read = file.take(length as u64).read_to_end(&mut head);
        read.map_err(|error| read_failure(&path, error))?;
        Ok(head)
    }

    fn same_contents(&self, source: &ContentSource, path: &Path) -> Result<bool, Failure> {
        let from = self.open(source)?;
        let to = self.open(&ContentSource::Inside(path.to_owned()))?;
        if from.metadata.len() != to.metadata.len() {
            return Ok(false);
        }

        let original = stamp(&from.metadata);
        let copied_from = self.stat_cache.get(&to.path, &to.metadata, COPY_OF);
        if copied_from.as_ref() == Some(&original) {
            return Ok(true);
        }

        let is_same = streams_are_equal(&mut from.reader(), &mut to.reader())
            .map_err(|error| read_failure(&to.path, error))?;
        if is_same && from.is_settled && to.is_settled {
            self.stat_cache
                .insert(&to.path, &to.metadata, COPY_OF, &original);
        }
        Ok(is_same)
    }

    fn digest(&self, source: &ContentSource, algorithm: Algorithm) -> Result<String, Failure> {
        let opened = self.open(source)?;
        let topic = format!("{algorithm:?}");
        self.cached(&opened, &topic, || hash(&opened.file, algorithm))
    }

    fn members(&self, wanted: &Archive) -> Result<Vec<ArchiveMember>, Failure> {
        let opened = self.open(&wanted.source)?;
        let topic = format!("members less {}", wanted.strip);
        let listing = self.cached(&opened, &topic, || {
            archive::list(&opened.file, wanted.strip)
        })?;
        Ok(archive::parse_listing(&listing))
    }
}
