//! A name in a directory that is held open, so that no link swapped in above it can redirect a
//! call.
//! No call here follows a link at the name itself.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2, renameat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

/// For a directory that is only passed through.
pub const TRAVERSE: OFlag = OFlag::O_PATH.union(OFlag::O_DIRECTORY);
/// Never waits on a pipe.
pub const READ: OFlag = OFlag::O_RDONLY.union(OFlag::O_NONBLOCK);

/// The sticky bit means nothing where only the owner may write.
const UNFINISHED_DIRECTORY: Mode = Mode::S_IRWXU.union(Mode::S_ISVTX);

/// The directory and the name that `openat` and its kin take.
#[derive(Clone)]
pub struct PathAt {
    /// `None` for the working directory.
    directory: Option<Rc<OwnedFd>>,
    pub name: PathBuf,
}

impl PathAt {
    /// A path that the kernel resolves anew for each call.
    pub fn unanchored(path: &Path) -> Self {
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

    /// Another name in the same directory.
    pub fn sibling(&self, name: &OsStr) -> Self {
        Self {
            directory: self.directory.clone(),
            name: self.name.with_file_name(name),
        }
    }

    /// What is in the directory at this path, in no order.
    pub fn children(&self) -> io::Result<Vec<Self>> {
        let directory = Rc::new(OwnedFd::from(self.open(OFlag::O_DIRECTORY)?));

        let mut children = Vec::new();
        for name in names_in(directory.try_clone()?)? {
            children.push(Self {
                directory: Some(Rc::clone(&directory)),
                name,
            });
        }
        Ok(children)
    }

    /// What the name is relative to.
    pub fn directory(&self) -> BorrowedFd<'_> {
        self.directory
            .as_ref()
            .map_or(AT_FDCWD, |held| held.as_fd())
    }

    /// A file that this creates is its owner's alone.
    pub fn open(&self, flags: OFlag) -> io::Result<File> {
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        Ok(openat(self.directory(), &self.name, flags, mode)?.into())
    }

    /// As `lstat`.
    pub fn status(&self) -> io::Result<FileStat> {
        let flags = AtFlags::AT_SYMLINK_NOFOLLOW;
        Ok(fstatat(self.directory(), &self.name, flags)?)
    }

    pub fn make_private_directory(&self) -> io::Result<()> {
        Ok(mkdirat(self.directory(), &self.name, Mode::S_IRWXU)?)
    }

    /// Private, and marked by a mode that nothing else has until it is given its own.
    pub fn begin_directory(&self) -> io::Result<()> {
        Ok(mkdirat(self.directory(), &self.name, UNFINISHED_DIRECTORY)?)
    }

    /// Removes an empty directory that is still as [`Self::begin_directory`] made it.
    pub fn remove_unfinished_directory(&self) -> io::Result<()> {
        // The set-group-id bit is the parent's.
        let mode = self.status()?.st_mode & !Mode::S_ISGID.bits();
        if mode != SFlag::S_IFDIR.bits() | UNFINISHED_DIRECTORY.bits() {
            return Ok(());
        }

        unlinkat(self.directory(), &self.name, UnlinkatFlags::RemoveDir)?;
        Ok(())
    }

    pub fn rename(&self, to: &Self) -> io::Result<()> {
        renameat(self.directory(), &self.name, to.directory(), &to.name)?;
        Ok(())
    }

    /// Gives this file a second name, which must be free.
    pub fn hard_link_as(&self, to: &Self) -> io::Result<()> {
        let flags = AtFlags::empty();
        linkat(
            self.directory(),
            &self.name,
            to.directory(),
            &to.name,
            flags,
        )?;
        Ok(())
    }

    /// Removes anything but a directory.
    pub fn unlink(&self) -> io::Result<()> {
        unlinkat(self.directory(), &self.name, UnlinkatFlags::NoRemoveDir)?;
        Ok(())
    }

    /// Removes a file, a link, or a directory with all that is in it.
    pub fn remove_tree(&self) -> io::Result<()> {
        match self.unlink() {
            Err(error) if error.kind() == ErrorKind::IsADirectory => {}
            done => return done,
        }

        for child in self.children()? {
            child.remove_tree()?;
        }
        unlinkat(self.directory(), &self.name, UnlinkatFlags::RemoveDir)?;
        Ok(())
    }

    /// Makes a change to this name survive a power cut.
    pub fn sync_parent(&self) -> io::Result<()> {
        let parent = match self.name.parent() {
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        };

        let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let opened = openat(self.directory(), parent, flags, Mode::empty())?;
        File::from(opened).sync_all()
    }
}

/// In no order, and without `.` and `..`.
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
    let how = OpenHow::new()
        .flags(flags)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);

    match openat2(from, path, how) {
        // A kernel before 5.6, or a container's filter.
        Err(Errno::ENOSYS | Errno::EPERM) => open_by_steps(from, path, flags),
        opened => Ok(opened?),
    }
}

fn open_by_steps(from: BorrowedFd<'_>, path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let mut reached: Option<OwnedFd> = None;
    let mut steps = path.iter().peekable();

    while let Some(step) = steps.next() {
        let is_last = steps.peek().is_none();
        let purpose = if is_last { flags } else { TRAVERSE };
        let flags = purpose | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;

        let directory = reached.as_ref().map_or(from, AsFd::as_fd);
        reached = Some(openat(directory, step, flags, Mode::empty())?);
    }
    reached.ok_or_else(|| ErrorKind::NotFound.into())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_resolved_path_opens_only_while_it_holds_no_link() {
        let temp = tempfile::tempdir().unwrap();
        let top = temp.path().canonicalize().unwrap();
        fs::create_dir(top.join("real")).unwrap();
        fs::write(top.join("real/file"), "").unwrap();
        symlink("real", top.join("link")).unwrap();
        symlink("file", top.join("real/last")).unwrap();

        for open in [open_resolved, open_by_steps] {
            for (path, flags, opens) in [
                ("real/file", READ, true),
                ("real", TRAVERSE, true),
                ("link/file", READ, false),
                ("real/last", READ, false),
                ("link", TRAVERSE, false),
            ] {
                let opened = open(AT_FDCWD, &top.join(path), flags);
                assert_eq!(opened.is_ok(), opens, "{path}");
            }
        }
    }
}
