//! What the controller does unasked: it notices other writers, lets old orders expire, removes
//! members that have no machine, clears stale marks, and keeps Magnum's maximum at what fits or
//! at the count. Faulty members come last.

use super::controller::ControllerStep;
use super::plan::{ResizeRequest, plan_resize};
use super::{
    ControllerAction, ControllerPolicy, Driver, FenceStep, Group, Headroom, Member, MemberState,
    is_due, seconds_between,
};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// By then the autoscaler has given up on it, and may be using the node again.
const ORDER_SECONDS: u64 = 15 * 60;
/// Lets the autoscaler see the failure, and remove the member itself.
const REPAIR_AFTER_SECONDS: u64 = 30;
const REPAIR_EVERY_SECONDS: u64 = 5 * 60;
const BOUND_EVERY_SECONDS: u64 = 20;
/// Between warnings that `manage_max` has no effect.
const IGNORED_EVERY_SECONDS: u64 = 60 * 60;

impl ControllerStep<'_> {
    /// Brings the notes on each group up to date, and forgets the groups that are gone.
    pub(super) fn watch_groups(&mut self) {
        let cluster = self.cluster;
        self.record
            .groups
            .retain(|name, _| cluster.group(name).is_some());

        for group in cluster.readable_groups() {
            self.watch_group(group);
        }
    }

    fn watch_group(&mut self, group: &Group) {
        let notes = self.record.notes_of(&group.name);
        notes.broken_since = is_broken(group).then(|| notes.broken_since.unwrap_or(self.now));
        notes.remember_template(group);
        let earlier_count = notes.node_count.replace(group.node_count);
        self.record.review_write_offs(group);

        let is_ours = self
            .record
            .intent
            .as_ref()
            .is_some_and(|intent| intent.group == group.name);
        if let Some(before) = earlier_count
            && before != group.node_count
            && !is_ours
        {
            let message = format!(
                "someone else resized {} from {before} to {}",
                group.name, group.node_count
            );
            self.say(group, Reason::ChangedByOther, message);
            self.record.repairs.forget_spares(&group.name);
        }
    }

    /// Drops the orders that have waited too long, or whose group is gone.
    pub(super) fn drop_old_orders(&mut self) {
        for order in std::mem::take(&mut self.record.orders) {
            let Some(group) = self.cluster.group(&order.group) else {
                continue;
            };

            if seconds_between(order.placed_at, self.now) > ORDER_SECONDS {
                let cause = "it could not be sent for 15 minutes";
                self.warn(
                    group,
                    Failure::cannot(Reason::OrderExpired, "change", &group.name, cause),
                );
            } else {
                self.record.orders.push_back(order);
            }
        }
    }

    /// The first thing that is due, of the most urgent kind.
    pub(super) fn upkeep(&mut self, policy: &ControllerPolicy) -> Option<ControllerAction> {
        let groups = &self.cluster.groups;
        let repair = groups.iter().find_map(|it| self.repair(it, policy));
        repair
            .or_else(|| groups.iter().find_map(|it| self.clear_marks(it)))
            .or_else(|| groups.iter().find_map(|it| self.tend_fence(it, policy)))
            .or_else(|| groups.iter().find_map(|it| self.bound(it, policy)))
            .or_else(|| self.replace_faulty(policy))
    }

    fn clear_marks(&mut self, group: &Group) -> Option<ControllerAction> {
        let is_ours = !group.autoscaled && !group.is_left_out;
        if !is_ours || !group.has_exact_members || group.unsettled().is_some() {
            return None;
        }

        let notes = self.record.groups.get_mut(&group.name)?;
        let may_try = is_due(notes.repaired_at, REPAIR_EVERY_SECONDS, self.now);
        if !may_try || !notes.machines.are_marks_stale(group, self.now) {
            return None;
        }
        notes.repaired_at = Some(self.now);

        let names: Vec<_> = group.marked().map(|member| member.name.as_str()).collect();
        let message = format!(
            "{}: clearing the delete mark of {}",
            group.name,
            names.join(", ")
        );
        self.say(group, Reason::MarksCleared, message);
        Some(ControllerAction::ClearMarks {
            group: group.name.clone(),
        })
    }

    /// Keeps the group's fence at its count, or lifts one that the configuration no longer wants.
    fn tend_fence(&mut self, group: &Group, policy: &ControllerPolicy) -> Option<ControllerAction> {
        let has_orders = self.record.orders.iter().any(|it| it.group == group.name);
        if has_orders || group.unread.is_some() || group.unsettled().is_some() {
            return None;
        }

        let step = if policy.fence && !group.autoscaled && !group.is_left_out {
            self.record.keep_fence(self.cluster, group, self.now)
        } else if self.record.has_loose_fence(&group.name) {
            // A command is using it.
            FenceStep::Done
        } else {
            self.record.lift_fence(self.cluster, group, self.now)
        };

        match step {
            FenceStep::Move(max) => Some(self.move_fence(group, max)),
            FenceStep::Done | FenceStep::Wait(_) => None,
        }
    }

    /// Resizes a broken group to the members that have a machine. With repairs on, servers that
    /// were deleted behind Heat's back are ordered again if they fit.
    fn repair(&mut self, group: &Group, policy: &ControllerPolicy) -> Option<ControllerAction> {
        if !is_broken(group) || !Safeguard::Repair.is_on() {
            return None;
        }

        let notes = self.record.groups.get(&group.name)?;
        let has_lasted = seconds_between(notes.broken_since?, self.now) >= REPAIR_AFTER_SECONDS;
        if !has_lasted || !is_due(notes.repaired_at, REPAIR_EVERY_SECONDS, self.now) {
            return None;
        }

        let sound = if Safeguard::RepairOnlyVacant.is_on() {
            group.true_size()
        } else {
            group.count_in(MemberState::Running)
        };
        let plan_for = |size: u32| {
            let request = ResizeRequest {
                to: Some(size.max(self.cluster.floor(group))),
                ..ResizeRequest::default()
            };
            plan_resize(self.cluster, group, &request)
        };

        let mut restored = self.servers_to_restore(group, &policy.repair);
        let mut plan = plan_for(sound + restored);
        let shortage = plan.resize.clone().err().filter(|_| restored > 0);
        if shortage.is_some() {
            (restored, plan) = (0, plan_for(sound));
        }

        match self.fence_step(group, &plan, policy.fence) {
            FenceStep::Done => {}
            FenceStep::Move(max) => return Some(self.move_fence(group, max)),
            FenceStep::Wait(_) => return None,
        }

        if let Some(shortage) = shortage {
            self.warn(group, shortage);
        }
        self.note_restored(restored);
        self.record.notes_of(&group.name).repaired_at = Some(self.now);
        self.send_or_warn(group, plan.resize, Reason::RepairSent)
    }

    /// Keeps the maximum of a group that has `manage_max` at the lesser of that and what fits.
    fn bound(&mut self, group: &Group, policy: &ControllerPolicy) -> Option<ControllerAction> {
        let configured = policy.nodegroups.get(&group.name)?.manage_max?.get();
        if let Some(why) = group.maximum_is_ignored() {
            let notes = self.record.notes_of(&group.name);
            if is_due(notes.bounded_at, IGNORED_EVERY_SECONDS, self.now) {
                notes.bounded_at = Some(self.now);
                self.warn(group, Failure::new(Reason::MaximumIgnored, why));
            }
            return None;
        }

        let headroom = Headroom::of(self.cluster, group);
        let allowed = headroom
            .allowed(group)
            .unwrap_or(configured)
            .min(configured);

        // Magnum refuses a maximum below the count or the minimum, and reads 0 as none.
        let lowest = group.node_count.max(group.size()).max(group.min).max(1);
        let max = allowed.max(lowest);

        let is_idle = self
            .cluster
            .groups
            .iter()
            .all(|any| any.status.is_complete());
        if group.max == Some(max) || !headroom.unread.is_empty() || !is_idle {
            return None;
        }

        let notes = self.record.groups.get_mut(&group.name)?;
        if !is_due(notes.bounded_at, BOUND_EVERY_SECONDS, self.now) {
            return None;
        }
        notes.bounded_at = Some(self.now);

        let message = format!(
            "{}: max_node_count {max} (allowed {allowed}, present {})",
            group.name,
            group.size()
        );
        self.say(group, Reason::MaximumSet, message);
        Some(ControllerAction::SetMax {
            group: group.name.clone(),
            max,
        })
    }
}

/// It is at rest with members that have no machine, or with an update that failed half-way.
fn is_broken(group: &Group) -> bool {
    // Cluster API mends its own groups.
    let is_ours_to_mend = group.driver == Driver::Heat && !group.autoscaled && !group.is_left_out;
    if !is_ours_to_mend || group.unread.is_some() || !group.status.is_quiet() {
        return false;
    }

    let is_unfinished =
        group.node_count != group.listed() || group.count_in(MemberState::Deleting) > 0;
    group.members.iter().any(Member::is_vacant) || (group.status.is_failed() && is_unfinished)
}
