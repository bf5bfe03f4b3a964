//! Stands in for the daemon: performs each effect on the world, and brings its result back after a
//! while.

use std::time::Duration;

use super::world::{KUBELET, PassInput, World};
use super::{Simulation, Violation};
use crate::agent::{
    Agent, Contact, Effect, Event, HeatPoll, Inspection, LeaveRecord, Moment, OwnNode, PassMode,
    Preparation, RecordWrite, StoredRollout, SystemdState, UnitActivities,
};
use crate::fleet::RolloutStatus;
use crate::heat::OwedSignal;
use crate::status::{PassSummary, Progress};
use crate::systemd::Activity;
use crate::{Failure, Reason};

/// One run of the agent. A crash loses all of it.
pub struct Process {
    pub agent: Agent,
    started: Duration,
    /// Each with the true time at which it ends.
    jobs: Vec<(Duration, Job)>,
    /// For the next write to the Node.
    rollout_status: Option<RolloutStatus>,
}

/// Work in flight.
pub enum Job {
    /// Its result is already known.
    Done(Event),
    Inspect(Option<Vec<String>>),
    BeginPass(PassInput),
    EndPass(PassInput),
    /// A pass that has been told to stop.
    AbandonPass,
    Trial(u64),
    PollBundleServer,
    PollHeat,
    SyncNode,
    RunController,
}

impl Process {
    pub fn start(world: &World, leave: Result<Option<LeaveRecord>, Failure>) -> Self {
        let now = Moment {
            wall: world.wall(),
            uptime: Duration::ZERO,
            chance: 0.5,
        };
        Self {
            agent: Agent::new(world.policy, leave, now),
            started: world.time,
            jobs: vec![
                (world.time, Job::SyncNode),
                (world.time, Job::RunController),
            ],
            rollout_status: None,
        }
    }

    pub fn moment(&self, world: &World) -> Moment {
        Moment {
            wall: world.wall(),
            uptime: world.time - self.started,
            chance: 0.5,
        }
    }

    pub fn take_job_due_by(&mut self, deadline: Duration) -> Option<(Duration, Job)> {
        let first = (0..self.jobs.len()).min_by_key(|index| self.jobs[*index].0)?;
        (self.jobs[first].0 <= deadline).then(|| self.jobs.remove(first))
    }

    pub fn has_pass(&self) -> bool {
        self.jobs.iter().any(|(_, job)| job.is_pass())
    }

    pub fn has_trial(&self) -> bool {
        self.jobs
            .iter()
            .any(|(_, job)| matches!(job, Job::Trial(_)))
    }
}

impl Job {
    fn is_pass(&self) -> bool {
        matches!(
            self,
            Self::BeginPass(_) | Self::EndPass(_) | Self::AbandonPass
        )
    }
}

pub fn fault() -> Failure {
    Failure::new(Reason::ReadFailed, "a fault")
}

impl Simulation {
    /// Hands the agent an event and performs its effects, unless it crashes between two of them.
    pub fn deliver(&mut self, event: Event) -> Result<(), Violation> {
        let now = self.moment();
        for effect in self.process.agent.handle(event, now) {
            if self.fails(300) {
                return self.crash();
            }
            self.rules.check(&effect, &self.world, &self.process)?;
            self.perform(effect);
        }
        Ok(())
    }

    pub fn crash(&mut self) -> Result<(), Violation> {
        self.rules.note_crash();
        self.world.time += Duration::from_secs(5);

        let leave = self.read(self.world.disk.leave.clone(), 4);
        self.process = Process::start(&self.world, leave);
        self.deliver(Event::Tick)
    }

    fn read<T>(&mut self, value: T, odds_of_failure: u32) -> Result<T, Failure> {
        if self.fails(odds_of_failure) {
            Err(fault())
        } else {
            Ok(value)
        }
    }

    /// The job ends within so many seconds.
    fn start(&mut self, job: Job, longest: u32) {
        let delay = Duration::from_millis(self.dice.below(longest * 1000 + 1).into());
        self.process.jobs.push((self.world.time + delay, job));
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Inspect { units } => self.start(Job::Inspect(units), 1),
            Effect::Prepare(preparation) => {
                let result = self.prepare(preparation);
                self.start(Job::Done(Event::Prepared(result)), 1);
            }
            Effect::Store(write) => {
                self.start(Job::Done(Event::Stored(write.name(), Ok(()))), 0);
                self.store(write);
            }

            Effect::StartPass(mode) => self.start(Job::BeginPass(self.world.pass_input(mode)), 2),
            Effect::InterruptPass { .. } => {
                self.process.jobs.retain(|(_, job)| !job.is_pass());
                self.start(Job::AbandonPass, 5);
            }
            Effect::StartTrial { serial } => self.start(Job::Trial(serial), 10),
            Effect::AbortTrial => self
                .process
                .jobs
                .retain(|(_, job)| !matches!(job, Job::Trial(_))),
            Effect::StopUnits(units) => {
                self.world.is_kubelet_running &= !units.contains(&KUBELET.into());
                self.start(Job::Done(Event::UnitsStopped(Ok(()))), 10);
            }

            Effect::PollBundleServer => self.start(Job::PollBundleServer, 2),
            Effect::LoadLedger => {
                let ledger = self.read(self.world.disk.ledger.clone(), 4);
                self.start(Job::Done(Event::LedgerLoaded(ledger)), 0);
            }
            Effect::PollHeat { .. } => self.start(Job::PollHeat, 2),
            Effect::SignalHeat(signals) => self.signal(signals),

            Effect::PublishRollout(status) => self.process.rollout_status = Some(status),
            Effect::DismissCallers
            | Effect::Watch { .. }
            | Effect::PublishStatus(_)
            | Effect::Log(_)
            | Effect::Exit => {}
        }
    }

    /// Each write may be the one that fails.
    fn prepare(&mut self, preparation: Preparation) -> Result<(), Failure> {
        match preparation {
            Preparation::HeatInputs(inputs) => {
                self.read((), 10)?;
                self.world.disk.inputs = inputs["from"].as_str().map(String::from);
            }
            Preparation::Bundle(serial) => self.activate(serial)?,
            Preparation::GrantedChange { record, bundle } => {
                self.read((), 10)?;
                self.world.disk.rollout = record;
                bundle.map_or(Ok(()), |serial| self.activate(serial))?;
            }
            Preparation::Rejoin { units } => {
                self.world.is_kubelet_running |= units.contains(&KUBELET.into());
                self.world.disk.leave = None;
            }
        }
        Ok(())
    }

    fn activate(&mut self, serial: u64) -> Result<(), Failure> {
        self.read((), 10)?;
        if self.world.disk.staged_bundle == Some(serial) {
            self.world.disk.active_bundle = self.world.disk.staged_bundle.take();
        }
        Ok(())
    }

    fn store(&mut self, write: RecordWrite) {
        let disk = &mut self.world.disk;
        match write {
            RecordWrite::FirstChange => {
                disk.held_generation.get_or_insert_default();
            }
            RecordWrite::HeldGeneration(generation) => disk.held_generation = Some(generation),
            RecordWrite::Leave(record) => disk.leave = Some(record),
            RecordWrite::Ledger(ledger) => disk.ledger = ledger,
            RecordWrite::Rollout(record) => disk.rollout = record,
        }
    }

    /// A signal may be lost on its way there, and its reply on the way back.
    fn signal(&mut self, signals: Vec<OwedSignal>) {
        let mut receipts = Vec::new();
        for OwedSignal { deployment, .. } in signals {
            let arrival = self.read((), 6);
            if arrival.is_ok() {
                self.rules.note_accepted(&deployment);
            }
            receipts.push((deployment, arrival.and(self.read((), 6))));
        }
        self.start(Job::Done(Event::HeatSignalled(receipts)), 2);
    }

    pub fn finish(&mut self, job: Job) -> Result<(), Violation> {
        let event = match job {
            Job::Done(event) => event,
            Job::Inspect(units) => Event::Inspected(Box::new(self.inspect(units))),
            Job::BeginPass(input) => return self.begin_pass(input),
            Job::EndPass(input) if self.world.is_ended_by(&input) => return self.crash(),
            Job::EndPass(input) => self.end_pass(&input),
            Job::AbandonPass => Event::PassEnded {
                summary: Box::new(PassSummary::broken(Failure::new(Reason::Cancelled, ""))),
                units: None,
            },
            Job::Trial(serial) => {
                let input = PassInput {
                    bundle: Some(serial),
                    lacks_bundle: false,
                    ..self.world.pass_input(PassMode::DryRun)
                };
                Event::TrialEnded {
                    serial,
                    summary: Box::new(self.world.converge(&input)),
                }
            }
            Job::PollBundleServer => Event::BundlePolled(self.poll_bundle_server()),
            Job::PollHeat => {
                Event::HeatPolled(match self.read(self.world.deployments.clone(), 10) {
                    Ok(deployments) => HeatPoll::Listed {
                        deployments,
                        unsupported_transport: None,
                    },
                    Err(failure) => HeatPoll::Unreachable(failure),
                })
            }
            Job::SyncNode => {
                self.start(Job::SyncNode, 20);
                Event::NodeRead(self.sync_node())
            }
            Job::RunController => {
                self.start(Job::RunController, 20);
                self.world.run_controller();
                return Ok(());
            }
        };
        self.deliver(event)
    }

    fn inspect(&mut self, units: Option<Vec<String>>) -> Inspection {
        let systemd = units.map(|units| SystemdState {
            is_shutting_down: self.read(self.world.is_shutting_down, 10),
            units: self.ask_systemd(units),
        });
        self.rules.note_systemd_state(systemd.as_ref());

        let stored = StoredRollout {
            active_bundle: self.world.disk.active_bundle,
            staged_bundle: self.world.disk.staged_bundle,
            record: self.world.disk.rollout.clone(),
            has_applied: self
                .read(self.world.disk.held_generation.is_some(), 10)
                .into(),
            boot_id: Some(self.world.boots.to_string()),
        };
        Inspection {
            policy: self.world.policy,
            pause: self.read(self.world.disk.pause, 20),
            rollout: self.read(stored, 20),
            systemd,
        }
    }

    fn ask_systemd(&mut self, units: Vec<String>) -> Result<UnitActivities, Failure> {
        let mut found = UnitActivities::new();
        for unit in units {
            let is_running = unit == KUBELET && self.world.is_kubelet_running;
            found.insert(
                unit,
                if is_running {
                    Activity::Running
                } else {
                    Activity::StoppedCleanly
                },
            );
        }
        self.read(found, 6)
    }

    fn begin_pass(&mut self, input: PassInput) -> Result<(), Violation> {
        let started = self.process.started;
        let has_steps = !input.lacks_bundle;
        let may_change = input.mode != PassMode::DryRun;
        self.start(Job::EndPass(input), 20);

        if has_steps {
            self.deliver(Event::PassProgressed(Progress::default()))?;

            // A crash ends the pass too, before its first step.
            self.world.has_been_changed |= may_change && self.process.started == started;
        }
        Ok(())
    }

    fn end_pass(&mut self, input: &PassInput) -> Event {
        // Someone edits the configuration again, in the middle of the drain.
        let mut input = input.clone();
        if input.mode == PassMode::ApplyDrained && self.fails(3) {
            input.mode = PassMode::Apply;
        }

        Event::PassEnded {
            summary: Box::new(self.world.converge(&input)),
            units: Some(self.ask_systemd(vec![KUBELET.into()])),
        }
    }

    fn poll_bundle_server(&mut self) -> Contact {
        if self.fails(10) {
            return Contact::Waiting(Some(fault()));
        }

        let newest = self.world.newest_bundle();
        if newest != self.world.disk.active_bundle {
            self.world.disk.staged_bundle = newest;
        }
        Contact::Fine
    }

    fn sync_node(&mut self) -> Result<Option<OwnNode>, Failure> {
        if self.world.is_api_server_down {
            return Err(fault());
        }
        if let Some(status) = &self.process.rollout_status {
            self.world.node_status = Some(status.clone());
        }

        let request = self
            .world
            .node_status
            .as_ref()
            .and_then(|status| status.wants.clone());
        Ok(Some(OwnNode {
            request,
            grant: self.world.grant.clone(),
        }))
    }
}
