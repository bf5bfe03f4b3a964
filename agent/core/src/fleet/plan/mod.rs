//! One round of a rollout. A change goes to one canary until some node has made it, and a node that
//! fails or falls silent stops every further grant until an operator resumes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{ChangeAttempt, FleetNode, Grant, GrantPhase, RolloutChange};
use crate::{Failure, Reason};

/// How fast a rollout may go.
#[derive(Clone, Copy, Debug)]
pub struct RolloutPolicy {
    /// How many nodes may be changing at once, after the canary.
    pub max_unavailable: usize,
    /// For a drain, and again for the change.
    pub node_timeout: SignedDuration,
}

/// What the controller is to do to one Node.
#[derive(Clone, Debug, PartialEq)]
pub enum FleetStep {
    /// Replaces or removes the grant and, in the same write, cordons or uncordons.
    Write {
        grant: Option<Grant>,
        cordon: Option<bool>,
    },
    /// Evicts the node's pods, and writes this grant once none is left.
    Drain { then: Grant },
}

impl FleetStep {
    fn is_halt(&self) -> bool {
        matches!(self, Self::Write { grant: Some(grant), .. } if grant.halt().is_some())
    }
}

/// The nodes that halt the rollout.
pub fn halts(nodes: &[FleetNode]) -> impl Iterator<Item = (&str, &Failure)> {
    nodes
        .iter()
        .filter_map(|node| Some((node.name.as_str(), node.halt()?)))
}

/// Each step is for the node at that index. A slot that this round frees is filled by the next,
/// so the limit holds whichever of the writes fail.
pub fn plan_round(
    nodes: &[FleetNode],
    policy: RolloutPolicy,
    now: Timestamp,
) -> Vec<(usize, FleetStep)> {
    let mut steps = Vec::new();
    let mut candidates = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        match follow(node, policy, now) {
            Some(step) => steps.push((index, step)),
            None => candidates.push((index, node)),
        }
    }

    let is_halted = halts(nodes).next().is_some() || steps.iter().any(|(_, step)| step.is_halt());
    if is_halted {
        return steps
            .into_iter()
            .map(|(index, step)| (index, call_off_drain(step)))
            .collect();
    }

    let proven: BTreeSet<&str> = nodes.iter().filter_map(proof).collect();
    let mut changing: Vec<&str> = nodes.iter().filter_map(change_under_way).collect();

    // A canary that is not Ready would prove little.
    candidates.sort_by_key(|(_, node)| (!node.ready, &node.name));
    for (index, node) in candidates {
        let Some((change, agent_started)) = new_request(node) else {
            continue;
        };

        let has_no_canary_out = changing.iter().all(|name| proven.contains(name));
        let may_go = proven.contains(change.name.as_str()) || has_no_canary_out;
        if may_go && changing.len() < policy.max_unavailable {
            changing.push(&change.name);
            steps.push((index, begin(node, change, agent_started, now)));
        }
    }
    steps
}

/// The change for which this node takes up a slot.
fn change_under_way(node: &FleetNode) -> Option<&str> {
    let grant = node.grant.as_ref()?;
    (grant.phase != GrantPhase::Excused).then_some(&grant.change)
}

/// The change that the node wants and has had no answer to, and when its agent started.
fn new_request(node: &FleetNode) -> Option<(&RolloutChange, Timestamp)> {
    let status = node.status.as_ref()?;
    let change = status.wants.as_ref()?;

    let is_new = node
        .grant
        .as_ref()
        .is_none_or(|grant| grant.phase == GrantPhase::Excused && grant.change != change.name);
    is_new.then_some((change, status.started))
}

/// The change that this node made, and was released from.
fn proof(node: &FleetNode) -> Option<&str> {
    let attempt = node.status.as_ref()?.last.as_ref()?;
    let is_released = node
        .grant
        .as_ref()
        .is_none_or(|grant| grant.at != attempt.grant);
    (attempt.failure.is_none() && is_released).then_some(attempt.change.as_str())
}

fn begin(
    node: &FleetNode,
    change: &RolloutChange,
    agent_started: Timestamp,
    now: Timestamp,
) -> FleetStep {
    let cordon = change.drain && !node.unschedulable;
    let was_cordoned_by_us = node.grant.as_ref().is_some_and(|earlier| earlier.cordoned);
    let phase = if change.drain {
        GrantPhase::Draining
    } else {
        GrantPhase::Granted
    };

    let grant = Grant {
        change: change.name.clone(),
        phase,
        at: now,
        agent_started,
        drain: change.drain,
        cordoned: cordon || was_cordoned_by_us,
        was_ready: node.ready,
    };
    FleetStep::Write {
        grant: Some(grant),
        cordon: cordon.then_some(true),
    }
}

/// The next step for a node that has a grant.
fn follow(node: &FleetNode, policy: RolloutPolicy, now: Timestamp) -> Option<FleetStep> {
    let grant = node.grant.as_ref()?;
    let last_attempt = node.status.as_ref().and_then(|status| status.last.as_ref());
    let attempt = last_attempt.filter(|attempt| attempt.grant == grant.at);

    let is_still_wanted = node.wants().is_some_and(|change| grant.covers(change));
    let is_well = node.ready || !grant.was_ready;

    match (&grant.phase, attempt) {
        (GrantPhase::Halted(_), _) => None,
        (GrantPhase::Excused, _) if is_well => after_excuse(node, grant, attempt),
        (GrantPhase::Excused, _) => None,
        (_, Some(attempt)) => match &attempt.failure {
            Some(failure) => Some(write(halted(grant, failure.clone()))),
            None if is_well => Some(release(grant)),
            None => {
                let what = "the Node was not Ready again after";
                halted_if_late(grant, Reason::NodeNotReady, what, policy, now).map(write)
            }
        },
        (_, None) if !is_still_wanted => Some(release(grant)),
        (GrantPhase::Granted, None) => {
            let what = "the agent did not report on";
            halted_if_late(grant, Reason::NodeSilent, what, policy, now).map(write)
        }
        (GrantPhase::Draining, None) => Some(go_on_draining(grant, policy, now)),
    }
}

fn go_on_draining(grant: &Grant, policy: RolloutPolicy, now: Timestamp) -> FleetStep {
    let what = "the Node could not be drained for";
    if let Some(halted) = halted_if_late(grant, Reason::DrainTimedOut, what, policy, now) {
        return uncordon(&halted);
    }

    let then = Grant {
        phase: GrantPhase::Granted,
        at: now,
        ..grant.clone()
    };
    FleetStep::Drain { then }
}

fn halted(grant: &Grant, failure: Failure) -> Grant {
    Grant {
        phase: GrantPhase::Halted(failure),
        ..grant.clone()
    }
}

/// `what` did not happen in time. The change's name completes it.
fn halted_if_late(
    grant: &Grant,
    reason: Reason,
    what: &str,
    policy: RolloutPolicy,
    now: Timestamp,
) -> Option<Grant> {
    if now.duration_since(grant.at) <= policy.node_timeout {
        return None;
    }

    let seconds = policy.node_timeout.as_secs();
    let message = format!("{what} {} within {seconds} s", grant.change);
    Some(halted(grant, Failure::new(reason, message)))
}

fn write(grant: Grant) -> FleetStep {
    FleetStep::Write {
        grant: Some(grant),
        cordon: None,
    }
}

/// A node that failed is put back in service; a silent one stays cordoned until its agent returns.
fn after_excuse(
    node: &FleetNode,
    grant: &Grant,
    attempt: Option<&ChangeAttempt>,
) -> Option<FleetStep> {
    let has_restarted = node
        .status
        .as_ref()
        .is_some_and(|status| status.started != grant.agent_started);

    match attempt {
        Some(attempt) if attempt.failure.is_some() => grant.cordoned.then(|| uncordon(grant)),
        Some(_) => Some(release(grant)),
        None => has_restarted.then(|| release(grant)),
    }
}

/// Keeps the grant, and undoes the cordon if that was ours.
fn uncordon(grant: &Grant) -> FleetStep {
    FleetStep::Write {
        grant: Some(Grant {
            cordoned: false,
            ..grant.clone()
        }),
        cordon: grant.cordoned.then_some(false),
    }
}

/// Removes the grant, and undoes the cordon if that was ours.
fn release(grant: &Grant) -> FleetStep {
    FleetStep::Write {
        grant: None,
        cordon: grant.cordoned.then_some(false),
    }
}

fn call_off_drain(step: FleetStep) -> FleetStep {
    match step {
        FleetStep::Drain { then } => release(&then),
        write => write,
    }
}

#[cfg(test)]
mod tests;
