//! Files under a root directory. Links are followed as if that directory were `/`, so an image's
//! absolute links never lead to this machine's own files.
//!
//! A path is first resolved as text, and then opened in a way that follows no link. One that is
//! swapped in between the two makes the call fail.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::{AtFlags, OFlag, open, readlinkat};
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{fchownat, linkat, symlinkat};
use plimsoll_core::machine::{Attributes, Entry, Kind, follow_links};
use plimsoll_core::{Failure, Reason};

use crate::spot::{PASSAGE, READING, Spot, names_in, open_resolved};
use crate::{durable, text};

pub(crate) struct Root {
    path: PathBuf,
    /// Then the kernel follows links just as we would, and far faster.
    is_whole_machine: bool,
    /// For a root inside another, whose own path may change under it.
    held: Option<OwnedFd>,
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
            .open(path, PASSAGE)
            .map_err(|error| self.failed(Reason::ReadFailed, "open", path, error))?;
        Ok(Self {
            held: Some(held.into()),
            ..Self::new(self.shown(&self.resolve(path)?))
        })
    }

    pub fn resolve(&self, path: &Path) -> Result<PathBuf, Failure> {
        follow_links(path, |step| Ok(fs::read_link(self.shown(step)).ok()))
    }

    /// Where a path without links is on this machine.
    pub fn shown(&self, path: &Path) -> PathBuf {
        self.path.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Follows every link.
    pub fn open(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        if self.is_whole_machine {
            return Ok(open(
                &self.path.join(path),
                flags | OFlag::O_CLOEXEC,
                Mode::empty(),
            )?
            .into());
        }
        let resolved = self.resolve(path).map_err(io::Error::other)?;
        let relative = Path::new(".").join(resolved.strip_prefix("/").unwrap_or(&resolved));
        let below = |top: &OwnedFd| open_resolved(top.as_fd(), &relative, flags).map(File::from);
        match &self.held {
            Some(top) => below(top),
            None => below(&open(
                &self.path,
                PASSAGE | OFlag::O_CLOEXEC,
                Mode::empty(),
            )?),
        }
    }

    /// Follows every link but one at the path's end.
    pub fn locate(&self, path: &Path) -> io::Result<Spot> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if self.is_whole_machine => {
                Ok(Spot::at(&self.path.join(parent).join(name)))
            }
            (Some(parent), Some(name)) => {
                Ok(Spot::within(self.open(parent, PASSAGE)?.into(), name))
            }
            _ => Ok(Spot::within(self.open(path, PASSAGE)?.into(), ".".as_ref())),
        }
    }

    /// `None` unless the path leads to a regular file.
    pub fn size(&self, path: &Path) -> io::Result<Option<u64>> {
        size_of_file(match self.is_whole_machine {
            true => fs::metadata(self.path.join(path)),
            false => self
                .open(path, OFlag::O_PATH)
                .and_then(|file| file.metadata()),
        })
    }

    pub fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        if_present(self.locate(path).and_then(|spot| describe(&spot)))
            .map_err(|error| self.failed(Reason::ReadFailed, "inspect", path, error))
    }

    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        if_present(self.open(path, READING).and_then(text::read_bounded))
            .map_err(|error| self.failed(Reason::ReadFailed, "read", path, error))
    }

    pub fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        let names = if_present(
            self.open(directory, OFlag::O_DIRECTORY)
                .and_then(|opened| names_in(opened.into())),
        )
        .map_err(|error| self.failed(Reason::ReadFailed, "list", directory, error))?;
        let mut names: Vec<String> = names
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

    pub fn write_with(
        &self,
        path: &Path,
        wanted: Attributes,
        fill: &mut dyn FnMut(&mut File) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let kept = self.inspect(path)?.filter(|entry| entry.kind == Kind::File);
        let attributes = wanted.or(kept
            .as_ref()
            .map_or(Attributes::mode(0o644), Attributes::of));
        self.change("write", path, |spot| {
            durable::replace_at(spot, |file| fill(file).and_then(|()| set(file, attributes)))
        })
    }

    pub fn make_directory(&self, path: &Path, wanted: Attributes) -> Result<(), Failure> {
        self.change("create", path, |spot| {
            mkdirat(spot.directory(), &spot.name, Mode::S_IRWXU)?;
            let made = spot.open(OFlag::O_DIRECTORY)?;
            let usual = || {
                made.metadata()
                    .map(|found| 0o755 | (found.mode() & Mode::S_ISGID.bits()))
            };
            set(
                &made,
                Attributes {
                    mode: Some(wanted.mode.map_or_else(usual, Ok)?),
                    ..wanted
                },
            )?;
            spot.sync_parent()
        })
    }

    pub fn set_attributes(&self, path: &Path, wanted: Attributes) -> Result<(), Failure> {
        self.change("set the mode and owner of", path, |spot| {
            if matches!(describe(spot)?.kind, Kind::Link(_)) {
                let (uid, gid) = (wanted.uid.map(Into::into), wanted.gid.map(Into::into));
                return Ok(fchownat(
                    spot.directory(),
                    &spot.name,
                    uid,
                    gid,
                    AtFlags::AT_SYMLINK_NOFOLLOW,
                )?);
            }
            let file = spot.open(READING)?;
            set(&file, wanted).and_then(|()| file.sync_all())
        })
    }

    pub fn link(&self, path: &Path, target: &Path) -> Result<(), Failure> {
        self.change("link", path, |spot| {
            durable::replace_with(spot, |draft| {
                Ok(symlinkat(target, draft.directory(), &draft.name)?)
            })
        })
    }

    pub fn hard_link(&self, path: &Path, original: &Path) -> Result<(), Failure> {
        self.change("link", path, |spot| {
            let from = self.locate(original)?;
            durable::replace_with(spot, |draft| {
                Ok(linkat(
                    from.directory(),
                    &from.name,
                    draft.directory(),
                    &draft.name,
                    AtFlags::empty(),
                )?)
            })
        })
    }

    pub fn rename(&self, from: &Path, path: &Path) -> Result<(), Failure> {
        self.change("move a file to", path, |spot| {
            let from = self.locate(from)?;
            from.rename(spot)
                .and_then(|()| from.sync_parent())
                .and_then(|()| spot.sync_parent())
        })
    }

    pub fn set_times(
        &self,
        path: &Path,
        accessed: Option<i64>,
        modified: Option<i64>,
    ) -> Result<(), Failure> {
        let time = |seconds: Option<i64>| {
            seconds.map_or(TimeSpec::UTIME_NOW, |seconds| TimeSpec::new(seconds, 0))
        };
        let (accessed, modified) = (time(accessed), time(modified));
        self.change("touch", path, |spot| {
            Ok(utimensat(
                spot.directory(),
                &spot.name,
                &accessed,
                &modified,
                UtimensatFlags::NoFollowSymlink,
            )?)
        })
    }

    pub fn remove(&self, path: &Path) -> Result<(), Failure> {
        let named = path
            .file_name()
            .ok_or_else(|| io::Error::other("it is the root, or ends in `..`"));
        durable::remove(named.and_then(|_| self.locate(path)))
            .map_err(|error| self.failed(Reason::WriteFailed, "remove", path, error))
    }

    fn change(
        &self,
        action: &str,
        path: &Path,
        make: impl FnOnce(&Spot) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.locate(path)
            .and_then(|spot| make(&spot))
            .map_err(|error| self.failed(Reason::WriteFailed, action, path, error))
    }

    fn failed(&self, reason: Reason, action: &str, path: &Path, error: io::Error) -> Failure {
        Failure::cannot(reason, action, self.shown(path).display(), error)
    }
}

/// The owner goes first, because changing it clears set-id bits.
fn set(file: &File, wanted: Attributes) -> io::Result<()> {
    let found = file.metadata()?;
    let (uid, gid) = (
        wanted.uid.filter(|uid| *uid != found.uid()),
        wanted.gid.filter(|gid| *gid != found.gid()),
    );
    if uid.is_some() || gid.is_some() {
        fchown(file, uid, gid)?;
    }
    wanted.mode.map_or(Ok(()), |mode| {
        file.set_permissions(Permissions::from_mode(mode))
    })
}

fn describe(spot: &Spot) -> io::Result<Entry> {
    let found = spot.status()?;
    let kind = match SFlag::from_bits_truncate(found.st_mode) & SFlag::S_IFMT {
        SFlag::S_IFREG => Kind::File,
        SFlag::S_IFDIR => Kind::Directory,
        SFlag::S_IFLNK => Kind::Link(readlinkat(spot.directory(), &spot.name)?.into()),
        _ => Kind::Special,
    };
    Ok(Entry {
        kind,
        mode: found.st_mode & 0o7777,
        uid: found.st_uid,
        gid: found.st_gid,
    })
}

pub(crate) fn size_of_file(found: io::Result<fs::Metadata>) -> io::Result<Option<u64>> {
    Ok(if_present(found)?
        .filter(|found| found.is_file())
        .map(|found| found.len()))
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn a_directory_that_keeps_turning_into_a_link_never_leads_out() {
        let temp = tempfile::tempdir().unwrap();
        let (inside, outside) = (temp.path().join("root"), temp.path().join("outside"));
        [&inside.join("real"), &outside]
            .iter()
            .for_each(|directory| fs::create_dir_all(directory).unwrap());
        fs::write(outside.join("file"), "theirs")
            .and_then(|()| symlink(&outside, inside.join("link")))
            .unwrap();
        let (root, path, done) = (
            Root::new(inside.clone()),
            Path::new("/etc/file"),
            AtomicBool::new(false),
        );
        let mut leaked = false;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for name in ["real", "link"]
                    .iter()
                    .cycle()
                    .take_while(|_| !done.load(Ordering::Relaxed))
                {
                    let (resting, active) = (inside.join(name), inside.join("etc"));
                    fs::rename(&resting, &active)
                        .and_then(|()| fs::rename(&active, &resting))
                        .unwrap();
                }
            });
            for _ in 0..500 {
                leaked |= root.read(path) == Ok(Some(b"theirs".into()));
                let _ = (
                    root.write(path, b"ours", Attributes::default()),
                    root.remove(path),
                );
            }
            done.store(true, Ordering::Relaxed);
        });
        assert!(!leaked);
        assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "theirs");
    }

    #[test]
    fn a_link_swapped_in_while_a_file_is_written_does_not_redirect_it() {
        let temp = tempfile::tempdir().unwrap();
        let (inside, outside) = (temp.path().join("root"), temp.path().join("outside"));
        [&inside.join("etc"), &outside]
            .iter()
            .for_each(|directory| fs::create_dir_all(directory).unwrap());
        let mut swap = |file: &mut File| {
            assert_eq!(file.metadata()?.mode() & 0o077, 0, "a draft is private");
            fs::rename(inside.join("etc"), inside.join("moved"))
                .and_then(|()| symlink(&outside, inside.join("etc")))
        };
        Root::new(inside.clone())
            .write_with(Path::new("/etc/a"), Attributes::default(), &mut swap)
            .unwrap();
        assert!(inside.join("moved/a").exists() && fs::read_dir(outside).unwrap().count() == 0);
    }

    #[test]
    fn no_link_or_dot_dot_leads_out_of_the_root() {
        let temp = tempfile::tempdir().unwrap();
        let (inside, outside) = (temp.path().join("root"), temp.path().join("outside"));
        [&inside, &outside]
            .iter()
            .for_each(|directory| fs::create_dir(directory).unwrap());
        symlink(&outside, inside.join("absolute")).unwrap();
        symlink("../outside", inside.join("relative")).unwrap();
        fs::create_dir(inside.join("outside")).unwrap();
        let root = Root::new(inside.clone());
        assert!(
            root.write(Path::new("/absolute/a"), b"", Attributes::default())
                .is_err()
        );
        root.write(Path::new("/relative/b"), b"", Attributes::default())
            .unwrap();
        root.write(Path::new("/../outside/c"), b"", Attributes::default())
            .unwrap();
        assert_eq!(root.list(Path::new("/outside")).unwrap(), ["b", "c"]);
        assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
        assert!(root.remove(Path::new("/outside/..")).is_err());
    }

    #[test]
    fn a_replaced_file_keeps_its_mode() {
        let temp = tempfile::tempdir().unwrap();
        let (root, path) = (Root::new(temp.path().into()), Path::new("/secret"));
        root.write(path, b"old", Attributes::mode(0o600)).unwrap();
        root.write(path, b"new", Attributes::default()).unwrap();
        assert_eq!(root.inspect(path).unwrap().unwrap().mode, 0o600);
        assert_eq!(
            (
                root.read(path).unwrap().unwrap(),
                root.list(Path::new("/")).unwrap().len()
            ),
            (b"new".to_vec(), 1)
        );
    }
}
