//! The result of a pass. Salt's JSON, the tables and the API's replies are all renderings of
//! [`PassReport`].

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::causes::summarise;
use crate::capacity::Resources;
use crate::engine::{GraphReport, StepOutcome, StepReport};
use crate::text::counted;
use crate::{Failure, Reason};

/// All that a pass did and found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PassReport {
    /// Names the desired state. Unknown if that did not compile.
    pub generation: Option<String>,
    /// The profile's states, then the tree's, in the order that they ran.
    pub states: GraphReport,
    /// `None` if the pass never reached its states.
    pub managed: Option<Managed>,
    /// As the pass left the machine, if it measured.
    pub capacity: Option<MeasuredCapacity>,
    /// A failure that is no state's: bad input, a crash, or missing hardware.
    pub error: Option<Failure>,
    /// The generation that this plimsoll would apply, had it not been kept to an older one's ways.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
    /// The kubelet was left alone, since another program has yet to join it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_join: bool,
    /// The machine has been told to reboot, and the next boot's first pass goes on from here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rebooting: bool,
    /// The name of a reboot that the system requires, and that nobody has allowed yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wants_reboot: Option<String>,
}

/// What to watch for drift.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Managed {
    pub files: Vec<String>,
    pub units: Vec<String>,
}

/// The part of the capacity report that Heat is told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MeasuredCapacity {
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Only ever passed on, as the JSON that `plimsoll capacity` prints.
    pub hardware: Value,
}

/// What the agent keeps of a pass. It leaves out the states, of which a tree can have thousands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PassSummary {
    pub generation: Option<String>,
    pub managed: Option<Managed>,
    pub capacity: Option<MeasuredCapacity>,
    pub changed: usize,
    /// Changes that a dry run left unmade.
    pub pending: usize,
    /// The root causes of failure.
    pub causes: Vec<Failure>,
    /// The first of those for which the profile's checks refused it, other than a want of consent.
    pub refusal: Option<Failure>,
    /// States that did not run because of those.
    pub skipped: usize,
    /// See [`PassReport::withheld`].
    pub withheld: Option<String>,
    /// See [`PassReport::awaits_join`].
    pub awaits_join: bool,
    /// See [`PassReport::wants_reboot`].
    pub wants_reboot: Option<String>,
}

/// What a running pass tells the agent before each step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub generation: Option<String>,
    pub done: usize,
    pub total: usize,
    pub step: Option<String>,
}

impl PassReport {
    /// For a pass that never reached its states.
    pub fn broken(failure: Failure) -> Self {
        Self {
            error: Some(failure),
            ..Self::default()
        }
    }

    /// Counts the states, and tells the causes of failure from their consequences.
    pub fn summary(&self) -> PassSummary {
        let mut summary = PassSummary {
            generation: self.generation.clone(),
            managed: self.managed.clone(),
            capacity: self.capacity.clone(),
            withheld: self.withheld.clone(),
            awaits_join: self.awaits_join,
            wants_reboot: self.wants_reboot.clone(),
            causes: self.error.iter().cloned().collect(),
            ..PassSummary::default()
        };

        for state in &self.states.steps {
            summary.count(state);
        }
        summary
    }
}

impl PassSummary {
    /// For a pass that never reached its states.
    pub fn broken(failure: Failure) -> Self {
        PassReport::broken(failure).summary()
    }

    /// False if the input was bad, or the pass crashed.
    pub fn reached_states(&self) -> bool {
        self.managed.is_some()
    }

    /// Every cause, in one line.
    pub fn failure(&self) -> Option<Failure> {
        summarise(&self.causes, self.skipped)
    }

    /// Whether it refused a change that only a drained node may take.
    pub fn needs_drain(&self) -> bool {
        self.causes.iter().any(wants_consent)
    }

    /// Whether that change reboots the node too.
    pub fn needs_reboot(&self) -> bool {
        self.causes
            .iter()
            .any(|cause| cause.reason == Reason::NeedsReboot)
    }

    /// Whether it refused to work from a bundle whose files have changed.
    pub fn met_damaged_bundle(&self) -> bool {
        self.causes
            .iter()
            .any(|cause| cause.reason == Reason::BundleDamaged)
    }

    /// Whether it only failed to make a change, and the node runs on as before.
    pub(super) fn left_node_as_it_was(&self) -> bool {
        self.causes
            .iter()
            .all(|cause| wants_consent(cause) || cause.reason == Reason::RolledBack)
    }

    /// One line, without the causes.
    pub fn outcome(&self) -> String {
        let generation = self.generation.as_deref().unwrap_or("the desired state");

        if !self.causes.is_empty() {
            let errors = counted(self.causes.len(), "error");
            format!("Could not reach {generation}: {errors}")
        } else if self.pending > 0 {
            let changes = counted(self.pending, "change");
            let fix = "set `manage = true` to let the agent make changes";
            format!("Observing only: {changes} short of {generation}; {fix}")
        } else if self.awaits_join {
            format!("Waiting for another program to join the kubelet, to finish {generation}")
        } else if let Some(withheld) = &self.withheld {
            format!(
                "Done applying {generation}; since the upgrade the tree means {withheld}, which \
                 waits for `plimsoll apply` or a grant"
            )
        } else if self.wants_reboot.is_some() {
            format!("Done applying {generation}; the system requires a reboot")
        } else {
            format!("Done applying {generation}")
        }
    }

    fn count(&mut self, state: &StepReport) {
        match state.result() {
            None => self.pending += 1,
            Some(_) => self.changed += usize::from(state.changed()),
        }

        match &state.outcome {
            StepOutcome::Blocked(_) => self.skipped += 1,
            StepOutcome::Failed(failure) if is_consequence(failure) => self.skipped += 1,
            StepOutcome::Failed(failure) => {
                let is_check = state.label.sls == "profile" && state.label.id == "check";
                if is_check && !wants_consent(failure) {
                    self.refusal.get_or_insert_with(|| failure.clone());
                }

                let message = format!("{}: {}", state.label.id, state.comment);
                self.causes
                    .push(Failure::new(failure.reason.clone(), message));
            }
            _ => {}
        }
    }
}

/// Whether the change was refused only because nobody has allowed it.
fn wants_consent(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::NeedsDrain | Reason::NeedsReboot)
}

/// Whether the state failed only because of something else.
fn is_consequence(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::RequisiteFailed | Reason::Cancelled)
}

impl Progress {
    /// One line, such as "Working towards 5e1c07aa: 33% complete, waiting on containerd.service".
    pub fn describe(&self, also_waiting_on: &[&str]) -> String {
        let goal = self.generation.as_deref().unwrap_or("the desired state");
        let percent = self.done * 100 / self.total.max(1);
        let mut line = format!("Working towards {goal}: {percent}% complete");

        let mut names = Vec::from_iter(self.step.as_deref());
        names.extend(also_waiting_on);
        names.dedup();
        if !names.is_empty() {
            line += &format!(", waiting on {}", names.join(", "));
        }
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::StepLabel;

    fn label(id: &str) -> StepLabel {
        StepLabel::new("main", id, "test.nop", id)
    }

    #[test]
    fn one_failure_is_one_cause_however_many_states_it_stops() {
        let mut changed = StepReport::new(label("d"), StepOutcome::Changed, "");
        changed.changes.insert("diff".into(), "+".into());
        let steps = vec![
            StepReport::failed(
                label("docker"),
                Failure::new(Reason::SystemdFailed, "it exited"),
            ),
            StepReport::new(label("b"), StepOutcome::Blocked(Vec::new()), ""),
            StepReport::failed(label("c"), Failure::new(Reason::Cancelled, "")),
            changed,
        ];

        let summary = PassReport {
            states: GraphReport { steps },
            ..PassReport::default()
        }
        .summary();

        let message = "docker: it exited (2 states skipped as a result)";
        assert_eq!(
            summary.failure(),
            Some(Failure::new(Reason::SystemdFailed, message))
        );
        assert_eq!(summary.changed, 1);
    }

    #[test]
    fn a_failure_outside_the_states_has_a_reason() {
        let summary = PassSummary::broken(Failure::new(Reason::InvalidConfig, "m"));

        assert_eq!(summary.failure().unwrap().reason, Reason::InvalidConfig);
        assert!(!summary.reached_states());
    }
}
