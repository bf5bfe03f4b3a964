//! The kubelet's feature gates, from `kubelet-gates.txt`. It exits on one that it does not know, and
//! on one that is set against its lock.
//!
//! See `SetFromMap` in
//! <https://github.com/kubernetes/component-base/blob/v0.37.3/featuregate/feature_gate.go>.

use serde_json::Value;

use super::kubelet_flags::consequence;
use super::kubelet_release::{Kubelet, LISTED};
use super::spelling::near_miss;
use crate::Reason;
use crate::node::effective::Program;
use crate::node::{Finding, Origin, Version};

const GATES: &str = "featureGates";
/// Each sets every gate of its stage that is not set by name.
const ALL_ALPHA: &str = "AllAlpha";
const ALL_BETA: &str = "AllBeta";

/// A row of the table.
#[derive(Clone, Copy)]
struct Gate {
    name: &'static str,
    history: &'static str,
}

fn gates() -> impl Iterator<Item = Gate> {
    let rows = include_str!("kubelet-gates.txt").lines();
    rows.filter(|row| !row.starts_with('#'))
        .filter_map(|row| row.split_once(' '))
        .map(|(name, history)| Gate { name, history })
}

impl Gate {
    fn named(name: &str) -> Option<Self> {
        gates().find(|gate| gate.name == name)
    }

    /// Each minor release that changed it, and the table's word for what holds from then on.
    fn changes(self) -> impl Iterator<Item = (u32, &'static str)> {
        self.history.split(' ').filter_map(|word| {
            let (minor, change) = word.split_at_checked(2)?;
            Some((minor.parse().ok()?, change))
        })
    }

    /// The table's letter for it; `None` if the release does not have it.
    fn stage_in(self, minor: u32) -> Option<char> {
        let so_far = self.changes().filter(|(since, _)| *since <= minor);
        let stages = so_far.filter(|(_, change)| !change.starts_with('+'));
        let (_, stage) = stages.last()?;
        stage.chars().next().filter(char::is_ascii_alphabetic)
    }

    /// The gates that must be on for this one to be.
    fn needs_in(self, minor: u32) -> impl Iterator<Item = &'static str> {
        let so_far = self.changes().filter(|(since, _)| *since <= minor);
        let lists = so_far.filter_map(|(_, change)| change.strip_prefix('+'));
        lists.last().unwrap_or_default().split_terminator(',')
    }

    fn removed_in(self) -> Option<Version> {
        let (minor, _) = self.changes().find(|(_, change)| *change == "-")?;
        Some(Version(1, minor))
    }

    fn is_on(self, kubelet: Kubelet<'_>) -> Option<bool> {
        let stage = self.stage_in(kubelet.minor)?;
        let set = &kubelet.program.settings.value[GATES];

        let by_stage = match stage.to_ascii_lowercase() {
            'a' => set[ALL_ALPHA].as_bool(),
            'b' => set[ALL_BETA].as_bool(),
            _ => None,
        };
        let chosen = set[self.name].as_bool().or(by_stage);
        Some(chosen.unwrap_or(stage.is_ascii_uppercase()))
    }
}

/// `None` if this release is not known to have the gate.
pub(super) fn is_on(kubelet: Kubelet<'_>, name: &str) -> Option<bool> {
    Gate::named(name)?.is_on(kubelet)
}

/// A gate that a file or a flag sets.
struct SetGate<'a> {
    name: &'a str,
    value: &'a Value,
    at: Origin,
}

fn in_force(kubelet: &Program) -> Vec<SetGate<'_>> {
    let entries = kubelet.settings.value[GATES].as_object();
    let mut found = Vec::new();
    for (name, value) in entries.into_iter().flatten() {
        let at = kubelet.place_of(&[GATES, name]);
        found.push(SetGate { name, value, at });
    }
    found
}

/// Those of the main file that a drop-in or a flag changes. The kubelet has read them by then.
fn overridden(kubelet: &Program) -> Vec<SetGate<'_>> {
    let mut found = Vec::new();
    let Some(main) = kubelet.main_document() else {
        return found;
    };

    for (name, value) in main.value[GATES].as_object().into_iter().flatten() {
        if kubelet.settings.value[GATES][name] != *value {
            let at = main.origin_of(&[GATES, name]);
            found.push(SetGate { name, value, at });
        }
    }
    found
}

/// The gates that no release has, or that one has removed. A later removal is a warning.
pub(super) fn unknown_or_removed(kubelet: &Program, version: Option<Version>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for set in in_force(kubelet).into_iter().chain(overridden(kubelet)) {
        match Gate::named(set.name) {
            Some(gate) => findings.extend(removed(gate, &set.at, version)),
            None if [ALL_ALPHA, ALL_BETA].contains(&set.name) => {}
            None => findings.push(unknown(&set, version)),
        }
    }
    findings
}

fn removed(gate: Gate, at: &Origin, version: Option<Version>) -> Option<Finding> {
    let removed = gate.removed_in()?;

    let name = gate.name;
    let consequence = consequence(version, removed);
    let message = format!("Kubernetes {removed} removed the feature gate {name}{consequence}");
    let finding = Finding::error(Reason::RemovedFeatureGate, at, message, "remove it");
    Some(finding.error_if(version >= Some(removed)))
}

fn unknown(set: &SetGate<'_>, version: Option<Version>) -> Finding {
    let meant = near_miss(set.name, gates().map(|gate| gate.name));
    let certain = match version {
        Some(version) => LISTED.contains(&version.1),
        None => meant.is_some(),
    };

    let message = format!("the kubelet exits on the unknown feature gate {}", set.name);
    let fix = match meant {
        Some(meant) => format!("write {meant}"),
        None => "remove it".into(),
    };
    Finding::error(Reason::UnknownFeatureGate, &set.at, message, fix).error_if(certain)
}

/// The gates that this release does not have yet, has locked, or cannot combine so.
pub(super) fn findings(kubelet: Kubelet<'_>) -> Vec<Finding> {
    let mut judged = in_force(kubelet.program);
    if judged.is_empty() || !LISTED.contains(&kubelet.minor) {
        return Vec::new();
    }

    // From 1.32 it applies the main file's gates by themselves, to choose its defaults.
    if kubelet.minor >= 32 {
        judged.extend(overridden(kubelet.program));
    }

    let mut findings = Vec::new();
    for set in &judged {
        findings.extend(too_new_or_locked(kubelet, set));
    }
    for gate in gates() {
        findings.extend(lacks_another(kubelet, gate));
    }
    findings
}

fn too_new_or_locked(kubelet: Kubelet<'_>, set: &SetGate<'_>) -> Option<Finding> {
    let gate = Gate::named(set.name)?;
    let name = gate.name;

    let (first, _) = gate.changes().next()?;
    if kubelet.minor < first {
        let message =
            format!("the kubelet exits on the feature gate {name} before Kubernetes 1.{first}");
        let code = Reason::UnknownFeatureGate;
        return Some(Finding::error(code, &set.at, message, "remove it"));
    }

    let locked_to = match gate.stage_in(kubelet.minor)? {
        'L' => true,
        'l' => false,
        _ => return None,
    };
    let why = format!("{name} is locked to {locked_to}");
    let refusal = kubelet.refuses_at(&set.at, GATES, &why, "remove it");
    (set.value.as_bool()? != locked_to).then_some(refusal)
}

fn lacks_another(kubelet: Kubelet<'_>, gate: Gate) -> Option<Finding> {
    let mut needs = gate.needs_in(kubelet.minor);
    if !gate.is_on(kubelet)? {
        return None;
    }
    let lacking = needs.find(|needed| kubelet.gate(needed) == Some(false))?;

    let name = gate.name;
    let why = format!("{name} is on, and depends on {lacking}, which is off");
    let fix = format!("switch {lacking} on, or {name} off");
    Some(kubelet.refuses(GATES, &why, &fix))
}
