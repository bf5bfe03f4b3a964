//! Files under a root directory. Links are followed as if that directory were `/`, so an image's
//! absolute links never lead to this machine's own files.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use plimsoll_core::Failure;
use plimsoll_core::machine::{Attributes, Entry, Kind, follow_links};

use crate::{durable, text};

pub(super) struct Root {
    path: PathBuf,
}

impl Root {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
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
        let real = self.joined(&self.resolve(path)?);
        if_present(open(&real).and_then(text::read_bounded))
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

    pub fn write(&self, path: &Path, contents: &[u8], wanted: Attributes) -> Result<(), Failure> {
        let kept = self.inspect(path)?.filter(|entry| entry.kind == Kind::File);
        let kept = kept.as_ref().map_or(Attributes::mode(0o644), Attributes::of);
        let attributes =
            Attributes { mode: wanted.mode.or(kept.mode), uid: wanted.uid.or(kept.uid), gid: wanted.gid.or(kept.gid) };
        self.change("write", path, |real| {
            durable::replace(real, |file| file.write_all(contents).and_then(|()| set(file, attributes)))
        })
    }

    pub fn make_directory(&self, path: &Path, wanted: Attributes) -> Result<(), Failure> {
        let mode = wanted.mode.unwrap_or(0o755);
        self.change("create", path, |real| {
            DirBuilder::new().mode(mode | 0o700).create(real)?;
            set(&open(real)?, Attributes { mode: Some(mode), ..wanted })?;
            durable::sync_parent(real)
        })
    }

    pub fn set_attributes(&self, path: &Path, wanted: Attributes) -> Result<(), Failure> {
        self.change("set the mode and owner of", path, |real| {
            let file = open(real)?;
            set(&file, wanted).and_then(|()| file.sync_all())
        })
    }

    pub fn link(&self, path: &Path, target: &Path) -> Result<(), Failure> {
        self.change("link", path, |real| durable::replace_with(real, |draft| symlink(target, draft)))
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
            (Some(parent), Some(name)) => Ok(self.joined(&self.resolve(parent)?).join(name)),
            _ => Ok(self.joined(&self.resolve(path)?)),
        }
    }

    fn joined(&self, resolved: &Path) -> PathBuf {
        self.path.join(resolved.strip_prefix("/").unwrap_or(resolved))
    }
}

/// Never waits on a pipe, and never follows a link that was put there after the path was resolved.
fn open(real: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW).bits()).open(real)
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
