//! The Nodes of a history with repairs: the machines behind them, what goes wrong with those, and
//! what their agents say. The API server gives no old reads, so these are always as they are now.

use jiff::Timestamp;

use super::cloud::{Cloud, MachinePhase};
use crate::Reason;
use crate::capacity::{Fault, FaultEffect};
use crate::dice::Dice;
use crate::group::{
    Cluster, Cordon, JoinVerdict, LocalVolume, Member, MemberNode, NodeHealth, NodeReading,
};

/// From a Node's first Ready to its agent's first report, at most.
const REPORT_SECONDS: u64 = 5;
pub const NEVER: u64 = u64::MAX;

/// A time in which something is wrong.
#[derive(Clone, Copy, Debug)]
pub struct Trouble {
    pub since: u64,
    pub until: u64,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub server: u32,
    pub group: usize,
    /// The physical machine, which goes back to the pool with the server's end.
    pub machine: u32,
    pub joined_at: u64,
    pub fault: Option<Trouble>,
    /// The fault clears and returns between any two reads.
    pub is_flapping: bool,
    pub has_lost_redundancy: bool,
    pub silence: Option<Trouble>,
    pub is_off: bool,
    pub cordon: Cordon,
    pub is_out_of_service: bool,
    pub has_pods: bool,
    pub has_local_volume: bool,
}

#[derive(Debug, Default)]
pub struct Nodes {
    pub all: Vec<Node>,
    /// The machines that are free, of which the last is the likeliest to be handed out.
    pool: Vec<u32>,
    pub broken: Vec<u32>,
    /// Every machine that the cloud has not used yet is broken.
    pub is_bad_batch: bool,
    /// The server that a rollout has out of service.
    pub in_rollout: Option<u32>,
}

impl Trouble {
    pub fn begun(now: u64, seconds: u64) -> Option<Self> {
        Some(Self {
            since: now,
            until: now.saturating_add(seconds),
        })
    }
}

impl Node {
    pub fn is_ailing(&self) -> bool {
        self.fault.is_some() || self.silence.is_some()
    }

    fn as_read(&self, now: u64, in_rollout: Option<u32>) -> MemberNode {
        let time = |it: Trouble| Timestamp::from_second(it.since as i64).unwrap();
        let has_reported = self.joined_at == 0 || now >= self.joined_at + REPORT_SECONDS;
        let fault = |effect| Fault {
            kind: Reason::DiskFailing,
            part: String::new(),
            message: String::new(),
            effect,
        };

        let mut faults = Vec::new();
        if has_reported {
            faults.extend(self.fault.map(|_| fault(FaultEffect::CannotWork)));
            faults.extend(
                self.has_lost_redundancy
                    .then(|| fault(FaultEffect::LostRedundancy)),
            );
        }

        MemberNode {
            name: self.server.to_string(),
            is_ready: self.silence.is_none(),
            verdict: has_reported.then_some(JoinVerdict::Joined),
            template: None,
            health: NodeHealth {
                faults,
                faulty_since: self.fault.map(time),
                unready_since: self.silence.map(time),
                system_uuid: self.machine.to_string(),
                cordon: self.cordon,
                is_out_of_service: self.is_out_of_service,
                is_in_rollout: in_rollout == Some(self.server),
                is_being_scaled_down: false,
                local_volume: match self.has_local_volume {
                    true => LocalVolume::Named(String::new()),
                    false => LocalVolume::None,
                },
            },
        }
    }
}

impl Nodes {
    pub fn named(&mut self, name: &str) -> Option<&mut Node> {
        let server: u32 = name.parse().ok()?;
        self.all.iter_mut().find(|node| node.server == server)
    }

    /// Gives each new server a machine and a Node, and lets time heal what it heals.
    pub fn follow(&mut self, cloud: &mut Cloud, dice: &mut Dice) {
        let now = cloud.now;
        let machines = || cloud.pools.iter().flat_map(|pool| &pool.machines);
        let is_gone = |node: &mut Node| machines().all(|it| it.server != Some(node.server));
        let freed = self.all.extract_if(.., is_gone);
        self.pool.extend(freed.map(|node| node.machine));

        for node in &mut self.all {
            node.fault.take_if(|it| it.until <= now);
            node.silence.take_if(|it| it.until <= now && !node.is_off);
            if let Some(fault) = node.fault.as_mut().filter(|_| node.is_flapping) {
                fault.since = now;
            }
            node.has_pods |= node.cordon.is_open();
        }

        for (group, pool) in cloud.pools.iter_mut().enumerate() {
            for machine in &mut pool.machines {
                let Some(server) = machine.server else {
                    continue;
                };
                match self.all.iter().find(|node| node.server == server) {
                    Some(node) => machine.is_flaky = node.silence.is_some(),
                    None if machine.phase == MachinePhase::Active => {
                        self.join(server, group, now, dice)
                    }
                    None => {}
                }
            }
        }
    }

    fn join(&mut self, server: u32, group: usize, now: u64, dice: &mut Dice) {
        let machine = self.pool.pop_if(|_| !dice.one_in(3)).unwrap_or(server);
        if machine == server && now > 0 && (self.is_bad_batch || dice.one_in(8)) {
            self.broken.push(machine);
        }

        self.all.push(Node {
            server,
            group,
            machine,
            joined_at: now,
            fault: Trouble::begun(now, NEVER).filter(|_| self.broken.contains(&machine)),
            is_flapping: false,
            has_lost_redundancy: false,
            silence: None,
            is_off: false,
            cordon: Cordon::Nobody,
            is_out_of_service: false,
            has_pods: true,
            has_local_volume: now == 0 && dice.one_in(10),
        });
    }

    /// Joins a read of the cloud with the Nodes.
    pub fn show(&self, cluster: &mut Cluster, cloud: &Cloud, now: u64) {
        for group in &mut cluster.groups {
            if group.nodes != NodeReading::Read {
                continue;
            }
            for member in &mut group.members {
                self.attach(member, cloud, now);
            }
        }
    }

    fn attach(&self, member: &mut Member, cloud: &Cloud, now: u64) {
        let server = member.server_id.as_ref().and_then(|id| id.parse().ok());
        member.node = None;
        if let Some(node) = self.all.iter().find(|node| Some(node.server) == server) {
            member.is_off = node.is_off && cloud.nova_reads;
            member.is_down = member.is_off;
            member.name = node.server.to_string();
            member.attach(node.as_read(now, self.in_rollout));
        }
    }
}
