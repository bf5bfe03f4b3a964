//! A resize that was recorded and then sent, and what has become of it. Magnum answers 202 to
//! everything, keeps showing the old status, and sometimes loses the request: only the members tell.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::headroom::clamp;
use super::safeguard::Safeguard;
use super::{
    Cluster, Driver, Group, Headroom, Member, Resize, State, Status, check, seconds_between,
};
use crate::{Failure, Reason};

/// A request that has had no effect for this long is taken never to have one.
const FLIGHT_SECONDS: u64 = 30;
/// How far a read may lag behind one that came before it.
const LAG_SECONDS: u64 = 30;
/// Until a second copy has arrived, Heat has started on it, and every read shows that. It builds failed members again.
const ECHO_SECONDS: u64 = FLIGHT_SECONDS + 15 + LAG_SECONDS;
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub group: String,
    pub resize: Resize,
    before: Before,
    sent_at: Timestamp,
    sends: u32,
    /// The group has been seen updating since.
    started: bool,
    /// When the members first showed it.
    seen_at: Option<Timestamp>,
    ended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Before {
    node_count: u32,
    size: u32,
    /// Of the members that stay.
    failed_members: u32,
    failed: bool,
    updating: bool,
    revision: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting(String),
    /// It seems lost, and it is still safe: record that, and send it again.
    Repeat,
    Done,
    Failed(Failure),
}

impl Intent {
    pub(super) fn new(group: &Group, resize: Resize, now: Timestamp) -> Self {
        let before = Before {
            node_count: group.node_count,
            size: group.size(),
            failed_members: group
                .count(|member| member.state == State::Failed && !resize.names(member)),
            failed: group.status == Status::Failed,
            updating: group.status == Status::Updating,
            revision: group.revision,
        };
        let group = group.name.clone();
        Self {
            group,
            resize,
            before,
            sent_at: now,
            sends: 1,
            started: false,
            seen_at: None,
            ended: false,
        }
    }

    pub fn advance(&mut self, cluster: &Cluster, now: Timestamp) -> Progress {
        let progress = match cluster.group(&self.group) {
            Some(group) => self.judge(cluster, group, now),
            None => self.failure(Reason::GroupDeleted, "the group no longer exists"),
        };
        self.ended |= matches!(progress, Progress::Done | Progress::Failed(_));
        progress
    }

    pub fn repeated(&mut self, now: Timestamp) {
        (self.sent_at, self.sends) = (now, self.sends + 1);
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
        let read_is_older = seconds_between(seen_at, now) <= LAG_SECONDS
            && cluster
                .group(&self.group)
                .is_some_and(|group| !self.is_shown_by(group));
        // Even one that was sent once may have been doubled on its way, and be queued behind itself.
        let may_rebuild = |group: &Group| {
            let is_unbuilt =
                |member: &Member| member.is_vacant() && member.lost_server_id.is_none();
            group.status == Status::Updating && group.members.iter().any(is_unbuilt)
        };
        let may_echo = self.was_repeated() || cluster.group(&self.group).is_some_and(may_rebuild);
        (may_echo && self.is_recent(now) && Safeguard::OutwaitRepeats.is_on())
            || (read_is_older && Safeguard::DistrustOlderRead.is_on())
    }

    fn is_recent(&self, now: Timestamp) -> bool {
        seconds_between(self.sent_at, now) <= ECHO_SECONDS
    }

    /// It has ended, and can no longer hold anything.
    pub(super) fn is_spent(&self, now: Timestamp) -> bool {
        self.ended
            && !(self.is_recent(now) && (self.was_repeated() || self.seen_at.is_some()))
            && seconds_between(self.sent_at, now) > FLIGHT_SECONDS + LAG_SECONDS
            && self
                .seen_at
                .is_none_or(|seen_at| seconds_between(seen_at, now) > LAG_SECONDS)
    }

    /// It was sent once, to a quiet group that has since moved, so it cannot still arrive.
    pub(super) fn was_consumed(&self, cluster: &Cluster) -> bool {
        let failed = cluster
            .group(&self.group)
            .is_some_and(|group| !self.before.updating && self.has_failed(group));
        self.ended && !self.was_repeated() && (self.seen_at.is_some() || failed)
    }

    fn is_shown_by(&self, group: &Group) -> bool {
        let size = if group.driver == Driver::Heat {
            group.listed()
        } else {
            group.size()
        };
        let same_as_before = self.before.size == size
            && self.before.node_count == size
            && self.resize.remove.is_empty();
        // After 4, 5 and then 4, an old read has the right count too.
        let is_older =
            group.revision < self.before.revision && Safeguard::IgnoreOlderRevision.is_on();
        size == self.resize.count
            && !is_older
            && group.node_count == size
            && group.unread.is_none()
            && !group.staying().any(|member| self.resize.names(member))
            && (self.started || !same_as_before)
    }

    fn judge(&mut self, cluster: &Cluster, group: &Group, now: Timestamp) -> Progress {
        self.started |= group.status == Status::Updating;
        let is_shown = self.is_shown_by(group);
        if is_shown {
            self.seen_at.get_or_insert(now);
        }
        let age = seconds_between(self.sent_at, now);
        match (&group.status, &group.unread, self.seen_at) {
            (Status::Unknown(status), ..) => self.failure(
                Reason::UnknownStatus,
                format!("Magnum reports the status {status}"),
            ),
            (Status::Closed(status), ..) if !status.ends_with("_IN_PROGRESS") => self.failure(
                Reason::ResizeFailed,
                format!("the cluster is {status} {}", group.status_reason).trim_end(),
            ),
            (_, _, None) if age > QUEUED_SECONDS => {
                self.failure(Reason::RequestLost, "the members never showed it")
            }
            (_, Some(unread), _) => Progress::Waiting(unread.message.clone()),
            (Status::Missing | Status::Closed(_), ..) => {
                Progress::Waiting(format!("the cluster is {}", group.status.describe()))
            }
            _ if self.has_failed(group) => self.failure(Reason::ResizeFailed, causes(group)),
            _ if is_shown => self.finish(group, age),
            (_, _, Some(seen_at)) if seconds_between(seen_at, now) > LAG_SECONDS => {
                self.overtaken(group)
            }
            (_, _, Some(_)) => Progress::Waiting("the members no longer show the request".into()),
            (_, _, None) => self.pursue(cluster, group, age),
        }
    }

    /// A failure left over from the operation before is not ours.
    fn has_failed(&self, group: &Group) -> bool {
        let new_failures = group
            .count(|member| member.state == State::Failed && !self.resize.names(member))
            > self.before.failed_members;
        // Cluster API retries for ever, and never says that an update failed.
        let is_over = group.status.is_quiet() || group.driver != Driver::Heat;
        (group.status == Status::Failed && (self.started || !self.before.failed))
            || (new_failures && is_over && self.seen_at.is_some())
    }

    fn finish(&self, group: &Group, age: u64) -> Progress {
        let creating = group.unlisted + group.count(|member| member.state == State::Creating);
        let deleting = group.count(|member| member.state == State::Deleting);
        match group.status {
            Status::Failed if age > REPEAT_STORED_SECONDS => {
                self.failure(Reason::ResizeFailed, causes(group))
            }
            _ if creating + deleting > 0 => {
                Progress::Waiting(format!("{creating} to create, {deleting} to delete"))
            }
            Status::Complete => Progress::Done,
            Status::Created if self.started || age >= CREATED_SECONDS => Progress::Done,
            _ => Progress::Waiting(format!(
                "the members match, and Magnum still says {}",
                group.status.describe()
            )),
        }
    }

    /// The members have not shown the request yet.
    fn pursue(&self, cluster: &Cluster, group: &Group, age: u64) -> Progress {
        let Self { resize, before, .. } = self;
        if ![resize.count, before.node_count, before.size].contains(&group.node_count) {
            return self.overtaken(group);
        }
        let is_stored = group.node_count == resize.count;
        if group.status == Status::Updating
            || age
                < if is_stored {
                    REPEAT_STORED_SECONDS
                } else {
                    REPEAT_SECONDS
                }
        {
            return Progress::Waiting("the members do not show the request yet".into());
        }
        if self.sends >= MAX_SENDS || age > REPEAT_WITHIN_SECONDS {
            return self.failure(
                Reason::RequestLost,
                "Magnum accepted it, but the members never changed",
            );
        }
        if !Safeguard::RecheckBeforeRepeat.is_on() {
            return Progress::Repeat;
        }
        let headroom = Headroom::of(cluster, group);
        let fits = if headroom.unread.is_empty() {
            headroom.least().map_or(u32::MAX, clamp)
        } else {
            0
        };
        match check(cluster, group, resize) {
            _ if group.size() != before.size => self.overtaken(group),
            Err(objection) => Progress::Failed(objection),
            Ok(()) if resize.new_servers(group) > fits => {
                self.failure(Reason::RequestLost, "it was lost, and no longer fits")
            }
            Ok(()) => Progress::Repeat,
        }
    }

    fn overtaken(&self, group: &Group) -> Progress {
        let cause = format!(
            "someone else has changed it (node_count {}, {} members)",
            group.node_count,
            group.listed()
        );
        self.failure(Reason::ChangedByOther, cause)
    }

    fn failure(&self, reason: Reason, cause: impl std::fmt::Display) -> Progress {
        Progress::Failed(Failure::cannot(
            reason,
            "resize",
            format_args!("{} to {}", self.group, self.resize.count),
            cause,
        ))
    }
}

/// Every cause once, with the members that it hit. Magnum's own reason names at most one.
fn causes(group: &Group) -> String {
    let mut found: Vec<(&Member, Vec<&str>)> = Vec::new();
    for member in group
        .members
        .iter()
        .filter(|member| member.problem.is_some() && !member.is_alive())
    {
        match found
            .iter_mut()
            .find(|(first, _)| first.cause() == member.cause())
        {
            Some((_, ids)) => ids.push(&member.id),
            None => found.push((member, vec![&member.id])),
        }
    }
    let said = found.iter().filter_map(|(first, ids)| {
        Some(format!(
            "member {}: {}",
            ids.join(", "),
            first.problem.as_ref()?.message
        ))
    });
    let magnum = format!(
        "the group is {} {}",
        group.status.describe(),
        group.status_reason
    );
    said.chain([magnum.trim_end().to_owned()])
        .collect::<Vec<_>>()
        .join("; ")
}
