//! Files under a root directory. Links are followed as if that directory were `/`, so an image's
//! absolute links never lead to this machine's own files.
//!
//! A path is first resolved as text, and then opened in a way that follows no link. One that is
//! swapped in between the two makes the call fail.

#[cfg(test)]
mod tests;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::{AtFlags, OFlag, open, readlinkat};
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{fchownat, symlinkat};
use plimsoll_core::machine::{Attributes, Entry, FileKind, follow_links};
use plimsoll_core::{Failure, Reason};

use crate::path_at::{PathAt, READ, TRAVERSE, names_in, open_resolved};
use crate::{durable, text, xattr};

/// A directory that stands for `/`. Its methods do what `core`'s `Files` and `Action` describe.
pub(crate) struct Root {
    path: PathBuf,
    /// Then the kernel follows links just as we would, and far faster.
    is_whole_machine: bool,
    /// For a root inside another, whose own path may change under it.
    held: Option<OwnedFd>,
}

/// Where a path of an offline root is on this machine, once its links are followed inside that
/// root.
pub fn place_under(root: &Path, path: &Path) -> PathBuf {
    let root = Root::new(root.to_owned());
    root.host_path(root.resolve(path).as_deref().unwrap_or(path))
}

impl Root {
    pub fn new(path: PathBuf) -> Self {
        Self {
            is_whole_machine: path == Path::new("/"),
            path,
            held: None,
        }
    }

    /// A directory as a root of its own.
    pub fn subtree(&self, path: &Path) -> Result<Self, Failure> {
        let held = self
            .open(path, TRAVERSE)
            .map_err(|error| self.failed(Reason::ReadFailed, "open", path, error))?;

        let mut subtree = Self::new(self.host_path(&self.resolve(path)?));
        subtree.held = Some(held.into());
        Ok(subtree)
    }

    /// The path with every link followed. It need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, Failure> {
        follow_links(path, |step| {
            link_target(&self.host_path(step))
                .map_err(|error| self.failed(Reason::ReadFailed, "inspect", path, error))
        })
    }

    /// Where a path without links is on this machine.
    pub fn host_path(&self, path: &Path) -> PathBuf {
        self.path.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Follows every link.
    pub fn open(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        if self.is_whole_machine {
            let opened = open(
                &self.path.join(path),
                flags | OFlag::O_CLOEXEC,
                Mode::empty(),
            )?;
            return Ok(opened.into());
        }

        let resolved = self.resolve(path).map_err(io::Error::other)?;
        let relative = Path::new(".").join(resolved.strip_prefix("/").unwrap_or(&resolved));

        let top = match &self.held {
            Some(top) => top,
            None => &open(&self.path, TRAVERSE | OFlag::O_CLOEXEC, Mode::empty())?,
        };
        open_resolved(top.as_fd(), &relative, flags).map(File::from)
    }

    /// Follows every link but one at the path's end.
    pub fn locate(&self, path: &Path) -> io::Result<PathAt> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            let itself = self.open(path, TRAVERSE)?;
            return Ok(PathAt::within(itself.into(), ".".as_ref()));
        };

        if self.is_whole_machine {
            Ok(PathAt::unanchored(&self.path.join(parent).join(name)))
        } else {
            Ok(PathAt::within(self.open(parent, TRAVERSE)?.into(), name))
        }
    }

    /// `None` unless the path leads to a regular file.
    pub fn size(&self, path: &Path) -> io::Result<Option<u64>> {
        let found = if self.is_whole_machine {
            fs::metadata(self.path.join(path))
        } else {
            self.open(path, OFlag::O_PATH)
                .and_then(|file| file.metadata())
        };
        size_of_file(found)
    }

    pub fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        let found = self.locate(path).and_then(|at| describe(&at));
        if_present(found).map_err(|error| self.failed(Reason::ReadFailed, "inspect", path, error))
    }

    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        let contents = self.open(path, READ).and_then(text::read_bounded);
        if_present(contents).map_err(|error| self.failed(Reason::ReadFailed, "read", path, error))
    }

    pub fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        let opened = self.open(directory, OFlag::O_DIRECTORY);
        let found = if_present(opened.and_then(|opened| names_in(opened.into())))
            .map_err(|error| self.failed(Reason::ReadFailed, "list", directory, error))?;

        let mut names: Vec<String> = found
            .iter()
            .flatten()
            .map(|name| name.to_string_lossy().into_owned())
            .collect();
        names.sort();
        Ok(names)
    }

    pub fn write(&self, path: &Path, contents: &[u8], wanted: Attributes) -> Result<(), Failure> {
        self.write_with(path, wanted, &mut |file| file.write_all(contents))
    }

    /// Replaces a file atomically. Attributes that are not given are kept from the old one, and so
    /// are its extended ones.
    pub fn write_with(
        &self,
        path: &Path,
        wanted: Attributes,
        fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.change("write", path, |at| {
            let old = match if_present(describe(at))? {
                Some(old) if old.kind == FileKind::File => Some(at.open(READ)?),
                _ => None,
            };
            write_like(at, old.as_ref(), wanted, fill)
        })
    }

    pub fn duplicate(&self, from: &Path, path: &Path) -> Result<(), Failure> {
        self.change("write", path, |at| {
            let original = self.open(from, READ)?;
            write_like(at, Some(&original), Attributes::default(), &mut |file| {
                io::copy(&mut &original, file).map(drop)
            })
        })
    }

    /// It is made under its own name, and not as a draft, because SELinux labels some directories
    /// by their names.
    pub fn make_directory(&self, path: &Path, wanted: Attributes) -> Result<(), Failure> {
        self.change("create", path, |at| {
            at.begin_directory()?;
            if let Err(error) = finish_directory(at, wanted) {
                let _ = at.remove_unfinished_directory();
                return Err(error);
            }
            at.sync_parent()
        })
    }

    pub fn set_attributes(&self, path: &Path, wanted: Attributes) -> Result<(), Failure> {
        self.change("set the mode and owner of", path, |at| {
            if matches!(describe(at)?.kind, FileKind::Link(_)) {
                return set_owner_of_link(at, wanted);
            }

            let file = at.open(READ)?;
            set_owner_and_mode(&file, wanted)?;
            file.sync_all()
        })
    }

    pub fn link(&self, path: &Path, target: &Path) -> Result<(), Failure> {
        self.change("link", path, |at| {
            durable::replace_with(at, |draft| {
                Ok(symlinkat(target, draft.directory(), &draft.name)?)
            })
        })
    }

    pub fn hard_link(&self, path: &Path, original: &Path) -> Result<(), Failure> {
        self.change("link", path, |at| {
            let original = self.locate(original)?;
            durable::replace_with(at, |draft| original.hard_link_as(draft))?;

            // A rename leaves both names if they were of one file already.
            durable::ignore_missing(durable::draft_of(at).unlink())
        })
    }

    pub fn rename(&self, from: &Path, path: &Path) -> Result<(), Failure> {
        self.change("move a file to", path, |at| {
            let from = self.locate(from)?;
            from.rename(at)?;
            from.sync_parent()?;
            at.sync_parent()
        })
    }

    pub fn set_times(
        &self,
        path: &Path,
        accessed: Option<i64>,
        modified: Option<i64>,
    ) -> Result<(), Failure> {
        let accessed = time_or_now(accessed);
        let modified = time_or_now(modified);

        self.change("touch", path, |at| {
            let flags = UtimensatFlags::NoFollowSymlink;
            utimensat(at.directory(), &at.name, &accessed, &modified, flags)?;
            Ok(())
        })
    }

    pub fn remove(&self, path: &Path) -> Result<(), Failure> {
        let located = match path.file_name() {
            Some(_) => self.locate(path),
            None => Err(io::Error::other("it is the root, or ends in `..`")),
        };

        durable::remove(located)
            .map_err(|error| self.failed(Reason::WriteFailed, "remove", path, error))
    }

    /// Locates the path for `make`, and names the action and the path if either fails.
    fn change(
        &self,
        action: &str,
        path: &Path,
        make: impl FnOnce(&PathAt) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.locate(path)
            .and_then(|at| make(&at))
            .map_err(|error| self.failed(Reason::WriteFailed, action, path, error))
    }

    fn failed(&self, reason: Reason, action: &str, path: &Path, error: io::Error) -> Failure {
        Failure::cannot(reason, action, self.host_path(path).display(), error)
    }
}

/// `None` if something else is there, or nothing.
fn link_target(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs::read_link(path) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
        other => if_present(other),
    }
}

/// Replaces a file. What is not `wanted` is as the `model` has it.
fn write_like(
    at: &PathAt,
    model: Option<&File>,
    wanted: Attributes,
    fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    durable::replace_at(at, |file| {
        fill(file)?;
        let Some(model) = model else {
            return set_owner_and_mode(file, wanted.or(Attributes::mode(0o644)));
        };

        let found = model.metadata()?;
        let fallback = Attributes {
            mode: Some(found.mode() & 0o7777),
            uid: Some(found.uid()),
            gid: Some(found.gid()),
        };
        xattr::carry_over(model, file)?;
        set_owner_and_mode(file, wanted.or(fallback))
    })
}

/// Unless a mode is given, a set-group-id bit from the parent stays.
fn finish_directory(at: &PathAt, wanted: Attributes) -> io::Result<()> {
    let made = at.open(OFlag::O_DIRECTORY)?;
    let inherited = made.metadata()?.mode() & Mode::S_ISGID.bits();
    set_owner_and_mode(&made, wanted.or(Attributes::mode(0o755 | inherited)))
}

/// The owner goes first, because changing it clears set-id bits.
fn set_owner_and_mode(file: &File, wanted: Attributes) -> io::Result<()> {
    let found = file.metadata()?;
    let uid = wanted.uid.filter(|uid| *uid != found.uid());
    let gid = wanted.gid.filter(|gid| *gid != found.gid());
    if uid.is_some() || gid.is_some() {
        fchown(file, uid, gid)?;
    }

    if let Some(mode) = wanted.mode {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// A link has no mode of its own.
fn set_owner_of_link(link: &PathAt, wanted: Attributes) -> io::Result<()> {
    let uid = wanted.uid.map(Into::into);
    let gid = wanted.gid.map(Into::into);
    let flags = AtFlags::AT_SYMLINK_NOFOLLOW;
    Ok(fchownat(link.directory(), &link.name, uid, gid, flags)?)
}

fn time_or_now(seconds: Option<i64>) -> TimeSpec {
    seconds.map_or(TimeSpec::UTIME_NOW, |seconds| TimeSpec::new(seconds, 0))
}

fn describe(at: &PathAt) -> io::Result<Entry> {
    let found = at.status()?;
    let kind = match SFlag::from_bits_truncate(found.st_mode) & SFlag::S_IFMT {
        SFlag::S_IFREG => FileKind::File,
        SFlag::S_IFDIR => FileKind::Directory,
        SFlag::S_IFLNK => FileKind::Link(readlinkat(at.directory(), &at.name)?.into()),
        _ => FileKind::Special,
    };

    Ok(Entry {
        kind,
        mode: found.st_mode & 0o7777,
        uid: found.st_uid,
        gid: found.st_gid,
    })
}

/// `None` unless a regular file was found.
pub(crate) fn size_of_file(found: io::Result<fs::Metadata>) -> io::Result<Option<u64>> {
    let file = if_present(found)?.filter(|found| found.is_file());
    Ok(file.map(|file| file.len()))
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
