//! What the engine asks of a resource. It looks, compares, and returns the actions that would close
//! the gap; only the engine performs them. So a dry run is a real run without its last step.

use std::path::Path;

use serde_json::{Map, Value};

use super::GraphReport;
use crate::Failure;
use crate::machine::{Action, CommandOutput, Machine, UnitName, Verb};

/// Whether planned actions are performed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
}

/// Something that can be declared about a machine.
pub trait Resource {
    /// Says what it would take to make the machine as declared.
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure>;

    /// Judges how one of its commands ended, or why an action failed. With `None`, only exit code 0
    /// is success.
    fn conclude(&self, _ended: &Result<CommandOutput, Failure>) -> Option<StepResult> {
        None
    }

    /// The path that it keeps as declared.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// The unit that it keeps as declared, and what it does to it when something that it watches
    /// changes.
    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        None
    }
}

/// All that a resource may know while it plans.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub machine: &'a dyn Machine,
    /// Something that it watches has changed.
    pub notified: bool,
    /// A restart or reload that its unit has been owed since a watched change, perhaps in an
    /// earlier pass.
    pub pending_restart: Option<Verb>,
    /// A dry run has left earlier changes unmade, and those may supply what is missing now.
    pub changes_pending: bool,
    /// Its last change was cut short, so what looks done may not be.
    pub is_unfinished: bool,
    /// Salt's states report some things otherwise in a dry run.
    pub dry_run: bool,
    /// How each earlier [`ResourcePlan::Prepare`] of this step went.
    pub prepared: &'a [Result<(), Failure>],
}

/// Salt's `changes`, whose shape each state chooses. It is empty if nothing changed.
pub type Changes = Map<String, Value>;

/// What a resource wants done.
pub enum ResourcePlan {
    /// It is as declared. This is the comment.
    Holds(String),
    /// It needs a running machine, and this is an offline root.
    Deferred(String),
    Change(PlannedChange),
    /// Do this, such as a download, and ask again. Never the answer in a dry run.
    Prepare(Vec<Action>),
    /// There is nothing to do, but something to report.
    Report(StepResult),
    /// Runs a graph of its own, whose steps are reported as one.
    Nested(NestedRun),
}

/// Converges the graph of a [`ResourcePlan::Nested`].
pub type NestedRun = Box<dyn FnOnce(&mut dyn Machine, Mode) -> Result<GraphReport, Failure>>;

/// A resource's own account of how its step went.
pub struct StepResult {
    /// The comment, if it succeeded.
    pub result: Result<String, Failure>,
    pub changes: Changes,
}

/// Actions to perform in order, and how to report them.
pub struct PlannedChange {
    /// In the imperative, such as "restart kubelet.service".
    pub summary: String,
    pub changes: Changes,
    pub actions: Vec<Action>,
}

impl ResourcePlan {
    /// A [`PlannedChange`] whose `changes` are given as pairs.
    pub fn change<const N: usize>(
        summary: String,
        changes: [(&str, Value); N],
        actions: Vec<Action>,
    ) -> Self {
        let changes = changes
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .collect();

        Self::Change(PlannedChange {
            summary,
            changes,
            actions,
        })
    }
}
