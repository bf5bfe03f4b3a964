//! What a node remembers of its profile: its generations, the keys that it owns, and the change in
//! hand. The names of the fields are stored, and a later release must read them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::boot::Unbooted;
use super::pod::PodTraces;
use super::probe::Probes;
use super::proof::{PodBaseline, Proof};
use super::reboot::PendingReboot;
use crate::Failure;
use crate::digest::Algorithm;
use crate::engine::PendingRestarts;
use crate::machine::{self, Attributes, Machine, SysctlName, Verb};
use crate::node::profile::OwnedSettings;
use crate::node::{Component, Profile, ProfileScope};

const MAX_GENERATIONS: usize = 20;
/// For each generation.
const MAX_REPAIRS: usize = 10;
/// How many hex digits of its hash name a generation.
const NAME_DIGITS: usize = 8;

/// The record `node` in the state directory, or `node-PROGRAM` for a profile of one program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NodeRecord {
    /// Decided by the first pass on the running machine.
    pub adopted: Option<bool>,
    pub owned: OwnedSettings,
    /// Oldest first.
    pub generations: Vec<Generation>,
    pub hold: Option<HeldProfile>,
    /// Set from a change's first action until it is kept or undone.
    pub pending: Option<UndoLog>,
    /// Set until a throw-away pod is known to be gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof_pod: Option<PodTraces>,
    /// Set from a change until a boot has proved it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unbooted: Option<Unbooted>,
    /// Set from just before a reboot until a pass has judged it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<PendingReboot>,
    /// The last request in `/run/reboot-required` that got a reboot, until that file is seen gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebooted_for: Option<String>,
    /// The name of the profile that was declared when this release took over from an earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_at_upgrade: Option<String>,
}

/// One desired state, and what became of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    pub number: u64,
    pub time: Timestamp,
    pub verdict: GenerationVerdict,
    pub failure: Option<Failure>,
    /// What applying it did.
    pub changes: Vec<String>,
    pub(super) profile: Profile,
    /// The hash that `plimsoll status` shows. Those that an earlier release added have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Each key and flag that applying it changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<String>,
    /// `None` if it restarted nothing, or a program failed before a pod could be tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
    /// The same, at the first boot after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_proof: Option<Proof>,
    /// The last repairs of drift from it, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<Repair>,
    /// The generation that `plimsoll rollback` made this one from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restores: Option<u64>,
}

/// A pass that changed the node without changing its generation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repair {
    pub time: Timestamp,
    pub changes: Vec<String>,
    pub settings: Vec<String>,
}

/// A short name for what a profile declares. Nodes and Heat hold it, so its recipe never changes.
pub fn generation_name(profile: &Profile) -> String {
    let declared = serde_json::json!(profile).to_string();
    let mut name = Algorithm::Sha256.hex(declared.as_bytes());
    name.truncate(NAME_DIGITS);
    name
}

/// What became of a generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GenerationVerdict {
    /// Every step worked, and every program answered.
    Good,
    /// It failed, but nothing that worked before had stopped working.
    LeftInPlace,
    /// It broke a program or new pods, at once or after a boot, and was undone.
    RolledBack,
}

/// A profile that is not to be tried again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct HeldProfile {
    pub profile: Profile,
    pub why: Failure,
    /// What the node is kept at meanwhile.
    pub instead: Option<Profile>,
}

/// All that is needed to undo a change. Each part is saved before the step that it undoes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct UndoLog {
    /// The probes that passed before the change. Only these can reject it.
    pub passed: Probes,
    /// The keys that plimsoll owned before the change.
    pub owned: OwnedSettings,
    /// The restarts that were pending before the change.
    pub owed: PendingRestarts,
    /// `None` for a file that did not exist.
    pub files: BTreeMap<PathBuf, Option<SavedFile>>,
    /// The target of each symbolic link. `None` for one that did not exist.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<PathBuf, Option<PathBuf>>,
    pub sysctls: BTreeMap<SysctlName, String>,
    /// What systemd was told to do with each program.
    #[serde(rename = "told")]
    pub verbs_sent: BTreeMap<Component, Vec<Verb>>,
    /// The undo has begun, so the next pass finishes that and not the change.
    pub undoing: bool,
    /// Set if a pod started before the change. Only then can a pod reject it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodBaseline>,
    /// The API server heard from the kubelet before the change, and so must after it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_heard: bool,
    /// The undo has done all that it can while some file takes no write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stuck: bool,
}

impl UndoLog {
    /// Empty for a program that the change has not touched.
    pub fn verbs_sent_to(&self, component: Component) -> &[Verb] {
        self.verbs_sent.get(&component).map_or(&[], Vec::as_slice)
    }
}

/// A file as it was before the change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SavedFile {
    pub base64: String,
    pub attributes: Attributes,
}

fn record_name(scope: ProfileScope) -> String {
    match scope {
        ProfileScope::Node => "node".into(),
        ProfileScope::Only(component) => format!("node-{component}"),
    }
}

impl NodeRecord {
    /// Empty if there is none yet; an `Err` if there is one that cannot be read.
    pub fn load(machine: &dyn Machine, scope: ProfileScope) -> Result<Self, Failure> {
        machine::load(machine, &record_name(scope))
    }

    /// Durable once it returns.
    pub fn save(&self, machine: &mut dyn Machine, scope: ProfileScope) -> Result<(), Failure> {
        machine::save(machine, &record_name(scope), self)
    }

    /// The last good profile, unless that is `profile` itself.
    pub fn fallback_for(&self, profile: &Profile) -> Option<Profile> {
        let good = &self.last_good()?.profile;
        (good != profile).then(|| good.clone())
    }

    pub fn last_good_profile(&self) -> Option<Profile> {
        Some(self.last_good()?.profile.clone())
    }

    /// Completes the generation of a profile whose kernel arguments have just been kept.
    pub fn note_kept_boot(&mut self, profile: &Profile, change: String) {
        let held_at = self.hold.as_ref().and_then(|held| held.instead.as_ref());
        let is_rollback = held_at == Some(profile);

        let generations = self.generations.iter_mut().rev();
        let mut of_profile = generations.filter(|it| it.profile == *profile);
        let Some(kept) = of_profile.next() else {
            return;
        };

        kept.changes.push(change);
        if let Some(earlier) = of_profile.next().filter(|_| is_rollback) {
            kept.restores = Some(earlier.restores.unwrap_or(earlier.number));
        }
    }

    /// Whether the profile worked when it was last tried. If a repair of it fails once, the cause
    /// may lie elsewhere, such as someone stopping a program meanwhile.
    pub fn worked_last_time(&self, profile: &Profile) -> bool {
        for generation in self.generations.iter().rev() {
            if generation.profile == *profile {
                return generation.verdict == GenerationVerdict::Good;
            }
            // Another profile that stayed has taken this one's place.
            if generation.verdict != GenerationVerdict::RolledBack {
                return false;
            }
        }
        false
    }

    /// Whether one of these programs answered before the change in hand.
    pub fn any_worked_before(&self, components: &[Component]) -> bool {
        let Some(log) = &self.pending else {
            return false;
        };
        components.iter().any(|it| log.passed.contains_key(it))
    }

    /// Numbers start at 1, and are never used twice.
    pub fn next_generation_number(&self) -> u64 {
        self.generations.last().map_or(1, |last| last.number + 1)
    }

    /// The profile of the last generation that was not rolled back.
    pub fn profile_in_force(&self) -> Option<&Profile> {
        let held_at = self.hold.as_ref().and_then(|held| held.instead.as_ref());
        Some(&self.last_kept(held_at)?.profile)
    }

    /// What became of this profile when it was last tried.
    pub fn last_verdict(&self, profile: &Profile) -> Option<GenerationVerdict> {
        let mut generations = self.generations.iter();
        Some(generations.rfind(|it| it.profile == *profile)?.verdict)
    }

    /// The good profiles to try in place of one that fails after a boot, newest first. The last is
    /// from before generation `since`; on an adopted node, that may be no profile at all.
    pub fn ways_back(&self, failed: &Profile, since: u64) -> Vec<Profile> {
        let mut profiles = Vec::new();
        for generation in self.generations.iter().rev() {
            if generation.verdict != GenerationVerdict::Good {
                continue;
            }
            if generation.profile != *failed && !profiles.contains(&generation.profile) {
                profiles.push(generation.profile.clone());
            }
            if generation.number < since {
                return profiles;
            }
        }

        let as_found = Profile::default();
        if self.adopted == Some(true) && *failed != as_found && !profiles.contains(&as_found) {
            profiles.push(as_found);
        }
        profiles
    }

    /// Marks each generation of this profile from `since` on as rolled back.
    pub fn condemn(&mut self, profile: &Profile, since: u64, cause: &Failure) {
        for generation in &mut self.generations {
            if generation.number >= since && generation.profile == *profile {
                generation.verdict = GenerationVerdict::RolledBack;
                generation.failure = Some(cause.clone());
            }
        }
    }

    /// Says whether it was added. A generation is a desired state and not a pass, so a pass that
    /// repairs drift is noted under the one in force.
    pub fn add_generation(&mut self, generation: Generation) -> bool {
        let is_repeat = match generation.verdict {
            GenerationVerdict::Good => self.worked_last_time(&generation.profile),
            GenerationVerdict::LeftInPlace => self
                .last_kept(None)
                .is_some_and(|kept| kept.profile == generation.profile),
            GenerationVerdict::RolledBack => false,
        };
        if is_repeat {
            self.add_repair(generation);
            return false;
        }
        self.generations.push(generation);

        // The last good one is never dropped, however many have failed since.
        if self.generations.len() > MAX_GENERATIONS {
            let oldest = self.generations.first().map(|first| first.number);
            let keep_oldest = self.last_good().map(|good| good.number) == oldest;
            self.generations.remove(usize::from(keep_oldest));
        }
        true
    }

    fn add_repair(&mut self, pass: Generation) {
        let mut generations = self.generations.iter_mut();
        let repaired = generations
            .rfind(|it| it.profile == pass.profile && it.verdict != GenerationVerdict::RolledBack);
        let Some(repaired) = repaired.filter(|_| !pass.changes.is_empty()) else {
            return;
        };

        repaired.repairs.push(Repair {
            time: pass.time,
            changes: pass.changes,
            settings: pass.settings,
        });
        if repaired.repairs.len() > MAX_REPAIRS {
            repaired.repairs.remove(0);
        }
    }

    fn last_good(&self) -> Option<&Generation> {
        let mut generations = self.generations.iter();
        generations.rfind(|it| it.verdict == GenerationVerdict::Good)
    }

    /// The last generation that was not rolled back; of this profile, if one is given.
    fn last_kept(&self, profile: Option<&Profile>) -> Option<&Generation> {
        self.generations
            .iter()
            .filter(|it| it.verdict != GenerationVerdict::RolledBack)
            .rfind(|it| profile.is_none_or(|profile| it.profile == *profile))
    }
}

/// The generations of the node's own profile.
pub struct GenerationHistory {
    /// Oldest first.
    pub generations: Vec<Generation>,
    /// The number of the one in force.
    pub current: Option<u64>,
}

impl GenerationHistory {
    /// Empty on a node where no profile was ever applied.
    pub fn load(machine: &dyn Machine) -> Result<Self, Failure> {
        let record = NodeRecord::load(machine, ProfileScope::Node)?;
        let held_at = record.hold.as_ref().and_then(|held| held.instead.as_ref());

        Ok(Self {
            current: record.last_kept(held_at).map(|kept| kept.number),
            generations: record.generations,
        })
    }

    pub(super) fn in_force(&self) -> Option<&Generation> {
        let mut all = self.generations.iter();
        all.find(|it| Some(it.number) == self.current)
    }

    /// The good generation of this number, or else the last good one that comes before the current
    /// and differs from it. After a rollback, that is before the one that was gone back to.
    pub(super) fn rollback_target(&self, number: Option<u64>) -> Option<&Generation> {
        let all = self.generations.iter();
        let mut good = all.filter(|it| it.verdict == GenerationVerdict::Good);
        if let Some(number) = number {
            return good.rfind(|it| it.number == number);
        }

        let current = self.in_force()?;
        let first_applied = current.restores.unwrap_or(current.number);
        good.rfind(|it| it.number < first_applied && it.profile != current.profile)
    }
}
