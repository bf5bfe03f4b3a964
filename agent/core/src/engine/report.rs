//! What became of each step, and its rendering as salt-call's JSON.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{Label, StepId};
use crate::machine::Action;
use crate::resource::Changes;
use crate::{Failure, Reason};

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    Unchanged,
    /// Its requisites gave it no cause to run.
    NotNeeded,
    Changed,
    /// A dry run left these undone.
    Pending(#[serde(skip)] Vec<Action>),
    Deferred,
    Failed(Failure),
    /// Not tried, because the steps at these places in the report failed.
    Blocked(Vec<StepId>),
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct StepReport {
    pub label: Label,
    pub outcome: Outcome,
    pub comment: String,
    pub changes: Changes,
    pub took: Duration,
    /// Though pending, it is reported as a success, as Salt would.
    pub assured: bool,
    /// It changes on every run, by its own definition.
    pub recurs: bool,
}

impl StepReport {
    pub fn new(label: Label, outcome: Outcome, comment: impl Into<String>) -> Self {
        Self {
            label,
            outcome,
            comment: comment.into(),
            changes: Changes::new(),
            took: Duration::ZERO,
            assured: false,
            recurs: false,
        }
    }

    pub fn failed(label: Label, failure: Failure) -> Self {
        Self::new(label, Outcome::Failed(failure.clone()), failure.message)
    }

    /// Salt's `result`: `None` for a change that is pending.
    pub fn result(&self) -> Option<bool> {
        match self.outcome {
            Outcome::Pending(_) => self.assured.then_some(true),
            Outcome::Failed(_) | Outcome::Blocked(_) => Some(false),
            Outcome::Unchanged | Outcome::NotNeeded | Outcome::Changed | Outcome::Deferred => {
                Some(true)
            }
        }
    }

    pub fn changed(&self) -> bool {
        !self.changes.is_empty()
    }

    fn to_json(&self, run_number: usize) -> Value {
        let mut state = json!({
            "name": self.label.name,
            "result": self.result(),
            "changes": self.changes,
            "comment": self.comment,
            "duration": self.took.as_micros() as f64 / 1000.0,
            "__run_num__": run_number,
            "__id__": self.label.id,
            "__sls__": self.label.sls,
        });
        match &self.outcome {
            Outcome::Failed(failure) => state["reason"] = failure.reason.as_str().into(),
            Outcome::Blocked(_) => state["reason"] = Reason::RequisiteFailed.as_str().into(),
            Outcome::Deferred => state["deferred"] = true.into(),
            _ => {}
        }
        if self.recurs {
            state["changes_every_run"] = true.into();
        }
        state
    }
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Report {
    /// In the order that they ran.
    pub steps: Vec<StepReport>,
}

impl Report {
    /// Adds the steps of a graph that ran after this one.
    pub fn append(&mut self, mut later: Self) {
        for step in &mut later.steps {
            if let Outcome::Blocked(causes) = &mut step.outcome {
                for StepId(index) in causes {
                    *index += self.steps.len();
                }
            }
        }
        self.steps.append(&mut later.steps);
    }

    pub fn changed(&self) -> usize {
        self.steps.iter().filter(|step| step.changed()).count()
    }

    pub fn failed(&self) -> usize {
        self.steps
            .iter()
            .filter(|step| step.result() == Some(false))
            .count()
    }

    /// How many steps were not tried because the one at this index failed.
    pub fn blocked_by(&self, index: usize) -> usize {
        let is_blocked = |step: &&StepReport| matches!(&step.outcome, Outcome::Blocked(by) if by.contains(&StepId(index)));
        self.steps.iter().filter(is_blocked).count()
    }

    pub fn pending_actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().flat_map(|step| match &step.outcome {
            Outcome::Pending(actions) => actions.as_slice(),
            _ => &[],
        })
    }

    pub(super) fn as_one(&self, label: Label) -> StepReport {
        let failure = self.steps.iter().find_map(|step| {
            if let Outcome::Failed(failure) = &step.outcome {
                Some(failure)
            } else {
                None
            }
        });
        let outcome = match failure {
            Some(failure) => Outcome::Failed(failure.clone()),
            None if self.steps.iter().any(|step| step.result().is_none()) => {
                Outcome::Pending(self.pending_actions().cloned().collect())
            }
            None if self.changed() > 0 => Outcome::Changed,
            None => Outcome::Unchanged,
        };
        let notable = self
            .steps
            .iter()
            .filter(|step| step.changed() || matches!(step.outcome, Outcome::Failed(_)));
        let comment = notable
            .map(|step| step.comment.as_str())
            .collect::<Vec<_>>()
            .join("\n");
        let changes = self
            .steps
            .iter()
            .filter(|step| step.changed())
            .map(|step| (step.label.id.clone(), step.changes.clone().into()))
            .collect();
        StepReport {
            changes,
            ..StepReport::new(
                label,
                outcome,
                if comment.is_empty() {
                    "it is as declared"
                } else {
                    &comment
                },
            )
        }
    }

    /// What salt-call prints under `local`.
    pub fn states(&self) -> Map<String, Value> {
        self.steps
            .iter()
            .enumerate()
            .map(|(index, step)| (step.label.key(), step.to_json(index)))
            .collect()
    }
}
