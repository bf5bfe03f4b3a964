//! A history with repairs on. To the cloud's faults it adds true, false and flapping faults of
//! nodes, dead nodes, partitions and a controller that is down. What the controller then does to a
//! node is judged by what was really so, and not by what it had noted.

use std::num::NonZeroU32;

use super::cloud::{Cloud, NAMES, position_of};
use super::history::{CALM_TICK, History, RuleCheck, TICK};
use super::nodes::{NEVER, Node, Nodes, Trouble};
use crate::group::{Cluster, ControllerAction, Cordon, NodeMark, NodeReading, Resize};

const FAULT_SECONDS: u64 = 30;
const SILENCE_SECONDS: u64 = 3 * FAULT_SECONDS;
const MAX_FAULTY: usize = 2;
/// A member and the first that was added for it may both recover.
const MOST_SPARES: u32 = 2;
const FAULTY_TICKS: u32 = 60;
/// Longer than a replacement whose every request runs out of patience.
const MOST_CALM_TICKS: u32 = 2000;
const MOST_DAYS: u32 = 8;

/// What a history with repairs has beside the cloud.
#[derive(Debug, Default)]
pub struct Repairs {
    nodes: Nodes,
    has_autoscaler: bool,
    controller_down_until: u64,
    /// The servers that had joined when the replacement in hand began.
    old_servers: Option<Vec<u32>>,
    /// When the controller last saw many nodes fail together.
    outage_seen_at: u64,
    /// The machines that were removed as old members, each with its server.
    replaced_machines: Vec<(u32, u32)>,
    /// The servers that repairs have added to the doomed, and the serial of their last request.
    judged: Vec<u32>,
    judged_serial: u64,
    /// Every machine that a repair has removed.
    condemned: Vec<u32>,
    acted_at: u64,
}

impl Repairs {
    pub fn is_controller_down(&self, now: u64) -> bool {
        now < self.controller_down_until
    }

    fn is_old(&self, node: &Node) -> bool {
        let old = self.old_servers.as_ref();
        old.is_none_or(|old| old.contains(&node.server))
    }

    fn is_left_alone(&self, node: &Node) -> bool {
        node.cordon == Cordon::ByOther || self.nodes.in_rollout == Some(node.server)
    }

    /// Whether many of the members that the read shows have something wrong.
    fn many_ail(&self, cluster: &Cluster, now: u64) -> bool {
        let members = || cluster.groups.iter().flat_map(|group| group.staying());
        let counts = |node: &&Node| {
            let has_reported = node.silence.is_some() || node.joined_at < now;
            let name = node.server.to_string();
            node.is_ailing()
                && has_reported
                && self.is_old(node)
                && !self.is_left_alone(node)
                && members().any(|it| it.name == name && it.is_alive())
        };
        self.nodes.all.iter().filter(counts).count() > MAX_FAULTY
    }

    fn has_lasted(&self, trouble: Option<Trouble>, seconds: u64, now: u64) -> bool {
        trouble.is_some_and(|it| now - it.since.max(self.outage_seen_at) >= seconds)
    }

    /// For a member that was just added, that of its machine under an earlier server counts.
    fn has_lasting_trouble(&self, node: &Node, now: u64) -> bool {
        (!self.is_old(node) && self.condemned.contains(&node.machine))
            || self.has_lasted(node.fault, FAULT_SECONDS, now)
            || self.has_lasted(node.silence, SILENCE_SECONDS, now)
    }
}

impl History<'_> {
    pub fn run_with_repairs(&mut self) -> RuleCheck {
        let mut repairs = Repairs {
            has_autoscaler: self.dice.one_in(3),
            ..Repairs::default()
        };
        repairs.nodes.is_bad_batch = self.dice.one_in(12);
        repairs.nodes.follow(&mut self.cloud, &mut self.dice);
        let sizes = self.cloud.pools.each_ref().map(|pool| pool.node_count);

        self.repairs = Some(repairs);
        self.cloud.sight.has_kubeconfig = true;
        self.policy.fence = self.dice.one_in(8);
        self.policy.repair.enabled = true;
        self.policy.repair.remove_first = self.dice.one_in(5);
        self.policy.repair.after_seconds = NonZeroU32::new(FAULT_SECONDS as u32);

        for _ in 0..FAULTY_TICKS {
            self.disturb_machines_and_reads();
            self.disturb_nodes()?;
            self.tick(TICK)?;
        }

        self.is_calm = true;
        self.cloud.quota_reads = true;
        self.cloud.nova_reads = true;
        self.cloud.sight.nodes_read = true;
        self.repairs_mut().nodes.in_rollout = None;
        self.come_to_rest()?;
        self.check_what_is_left(sizes)
    }

    fn repairs_mut(&mut self) -> &mut Repairs {
        self.repairs.as_mut().unwrap()
    }

    fn disturb_nodes(&mut self) -> RuleCheck {
        let (now, dice) = (self.now, &mut self.dice);
        let repairs = self.repairs.as_mut().unwrap();
        let Nodes {
            all,
            broken,
            in_rollout,
            ..
        } = &mut repairs.nodes;
        if all.is_empty() {
            return Ok(());
        }

        let seconds = u64::from(5 + dice.below(200));
        let position = dice.index_below(all.len());
        let node = &mut all[position];
        match dice.below(if now < 60 { 30 } else { 150 }) {
            0..=2 if node.fault.is_none() => {
                (node.fault, node.is_flapping) = (Trouble::begun(now, NEVER), false);
                broken.push(node.machine);
            }
            3 | 4 if node.fault.is_none() => {
                (node.fault, node.is_flapping) = (Trouble::begun(now, seconds), dice.one_in(3))
            }
            5 if node.silence.is_none() => {
                node.silence = Trouble::begun(now, dice.pick(&[seconds, NEVER]))
            }
            6 => node.has_lost_redundancy = true,
            7 if matches!(node.cordon, Cordon::Nobody | Cordon::CalledOff) => {
                node.cordon = Cordon::ByOther
            }
            7 | 8 if node.cordon == Cordon::ForRepair => node.cordon = Cordon::Lifted,
            9 => *in_rollout = in_rollout.is_none().then_some(node.server),
            // A partition, or a wrong signal, from which the nodes come back one by one.
            10 if dice.one_in(2) => {
                let is_partition = dice.one_in(2);
                for node in all {
                    let trouble = Trouble::begun(now, seconds + u64::from(dice.below(25)));
                    match is_partition {
                        true => node.silence = node.silence.or(trouble),
                        false => node.fault = node.fault.or(trouble),
                    }
                }
            }
            11 if dice.one_in(2) => repairs.controller_down_until = now + seconds,
            12 => self.cloud.limit = (self.cloud.limit + dice.below(5)).saturating_sub(2),
            13..=15 if repairs.has_autoscaler => {
                let group = dice.index_below(NAMES.len());
                self.increase(group, 1)
            }
            16..=18 if repairs.has_autoscaler => self.delete()?,
            _ => {}
        }
        Ok(())
    }

    /// Goes on until nothing has been done for a while, and then again on the next day for as long
    /// as that allows more.
    fn come_to_rest(&mut self) -> RuleCheck {
        for day in 0..MOST_DAYS {
            let began = self.now;
            let mut ticks = 0;
            while !self.is_at_rest(began) {
                self.tick(CALM_TICK)?;
                ticks += 1;
                if ticks > MOST_CALM_TICKS {
                    return Err("a repair does not end".into());
                }
            }

            let repairs = self.repairs_mut();
            let any_ails = repairs.nodes.all.iter().any(Node::is_ailing);
            if !any_ails || (day > 0 && repairs.acted_at < began) {
                return Ok(());
            }
            self.now += 24 * 3600;
        }
        Err("it replaces members day after day".into())
    }

    fn is_at_rest(&self, began: u64) -> bool {
        let repairs = self.repairs.as_ref().unwrap();
        let mut last_change = began
            .max(repairs.acted_at)
            .max(repairs.controller_down_until);
        for node in &repairs.nodes.all {
            let troubles = [node.fault, node.silence.filter(|_| !node.is_off)];
            let ends = troubles.into_iter().flatten().map(|it| it.until);
            last_change = ends
                .filter(|it| *it != NEVER)
                .fold(last_change.max(node.joined_at), u64::max);
        }

        let is_busy = self.record.repairs.is_replacing() || self.record.intent.is_some();
        !is_busy && self.now > last_change + SILENCE_SECONDS + CALM_TICK
    }

    fn check_what_is_left(&mut self, sizes: [u32; 2]) -> RuleCheck {
        let repairs = self.repairs.as_ref().unwrap();
        let mut cluster = self.cloud.read();
        repairs.nodes.show(&mut cluster, &self.cloud, self.now);
        self.record.inform(&mut cluster, &self.policy, self.time());

        for (position, group) in cluster.groups.iter().enumerate() {
            let nodes = repairs.nodes.all.iter().filter(|it| it.group == position);
            let sound = nodes.clone().filter(|it| !it.is_ailing()).count() as u32;
            if !repairs.has_autoscaler && sound > sizes[position] + MOST_SPARES {
                return Err(format!("{} has grown to {sound} sound members", group.name));
            }

            for node in nodes {
                let name = node.server.to_string();
                let member = group.members.iter().find(|it| it.name == name).unwrap();
                let is_told = self.record.repair_status(group, member).is_some()
                    || self.record.repair_halt().is_some();
                if node.is_ailing() && member.is_alive() && !repairs.is_left_alone(node) && !is_told
                {
                    return Err(format!("nothing is said of {node:?}"));
                }
                let is_kept_out = node.cordon == Cordon::ForRepair && !member.machine.may_be_marked;
                if !node.is_ailing() && is_kept_out && member.is_alive() {
                    return Err(format!("a sound node stays cordoned: {node:?}"));
                }
            }
        }
        Ok(())
    }

    /// Lets the Nodes follow the cloud, after a tick of its work.
    pub fn follow_nodes(&mut self) {
        if let Some(repairs) = &mut self.repairs {
            repairs.nodes.follow(&mut self.cloud, &mut self.dice);
        }
    }

    /// Adds the Nodes to what the controller has read.
    pub fn add_nodes(&mut self, cluster: &mut Cluster, seen: &Cloud) {
        if let Some(repairs) = &self.repairs {
            repairs.nodes.show(cluster, seen, self.now);
        }
    }

    /// Notes what a step saw and began, once its record is stored.
    pub fn note_step(&mut self, cluster: &Cluster) {
        let Some(repairs) = &mut self.repairs else {
            return;
        };

        let mut groups = cluster.groups.iter();
        let sees_all = groups.all(|it| it.nodes == NodeReading::Read && it.unread.is_none());
        if sees_all && repairs.many_ail(cluster, self.now) {
            repairs.outage_seen_at = self.now;
        }

        let joined = || {
            let members = cluster.groups.iter().flat_map(|group| &group.members);
            members
                .filter_map(|it| it.server_id.as_ref()?.parse().ok())
                .collect()
        };
        let earlier = repairs.old_servers.take();
        let is_replacing = self.record.repairs.is_replacing();
        repairs.old_servers = is_replacing.then(|| earlier.unwrap_or_else(joined));
    }

    /// Judges an action before it is taken, and takes those that are for a Node or a server.
    pub fn act_on_nodes(&mut self, action: &ControllerAction) -> RuleCheck {
        let (now, time) = (self.now, self.time());
        let Some(repairs) = &mut self.repairs else {
            return Ok(());
        };
        repairs.acted_at = now;
        let is_lost = !self.is_calm && self.dice.one_in(6);

        match action {
            ControllerAction::MarkNode { node, mark, .. } => {
                let node = repairs.nodes.named(node).unwrap();
                match mark {
                    NodeMark::OutOfService if !node.is_off => {
                        return Err(format!("a running node lost its volumes: {node:?}"));
                    }
                    _ if is_lost => {}
                    NodeMark::OutOfService => node.is_out_of_service = true,
                    NodeMark::Cordoned => node.cordon = Cordon::ForRepair,
                    NodeMark::CalledOff => node.cordon = Cordon::CalledOff,
                    NodeMark::Cleared => node.cordon = Cordon::Nobody,
                }
            }
            ControllerAction::StopServer { server_id, .. } => {
                let node = repairs.nodes.named(server_id).unwrap().clone();
                let is_dead = repairs.has_lasted(node.silence, FAULT_SECONDS, now);
                if !is_dead || !repairs.has_lasting_trouble(&node, now) {
                    return Err(format!("a live node was switched off: {node:?}"));
                }
                repairs.nodes.named(server_id).unwrap().is_off |= !is_lost;
            }
            ControllerAction::Drain { nodes, .. } => {
                if repairs.nodes.in_rollout.is_some_and(|out| {
                    let mut members = self
                        .last_read
                        .iter()
                        .flat_map(|it| &it.groups)
                        .flat_map(|it| it.staying());
                    members.any(|it| it.node.is_some() && it.name == out.to_string())
                }) {
                    return Err("a node was drained beside a rollout's".into());
                }

                for name in nodes {
                    let node = repairs.nodes.named(name).unwrap();
                    node.has_pods &= is_lost;
                    if node.cordon != Cordon::ByOther {
                        node.cordon = Cordon::ForRepair;
                    }
                }
                let obstacles = Vec::from_iter(is_lost.then(String::new));
                self.record.repair_drained(&obstacles, time);
            }
            ControllerAction::Resize { group, resize } => self.judge_removal(group, resize)?,
            _ => {}
        }
        Ok(())
    }

    fn judge_removal(&mut self, group: &str, resize: &Resize) -> RuleCheck {
        let now = self.now;
        let repairs = self.repairs.as_mut().unwrap();
        let is_repeat = repairs.judged_serial == self.record.serial;
        repairs.judged_serial = self.record.serial;
        let victims = resize.remove.iter().chain(&resize.at_risk);
        let servers = victims.filter_map(|it| it.server_id.as_ref());

        for server in servers.map(|id| id.parse().unwrap()) {
            let times_in = |list: &[u32]| list.iter().filter(|it| **it == server).count();
            let is_the_autoscaler_s = times_in(&self.doomed) > times_in(&repairs.judged);
            if is_repeat || is_the_autoscaler_s {
                continue;
            }
            self.doomed.push(server);
            repairs.judged.push(server);
            let Some(node) = repairs.nodes.all.iter().find(|it| it.server == server) else {
                continue;
            };

            let mut others = repairs
                .nodes
                .all
                .iter()
                .filter(|it| it.group == position_of(group));
            let has_successor =
                others.any(|it| it.joined_at > 0 && !it.is_ailing() && it.server != server);
            // A spare that turns out faulty is given back, which replaces nothing.
            let is_replaced = self.record.repairs.old_server() == Some(&server.to_string());
            let is_returned = is_replaced
                && repairs
                    .replaced_machines
                    .iter()
                    .any(|it| it.0 == node.machine && it.1 != server);

            let breach = match () {
                () if !repairs.has_lasting_trouble(node, now) => "without a lasting fault",
                () if repairs.outage_seen_at == now => "while many were faulty",
                () if node.has_local_volume => "with its local volume",
                () if repairs.is_left_alone(node) => "from somebody else's hands",
                () if node.has_pods => "undrained",
                () if node.silence.is_some() && !node.is_out_of_service => "with its volumes held",
                () if is_returned => "for the second time",
                () if node.joined_at == 0 && !has_successor && !self.policy.repair.remove_first => {
                    "before a sound one had come"
                }
                () => {
                    repairs
                        .replaced_machines
                        .extend(is_replaced.then_some((node.machine, server)));
                    repairs.condemned.push(node.machine);
                    self.totals.faulty_removed += 1;
                    self.totals.dead_removed += u64::from(node.is_off);
                    continue;
                }
            };
            return Err(format!("a node went {breach}: {node:?}"));
        }
        Ok(())
    }
}
