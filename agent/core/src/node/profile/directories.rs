//! The registries' directories that plimsoll has made. To containerd even an empty one hides
//! `_default`, so each goes once its files have.
//!
//! They have a record of their own, since an undo takes the node's record back and leaves them.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::Failure;
use crate::machine::{self, Action, Machine};

const RECORD: &str = "directories";

/// The action to perform before `directory` is made.
pub(super) fn note_as_made(machine: &dyn Machine, directory: &Path) -> Result<Action, Failure> {
    let mut made: Vec<PathBuf> = machine::load(machine, RECORD)?;
    made.retain(|it| it != directory);
    made.push(directory.to_owned());

    Ok(Action::Remember {
        name: RECORD,
        record: json!(made),
    })
}

/// For the end of a pass, whether its change was kept or undone.
pub(in crate::node) fn remove_emptied_directories(
    machine: &mut dyn Machine,
) -> Result<(), Failure> {
    let made: Vec<PathBuf> = machine::load(machine, RECORD)?;

    let mut emptied = Vec::new();
    for directory in &made {
        if machine.list(directory)?.is_empty() {
            emptied.push(directory);
        }
    }
    if emptied.is_empty() {
        return Ok(());
    }

    for &directory in &emptied {
        if machine.exists(directory)? {
            let path = directory.clone();
            machine.perform(&Action::Remove { path })?;
        }
    }

    let rest: Vec<_> = made.iter().filter(|it| !emptied.contains(it)).collect();
    machine::save(machine, RECORD, &rest)
}
