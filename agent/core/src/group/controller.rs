//! One step of the controller: follow the request in flight, then send the next order, a repair or
//! a new bound. A step asks for at most one write, and the record must be stored before it is made.

use jiff::Timestamp;

use super::orders::Change;
use super::record::notes_of;
use super::safeguard::Safeguard;
use super::{
    Cluster, Decision, Driver, Group, Headroom, Member, Policy, Progress, Record, Request, Resize,
    State, Status, check, plan, seconds_between,
};
use crate::{Failure, Reason};

/// By then the autoscaler has given up on it, and may be using the node again.
const ORDER_SECONDS: u64 = 15 * 60;
/// Lets the autoscaler see the failure, and remove the member itself.
const REPAIR_AFTER_SECONDS: u64 = 30;
const REPAIR_EVERY_SECONDS: u64 = 5 * 60;
const BOUND_EVERY_SECONDS: u64 = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Resize { group: String, resize: Resize },
    SetMax { group: String, max: u32 },
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub action: Option<Action>,
    pub decisions: Vec<Decision>,
}

impl Action {
    pub fn group(&self) -> &str {
        match self {
            Self::Resize { group, .. } | Self::SetMax { group, .. } => group,
        }
    }
}

impl Record {
    /// `cluster` is a fresh read that has been through [`Record::inform`].
    pub fn step(&mut self, cluster: &Cluster, policy: &Policy, now: Timestamp) -> Step {
        let mut turn = Turn {
            record: self,
            cluster,
            now,
            decisions: Vec::new(),
        };
        turn.watch_groups();
        turn.drop_old_orders();
        let action = turn.follow().or_else(|| turn.next_write(policy));
        let decisions = turn.decisions;
        for decision in &decisions {
            self.note(decision.clone());
        }
        Step { action, decisions }
    }
}

struct Turn<'a> {
    record: &'a mut Record,
    cluster: &'a Cluster,
    now: Timestamp,
    decisions: Vec<Decision>,
}

impl Turn<'_> {
    fn watch_groups(&mut self) {
        let Self { cluster, now, .. } = *self;
        self.record
            .groups
            .retain(|name, _| cluster.group(name).is_some());
        for group in cluster.groups.iter().filter(|group| group.unread.is_none()) {
            let is_ours = self
                .record
                .intent
                .as_ref()
                .is_some_and(|intent| intent.group == group.name);
            let notes = notes_of(&mut self.record.groups, &group.name);
            notes.broken_since = is_broken(group).then(|| notes.broken_since.unwrap_or(now));
            notes.remember_template(group);
            let before = notes.node_count.replace(group.node_count);
            if let Some(before) = before.filter(|before| *before != group.node_count && !is_ours) {
                let message = format!(
                    "someone else resized {} from {before} to {}",
                    group.name, group.node_count
                );
                self.say(group, Reason::ChangedByOther, message);
            }
        }
    }

    fn drop_old_orders(&mut self) {
        let Self { cluster, now, .. } = *self;
        self.record.orders.retain(|order| {
            let Some(group) = cluster.group(&order.group) else {
                return false;
            };
            let is_old = seconds_between(order.placed_at, now) > ORDER_SECONDS;
            if is_old {
                let failure = Failure::cannot(
                    Reason::OrderExpired,
                    "change",
                    &group.name,
                    "the cluster was busy for 15 minutes",
                );
                self.decisions
                    .push(Decision::warning(cluster, group, failure, now));
            }
            !is_old
        });
    }

    fn follow(&mut self) -> Option<Action> {
        let Self { cluster, now, .. } = *self;
        self.record.intent.take_if(|intent| intent.is_spent(now));
        let intent = self.record.intent.as_mut()?;
        let had_ended = intent.has_ended();
        let progress = intent.advance(cluster, now);
        let group = cluster.group(&intent.group).filter(|_| !had_ended)?;
        match progress {
            Progress::Waiting(_) => {}
            Progress::Done => self.say(
                group,
                Reason::Resized,
                format!("{} has {} members", group.name, group.size()),
            ),
            Progress::Failed(failure) => self.warn(group, failure),
            Progress::Repeat => {
                intent.repeated(now);
                let resize = intent.resize.clone();
                self.say(
                    group,
                    Reason::ResizeRepeated,
                    format!(
                        "{}: {} again, as it had no effect",
                        group.name,
                        resize.describe()
                    ),
                );
                return Some(Action::Resize {
                    group: group.name.clone(),
                    resize,
                });
            }
        }
        None
    }

    fn next_write(&mut self, policy: &Policy) -> Option<Action> {
        let cluster = self.cluster;
        if self.record.is_held(cluster, self.now) {
            return None;
        }
        let action = self
            .next_order()
            .or_else(|| cluster.groups.iter().find_map(|group| self.repair(group)));
        action.or_else(|| {
            cluster
                .groups
                .iter()
                .find_map(|group| self.bound(group, policy))
        })
    }

    fn next_order(&mut self) -> Option<Action> {
        let cluster = self.cluster;
        let is_ready = |group: &Group| group.unread.is_none() && group.unsettled().is_none();
        loop {
            let next = self
                .record
                .orders
                .iter()
                .position(|order| cluster.group(&order.group).is_some_and(is_ready))?;
            let order = self.record.orders.remove(next)?;
            let group = cluster.group(&order.group)?;
            let request = Request {
                partial: matches!(order.change, Change::Add(_)),
                ..order.change.request(group)
            };
            let mut planned = plan(cluster, group, &request).resize;
            if let (Some(count), true, false) =
                (request.to, request.partial, Safeguard::RecheckQuota.is_on())
            {
                planned = Ok(Some(Resize {
                    count,
                    remove: Vec::new(),
                }));
            }
            if let Some(action) = self.send(group, planned, Reason::ResizeSent) {
                return Some(action);
            }
        }
    }

    fn repair(&mut self, group: &Group) -> Option<Action> {
        let now = self.now;
        let notes = self
            .record
            .groups
            .get_mut(&group.name)
            .filter(|_| is_broken(group) && Safeguard::Repair.is_on())?;
        let is_due = seconds_between(notes.broken_since?, now) >= REPAIR_AFTER_SECONDS
            && notes
                .repaired_at
                .is_none_or(|at| seconds_between(at, now) >= REPAIR_EVERY_SECONDS);
        if !is_due {
            return None;
        }
        notes.repaired_at = Some(now);
        let sound = if Safeguard::RepairOnlyVacant.is_on() {
            group.true_size()
        } else {
            group.count(|member| member.state == State::Running)
        };
        let request = Request {
            to: Some(sound.max(self.cluster.floor(group))),
            ..Request::default()
        };
        self.send(
            group,
            plan(self.cluster, group, &request).resize,
            Reason::RepairSent,
        )
    }

    /// Magnum refuses a maximum below the count or the minimum, and reads 0 as none.
    fn bound(&mut self, group: &Group, policy: &Policy) -> Option<Action> {
        let Self { cluster, now, .. } = *self;
        let most = policy.nodegroups.get(&group.name)?.manage_max?.get();
        let headroom = Headroom::of(cluster, group);
        let allowed = headroom.allowed(group).unwrap_or(most).min(most);
        let max = allowed
            .max(group.node_count)
            .max(group.size())
            .max(group.min)
            .max(1);
        let notes = self.record.groups.get_mut(&group.name)?;
        let is_due = notes
            .bounded_at
            .is_none_or(|at| seconds_between(at, now) >= BOUND_EVERY_SECONDS);
        let is_idle = cluster
            .groups
            .iter()
            .all(|any| matches!(any.status, Status::Created | Status::Complete));
        if group.max == Some(max) || !headroom.unread.is_empty() || !is_due || !is_idle {
            return None;
        }
        notes.bounded_at = Some(now);
        let message = format!(
            "{}: max_node_count {max} (allowed {allowed}, present {})",
            group.name,
            group.size()
        );
        self.say(group, Reason::MaximumSet, message);
        Some(Action::SetMax {
            group: group.name.clone(),
            max,
        })
    }

    fn send(
        &mut self,
        group: &Group,
        planned: Result<Option<Resize>, Failure>,
        reason: Reason,
    ) -> Option<Action> {
        let checked = planned
            .transpose()?
            .and_then(|resize| check(self.cluster, group, &resize).map(|()| resize));
        let resize = checked.map_err(|refusal| self.warn(group, refusal)).ok()?;
        self.say(
            group,
            reason,
            format!("{}: {}", group.name, resize.describe()),
        );
        self.record.intend(group, resize.clone(), self.now);
        Some(Action::Resize {
            group: group.name.clone(),
            resize,
        })
    }

    fn say(&mut self, group: &Group, reason: Reason, message: String) {
        self.decisions.push(Decision::new(
            self.cluster,
            group,
            reason,
            message,
            self.now,
        ));
    }

    fn warn(&mut self, group: &Group, failure: Failure) {
        self.decisions
            .push(Decision::warning(self.cluster, group, failure, self.now));
    }
}

/// Cluster API mends its own groups.
fn is_broken(group: &Group) -> bool {
    let unfinished = group.node_count != group.listed()
        || group.count(|member| member.state == State::Deleting) > 0;
    group.driver == Driver::Heat
        && !group.autoscaled
        && group.unread.is_none()
        && group.status.is_quiet()
        && (group.members.iter().any(Member::is_vacant)
            || (group.status == Status::Failed && unfinished))
}
