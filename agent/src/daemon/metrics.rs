//! The Prometheus endpoint. A scrape reads the last snapshot, so it starts no pass and waits for none.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use plimsoll_core::{Failure, Reason};
use tokio::net::TcpListener;

use super::{Agent, Snapshot};

pub async fn listen(address: SocketAddr) -> Result<TcpListener, Failure> {
    let listener = TcpListener::bind(address).await;
    listener
        .map_err(|error| Failure::cannot(Reason::ListenFailed, "serve metrics on", address, error))
}

pub async fn serve(listener: TcpListener, agent: Arc<Agent>) {
    let page = move || {
        let capacity = agent
            .measured
            .borrow()
            .iter()
            .flatten()
            .map(|report| report.prometheus())
            .collect::<String>();
        format!(
            "{}{}\n",
            render(&agent.snapshot.borrow()),
            capacity.trim_end()
        )
    };
    plimsoll_remote::scrape::serve(listener, Arc::new(page)).await;
}

fn render(snapshot: &Snapshot) -> String {
    let mut page = String::new();
    let mut family = |name: &str, help: &str, samples: &[(String, i64)]| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            page,
            "# HELP plimsoll_agent_{name} {help}\n# TYPE plimsoll_agent_{name} {kind}"
        );
        for (labels, value) in samples {
            let _ = writeln!(page, "plimsoll_agent_{name}{labels} {value}");
        }
    };
    let one = |value: Option<i64>| Vec::from_iter(value.map(|value| (String::new(), value)));
    let count = |value: u64| one(value.try_into().ok());
    let conditions = snapshot.conditions.by_type().map(|(name, condition)| {
        let reason: String = condition
            .reason
            .as_str()
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .collect();
        (
            format!("{{type=\"{name}\",reason=\"{reason}\"}}"),
            i64::from(condition.holds == Some(true)),
        )
    });
    let (totals, last) = (snapshot.totals, snapshot.last.as_ref());
    family("condition", "1 if the condition is True.", &conditions);
    family(
        "paused",
        "1 while paused.",
        &count(snapshot.paused_until.is_some().into()),
    );
    family("passes_total", "Passes finished.", &count(totals.passes));
    family(
        "failed_passes_total",
        "Passes that ended with a failure.",
        &count(totals.failed_passes),
    );
    family(
        "changes_total",
        "States that passes changed.",
        &count(totals.changes),
    );
    let pending = last.and_then(|report| report.pending.try_into().ok());
    family(
        "pending_changes",
        "Changes left unmade without manage = true.",
        &one(pending),
    );
    family(
        "last_pass_timestamp_seconds",
        "When the last pass ended.",
        &one(totals.last_pass.map(|at| at.as_second())),
    );
    page
}
