//! When a staged bundle is put in use, and the agent's side of a rollout.
//!
//! Consent to a drain is never stored. It is read from the Node, together with the request that it
//! answers, so it cannot outlive the drain.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AgentPolicy, Moment, PassMode, Preparation};
use crate::backoff::Backoff;
use crate::fleet::{ChangeAttempt, Grant, RolloutChange, RolloutStatus};
use crate::safeguard::Safeguard;
use crate::status::PassSummary;
use crate::{Failure, Observed, Reason};

/// For a state directory that refuses the write.
const RETRIES: Backoff = Backoff {
    first: Duration::from_secs(10),
    longest: Duration::from_secs(300),
};

/// The node's own record of the changes that the controller has granted it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RolloutRecord {
    /// Begun, and not yet reported.
    pub in_hand: Option<RolloutChange>,
    pub last: Option<ChangeAttempt>,
}

/// What the state directory says about bundles and grants.
#[derive(Clone, Debug)]
pub struct StoredRollout {
    /// The serial of the bundle in use.
    pub active_bundle: Option<u64>,
    /// The serial of a newer one that has been fetched and checked.
    pub staged_bundle: Option<u64>,
    pub record: RolloutRecord,
    /// Whether any pass has left its mark on this node, however that pass ended.
    pub has_applied: Observed<bool>,
    /// The machine's, if it can be read.
    pub boot_id: Option<String>,
}

/// The rollout's annotations, from one read of the node's own Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnNode {
    /// The change that the controller sees this node asking for.
    pub request: Option<RolloutChange>,
    pub grant: Option<Grant>,
}

/// What the rollout needs done next.
pub(super) enum RolloutStep {
    TryBundle(u64),
    Prepare(Preparation),
    /// The change is in hand, and the next pass makes it.
    GrantedPass,
}

pub(super) struct Rollout {
    agent_started: Timestamp,
    /// `None` until it has been read, and while it cannot be.
    stored: Option<StoredRollout>,
    /// Kept here once read, so that a write that failed cannot make a used grant look new.
    record: Option<RolloutRecord>,
    trial: Option<Trial>,
    /// The bundle whose trial is running.
    trying: Option<u64>,
    /// A pass has begun while that trial ran.
    is_trial_overlapped: bool,
    /// A change from the node's own configuration or from Heat, which the last pass had to refuse.
    awaiting_drain: Option<RolloutChange>,
    node: OwnNode,
    /// The grant under which the running pass was started.
    grant_in_use: Option<Grant>,
    /// The uptime at which a bundle was put in use under a grant, until its pass begins.
    unapplied_since: Option<Duration>,
    read_failure: Option<Failure>,
    write_failure: Option<Failure>,
    failed_writes: u32,
    retry_at: Duration,
    published: Option<RolloutStatus>,
}

/// What a dry run of a staged bundle found.
struct Trial {
    serial: u64,
    /// The change that it would make, if any, or why it cannot be used.
    outcome: Result<Option<RolloutChange>, Failure>,
    /// A pass has begun since, so the node may have changed.
    is_stale: bool,
}

impl Rollout {
    pub fn new(agent_started: Timestamp) -> Self {
        Self {
            agent_started,
            stored: None,
            record: None,
            trial: None,
            trying: None,
            is_trial_overlapped: false,
            awaiting_drain: None,
            node: OwnNode::default(),
            grant_in_use: None,
            unapplied_since: None,
            read_failure: None,
            write_failure: None,
            failed_writes: 0,
            retry_at: Duration::ZERO,
            published: None,
        }
    }

    pub fn take_stored(&mut self, stored: Result<StoredRollout, Failure>) {
        self.read_failure = stored.as_ref().err().cloned();
        self.stored = stored.ok();

        if let Some(stored) = &self.stored {
            self.record.get_or_insert_with(|| stored.record.clone());
            self.trial
                .take_if(|trial| Some(trial.serial) != stored.staged_bundle);
        }
    }

    pub fn take_node(&mut self, node: Option<OwnNode>) {
        self.node = node.unwrap_or_default();
    }

    /// The caller has made sure that no pause or leave holds the node.
    pub fn next_step(&self, policy: &AgentPolicy, now: Moment) -> Option<RolloutStep> {
        let stored = self.stored.as_ref()?;
        if now.uptime < self.retry_at {
            return None;
        }

        if let Some(serial) = stored.staged_bundle {
            let Some(trial) = self.trial.as_ref().filter(|trial| !trial.is_stale) else {
                return self
                    .trying
                    .is_none()
                    .then_some(RolloutStep::TryBundle(serial));
            };
            if trial.outcome.is_ok() && self.staged_change(policy).is_none() {
                return Some(RolloutStep::Prepare(Preparation::Bundle(serial)));
            }
        }

        let change = self.change_to_request(policy)?;
        self.grant_for(change)?;

        let record = self.record.as_ref()?;
        let bundle = self.staged_change(policy).and(stored.staged_bundle);
        if bundle.is_none() && record.in_hand.as_ref() == Some(change) {
            return Some(RolloutStep::GrantedPass);
        }

        let record = RolloutRecord {
            in_hand: Some(change.clone()),
            last: record.last.clone(),
        };
        Some(RolloutStep::Prepare(Preparation::GrantedChange {
            record,
            bundle,
        }))
    }

    /// The change that this node should ask the controller for, if any.
    fn change_to_request(&self, policy: &AgentPolicy) -> Option<&RolloutChange> {
        if !policy.asks_for_grants() {
            return None;
        }

        // A newer bundle replaces a change that a crash interrupted.
        self.staged_change(policy)
            .or(self.record.as_ref()?.in_hand.as_ref())
            .or(self.awaiting_drain.as_ref())
    }

    /// The change that the staged bundle would make, if that needs a grant.
    fn staged_change(&self, policy: &AgentPolicy) -> Option<&RolloutChange> {
        let change = self.trial.as_ref()?.outcome.as_ref().ok()?.as_ref()?;

        // A node that has never applied anything runs no pod, and may need this bundle to get its
        // Node at all.
        let needs_grant = policy.asks_for_grants() && !self.has_never_applied();
        (needs_grant && Safeguard::BundleNeedsGrant.is_on()).then_some(change)
    }

    /// Whether it is certain that no pass has ever changed this node.
    fn has_never_applied(&self) -> bool {
        let Some(stored) = &self.stored else {
            return false;
        };

        let has_applied = match stored.has_applied {
            Observed::Known(has_applied) => has_applied,
            Observed::Unknown(_) => Safeguard::UnknownPastNeedsGrant.is_on(),
        };
        !has_applied && stored.active_bundle.is_none()
    }

    /// The grant that allows this change now.
    fn grant_for(&self, change: &RolloutChange) -> Option<&Grant> {
        let grant = self
            .node
            .grant
            .as_ref()
            .filter(|grant| grant.allows(change))?;

        // The controller takes a grant back, and uncordons the node, once it sees the request
        // withdrawn.
        let is_requested = self.node.request.as_ref() == Some(change);
        if !is_requested && Safeguard::GrantNeedsRequest.is_on() {
            return None;
        }

        let last_attempt = self.record.as_ref()?.last.as_ref();
        let is_used = last_attempt.is_some_and(|attempt| attempt.grant == grant.at);
        (!is_used || !Safeguard::GrantIsUsedOnce.is_on()).then_some(grant)
    }

    /// Whether the state directory is known to hold no bundle to work from.
    pub fn lacks_bundle(&self) -> bool {
        self.stored
            .as_ref()
            .is_some_and(|stored| stored.active_bundle.is_none())
    }

    /// Whether a bundle is staged that has never been tried.
    pub fn has_untried_bundle(&self) -> bool {
        self.trial.is_none()
            && self
                .stored
                .as_ref()
                .is_some_and(|stored| stored.staged_bundle.is_some())
    }

    pub fn begin_trial(&mut self, serial: u64) {
        self.trying = Some(serial);
        self.is_trial_overlapped = false;
    }

    /// Says whether one was running.
    pub fn abort_trial(&mut self) -> bool {
        self.trying.take().is_some()
    }

    pub fn end_trial(&mut self, serial: u64, summary: &PassSummary) {
        // It was aborted, and its result was already on the way.
        if self.trying.take_if(|trying| *trying == serial).is_none() {
            return;
        }
        if self
            .stored
            .as_ref()
            .is_some_and(|stored| stored.staged_bundle != Some(serial))
        {
            return;
        }

        let changes_nothing =
            summary.pending == 0 && summary.changed == 0 && summary.causes.is_empty();
        let outcome = match summary.failure() {
            Some(failure) if !summary.reached_states() => Err(Failure {
                message: format!("cannot use bundle {serial}: {failure}"),
                ..failure
            }),
            _ if changes_nothing => Ok(None),
            _ => Ok(Some(change_of_bundle(summary, serial))),
        };

        // The bundle would skip its grant on the strength of files that the pass may have changed since.
        let is_stale = changes_nothing && self.is_trial_overlapped;
        self.trial = Some(Trial {
            serial,
            outcome,
            is_stale,
        });
    }

    /// Takes the result of a preparation that [`Self::next_step`] asked for.
    pub fn end_preparation(
        &mut self,
        record: Option<RolloutRecord>,
        result: Result<(), Failure>,
        now: Moment,
    ) {
        self.write_failure = result.err();

        if self.write_failure.is_some() {
            self.failed_writes = self.failed_writes.saturating_add(1);
            self.retry_at = now.uptime + RETRIES.after(self.failed_writes);
        } else {
            self.failed_writes = 0;
            self.record = record.or(self.record.take());
        }
    }

    pub fn retry_at(&self) -> Duration {
        self.retry_at
    }

    /// Starts to use the grant, and says how far it lets the pass go.
    pub fn begin_granted_pass(&mut self) -> PassMode {
        self.unapplied_since = None;
        self.grant_in_use = self.node.grant.clone();

        match &self.grant_in_use {
            Some(grant) if grant.reboot => PassMode::ApplyWithReboot,
            Some(grant) if grant.drain => PassMode::ApplyDrained,
            _ => PassMode::Apply,
        }
    }

    /// A pass that was cut short has made no attempt, and its change stays in hand.
    pub fn abandon_pass(&mut self) {
        self.grant_in_use = None;
    }

    /// The node may change from now on, so the staged bundle has to be tried again.
    pub fn note_pass_begun(&mut self) {
        self.is_trial_overlapped = true;
        if let Some(trial) = &mut self.trial {
            trial.is_stale = true;
        }
    }

    /// For when the staged bundle has been fetched again.
    pub fn retry_damaged_trial(&mut self) {
        if let Some(trial) = &mut self.trial
            && let Err(failure) = &trial.outcome
        {
            trial.is_stale |= failure.reason == Reason::BundleDamaged;
        }
    }

    pub fn note_granted_bundle_in_use(&mut self, now: Moment) {
        self.unapplied_since = Some(now.uptime);
    }

    /// Whether any pass would now apply a bundle whose grant is gone. A pause or a leave can come
    /// between putting a bundle in use and its pass, and then the controller moves on.
    pub fn awaits_new_grant(&self, policy: &AgentPolicy) -> bool {
        self.unapplied_since.is_some()
            && policy.asks_for_grants()
            && Safeguard::BundleAwaitsGrantedPass.is_on()
    }

    /// For how long [`Self::awaits_new_grant`] has kept the node from being repaired.
    pub fn unrepaired_for(&self, now: Moment) -> Option<Duration> {
        self.unapplied_since
            .map(|since| now.uptime.saturating_sub(since))
    }

    pub fn record(&self) -> Option<&RolloutRecord> {
        self.record.as_ref()
    }

    /// Says whether the pass ran under a grant, and so has changed the record.
    pub fn end_pass(&mut self, summary: &PassSummary) -> bool {
        self.awaiting_drain = match &summary.generation {
            Some(generation) if summary.needs_drain() => {
                Some(change_found_by(summary, generation.clone()))
            }
            _ if summary.wants_reboot.is_some() => {
                summary.wants_reboot.clone().map(|name| RolloutChange {
                    drain: true,
                    reboot: true,
                    ..change_found_by(summary, name)
                })
            }
            // Nobody wrote this change, so it may restart anything.
            _ => summary.withheld.as_ref().map(|generation| RolloutChange {
                name: format!("upgrade-{generation}"),
                generation: Some(generation.clone()),
                drain: true,
                reboot: false,
                refusal: None,
            }),
        };

        let Some(grant) = self.grant_in_use.take() else {
            return false;
        };

        let attempt = ChangeAttempt {
            change: grant.change,
            grant: grant.at,
            failure: summary.failure(),
        };
        self.record = Some(RolloutRecord {
            in_hand: None,
            last: Some(attempt),
        });
        true
    }

    /// What to write on the Node, if that has changed. A node that `is_held` asks for nothing, so
    /// that it keeps no other waiting.
    pub fn take_news(&mut self, policy: &AgentPolicy, is_held: bool) -> Option<RolloutStatus> {
        // Withdrawing the request for that while would make the controller take its grant back.
        if self.has_untried_bundle() && !is_held {
            return None;
        }

        let status = RolloutStatus {
            started: self.agent_started,
            version: Some(env!("CARGO_PKG_VERSION").into()),
            boot_id: self.stored.as_ref()?.boot_id.clone(),
            bundle: self.stored.as_ref()?.active_bundle,
            wants: self.change_to_request(policy).filter(|_| !is_held).cloned(),
            last: self.record.as_ref()?.last.clone(),
        };
        if self.published.as_ref() == Some(&status) {
            return None;
        }

        self.published = Some(status.clone());
        Some(status)
    }

    /// The change that is waiting for its turn.
    pub fn queued_change(&self, policy: &AgentPolicy) -> Option<&RolloutChange> {
        let change = self.change_to_request(policy)?;
        let has_turn = self.grant_in_use.is_some() || self.grant_for(change).is_some();
        (!has_turn).then_some(change)
    }

    /// What keeps a bundle from being used, and needs a person.
    pub fn failure(&self) -> Option<&Failure> {
        let refusal = self
            .trial
            .as_ref()
            .and_then(|trial| trial.outcome.as_ref().err());
        self.read_failure
            .as_ref()
            .or(self.write_failure.as_ref())
            .or(refusal)
    }
}

fn change_found_by(summary: &PassSummary, name: String) -> RolloutChange {
    RolloutChange {
        name,
        generation: summary.generation.clone(),
        drain: summary.needs_drain(),
        reboot: summary.needs_reboot(),
        refusal: None,
    }
}

/// A package that the dry run left uninstalled may bring what a check missed.
fn change_of_bundle(trial: &PassSummary, serial: u64) -> RolloutChange {
    let refusal = trial.refusal.clone().filter(|_| trial.pending == 0);
    RolloutChange {
        drain: trial.needs_drain() && refusal.is_none(),
        refusal,
        ..change_found_by(trial, format!("bundle-{serial}"))
    }
}
