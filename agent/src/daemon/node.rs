//! Keeps the measurements fresh, and the Node's copy of them and of the status.

use std::time::Duration;

use plimsoll_core::capacity::{NodeCondition, Publication};
use plimsoll_core::fleet::{self, Member};
use plimsoll_core::status::Condition;
use tokio::time::sleep;

use super::{Agent, Contact, Event, Snapshot, chance};
use crate::capacity::monitor::Monitor;

/// A pass changes the status at every step; the API server hears of it no more often than this.
const SHORTEST_GAP: Duration = Duration::from_secs(2);

pub async fn attend(agent: &Agent) {
    let mut monitor = Monitor::new(
        agent.target.sysroot.as_deref(),
        agent.target.root(),
        agent.state.clone(),
    );
    let (mut snapshots, mut standings) = (agent.snapshot.clone(), agent.standing.subscribe());
    loop {
        let mut publication = publication(&snapshots.borrow_and_update());
        let standing = standings.borrow_and_update().as_ref().map(fleet::encode);
        publication
            .annotations
            .extend(standing.map(|standing| (fleet::STANDING.into(), Some(standing))));
        let tick = monitor.tick(&agent.config().capacity, publication).await;
        agent.measured.send_replace(Some(tick.report));
        if let Some(grant) = tick
            .node
            .map(|node| Member::of(&node).grant)
            .filter(|grant| *agent.grant.borrow() != *grant)
        {
            agent.grant.send_replace(grant);
        }
        let contact = tick
            .trouble
            .map_or(Contact::Fine, |trouble| Contact::Waiting(Some(trouble)));
        agent.tell(Event::Peer("the API server", contact)).await;
        sleep(SHORTEST_GAP).await;
        let rest = (Monitor::INTERVAL - SHORTEST_GAP).mul_f64(0.9 + 0.2 * chance());
        tokio::select! {
            () = sleep(rest) => {}
            _ = snapshots.changed() => {}
            _ = standings.changed() => {}
        }
    }
}

fn publication(snapshot: &Snapshot) -> Publication {
    let condition = |(name, condition): (&str, &Condition)| NodeCondition {
        kind: format!("Plimsoll{name}"),
        status: condition.status().into(),
        reason: condition.reason.to_string(),
        message: condition.message.clone(),
    };
    let reached = snapshot
        .last
        .as_ref()
        .filter(|report| report.causes.is_empty() && report.pending == 0);
    Publication {
        conditions: snapshot.conditions.by_type().map(condition).into(),
        annotations: reached
            .map(|report| (fleet::GENERATION.into(), report.generation.clone()))
            .into_iter()
            .collect(),
        ..Publication::default()
    }
}
