//! A name in a directory that is held open, so that no link swapped in above it can redirect a call.
//! No call here follows a link at the name itself unless it is told to.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2, renameat};
use nix::sys::stat::{FileStat, Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// For a directory that is only passed through.
pub const PASSAGE: OFlag = OFlag::O_PATH.union(OFlag::O_DIRECTORY);
/// Never waits on a pipe.
pub const READING: OFlag = OFlag::O_RDONLY.union(OFlag::O_NONBLOCK);

#[derive(Clone)]
pub struct Spot {
    directory: Option<Rc<OwnedFd>>,
    pub name: PathBuf,
}

impl Spot {
    /// A path that the kernel resolves anew for each call.
    pub fn at(path: &Path) -> Self {
        Self {
            directory: None,
            name: path.to_owned(),
        }
    }

    pub fn within(directory: OwnedFd, name: &OsStr) -> Self {
        Self {
            directory: Some(directory.into()),
            name: name.into(),
        }
    }

    pub fn beside(&self, name: &OsStr) -> Self {
        Self {
            directory: self.directory.clone(),
            name: self.name.with_file_name(name),
        }
    }

    pub fn directory(&self) -> BorrowedFd<'_> {
        self.directory
            .as_ref()
            .map_or(AT_FDCWD, |held| held.as_fd())
    }

    /// A file that this creates is its owner's alone.
    pub fn open(&self, flags: OFlag) -> io::Result<File> {
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(openat(
            self.directory(),
            &self.name,
            flags,
            Mode::S_IRUSR | Mode::S_IWUSR,
        )?
        .into())
    }

    pub fn status(&self) -> io::Result<FileStat> {
        Ok(fstatat(
            self.directory(),
            &self.name,
            AtFlags::AT_SYMLINK_NOFOLLOW,
        )?)
    }

    pub fn rename(&self, to: &Self) -> io::Result<()> {
        Ok(renameat(
            self.directory(),
            &self.name,
            to.directory(),
            &to.name,
        )?)
    }

    pub fn unlink(&self) -> io::Result<()> {
        Ok(unlinkat(
            self.directory(),
            &self.name,
            UnlinkatFlags::NoRemoveDir,
        )?)
    }

    pub fn remove_tree(&self) -> io::Result<()> {
        match self.unlink() {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {}
            done => return done,
        }
        let inside = Self::within(self.open(OFlag::O_DIRECTORY)?.into(), "first".as_ref());
        for name in names_in(inside.directory().try_clone_to_owned()?)? {
            inside.beside(name.as_os_str()).remove_tree()?;
        }
        Ok(unlinkat(
            self.directory(),
            &self.name,
            UnlinkatFlags::RemoveDir,
        )?)
    }

    pub fn sync_parent(&self) -> io::Result<()> {
        let parent = self
            .name
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        File::from(openat(
            self.directory(),
            parent,
            OFlag::O_DIRECTORY | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?)
        .sync_all()
    }
}

pub fn names_in(directory: OwnedFd) -> io::Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in Dir::from_fd(directory)? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).into()),
        }
    }
    Ok(names)
}

/// Opens a path that has been resolved already, and fails if a link has appeared in it since.
pub fn open_resolved(from: BorrowedFd<'_>, path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let flags = flags | OFlag::O_CLOEXEC;
    match openat2(
        from,
        path,
        OpenHow::new()
            .flags(flags)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
    ) {
        // A kernel before 5.6, or a container's filter.
        Err(Errno::ENOSYS | Errno::EPERM) => open_by_steps(from, path, flags),
        opened => Ok(opened?),
    }
}

fn open_by_steps(from: BorrowedFd<'_>, path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let (mut here, mut steps) = (None::<OwnedFd>, path.iter().peekable());
    while let Some(step) = steps.next() {
        let flags = if steps.peek().is_some() {
            PASSAGE
        } else {
            flags
        } | OFlag::O_NOFOLLOW
            | OFlag::O_CLOEXEC;
        here = Some(openat(
            here.as_ref().map_or(from, AsFd::as_fd),
            step,
            flags,
            Mode::empty(),
        )?);
    }
    here.ok_or_else(|| io::ErrorKind::NotFound.into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_resolved_path_opens_only_while_it_holds_no_link() {
        let temp = tempfile::tempdir().unwrap();
        let top = temp.path().canonicalize().unwrap();
        fs::create_dir(top.join("real"))
            .and_then(|()| fs::write(top.join("real/file"), ""))
            .unwrap();
        std::os::unix::fs::symlink("real", top.join("link")).unwrap();
        std::os::unix::fs::symlink("file", top.join("real/last")).unwrap();
        for open in [open_resolved, open_by_steps] {
            let opens = |path: &str, flags| open(AT_FDCWD, &top.join(path), flags).is_ok();
            assert!(opens("real/file", READING) && opens("real", PASSAGE));
            assert!(
                !opens("link/file", READING)
                    && !opens("real/last", READING)
                    && !opens("link", PASSAGE)
            );
        }
    }
}
