//! What systemd and its units have yet to be told. Kept in the state directory between passes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::machine::{self, Machine, Verb};
use crate::systemd::UnitName;

const RECORD: &str = "owed";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owed {
    pub daemon_reload: bool,
    pub units: BTreeMap<UnitName, Verb>,
}

impl Owed {
    pub fn load(machine: &dyn Machine) -> Result<Self, Failure> {
        machine::load(machine, RECORD)
    }

    pub fn save(&self, machine: &mut dyn Machine) -> Result<(), Failure> {
        machine::save(machine, RECORD, self)
    }

    pub fn add(&mut self, unit: &UnitName, verb: Verb) {
        let owed = self.units.entry(unit.clone()).or_insert(verb);
        *owed = verb.max(*owed);
    }
}
