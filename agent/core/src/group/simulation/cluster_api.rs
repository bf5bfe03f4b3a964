//! A model of the two Cluster API drivers and of the controllers behind them, and of what plimsoll
//! can see of their Machines. The rules are those that `machine.rs` and `removal.rs` link to.

use super::cloud::{Call, Cloud, Fate, Machine, MachinePhase, Pool};
use crate::dice::Dice;
use crate::group::{
    Driver, GroupStatus, Launch, Member, MemberNode, MemberState, NodeReading, Server,
};

/// From `ACTIVE` to the provider ID, at most.
const PROVIDER_ID_SECONDS: u64 = 20;
/// From `ACTIVE` to a ready Node, at least. It is longer than an old read and a late request.
const JOIN_SECONDS: u64 = 60;
/// The health check replaces a Machine that has had no Node for this long.
const STARTUP_SECONDS: u64 = 20 * 60;
/// The driver fails so, after it has set its marks, when Cluster API writes the same object.
const COLLISION: &str = "the object has been modified";

/// What plimsoll has been given to look with.
#[derive(Clone, Copy, Debug)]
pub struct Sight {
    pub has_kubeconfig: bool,
    pub has_management: bool,
    /// Nova says when each server was launched.
    pub has_launch_times: bool,
    /// The Nodes can be read just now.
    pub nodes_read: bool,
}

impl Sight {
    pub fn roll(driver: Driver, dice: &mut Dice) -> Self {
        let has_machines = driver != Driver::Heat;
        Self {
            has_kubeconfig: has_machines && !dice.one_in(3),
            has_management: has_machines && dice.one_in(4),
            has_launch_times: !dice.one_in(4),
            nodes_read: true,
        }
    }

    pub fn nodes(self) -> NodeReading {
        match (self.has_kubeconfig, self.nodes_read) {
            (false, _) => NodeReading::Unasked,
            (true, true) => NodeReading::Read,
            (true, false) => NodeReading::Failed,
        }
    }
}

impl Machine {
    fn is_leaving(&self) -> bool {
        matches!(self.phase, MachinePhase::Draining | MachinePhase::Deleting)
    }

    /// The lowest goes first when the count falls. The index stands for the random name.
    fn deletion_rank(&self) -> (bool, bool, bool, u32) {
        let is_healthy = self.phase == MachinePhase::Active && !self.is_flaky;
        (!self.is_leaving(), !self.is_marked, is_healthy, self.index)
    }

    /// Cluster API drains a Machine that has a Node, and meanwhile Nova shows nothing of it.
    pub fn begin_deletion(&mut self) {
        self.phase = match self.phase {
            MachinePhase::Active | MachinePhase::Draining => MachinePhase::Draining,
            _ => MachinePhase::Deleting,
        };
    }
}

/// The driver takes up a call, and the MachineSet follows its count.
pub fn resize(pool: &mut Pool, driver: Driver, call: &Call, now: u64) {
    let takes_names = driver == Driver::ClusterApi && !call.names.is_empty();
    let is_half_done = takes_names && !mark(pool, &call.names);
    if is_half_done || call.collides {
        pool.node_count = pool.wanted;
        pool.status = GroupStatus::Failed;
        pool.status_reason = if is_half_done { "" } else { COLLISION };
        pool.half_done += u32::from(is_half_done && call.basis.is_some());
        return;
    }

    pool.wanted = call.count;
    let mut order: Vec<_> = (0..pool.machines.len()).collect();
    order.sort_by_key(|position| pool.machines[*position].deletion_rank());

    let surplus = pool.machines.len().saturating_sub(call.count as usize);
    for position in &order[..surplus] {
        pool.machines[*position].begin_deletion();
    }
    pool.make_machines(now);
}

/// Walks the Machines by name, and gives up at the first without a provider ID. The marks that it
/// has set by then stay.
fn mark(pool: &mut Pool, servers: &[u32]) -> bool {
    let without_id = pool.machines.iter().filter(|it| !it.has_provider_id);
    let stop = without_id.map(|machine| machine.index).min();

    for machine in &mut pool.machines {
        let is_reached = stop.is_none_or(|stop| machine.index < stop);
        machine.is_marked |= is_reached && machine.server.is_some_and(|it| servers.contains(&it));
    }
    stop.is_none()
}

impl Pool {
    /// A Machine that is being deleted still counts, so its successor comes only when it has gone.
    fn make_machines(&mut self, now: u64) {
        while self.machines.len() < self.wanted as usize {
            self.machines_made += 1;

            // Scattered, so that a new name sorts anywhere among the old ones.
            let index = 1000 + self.machines_made * 7919 % 9973;
            self.machines.push(Machine {
                made_at: now,
                ..Machine::ordered(index)
            });
        }
    }
}

impl Cloud {
    /// One tick of the controllers, of Nova and of the kubelets.
    pub fn work_on_machines(&mut self, is_calm: bool, dice: &mut Dice) {
        let now = self.now;
        let mut room = self.limit.saturating_sub(self.servers());

        for pool in &mut self.pools {
            for mut machine in std::mem::take(&mut pool.machines) {
                if machine.phase == MachinePhase::Deleting && (is_calm || dice.one_in(2)) {
                    continue;
                }

                let may_boot = room > 0 && (is_calm || machine.fate != Fate::Refused);
                if machine.phase == MachinePhase::Ordered && may_boot && dice.one_in(2) {
                    machine.fate = if is_calm {
                        Fate::Sound
                    } else {
                        Fate::roll(dice)
                    };
                    if machine.fate != Fate::Refused {
                        room -= 1;
                        self.serial += 1;
                        machine.server = Some(self.serial);
                        machine.phase = MachinePhase::Building;
                    }
                } else {
                    advance(&mut machine, now, is_calm, dice);
                }
                pool.machines.push(machine);
            }
            pool.make_machines(now);

            // The group is complete as soon as it has enough Machines, whatever their state.
            let has_enough = pool.machines.len() == pool.wanted as usize && pool.queued.is_none();
            if pool.status == GroupStatus::Updating && has_enough && (is_calm || dice.one_in(2)) {
                pool.status = GroupStatus::Complete;
            }
        }
    }

    /// The member that a reading makes of a Machine, if it sees one.
    pub fn machine_as_member(&self, machine: &Machine) -> Option<Member> {
        let mut member = match machine.server {
            Some(id) => Member::of_server(&self.server_of(machine, id)),
            None => Member {
                id: self.name_of(machine)?.to_string(),
                state: MemberState::Creating,
                ..Member::default()
            },
        };

        let has_node = matches!(machine.phase, MachinePhase::Active | MachinePhase::Draining);
        if has_node && self.sight.nodes() == NodeReading::Read {
            member.attach(MemberNode {
                name: member.name.clone(),
                is_ready: !machine.is_flaky,
                ..MemberNode::default()
            });
        }

        if self.sight.has_management {
            member.machine.may_be_marked = machine.is_marked;
            if machine.is_leaving() {
                member.state = MemberState::Deleting;
            }
        }
        Some(member)
    }

    fn server_of(&self, machine: &Machine, id: u32) -> Server {
        let (status, fault) = match (machine.launched_at, machine.phase) {
            (Some(_), _) => ("ACTIVE", ""),
            (None, MachinePhase::Broken) => ("ERROR", "No valid host was found"),
            (None, _) => ("BUILD", ""),
        };
        let launch = match machine.launched_at {
            _ if !self.sight.has_launch_times => Launch::Unknown,
            Some(then) => Launch::SecondsAgo((self.now as i64 - then) as u32),
            None => Launch::Never,
        };

        Server {
            id: id.to_string(),
            name: id.to_string(),
            status: status.to_owned(),
            is_deleting: machine.phase == MachinePhase::Deleting,
            fault: fault.to_owned(),
            launch,
        }
    }
}

fn advance(machine: &mut Machine, now: u64, is_calm: bool, dice: &mut Dice) {
    let age = machine.launched_at.map_or(0, |then| now as i64 - then) as u64;
    let is_put_off = !is_calm && dice.one_in(2);

    match (machine.phase, machine.fate) {
        (MachinePhase::Booting, _) if age >= JOIN_SECONDS && !is_put_off => {
            machine.has_provider_id = true;
            machine.phase = MachinePhase::Active;
        }
        (MachinePhase::Booting, _) => {
            machine.has_provider_id |= age >= PROVIDER_ID_SECONDS || dice.one_in(3)
        }
        _ if is_put_off => {}
        (MachinePhase::Building, Fate::Slow) if !is_calm && !dice.one_in(15) => {}
        (MachinePhase::Building, Fate::NoValidHost) => machine.phase = MachinePhase::Broken,
        (MachinePhase::Building, _) => {
            machine.launched_at = Some(now as i64);
            machine.phase = MachinePhase::Booting;
        }
        (MachinePhase::Broken, _) if now - machine.made_at >= STARTUP_SECONDS => {
            machine.begin_deletion()
        }
        (MachinePhase::Draining, _) => machine.phase = MachinePhase::Deleting,
        _ => {}
    }
}
