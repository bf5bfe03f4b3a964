//! Files under a root directory. Links are followed as if that directory were `/`, so an image's
//! absolute links never lead to this machine's own files.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use plimsoll_core::Failure;
use plimsoll_core::machine::{Attributes, Entry, Kind, follow_links};

use crate::{durable, text};

pub(super) struct Root {
    path: PathBuf,
    /// Then the kernel follows links just as we would, and far faster.
    is_whole_machine: bool,
}

impl Root {
    pub fn new(path: PathBuf) -> Self {
        Self { is_whole_machine: path == Path::new("/"), path }
    }

    pub fn resolve(&self, path: &Path) -> Result<PathBuf, Failure> {
        follow_links(path, |step| Ok(fs::read_link(self.joined(step)).ok()))
    }

    pub fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        let real = self.locate(path)?;
        let described = fs::symlink_metadata(&real).and_then(|found| describe(&real, &found));
        if_present(described).map_err(|error| Failure::cannot("ReadFailed", "inspect", real.display(), error))
    }

    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        let real = self.real(path)?;
        if_present(open(&real, self.is_whole_machine).and_then(text::read_bounded))
            .map_err(|error| Failure::cannot("ReadFailed", "read", real.display(), error))
    }

    pub fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        let real = self.joined(&self.resolve(directory)?);
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names =
            if_present(fs::read_dir(&real).and_then(|entries| entries.map(name).collect::<io::Result<Vec<_>>>()));
        let mut names =
            names.map_err(|error| Failure::cannot("ReadFailed", "list", real.display(), error))?.unwrap_or_default();
        names.sort();
        Ok(names)
    }

    /// Where the path leads on this machine.
    pub fn real(&self, path: &Path) -> Result<PathBuf, Failure> {
        Ok(if self.is_whole_machine { self.path.join(path) } else { self.joined(&self.resolve(path)?) })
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
        let kept = kept.as_ref().map_or(Attributes::mode(0o644), Attributes::of);
        let attributes =
            Attributes { mode: wanted.mode.or(kept.mode), uid: wanted.uid.or(kept.uid), gid: wanted.gid.or(kept.gid) };
        self.change("write", path, |real| {
            durable::replace(real, |file| fill(file).and_then(|()| set(file, attributes)))
        })
    }

    pub fn make_directory(&self, path: &Path, wanted: Attributes) -> Result<(), Failure> {
        let mode = wanted.mode.unwrap_or(0o755);
        self.change("create", path, |real| {
            DirBuilder::new().mode(mode | 0o700).create(real)?;
            set(&open(real, false)?, Attributes { mode: Some(mode), ..wanted })?;
            durable::sync_parent(real)
        })
    }

    pub fn set_attributes(&self, path: &Path, wanted: Attributes) -> Result<(), Failure> {
        self.change("set the mode and owner of", path, |real| {
            if real.is_symlink() {
                return lchown(real, wanted.uid, wanted.gid);
            }
            let file = open(real, false)?;
            set(&file, wanted).and_then(|()| file.sync_all())
        })
    }

    pub fn link(&self, path: &Path, target: &Path) -> Result<(), Failure> {
        self.change("link", path, |real| durable::replace_with(real, |draft| symlink(target, draft)))
    }

    pub fn hard_link(&self, path: &Path, original: &Path) -> Result<(), Failure> {
        let original = self.locate(original)?;
        self.change("link", path, |real| durable::replace_with(real, |draft| fs::hard_link(&original, draft)))
    }

    pub fn rename(&self, from: &Path, path: &Path) -> Result<(), Failure> {
        let from = self.locate(from)?;
        self.change("move a file to", path, |real| {
            fs::rename(&from, real).and_then(|()| durable::sync_parent(&from)).and_then(|()| durable::sync_parent(real))
        })
    }

    pub fn set_times(&self, path: &Path, accessed: Option<i64>, modified: Option<i64>) -> Result<(), Failure> {
        let time = |seconds: Option<i64>| seconds.map_or(TimeSpec::UTIME_NOW, |seconds| TimeSpec::new(seconds, 0));
        self.change("touch", path, |real| {
            Ok(utimensat(AT_FDCWD, real, &time(accessed), &time(modified), UtimensatFlags::NoFollowSymlink)?)
        })
    }

    pub fn remove(&self, path: &Path) -> Result<(), Failure> {
        self.change("remove", path, |real| match fs::symlink_metadata(real) {
            _ if real.components().eq(self.path.components()) => Err(io::Error::other("it is the root")),
            Ok(found) if found.is_dir() => fs::remove_dir_all(real).and_then(|()| durable::sync_parent(real)),
            _ => durable::remove(real),
        })
    }

    fn change(&self, action: &str, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Failure> {
        let real = self.locate(path)?;
        make(&real).map_err(|error| Failure::cannot("WriteFailed", action, real.display(), error))
    }

    /// Where the path is on this machine, without following a link at its end.
    fn locate(&self, path: &Path) -> Result<PathBuf, Failure> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if self.is_whole_machine => Ok(self.path.join(parent).join(name)),
            (Some(parent), Some(name)) => Ok(self.joined(&self.resolve(parent)?).join(name)),
            _ => Ok(self.joined(&self.resolve(path)?)),
        }
    }

    fn joined(&self, resolved: &Path) -> PathBuf {
        self.path.join(resolved.strip_prefix("/").unwrap_or(resolved))
    }
}

/// Never waits on a pipe. Unless told to, never follows a link that was put there after the path was resolved.
fn open(real: &Path, follow: bool) -> io::Result<File> {
    let flags = if follow { OFlag::O_NONBLOCK } else { OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW };
    File::options().read(true).custom_flags(flags.bits()).open(real)
}

/// The owner goes first, because changing it clears set-id bits.
fn set(file: &File, wanted: Attributes) -> io::Result<()> {
    let found = file.metadata()?;
    let (uid, gid) = (wanted.uid.filter(|uid| *uid != found.uid()), wanted.gid.filter(|gid| *gid != found.gid()));
    if uid.is_some() || gid.is_some() {
        fchown(file, uid, gid)?;
    }
    wanted.mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode)))
}

fn describe(real: &Path, found: &Metadata) -> io::Result<Entry> {
    let kind = match found.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Directory,
        kind if kind.is_symlink() => Kind::Link(fs::read_link(real)?),
        _ => Kind::Special,
    };
    Ok(Entry { kind, mode: found.mode() & 0o7777, uid: found.uid(), gid: found.gid() })
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_or_dot_dot_leads_out_of_the_root() {
        let temp = tempfile::tempdir().unwrap();
        let (inside, outside) = (temp.path().join("root"), temp.path().join("outside"));
        [&inside, &outside].iter().for_each(|directory| fs::create_dir(directory).unwrap());
        symlink(&outside, inside.join("absolute")).unwrap();
        symlink("../outside", inside.join("relative")).unwrap();
        fs::create_dir(inside.join("outside")).unwrap();
        let root = Root::new(inside.clone());
        assert!(root.write(Path::new("/absolute/a"), b"", Attributes::default()).is_err());
        root.write(Path::new("/relative/b"), b"", Attributes::default()).unwrap();
        root.write(Path::new("/../outside/c"), b"", Attributes::default()).unwrap();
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
        assert_eq!((root.read(path).unwrap().unwrap(), root.list(Path::new("/")).unwrap().len()), (b"new".to_vec(), 1));
    }
}
