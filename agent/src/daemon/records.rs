//! The agent's own records in the state directory. Their names and shapes are those of format 1.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::agent::{LeaveRecord, PauseRecord, RecordWrite, RolloutRecord, StoredRollout};
use plimsoll_core::heat::Ledger;
use plimsoll_core::node::{self, GenerationHistory};
use plimsoll_host::bundle::BundleStore;
use plimsoll_host::machine::Host;
use plimsoll_host::state::StateDir;

use crate::pass::link::HELD_GENERATION;

const LEAVE: &str = "leaving";
const LEDGER: &str = "deployments";
const PAUSE: &str = "pause";
const ROLLOUT: &str = "rollout";

/// `None` ends the pause.
pub fn set_pause(state: &StateDir, pause: Option<PauseRecord>) -> Result<(), Failure> {
    match pause {
        Some(pause) => state.force_save(PAUSE, &pause),
        None => state.delete::<PauseRecord>(PAUSE),
    }
}

/// As it is stored.
pub fn load_pause(state: &StateDir) -> Result<Option<PauseRecord>, Failure> {
    state.load(PAUSE)
}

/// A pause that a wrong clock made too long is shortened, in its record too.
pub(super) fn load_corrected_pause(state: &StateDir) -> Result<Option<PauseRecord>, Failure> {
    let stored = load_pause(state)?;
    let Some(corrected) = stored.and_then(|pause| pause.after_clock_went_back(Timestamp::now()))
    else {
        return Ok(stored);
    };

    state.save(PAUSE, &corrected)?;
    Ok(Some(corrected))
}

pub(super) fn pause_file(state: &StateDir) -> PathBuf {
    state.path().join(format!("{PAUSE}.json"))
}

pub(super) fn load_leave(state: &StateDir) -> Result<Option<LeaveRecord>, Failure> {
    state.load(LEAVE)
}

pub(super) fn remove_leave(state: &StateDir) -> Result<(), Failure> {
    state.delete::<LeaveRecord>(LEAVE)
}

pub(super) fn load_ledger(state: &StateDir) -> Result<Ledger, Failure> {
    Ok(state.load(LEDGER)?.unwrap_or_default())
}

pub(super) fn store_ledger(state: &StateDir, ledger: &Ledger) -> Result<(), Failure> {
    state.save(LEDGER, ledger)
}

/// Joined by `+` if it names both a profile and a tree. `None` if the agent has never changed the
/// node.
pub(super) fn load_held_generation(state: &StateDir) -> Result<Option<String>, Failure> {
    state.load(HELD_GENERATION)
}

pub(super) fn load_rollout(
    state: &StateDir,
    root: Option<&Path>,
) -> Result<StoredRollout, Failure> {
    let bundles = BundleStore::new(state.clone()).load()?;
    let host = Host::new(root, state.clone());

    Ok(StoredRollout {
        active_bundle: bundles.active.map(|bundle| bundle.serial),
        staged_bundle: bundles.staged.map(|bundle| bundle.serial),
        record: state.load(ROLLOUT)?.unwrap_or_default(),
        has_applied: has_applied(state, &host).into(),
        boot_id: node::boot_id(&host),
    })
}

/// The history shows what a person applied by hand, and the passes that failed.
fn has_applied(state: &StateDir, host: &Host) -> Result<bool, Failure> {
    if load_held_generation(state)?.is_some() {
        return Ok(true);
    }

    let history = GenerationHistory::load(host)?;
    Ok(!history.generations.is_empty())
}

pub(super) fn store_rollout(state: &StateDir, record: &RolloutRecord) -> Result<(), Failure> {
    state.save(ROLLOUT, record)
}

pub(super) fn store(state: &StateDir, write: &RecordWrite) -> Result<(), Failure> {
    match write {
        RecordWrite::FirstChange => match load_held_generation(state)? {
            Some(_) => Ok(()),
            None => state.save(HELD_GENERATION, &String::new()),
        },
        RecordWrite::HeldGeneration(generation) => state.save(HELD_GENERATION, generation),
        RecordWrite::Leave(record) => state.force_save(LEAVE, record),
        RecordWrite::Ledger(ledger) => store_ledger(state, ledger),
        RecordWrite::Rollout(record) => store_rollout(state, record),
    }
}
