//! The fence against a rival writer. Magnum has no compare-and-set, but its API refuses a count
//! above the group's `max_node_count`. While that equals plimsoll's own count, nobody can add a
//! member that plimsoll's request would then delete.
//!
//! The owner's maximum is stored before the first write, and is the one that plans obey.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::check::group_cut_by_a_write_to;
use super::intent::{ECHO_SECONDS, SHOW_SECONDS};
use super::{Cluster, ClusterRecord, Driver, Group, GroupStatus, is_due, seconds_between};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// The controller leaves a fence where it was put for this long, as a command may be about to use it.
const LEAVE_SECONDS: u64 = 5 * 60;
/// Whoever moves a fence for a request has this long to send it, before another may lower it.
const CLAIM_SECONDS: u64 = SHOW_SECONDS + ECHO_SECONDS + 15;

/// One group's fence, from before it is first written until the owner's maximum is back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fence {
    /// The owner's `max_node_count`.
    owners_max: Option<u32>,
    /// The maximum that was in force, which a label may give instead.
    owners_bound: Option<u32>,
    /// What was last asked for. `None` for the owner's again.
    wanted: Option<u32>,
    /// What was asked for before, which a read may still show.
    earlier: Vec<u32>,
    /// `None` if Magnum turned that away.
    asked_at: Option<Timestamp>,
    /// Since when the reads have shown it.
    seen_at: Option<Timestamp>,
    /// Every request that Magnum took under a higher maximum has had time to land.
    is_settled: bool,
    /// A controller keeps it up between its resizes, so a command leaves it standing.
    is_kept: bool,
    /// It was raised for a request that is not sent yet.
    is_claimed: bool,
}

/// What must happen to a fence before its caller can go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FenceStep {
    Done,
    Wait(Failure),
    /// Store the record, and then set `max_node_count` to this.
    Move(Option<u32>),
}

impl Fence {
    /// Of a group whose maximum is still the owner's.
    fn new(group: &Group) -> Self {
        Self {
            owners_max: group.stored_max,
            owners_bound: group.max,
            wanted: None,
            earlier: Vec::new(),
            asked_at: None,
            seen_at: None,
            is_settled: false,
            is_kept: false,
            is_claimed: false,
        }
    }

    /// The `max_node_count` that was last asked for.
    fn target(&self) -> Option<u32> {
        self.wanted.or(self.owners_max)
    }

    fn is_lifted(&self) -> bool {
        self.wanted.is_none() && self.seen_at.is_some()
    }

    /// A second write must not overtake the first.
    fn is_in_flight(&self, now: Timestamp) -> bool {
        self.seen_at.is_none() && !is_due(self.asked_at, SHOW_SECONDS, now)
    }

    /// A command and a controller that share the record would otherwise move it to and fro.
    fn is_claimed_above(&self, needed: u32, now: Timestamp) -> bool {
        self.is_claimed && self.wanted > Some(needed) && !is_due(self.asked_at, CLAIM_SECONDS, now)
    }

    fn has_stood_for(&self, seconds: u64, now: Timestamp) -> bool {
        self.seen_at
            .is_some_and(|seen_at| seconds_between(seen_at, now) >= seconds)
    }

    fn ask(&mut self, wanted: Option<u32>, now: Timestamp) -> FenceStep {
        let stood_at = self.seen_at.and(self.target());
        self.is_settled &= stood_at.is_some_and(|before| wanted.is_none_or(|max| max >= before));

        self.is_kept &= !self.is_lifted();
        if let Some(before) = self.wanted.filter(|it| !self.earlier.contains(it)) {
            self.earlier.push(before);
        }
        self.wanted = wanted;
        self.asked_at = Some(now);
        self.seen_at = None;
        FenceStep::Move(self.target())
    }

    /// Learns from a read, and gives the group its owner's maximum. `false` if the fence is over.
    fn inform(&mut self, group: &mut Group, now: Timestamp) -> bool {
        let stored = group.stored_max;
        if self.has_stood_for(SHOW_SECONDS, now) {
            if self.wanted.is_none() {
                return false;
            }

            // Time alone proves nothing: an old read may have shown the value of a lost write.
            if stored == self.wanted {
                self.earlier.clear();
            }
        }

        let is_ours = stored.is_some_and(|max| self.earlier.contains(&max));
        if stored == self.target() {
            self.seen_at.get_or_insert(now);
        } else if is_ours || stored == self.owners_max {
            self.is_settled &= self.seen_at.take().is_none() || is_ours;
        } else {
            // The owner has set another maximum, which has taken the fence down.
            self.owners_max = stored;
            self.owners_bound = group.max;
            self.seen_at = None;
            self.is_settled = false;
            return self.wanted.is_some();
        }

        // Heat may hold a request in its queue for as long as an earlier one runs.
        let is_at_rest = match group.driver {
            Driver::Heat => group.status.is_quiet(),
            Driver::ClusterApi | Driver::CapiHelm => group.unsettled().is_none(),
        };
        self.is_settled |= is_at_rest && self.has_stood_for(ECHO_SECONDS, now);

        if stored != self.owners_max {
            group.fenced_at = stored;
            if group.max == stored && Safeguard::RecallOwnersMax.is_on() {
                group.max = self.owners_bound;
            }
        }
        true
    }
}

impl ClusterRecord {
    pub(super) fn inform_of_fence(&mut self, group: &mut Group, now: Timestamp) {
        if let Some(notes) = self.groups.get_mut(&group.name)
            && group.unread.is_none()
        {
            notes.fence.take_if(|fence| !fence.inform(group, now));
        }
    }

    fn fence(&self, group: &str) -> Option<&Fence> {
        self.groups.get(group)?.fence.as_ref()
    }

    fn fence_mut(&mut self, group: &str) -> Option<&mut Fence> {
        self.groups.get_mut(group)?.fence.as_mut()
    }

    /// The groups whose `max_node_count` may not be their owner's.
    pub fn fenced_groups(&self) -> Vec<String> {
        let names = self.groups.keys().filter(|name| self.is_fenced(name));
        names.cloned().collect()
    }

    pub(super) fn is_fenced(&self, group: &str) -> bool {
        self.fence(group).is_some_and(|fence| !fence.is_lifted())
    }

    /// Whether the group has a fence that no controller keeps, and so a command is to lift.
    pub fn has_loose_fence(&self, group: &str) -> bool {
        self.is_fenced(group) && self.fence(group).is_some_and(|fence| !fence.is_kept)
    }

    /// Brings the fence to where a resize to `count` is safe from a rival.
    pub(super) fn fence_for(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        count: u32,
        now: Timestamp,
    ) -> FenceStep {
        let fence = self.fence(&group.name);
        if fence.is_some_and(|fence| fence.is_in_flight(now)) {
            return waiting_for_magnum(group);
        }

        // Magnum refuses a maximum below the count, and reads 0 as none.
        let owners_max = fence.map_or(group.stored_max, |fence| fence.owners_max);
        let needed = count.max(group.size()).min(owners_max.unwrap_or(u32::MAX));
        let needed = needed.max(group.node_count).max(1);

        if fence.is_some_and(|fence| fence.is_claimed_above(needed, now)) {
            let message = format!("the fence of {} was raised for another request", group.name);
            return FenceStep::Wait(Failure::new(Reason::Fencing, message));
        }

        let last = self.intent.as_ref().filter(|it| it.group == group.name);
        if last.is_some_and(|it| it.resize.count < needed && it.may_be_in_transit(now)) {
            return may_still_arrive(group);
        }

        let is_unconfirmed = fence.is_some_and(|fence| fence.seen_at.is_none());
        let must_move = is_unconfirmed || group.stored_max != Some(needed);
        if must_move && takes_a_maximum(cluster, group) {
            let notes = self.notes_of(&group.name);
            let fence = notes.fence.get_or_insert_with(|| Fence::new(group));
            fence.is_claimed = needed > group.node_count.max(1);
            return fence.ask(Some(needed), now);
        }

        if group.stored_max.is_some_and(|max| max < count) {
            return cannot_move(group);
        }
        let is_new = fence.is_some_and(|fence| !fence.is_settled && fence.wanted.is_some());
        if is_new && !is_unconfirmed && Safeguard::OutwaitRivalBehindFence.is_on() {
            let message = format!(
                "{} is fenced at {needed}; waiting {ECHO_SECONDS} s for any request that Magnum \
                 took before",
                group.name
            );
            return FenceStep::Wait(Failure::new(Reason::Fencing, message));
        }
        FenceStep::Done
    }

    /// Keeps the fence at the group's count, so that a removal waits for nothing.
    pub(super) fn keep_fence(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        now: Timestamp,
    ) -> FenceStep {
        let asked_at = self.fence(&group.name).and_then(|fence| fence.asked_at);
        let step = match self.is_fenced(&group.name) && !is_due(asked_at, LEAVE_SECONDS, now) {
            true => FenceStep::Done,
            false => self.fence_for(cluster, group, group.node_count, now),
        };

        if let Some(fence) = self.fence_mut(&group.name) {
            fence.is_kept = true;
        }
        step
    }

    /// Gives the group its owner's maximum again, once no request of ours needs the fence.
    pub fn lift_fence(&mut self, cluster: &Cluster, group: &Group, now: Timestamp) -> FenceStep {
        let intent = self.intent.as_ref().filter(|it| it.group == group.name);
        let is_needed = intent.is_some_and(|intent| intent.may_yet_land(now));
        let has_stray_copy = intent.is_some_and(|intent| intent.has_stray_copy(now));
        let Some(fence) = self.fence_mut(&group.name).filter(|it| !it.is_lifted()) else {
            return FenceStep::Done;
        };

        if let Some(failure) = &group.unread {
            return FenceStep::Wait(failure.clone());
        }
        if is_needed {
            return may_still_arrive(group);
        }
        if has_stray_copy {
            let message = format!("keeping the fence of {} for a late request", group.name);
            return FenceStep::Wait(Failure::new(Reason::Fencing, message));
        }
        if fence.is_in_flight(now) {
            return waiting_for_magnum(group);
        }

        if group.stored_max == fence.owners_max {
            fence.ask(None, now);
            fence.seen_at = Some(now);
            return FenceStep::Done;
        }
        match takes_a_maximum(cluster, group) {
            true => fence.ask(None, now),
            false => cannot_move(group),
        }
    }

    /// A request for the group is on its way, so the fence may follow the next one.
    pub(super) fn release_fence_claim(&mut self, group: &str) {
        if let Some(fence) = self.fence_mut(group) {
            fence.is_claimed = false;
        }
    }

    /// Magnum has turned away the last write of the group's maximum, so another need not wait.
    pub fn fence_refused(&mut self, group: &str) {
        if let Some(fence) = self.fence_mut(group) {
            fence.asked_at = None;
        }
    }
}

/// Magnum drops the write in some statuses. The Cluster API drivers apply the group's count with
/// it, which must not be a stale one.
fn takes_a_maximum(cluster: &Cluster, group: &Group) -> bool {
    let is_open = matches!(
        group.status,
        GroupStatus::Created | GroupStatus::Complete | GroupStatus::Updating | GroupStatus::Failed
    );
    let would_cut = group.driver != Driver::Heat && group.node_count < group.listed();

    is_open && !would_cut && group_cut_by_a_write_to(cluster, group).is_none()
}

fn may_still_arrive(group: &Group) -> FenceStep {
    let message = format!("a request for {} may still arrive", group.name);
    FenceStep::Wait(Failure::new(Reason::EarlierResize, message))
}

fn waiting_for_magnum(group: &Group) -> FenceStep {
    let message = format!("waiting for Magnum to show the maximum of {}", group.name);
    FenceStep::Wait(Failure::new(Reason::Fencing, message))
}

fn cannot_move(group: &Group) -> FenceStep {
    let cause = format!(
        "it is {}, or a group's node_count is below its members",
        group.status.describe()
    );
    let failure = Failure::cannot(
        Reason::Fencing,
        "yet set the maximum of",
        &group.name,
        cause,
    );
    FenceStep::Wait(failure)
}
