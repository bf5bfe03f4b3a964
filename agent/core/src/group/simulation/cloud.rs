//! A model of Magnum and its three drivers, with one shared quota of servers.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::dice::Dice;
use crate::group::{
    Cluster, Driver, FailureCause, Flavor, Group, GroupStatus, Member, MemberProblem, MemberState,
    Quota, QuotaUsage, ServiceReading,
};
use crate::{Failure, Reason};

pub const NAMES: [&str; 2] = ["a", "b"];
/// Until a machine has joined, Cluster API deletes it ahead of any other that is not marked.
const JOIN_SECONDS: u64 = 90;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MachinePhase {
    Ordered,
    Building { since: u64 },
    Active,
    Failed,
    Deleting,
}

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub index: u32,
    pub server: Option<u32>,
    pub phase: MachinePhase,
    /// For deletion, under Cluster API.
    pub is_marked: bool,
    /// Its Node is not ready, though it still runs pods.
    pub is_flaky: bool,
}

/// A resize, as Magnum takes it.
#[derive(Clone, Debug)]
pub struct Call {
    pub group: usize,
    pub count: u32,
    /// Indices under Heat, and servers otherwise.
    pub names: Vec<u32>,
    /// When it reaches Magnum, and then when the driver starts on it.
    pub due: u64,
    /// `None` for the rival's.
    pub basis: Option<Basis>,
}

/// What the controller had read when it made a call.
#[derive(Clone, Debug)]
pub struct Basis {
    pub rival: RivalCalls,
    /// The named members that were still waiting for their server.
    pub unbuilt: Vec<u32>,
}

/// A node group, as it really is.
#[derive(Clone, Debug)]
pub struct Pool {
    pub node_count: u32,
    /// The count that the driver works to.
    pub wanted: u32,
    pub status: GroupStatus,
    pub machines: Vec<Machine>,
    pub retired: BTreeSet<u32>,
    pub queued: Option<Call>,
    /// Rises with each update.
    revision: i64,
    pub rival: RivalCalls,
}

/// The rival's calls so far. One that a read could have shown is no excuse for what follows that
/// read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RivalCalls {
    pub arrived: u32,
    /// Started by Heat, having left no trace in the count while they waited.
    pub surfaced: u32,
}

#[derive(Clone, Debug)]
pub struct Cloud {
    pub driver: Driver,
    pub pools: [Pool; 2],
    /// Of servers.
    pub limit: u32,
    /// Whether the quota can be read.
    pub quota_reads: bool,
    /// Of the last server made.
    serial: u32,
}

impl Pool {
    /// Of `count` running machines, whose servers are numbered from `first_server`.
    fn running(count: u32, first_server: u32) -> Self {
        let machines = (0..count).map(|index| Machine {
            server: Some(first_server + index),
            phase: MachinePhase::Active,
            ..Machine::ordered(index)
        });

        Self {
            node_count: count,
            wanted: count,
            status: GroupStatus::Complete,
            machines: machines.collect(),
            retired: BTreeSet::new(),
            queued: None,
            revision: 0,
            rival: RivalCalls::default(),
        }
    }

    /// An update is under way, and has nothing left to do.
    fn may_finish(&self) -> bool {
        let is_at_rest = self
            .machines
            .iter()
            .all(|machine| matches!(machine.phase, MachinePhase::Active | MachinePhase::Failed));
        self.status == GroupStatus::Updating && self.queued.is_none() && is_at_rest
    }

    fn finish(&mut self) {
        self.node_count = self.wanted;
        self.status = if self.count(MachinePhase::Failed) > 0 {
            GroupStatus::Failed
        } else {
            GroupStatus::Complete
        };
    }

    pub fn staying(&self) -> impl Iterator<Item = &Machine> {
        self.machines
            .iter()
            .filter(|machine| machine.phase != MachinePhase::Deleting)
    }

    pub fn count(&self, phase: MachinePhase) -> u32 {
        self.machines
            .iter()
            .filter(|machine| machine.phase == phase)
            .count() as u32
    }

    /// Servers that Magnum has been asked for, and that do not exist yet.
    pub fn owed(&self) -> u32 {
        let unlisted = if self.status == GroupStatus::Updating {
            self.node_count
        } else {
            0
        };
        self.count(MachinePhase::Ordered) + unlisted.saturating_sub(self.staying().count() as u32)
    }
}

impl std::fmt::Display for Cloud {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for pool in &self.pools {
            write!(out, "{:?} {}:", pool.status, pool.node_count)?;
            for machine in &pool.machines {
                let server = machine.server.map_or(-1, i64::from);
                write!(out, " {}/{server}={:?}", machine.index, machine.phase)?;
            }
            write!(out, " | ")?;
        }
        Ok(())
    }
}

impl Cloud {
    pub fn new(driver: Driver, dice: &mut Dice) -> Self {
        let first = Pool::running(1 + dice.below(4), 0);
        let second = Pool::running(1 + dice.below(4), first.node_count);
        let servers = first.node_count + second.node_count;

        Self {
            driver,
            pools: [first, second],
            limit: servers + dice.below(5),
            quota_reads: true,
            serial: servers,
        }
    }

    pub fn servers(&self) -> u32 {
        self.pools
            .iter()
            .flat_map(|pool| &pool.machines)
            .filter(|machine| machine.server.is_some())
            .count() as u32
    }

    /// What a call names the machine by.
    pub fn name_of(&self, machine: &Machine) -> Option<u32> {
        if self.driver == Driver::Heat {
            Some(machine.index)
        } else {
            machine.server
        }
    }

    fn is_named(&self, machine: &Machine, names: &[u32]) -> bool {
        self.name_of(machine)
            .is_some_and(|name| names.contains(&name))
    }

    /// Whether a call made on this read orders servers that it shows no room for.
    pub fn exceeds_known_quota(&self, group: usize, count: u32, names: &[u32]) -> bool {
        let pool = &self.pools[group];
        let kept = pool.staying().filter(|machine| {
            machine.phase != MachinePhase::Failed && !self.is_named(machine, names)
        });
        let unlisted = pool.owed() - pool.count(MachinePhase::Ordered);
        let new_servers = count.saturating_sub(kept.count() as u32 + unlisted);

        if !self.quota_reads {
            let grows = count >= pool.staying().count() as u32;
            return new_servers > 0 && grows;
        }

        let owed: u32 = self.pools.iter().map(Pool::owed).sum();
        new_servers > self.limit.saturating_sub(self.servers() + owed)
    }

    /// For a call made on this read.
    pub fn basis(&self, group: usize, names: &[u32]) -> Basis {
        let pool = &self.pools[group];
        let unbuilt = pool.machines.iter().filter(|machine| {
            machine.phase == MachinePhase::Ordered && self.is_named(machine, names)
        });

        Basis {
            rival: pool.rival,
            unbuilt: unbuilt.map(|machine| machine.index).collect(),
        }
    }

    /// Magnum stores the count at once. Of two calls that Heat has not started, either may be lost.
    pub fn accept(&mut self, mut call: Call, now: u64, dice: &mut Dice) {
        let is_heat = self.driver == Driver::Heat;
        let pool = &mut self.pools[call.group];
        pool.rival.arrived += u32::from(call.basis.is_none());
        pool.node_count = call.count;
        pool.status = GroupStatus::Updating;

        let queued_seconds = if is_heat { dice.below(4) * 5 } else { 0 };
        call.due = now + u64::from(queued_seconds);
        if !is_heat || pool.queued.is_none() || dice.one_in(2) {
            pool.queued = Some(call);
        }
    }

    /// The driver takes up a call. Gives the active machines that it deletes.
    pub fn start(&mut self, call: &Call, dice: &mut Dice) -> Vec<Machine> {
        let pool = &mut self.pools[call.group];
        let was_hidden = pool.node_count == pool.staying().count() as u32;
        pool.rival.surfaced += u32::from(call.basis.is_none() && was_hidden);
        pool.revision += 1;

        let before = pool.machines.clone();
        match self.driver {
            Driver::Heat => heat(pool, call),
            // It reads every machine's provider ID, and throws on one that has none.
            Driver::ClusterApi
                if !call.names.is_empty() && pool.count(MachinePhase::Ordered) > 0 =>
            {
                pool.node_count = pool.wanted;
                pool.status = GroupStatus::Failed;
            }
            Driver::ClusterApi => machine_set(pool, call.count, &call.names, dice),
            Driver::CapiHelm => machine_set(pool, call.count, &[], dice),
        }

        let mut killed = Vec::new();
        for (was, is) in before.iter().zip(&pool.machines) {
            if was.phase == MachinePhase::Active && is.phase != MachinePhase::Active {
                killed.push(*is);
            }
        }
        killed
    }

    /// One tick of building and deleting. Until it is calm, each piece of work may be put off.
    pub fn work(&mut self, now: u64, is_calm: bool, dice: &mut Dice) {
        let is_heat = self.driver == Driver::Heat;
        let mut room = self.limit.saturating_sub(self.servers());

        for pool in &mut self.pools {
            if pool.may_finish() && (is_calm || dice.one_in(2)) {
                pool.finish();
            }

            for mut machine in std::mem::take(&mut pool.machines) {
                match machine.phase {
                    _ if !is_calm && dice.one_in(2) => {}
                    MachinePhase::Ordered if room > 0 && (is_calm || !dice.one_in(10)) => {
                        room -= 1;
                        self.serial += 1;
                        machine.server = Some(self.serial);
                        machine.phase = MachinePhase::Building { since: now };
                    }
                    MachinePhase::Ordered if is_heat => machine.phase = MachinePhase::Failed,
                    MachinePhase::Building { since } if is_heat || now - since >= JOIN_SECONDS => {
                        machine.phase = MachinePhase::Active
                    }
                    MachinePhase::Deleting => continue,
                    _ => {}
                }
                pool.machines.push(machine);
            }
        }
    }

    /// The cloud as plimsoll would read it.
    pub fn read(&self) -> Cluster {
        let pools = NAMES.iter().zip(&self.pools);
        Cluster {
            uuid: String::new(),
            name: String::new(),
            takes_zero: true,
            groups: pools
                .map(|(name, pool)| self.read_group(name, pool))
                .collect(),
        }
    }

    fn read_group(&self, name: &str, pool: &Pool) -> Group {
        let usage = if self.quota_reads {
            ServiceReading::Read(QuotaUsage {
                limit: self.limit.into(),
                used: self.servers().into(),
                reserved: 0,
            })
        } else {
            ServiceReading::Failed(Failure::new(Reason::ServerError, ""))
        };
        let mut quota = Quota::default();
        quota.charge("instances", "", usage, 1);

        let members = pool
            .machines
            .iter()
            .filter_map(|machine| Some(machine.as_member(self.name_of(machine)?)));
        let mut group = Group {
            name: name.to_owned(),
            driver: self.driver,
            node_count: pool.node_count,
            status: pool.status.clone(),
            revision: Timestamp::from_second(pool.revision).ok(),
            members: members.collect(),
            retired: Some(pool.retired.clone()),
            flavor: Some(Flavor::default()),
            quota,
            ..Group::default()
        };
        group.reconcile(false);
        group
    }
}

impl Machine {
    fn ordered(index: u32) -> Self {
        Self {
            index,
            server: None,
            phase: MachinePhase::Ordered,
            is_marked: false,
            is_flaky: false,
        }
    }

    fn as_member(&self, id: u32) -> Member {
        let state = match self.phase {
            MachinePhase::Ordered | MachinePhase::Building { .. } => MemberState::Creating,
            MachinePhase::Active if self.is_flaky => MemberState::Degraded,
            MachinePhase::Active => MemberState::Running,
            MachinePhase::Failed => MemberState::Failed,
            MachinePhase::Deleting => MemberState::Deleting,
        };
        let problem = (state == MemberState::Failed).then(|| MemberProblem {
            cause: FailureCause::QuotaExceeded,
            message: String::new(),
            vacant: true,
        });

        Member {
            id: id.to_string(),
            server_id: self.server.map(|server| server.to_string()),
            state,
            problem,
            ..Member::default()
        }
    }
}

/// The members are the lowest indices that were never named. A failed one that stays is built
/// again.
fn heat(pool: &mut Pool, call: &Call) {
    pool.retired.extend(
        call.names
            .iter()
            .filter(|name| pool.machines.iter().any(|machine| machine.index == **name)),
    );

    let wanted: Vec<_> = (0..)
        .filter(|index| !pool.retired.contains(index))
        .take(call.count as usize)
        .collect();

    for machine in &mut pool.machines {
        match machine.phase {
            _ if !wanted.contains(&machine.index) => machine.phase = MachinePhase::Deleting,
            MachinePhase::Failed | MachinePhase::Deleting => {
                *machine = Machine::ordered(machine.index)
            }
            _ => {}
        }
    }

    for index in wanted {
        if !pool.machines.iter().any(|machine| machine.index == index) {
            pool.machines.push(Machine::ordered(index));
        }
    }
    pool.wanted = call.count;
}

/// Marked machines go first, then those that have not joined, then any.
fn machine_set(pool: &mut Pool, count: u32, marked: &[u32], dice: &mut Dice) {
    for machine in &mut pool.machines {
        machine.is_marked |= machine
            .server
            .is_some_and(|server| marked.contains(&server));
    }

    let present = pool.staying().count() as u32;
    pool.machines.extend((present..count).map(Machine::ordered));

    for _ in count..present {
        let staying = pool
            .machines
            .iter_mut()
            .filter(|machine| machine.phase != MachinePhase::Deleting);
        let victim = staying
            .min_by_key(|it| {
                (
                    !it.is_marked,
                    it.phase == MachinePhase::Active,
                    dice.below(100),
                )
            })
            .unwrap();
        victim.phase = MachinePhase::Deleting;
    }
    pool.wanted = count;
}
