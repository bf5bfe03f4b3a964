//! A model of Magnum and its Heat driver, with one shared quota of servers. `cluster_api` has the
//! other two drivers.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::cluster_api::{self, Sight};
use crate::dice::Dice;
use crate::group::{
    Cluster, Driver, FailureCause, Flavor, Group, GroupStatus, Member, MemberProblem, MemberState,
    Quota, QuotaUsage, ServiceReading,
};
use crate::{Failure, Reason};

pub const NAMES: [&str; 2] = ["a", "b"];
/// What a Machine without a server is called, beside its index, in the management cluster.
const FIRST_MACHINE_NAME: u32 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MachinePhase {
    Ordered,
    Building,
    /// Its server is active, and it has no Node yet. Only under Cluster API.
    Booting,
    Active,
    /// Heat got no server for it.
    Failed,
    /// Its server is in `ERROR`, under Cluster API.
    Broken,
    /// Cluster API is deleting it, and has not come to its server yet.
    Draining,
    Deleting,
}

/// What becomes of a Machine's server, for as long as the faults last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Sound,
    /// It stays in `BUILD` for minutes.
    Slow,
    NoValidHost,
    /// Nova makes none.
    Refused,
}

/// Of the group of this name.
pub fn position_of(name: &str) -> usize {
    NAMES.iter().position(|known| *known == name).unwrap()
}

impl Fate {
    pub fn roll(dice: &mut Dice) -> Self {
        use Fate::*;
        dice.pick(&[
            Sound,
            Sound,
            Sound,
            Sound,
            Sound,
            Slow,
            NoValidHost,
            Refused,
        ])
    }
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
    pub fate: Fate,
    pub has_provider_id: bool,
    pub made_at: u64,
    /// Before the history began, for the machines that it starts with.
    pub launched_at: Option<i64>,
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
    /// A Cluster API driver will collide with another writer over it, and give up.
    pub collides: bool,
}

/// What the controller had read when it made a call.
#[derive(Clone, Debug)]
pub struct Basis {
    pub rival: RivalCalls,
    /// How many of the rival's calls the driver had started.
    pub rival_starts: usize,
    /// The named members that were still waiting for their server.
    pub unbuilt: Vec<u32>,
    /// The group as it was read.
    pub machines: Vec<Machine>,
    /// Whether plimsoll had a way to know which Nodes were ready.
    pub could_read_nodes: bool,
    pub node_count: u32,
    /// The servers that the call may take, and that were drained for it.
    pub meant: Vec<u32>,
    /// A replacement sent it, and not the autoscaler or an operator.
    pub is_for_repair: bool,
}

/// A node group, as it really is.
#[derive(Clone, Debug)]
pub struct Pool {
    pub node_count: u32,
    /// `max_node_count`, which the API holds each request to.
    pub max: Option<u32>,
    /// The count that the driver works to.
    pub wanted: u32,
    pub status: GroupStatus,
    pub machines: Vec<Machine>,
    pub retired: BTreeSet<u32>,
    pub queued: Option<Call>,
    /// Rises with each update.
    revision: i64,
    pub rival: RivalCalls,
    /// The count of each of the rival's calls that the driver has started.
    pub rival_counts: Vec<u32>,
    pub machines_made: u32,
    /// How many of plimsoll's removals the driver has given up half-way.
    pub half_done: u32,
    pub status_reason: &'static str,
}

/// The rival's calls so far. One that a read could have shown is no excuse for what follows that
/// read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RivalCalls {
    pub arrived: u32,
    /// Started by Heat, having left no trace in the count while they waited.
    pub surfaced: u32,
    /// Calls of plimsoll's that started late, after one of the rival's for the same count had made
    /// them look done.
    pub impersonated: u32,
}

#[derive(Clone, Debug)]
pub struct Cloud {
    pub driver: Driver,
    pub pools: [Pool; 2],
    /// Of servers.
    pub limit: u32,
    /// Whether the quota can be read.
    pub quota_reads: bool,
    /// Whether Nova lists its servers.
    pub nova_reads: bool,
    pub sight: Sight,
    pub now: u64,
    /// Of the last server made.
    pub serial: u32,
}

impl Pool {
    /// Of `count` running machines, whose servers are numbered from `first_server`.
    fn running(count: u32, first_server: u32) -> Self {
        let machines = (0..count).map(|index| Machine {
            server: Some(first_server + index),
            phase: MachinePhase::Active,
            has_provider_id: true,
            launched_at: Some(-100_000),
            ..Machine::ordered(index)
        });

        Self {
            node_count: count,
            max: None,
            wanted: count,
            status: GroupStatus::Complete,
            machines: machines.collect(),
            retired: BTreeSet::new(),
            queued: None,
            revision: 0,
            rival: RivalCalls::default(),
            rival_counts: Vec::new(),
            machines_made: 0,
            half_done: 0,
            status_reason: "",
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

    /// Servers that Heat has been asked for, and that do not exist yet.
    fn owed(&self) -> u32 {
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
            write!(
                out,
                "{:?} {} of {:?}:",
                pool.status, pool.node_count, pool.max
            )?;
            for machine in &pool.machines {
                let server = machine.server.map_or(-1, i64::from);
                write!(out, " {}/{server}={:?}", machine.index, machine.phase)?;
                for (holds, sign) in [(machine.is_marked, "!"), (machine.is_flaky, "?")] {
                    out.write_str(if holds { sign } else { "" })?;
                }
            }
            write!(out, " | ")?;
        }
        Ok(())
    }
}

impl Cloud {
    pub fn new(driver: Driver, sight: Sight, dice: &mut Dice) -> Self {
        let mut first = Pool::running(1 + dice.below(4), 0);
        let mut second = Pool::running(1 + dice.below(4), first.node_count);
        if driver != Driver::Heat {
            for machine in first.machines.iter_mut().chain(&mut second.machines) {
                machine.index += 11_000 * dice.below(2);
            }
        }
        let servers = first.node_count + second.node_count;

        Self {
            driver,
            pools: [first, second],
            limit: servers + dice.below(5),
            quota_reads: true,
            nova_reads: true,
            sight,
            now: 0,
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
        match machine.server {
            _ if self.driver == Driver::Heat => Some(machine.index),
            None if self.sight.has_management => Some(FIRST_MACHINE_NAME + machine.index),
            server => server,
        }
    }

    fn is_named(&self, machine: &Machine, names: &[u32]) -> bool {
        self.name_of(machine)
            .is_some_and(|name| names.contains(&name))
    }

    /// Whether a call made on this read orders servers that it shows no room for.
    pub fn exceeds_known_quota(&self, group: usize, count: u32, names: &[u32]) -> bool {
        if self.driver != Driver::Heat {
            return self.exceeds_quota_of_machines(group, count);
        }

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

    /// Cluster API asks for servers until it has as many as its count.
    fn exceeds_quota_of_machines(&self, group: usize, count: u32) -> bool {
        let with_server = |pool: &Pool| {
            let is_seen_leaving =
                |it: &Machine| it.phase == MachinePhase::Draining && self.sight.has_management;
            let staying = pool.staying().filter(|it| !is_seen_leaving(it));
            staying.filter(|it| it.server.is_some()).count() as u32
        };
        let owed = |pool: &Pool| pool.node_count.saturating_sub(with_server(pool));

        let pool = &self.pools[group];
        let new_servers = count.saturating_sub(with_server(pool) + owed(pool));
        let owed: u32 = self.pools.iter().map(owed).sum();
        let room = self.limit.saturating_sub(self.servers() + owed);
        new_servers > if self.quota_reads { room } else { 0 }
    }

    /// For a call made on this read.
    pub fn basis(&self, group: usize, names: &[u32], meant: Vec<u32>) -> Basis {
        let pool = &self.pools[group];
        let unbuilt = pool.machines.iter().filter(|machine| {
            machine.phase == MachinePhase::Ordered && self.is_named(machine, names)
        });

        Basis {
            rival: pool.rival,
            rival_starts: pool.rival_counts.len(),
            unbuilt: unbuilt.map(|machine| machine.index).collect(),
            machines: pool.machines.clone(),
            node_count: pool.node_count,
            meant,
            is_for_repair: false,
            could_read_nodes: self.sight.has_kubeconfig,
        }
    }

    /// Magnum stores the count at once. Of two calls that Heat has not started, either may be lost.
    pub fn accept(&mut self, mut call: Call, now: u64, dice: &mut Dice) {
        let is_heat = self.driver == Driver::Heat;
        let pool = &mut self.pools[call.group];
        pool.rival.arrived += u32::from(call.basis.is_none());
        pool.node_count = call.count;
        pool.status = GroupStatus::Updating;
        pool.status_reason = "";

        let queued_seconds = match is_heat {
            true => dice.below(4) * 5,
            false => u32::from(call.collides) * 5,
        };
        call.due = now + u64::from(queued_seconds);
        if !is_heat || pool.queued.is_none() || dice.one_in(2) {
            pool.queued = Some(call);
        }
    }

    /// The driver takes up a call. Gives the machines that it deletes, as they were.
    pub fn start(&mut self, call: &Call) -> Vec<Machine> {
        let is_heat = self.driver == Driver::Heat;
        let pool = &mut self.pools[call.group];
        let size = pool.staying().count() as u32;
        let was_hidden = size == pool.node_count || (is_heat && size == call.count);
        pool.rival.surfaced += u32::from(call.basis.is_none() && was_hidden);
        pool.revision += 1;

        let before = pool.machines.clone();
        match self.driver {
            Driver::Heat => heat(pool, call),
            driver => cluster_api::resize(pool, driver, call, self.now),
        }

        let mut killed = Vec::new();
        for (was, is) in before.iter().zip(&pool.machines) {
            let is_leaving = matches!(is.phase, MachinePhase::Draining | MachinePhase::Deleting);
            if was.phase != is.phase && is_leaving {
                killed.push(*was);
            }
        }
        killed
    }

    /// One tick of building and deleting. Until it is calm, each piece of work may be put off.
    pub fn work(&mut self, is_calm: bool, dice: &mut Dice) {
        if self.driver != Driver::Heat {
            return self.work_on_machines(is_calm, dice);
        }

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
                        machine.phase = MachinePhase::Building;
                    }
                    MachinePhase::Ordered => machine.phase = MachinePhase::Failed,
                    MachinePhase::Building => machine.phase = MachinePhase::Active,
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

        let is_heat = self.driver == Driver::Heat;
        let is_unread = !is_heat && !self.nova_reads;
        let members = pool.machines.iter().filter_map(|machine| match is_heat {
            true => Some(machine.as_stack_member(self.nova_reads)),
            false => self.machine_as_member(machine).filter(|_| !is_unread),
        });
        let mut group = Group {
            name: name.to_owned(),
            driver: self.driver,
            node_count: pool.node_count,
            max: pool.max,
            stored_max: pool.max,
            status: pool.status.clone(),
            status_reason: pool.status_reason.to_owned(),
            revision: Timestamp::from_second(pool.revision).ok(),
            members: members.collect(),
            unread: is_unread.then(|| Failure::new(Reason::ServerError, "")),
            nodes: self.sight.nodes(),
            has_exact_members: self.sight.has_management,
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
    pub fn ordered(index: u32) -> Self {
        Self {
            index,
            server: None,
            phase: MachinePhase::Ordered,
            is_marked: false,
            is_flaky: false,
            fate: Fate::Sound,
            has_provider_id: false,
            made_at: 0,
            launched_at: None,
        }
    }

    /// Under Cluster API. A Machine keeps its own name when it gets a server.
    pub fn is_called(&self, names: &[u32]) -> bool {
        names.contains(&(FIRST_MACHINE_NAME + self.index))
            || self.server.is_some_and(|server| names.contains(&server))
    }

    fn as_stack_member(&self, nova_reads: bool) -> Member {
        let state = match self.phase {
            MachinePhase::Active if !nova_reads => MemberState::Unknown,
            MachinePhase::Active if self.is_flaky => MemberState::Degraded,
            MachinePhase::Active => MemberState::Running,
            MachinePhase::Failed => MemberState::Failed,
            MachinePhase::Deleting => MemberState::Deleting,
            _ => MemberState::Creating,
        };
        let problem = (state == MemberState::Failed).then(|| MemberProblem {
            cause: FailureCause::QuotaExceeded,
            message: String::new(),
            vacant: true,
        });

        Member {
            id: self.index.to_string(),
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
