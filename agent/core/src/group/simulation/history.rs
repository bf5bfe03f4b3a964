//! One history: some minutes of faults, then calm. It breaks if a healthy node goes that nobody
//! named, if a request exceeds known quota, or if the groups do not come to rest and grow again.

use std::collections::VecDeque;

use jiff::Timestamp;

use super::cloud::{Basis, Call, Cloud, MachinePhase, NAMES, Pool, position_of};
use super::cluster_api::Sight;
use super::losses::{Totals, check_fence};
use super::operator::Command;
use super::repairs::Repairs;
use super::rival::MaxWrite;
use crate::dice::Dice;
use crate::group::{
    Cluster, ClusterRecord, ControllerAction, ControllerPolicy, Driver, Duty, GroupStatus, Resize,
    Route, SendFailure, Victim,
};
use crate::{Failure, Reason};

pub const TICK: u64 = 5;
pub const MOST_TICKS_LATE: u32 = 5;
const FAULTY_TICKS: u32 = 36;
/// Under Cluster API a machine takes minutes to join, and a new fence takes as long to count.
const MORE_FAULTY_TICKS: u32 = 84;
pub const CALM_TICK: u64 = 31;
const MOST_CALM_TICKS: u32 = 100;

/// The rule that was broken, if any.
pub type RuleCheck = Result<(), String>;

/// Who writes to the record while the faults last. Afterwards the controller always runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writers {
    /// `group serve`, for an autoscaler.
    Controller,
    /// One `group resize` after another.
    Commands,
    /// Both, with one state directory.
    Both,
}

/// Where a process is killed in one step.
#[derive(Clone, Copy, PartialEq)]
pub enum Crash {
    BeforeStoring,
    BeforeSending,
    Never,
}

/// What a run fixes of its histories. The seed decides the rest.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub driver: Driver,
    pub writers: Option<Writers>,
    pub has_rival: Option<bool>,
    /// For the comparison with and without the fence: the faults last longer, and the rival's
    /// requests may be late too.
    pub is_contest: bool,
    pub has_fence: bool,
    /// Nodes have faults, and the controller replaces them.
    pub has_repairs: bool,
}

impl Setup {
    pub fn contest(driver: Driver) -> Self {
        Self {
            writers: None,
            is_contest: true,
            ..Self::of(driver, Writers::Both)
        }
    }

    pub fn of(driver: Driver, writers: Writers) -> Self {
        Self {
            driver,
            writers: Some(writers),
            has_rival: None,
            is_contest: false,
            has_fence: false,
            has_repairs: false,
        }
    }

    pub fn with_repairs(driver: Driver) -> Self {
        Self {
            has_rival: Some(false),
            has_repairs: true,
            ..Self::of(driver, Writers::Controller)
        }
    }
}

pub struct History<'a> {
    pub dice: Dice,
    /// For the faults of reading, so that a change to those moves no other roll of a seed.
    pub side_dice: Dice,
    pub now: u64,
    pub cloud: Cloud,
    /// The cloud at earlier ticks, newest first.
    past: VecDeque<Cloud>,
    /// Calls on their way to Magnum.
    pub wire: Vec<Call>,
    pub max_writes: Vec<MaxWrite>,
    pub policy: ControllerPolicy,
    /// As it is stored.
    pub record: ClusterRecord,
    /// The controller's last read, which a crash forgets.
    pub last_read: Option<Cluster>,
    /// Instance ids that the autoscaler has been told, however long ago, each with its group.
    pub known_ids: Vec<(usize, String)>,
    /// The `group resize` that is running.
    pub command: Option<Command>,
    /// Servers that somebody asked to have removed.
    pub doomed: Vec<u32>,
    pub repairs: Option<Repairs>,
    pub setup: Setup,
    writers: Writers,
    pub has_rival: bool,
    pub is_calm: bool,
    /// Kept only when a broken history is run again to be shown.
    log: Option<Vec<String>>,
    pub totals: &'a mut Totals,
}

impl<'a> History<'a> {
    pub fn new(seed: u64, setup: Setup, totals: &'a mut Totals) -> Self {
        let mut dice = Dice(seed);
        let driver = setup.driver;
        let writers = dice.pick(&[Writers::Controller, Writers::Commands, Writers::Both]);
        totals.histories += 1;

        let mut side_dice = Dice(!seed);
        let mut cloud = Cloud::new(driver, Sight::roll(driver, &mut side_dice), &mut dice);
        let has_rival = setup.has_rival.unwrap_or(dice.one_in(2));

        let mut policy = ControllerPolicy::default();
        policy.fence = setup.has_fence;
        if setup.is_contest {
            cloud.pools[0].max = Some(1000);
        }

        Self {
            dice,
            side_dice,
            now: 0,
            cloud,
            past: VecDeque::new(),
            wire: Vec::new(),
            max_writes: Vec::new(),
            policy,
            record: ClusterRecord::default(),
            last_read: None,
            known_ids: Vec::new(),
            command: None,
            doomed: Vec::new(),
            repairs: None,
            setup,
            writers: setup.writers.unwrap_or(writers),
            has_rival,
            is_calm: false,
            log: None,
            totals,
        }
    }

    /// Runs it, and gives all that happened.
    pub fn transcript(mut self) -> String {
        self.log = Some(Vec::new());
        let ending = self.run();

        let lines = self.log.unwrap_or_default().join("\n");
        let Cloud { driver, sight, .. } = self.cloud;
        format!("{lines}\n{driver:?}, {sight:?}: {ending:?}")
    }

    pub fn run(&mut self) -> RuleCheck {
        if self.setup.has_repairs {
            return self.run_with_repairs();
        }

        let owners_maximums = [0, 1].map(|group| self.cloud.pools[group].max);
        let faulty_ticks = match self.cloud.driver {
            Driver::Heat if !self.setup.is_contest => FAULTY_TICKS,
            _ => MORE_FAULTY_TICKS,
        };
        for _ in 0..faulty_ticks {
            self.disturb_machines_and_reads();
            self.disturb()?;
            self.tick(TICK)?;
        }

        self.is_calm = true;
        self.cloud.limit = 1000;
        self.cloud.quota_reads = true;
        self.cloud.nova_reads = true;
        self.cloud.sight.nodes_read = true;
        self.settle()?;

        let half_done = self.cloud.pools.iter().map(|pool| pool.half_done);
        self.totals.half_done_removals += u64::from(half_done.sum::<u32>());

        let before = self.cloud.pools[0].count(MachinePhase::Active);
        match self.writers {
            Writers::Controller => self.increase(0, 1),
            Writers::Commands | Writers::Both => {
                self.command = Some(Command::to_size(0, before + 1, self.setup.has_fence))
            }
        }
        self.settle()?;

        if self.cloud.pools[0].count(MachinePhase::Active) != before + 1 {
            return Err("the group is wedged".into());
        }
        self.unfence(owners_maximums)
    }

    fn settle(&mut self) -> RuleCheck {
        for _ in 0..MOST_CALM_TICKS {
            self.tick(CALM_TICK)?;
            if self.cloud.driver != Driver::Heat {
                self.delete_failed_instances();
            }

            let is_asked_nothing =
                self.wire.is_empty() && !self.record.is_busy() && self.command.is_none();
            if is_asked_nothing && self.cloud.pools.iter().all(|pool| self.is_whole(pool)) {
                return self.step_controller(&self.cloud.clone());
            }
        }
        Err("it does not converge".into())
    }

    fn is_whole(&self, pool: &Pool) -> bool {
        let stays_failed = pool.status == GroupStatus::Failed && self.cloud.driver != Driver::Heat;
        let is_over = pool.status == GroupStatus::Complete || stays_failed;

        is_over
            && pool.count(MachinePhase::Active) == pool.node_count
            && pool.machines.len() == pool.node_count as usize
    }

    fn disturb(&mut self) -> RuleCheck {
        let group = self.dice.index_below(NAMES.len());
        let nodes = 1 + self.dice.below(3);

        match self.dice.below(24) {
            0 => self.cloud.limit = (self.cloud.limit + self.dice.below(7)).saturating_sub(3),
            1 => self.cloud.quota_reads = !self.cloud.quota_reads || !self.dice.one_in(3),
            2 => {
                if let Some(machine) = self.cloud.pools[group].machines.first_mut() {
                    machine.is_flaky ^= true;
                }
            }
            3 | 4 if self.has_rival => self.rival_writes(group),
            // Otherwise some machine would always be on its way, and none could be named.
            6..=8 if self.cloud.driver != Driver::Heat => {}
            5..=8 => self.increase(group, nodes),
            9 => self.decrease(group, nodes)?,
            10..=14 => (0..nodes).try_for_each(|_| self.delete())?,
            _ => {}
        }

        if self.writers == Writers::Controller {
            Ok(())
        } else {
            self.operator_acts(group)
        }
    }

    pub fn disturb_machines_and_reads(&mut self) {
        let dice = &mut self.side_dice;
        let cloud = &mut self.cloud;
        cloud.nova_reads = !dice.one_in(if cloud.nova_reads { 30 } else { 2 });
        cloud.sight.nodes_read = !dice.one_in(if cloud.sight.nodes_read { 30 } else { 2 });

        // The health check has a Machine replaced.
        if cloud.driver != Driver::Heat && dice.one_in(40) {
            let pool = &mut cloud.pools[dice.index_below(NAMES.len())];
            if let Some(machine) = pool.machines.get_mut(dice.index_below(4)) {
                machine.begin_deletion();
            }
        }
    }

    pub fn tick(&mut self, seconds: u64) -> RuleCheck {
        self.now += seconds;
        self.cloud.now = self.now;
        self.deliver_max_writes();
        self.deliver_calls()?;
        self.cloud.work(self.is_calm, &mut self.dice);
        self.follow_nodes();

        self.past.truncate(MOST_TICKS_LATE as usize);
        self.past.push_front(self.cloud.clone());

        let past = std::mem::take(&mut self.past);
        if self.command.is_some() {
            let age = self.age_of_read(past.len());
            self.step_command(&past[age])?;
        }
        let is_down = |it: &Repairs| it.is_controller_down(self.now);
        let serves = self.writers != Writers::Commands || self.is_calm;
        if serves && !self.repairs.as_ref().is_some_and(is_down) {
            let age = self.age_of_read(past.len());
            self.step_controller(&past[age])?;
        }
        self.past = past;
        Ok(())
    }

    /// In ticks.
    fn age_of_read(&mut self, ticks_kept: usize) -> usize {
        if !self.is_calm && self.dice.one_in(4) {
            self.dice.index_below(ticks_kept)
        } else {
            0
        }
    }

    fn deliver_calls(&mut self) -> RuleCheck {
        let arrived: Vec<_> = self
            .wire
            .extract_if(.., |call| call.due <= self.now)
            .collect();
        for call in arrived {
            self.say(|| format!("Magnum takes {call:?}"));
            self.cloud.accept(call, self.now, &mut self.dice);
            self.start_due_calls()?;
        }
        self.start_due_calls()
    }

    fn start_due_calls(&mut self) -> RuleCheck {
        for group in 0..NAMES.len() {
            let Some(call) = self.cloud.pools[group]
                .queued
                .take_if(|call| call.due <= self.now)
            else {
                continue;
            };
            let before = self.cloud.pools[group].half_done;
            let wanted_before = self.cloud.pools[group].wanted;
            let killed = self.cloud.start(&call);
            self.note_impersonation(&call);
            self.say(|| format!("the driver starts {call:?}"));

            // What the rival's own calls delete is its own affair.
            let Some(basis) = &call.basis else { continue };
            if self.setup.has_fence {
                check_fence(&call, basis, wanted_before)?;
            }
            if self.cloud.pools[group].half_done > before {
                self.account_for_half_done(group, basis)?;
            }
            for machine in killed {
                self.account_for(&machine, &call, basis)?;
            }
        }
        Ok(())
    }

    pub fn roll_crash(&mut self) -> Crash {
        if self.is_calm {
            return Crash::Never;
        }

        match self.dice.below(24) {
            0 => Crash::BeforeStoring,
            1 => Crash::BeforeSending,
            _ => Crash::Never,
        }
    }

    /// One pass of `group serve`, on a read that may be old.
    fn step_controller(&mut self, seen: &Cloud) -> RuleCheck {
        let crash = self.roll_crash();
        let stored = (crash == Crash::BeforeStoring).then(|| self.record.clone());

        let now = self.time();
        let mut cluster = seen.read();
        self.add_nodes(&mut cluster, seen);
        self.record.inform(&mut cluster, &self.policy, now);
        let step = self.record.step(&cluster, Duty::Serve(&self.policy), now);
        self.record.decisions.clear();

        let messages = step.decisions.iter().map(|decision| &decision.message);
        self.say(|| format!("the controller reads {seen} {:?}", Vec::from_iter(messages)));

        match stored {
            Some(stored) => self.record = stored,
            None => self.note_step(&cluster),
        }
        self.last_read = (crash == Crash::Never).then_some(cluster);

        // A request that is stored will be sent, if only by the next controller.
        let is_stored_request = matches!(step.action, Some(ControllerAction::Resize { .. }))
            && crash == Crash::BeforeSending;
        if let Some(action) = &step.action
            && (crash == Crash::Never || is_stored_request)
        {
            self.act_on_nodes(action)?;
        }

        match step.action {
            _ if crash != Crash::Never => {}
            Some(ControllerAction::Resize { group, resize }) => {
                if let Some(refusal) = self.refusal_of(&group, &resize) {
                    self.record.send_failed(&refusal);
                } else {
                    self.send(seen, &group, &resize)?;
                }
            }
            Some(ControllerAction::MoveFence { group, max }) => {
                self.write_max(&group, max);
            }
            Some(ControllerAction::ClearMarks { group }) => {
                self.set_marks(position_of(&group), &[])
            }
            _ => {}
        }
        Ok(())
    }

    /// Why nothing reaches the conductor: the count is above the maximum, or a Machine that is to
    /// be marked has gone.
    pub fn refusal_of(&self, name: &str, resize: &Resize) -> Option<SendFailure> {
        let pool = &self.cloud.pools[position_of(name)];
        let exists = |victim: &Victim| {
            let name = [victim.id.parse().unwrap()];
            pool.machines.iter().any(|machine| machine.is_called(&name))
        };

        let is_above_max = pool.max.is_some_and(|max| resize.count > max);
        let has_gone = resize.route == Route::Marks && !resize.remove.iter().all(exists);
        (is_above_max || has_gone).then(|| SendFailure {
            cause: Failure::new(Reason::RequestRejected, ""),
            status: Some(400),
            may_have_acted: false,
            is_transient: false,
        })
    }

    /// Puts a request on the wire, where it may be held up, lost or doubled.
    pub fn send(&mut self, seen: &Cloud, name: &str, resize: &Resize) -> RuleCheck {
        self.totals.resizes += 1;
        let group = position_of(name);
        let names: Vec<u32> = resize
            .remove
            .iter()
            .map(|victim| victim.id.parse().unwrap())
            .collect();

        if seen.exceeds_known_quota(group, resize.count, &names) {
            return Err(format!("a request went beyond known quota: {resize:?}"));
        }
        if resize.route == Route::Marks {
            self.set_marks(group, &names);
        }

        let is_late = !self.is_calm && self.dice.one_in(2);
        let ticks_late = if is_late {
            self.dice.below(MOST_TICKS_LATE + 1)
        } else {
            0
        };
        let copies = if self.is_calm {
            1
        } else {
            self.dice.pick(&[0, 2, 1, 1, 1, 1, 1, 1])
        };

        let victims = resize.remove.iter().chain(&resize.at_risk);
        let meant = victims.filter_map(|victim| victim.server_id.as_ref()?.parse().ok());
        let call = Call {
            group,
            count: resize.count,
            basis: Some(Basis {
                is_for_repair: self.record.repairs.has_sent(self.record.serial),
                ..seen.basis(group, &names, meant.collect())
            }),
            names: if resize.route == Route::Names {
                names
            } else {
                Vec::new()
            },
            due: self.now + u64::from(ticks_late) * TICK,
            collides: self.cloud.driver != Driver::Heat
                && !self.is_calm
                && self.side_dice.one_in(12),
        };
        self.wire.extend(std::iter::repeat_n(call, copies));
        Ok(())
    }

    /// Through the management cluster, which answers at once.
    fn set_marks(&mut self, group: usize, names: &[u32]) {
        for machine in &mut self.cloud.pools[group].machines {
            machine.is_marked = machine.is_called(names);
        }
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_second(self.now as i64).unwrap()
    }

    /// Adds a line to the transcript, if one is kept.
    pub fn say(&mut self, line: impl FnOnce() -> String) {
        if let Some(log) = &mut self.log {
            log.push(format!("{:4} {}", self.now, line()));
        }
    }
}
