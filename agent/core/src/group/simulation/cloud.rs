//! A model of Magnum and its three drivers, with one shared quota of servers.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Dice;
use crate::group::{
    Cause, Cluster, Driver, Flavor, Group, Member, Problem, Quota, Reading, State, Status, Usage,
};
use crate::{Failure, Reason};

pub const NAMES: [&str; 2] = ["a", "b"];
/// Until a machine has joined, Cluster API deletes it ahead of any other that is not marked.
const JOIN_SECONDS: u64 = 90;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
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
    pub phase: Phase,
    pub is_marked: bool,
    /// Its Node is not ready, though it still runs pods.
    pub is_flaky: bool,
}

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
    pub rival: Rivalry,
    /// The named members that were still waiting for their server.
    pub unbuilt: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub node_count: u32,
    /// The count that the driver works to.
    pub wanted: u32,
    pub status: Status,
    pub machines: Vec<Machine>,
    pub retired: BTreeSet<u32>,
    pub queued: Option<Call>,
    /// Rises with each update.
    revision: i64,
    pub rival: Rivalry,
}

/// The rival's calls so far. One that a read could have shown is no excuse for what follows that read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rivalry {
    pub arrived: u32,
    /// Started by Heat, having left no trace in the count while they waited.
    pub surfaced: u32,
}

#[derive(Clone, Debug)]
pub struct Cloud {
    pub driver: Driver,
    pub pools: [Pool; 2],
    pub limit: u32,
    pub quota_reads: bool,
    serial: u32,
}

impl Pool {
    pub fn staying(&self) -> impl Iterator<Item = &Machine> {
        self.machines
            .iter()
            .filter(|machine| machine.phase != Phase::Deleting)
    }

    pub fn count(&self, phase: Phase) -> u32 {
        self.machines
            .iter()
            .filter(|machine| machine.phase == phase)
            .count() as u32
    }

    /// Servers that Magnum has been asked for, and that do not exist yet.
    pub fn owed(&self) -> u32 {
        let unlisted = if self.status == Status::Updating {
            self.node_count
        } else {
            0
        };
        self.count(Phase::Ordered) + unlisted.saturating_sub(self.staying().count() as u32)
    }
}

impl std::fmt::Display for Pool {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:?} {}:", self.status, self.node_count)?;
        self.machines.iter().try_for_each(|it| {
            write!(
                out,
                " {}/{}={:?}",
                it.index,
                it.server.map_or(-1, i64::from),
                it.phase
            )
        })
    }
}

impl Cloud {
    pub fn new(driver: Driver, dice: &mut Dice) -> Self {
        let mut serial = 0;
        let pools = [0, 1].map(|_| {
            let count = 1 + dice.below(4);
            let machine = |index| Machine {
                server: Some(serial + index),
                phase: Phase::Active,
                ..Machine::ordered(index)
            };
            let machines = (0..count).map(machine).collect();
            serial += count;
            let (status, retired) = (Status::Complete, BTreeSet::new());
            Pool {
                node_count: count,
                wanted: count,
                status,
                machines,
                retired,
                queued: None,
                revision: 0,
                rival: Rivalry::default(),
            }
        });
        Self {
            driver,
            pools,
            limit: serial + dice.below(5),
            quota_reads: true,
            serial,
        }
    }

    pub fn servers(&self) -> u32 {
        self.pools
            .iter()
            .flat_map(|pool| &pool.machines)
            .filter(|machine| machine.server.is_some())
            .count() as u32
    }

    pub fn name_of(&self, machine: &Machine) -> Option<u32> {
        if self.driver == Driver::Heat {
            Some(machine.index)
        } else {
            machine.server
        }
    }

    /// Magnum stores the count at once. Of two calls that Heat has not started, either may be lost.
    pub fn accept(&mut self, mut call: Call, now: u64, dice: &mut Dice) {
        let is_heat = self.driver == Driver::Heat;
        let pool = &mut self.pools[call.group];
        pool.rival.arrived += u32::from(call.basis.is_none());
        (pool.node_count, pool.status) = (call.count, Status::Updating);
        call.due = now
            + if is_heat {
                u64::from(dice.below(4)) * 5
            } else {
                0
            };
        if !is_heat || pool.queued.is_none() || dice.one_in(2) {
            pool.queued = Some(call);
        }
    }

    /// The driver takes up a call. Gives the active machines that it deletes.
    pub fn start(&mut self, call: &Call, dice: &mut Dice) -> Vec<Machine> {
        let (driver, pool) = (self.driver, &mut self.pools[call.group]);
        pool.revision += 1;
        let was_hidden = pool.node_count == pool.staying().count() as u32;
        pool.rival.surfaced += u32::from(call.basis.is_none() && was_hidden);
        let was_active: Vec<_> = pool
            .machines
            .iter()
            .map(|machine| machine.phase == Phase::Active)
            .collect();
        match driver {
            Driver::Heat => heat(pool, call),
            // It reads every machine's provider ID, and throws on one that has none.
            Driver::ClusterApi if !call.names.is_empty() && pool.count(Phase::Ordered) > 0 => {
                (pool.node_count, pool.status) = (pool.wanted, Status::Failed);
            }
            Driver::ClusterApi => machine_set(pool, call.count, &call.names, dice),
            Driver::CapiHelm => machine_set(pool, call.count, &[], dice),
        }
        let killed = pool
            .machines
            .iter()
            .zip(was_active)
            .filter(|(machine, was)| *was && machine.phase != Phase::Active);
        killed.map(|(machine, _)| *machine).collect()
    }

    pub fn work(&mut self, now: u64, is_calm: bool, dice: &mut Dice) {
        let (is_heat, mut room) = (
            self.driver == Driver::Heat,
            self.limit.saturating_sub(self.servers()),
        );
        for pool in &mut self.pools {
            let is_moving =
                |machine: &Machine| !matches!(machine.phase, Phase::Active | Phase::Failed);
            if pool.status == Status::Updating
                && pool.queued.is_none()
                && !pool.machines.iter().any(is_moving)
                && (is_calm || dice.one_in(2))
            {
                pool.status = if pool.count(Phase::Failed) > 0 {
                    Status::Failed
                } else {
                    Status::Complete
                };
                pool.node_count = pool.wanted;
            }
            pool.machines.retain_mut(|machine| {
                match machine.phase {
                    _ if !is_calm && dice.one_in(2) => {}
                    Phase::Ordered if room > 0 && (is_calm || !dice.one_in(10)) => {
                        (room, self.serial) = (room - 1, self.serial + 1);
                        (machine.server, machine.phase) =
                            (Some(self.serial), Phase::Building { since: now });
                    }
                    Phase::Ordered if is_heat => machine.phase = Phase::Failed,
                    Phase::Building { since } if is_heat || now - since >= JOIN_SECONDS => {
                        machine.phase = Phase::Active
                    }
                    Phase::Deleting => return false,
                    _ => {}
                }
                true
            });
        }
    }

    pub fn read(&self) -> Cluster {
        let usage = Usage {
            limit: self.limit.into(),
            used: self.servers().into(),
            reserved: 0,
        };
        let group = |(name, pool): (&&str, &Pool)| {
            let mut quota = Quota::default();
            let reading = if self.quota_reads {
                Reading::Read(usage)
            } else {
                Reading::Failed(Failure::new(Reason::ServerError, ""))
            };
            quota.charge("instances", "", reading, 1);
            let mut group = Group {
                name: name.to_string(),
                driver: self.driver,
                node_count: pool.node_count,
                status: pool.status.clone(),
                revision: Timestamp::from_second(pool.revision).ok(),
                members: pool
                    .machines
                    .iter()
                    .filter_map(|machine| Some(machine.as_member(self.name_of(machine)?)))
                    .collect(),
                retired: Some(pool.retired.clone()),
                flavor: Some(Flavor::default()),
                quota,
                ..Group::default()
            };
            group.reconcile(false);
            group
        };
        Cluster {
            uuid: String::new(),
            name: String::new(),
            takes_zero: true,
            groups: NAMES.iter().zip(&self.pools).map(group).collect(),
        }
    }
}

impl Machine {
    fn ordered(index: u32) -> Self {
        Self {
            index,
            server: None,
            phase: Phase::Ordered,
            is_marked: false,
            is_flaky: false,
        }
    }

    fn as_member(&self, id: u32) -> Member {
        let state = match self.phase {
            Phase::Ordered | Phase::Building { .. } => State::Creating,
            Phase::Active if self.is_flaky => State::Degraded,
            Phase::Active => State::Running,
            Phase::Failed => State::Failed,
            Phase::Deleting => State::Deleting,
        };
        let problem = (state == State::Failed).then(|| Problem {
            cause: Cause::QuotaExceeded,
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

/// The members are the lowest indices that were never named. A failed one that stays is built again.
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
            _ if !wanted.contains(&machine.index) => machine.phase = Phase::Deleting,
            Phase::Failed | Phase::Deleting => *machine = Machine::ordered(machine.index),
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
            .filter(|machine| machine.phase != Phase::Deleting);
        let victim = staying
            .min_by_key(|it| (!it.is_marked, it.phase == Phase::Active, dice.below(100)))
            .unwrap();
        victim.phase = Phase::Deleting;
    }
    pool.wanted = count;
}
