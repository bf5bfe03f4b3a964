//! Keeps downloads in the state directory, each under the hash of its URL. The oldest make way.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use plimsoll_core::digest::Algorithm;
use plimsoll_core::machine::Url;
use plimsoll_core::{Failure, Reason};

use super::Host;
use super::leftovers::InHand;
use crate::durable;

pub(super) const DIRECTORY: &str = "downloads";
const MAX_DOWNLOADS: usize = 32;
pub(super) const MAX_DOWNLOAD_BYTES: u64 = 16 << 30;

/// Writes the body at a URL from the start of the range on. A body that goes past its end is refused.
pub type Fetch = Box<dyn Fn(&Url, Range<u64>, &mut (dyn Write + Send)) -> Result<(), Failure>>;

pub(super) fn refuse_to_fetch(
    _: &Url,
    _: Range<u64>,
    _: &mut (dyn Write + Send),
) -> Result<(), Failure> {
    Err(Failure::new(
        Reason::Internal,
        "this command cannot download files",
    ))
}

/// Where a download is kept, from the state directory.
pub(super) fn path_of(url: &Url) -> PathBuf {
    Path::new(DIRECTORY).join(Algorithm::Sha256.hex(url.address.as_bytes()))
}

impl Host {
    pub(super) fn download(&self, url: &Url) -> Result<(), Failure> {
        let path = path_of(url);
        let _noted = self.leftovers.note(InHand::Stored, &path);

        let mut fetched = Ok(());
        let stored = self.state.store(&path, &mut |file| {
            // If this leaves too little room, the write says so.
            let _ = self.evict_oldest_downloads();

            fetched = (self.fetch)(url, 0..MAX_DOWNLOAD_BYTES, file);
            fetched.clone().map_err(io::Error::other)
        });

        // A failed fetch keeps its own reason.
        fetched.and(stored)
    }

    pub(super) fn discard_download(&self, url: &Url) -> Result<(), Failure> {
        let relative = path_of(url);

        durable::remove(self.state.locate(&relative)).map_err(|error| {
            let path = self.state.path().join(&relative);
            Failure::cannot(Reason::StateUnwritable, "remove", path.display(), error)
        })
    }

    /// Makes room for one more, whose hidden draft is there already.
    pub(super) fn evict_oldest_downloads(&self) -> io::Result<()> {
        let children = self.state.locate(Path::new(DIRECTORY))?.children()?;

        let mut by_age = Vec::new();
        for download in &children {
            if !download.name.to_string_lossy().starts_with('.') {
                by_age.push((download.status()?.st_mtime, download));
            }
        }
        by_age.sort_unstable_by_key(|&(modified, download)| (modified, &download.name));

        for (_, download) in by_age.iter().rev().skip(MAX_DOWNLOADS - 1) {
            download.unlink()?;
        }
        Ok(())
    }
}
