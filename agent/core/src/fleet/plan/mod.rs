//! One round of a rollout. A change goes to one canary until some node has made it, and a node that
//! fails or falls silent stops every further grant until an operator resumes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{Attempt, Change, Grant, Member, Phase, Standing};
use crate::{Failure, Reason};

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub max_unavailable: usize,
    /// For a drain, and again for the change.
    pub node_timeout: SignedDuration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Replaces or removes the grant and, in the same write, cordons or uncordons.
    Write {
        grant: Option<Grant>,
        cordon: Option<bool>,
    },
    /// Evicts the node's pods, and writes this grant once none is left.
    Drain { then: Grant },
}

/// The nodes that halt the rollout.
pub fn halts(members: &[Member]) -> impl Iterator<Item = (&str, &Failure)> {
    members
        .iter()
        .filter_map(|member| match &member.grant.as_ref()?.phase {
            Phase::Halted(failure) => Some((member.name.as_str(), failure)),
            _ => None,
        })
}

/// Each step is for the member at that index. A slot that this round frees is filled by the next,
/// so the limit holds whichever of the writes fail.
pub fn plan(members: &[Member], policy: Policy, now: Timestamp) -> Vec<(usize, Step)> {
    let follow = |(index, member): (usize, &Member)| {
        Some((index, follow(member, member.grant.as_ref()?, policy, now)?))
    };
    let mut steps: Vec<(usize, Step)> = members.iter().enumerate().filter_map(follow).collect();
    let is_halting = |step: &Step| {
        matches!(
            step,
            Step::Write {
                grant: Some(Grant {
                    phase: Phase::Halted(_),
                    ..
                }),
                ..
            }
        )
    };
    if halts(members).next().is_some() || steps.iter().any(|(_, step)| is_halting(step)) {
        return steps
            .into_iter()
            .map(|(index, step)| (index, call_off_drain(step)))
            .collect();
    }
    let grants = || members.iter().filter_map(|member| member.grant.as_ref());
    let mut changing: Vec<&str> = grants()
        .filter(|grant| grant.phase != Phase::Excused)
        .map(|grant| grant.change.as_str())
        .collect();
    let proven: BTreeSet<&str> = members.iter().filter_map(proof).collect();
    let is_free = |(index, _): &(usize, &Member)| steps.iter().all(|(busy, _)| busy != index);
    let mut candidates: Vec<(usize, &Member)> =
        members.iter().enumerate().filter(is_free).collect();
    // A canary that is not Ready would prove little.
    candidates.sort_by_key(|(_, member)| (!member.ready, &member.name));
    for (index, member) in candidates {
        let Some(Standing {
            wants: Some(change),
            started,
            ..
        }) = &member.standing
        else {
            continue;
        };
        let is_new = member
            .grant
            .as_ref()
            .is_none_or(|it| it.phase == Phase::Excused && it.change != change.name);
        let may_go = proven.contains(change.name.as_str())
            || changing.iter().all(|name| proven.contains(name));
        if is_new && may_go && changing.len() < policy.max_unavailable {
            changing.push(&change.name);
            steps.push((index, begin(member, change, *started, now)));
        }
    }
    steps
}

/// The change that this member made, and was released from.
fn proof(member: &Member) -> Option<&str> {
    let attempt = member.standing.as_ref()?.last.as_ref()?;
    let is_released = member
        .grant
        .as_ref()
        .is_none_or(|grant| grant.at != attempt.grant);
    (attempt.failure.is_none() && is_released).then_some(attempt.change.as_str())
}

fn begin(member: &Member, change: &Change, agent_started: Timestamp, now: Timestamp) -> Step {
    let cordon = change.drain && !member.unschedulable;
    let grant = Grant {
        change: change.name.clone(),
        phase: if change.drain {
            Phase::Draining
        } else {
            Phase::Granted
        },
        at: now,
        agent_started,
        drain: change.drain,
        cordoned: cordon
            || member
                .grant
                .as_ref()
                .is_some_and(|earlier| earlier.cordoned),
        was_ready: member.ready,
    };
    Step::Write {
        grant: Some(grant),
        cordon: cordon.then_some(true),
    }
}

fn follow(member: &Member, grant: &Grant, policy: Policy, now: Timestamp) -> Option<Step> {
    let attempt = member
        .standing
        .as_ref()
        .and_then(|it| it.last.as_ref())
        .filter(|attempt| attempt.grant == grant.at);
    let still_wanted = member
        .wants()
        .is_some_and(|it| it.name == grant.change && (grant.drain || !it.drain));
    let is_well = member.ready || !grant.was_ready;
    let halt = |failure| Step::Write {
        grant: Some(Grant {
            phase: Phase::Halted(failure),
            ..grant.clone()
        }),
        cordon: None,
    };
    let late = |reason, what: &str| {
        let message = format!(
            "{what} {} within {} s",
            grant.change,
            policy.node_timeout.as_secs()
        );
        (now.duration_since(grant.at) > policy.node_timeout).then(|| Failure::new(reason, message))
    };
    match (&grant.phase, attempt) {
        (Phase::Halted(_), _) => None,
        (Phase::Excused, _) => is_well.then(|| after_excuse(member, grant, attempt))?,
        (
            _,
            Some(Attempt {
                failure: Some(failure),
                ..
            }),
        ) => Some(halt(failure.clone())),
        (_, Some(_)) if is_well => Some(release(grant)),
        (_, Some(_)) => late(Reason::NodeNotReady, "the Node was not Ready again after").map(halt),
        (_, None) if !still_wanted => Some(release(grant)),
        (Phase::Granted, None) => late(Reason::NodeSilent, "the agent did not report on").map(halt),
        (Phase::Draining, None) => Some(
            match late(Reason::DrainTimedOut, "the Node could not be drained for") {
                Some(failure) => uncordon(&Grant {
                    phase: Phase::Halted(failure),
                    ..grant.clone()
                }),
                None => Step::Drain {
                    then: Grant {
                        phase: Phase::Granted,
                        at: now,
                        ..grant.clone()
                    },
                },
            },
        ),
    }
}

/// A node that failed is put back in service; a silent one stays cordoned until its agent returns.
fn after_excuse(member: &Member, grant: &Grant, attempt: Option<&Attempt>) -> Option<Step> {
    let has_restarted = member
        .standing
        .as_ref()
        .is_some_and(|standing| standing.started != grant.agent_started);
    match attempt {
        Some(Attempt {
            failure: Some(_), ..
        }) => grant.cordoned.then(|| uncordon(grant)),
        Some(_) => Some(release(grant)),
        None => has_restarted.then(|| release(grant)),
    }
}

fn uncordon(grant: &Grant) -> Step {
    Step::Write {
        grant: Some(Grant {
            cordoned: false,
            ..grant.clone()
        }),
        cordon: grant.cordoned.then_some(false),
    }
}

fn release(grant: &Grant) -> Step {
    Step::Write {
        grant: None,
        cordon: grant.cordoned.then_some(false),
    }
}

fn call_off_drain(step: Step) -> Step {
    match step {
        Step::Drain { then } => release(&then),
        write => write,
    }
}

#[cfg(test)]
mod tests;
