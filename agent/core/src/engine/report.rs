//! What became of each step, and its rendering as salt-call's JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Changes, StepId};
use crate::Failure;
use crate::machine::{Action, StepLabel};

/// How a step ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepOutcome {
    Unchanged,
    /// Its requisites gave it no cause to run.
    NotNeeded,
    Changed,
    /// A dry run left these undone. They stay in the process that planned them.
    Pending(#[serde(skip)] Vec<Action>),
    /// It needs a running machine, and this is an offline root.
    Deferred,
    Failed(Failure),
    /// Not tried, because the steps at these places in the report failed.
    Blocked(Vec<StepId>),
}

/// One step's part of a [`GraphReport`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepReport {
    pub label: StepLabel,
    pub outcome: StepOutcome,
    pub comment: String,
    pub changes: Changes,
    pub took: Duration,
    /// Though pending, it is reported as a success, as Salt would.
    pub counts_as_success: bool,
    /// It changes on every run, by its own definition.
    pub recurs: bool,
}

impl StepReport {
    /// With no changes.
    pub fn new(label: StepLabel, outcome: StepOutcome, comment: impl Into<String>) -> Self {
        Self {
            label,
            outcome,
            comment: comment.into(),
            changes: Changes::new(),
            took: Duration::ZERO,
            counts_as_success: false,
            recurs: false,
        }
    }

    /// With the failure's message as its comment.
    pub fn failed(label: StepLabel, failure: Failure) -> Self {
        Self::new(label, StepOutcome::Failed(failure.clone()), failure.message)
    }

    pub(super) fn with_changes(mut self, changes: Changes) -> Self {
        self.changes = changes;
        self
    }

    /// Salt's `result`: `None` for a change that is pending.
    pub fn result(&self) -> Option<bool> {
        match self.outcome {
            StepOutcome::Pending(_) => self.counts_as_success.then_some(true),
            StepOutcome::Failed(_) | StepOutcome::Blocked(_) => Some(false),
            StepOutcome::Unchanged
            | StepOutcome::NotNeeded
            | StepOutcome::Changed
            | StepOutcome::Deferred => Some(true),
        }
    }

    /// Whether it reports changes. A step that failed, or is pending, can too.
    pub fn changed(&self) -> bool {
        !self.changes.is_empty()
    }

    /// It failed or was blocked.
    pub(super) fn has_failed(&self) -> bool {
        self.result() == Some(false)
    }

    pub(super) fn is_pending(&self) -> bool {
        self.result().is_none()
    }

    pub(super) fn changed_without_failing(&self) -> bool {
        self.changed() && !self.has_failed()
    }

    fn own_failure(&self) -> Option<&Failure> {
        match &self.outcome {
            StepOutcome::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}

/// What one run of a graph did, or would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GraphReport {
    /// In the order that they ran.
    pub steps: Vec<StepReport>,
}

impl GraphReport {
    /// Adds the steps of a graph that ran after this one.
    pub fn append(&mut self, mut later: Self) {
        for step in &mut later.steps {
            if let StepOutcome::Blocked(causes) = &mut step.outcome {
                for StepId(index) in causes {
                    *index += self.steps.len();
                }
            }
        }
        self.steps.append(&mut later.steps);
    }

    /// How many steps report changes.
    pub fn changed(&self) -> usize {
        self.steps.iter().filter(|step| step.changed()).count()
    }

    /// How many steps failed or were blocked.
    pub fn failed(&self) -> usize {
        self.steps.iter().filter(|step| step.has_failed()).count()
    }

    /// How many steps were not tried because the one at this index failed.
    pub fn blocked_by(&self, index: usize) -> usize {
        self.steps
            .iter()
            .filter(|step| match &step.outcome {
                StepOutcome::Blocked(causes) => causes.contains(&StepId(index)),
                _ => false,
            })
            .count()
    }

    /// All that a dry run left undone, in order.
    pub fn pending_actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().flat_map(|step| match &step.outcome {
            StepOutcome::Pending(actions) => actions.as_slice(),
            _ => &[],
        })
    }

    /// Sums up a nested run. Its changes are those of its steps, by their IDs.
    pub(super) fn as_one_step(&self, label: StepLabel) -> StepReport {
        let mut changes = Changes::new();
        let mut comments = Vec::new();
        for step in &self.steps {
            if step.changed() {
                changes.insert(step.label.id.clone(), step.changes.clone().into());
            }
            if step.changed() || step.own_failure().is_some() {
                comments.push(step.comment.as_str());
            }
        }

        let mut comment = comments.join("\n");
        if comment.is_empty() {
            comment = "it is as declared".into();
        }
        StepReport::new(label, self.overall_outcome(), comment).with_changes(changes)
    }

    fn overall_outcome(&self) -> StepOutcome {
        if let Some(failure) = self.steps.iter().find_map(StepReport::own_failure) {
            StepOutcome::Failed(failure.clone())
        } else if self.steps.iter().any(StepReport::is_pending) {
            StepOutcome::Pending(self.pending_actions().cloned().collect())
        } else if self.changed() > 0 {
            StepOutcome::Changed
        } else {
            StepOutcome::Unchanged
        }
    }
}
