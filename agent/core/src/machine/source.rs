//! Contents that may be too large for memory: files to copy, downloads and archives.

use std::path::{Path, PathBuf};

use super::Attributes;
use crate::Failure;
use crate::digest::Algorithm;

/// A file whose contents are read as a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ContentSource {
    /// On the machine that is being managed.
    Inside(PathBuf),
    /// Where plimsoll runs, even under an offline root: a file of a Salt tree. No link in the path
    /// is followed.
    Outside(PathBuf),
    /// The copy that [`Action::Download`](super::Action::Download) keeps.
    Download(Url),
}

/// Where to download from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub address: String,
    pub verify_certificate: bool,
}

/// Contents that are in memory, or still in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    Bytes(Vec<u8>),
    Of(ContentSource),
}

/// A tar or zip file, and how to extract it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archive {
    pub source: ContentSource,
    /// Leading directories to drop from each path.
    pub strip: usize,
    /// Whether members keep the owners that the archive records, where that is permitted.
    pub keep_owners: bool,
    /// Overrides those, for the members at or below `owned`, which is relative.
    pub owner: Attributes,
    pub owned: PathBuf,
    /// Whether a zip's members keep their modes.
    pub keep_zip_modes: bool,
}

/// A file, directory or link in an archive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveMember {
    /// Relative, and without `..`.
    pub path: PathBuf,
    pub is_directory: bool,
    pub is_link: bool,
    /// The archive spells it `./path`.
    pub is_dotted: bool,
}

/// Reads a [`ContentSource`] without holding it in memory.
pub trait SourceReader {
    /// In bytes; `None` if there is no such regular file.
    fn size(&self, source: &ContentSource) -> Result<Option<u64>, Failure>;

    /// The whole of a small one. A download that is not kept is fetched, and still not kept.
    fn load(&self, source: &ContentSource) -> Result<Vec<u8>, Failure>;

    /// Its first bytes, up to so many.
    fn head(&self, source: &ContentSource, length: usize) -> Result<Vec<u8>, Failure>;

    /// Whether the machine's file at `path` has the source's bytes. Both must exist.
    fn same_contents(&self, source: &ContentSource, path: &Path) -> Result<bool, Failure>;

    /// In lower-case hexadecimal.
    fn digest(&self, source: &ContentSource, algorithm: Algorithm) -> Result<String, Failure>;

    /// In the archive's order, less the directories that `strip` drops.
    fn members(&self, archive: &Archive) -> Result<Vec<ArchiveMember>, Failure>;
}
