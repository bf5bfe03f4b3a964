//! A resize that was recorded and then sent, and what has become of it. Magnum answers 202 to
//! everything, keeps showing the old status, and sometimes loses the request: only the members
//! tell.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::check::check_resize;
use super::record::is_zero;
use super::{
    Cluster, Driver, Group, GroupStatus, Headroom, Member, MemberProblem, MemberState, NodeReading,
    Resize, Route, seconds_between,
};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// A request that has had no effect for this long is taken never to have one.
const FLIGHT_SECONDS: u64 = 30;
/// How far a read may lag behind one that came before it.
const LAG_SECONDS: u64 = 30;
/// By then a write has arrived and every read shows it, or it never will.
pub(super) const SHOW_SECONDS: u64 = FLIGHT_SECONDS + LAG_SECONDS;
/// Until a second copy has arrived, Heat has started on it, and every read shows that. It builds
/// failed members again.
pub(super) const ECHO_SECONDS: u64 = FLIGHT_SECONDS + 15 + LAG_SECONDS;
const REPEAT_SECONDS: u64 = 15;
/// Once Magnum has stored the count, the request has at least reached it.
const REPEAT_STORED_SECONDS: u64 = 30;
const MAX_SENDS: u32 = 3;
/// An older request is no longer what anybody wants.
const REPEAT_WITHIN_SECONDS: u64 = 600;
/// Heat queues an update behind the one that is running, which on bare metal is slow.
const QUEUED_SECONDS: u64 = 2 * 3600;
/// A cluster that still says `CREATE_COMPLETE` has usually not started.
const CREATED_SECONDS: u64 = 10;
/// What Magnum reports when a Cluster API driver has collided with another writer, and given up.
const COLLISIONS: [&str; 3] = [
    // magnum-cluster-api writes the whole Cluster back, whose status Cluster API keeps changing.
    "the object has been modified",
    // Its lock on the cluster, in the words of the library `sherlock`.
    "while trying to acquiring lock",
    // capi-helm has no lock, and Helm refuses a second upgrade.
    "another operation (install/upgrade/rollback) is in progress",
];

/// A request to Magnum that was stored, and so may have been sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ResizeIntent {
    pub group: String,
    pub resize: Resize,
    before: GroupBefore,
    sent_at: Timestamp,
    sends: u32,
    /// The group has been seen updating since.
    started: bool,
    /// When the members first showed it.
    seen_at: Option<Timestamp>,
    ended: bool,
    /// When the autoscaler asked for it, if it is a removal that the driver may leave half done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ordered_at: Option<Timestamp>,
}

/// The group when the request was planned, to tell its effects from what was there already.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct GroupBefore {
    node_count: u32,
    size: u32,
    /// Of the members that stay.
    failed_members: u32,
    /// Likewise.
    #[serde(default, skip_serializing_if = "is_zero")]
    live_members: u32,
    failed: bool,
    updating: bool,
    revision: Option<Timestamp>,
}

/// What one read says of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum IntentProgress {
    /// With what it waits for.
    Waiting(String),
    /// It seems lost, and it is still safe: record that, and send it again.
    Repeat,
    Done,
    Failed(Failure),
}

/// Why Magnum did not accept a request.
pub struct SendFailure {
    pub cause: Failure,
    /// Magnum's HTTP status, if it answered.
    pub status: Option<u16>,
    /// The request may have taken effect all the same.
    pub may_have_acted: bool,
    /// The same request may succeed later.
    pub is_transient: bool,
}

impl SendFailure {
    /// "cannot `action` `group`: cause".
    pub fn cannot(&self, action: &str, group: &str) -> Failure {
        Failure::cannot(self.cause.reason.clone(), action, group, &self.cause)
    }
}

impl ResizeIntent {
    pub(super) fn new(group: &Group, resize: Resize, now: Timestamp) -> Self {
        let before = GroupBefore {
            node_count: group.node_count,
            size: group.size(),
            failed_members: failed_among_kept(group, &resize),
            live_members: live_among_kept(group, &resize),
            failed: group.status.is_failed(),
            updating: group.status == GroupStatus::Updating,
            revision: group.revision,
        };

        Self {
            group: group.name.clone(),
            resize,
            before,
            sent_at: now,
            sends: 1,
            started: false,
            seen_at: None,
            ended: false,
            ordered_at: None,
        }
    }

    /// Judges the request by a fresh read, and remembers what that showed.
    pub fn advance(&mut self, cluster: &Cluster, now: Timestamp) -> IntentProgress {
        let progress = match cluster.group(&self.group) {
            Some(group) => self.judge(cluster, group, now),
            None => self.failure(Reason::GroupDeleted, "the group no longer exists"),
        };
        self.ended |= matches!(progress, IntentProgress::Done | IntentProgress::Failed(_));
        progress
    }

    /// As `advance`, once a writer that shares the record has sent a later request. The count may
    /// be that one's by now, so this one is judged by the members that it was to add and remove.
    pub fn advance_behind_later_request(
        &mut self,
        cluster: &Cluster,
        now: Timestamp,
    ) -> IntentProgress {
        let group = cluster.group(&self.group);
        let moved_on = group.filter(|it| self.can_tell_from(it) && !self.is_shown_by(it));

        match moved_on.and_then(|group| self.own_effect(group)) {
            Some(progress) => progress,
            None => self.advance(cluster, now),
        }
    }

    /// It is about to be sent again.
    pub fn repeated(&mut self, now: Timestamp) {
        self.sent_at = now;
        self.sends += 1;
    }

    /// Whether the two are copies of one request, however far each has followed it.
    pub(super) fn is_copy_of(&self, other: &Self) -> bool {
        self.group == other.group && self.resize == other.resize && self.before == other.before
    }

    pub(super) fn sent_at(&self) -> Timestamp {
        self.sent_at
    }

    pub fn give_up(&mut self) {
        self.ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub(super) fn was_repeated(&self) -> bool {
        self.sends > 1
    }

    /// Still expected, and not yet shown by the members.
    pub(super) fn is_pending(&self) -> bool {
        self.seen_at.is_none() && !self.ended
    }

    /// Whether a different request must wait.
    pub(super) fn holds(&self, cluster: &Cluster, now: Timestamp) -> bool {
        let Some(seen_at) = self.seen_at else {
            return !self.is_spent(now) && Safeguard::OneRequestAtATime.is_on();
        };
        let group = cluster.group(&self.group);

        let read_is_older = seconds_between(seen_at, now) <= LAG_SECONDS
            && group.is_some_and(|group| !self.is_shown_by(group));
        if read_is_older && Safeguard::DistrustOlderRead.is_on() {
            return true;
        }

        // Even one that was sent once may have been doubled on its way, and be queued behind
        // itself.
        let may_echo = self.was_repeated() || group.is_some_and(may_rebuild_members);
        may_echo && self.is_recent(now) && Safeguard::OutwaitRepeats.is_on()
    }

    /// The members have not shown it, and it was sent so lately that they still may.
    pub(super) fn may_yet_land(&self, now: Timestamp) -> bool {
        self.is_pending() && self.is_recent(now)
    }

    /// It may not have arrived even if the members show it, as a rival may have asked for the same.
    pub(super) fn may_be_in_transit(&self, now: Timestamp) -> bool {
        seconds_between(self.sent_at, now) <= FLIGHT_SECONDS
    }

    /// A copy may be in transit that the members have not shown, even if the request has ended.
    pub(super) fn has_stray_copy(&self, now: Timestamp) -> bool {
        (self.seen_at.is_none() || self.was_repeated()) && self.may_be_in_transit(now)
    }

    fn is_recent(&self, now: Timestamp) -> bool {
        seconds_between(self.sent_at, now) <= ECHO_SECONDS
    }

    /// It has ended, and can no longer hold anything.
    pub(super) fn is_spent(&self, now: Timestamp) -> bool {
        let may_echo = self.is_recent(now) && (self.was_repeated() || self.seen_at.is_some());
        let may_still_show = seconds_between(self.sent_at, now) <= SHOW_SECONDS;
        let reads_may_lag = self
            .seen_at
            .is_some_and(|seen_at| seconds_between(seen_at, now) <= LAG_SECONDS);

        self.ended && !may_echo && !may_still_show && !reads_may_lag
    }

    /// Whether the read is whole, and no older than the one on which the request was planned.
    fn can_tell_from(&self, group: &Group) -> bool {
        // After 4, 5 and then 4, an old read has the right count too.
        let is_older =
            group.revision < self.before.revision && Safeguard::IgnoreOlderRevision.is_on();
        !is_older && group.unread.is_none()
    }

    /// Whether the members are as the request would leave them, finished or not.
    fn is_shown_by(&self, group: &Group) -> bool {
        if !self.can_tell_from(group) {
            return false;
        }

        let size = match group.driver {
            Driver::Heat => group.listed(),
            Driver::ClusterApi | Driver::CapiHelm => group.size(),
        };
        let has_the_count = size == self.resize.count && group.node_count == size;
        // A bare count may take one failed member for another. `finish` checks who went.
        let keeps_a_victim = self.resize.route != Route::Count
            && group.staying().any(|member| self.resize.names(member));
        let looks_as_before = self.before.size == size
            && self.before.node_count == size
            && self.resize.remove.is_empty();

        has_the_count && !keeps_a_victim && (self.started || !looks_as_before)
    }

    fn judge(&mut self, cluster: &Cluster, group: &Group, now: Timestamp) -> IntentProgress {
        self.started |= group.status == GroupStatus::Updating;
        let is_shown = self.is_shown_by(group);
        if is_shown {
            self.seen_at.get_or_insert(now);
        }

        // Magnum shows the new count while the driver works, and puts the old one back if it fails.
        let is_undone = !is_shown && !self.ended && group.node_count == self.before.node_count;
        let is_lost = is_undone && has_collided(group);
        if is_lost {
            self.seen_at = None;
        }

        let age = seconds_between(self.sent_at, now);
        match (&group.status, &group.unread, self.seen_at) {
            (GroupStatus::Unknown(status), ..) => self.failure(
                Reason::UnknownStatus,
                format!("Magnum reports the status {status}"),
            ),
            (GroupStatus::Closed(status), ..) if !status.ends_with("_IN_PROGRESS") => self.failure(
                Reason::ResizeFailed,
                format!("the cluster is {status} {}", group.status_reason).trim_end(),
            ),
            (_, _, None) if age > QUEUED_SECONDS => {
                self.failure(Reason::RequestLost, "the members never showed it")
            }
            (_, Some(unread), _) => IntentProgress::Waiting(unread.message.clone()),
            (GroupStatus::Missing | GroupStatus::Closed(_), ..) => {
                IntentProgress::Waiting(format!("the cluster is {}", group.status.describe()))
            }
            _ if is_lost => self.pursue(cluster, group, age),
            _ if self.has_failed(group) => self.failure(Reason::ResizeFailed, causes(group)),
            _ if is_shown => self.finish(group, age),
            (_, _, Some(seen_at)) if seconds_between(seen_at, now) > LAG_SECONDS => {
                self.overtaken(group)
            }
            (_, _, Some(_)) => {
                IntentProgress::Waiting("the members no longer show the request".into())
            }
            (_, _, None) => self.pursue(cluster, group, age),
        }
    }

    /// A failure left over from the operation before is not ours.
    fn has_failed(&self, group: &Group) -> bool {
        let is_new_status = self.started || !self.before.failed;
        if group.status.is_failed() && is_new_status {
            return true;
        }

        // Cluster API retries for ever, and never says that an update failed.
        let is_over = group.status.is_quiet() || group.driver != Driver::Heat;
        let has_new_failures = failed_among_kept(group, &self.resize) > self.before.failed_members;
        let is_unmet = group.overdue > 0 && self.resize.count > self.before.size;
        (has_new_failures || is_unmet)
            && is_over
            && self.seen_at.is_some()
            && !self.shrinks_machines(group)
    }

    /// Under Cluster API a removal is done whatever becomes of the orders that it leaves standing.
    fn shrinks_machines(&self, group: &Group) -> bool {
        group.driver != Driver::Heat && self.resize.count < self.before.size
    }

    /// The members show the request. It is done when they and Magnum have come to rest.
    fn finish(&self, group: &Group, age: u64) -> IntentProgress {
        if self.took_a_live_member(group) {
            let cause = "Cluster API deleted a running member, and kept one that never joined";
            return self.failure(Reason::ResizeFailed, cause);
        }

        let creating = match self.shrinks_machines(group) {
            true => 0,
            false => group.unlisted + group.count_in(MemberState::Creating),
        };
        let deleting = group.count_in(MemberState::Deleting);

        match group.status {
            GroupStatus::Failed | GroupStatus::CreateFailed if age > REPEAT_STORED_SECONDS => {
                self.failure(Reason::ResizeFailed, causes(group))
            }
            _ if creating + deleting > 0 => {
                IntentProgress::Waiting(format!("{creating} to create, {deleting} to delete"))
            }
            GroupStatus::Complete => IntentProgress::Done,
            GroupStatus::Created if self.started || age >= CREATED_SECONDS => IntentProgress::Done,
            _ => IntentProgress::Waiting(format!(
                "the members match, and Magnum still says {}",
                group.status.describe()
            )),
        }
    }

    /// How far its own additions and removals have got, whatever the count. `None` if the members
    /// do not show them.
    fn own_effect(&self, group: &Group) -> Option<IntentProgress> {
        let Self { resize, before, .. } = self;
        let adds_members = resize.count + resize.remove.len() as u32 > before.size;
        let has_shrunk_since = group.size() < resize.count;

        let keeps_a_victim = group.staying().any(|member| resize.names(member));
        let took_another = self.took_a_live_member(group);
        // Taking back an order changes no member, so a later count leaves no trace of it.
        let may_be_lost = !adds_members && resize.remove.is_empty() && self.seen_at.is_none();
        if keeps_a_victim || took_another || may_be_lost || (adds_members && has_shrunk_since) {
            return None;
        }

        let wanted = resize.count.saturating_sub(before.failed_members);
        let missing = match adds_members {
            true => wanted.saturating_sub(group.count(Member::is_alive)),
            false => 0,
        };
        let coming = group.unlisted + group.count_in(MemberState::Creating);
        let deleting = group.count(|member| resize.names(member));

        Some(if missing > coming.saturating_sub(group.overdue) {
            self.failure(Reason::ResizeFailed, causes(group))
        } else if missing + deleting > 0 {
            IntentProgress::Waiting(format!("{missing} to create, {deleting} to delete"))
        } else {
            IntentProgress::Done
        })
    }

    /// Whether a bare count has gone wrong.
    fn took_a_live_member(&self, group: &Group) -> bool {
        self.resize.route == Route::Count
            && group.nodes != NodeReading::Failed
            && live_among_kept(group, &self.resize) < self.before.live_members
    }

    /// The members have not shown the request yet.
    fn pursue(&self, cluster: &Cluster, group: &Group, age: u64) -> IntentProgress {
        let Self { resize, before, .. } = self;
        if ![resize.count, before.node_count, before.size].contains(&group.node_count) {
            return self.overtaken(group);
        }

        let is_stored = group.node_count == resize.count;
        let patience = if is_stored {
            REPEAT_STORED_SECONDS
        } else {
            REPEAT_SECONDS
        };
        if group.status == GroupStatus::Updating || age < patience {
            return IntentProgress::Waiting("the members do not show the request yet".into());
        }

        if self.sends >= MAX_SENDS || age > REPEAT_WITHIN_SECONDS {
            return self.failure(Reason::RequestLost, no_effect(group));
        }
        self.repeat_if_safe(cluster, group)
    }

    /// The request seems lost. It was planned on an older read, so it is checked against this one.
    fn repeat_if_safe(&self, cluster: &Cluster, group: &Group) -> IntentProgress {
        if !Safeguard::RecheckBeforeRepeat.is_on() {
            return IntentProgress::Repeat;
        }

        if group.size() != self.before.size {
            return self.overtaken(group);
        }
        let depends_on_health = self.shrinks_machines(group) && self.resize.route != Route::Marks;
        if depends_on_health && group.nodes == NodeReading::Failed {
            return IntentProgress::Waiting("the Nodes could not be read".into());
        }
        if let Err(objection) = check_resize(cluster, group, &self.resize) {
            return IntentProgress::Failed(objection);
        }

        let headroom = Headroom::of(cluster, group);
        let room = if headroom.unread.is_empty() {
            headroom.known_room()
        } else {
            0
        };
        if self.resize.new_servers(group) > room {
            return self.failure(Reason::RequestLost, "it was lost, and no longer fits");
        }
        IntentProgress::Repeat
    }

    fn overtaken(&self, group: &Group) -> IntentProgress {
        if self.kept_a_victim_at_the_count(group) {
            let cause = "the count fell, but Cluster API deleted another member than the one \
                         named; a delete mark may have been left on that one";
            return self.failure(Reason::ChangedByOther, cause);
        }

        let cause = format!(
            "someone else has changed it (node_count {}, {} members)",
            group.node_count,
            group.listed()
        );
        self.failure(Reason::ChangedByOther, cause)
    }

    fn kept_a_victim_at_the_count(&self, group: &Group) -> bool {
        self.shrinks_machines(group)
            && group.size() == self.resize.count
            && group.staying().any(|member| self.resize.names(member))
    }

    fn failure(&self, reason: Reason, cause: impl std::fmt::Display) -> IntentProgress {
        IntentProgress::Failed(Failure::cannot(
            reason,
            "resize",
            format_args!("{} to {}", self.group, self.resize.count),
            cause,
        ))
    }
}

fn failed_among_kept(group: &Group, resize: &Resize) -> u32 {
    group.count(|member| member.state == MemberState::Failed && !resize.names(member))
}

fn live_among_kept(group: &Group, resize: &Resize) -> u32 {
    group.count(|member| member.is_alive() && !resize.may_take(member))
}

/// Whether the last update failed for no fault of the request, so that the same one may succeed.
fn has_collided(group: &Group) -> bool {
    let is_collision = |words: &&str| group.status_reason.contains(words);
    group.driver != Driver::Heat
        && group.status == GroupStatus::Failed
        && COLLISIONS.iter().any(is_collision)
}

/// What is known of a request that changed nothing.
fn no_effect(group: &Group) -> String {
    let mut text = "Magnum accepted it, but the members never changed".to_owned();
    if has_collided(group) {
        text += &format!("; {}", group.status_reason);
    } else if group.driver == Driver::CapiHelm {
        text += CAPI_HELM_DEFAULTS;
    }
    text
}

const CAPI_HELM_DEFAULTS: &str = "; the cloud's [capi_helm_cluster_labels] may turn on \
                                  auto_scaling_enabled, which no API shows";

/// Whether an update could give a failed member a server after all. Behind a fence a rival is
/// expected, and the update that has just failed may be one of its own for the same count.
pub(super) fn may_rebuild_members(group: &Group) -> bool {
    let may_be_updating = group.status == GroupStatus::Updating || group.fenced_at.is_some();
    may_be_updating && group.members.iter().any(Member::was_never_built)
}

/// Every cause once, with the members that it hit. Magnum's own reason names at most one.
fn causes(group: &Group) -> String {
    let mut problems: Vec<(&MemberProblem, Vec<&str>)> = Vec::new();
    for member in &group.members {
        let Some(problem) = member.problem.as_ref().filter(|_| !member.is_alive()) else {
            continue;
        };
        match problems
            .iter_mut()
            .find(|(first, _)| first.cause == problem.cause)
        {
            Some((_, ids)) => ids.push(&member.id),
            None => problems.push((problem, vec![&member.id])),
        }
    }

    let mut text = String::new();
    for (problem, ids) in problems {
        text += &format!("member {}: {}; ", ids.join(", "), problem.message);
    }
    if group.overdue > 0 {
        text += &format!("{} got no server in 10 minutes; ", group.overdue);
    }
    text += &format!(
        "the group is {} {}",
        group.status.describe(),
        group.status_reason
    );

    text.truncate(text.trim_end().len());
    if group.overdue > 0 && group.driver == Driver::CapiHelm {
        text += CAPI_HELM_DEFAULTS;
    }
    text
}
