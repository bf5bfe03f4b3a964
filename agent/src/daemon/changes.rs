//! Tells the journal what each pass changed.

use plimsoll_core::engine::{StepOutcome, StepReport};
use plimsoll_core::node::changed_settings;
use plimsoll_core::status::PassReport;
use plimsoll_core::text::printable;

/// A tree's first pass can change thousands of states. The count of all follows these.
const MAX_LINES: usize = 50;

/// One entry for each step that changed something.
pub fn log(report: &PassReport) {
    let generation = report.generation.as_deref();
    let steps = report.states.steps.iter();
    let changed = steps.filter(|step| step.outcome == StepOutcome::Changed);

    for step in changed.take(MAX_LINES) {
        tracing::info!(generation, "{}", printable(&describe(step)));
    }
}

/// Of a Salt state it gives only the name, since its comment and its diff may hold a secret.
fn describe(step: &StepReport) -> String {
    let label = &step.label;
    if label.sls != "profile" {
        return format!("changed {} ({}.{})", label.id, label.module, label.function);
    }

    let settings = changed_settings(step);
    if settings.is_empty() {
        return step.comment.clone();
    }
    format!("{}: {}", step.comment, settings.join(", "))
}
