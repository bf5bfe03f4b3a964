//! Puts an archive's members in place.
//!
//! Each file is replaced atomically, so a running binary can be upgraded and a crash leaves no half
//! of one. The destination is made a root of its own, so no link leads a write out of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use plimsoll_core::machine::{Archive, Attributes, Kind};
use plimsoll_core::{Failure, Reason};

use super::archive::{Item, Shape, walk};
use crate::root::Root;

struct Destination<'a> {
    archive: &'a Archive,
    machine: &'a Root,
    /// As the machine knows it.
    path: PathBuf,
    root: Root,
    /// What each directory is given last, because its own mode may forbid writing in it.
    directories: BTreeMap<PathBuf, Attributes>,
    /// From a member named `./`.
    own: Attributes,
}

pub(super) fn extract(
    machine: &Root,
    file: &File,
    archive: &Archive,
    into: &Path,
) -> Result<(), Failure> {
    let (path, root) = (machine.resolve(into)?, machine.subtree(into)?);
    let mut destination = Destination {
        archive,
        machine,
        path,
        root,
        directories: BTreeMap::new(),
        own: Attributes::default(),
    };
    walk(file, archive.strip, &mut |item| {
        destination.place(item).map_err(io::Error::other)
    })
    .map_err(|error| {
        Failure::cannot(Reason::ExtractFailed, "extract into", into.display(), error)
    })?;
    let due = destination
        .directories
        .iter()
        .rev()
        .filter(|(_, attributes)| **attributes != Attributes::default());
    due.into_iter()
        .try_for_each(|(path, attributes)| destination.root.set_attributes(path, *attributes))?;
    // A private `./` must not lock everyone out of the whole machine.
    if destination.path == Path::new("/") {
        Ok(())
    } else {
        machine.set_attributes(&destination.path, destination.own)
    }
}

impl Destination<'_> {
    /// A member's path from the destination, with the links that the machine would follow.
    fn contained(&self, path: &Path) -> Result<PathBuf, Failure> {
        let escapes = |_| {
            Failure::new(
                Reason::UnsafeArchive,
                format!("a link leads {} out of the destination", path.display()),
            )
        };
        self.machine
            .resolve(&self.path.join(path))?
            .strip_prefix(&self.path)
            .map(Path::to_owned)
            .map_err(escapes)
    }

    fn attributes(&self, path: &Path, recorded: Attributes) -> Attributes {
        let Archive {
            keep_owners,
            owner,
            owned,
            ..
        } = self.archive;
        let given = if path.starts_with(owned) {
            *owner
        } else {
            Attributes::default()
        };
        let kept =
            |id: Option<u32>| id.filter(|_| *keep_owners && nix::unistd::geteuid().is_root());
        Attributes {
            mode: recorded.mode,
            uid: given.uid.or(kept(recorded.uid)),
            gid: given.gid.or(kept(recorded.gid)),
        }
    }

    fn make_directory(&mut self, path: &Path, attributes: Attributes) -> Result<(), Failure> {
        match self.root.inspect(path)? {
            // Closed to others from the start, if it is to be in the end.
            None => self.root.make_directory(
                path,
                Attributes::mode(attributes.mode.unwrap_or(0o755) | 0o700),
            )?,
            Some(found) if found.kind == Kind::Directory => {}
            Some(_) => {
                return Err(Failure::cannot(
                    Reason::WrongFileType,
                    "create",
                    path.display(),
                    "something else is there",
                ));
            }
        }
        self.directories.insert(path.to_owned(), attributes);
        Ok(())
    }

    fn place(&mut self, item: Item<'_>) -> Result<(), Failure> {
        let parent = self.contained(item.path.parent().unwrap_or(Path::new("")))?;
        let is_new = |folder: &&Path| {
            folder.file_name().is_some() && !self.directories.contains_key(*folder)
        };
        for folder in parent
            .ancestors()
            .take_while(is_new)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            self.make_directory(folder, self.attributes(folder, Attributes::default()))?;
        }
        let path = parent.join(item.path.file_name().unwrap_or_default());
        let mode = item
            .attributes
            .mode
            .filter(|_| self.archive.keep_zip_modes || !item.is_zipped);
        let attributes = self.attributes(
            &path,
            Attributes {
                mode,
                ..item.attributes
            },
        );
        match &item.shape {
            Shape::Directory if item.path.file_name().is_none() => {
                self.own = attributes;
                Ok(())
            }
            Shape::Directory => self.make_directory(&self.contained(&path)?, attributes),
            Shape::Link(target) => self
                .root
                .link(&path, target)
                .and_then(|()| self.root.set_attributes(&path, attributes)),
            Shape::HardLink(original) => self.root.hard_link(&path, &self.contained(original)?),
            Shape::File => self.root.write_with(&path, attributes, &mut |file| {
                io::copy(item.contents, file)?;
                let modified = item
                    .modified
                    .and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
                modified.map_or(Ok(()), |time| file.set_modified(time))
            }),
        }
    }
}
