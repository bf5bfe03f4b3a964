//! Whether a step runs, given what became of its requisites. The rules are Salt 3008's.

use super::{Outcome, Relation, StepReport};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Gate {
    Open { notified: bool },
    NotNeeded(&'static str),
    Blocked,
}

pub(super) fn gate(requisites: &[(Relation, &StepReport)]) -> Gate {
    use Relation::*;
    let any = |relations: &[Relation], test: &dyn Fn(&StepReport) -> bool| {
        requisites
            .iter()
            .any(|(relation, other)| relations.contains(relation) && test(other))
    };
    let failed = |other: &StepReport| other.result() == Some(false);
    let succeeded = |other: &StepReport| other.result() == Some(true);
    let changed = |other: &StepReport| !failed(other) && other.changed();
    // A step that its own requisites held back neither satisfies an `_any` nor sets off an `onfail`.
    let ran =
        |other: &StepReport| !matches!(other.outcome, Outcome::NotNeeded | Outcome::Blocked(_));

    let none_came_through = |relation| {
        any(&[relation], &failed) && !any(&[relation], &|other| !failed(other) && ran(other))
    };
    let nothing_failed = |relation| {
        any(&[relation], &succeeded) && !any(&[relation], &|other| !succeeded(other) && ran(other))
    };
    let nothing_to_handle =
        nothing_failed(OnFail) || nothing_failed(OnFailAny) || any(&[OnFailAll], &succeeded);
    let follows_a_change = any(&[OnChanges, OnChangesAny], &changed);
    let notified = any(&[Watch, WatchAny], &changed);

    if any(&[Require, Watch, Prereq], &failed)
        || none_came_through(RequireAny)
        || none_came_through(WatchAny)
    {
        Gate::Blocked
    } else if any(&[Prereq], &succeeded) {
        match any(&[Prereq], &|other| other.result().is_none()) {
            true => Gate::Open { notified: false },
            false => Gate::NotNeeded("nothing that it prepares for would change"),
        }
    } else if nothing_to_handle && !(follows_a_change && notified) {
        Gate::NotNeeded("nothing that it handles has failed")
    } else if any(&[OnChanges, OnChangesAny], &|_| true) && !follows_a_change {
        Gate::NotNeeded("nothing that it follows has changed")
    } else {
        Gate::Open { notified }
    }
}
