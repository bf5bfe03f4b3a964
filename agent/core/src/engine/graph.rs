//! Steps in the order that they run. A step can refer only to earlier ones, so there is never a
//! cycle.
//!
//! Requisites and options are Salt's:
//! <https://docs.saltproject.io/en/3007/ref/states/requisites.html>.

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Resource;
use crate::machine::{Command, StepLabel};

/// A step's place in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId(pub(super) usize);

/// How a step depends on an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requisite {
    /// Runs only if the other did not fail.
    Require,
    /// Runs unless one such other failed and none succeeded.
    RequireAny,
    /// As `Require`, and is notified if the other changed.
    Watch,
    WatchAny,
    /// Runs only if one such other changed, without failing.
    OnChanges,
    OnChangesAny,
    /// Runs only if one such other failed.
    OnFail,
    OnFailAny,
    /// Runs only if every such other failed.
    OnFailAll,
    /// Runs only if one such other, a [`StepRole::Trial`], would change.
    Prereq,
    /// Calls a [`StepRole::Listener`] if the other changed.
    Listen,
}

impl Requisite {
    /// Whether the step is told that the other changed.
    pub fn notifies(self) -> bool {
        matches!(self, Self::Watch | Self::WatchAny | Self::Listen)
    }

    /// Whether a change of the other makes the step do something.
    pub(super) fn reacts_to_change(self) -> bool {
        self.notifies() || matches!(self, Self::OnChanges | Self::OnChangesAny)
    }

    /// Whether a failure of the other can block the step.
    pub(super) fn needs_success(self) -> bool {
        matches!(
            self,
            Self::Require | Self::RequireAny | Self::Watch | Self::WatchAny | Self::Prereq
        )
    }
}

/// Why a step is in the graph. `prereq` and `listen` each put one state there twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepRole {
    Ordinary,
    /// A dry run of a later step, for the steps that prepare for it. It is not reported.
    Trial,
    /// The real run that follows this trial.
    AfterTrial(StepId),
    /// Reported only if it is called, and once however often.
    Listener,
}

/// What any step can be given, whatever its resource.
#[derive(Clone, Default)]
pub struct StepOptions {
    /// Salt's `check_cmd`. Run after the step; if there are any, they decide whether it succeeded.
    pub checks: Vec<Command>,
    pub retry: Option<Retry>,
    /// Salt's `failhard`.
    pub halts_on_failure: bool,
    /// It changes on every run, by its own definition.
    pub recurs: bool,
    /// Its change is not atomic. If that is cut short, the step runs again whatever its `onchanges`
    /// say, and is told so by [`PlanContext::is_unfinished`](super::PlanContext::is_unfinished).
    pub is_resumable: bool,
}

/// Salt's `retry`. A dry run makes one attempt.
#[derive(Clone, Copy)]
pub struct Retry {
    /// Counting the first.
    pub attempts: u32,
    pub interval: Duration,
    /// The result that ends the attempts.
    pub until: bool,
}

/// A resource, and when and how to converge it.
pub struct GraphStep {
    pub label: StepLabel,
    pub resource: Rc<dyn Resource>,
    pub requisites: Vec<(Requisite, StepId)>,
    pub role: StepRole,
    pub options: StepOptions,
}

impl GraphStep {
    /// An ordinary step that depends on nothing.
    pub fn new(label: StepLabel, resource: impl Resource + 'static) -> Self {
        Self {
            label,
            resource: Rc::new(resource),
            requisites: Vec::new(),
            role: StepRole::Ordinary,
            options: StepOptions::default(),
        }
    }

    /// Makes it depend on each of the others.
    pub fn after(mut self, requisite: Requisite, others: impl IntoIterator<Item = StepId>) -> Self {
        for other in others {
            self.requisites.push((requisite, other));
        }
        self
    }

    /// The steps that it depends on in a way that passes the test.
    pub(super) fn depends_on(&self, test: fn(Requisite) -> bool) -> impl Iterator<Item = StepId> {
        self.requisites
            .iter()
            .filter(move |(requisite, _)| test(*requisite))
            .map(|(_, id)| *id)
    }
}

/// All that one run is to converge.
#[derive(Default)]
pub struct Graph {
    pub(super) steps: Vec<GraphStep>,
}

impl Graph {
    /// Puts the step last. Its requisites must be IDs that this graph gave.
    pub fn add(&mut self, step: GraphStep) -> StepId {
        self.steps.push(step);
        StepId(self.steps.len() - 1)
    }

    /// In the order of the steps.
    pub fn resources(&self) -> impl Iterator<Item = &dyn Resource> {
        self.steps.iter().map(|step| step.resource.as_ref())
    }
}
