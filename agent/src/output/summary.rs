//! A pass as a person reads it: what changed, what failed and why, and one closing line.

use plimsoll_core::engine::{GraphReport, StepOutcome, StepReport};
use plimsoll_core::text::counted;

/// Lines up with the text after a state's first word.
const INDENT: &str = "         ";

/// States that were already right are only counted.
pub fn render(report: &GraphReport) -> String {
    let mut lines = Vec::new();
    for (index, step) in report.steps.iter().enumerate() {
        let word = match step.outcome {
            StepOutcome::Changed => "changed",
            StepOutcome::Pending(_) => "pending",
            StepOutcome::Failed(_) => "FAILED",
            StepOutcome::Unchanged
            | StepOutcome::NotNeeded
            | StepOutcome::Deferred
            | StepOutcome::Blocked(_) => {
                continue;
            }
        };

        let comment = step.comment.replace('\n', &format!("\n{INDENT}"));
        lines.push(format!("{word:8} {}: {comment}", step.label.id));
        if let StepOutcome::Failed(failure) = &step.outcome {
            lines.push(format!("{INDENT}reason: {}", failure.reason));
        }

        let blocked = report.blocked_by(index);
        if blocked > 0 {
            lines.push(format!("{INDENT}this blocked {blocked} more"));
        }
        if matches!(step.outcome, StepOutcome::Pending(_)) {
            lines.extend(diff_of(step).lines().map(|line| format!("{INDENT}{line}")));
        }
    }

    lines.extend(advice_on_recurring(report));
    lines.push(totals(report));
    lines.join("\n")
}

fn diff_of(step: &StepReport) -> &str {
    step.changes
        .get("diff")
        .and_then(|diff| diff.as_str())
        .unwrap_or_default()
}

fn advice_on_recurring(report: &GraphReport) -> Option<String> {
    let recurring = report
        .steps
        .iter()
        .filter(|step| step.recurs && step.changed());
    let ids: Vec<&str> = recurring.map(|step| step.label.id.as_str()).collect();

    let advice = "these change on every run; guard them with `creates`, `unless` or `onchanges`";
    (!ids.is_empty()).then(|| format!("{advice}: {}", ids.join(", ")))
}

fn totals(report: &GraphReport) -> String {
    let changed = count(report, |it| *it == StepOutcome::Changed);
    let failed = count(report, |it| matches!(it, StepOutcome::Failed(_)));
    let states = counted(report.steps.len(), "state");
    let mut line = format!("{states}: {changed} changed, {failed} failed");

    let others = [
        (
            "blocked",
            count(report, |it| matches!(it, StepOutcome::Blocked(_))),
        ),
        (
            "pending",
            count(report, |it| matches!(it, StepOutcome::Pending(_))),
        ),
        (
            "deferred to the running machine",
            count(report, |it| *it == StepOutcome::Deferred),
        ),
    ];
    for (word, number) in others {
        if number > 0 {
            line += &format!(", {number} {word}");
        }
    }
    line
}

fn count(report: &GraphReport, is_wanted: fn(&StepOutcome) -> bool) -> usize {
    report
        .steps
        .iter()
        .filter(|step| is_wanted(&step.outcome))
        .count()
}
