//! Looks at a path on the machine, through any link.

use std::path::Path;

use plimsoll_core::Failure;
use plimsoll_core::machine::{Entry, FileKind, Machine};

/// What the path leads to.
pub fn inspect_target(machine: &dyn Machine, path: &Path) -> Result<Option<Entry>, Failure> {
    match machine.inspect(path)? {
        Some(Entry {
            kind: FileKind::Link(_),
            ..
        }) => machine.inspect(&machine.resolve(path)?),
        other => Ok(other),
    }
}

/// True for a link to a directory too.
pub fn is_directory(machine: &dyn Machine, path: &Path) -> Result<bool, Failure> {
    Ok(inspect_target(machine, path)?.is_some_and(|found| found.kind == FileKind::Directory))
}
