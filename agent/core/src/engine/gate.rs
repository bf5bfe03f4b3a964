//! Whether a step runs, given what became of its requisites.
//!
//! Each is described at <https://docs.saltproject.io/en/3007/ref/states/requisites.html>. Where
//! several meet, the result is the one that Salt 3008 gives.

use super::Requisite::{
    self, OnChanges, OnChangesAny, OnFail, OnFailAll, OnFailAny, Prereq, Require, RequireAny,
    Watch, WatchAny,
};
use super::{StepOutcome, StepReport};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Gate {
    /// The step runs. It is notified if something that it watches has changed.
    Open { notified: bool },
    /// It succeeds without running, with this comment.
    NotNeeded(&'static str),
    /// It fails without running.
    Blocked,
}

/// What became of the steps that one step depends on.
pub(super) struct RequisiteReports<'a>(pub Vec<(Requisite, &'a StepReport)>);

impl RequisiteReports<'_> {
    pub fn gate(&self) -> Gate {
        if self.any(&[Require, Watch, Prereq], StepReport::has_failed)
            || self.none_came_through(RequireAny)
            || self.none_came_through(WatchAny)
        {
            return Gate::Blocked;
        }

        if self.any(&[Prereq], succeeded) {
            return if self.any(&[Prereq], StepReport::is_pending) {
                Gate::Open { notified: false }
            } else {
                Gate::NotNeeded("nothing that it prepares for would change")
            };
        }

        let notified = self.any(&[Watch, WatchAny], StepReport::changed_without_failing);
        let follows_changes = self.any(&[OnChanges, OnChangesAny], |_| true);
        let follows_a_change = self.any(
            &[OnChanges, OnChangesAny],
            StepReport::changed_without_failing,
        );
        let has_nothing_to_handle = self.nothing_failed(OnFail)
            || self.nothing_failed(OnFailAny)
            || self.any(&[OnFailAll], succeeded);

        if has_nothing_to_handle && !(follows_a_change && notified) {
            Gate::NotNeeded("nothing that it handles has failed")
        } else if follows_changes && !follows_a_change {
            Gate::NotNeeded("nothing that it follows has changed")
        } else {
            Gate::Open { notified }
        }
    }

    /// Whether a step that it depends on in one of these ways passes the test.
    pub fn any(&self, kinds: &[Requisite], test: fn(&StepReport) -> bool) -> bool {
        self.0
            .iter()
            .any(|(kind, report)| kinds.contains(kind) && test(report))
    }

    /// Whether it is set off by a step that changes on every run, and so does that too.
    pub fn follow_a_recurring_change(&self) -> bool {
        self.0
            .iter()
            .any(|(kind, report)| kind.reacts_to_change() && report.recurs && report.changed())
    }

    fn none_came_through(&self, kind: Requisite) -> bool {
        self.any(&[kind], StepReport::has_failed)
            && !self.any(&[kind], |report| ran(report) && !report.has_failed())
    }

    fn nothing_failed(&self, kind: Requisite) -> bool {
        self.any(&[kind], succeeded)
            && !self.any(&[kind], |report| ran(report) && !succeeded(report))
    }
}

/// A pending change has neither succeeded nor failed.
fn succeeded(report: &StepReport) -> bool {
    report.result() == Some(true)
}

/// A step that its own requisites held back neither satisfies an `_any` nor sets off an `onfail`.
fn ran(report: &StepReport) -> bool {
    !matches!(
        report.outcome,
        StepOutcome::NotNeeded | StepOutcome::Blocked(_)
    )
}
