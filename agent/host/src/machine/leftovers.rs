//! Clears away what a killed pass left: a draft, a directory that never got its mode, or a
//! command's temporary file.
//!
//! Before it makes one, a pass notes the path in the state directory. The note is a symbolic link
//! that is never followed, since one is made by a single call and needs no sync of its own. A note
//! that cannot be made stops no work: that work may be what frees the disk.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::readlinkat;
use nix::unistd::symlinkat;

use crate::durable::{self, ignore_missing};
use crate::path_at::PathAt;
use crate::process::ATTACHMENT_PREFIX;
use crate::root::Root;
use crate::state::StateDir;

/// The name of the note.
const NOTE: &str = "in-hand";

/// Notes the one path that is being made. The default notes nothing, as a dry run must.
#[derive(Default)]
pub(super) struct Leftovers {
    place: Option<PathAt>,
    is_noted: Cell<bool>,
}

/// What a path is noted as.
#[derive(Clone, Copy)]
pub(super) enum InHand {
    /// On the machine. The path itself is only ever removed as an unfinished directory.
    Managed,
    /// From the state directory.
    Stored,
    /// On the machine, and to be removed.
    Attachment,
}

/// Removes the note when it is dropped.
pub(super) struct Noted<'a>(&'a Leftovers);

impl InHand {
    /// What a note's target starts with.
    fn label(self) -> &'static Path {
        Path::new(match self {
            Self::Managed => "managed",
            Self::Stored => "stored",
            Self::Attachment => "attachment",
        })
    }
}

impl Leftovers {
    /// Clears away what the note names. Only for the pass that holds the machine's lock.
    pub fn collect(root: &Root, state: &StateDir) -> Self {
        let place = state.locate(Path::new(NOTE)).ok();

        if let Some(place) = &place
            && let Ok(target) = readlinkat(place.directory(), &place.name)
        {
            let target = PathBuf::from(target);
            if let Err(error) = ignore_missing(clear_away(&target, root, state)) {
                let target = target.display();
                tracing::warn!("cannot clear away what a killed pass left of {target}: {error}");
            }
            let _ = place.unlink();
        }

        Self {
            place,
            is_noted: Cell::new(false),
        }
    }

    /// While one path is noted, nothing else is: all that is made meanwhile is in its draft.
    pub fn note(&self, kind: InHand, path: &Path) -> Option<Noted<'_>> {
        let place = self.place.as_ref()?;
        if self.is_noted.replace(true) {
            return None;
        }

        let target = kind.label().join(path.strip_prefix("/").unwrap_or(path));
        let _ = symlinkat(&target, place.directory(), &place.name);
        Some(Noted(self))
    }
}

impl Drop for Noted<'_> {
    fn drop(&mut self) {
        self.0.is_noted.set(false);
        if let Some(place) = &self.0.place {
            let _ = place.unlink();
        }
    }
}

fn clear_away(target: &Path, root: &Root, state: &StateDir) -> io::Result<()> {
    if let Ok(path) = target.strip_prefix(InHand::Managed.label()) {
        let at = root.locate(&Path::new("/").join(path))?;
        ignore_missing(durable::draft_of(&at).remove_tree())?;
        return at.remove_unfinished_directory();
    }
    if let Ok(path) = target.strip_prefix(InHand::Stored.label()) {
        return durable::draft_of(&state.locate(path)?).unlink();
    }

    let name = target.file_name().unwrap_or_default().to_string_lossy();
    match target.strip_prefix(InHand::Attachment.label()) {
        Ok(path) if name.starts_with(ATTACHMENT_PREFIX) => {
            root.locate(&Path::new("/").join(path))?.unlink()
        }
        _ => Ok(()),
    }
}
