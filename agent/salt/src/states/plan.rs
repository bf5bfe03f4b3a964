//! Puts a state's plan together, and words the answers that many states give.

use std::fmt::Display;

use plimsoll_core::Failure;
use plimsoll_core::engine::{Changes, PlanContext, PlannedChange, ResourcePlan, StepResult};
use plimsoll_core::machine::Action;
use serde_json::Value as Json;

/// Gathers several changes into the plan of one state.
#[derive(Default)]
pub struct PlanBuilder {
    pub changes: Changes,
    pub actions: Vec<Action>,
    /// Some part needs the running machine. That is reported only if no other part changes.
    pub deferred: bool,
}

impl PlanBuilder {
    /// Adds an entry to Salt's `changes`, and the actions that bring it about.
    pub fn add(
        &mut self,
        key: impl ToString,
        what: impl Into<Json>,
        actions: impl IntoIterator<Item = Action>,
    ) {
        self.changes.insert(key.to_string(), what.into());
        self.actions.extend(actions);
    }

    /// Adds another plan, whose changes are nested under `key`.
    pub fn include(&mut self, key: impl ToString, plan: ResourcePlan) {
        match plan {
            ResourcePlan::Change(change) => self.add(key, change.changes, change.actions),
            ResourcePlan::Deferred(_) => self.deferred = true,
            _ => {}
        }
    }

    /// The summary of a change is the verb and then the object.
    pub fn into_plan(self, verb: &str, object: impl Display) -> ResourcePlan {
        if !self.changes.is_empty() || !self.actions.is_empty() {
            ResourcePlan::Change(PlannedChange {
                summary: format!("{verb} {object}"),
                changes: self.changes,
                actions: self.actions,
            })
        } else if self.deferred {
            deferred()
        } else {
            unchanged(&object)
        }
    }
}

/// The answer of a state that has nothing to do.
pub fn unchanged(object: &dyn Display) -> ResourcePlan {
    ResourcePlan::Holds(format!("{object} is as declared"))
}

/// The answer, in an offline root, of a state that must run a command.
pub fn deferred() -> ResourcePlan {
    ResourcePlan::Deferred("this needs the running machine".into())
}

/// The answer of a `wait` state whose `watch` has not fired.
pub fn not_notified() -> ResourcePlan {
    ResourcePlan::Holds("nothing that it watches has changed".into())
}

/// A failure that lists changes all the same, as some of Salt's do.
pub fn failed_with_changes(failure: Failure, changes: Changes) -> ResourcePlan {
    ResourcePlan::Report(StepResult {
        result: Err(failure),
        changes,
    })
}

/// Salt's `changes` with a single entry.
pub fn one_change(key: &str, what: Json) -> Changes {
    Changes::from_iter([(key.to_owned(), what)])
}

/// For a change that Salt's dry run announces without listing, so that it sets off no `onchanges`.
pub fn without_dry_run_changes(context: &PlanContext<'_>, plan: ResourcePlan) -> ResourcePlan {
    match plan {
        ResourcePlan::Change(change) if context.dry_run => ResourcePlan::Change(PlannedChange {
            changes: Changes::new(),
            ..change
        }),
        other => other,
    }
}
