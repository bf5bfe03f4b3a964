//! Chooses the agent's next step, and moves it through its life cycle.
//! [`Agent::next_step`] is the one place that says what comes before what, and what holds it back.

use std::sync::Arc;
use std::time::Duration;

use super::leave::NODE_UNITS;
use super::peers::Peer;
use super::rollout::RolloutStep;
use super::schedule::PassCause;
use super::{
    Agent, Contact, Effect, Inspection, LONGEST_SLEEP, Lifecycle, Moment, Notice, PassMode,
    Preparation, RecordName, RecordWrite, RunningPass, SystemdState, UnitActivities,
};
use crate::Failure;
use crate::safeguard::Safeguard;
use crate::status::{Hold, PassSummary, Progress};

/// The first pass waits this long for Heat, whose inputs would change what it does.
const WAIT_FOR_INPUTS: Duration = Duration::from_secs(10);
/// How long a routine pass may run before it shows in the status.
const QUIET_FOR: Duration = Duration::from_secs(5);
/// Short, because a leave must be answered within two minutes.
const GRACE_ON_LEAVE: Duration = Duration::from_secs(5);

pub(super) enum AgentStep {
    Leave,
    Prepare(Preparation),
    TryBundle(u64),
    Pass(PassCause),
}

/// How much an inspection covers. Asking systemd starts a program, so only the steps that need it
/// do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum InspectionScope {
    Records,
    /// Also the managed units, and whether the machine is shutting down.
    BeforePass,
    /// Also the units of the kubelet and the runtime.
    BeforeLeave,
}

impl AgentStep {
    fn scope(&self) -> InspectionScope {
        match self {
            Self::Leave => InspectionScope::BeforeLeave,
            Self::Pass(_) => InspectionScope::BeforePass,
            Self::Prepare(_) | Self::TryBundle(_) => InspectionScope::Records,
        }
    }
}

impl Agent {
    /// What to do next, as far as the agent knows.
    pub(super) fn next_step(&self, now: Moment) -> Option<AgentStep> {
        // Heat deletes the server whatever the answer, so not even a pause keeps it waiting.
        if self.heat.wants_leave() {
            return Some(AgentStep::Leave);
        }
        if self.holds.pause(now).is_some() && Safeguard::PauseHoldsWork.is_on() {
            return None;
        }
        if self.holds.is_leaving() {
            if self.holds.has_outstayed_leave(now) || self.heat.wants_join() {
                let units = self.holds.units_stopped_by_leave().to_vec();
                return Some(AgentStep::Prepare(Preparation::Rejoin { units }));
            }
            if Safeguard::LeaveHoldsWork.is_on() {
                return None;
            }
        }

        if let Some(inputs) = self.heat.inputs_to_store() {
            return Some(AgentStep::Prepare(Preparation::HeatInputs(inputs.clone())));
        }
        match self.rollout_step(now) {
            Some(RolloutStep::TryBundle(serial)) => return Some(AgentStep::TryBundle(serial)),
            Some(RolloutStep::Prepare(preparation)) => {
                return Some(AgentStep::Prepare(preparation));
            }
            Some(RolloutStep::GrantedPass) | None => {}
        }

        let (due, cause) = self.next_pass(now);
        (due <= now.uptime).then_some(AgentStep::Pass(cause))
    }

    pub(super) fn rollout_step(&self, now: Moment) -> Option<RolloutStep> {
        if !self.policy.talks_to_peers() {
            return None;
        }
        self.rollout.next_step(&self.policy, now)
    }

    fn is_next_pass_granted(&self, now: Moment) -> bool {
        matches!(self.rollout_step(now), Some(RolloutStep::GrantedPass))
    }

    /// The uptime at which the next pass is due, and why.
    pub(super) fn next_pass(&self, now: Moment) -> (Duration, PassCause) {
        let (due, cause) = if self.is_next_pass_granted(now) {
            (Duration::ZERO, PassCause::Asked)
        } else if self.rollout.awaits_new_grant(&self.policy) && !self.heat.wants_join() {
            (Duration::MAX, PassCause::Routine)
        } else {
            self.schedule.next()
        };

        // With no bundle in use the pass could only fail, and that would be a join's one answer.
        if self.policy.talks_to_peers()
            && self.rollout.lacks_bundle()
            && self.rollout.has_untried_bundle()
        {
            return (Duration::MAX, cause);
        }
        (due.max(self.first_pass_due()), cause)
    }

    /// The first pass gives the sources of desired state a chance to speak.
    fn first_pass_due(&self) -> Duration {
        let awaits_bundle = matches!(self.peers.contact(Peer::BundleServer), Contact::Waiting(_));
        let awaits_heat = *self.peers.contact(Peer::Heat) == Contact::Waiting(None);

        if self.last_pass.is_some() {
            Duration::ZERO
        } else if awaits_bundle && self.rollout.lacks_bundle() {
            self.policy.patience
        } else if awaits_heat {
            WAIT_FOR_INPUTS
        } else {
            Duration::ZERO
        }
    }

    /// The hold that systemd's last answer puts on a pass with this cause.
    fn machine_hold(&self, cause: PassCause, now: Moment) -> Option<Hold> {
        let ignores_stopped_units = cause == PassCause::Asked || !self.policy.manages();
        match self.holds.of_machine(now)? {
            Hold::UnitStopped { .. } if ignores_stopped_units => None,
            hold => Some(hold),
        }
    }

    /// After every event: ends what may no longer run, and inspects if there is anything to do.
    pub(super) fn advance(&mut self, now: Moment, effects: &mut Vec<Effect>) {
        let is_held = self.holds.declared(now).is_some() || self.heat.wants_leave();
        if is_held && Safeguard::HoldEndsTrial.is_on() && self.rollout.abort_trial() {
            effects.push(Effect::AbortTrial);
        }
        self.report_bundle_server(is_held, now);

        match self.lifecycle {
            Lifecycle::Converging(_) if self.heat.wants_leave() => {
                effects.push(Effect::DismissCallers);
                effects.push(Effect::InterruptPass {
                    grace: GRACE_ON_LEAVE,
                });
                self.lifecycle = Lifecycle::Interrupting;
            }
            Lifecycle::Idle => {
                if let Some(scope) = self.inspection_due(now) {
                    effects.push(Effect::Inspect {
                        units: self.units_to_inspect(scope),
                    });
                    self.lifecycle = Lifecycle::Inspecting(scope);
                    self.reread_at = None;
                    if scope == InspectionScope::BeforePass {
                        self.holds.note_asking_systemd(now);
                    }
                }
            }
            _ => {}
        }
    }

    /// A poll is reported only once its bundle has been dealt with, so that the agent never looks
    /// settled between fetching a bundle and using it.
    fn report_bundle_server(&mut self, is_held: bool, now: Moment) {
        if self.policy.bundle_poll.is_none() {
            self.bundle_poller.take_contact();
            self.peers.set(Peer::BundleServer, Contact::Fine, now);
            return;
        }

        let is_unread = self.must_reread(now) || matches!(self.lifecycle, Lifecycle::Inspecting(_));
        let is_undecided = self.rollout.has_untried_bundle()
            || matches!(self.rollout_step(now), Some(RolloutStep::Prepare(_)));
        if self.bundle_poller.has_good_news() && (is_unread || (is_undecided && !is_held)) {
            self.peers.restart_wait(Peer::BundleServer, now);
        } else if let Some(contact) = self.bundle_poller.take_contact() {
            self.peers.set(Peer::BundleServer, contact, now);
        }
    }

    fn must_reread(&self, now: Moment) -> bool {
        self.reread_at.is_some_and(|due| due <= now.uptime)
    }

    fn inspection_due(&self, now: Moment) -> Option<InspectionScope> {
        let step = self.next_step(now).filter(|step| match step {
            AgentStep::Pass(cause) => {
                self.machine_hold(*cause, now).is_none() || self.holds.may_ask_systemd(now)
            }
            _ => true,
        });

        match step {
            Some(step) => Some(step.scope()),
            None => self.must_reread(now).then_some(InspectionScope::Records),
        }
    }

    fn units_to_inspect(&self, scope: InspectionScope) -> Option<Vec<String>> {
        match scope {
            _ if !self.policy.has_systemd => None,
            InspectionScope::Records => None,
            InspectionScope::BeforePass => Some(self.holds.running_units().to_vec()),
            InspectionScope::BeforeLeave => Some(NODE_UNITS.map(String::from).into()),
        }
    }

    /// Takes in an inspection, and then the next step if the inspection covers it. All work starts
    /// here.
    pub(super) fn act_on(
        &mut self,
        inspection: Inspection,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        let Lifecycle::Inspecting(scope) = self.lifecycle else {
            return;
        };
        self.lifecycle = Lifecycle::Idle;

        self.policy = inspection.policy;
        self.holds.take_pause(&inspection.pause);
        self.note_record(RecordName::Pause, inspection.pause.as_ref().err());

        // The event that says that a pause has ended, or that a record is mended, may never come.
        if self.holds.pause(now).is_some() || inspection.rollout.is_err() {
            self.reread_at.get_or_insert(now.uptime + LONGEST_SLEEP);
        }
        self.rollout.take_stored(inspection.rollout);

        let Some(step) = self.next_step(now) else {
            return;
        };
        if step.scope() != scope && step.scope() != InspectionScope::Records {
            return;
        }
        match step {
            AgentStep::Leave => self.begin_leave(
                inspection.systemd.map(|systemd| systemd.units),
                now,
                effects,
            ),
            AgentStep::Prepare(preparation) => self.begin_preparation(preparation, effects),
            AgentStep::TryBundle(serial) => {
                self.rollout.begin_trial(serial);
                effects.push(Effect::StartTrial { serial });
            }
            AgentStep::Pass(cause) => self.begin_pass(cause, inspection.systemd, now, effects),
        }
    }

    fn begin_preparation(&mut self, preparation: Preparation, effects: &mut Vec<Effect>) {
        match preparation {
            // The record stays, so that an agent that may change the node can still start the
            // units.
            Preparation::Rejoin { .. } if !self.policy.manages() => {
                self.holds.end_leave();
                return;
            }
            Preparation::HeatInputs(_) => self.heat.begin_storing_inputs(),
            _ => {}
        }

        effects.push(Effect::Prepare(preparation.clone()));
        self.lifecycle = Lifecycle::Preparing(preparation);
    }

    pub(super) fn end_preparation(
        &mut self,
        result: Result<(), Failure>,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        let Lifecycle::Preparing(preparation) = &self.lifecycle else {
            return;
        };

        if result.is_ok() {
            self.schedule.ask();
        }
        match preparation.clone() {
            Preparation::HeatInputs(_) => self.heat.end_storing_inputs(result, effects),
            Preparation::Bundle(_) => self.rollout.end_preparation(None, result, now),
            Preparation::GrantedChange { record, bundle } => {
                if bundle.is_some() && result.is_ok() {
                    self.rollout.note_granted_bundle_in_use(now);
                }
                self.rollout.end_preparation(Some(record), result, now);
            }
            Preparation::Rejoin { .. } => {
                self.holds.end_leave();
                self.note_record(RecordName::Leave, result.as_ref().err());
            }
        }

        self.lifecycle = Lifecycle::Idle;
        self.reread_at = Some(now.uptime);
    }

    fn begin_pass(
        &mut self,
        cause: PassCause,
        systemd: Option<SystemdState>,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        if let Some(systemd) = &systemd {
            self.holds.take_systemd_state(systemd, now);
        }
        if self.machine_hold(cause, now).is_some() && Safeguard::MachineHoldsPass.is_on() {
            return;
        }
        if cause == PassCause::Asked || !self.policy.manages() {
            self.holds.forget_stopped_units();
        }

        let mode = if !self.policy.manages() {
            PassMode::DryRun
        } else if self.is_next_pass_granted(now) {
            self.rollout.begin_granted_pass()
        } else {
            PassMode::Apply
        };

        let subjects = self.schedule.begin();
        if cause == PassCause::Repair {
            effects.push(Effect::Log(Notice::Drift(subjects)));
        }
        self.heat.begin_pass();
        self.rollout.note_pass_begun();
        effects.push(Effect::StartPass(mode));

        let quiet_for = if cause == PassCause::Routine {
            QUIET_FOR
        } else {
            Duration::ZERO
        };
        self.lifecycle = Lifecycle::Converging(RunningPass {
            mode,
            progress: Progress::default(),
            moved_at: now.uptime,
            quiet_until: now.uptime + quiet_for,
        });
    }

    pub(super) fn note_progress(
        &mut self,
        progress: Progress,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        let Lifecycle::Converging(pass) = &mut self.lifecycle else {
            return;
        };
        let is_first_step = pass.progress.step.is_none();
        pass.progress = progress;
        pass.moved_at = now.uptime;

        // From here on the node may run pods, whether or not any pass ever ends well.
        if is_first_step && pass.mode != PassMode::DryRun && Safeguard::RecordFirstChange.is_on() {
            effects.push(Effect::Store(RecordWrite::FirstChange));
        }
    }

    pub(super) fn end_pass(
        &mut self,
        summary: PassSummary,
        units: Option<Result<UnitActivities, Failure>>,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        let mode = match &self.lifecycle {
            Lifecycle::Converging(pass) => pass.mode,
            Lifecycle::Interrupting => {
                self.rollout.abandon_pass();
                self.schedule.ask();
                self.lifecycle = Lifecycle::Idle;
                return;
            }
            _ => return,
        };
        self.lifecycle = Lifecycle::Idle;

        if let Some(generation) = &summary.generation
            && mode != PassMode::DryRun
            && summary.causes.is_empty()
        {
            effects.push(Effect::Store(RecordWrite::HeldGeneration(
                generation.clone(),
            )));
        }

        let has_new_attempt = self.rollout.end_pass(&summary);
        let is_unstored = has_new_attempt || self.broken_records.contains_key(&RecordName::Rollout);
        if is_unstored && let Some(record) = self.rollout.record().cloned() {
            effects.push(Effect::Store(RecordWrite::Rollout(record)));
        }
        self.heat.end_pass(&summary, effects);

        // A pass that never reached its states says nothing of what is managed.
        if let Some(managed) = &summary.managed {
            if let Some(units) = &units {
                self.holds
                    .take_units_after_pass(&managed.units, units, summary.changed > 0);
            }
            effects.push(Effect::Watch {
                files: managed.files.clone(),
                units: self.holds.running_units().to_vec(),
            });
        }

        // Only at first, or passes and polls that mend nothing would set each other off.
        if summary.met_damaged_bundle() && !self.last_pass_met_damage() {
            self.poll_for_bundle_now(now);
        }

        if summary.changed > 0 {
            effects.push(Effect::Log(Notice::PassMadeChanges {
                generation: summary.generation.clone(),
                changed: summary.changed,
            }));
        }
        self.schedule
            .end(&summary, now.uptime, self.policy.pass_interval, now.chance);
        self.totals.count(&summary, now.wall);
        self.last_pass = Some(Arc::new(summary));
    }
}
