//! Keeps the measurements fresh, and the Node's copy of them and of the status. It brings back the
//! grant.

use std::sync::atomic::Ordering;
use std::time::Duration;

use plimsoll_core::agent::{AgentStatus, Event, OwnNode};
use plimsoll_core::capacity::{DesiredNodeStatus, NodeCondition};
use plimsoll_core::fleet::{self, FleetNode, RolloutStatus};
use plimsoll_remote::jitter::chance;
use tokio::time::sleep;

use super::{Message, Shared};
use crate::capacity::monitor::CapacityMonitor;

/// A pass changes the status at every step; the API server hears of it no more often than this.
const SHORTEST_GAP: Duration = Duration::from_secs(2);

/// Never returns.
pub async fn keep_in_sync(shared: &Shared, mut monitor: CapacityMonitor) {
    let mut status = shared.status.subscribe();
    let mut rollout = shared.rollout.subscribe();

    loop {
        let publication = publication(
            &status.borrow_and_update(),
            rollout.borrow_and_update().as_ref(),
        );
        let config = shared.config();
        let tick = monitor
            .tick(&config.capacity, config.manage, publication)
            .await;
        shared.capacity.send_replace(Some(tick.report));
        shared.faults.send_replace(tick.faults);

        // As a hint, so that one pod that can never start brings passes less and less often.
        if tick.doubts_pods {
            shared.doubts_pods.store(true, Ordering::Relaxed);
            shared
                .send(Message::Event(Event::Touched("new pods".into())))
                .await;
        }

        let node = match tick.trouble {
            Some(failure) => Err(failure),
            None => Ok(tick.node.map(|node| own_node(FleetNode::of(&node)))),
        };
        shared.send(Message::Event(Event::NodeRead(node))).await;

        sleep(SHORTEST_GAP).await;
        let rest = (CapacityMonitor::INTERVAL - SHORTEST_GAP).mul_f64(0.9 + 0.2 * chance());
        tokio::select! {
            () = sleep(rest) => {}
            _ = status.changed() => {}
            _ = rollout.changed() => {}
        }
    }
}

fn own_node(member: FleetNode) -> OwnNode {
    OwnNode {
        request: member.wants().cloned(),
        grant: member.grant,
    }
}

/// An annotation that is left out stays on the Node as it is.
fn publication(status: &AgentStatus, rollout: Option<&RolloutStatus>) -> DesiredNodeStatus {
    let mut publication = DesiredNodeStatus::default();
    for (name, condition) in status.conditions.by_type() {
        publication.conditions.push(NodeCondition {
            kind: format!("Plimsoll{name}"),
            status: condition.status().into(),
            reason: condition.reason.to_string(),
            message: condition.message.clone(),
        });
    }

    if let Some(generation) = status.generation_reached() {
        publication
            .annotations
            .insert(fleet::GENERATION.into(), Some(generation.into()));
    }
    if let Some(rollout) = rollout {
        publication
            .annotations
            .insert(fleet::ROLLOUT_STATUS.into(), Some(fleet::encode(rollout)));
    }
    publication
}
