//! What systemd and its units have yet to be told. Kept in the state directory between passes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::machine::{self, Machine, UnitName, Verb};

const RECORD: &str = "owed";

/// The restarts and reloads that are owed for changes that may already have been made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PendingRestarts {
    pub daemon_reload: bool,
    pub units: BTreeMap<UnitName, Verb>,
}

impl PendingRestarts {
    /// Empty if the record was never saved.
    pub fn load(machine: &dyn Machine) -> Result<Self, Failure> {
        machine::load(machine, RECORD)
    }

    pub fn save(&self, machine: &mut dyn Machine) -> Result<(), Failure> {
        machine::save(machine, RECORD, self)
    }

    /// A restart takes the place of a reload, and never the other way round.
    pub fn add(&mut self, unit: &UnitName, verb: Verb) {
        let pending = self.units.entry(unit.clone()).or_insert(verb);
        *pending = verb.max(*pending);
    }
}
