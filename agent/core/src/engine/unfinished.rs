//! The steps whose change was begun and not ended, by a kill, a power cut or a full disk. Kept in
//! the state directory, because half an archive can look just like a whole one.

use super::GraphStep;
use crate::Failure;
use crate::machine::{self, Machine};

const RECORD: &str = "unfinished";
/// A step that has left the tree is never ended, so the oldest make way.
const MAX_STEPS: usize = 1000;

/// Whether an earlier change of this step stopped part of the way through.
pub(super) fn includes(machine: &dyn Machine, step: &GraphStep) -> Result<bool, Failure> {
    if !step.options.is_resumable {
        return Ok(false);
    }

    let keys: Vec<String> = machine::load(machine, RECORD)?;
    Ok(keys.contains(&step.label.key()))
}

/// Records that the step's change has begun, or that it has ended.
pub(super) fn set(
    machine: &mut dyn Machine,
    step: &GraphStep,
    is_unfinished: bool,
) -> Result<(), Failure> {
    if !step.options.is_resumable {
        return Ok(());
    }

    let key = step.label.key();
    let mut keys: Vec<String> = machine::load(machine, RECORD)?;
    match keys.iter().position(|other| *other == key) {
        Some(at) if !is_unfinished => drop(keys.remove(at)),
        None if is_unfinished => keys.push(key),
        _ => return Ok(()),
    }

    if keys.len() > MAX_STEPS {
        keys.remove(0);
    }
    machine::save(machine, RECORD, &keys)
}
