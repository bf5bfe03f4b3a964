//! A pass as a person reads it: what changed, what failed and why, and one closing line.

use plimsoll_core::engine::{Outcome, Report, StepReport};

pub fn render(report: &Report) -> String {
    let mut lines = Vec::new();
    for (index, step) in report.steps.iter().enumerate() {
        let word = match step.outcome {
            Outcome::Changed => "changed",
            Outcome::Pending(_) => "pending",
            Outcome::Failed(_) => "FAILED",
            Outcome::Unchanged | Outcome::NotNeeded | Outcome::Deferred | Outcome::Blocked(_) => {
                continue;
            }
        };
        lines.push(format!(
            "{word:8} {}: {}",
            step.label.id,
            step.comment.replace('\n', "\n         ")
        ));
        if let blocked @ 1.. = report.blocked_by(index) {
            lines.push(format!("         this blocked {blocked} more"));
        }
        if matches!(step.outcome, Outcome::Pending(_)) {
            lines.extend(diff_of(step).lines().map(|line| format!("         {line}")));
        }
    }
    let recurring: Vec<&str> = report
        .steps
        .iter()
        .filter(|step| step.recurs && step.changed())
        .map(|step| &*step.label.id)
        .collect();
    if !recurring.is_empty() {
        lines.push(format!(
            "these change on every run; guard them with `creates`, `unless` or `onchanges`: {}",
            recurring.join(", ")
        ));
    }
    lines.push(totals(report));
    lines.join("\n")
}

fn diff_of(step: &StepReport) -> &str {
    step.changes
        .get("diff")
        .and_then(|diff| diff.as_str())
        .unwrap_or_default()
}

fn totals(report: &Report) -> String {
    let count = |wanted: fn(&Outcome) -> bool| {
        report
            .steps
            .iter()
            .filter(|step| wanted(&step.outcome))
            .count()
    };
    let mut line = format!(
        "{} states: {} changed, {} failed",
        report.steps.len(),
        count(|outcome| *outcome == Outcome::Changed),
        count(|outcome| matches!(outcome, Outcome::Failed(_))),
    );
    let others = [
        (
            "blocked",
            count(|outcome| matches!(outcome, Outcome::Blocked(_))),
        ),
        (
            "pending",
            count(|outcome| matches!(outcome, Outcome::Pending(_))),
        ),
        (
            "deferred to the running machine",
            count(|outcome| *outcome == Outcome::Deferred),
        ),
    ];
    for (word, number) in others.into_iter().filter(|(_, number)| *number > 0) {
        line += &format!(", {number} {word}");
    }
    line
}
