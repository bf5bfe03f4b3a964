//! One history: three minutes of faults, then calm. It breaks if a healthy node goes that nobody
//! named, if a request exceeds known quota, or if the groups do not come to rest and grow again.

use std::collections::VecDeque;

use jiff::Timestamp;

use super::cloud::{Basis, Call, Cloud, Machine, MachinePhase, NAMES, Pool};
use super::operator::Command;
use crate::dice::Dice;
use crate::group::{
    Cluster, ClusterRecord, ControllerAction, ControllerPolicy, Driver, Duty, GroupStatus, Resize,
};

const TICK: u64 = 5;
const MOST_TICKS_LATE: u32 = 5;
const FAULTY_TICKS: u32 = 36;
const CALM_TICK: u64 = 31;
const MOST_CALM_TICKS: u32 = 60;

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

#[derive(Debug, Default)]
pub struct Totals {
    pub resizes: u64,
    pub commands_resized: u64,
    /// Healthy nodes lost because the rival wrote between our read and the start of our request.
    lost_to_a_later_write: u64,
    /// Those lost because its earlier write still waited in Heat's queue, with a count that matched
    /// the members.
    lost_to_a_queued_write: u64,
}

pub struct History<'a> {
    pub dice: Dice,
    now: u64,
    pub cloud: Cloud,
    /// The cloud at earlier ticks, newest first.
    past: VecDeque<Cloud>,
    /// Calls on their way to Magnum.
    wire: Vec<Call>,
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
    writers: Writers,
    has_rival: bool,
    pub is_calm: bool,
    /// Kept only when a broken history is run again to be shown.
    log: Option<Vec<String>>,
    pub totals: &'a mut Totals,
}

impl<'a> History<'a> {
    pub fn new(seed: u64, writers: Writers, totals: &'a mut Totals) -> Self {
        let mut dice = Dice(seed);
        let driver = dice.pick(&[
            Driver::Heat,
            Driver::Heat,
            Driver::ClusterApi,
            Driver::CapiHelm,
        ]);
        let cloud = Cloud::new(driver, &mut dice);
        let has_rival = dice.one_in(2);

        Self {
            dice,
            now: 0,
            cloud,
            past: VecDeque::new(),
            wire: Vec::new(),
            record: ClusterRecord::default(),
            last_read: None,
            known_ids: Vec::new(),
            command: None,
            doomed: Vec::new(),
            writers,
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
        format!("{lines}\n{:?}: {ending:?}", self.cloud.driver)
    }

    pub fn run(&mut self) -> RuleCheck {
        for _ in 0..FAULTY_TICKS {
            self.disturb()?;
            self.tick(TICK)?;
        }

        self.is_calm = true;
        self.cloud.limit = 1000;
        self.cloud.quota_reads = true;
        self.settle()?;

        let before = self.cloud.pools[0].count(MachinePhase::Active);
        match self.writers {
            Writers::Controller => self.increase(0, 1),
            Writers::Commands | Writers::Both => {
                self.command = Some(Command::to_size(0, before + 1))
            }
        }
        self.settle()?;

        if self.cloud.pools[0].count(MachinePhase::Active) != before + 1 {
            return Err("the group is wedged".into());
        }
        Ok(())
    }

    fn settle(&mut self) -> RuleCheck {
        for _ in 0..MOST_CALM_TICKS {
            self.tick(CALM_TICK)?;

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
            5..=8 => self.increase(group, nodes),
            9 => self.decrease(group, nodes),
            10..=14 => (0..nodes).for_each(|_| self.delete()),
            _ => {}
        }

        if self.writers == Writers::Controller {
            Ok(())
        } else {
            self.operator_acts(group)
        }
    }

    /// Somebody with the `openstack` client, who may name a member.
    fn rival_writes(&mut self, group: usize) {
        let pool = &self.cloud.pools[group];
        let count = (pool.node_count + self.dice.below(5)).saturating_sub(2);
        let victim = pool.staying().nth(self.dice.index_below(12));

        self.doomed
            .extend(victim.and_then(|machine| machine.server));
        let names = Vec::from_iter(victim.and_then(|machine| self.cloud.name_of(machine)));
        self.wire.push(Call {
            group,
            count,
            names,
            due: self.now,
            basis: None,
        });
    }

    fn tick(&mut self, seconds: u64) -> RuleCheck {
        self.now += seconds;
        self.deliver_calls()?;
        self.cloud.work(self.now, self.is_calm, &mut self.dice);

        self.past.truncate(MOST_TICKS_LATE as usize);
        self.past.push_front(self.cloud.clone());

        let past = std::mem::take(&mut self.past);
        if self.command.is_some() {
            let age = self.age_of_read(past.len());
            self.step_command(&past[age])?;
        }
        if self.writers != Writers::Commands || self.is_calm {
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
            let killed = self.cloud.start(&call, &mut self.dice);
            self.say(|| format!("the driver starts {call:?}"));

            // What the rival's own calls delete is its own affair.
            let Some(basis) = &call.basis else { continue };
            for machine in killed {
                self.account_for(&machine, group, basis)?;
            }
        }
        Ok(())
    }

    /// One of our calls has deleted a healthy machine: somebody named it, or the rival raced us.
    fn account_for(&mut self, machine: &Machine, group: usize, basis: &Basis) -> RuleCheck {
        let was_named_unbuilt =
            self.cloud.driver == Driver::Heat && basis.unbuilt.contains(&machine.index);
        if was_named_unbuilt || self.doomed.contains(&machine.server.unwrap()) {
            return Ok(());
        }

        let rival = self.cloud.pools[group].rival;
        if rival == basis.rival {
            return Err(format!("a healthy node was removed: {machine:?}"));
        }

        if rival.arrived > basis.rival.arrived {
            self.totals.lost_to_a_later_write += 1;
        } else {
            self.totals.lost_to_a_queued_write += 1;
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

        let policy = ControllerPolicy::default();
        let now = self.time();
        let mut cluster = seen.read();
        self.record.inform(&mut cluster, &policy, now);
        let step = self.record.step(&cluster, Duty::Serve(&policy), now);
        self.record.decisions.clear();

        let messages = step.decisions.iter().map(|decision| &decision.message);
        self.say(|| format!("the controller reads {seen} {:?}", Vec::from_iter(messages)));

        if let Some(stored) = stored {
            self.record = stored;
        }
        self.last_read = (crash == Crash::Never).then_some(cluster);

        match step.action {
            Some(ControllerAction::Resize { group, resize }) if crash == Crash::Never => {
                self.send(seen, &group, &resize)
            }
            _ => Ok(()),
        }
    }

    /// Puts a request on the wire, where it may be held up, lost or doubled.
    pub fn send(&mut self, seen: &Cloud, name: &str, resize: &Resize) -> RuleCheck {
        self.totals.resizes += 1;
        let group = NAMES.iter().position(|known| *known == name).unwrap();
        let names: Vec<u32> = resize
            .remove
            .iter()
            .map(|victim| victim.id.parse().unwrap())
            .collect();

        if seen.exceeds_known_quota(group, resize.count, &names) {
            return Err(format!("a request went beyond known quota: {resize:?}"));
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

        let call = Call {
            group,
            count: resize.count,
            basis: Some(seen.basis(group, &names)),
            names,
            due: self.now + u64::from(ticks_late) * TICK,
        };
        self.wire.extend(std::iter::repeat_n(call, copies));
        Ok(())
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
