//! What a node remembers of its profile: its generations, the keys that it owns, and the change in hand.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::health::Probe;
use crate::Failure;
use crate::engine::Owed;
use crate::machine::{self, Attributes, Machine, Verb};
use crate::node::profile::Owned;
use crate::node::{Component, Profile, Scope};
use crate::resource::SysctlName;

const MAX_GENERATIONS: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    /// Decided by the first pass on the running machine.
    pub adopted: Option<bool>,
    pub owned: Owned,
    pub generations: Vec<Generation>,
    pub hold: Option<Hold>,
    pub pending: Option<Pending>,
}

/// One desired state, and what became of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    pub number: u64,
    pub time: Timestamp,
    pub verdict: Verdict,
    pub failure: Option<Failure>,
    /// What applying it did.
    pub changes: Vec<String>,
    pub(super) profile: Profile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Good,
    /// It failed, but nothing that worked before had stopped working.
    LeftInPlace,
    RolledBack,
}

/// A profile that is not to be tried again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Hold {
    pub profile: Profile,
    pub why: Failure,
    /// What the node is kept at meanwhile.
    pub instead: Option<Profile>,
}

/// All that is needed to undo a change. Each part is saved before the step that it undoes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pending {
    /// The probes that passed before the change. Only these can reject it.
    pub passed: BTreeMap<Component, Probe>,
    pub owned: Owned,
    pub owed: Owed,
    /// `None` for a file that did not exist.
    pub files: BTreeMap<PathBuf, Option<SavedFile>>,
    pub sysctls: BTreeMap<SysctlName, String>,
    pub told: BTreeMap<Component, Vec<Verb>>,
    pub undoing: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SavedFile {
    pub base64: String,
    pub attributes: Attributes,
}

fn name(scope: Scope) -> String {
    match scope {
        Scope::Node => "node".into(),
        Scope::Only(component) => format!("node-{component}"),
    }
}

impl Record {
    pub fn load(machine: &dyn Machine, scope: Scope) -> Result<Self, Failure> {
        machine::load(machine, &name(scope))
    }

    pub fn save(&self, machine: &mut dyn Machine, scope: Scope) -> Result<(), Failure> {
        machine::save(machine, &name(scope), self)
    }

    pub fn last_good(&self) -> Option<&Generation> {
        self.generations
            .iter()
            .rfind(|generation| generation.verdict == Verdict::Good)
    }

    /// Whether the profile worked when it was last tried. If a repair of it fails once, the cause may
    /// lie elsewhere, such as someone stopping a program meanwhile.
    pub fn is_in_good_standing(&self, profile: &Profile) -> bool {
        let bears_on_it =
            |found: &&Generation| found.verdict != Verdict::RolledBack || found.profile == *profile;
        let last = self.generations.iter().rfind(bears_on_it);
        last.is_some_and(|last| last.verdict == Verdict::Good && last.profile == *profile)
    }

    /// Passes that repair drift add nothing: a generation is a desired state, not a pass.
    pub fn note(&mut self, mut generation: Generation) {
        let in_force = self
            .generations
            .iter()
            .rfind(|found| found.verdict != Verdict::RolledBack);
        let repeats = match generation.verdict {
            Verdict::Good => self.is_in_good_standing(&generation.profile),
            Verdict::LeftInPlace => {
                in_force.is_some_and(|found| found.profile == generation.profile)
            }
            Verdict::RolledBack => false,
        };
        if repeats {
            return;
        }
        generation.number = self.generations.last().map_or(1, |last| last.number + 1);
        self.generations.push(generation);
        if self.generations.len() > MAX_GENERATIONS {
            let keep_oldest = self.last_good().map(|good| good.number)
                == self.generations.first().map(|first| first.number);
            self.generations.remove(usize::from(keep_oldest));
        }
    }
}

pub struct History {
    /// Oldest first.
    pub generations: Vec<Generation>,
    /// The number of the one in force.
    pub current: Option<u64>,
}

impl History {
    pub fn load(machine: &dyn Machine) -> Result<Self, Failure> {
        let Record {
            generations, hold, ..
        } = Record::load(machine, Scope::Node)?;
        let instead = hold.and_then(|hold| hold.instead);
        let in_force = |generation: &&Generation| {
            generation.verdict != Verdict::RolledBack
                && instead
                    .as_ref()
                    .is_none_or(|kept| *kept == generation.profile)
        };
        Ok(Self {
            current: generations
                .iter()
                .rfind(in_force)
                .map(|generation| generation.number),
            generations,
        })
    }
}
