//! One round of a rollout. On each kind of hardware a change goes to one canary until that has made
//! it, and a node that fails or falls silent stops every further grant until an operator resumes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{ChangeAttempt, FleetNode, Grant, GrantPhase, RolloutChange, RolloutPolicy};
use crate::{Failure, Reason};

/// An agent's conditions may reach its Node a little after its report.
const CONDITION_DELAY: SignedDuration = SignedDuration::from_secs(30);

/// A change's name, and a kind of hardware.
type ChangeOnKind<'a> = (&'a str, &'a str);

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
    policy: &RolloutPolicy,
    now: Timestamp,
) -> Vec<(usize, FleetStep)> {
    let proven: BTreeSet<ChangeOnKind<'_>> = nodes.iter().filter_map(proof).collect();

    let mut steps = Vec::new();
    let mut candidates = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let is_canary = change_under_way(node).is_some_and(|it| !proven.contains(&it));
        match follow(node, is_canary, policy, now) {
            Some(step) => steps.push((index, step)),
            None => candidates.push((index, node)),
        }
    }

    let is_halted = halts(nodes).next().is_some() || steps.iter().any(|(_, step)| step.is_halt());
    if is_halted || !policy.is_open(now) {
        return steps
            .into_iter()
            .map(|(index, step)| (index, call_off_drain(step)))
            .collect();
    }

    let mut changing: Vec<ChangeOnKind<'_>> = nodes.iter().filter_map(change_under_way).collect();
    let mut room = room_in_budget(nodes, policy);

    // Canaries go first, and one that is not Ready would prove little.
    candidates.sort_by_key(|(_, node)| {
        let wanted = node.wants().map(|it| (&*it.name, &*node.hardware_kind));
        (
            !node.ready,
            wanted.is_some_and(|it| proven.contains(&it)),
            &node.name,
        )
    });
    for (index, node) in candidates {
        let Some((change, agent_started)) = new_request(node, now) else {
            continue;
        };
        if risks_deletion(node, change, policy) {
            continue;
        }
        let wanted = (&*change.name, &*node.hardware_kind);

        let has_no_canary_out = changing.iter().all(|it| proven.contains(it));
        let may_go = proven.contains(&wanted) || has_no_canary_out;
        let cost = usize::from(!is_down(node));
        if may_go && changing.len() < policy.max_unavailable && cost <= room {
            room -= cost;
            changing.push(wanted);
            steps.push((index, begin(node, change, agent_started, now)));
        }
    }
    steps
}

/// Why nodes that ask for a change get no grant, other than a halt or their turn.
pub fn waits(nodes: &[FleetNode], policy: &RolloutPolicy, now: Timestamp) -> Vec<String> {
    let mut reasons = Vec::new();
    for node in nodes {
        if let Some(change) = node.wants()
            && let Some(refusal) = &change.refusal
        {
            reasons.push(format!(
                "{} would refuse {}: {refusal}",
                node.name, change.name
            ));
        } else if let Some(change) = node.wants()
            && risks_deletion(node, change, policy)
        {
            reasons.push(format!(
                "{} is not rebooted for {}, because Cluster API's health check deletes a node that \
                 is slow to come back; switch that off or give it more time, and then pass \
                 --reboot-cluster-api-nodes",
                node.name, change.name
            ));
        }
    }

    let is_asked = nodes.iter().any(|node| new_request(node, now).is_some());
    let is_idle = nodes.iter().all(|node| change_under_way(node).is_none());
    if is_asked && !policy.is_open(now) {
        reasons.push("waiting for a maintenance window".into());
    } else if is_asked && is_idle && room_in_budget(nodes, policy) == 0 {
        let down = count_down(nodes);
        reasons.push(format!(
            "waiting, since {down} not Ready or cordoned use up the budget"
        ));
    }
    reasons
}

/// Both of Magnum's drivers replace a Machine that has not been Ready for 5 minutes.
fn risks_deletion(node: &FleetNode, change: &RolloutChange, policy: &RolloutPolicy) -> bool {
    change.reboot && node.is_cluster_apis && !policy.reboots_cluster_api_nodes
}

/// How many more nodes may go down.
fn room_in_budget(nodes: &[FleetNode], policy: &RolloutPolicy) -> usize {
    let Some(budget) = policy.budget else {
        return usize::MAX;
    };
    budget.of(nodes.len()).saturating_sub(count_down(nodes))
}

fn count_down(nodes: &[FleetNode]) -> usize {
    nodes.iter().filter(|node| is_down(node)).count()
}

/// A node that may be restarting its kubelet counts too.
fn is_down(node: &FleetNode) -> bool {
    !node.ready || node.unschedulable || node.is_granted()
}

/// The change for which this node takes up a slot.
fn change_under_way(node: &FleetNode) -> Option<ChangeOnKind<'_>> {
    let grant = node.grant.as_ref()?;
    (grant.phase != GrantPhase::Excused).then_some((&grant.change, &node.hardware_kind))
}

/// The change that the node wants and has had no answer to, and when its agent started. No node is
/// drained for a change that it would refuse, or for an agent that has died.
fn new_request(node: &FleetNode, now: Timestamp) -> Option<(&RolloutChange, Timestamp)> {
    let status = node.status.as_ref()?;
    let change = status.wants.as_ref()?;

    let is_new = node
        .grant
        .as_ref()
        .is_none_or(|grant| grant.phase == GrantPhase::Excused && grant.change != change.name);
    let is_possible = change.refusal.is_none() && node.silent_since(now).is_none();
    (is_new && is_possible).then_some((change, status.started))
}

/// The change that this node made, and was released from.
fn proof(node: &FleetNode) -> Option<ChangeOnKind<'_>> {
    let attempt = node.status.as_ref()?.last.as_ref()?;
    let is_released = node
        .grant
        .as_ref()
        .is_none_or(|grant| grant.at != attempt.grant);
    (attempt.failure.is_none() && is_released).then_some((&attempt.change, &node.hardware_kind))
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
        reboot: change.reboot,
        cordoned: cordon || was_cordoned_by_us,
        was_ready: node.ready,
    };
    FleetStep::Write {
        grant: Some(grant),
        cordon: cordon.then_some(true),
    }
}

/// The next step for a node that has a grant.
fn follow(
    node: &FleetNode,
    is_canary: bool,
    policy: &RolloutPolicy,
    now: Timestamp,
) -> Option<FleetStep> {
    let grant = node.grant.as_ref()?;
    let last_attempt = node.status.as_ref().and_then(|status| status.last.as_ref());
    let attempt = last_attempt.filter(|attempt| attempt.grant == grant.at);

    let is_still_wanted = node.wants().is_some_and(|change| grant.covers(change));
    let is_well = node.is_ready_after(grant) || !grant.was_ready;

    match (&grant.phase, attempt) {
        (GrantPhase::Halted(_), _) => None,
        (GrantPhase::Excused, _) if is_well => after_excuse(node, grant, attempt),
        (GrantPhase::Excused, _) => None,
        (GrantPhase::Soaking(since), _) => {
            go_on_soaking(node, grant, now.duration_since(*since), policy)
        }
        (_, Some(attempt)) => match &attempt.failure {
            Some(failure) => Some(write(halted(grant, failure.clone()))),
            None if is_well && is_canary && !policy.soak.is_zero() => Some(uncordon(&Grant {
                phase: GrantPhase::Soaking(now),
                ..grant.clone()
            })),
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

fn go_on_soaking(
    node: &FleetNode,
    grant: &Grant,
    so_far: SignedDuration,
    policy: &RolloutPolicy,
) -> Option<FleetStep> {
    if !node.ready && grant.was_ready {
        let message = format!("the Node stopped being Ready after {}", grant.change);
        return Some(write(halted(
            grant,
            Failure::new(Reason::NodeNotReady, message),
        )));
    }

    match &node.failure {
        Some(failure) => (so_far > CONDITION_DELAY).then(|| write(halted(grant, failure.clone()))),
        None => (so_far >= policy.soak).then(|| release(grant)),
    }
}

fn go_on_draining(grant: &Grant, policy: &RolloutPolicy, now: Timestamp) -> FleetStep {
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
    policy: &RolloutPolicy,
    now: Timestamp,
) -> Option<Grant> {
    let timeout = if grant.reboot && grant.phase == GrantPhase::Granted {
        policy.reboot_timeout
    } else {
        policy.node_timeout
    };
    if now.duration_since(grant.at) <= timeout {
        return None;
    }

    let seconds = timeout.as_secs();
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
        // Its release would prove the change for the others.
        Some(_) if node.failure.is_some() => grant.cordoned.then(|| uncordon(grant)),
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
