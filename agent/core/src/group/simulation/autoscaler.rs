//! The autoscaler's part in a history. It calls the controller with names that may be long out of
//! date.

use super::cloud::NAMES;
use super::history::{History, RuleCheck};
use crate::group::provider_id::instance_id;
use crate::group::{Cluster, MemberState, ProviderIdCache};
use crate::{Failure, Reason};

impl History<'_> {
    pub fn increase(&mut self, group: usize, nodes: u32) {
        let Some(cluster) = self.offered() else {
            return;
        };
        let now = self.time();

        let answer = self
            .record
            .increase(&cluster, &cluster.groups[group], nodes, now);
        self.say_answer(&answer);
    }

    /// An error ends the autoscaler's loop, and so does a target that stays as it was.
    pub fn decrease(&mut self, position: usize, nodes: u32) -> RuleCheck {
        let Some(cluster) = self.offered() else {
            return Ok(());
        };
        let group = &cluster.groups[position];
        let now = self.time();
        let target = self.record.offer(&cluster, group, now).target_size;
        let delivered = group.size() - group.undelivered();

        let answer = self.record.decrease(&cluster, group, nodes, now);
        self.say_answer(&answer);

        let cluster = self.offered().unwrap();
        let after = self.record.offer(&cluster, &cluster.groups[position], now);
        if target >= delivered + nodes && (answer.is_err() || after.target_size >= target) {
            return Err(format!("the target stays at {target}: {answer:?}"));
        }
        Ok(())
    }

    /// What each of its loops does with the instances that have an error.
    pub fn delete_failed_instances(&mut self) {
        let now = self.time();
        for position in 0..NAMES.len() {
            let Some(cluster) = self.offered() else {
                return;
            };
            let group = &cluster.groups[position];

            let mut instances = group.instances(&ProviderIdCache::default());
            instances.retain(|instance| instance.problem.is_some());
            let nodes: Vec<_> = instances.iter().map(|it| ("", it.id.as_str())).collect();
            if !nodes.is_empty() {
                let answer = self.record.delete(&cluster, group, &nodes, now);
                self.say_answer(&answer);
            }
        }
    }

    /// Deletes one of the last three instances that it has learnt of, which it may have deleted
    /// before.
    pub fn delete(&mut self) -> RuleCheck {
        self.learn_an_instance();
        let pick = self
            .known_ids
            .len()
            .saturating_sub(1 + self.dice.index_below(3));
        let Some((group, id)) = self.known_ids.get(pick).cloned() else {
            return Ok(());
        };
        let Some(cluster) = self.offered() else {
            return Ok(());
        };

        let group = &cluster.groups[group];
        let now = self.time();
        let offer = self.record.offer(&cluster, group, now);
        let answer = self.record.delete(&cluster, group, &[("", &id)], now);
        self.say_answer(&answer);

        // By now it would have evicted the node's pods.
        if let Err(refusal) = answer {
            let is_running = matches!(group.find(&id), Ok(Some(member)) if member.is_alive());
            let is_the_driver_s = matches!(
                refusal.reason,
                Reason::RemovalUnsupported | Reason::MemberMarked
            );
            if is_running && is_the_driver_s && offer.target_size > offer.min_size {
                return Err(format!("a removal was offered, and refused: {refusal}"));
            }
            return Ok(());
        }

        // A member may have got its server since the autoscaler learnt its name.
        let last_part = id.rsplit('/').next().unwrap();
        let server = if id.starts_with("openstack") {
            Some(last_part)
        } else {
            group
                .member(last_part)
                .and_then(|member| member.server_id.as_deref())
        };
        self.doomed
            .extend(server.map(|server| server.parse::<u32>().unwrap()));
        Ok(())
    }

    /// It favours the failed ones.
    fn learn_an_instance(&mut self) {
        let Some(cluster) = &self.last_read else {
            return;
        };
        let position = self.dice.index_below(NAMES.len());
        let group = &cluster.groups[position];

        let failed = group
            .members
            .iter()
            .find(|member| member.state == MemberState::Failed);
        let failed = failed.filter(|_| self.dice.one_in(2));
        let any = group.members.get(self.dice.index_below(6));
        if let Some(member) = failed.or(any) {
            self.known_ids.push((position, instance_id(group, member)));
        }
    }

    /// The cluster that calls are checked against. `None` while no controller has read it.
    fn offered(&self) -> Option<Cluster> {
        Some(self.record.foresee(self.last_read.clone()?))
    }

    fn say_answer(&mut self, answer: &Result<(), Failure>) {
        let last_order = self.record.orders.back().cloned();
        self.say(|| format!("the autoscaler calls: {answer:?}, {last_order:?}"));
    }
}
