//! The whole life of the node agent, as a state machine with no sockets and no clock.
//!
//! Learn [`Event`] and [`Effect`] first: the shell hands each event to [`Agent::handle`], and
//! performs the effects that come back, in order. An event only updates what the agent knows. After
//! each one the agent works out its next step afresh, and takes that step only straight after an
//! [`Inspection`], so that it never acts on a pause, a bundle or a configuration that it merely
//! remembers.

mod bundle_poller;
mod effect;
mod event;
mod handshake;
mod holds;
mod leave;
mod peers;
mod policy;
mod rollout;
#[cfg(test)]
mod scenarios;
mod schedule;
#[cfg(test)]
mod simulation;
mod status;
mod step;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::bundle_poller::BundlePoller;
pub use self::effect::{Effect, Notice, PassMode, Preparation, RecordName, RecordWrite};
pub use self::event::{Event, HeatPoll, Inspection, Moment, SystemdState, UnitActivities};
use self::handshake::HeatHandshake;
use self::holds::Holds;
pub use self::holds::PauseRecord;
use self::leave::LeaveInProgress;
pub use self::leave::LeaveRecord;
pub use self::peers::Contact;
use self::peers::{Peer, Peers};
pub use self::policy::AgentPolicy;
use self::rollout::Rollout;
pub use self::rollout::{OwnNode, RolloutRecord, StoredRollout};
use self::schedule::Schedule;
pub use self::status::{AgentStatus, PassTotals};
use self::step::InspectionScope;
use crate::Failure;
use crate::safeguard::Safeguard;
use crate::status::{PassSummary, Progress};

/// How long a pass may take to end its step when the agent stops. It is below the unit's
/// `TimeoutStopSec`.
const GRACE_ON_STOP: Duration = Duration::from_secs(80);
/// The longest that the agent sleeps. It bounds how late it sees a pause end, or the wall clock
/// step.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// All that the agent knows and has decided.
pub struct Agent {
    lifecycle: Lifecycle,
    policy: AgentPolicy,
    schedule: Schedule,
    holds: Holds,
    rollout: Rollout,
    heat: HeatHandshake,
    bundle_poller: BundlePoller,
    peers: Peers,
    /// The uptime from which the records in the state directory should be read again.
    reread_at: Option<Duration>,
    /// The records that could not be read or written, and why.
    broken_records: BTreeMap<RecordName, Failure>,
    last_pass: Option<Arc<PassSummary>>,
    totals: PassTotals,
    published: Option<AgentStatus>,
}

/// What the agent is doing to the node. It does one of these at a time; polling goes on beside them
/// all.
enum Lifecycle {
    Idle,
    /// Waiting for [`Event::Inspected`].
    Inspecting(InspectionScope),
    /// Waiting for [`Event::Prepared`].
    Preparing(Preparation),
    /// A pass is running.
    Converging(RunningPass),
    /// A pass has been told to stop, because the node is to leave. Its result answers nothing.
    Interrupting,
    /// The kubelet and the runtime are being stopped, for a leave.
    StoppingUnits(LeaveInProgress),
    /// The agent is exiting, and waits only for its pass, or for the units that it is stopping.
    Stopping,
}

struct RunningPass {
    mode: PassMode,
    progress: Progress,
    /// The uptime at which it last began a step.
    moved_at: Duration,
    /// A routine pass that finds nothing to do leaves the status alone until this uptime.
    quiet_until: Duration,
}

impl Agent {
    /// `leave` is the record of a leave that an earlier agent began. Hand over an [`Event::Tick`]
    /// to start.
    pub fn new(
        policy: AgentPolicy,
        leave: Result<Option<LeaveRecord>, Failure>,
        now: Moment,
    ) -> Self {
        let mut agent = Self {
            lifecycle: Lifecycle::Idle,
            policy,
            schedule: Schedule::default(),
            holds: Holds::default(),
            rollout: Rollout::new(now.wall),
            heat: HeatHandshake::default(),
            bundle_poller: BundlePoller::default(),
            peers: Peers::default(),
            reread_at: Some(now.uptime),
            broken_records: BTreeMap::new(),
            last_pass: None,
            totals: PassTotals::default(),
            published: None,
        };

        agent.note_record(RecordName::Leave, leave.as_ref().err());
        agent.holds.restore_leave(leave, now);

        if agent.policy.talks_to_peers() {
            agent.peers.expect(Peer::Heat, now);
        }
        agent.poll_for_bundle_now(now);
        agent
    }

    /// Takes in one event, and gives what the shell must now do, in order.
    pub fn handle(&mut self, event: Event, now: Moment) -> Vec<Effect> {
        let mut effects = Vec::new();

        if matches!(self.lifecycle, Lifecycle::Stopping) {
            if matches!(event, Event::PassEnded { .. } | Event::UnitsStopped(_)) {
                effects.push(Effect::Exit);
            }
            return effects;
        }
        if matches!(event, Event::Stop) {
            return self.stop();
        }

        self.take_in(event, now, &mut effects);
        self.report_heat(now);
        self.advance(now, &mut effects);
        self.poll_peers(now, &mut effects);
        self.publish(now, &mut effects);
        effects
    }

    /// How long after the last event, which it handed over at `now`, the shell owes an
    /// [`Event::Tick`].
    pub fn sleep_limit(&self, now: Moment) -> Duration {
        let mut deadlines = vec![
            self.heat.next_poll(),
            self.bundle_poller.next_poll(),
            self.reread_at,
        ];
        deadlines.extend(self.holds.deadlines(now));
        deadlines.push(Some(self.next_pass(now).0));
        deadlines.push(Some(self.rollout.retry_at()));
        if let Lifecycle::Converging(pass) = &self.lifecycle {
            deadlines.push(Some(pass.quiet_until));
            deadlines.push(Some(pass.moved_at + self.policy.patience));
        }

        // One that has passed is being dealt with, or waits for an event.
        deadlines
            .into_iter()
            .flatten()
            .filter(|deadline| *deadline > now.uptime)
            .map(|deadline| deadline - now.uptime)
            .fold(LONGEST_SLEEP, Duration::min)
    }

    fn take_in(&mut self, event: Event, now: Moment, effects: &mut Vec<Effect>) {
        match event {
            Event::Tick | Event::Stop => {}
            Event::Reload(policy) => self.reload(policy, now),
            Event::PassRequested => self.schedule.ask(),
            Event::Touched(subject) => self.take_hint(&subject, now),
            Event::PauseTouched => self.reread_at = Some(now.uptime),
            Event::WatchesAdded => self.look_again_after_change(now),

            Event::Inspected(inspection) => self.act_on(*inspection, now, effects),
            Event::Prepared(result) => self.end_preparation(result, now, effects),
            Event::Stored(record, result) => self.note_record(record, result.as_ref().err()),
            Event::PassProgressed(progress) => self.note_progress(progress, now, effects),
            Event::PassEnded { summary, units } => self.end_pass(*summary, units, now, effects),
            Event::TrialEnded { serial, summary } => self.rollout.end_trial(serial, &summary),
            Event::UnitsStopped(result) => self.end_leave(result, effects),

            Event::BundlePolled(contact) => {
                if contact == Contact::Fine {
                    self.retry_damaged_bundles();
                }
                self.bundle_poller.end_poll(contact, &self.policy, now);
                self.reread_at = Some(now.uptime);
            }
            Event::NodeRead(node) => self.take_node(node, now),
            Event::LedgerLoaded(ledger) => {
                self.heat.take_ledger(ledger, &self.policy, now, effects)
            }
            Event::HeatPolled(poll) => self.heat.take_poll(poll, &self.policy, now, effects),
            Event::HeatSignalled(results) => {
                self.heat.take_receipts(results, &self.policy, now, effects)
            }
        }
    }

    fn reload(&mut self, policy: AgentPolicy, now: Moment) {
        self.policy = policy;
        self.reread_at = Some(now.uptime);
        self.schedule.ask();
        self.poll_for_bundle_now(now);
    }

    fn stop(&mut self) -> Vec<Effect> {
        let last = match std::mem::replace(&mut self.lifecycle, Lifecycle::Stopping) {
            Lifecycle::Converging(_) => Effect::InterruptPass {
                grace: GRACE_ON_STOP,
            },
            Lifecycle::Interrupting | Lifecycle::StoppingUnits(_) => {
                return vec![Effect::AbortTrial];
            }
            _ => Effect::Exit,
        };
        vec![Effect::AbortTrial, last]
    }

    fn take_hint(&mut self, subject: &str, now: Moment) {
        self.schedule.hint(subject, now.uptime);
        self.holds.ask_systemd_again();

        // Either the pass is changing something, or someone else is.
        if let Lifecycle::Converging(pass) = &mut self.lifecycle {
            pass.quiet_until = now.uptime;
        }
    }

    /// What the last pass changed may have been changed again before anything watched it.
    fn look_again_after_change(&mut self, now: Moment) {
        if let Some(pass) = &self.last_pass
            && pass.changed > 0
            && pass.causes.is_empty()
        {
            self.schedule.look_again(now.uptime);
        }
    }

    fn take_node(&mut self, node: Result<Option<OwnNode>, Failure>, now: Moment) {
        match node {
            Ok(node) => {
                self.peers.set(Peer::ApiServer, Contact::Fine, now);
                self.rollout.take_node(node);
            }
            Err(failure) => {
                self.peers
                    .set(Peer::ApiServer, Contact::Waiting(Some(failure)), now);

                // The controller may have taken the grant back since.
                if Safeguard::ForgetGrantOnFailedRead.is_on() {
                    self.rollout.take_node(None);
                }
            }
        }
    }

    /// A good poll has mended the newest bundle.
    fn retry_damaged_bundles(&mut self) {
        if self.last_pass_met_damage() {
            self.schedule.ask();
        }
        self.rollout.retry_damaged_trial();
    }

    fn last_pass_met_damage(&self) -> bool {
        self.last_pass
            .as_ref()
            .is_some_and(|pass| pass.met_damaged_bundle())
    }

    /// The agent is not settled until it has heard from the bundle server.
    fn poll_for_bundle_now(&mut self, now: Moment) {
        if self.policy.bundle_poll.is_some() && self.policy.talks_to_peers() {
            self.peers.expect(Peer::BundleServer, now);
            self.bundle_poller.poll_now();
        } else {
            self.peers.set(Peer::BundleServer, Contact::Fine, now);
        }
    }

    /// The agent is not settled while Heat is waiting for an answer.
    fn report_heat(&mut self, now: Moment) {
        if let Some(contact) = self.heat.take_contact() {
            self.peers.set(Peer::Heat, contact, now);
        }
        if self.heat.owes_answer() {
            self.peers.expect(Peer::Heat, now);
        }
    }

    fn poll_peers(&mut self, now: Moment, effects: &mut Vec<Effect>) {
        if !self.policy.talks_to_peers() {
            return;
        }

        effects.extend(self.heat.begin_due_poll(now));
        effects.extend(self.bundle_poller.begin_due_poll(&self.policy, now));
    }

    fn note_record(&mut self, record: RecordName, failure: Option<&Failure>) {
        match failure {
            Some(failure) => self.broken_records.insert(record, failure.clone()),
            None => self.broken_records.remove(&record),
        };
    }
}
