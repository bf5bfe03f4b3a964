//! The rival's part in a history, and the fence that plimsoll may put up against it.

use super::cloud::{Call, NAMES, position_of};
use super::history::{History, MOST_TICKS_LATE, RuleCheck, TICK};
use crate::group::{Driver, FenceStep, GroupStatus};

/// A write of `max_node_count`, on its way to Magnum's conductor.
pub struct MaxWrite {
    group: usize,
    max: Option<u32>,
    due: u64,
}

impl History<'_> {
    /// Somebody with the `openstack` client, who may name a member.
    pub fn rival_writes(&mut self, group: usize) {
        let pool = &self.cloud.pools[group];
        let count = (pool.node_count + self.dice.below(5)).saturating_sub(2);
        let victim = pool.staying().nth(self.dice.index_below(12));
        if pool.max.is_some_and(|max| count > max) {
            return;
        }

        let ticks_late = match self.setup.is_contest && self.side_dice.one_in(2) {
            true => self.side_dice.below(MOST_TICKS_LATE + 1),
            false => 0,
        };
        let server = victim.and_then(|machine| machine.server);
        let name = victim.and_then(|machine| self.cloud.name_of(machine));
        self.doomed.extend(server);

        self.wire.push(Call {
            group,
            count,
            names: Vec::from_iter(name),
            due: self.now + u64::from(ticks_late) * TICK,
            basis: None,
            collides: false,
        });
    }

    /// No read can tell a call of the rival's from ours for the same count. So ours may have looked
    /// done while it was still on its way, and the next one may have been sent too early. Behind
    /// the fence that is no excuse.
    pub fn note_impersonation(&mut self, started: &Call) {
        if self.cloud.driver != Driver::Heat || self.setup.has_fence {
            return;
        }

        let pool = &mut self.cloud.pools[started.group];
        match &started.basis {
            None => pool.rival_counts.push(started.count),
            Some(basis) => {
                let since_read = &pool.rival_counts[basis.rival_starts..];
                pool.rival.impersonated += u32::from(since_read.contains(&started.count));
            }
        }
    }

    /// Whether the API takes the write. The conductor may then be late with it, or lose it.
    pub fn write_max(&mut self, name: &str, max: Option<u32>) -> bool {
        let group = position_of(name);
        if max.is_some_and(|max| max < self.cloud.pools[group].node_count) {
            return false;
        }

        let dice = &mut self.side_dice;
        let is_late = !self.is_calm && dice.one_in(2);
        let ticks_late = if is_late {
            dice.below(MOST_TICKS_LATE + 1)
        } else {
            0
        };
        if self.is_calm || !dice.one_in(8) {
            let due = self.now + u64::from(ticks_late) * TICK;
            self.max_writes.push(MaxWrite { group, max, due });
        }
        true
    }

    pub fn deliver_max_writes(&mut self) {
        for write in self
            .max_writes
            .extract_if(.., |write| write.due <= self.now)
        {
            let pool = &mut self.cloud.pools[write.group];
            pool.max = write.max;
            pool.status = GroupStatus::Updating;
        }
    }

    /// One turn of lifting a group's fence, as a command does at its end. `true` once it is lifted.
    pub fn lift_fence(&mut self, group: usize) -> bool {
        let now = self.time();
        let mut cluster = self.cloud.read();
        self.record.inform(&mut cluster, &self.policy, now);

        let step = self
            .record
            .lift_fence(&cluster, &cluster.groups[group], now);
        if let FenceStep::Move(max) = step {
            self.write_max(NAMES[group], max);
        }
        step == FenceStep::Done
    }

    /// Whatever crashed on the way, `group unfence` must bring back each owner's maximum.
    pub fn unfence(&mut self, owners: [Option<u32>; 2]) -> RuleCheck {
        for _ in 0..40 {
            self.now += TICK;
            self.deliver_max_writes();
            if (0..NAMES.len())
                .filter(|group| self.lift_fence(*group))
                .count()
                == NAMES.len()
            {
                break;
            }
        }

        let found = [0, 1].map(|group| self.cloud.pools[group].max);
        match found == owners && self.max_writes.is_empty() {
            true => Ok(()),
            false => Err(format!("the maximums are {found:?}, and were {owners:?}")),
        }
    }
}
