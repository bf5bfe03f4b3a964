//! The autoscaler's part in a history. It calls the controller with names that may be long out of
//! date.

use super::cloud::NAMES;
use super::history::History;
use crate::Failure;
use crate::group::provider_id::instance_id;
use crate::group::{Cluster, MemberState};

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

    pub fn decrease(&mut self, group: usize, nodes: u32) {
        let Some(cluster) = self.offered() else {
            return;
        };
        let now = self.time();

        let answer = self
            .record
            .decrease(&cluster, &cluster.groups[group], nodes, now);
        self.say_answer(&answer);
    }

    /// Deletes one of the last three instances that it has learnt of, which it may have deleted
    /// before.
    pub fn delete(&mut self) {
        self.learn_an_instance();
        let pick = self
            .known_ids
            .len()
            .saturating_sub(1 + self.dice.index_below(3));
        let Some((group, id)) = self.known_ids.get(pick).cloned() else {
            return;
        };
        let Some(cluster) = self.offered() else {
            return;
        };

        let group = &cluster.groups[group];
        let now = self.time();
        let answer = self.record.delete(&cluster, group, &[("", &id)], now);
        self.say_answer(&answer);
        if answer.is_err() {
            return;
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
