//! Looking at a machine's files. What is missing is `None` or empty; what cannot be read is an
//! `Err`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Action, Attributes};
use crate::{Failure, Reason, text};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;
const DRAFT_SUFFIX: &[u8] = b".plimsoll-new";
/// How much of a name its draft repeats, so that the draft's own name fits in 255 bytes.
const MAX_DRAFT_STEM_BYTES: usize = 230;

/// What `lstat` says of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: FileKind,
    /// The permission, set-id and sticky bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

/// What sort of thing is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Directory,
    /// A symbolic link, with its target as written.
    Link(PathBuf),
    /// A socket, a device or a pipe.
    Special,
}

/// A file system that can only be read.
pub trait Files {
    /// What is at the path; a link is described, not followed.
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure>;

    /// The whole of a small file. Links are followed.
    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure>;

    /// The names in a directory, sorted; none if it is missing.
    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure>;

    /// As [`Self::read`], as UTF-8 and without a byte order mark.
    fn read_text(&self, path: &Path) -> Result<Option<String>, Failure> {
        let Some(bytes) = self.read(path)? else {
            return Ok(None);
        };
        Ok(Some(text::decode(path, &bytes)?.to_owned()))
    }

    /// False for a link that leads nowhere.
    fn exists(&self, path: &Path) -> Result<bool, Failure> {
        Ok(self.inspect(&self.resolve(path)?)?.is_some())
    }

    /// Follows every link. Neither `..` nor an absolute target can lead above the machine's root.
    fn resolve(&self, path: &Path) -> Result<PathBuf, Failure> {
        follow_links(path, |step| {
            match self.inspect(step)?.map(|entry| entry.kind) {
                Some(FileKind::Link(target)) => Ok(Some(target)),
                _ => Ok(None),
            }
        })
    }
}

/// Walks a path as the kernel would inside a chroot. `target_of` sees only paths whose parents hold
/// no link.
pub fn follow_links(
    path: &Path,
    target_of: impl Fn(&Path) -> Result<Option<PathBuf>, Failure>,
) -> Result<PathBuf, Failure> {
    let mut walked = PathBuf::from("/");
    let mut ahead = path.to_path_buf();
    let mut links = 0;

    while links <= MAX_LINKS {
        let mut parts = ahead.components();
        let Some(part) = parts.next() else {
            return Ok(walked);
        };
        let mut rest = parts.as_path().to_path_buf();

        match part {
            Component::RootDir => walked = PathBuf::from("/"),
            Component::ParentDir => {
                walked.pop();
            }
            Component::Normal(name) => {
                walked.push(name);
                if let Some(target) = target_of(&walked)? {
                    links += 1;
                    walked.pop();
                    rest = target.join(rest);
                }
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
        ahead = rest;
    }

    Err(Failure::cannot(
        Reason::LinkLoop,
        "follow",
        path.display(),
        "too many levels of symbolic links",
    ))
}

/// The actions that make each missing directory above the path, from the top down.
pub fn missing_parents(
    files: &dyn Files,
    path: &Path,
    attributes: Attributes,
) -> Result<Vec<Action>, Failure> {
    let mut actions = Vec::new();
    for parent in path.ancestors().skip(1) {
        if files.inspect(parent)?.is_some() {
            break;
        }
        let path = parent.to_owned();
        actions.insert(0, Action::MakeDirectory { path, attributes });
    }

    Ok(actions)
}

/// Where a path's replacement is made. It is hidden, so that kubelet and systemd skip it, and always
/// the same, so that what a crash left can be found. A draft is made in its own place.
pub fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    if name.starts_with(b".") && name.ends_with(DRAFT_SUFFIX) {
        return path.to_owned();
    }

    let stem = &name[..name.len().min(MAX_DRAFT_STEM_BYTES)];
    let draft = [b".", stem, DRAFT_SUFFIX].concat();
    path.with_file_name(OsStr::from_bytes(&draft))
}
