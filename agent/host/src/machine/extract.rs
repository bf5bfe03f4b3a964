//! Puts an archive's members in place.
//!
//! Each file is replaced atomically, so a running binary can be upgraded and a crash leaves no half
//! of one. The destination is made a root of its own, so no link leads a write out of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use plimsoll_core::machine::{Archive, Attributes, FileKind};
use plimsoll_core::{Failure, Reason};

use super::archive::{MemberKind, OpenMember, walk};
use super::leftovers::{InHand, Leftovers, Noted};
use crate::root::Root;

/// The directory that an archive is being extracted into.
struct Destination<'a> {
    archive: &'a Archive,
    machine: &'a Root,
    leftovers: &'a Leftovers,
    /// As the machine knows it.
    path: PathBuf,
    root: Root,
    /// What each directory is given last, because its own mode may forbid writing in it.
    directories: BTreeMap<PathBuf, Attributes>,
    /// From a member named `./`.
    own_attributes: Attributes,
}

/// `into` must exist. Members that were placed before a failure stay.
pub(super) fn extract(
    machine: &Root,
    leftovers: &Leftovers,
    file: &File,
    archive: &Archive,
    into: &Path,
) -> Result<(), Failure> {
    let mut destination = Destination {
        archive,
        machine,
        leftovers,
        path: machine.resolve(into)?,
        root: machine.subtree(into)?,
        directories: BTreeMap::new(),
        own_attributes: Attributes::default(),
    };

    let placed = walk(file, archive.strip, &mut |member| {
        destination.place(member).map_err(io::Error::other)
    });
    placed.map_err(|error| {
        Failure::cannot(Reason::ExtractFailed, "extract into", into.display(), error)
    })?;

    destination.finish_directories()
}

impl<'a> Destination<'a> {
    fn place(&mut self, member: OpenMember<'_>) -> Result<(), Failure> {
        let parent = self.resolve_inside(member.path.parent().unwrap_or(Path::new("")))?;
        self.make_missing_directories(&parent)?;
        let path = parent.join(member.path.file_name().unwrap_or_default());

        let mut recorded = member.attributes;
        if member.is_zipped && !self.archive.keep_zip_modes {
            recorded.mode = None;
        }
        let attributes = self.attributes_for(&path, recorded);

        match &member.kind {
            MemberKind::Directory if member.path.file_name().is_none() => {
                self.own_attributes = attributes;
                Ok(())
            }
            MemberKind::Directory => self.make_directory(&self.resolve_inside(&path)?, attributes),
            MemberKind::Link(target) => {
                let _noted = self.note(&path);
                self.root.link(&path, target)?;
                self.root.set_attributes(&path, attributes)
            }
            MemberKind::HardLink(original) => {
                let _noted = self.note(&path);
                self.root.hard_link(&path, &self.resolve_inside(original)?)
            }
            MemberKind::File => {
                let _noted = self.note(&path);
                self.root.write_with(&path, attributes, &mut |file| {
                    io::copy(member.contents, file)?;
                    set_modified(file, member.modified)
                })
            }
        }
    }

    fn note(&self, member: &Path) -> Option<Noted<'a>> {
        self.leftovers
            .note(InHand::Managed, &self.path.join(member))
    }

    /// A member's path from the destination, with the links that the machine would follow.
    fn resolve_inside(&self, path: &Path) -> Result<PathBuf, Failure> {
        let resolved = self.machine.resolve(&self.path.join(path))?;

        let Ok(inside) = resolved.strip_prefix(&self.path) else {
            let message = format!("a link leads {} out of the destination", path.display());
            return Err(Failure::new(Reason::UnsafeArchive, message));
        };
        Ok(inside.to_owned())
    }

    /// An owner that the state gives wins over the one that the archive records.
    fn attributes_for(&self, path: &Path, mut recorded: Attributes) -> Attributes {
        let keeps_owners = self.archive.keep_owners && nix::unistd::geteuid().is_root();
        if !keeps_owners {
            recorded.uid = None;
            recorded.gid = None;
        }

        if path.starts_with(&self.archive.owned) {
            recorded.uid = self.archive.owner.uid.or(recorded.uid);
            recorded.gid = self.archive.owner.gid.or(recorded.gid);
        }
        recorded
    }

    /// An archive need not list the directories that its members are in.
    fn make_missing_directories(&mut self, deepest: &Path) -> Result<(), Failure> {
        let unseen: Vec<&Path> = deepest
            .ancestors()
            .take_while(|folder| {
                folder.file_name().is_some() && !self.directories.contains_key(*folder)
            })
            .collect();

        for folder in unseen.into_iter().rev() {
            self.make_directory(folder, self.attributes_for(folder, Attributes::default()))?;
        }
        Ok(())
    }

    fn make_directory(&mut self, path: &Path, attributes: Attributes) -> Result<(), Failure> {
        match self.root.inspect(path)? {
            None => {
                // Closed to others from the start, if it is to be in the end.
                let mode = attributes.mode.unwrap_or(0o755) | 0o700;
                let _noted = self.note(path);
                self.root.make_directory(path, Attributes::mode(mode))?;
            }
            Some(found) if found.kind == FileKind::Directory => {
                // An earlier extraction may have closed it, which stops all but root.
                if attributes.mode.is_some() && found.mode & 0o700 != 0o700 {
                    let opened = Attributes::mode(found.mode | 0o700);
                    self.root.set_attributes(path, opened)?;
                }
            }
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

    /// Gives each directory its mode and owner, the deepest first.
    fn finish_directories(&self) -> Result<(), Failure> {
        for (path, attributes) in self.directories.iter().rev() {
            if *attributes != Attributes::default() {
                self.root.set_attributes(path, *attributes)?;
            }
        }

        // A private `./` must not lock everyone out of the whole machine.
        if self.path == Path::new("/") {
            return Ok(());
        }
        self.machine.set_attributes(&self.path, self.own_attributes)
    }
}

fn set_modified(file: &File, seconds: Option<u64>) -> io::Result<()> {
    let time = seconds.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
    time.map_or(Ok(()), |time| file.set_modified(time))
}
