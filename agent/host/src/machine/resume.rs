//! A download that goes on where a broken one stopped, in this pass or a later one. Only a caller
//! that checks a sum may use it, since the file on the server can change in between.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use percent_encoding::percent_decode_str;
use plimsoll_core::machine::Url;
use plimsoll_core::{Failure, Reason};

use super::Host;
use super::downloads::{DIRECTORY, MAX_DOWNLOAD_BYTES, path_of};
use crate::path_at::{PathAt, READ};
use crate::text::read_failure;

const PARTIAL: &str = "part";
/// How often one pass takes up a download that keeps breaking, as long as each try brings more.
const MAX_TRIES: usize = 20;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// The file that is being downloaded into.
struct PartialFile {
    file: File,
    length: u64,
    told_at: Instant,
    /// The disk refused a write, so the connection is not at fault.
    write_error: Option<String>,
}

impl Write for PartialFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes);
        match &written {
            Ok(count) => self.length += *count as u64,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => self.write_error = Some(error.to_string()),
        }

        if self.told_at.elapsed() >= PROGRESS_INTERVAL {
            tracing::info!("downloaded {} MiB so far", self.length >> 20);
            self.told_at = Instant::now();
        }
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Host {
    pub(super) fn resume_download(&self, url: &Url) -> Result<(), Failure> {
        let whole = path_of(url);
        let relative = whole.with_extension(PARTIAL);
        let unwritable = |cause: &dyn std::fmt::Display| {
            let path = self.state.path().join(&relative);
            Failure::cannot(Reason::StateUnwritable, "write", path.display(), cause)
        };

        let (at, mut partial) = self.open_partial(&relative).map_err(|it| unwritable(&it))?;
        let fetched = match url.address.strip_prefix("file://") {
            Some(path) => {
                self.copy_local(&percent_decode_str(path).decode_utf8_lossy(), &mut partial)
            }
            None => self.fetch_rest(url, &mut partial),
        };

        // What fills a disk must not stay on it.
        if fetched.is_err() && (partial.length == 0 || partial.write_error.is_some()) {
            let _ = at.unlink();
        }
        if let Some(error) = &partial.write_error {
            return Err(unwritable(error));
        }
        fetched?;

        let name = whole.file_name().unwrap_or_default();
        at.rename(&at.sibling(name)).map_err(|it| unwritable(&it))
    }

    /// Only one broken download is kept.
    fn open_partial(&self, relative: &Path) -> io::Result<(PathAt, PartialFile)> {
        self.state.make_parents(relative)?;
        self.evict_oldest_downloads()?;
        for other in self.state.locate(Path::new(DIRECTORY))?.children()? {
            let is_partial = other.name.extension().is_some_and(|it| it == PARTIAL);
            if is_partial && !relative.ends_with(&other.name) {
                other.unlink()?;
            }
        }

        let at = self.state.locate(relative)?;
        let file = at.open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_APPEND)?;
        file.try_lock()
            .map_err(|_| io::Error::other("another pass is downloading it"))?;

        let partial = PartialFile {
            length: file.metadata()?.len(),
            file,
            told_at: Instant::now(),
            write_error: None,
        };
        Ok((at, partial))
    }

    fn fetch_rest(&self, url: &Url, partial: &mut PartialFile) -> Result<(), Failure> {
        let mut tries = 0;
        loop {
            let before = partial.length;
            let fetched = (self.fetch)(url, before..MAX_DOWNLOAD_BYTES, partial);
            tries += 1;

            let is_worth_more = partial.length > before && partial.write_error.is_none();
            if fetched.is_ok() || !is_worth_more || tries == MAX_TRIES {
                return fetched;
            }
        }
    }

    /// The file may be in the offline root, or on the machine that builds it.
    fn copy_local(&self, path: &str, partial: &mut PartialFile) -> Result<(), Failure> {
        let path = Path::new(path);
        let opened = self.root.open(path, READ).or_else(|_| File::open(path));

        let copied = opened.and_then(|mut file| {
            if !file.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            partial.file.set_len(0)?;
            partial.length = 0;
            io::copy(&mut file, partial)
        });
        copied.map(drop).map_err(|error| read_failure(path, error))
    }
}
