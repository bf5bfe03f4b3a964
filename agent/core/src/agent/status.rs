//! What the agent says of itself. It is worked out afresh after every event, and published when it
//! differs.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::rollout::RolloutStep;
use super::schedule::PassCause;
use super::{Agent, Effect, Lifecycle, Moment};
use crate::status::{Conditions, Hold, PassSummary, Progress, Situation, Wait};
use crate::{Failure, Reason};

/// What `plimsoll status`, the metrics and the Node show.
#[derive(Clone, PartialEq)]
pub struct AgentStatus {
    pub conditions: Conditions,
    pub last_pass: Option<Arc<PassSummary>>,
    /// Set only once nothing is running, so that `plimsoll pause` can wait for it.
    pub paused_until: Option<Timestamp>,
    pub totals: PassTotals,
}

/// Counts since the agent started.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct PassTotals {
    pub passes: u64,
    pub failed_passes: u64,
    pub changes: u64,
    /// When the last pass ended.
    pub last_ended: Option<Timestamp>,
}

impl PassTotals {
    pub(super) fn count(&mut self, pass: &PassSummary, now: Timestamp) {
        self.passes += 1;
        self.failed_passes += u64::from(!pass.causes.is_empty());
        self.changes += pass.changed as u64;
        self.last_ended = Some(now);
    }
}

impl AgentStatus {
    /// Why a caller's request for a pass is turned down at once, if it is.
    pub fn refusal_to_apply(&self) -> Option<&str> {
        let progressing = &self.conditions.progressing;
        matches!(progressing.reason, Reason::Paused | Reason::Leaving)
            .then_some(&progressing.message)
    }

    /// The generation that the node is at, if the last pass left nothing to do.
    pub fn generation_reached(&self) -> Option<&str> {
        let pass = self.last_pass.as_ref()?;
        let is_reached = pass.causes.is_empty() && pass.pending == 0;
        pass.generation.as_deref().filter(|_| is_reached)
    }
}

impl Agent {
    /// The status at this moment.
    pub fn status(&self, now: Moment) -> AgentStatus {
        let hold = self
            .holds
            .declared(now)
            .or_else(|| self.holds.of_machine(now));
        let situation = Situation {
            last: self.last_pass.as_deref(),
            working: self.work_in_hand(hold.is_some(), now),
            waits: self.waits(now),
            troubles: self.troubles(now),
            hold: hold.as_ref(),
            patience: self.policy.patience,
        };

        let before = self.published.as_ref().map(|status| &status.conditions);
        let paused_until = match hold {
            Some(Hold::Paused { until }) if !self.is_at_work() => Some(until),
            _ => None,
        };
        AgentStatus {
            conditions: situation.conditions(before, now.wall),
            last_pass: self.last_pass.clone(),
            paused_until,
            totals: self.totals,
        }
    }

    pub(super) fn publish(&mut self, now: Moment, effects: &mut Vec<Effect>) {
        if self.policy.talks_to_peers() {
            let is_held = self.holds.declared(now).is_some() && !self.is_at_work();
            effects.extend(
                self.rollout
                    .take_news(&self.policy, is_held)
                    .map(Effect::PublishRollout),
            );
        }

        let status = self.status(now);
        if self.published.as_ref() != Some(&status) {
            effects.push(Effect::PublishStatus(Box::new(status.clone())));
            self.published = Some(status);
        }
    }

    /// Whether anything that the agent started may be changing the node.
    fn is_at_work(&self) -> bool {
        !matches!(self.lifecycle, Lifecycle::Idle | Lifecycle::Inspecting(_))
    }

    /// The pass that is running or about to, unless it is only routine.
    fn work_in_hand(&self, is_held: bool, now: Moment) -> Option<Progress> {
        if let Lifecycle::Converging(pass) = &self.lifecycle
            && pass.quiet_until <= now.uptime
        {
            return Some(pass.progress.clone());
        }

        let is_coming = self.next_pass(now).1 == PassCause::Asked
            || self.heat.wants_join()
            || matches!(self.rollout_step(now), Some(RolloutStep::Prepare(_)));
        (is_coming && !is_held).then(Progress::default)
    }

    fn waits(&self, now: Moment) -> Vec<Wait> {
        let mut waits = Vec::new();

        if let Lifecycle::Converging(pass) = &self.lifecycle {
            let lasted = now.uptime.saturating_sub(pass.moved_at);
            if lasted >= self.policy.patience {
                let step = pass
                    .progress
                    .step
                    .as_deref()
                    .unwrap_or("the start of a pass");
                waits.push(Wait {
                    on: step.into(),
                    cause: None,
                    lasted,
                });
            }
        }
        waits.extend(self.peers.waits(now));

        if let Some(change) = self.rollout.queued_change(&self.policy)
            && self.holds.declared(now).is_none()
        {
            let needs = if change.reboot {
                "needs a drain and a reboot"
            } else if change.drain {
                "needs a drain"
            } else {
                "is ready"
            };
            let mut message = format!("{} {needs}", change.name);

            // A turn in a rollout may take any time to come, as long as repairs go on meanwhile.
            let unrepaired_for = self.rollout.unrepaired_for(now);
            if unrepaired_for.is_some() {
                message += ", and nothing is repaired until it is granted again";
            }
            waits.push(Wait {
                on: "the rollout".into(),
                cause: Some(Failure::new(Reason::Queued, message)),
                lasted: unrepaired_for.unwrap_or(Duration::ZERO),
            });
        }
        waits
    }

    /// The faults outside a pass that waiting will not cure.
    fn troubles(&self, now: Moment) -> Vec<Failure> {
        let mut troubles: Vec<Failure> = self.broken_records.values().cloned().collect();
        troubles.extend(self.schedule.drift_loops(now.uptime));
        troubles.extend(self.peers.failures().cloned());
        troubles.extend(self.rollout.failure().cloned());
        troubles
    }
}
