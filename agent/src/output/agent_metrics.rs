//! The agent's status as Prometheus text.

use plimsoll_core::agent::AgentStatus;

use super::prometheus::{MetricsPage, Sample};

/// The metrics named `plimsoll_agent_*`.
pub fn render(status: &AgentStatus) -> String {
    let mut page = MetricsPage::new("plimsoll_agent");

    let conditions = status.conditions.by_type().map(|(name, condition)| {
        let labels = [("type", name), ("reason", condition.reason.as_str())];
        Sample::new(&labels, (condition.holds == Some(true)).into())
    });
    page.add("condition", "1 if the condition is True.", &conditions);
    page.add_one(
        "paused",
        "1 while paused.",
        status.paused_until.is_some().into(),
    );

    let totals = status.totals;
    page.add_one("passes_total", "Passes finished.", totals.passes as f64);
    page.add_one(
        "failed_passes_total",
        "Passes that ended with a failure.",
        totals.failed_passes as f64,
    );
    page.add_one(
        "changes_total",
        "States that passes changed.",
        totals.changes as f64,
    );

    if let Some(pass) = &status.last_pass {
        page.add_one(
            "pending_changes",
            "Changes left unmade without manage = true.",
            pass.pending as f64,
        );
    }
    if let Some(ended) = totals.last_ended {
        page.add_one(
            "last_pass_timestamp_seconds",
            "When the last pass ended.",
            ended.as_second() as f64,
        );
    }
    page.into_text()
}
