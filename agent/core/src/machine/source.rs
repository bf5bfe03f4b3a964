//! Contents that may be too large for memory: files to copy, downloads and archives.

use std::path::{Path, PathBuf};

use super::Attributes;
use crate::Failure;
use crate::digest::Algorithm;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// On the machine that is being managed.
    Inside(PathBuf),
    /// Where plimsoll runs, even under an offline root: a file of a Salt tree. No link in the path is followed.
    Outside(PathBuf),
    /// The copy that [`Action::Download`](super::Action::Download) keeps.
    Download(Url),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub address: String,
    pub verify_certificate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    Bytes(Vec<u8>),
    Of(Source),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archive {
    pub source: Source,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Relative, and without `..`.
    pub path: PathBuf,
    pub is_directory: bool,
    pub is_link: bool,
    /// The archive spells it `./path`.
    pub is_dotted: bool,
}

pub trait Sources {
    /// In bytes; `None` if there is no such regular file.
    fn size(&self, source: &Source) -> Result<Option<u64>, Failure>;
    /// The whole of a small one. A download that is not kept is fetched, and still not kept.
    fn load(&self, source: &Source) -> Result<Vec<u8>, Failure>;
    fn same_contents(&self, source: &Source, path: &Path) -> Result<bool, Failure>;
    /// In lower-case hexadecimal.
    fn digest(&self, source: &Source, algorithm: Algorithm) -> Result<String, Failure>;
    fn members(&self, archive: &Archive) -> Result<Vec<Member>, Failure>;
}
