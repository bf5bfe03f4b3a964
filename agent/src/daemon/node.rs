//! Keeps the measurements fresh, and the Node's copy of them and of the status.

use std::time::Duration;

use plimsoll_core::capacity::{NodeCondition, Publication};
use plimsoll_core::status::Condition;
use tokio::time::{sleep, timeout};

use super::{Agent, Snapshot, chance};
use crate::capacity::monitor::Monitor;

const GENERATION: &str = "plimsoll/generation";
/// A pass changes the status at every step; the API server hears of it no more often than this.
const SHORTEST_GAP: Duration = Duration::from_secs(2);

pub async fn attend(agent: &Agent) {
    let mut monitor = Monitor::new(agent.target.sysroot.as_deref(), agent.target.root(), agent.state.clone());
    let mut snapshots = agent.snapshot.clone();
    loop {
        let publication = publication(&snapshots.borrow_and_update());
        let tick = monitor.tick(&agent.config().capacity, publication).await;
        agent.measured.send_replace(Some(tick.report));
        sleep(SHORTEST_GAP).await;
        let rest = (Monitor::INTERVAL - SHORTEST_GAP).mul_f64(0.9 + 0.2 * chance());
        let _ = timeout(rest, snapshots.changed()).await;
    }
}

fn publication(snapshot: &Snapshot) -> Publication {
    let condition = |(name, condition): (&str, &Condition)| NodeCondition {
        kind: format!("Plimsoll{name}"),
        status: condition.status().into(),
        reason: condition.reason.clone(),
        message: condition.message.clone(),
    };
    let reached = snapshot.last.as_ref().filter(|report| report.causes.is_empty() && report.pending == 0);
    Publication {
        conditions: snapshot.conditions.by_type().map(condition).into(),
        annotations: reached.map(|report| (GENERATION.into(), report.generation.clone())).into_iter().collect(),
        ..Publication::default()
    }
}
