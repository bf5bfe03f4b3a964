//! What must outlive the process: the request in flight, the orders behind it, and what failures
//! have taught. It is stored before anything is sent, and every list in it is bounded.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::fence::Fence;
use super::intent::{ECHO_SECONDS, ResizeIntent, may_rebuild_members};
use super::machine::MachineNotes;
use super::orders::QueuedOrder;
use super::pool::{HardwareCeiling, Release};
use super::repair::RepairNotes;
use super::{
    Cluster, ControllerPolicy, Driver, FailureCause, Group, Headroom, MemberState, NodeTemplate,
    Resize, SendFailure, is_due, seconds_between,
};
use crate::backoff::Backoff;
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// How long a group does not grow after failed joins.
const JOIN_BACKOFF: Backoff = Backoff {
    first: Duration::from_secs(5 * 60),
    longest: Duration::from_secs(40 * 60),
};
/// A failed join that comes later than this after the last one counts as the first again.
const JOIN_MEMORY_SECONDS: u64 = 2 * JOIN_BACKOFF.longest.as_secs();
const MAX_DECISIONS: usize = 64;
const MAX_REMOVED: usize = 1000;
const MAX_MESSAGE_CHARS: usize = 1000;

/// All that is stored for one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterRecord {
    /// Counts intents, so that a writer can tell whether another has sent anything.
    pub serial: u64,
    /// The request in flight. One that has ended stays for as long as it can hold up the next.
    pub(super) intent: Option<ResizeIntent>,
    pub(super) orders: VecDeque<QueuedOrder>,
    /// Servers that were removed, which the autoscaler may name again.
    pub(super) removed: VecDeque<String>,
    /// By [`Flavor::pool`](super::Flavor::pool).
    pub(super) ceilings: BTreeMap<String, HardwareCeiling>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) releases: Vec<Release>,
    pub(super) groups: BTreeMap<String, GroupNotes>,
    #[serde(skip_serializing_if = "RepairNotes::is_empty")]
    pub(super) repairs: RepairNotes,
    pub(super) decisions: VecDeque<Decision>,
}

/// What earlier reads of one group have shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct GroupNotes {
    /// Members whose failure has been learnt from.
    failed: Vec<String>,
    join_failures: u32,
    join_failed_at: Option<Timestamp>,
    pub(super) node_count: Option<u32>,
    pub(super) broken_since: Option<Timestamp>,
    pub(super) repaired_at: Option<Timestamp>,
    pub(super) bounded_at: Option<Timestamp>,
    pub(super) template: Option<NodeTemplate>,
    #[serde(skip_serializing_if = "MachineNotes::is_empty")]
    pub(super) machines: MachineNotes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fence: Option<Fence>,
    /// How many undelivered members the reported target size leaves out.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) written_off: u32,
    /// Undelivered members that the autoscaler has deleted. The target leaves them out too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) given_up: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) decrease_refused_at: Option<Timestamp>,
    /// When its last request went to Heat. Another group's may have taken that one's place since.
    #[serde(skip_serializing_if = "Option::is_none")]
    sent_at: Option<Timestamp>,
}

/// What was decided, and on what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub at: Timestamp,
    pub group: String,
    pub reason: Reason,
    pub message: String,
    pub is_warning: bool,
    pub size: u32,
    pub node_count: u32,
    pub headroom: Option<u32>,
    pub limited_by: Vec<String>,
}

impl ClusterRecord {
    /// Learns from new failures, and adds to each group's quota what the policy and past failures
    /// say.
    pub fn inform(&mut self, cluster: &mut Cluster, policy: &ControllerPolicy, now: Timestamp) {
        self.age_pools(cluster, policy, now);

        let mut cleaning = Vec::new();
        for group in &cluster.groups {
            let machines = self.cleaning(cluster, group, policy, now);
            cleaning.push(machines);
            if group.unread.is_none() {
                self.learn(group, machines, now);
            }
        }

        for (group, machines) in cluster.groups.iter_mut().zip(cleaning) {
            self.recall(group, policy, now);
            self.bound_hardware(group, policy, machines);
            for limit in &mut group.quota.limits {
                limit.spare = policy.spare.get(&limit.name).copied().unwrap_or(0).into();
            }
        }
    }

    /// Adds to a group what only the record and the configuration know.
    fn recall(&mut self, group: &mut Group, policy: &ControllerPolicy, now: Timestamp) {
        if let Some(own) = policy.nodegroups.get(&group.name) {
            group.is_left_out = own.autoscale == Some(false);
            group.autoscaler_min = own.min;
        }

        if let Some(notes) = self.groups.get_mut(&group.name) {
            notes.machines.inform(group, now);
        }
        group.doubt_failures();
        self.inform_of_fence(group, now);
        group.may_be_rebuilt = self.is_displaced(group, now) && may_rebuild_members(group);
    }

    /// Whether a request of the group's may still be repeated, and is no longer the one on record.
    fn is_displaced(&self, group: &Group, now: Timestamp) -> bool {
        let sent_at = self.groups.get(&group.name).and_then(|notes| notes.sent_at);
        let is_on_record = self
            .intent
            .as_ref()
            .is_some_and(|it| it.group == group.name);

        !is_on_record
            && !is_due(sent_at, ECHO_SECONDS + 1, now)
            && Safeguard::OutwaitRepeats.is_on()
    }

    /// Takes in the delete marks that another record of the same cluster knows of.
    pub fn adopt_marks(&mut self, other: &Self) {
        for (name, notes) in &other.groups {
            self.notes_of(name).machines.adopt_marks(&notes.machines);
        }
    }

    pub(super) fn notes_of(&mut self, group: &str) -> &mut GroupNotes {
        self.groups.entry(group.to_owned()).or_default()
    }

    fn learn(&mut self, group: &Group, cleaning: u32, now: Timestamp) {
        let notes = self.notes_of(&group.name);
        let new_causes = notes.take_in_failures(group);

        if new_causes.contains(&FailureCause::JoinFailed) {
            if is_due(notes.join_failed_at, JOIN_MEMORY_SECONDS, now) {
                notes.join_failures = 0;
            }
            notes.join_failures = notes.join_failures.saturating_add(1);
            notes.join_failed_at = Some(now);
        }

        if new_causes.contains(&FailureCause::NoValidHost) {
            self.learn_ceiling(group, cleaning, now);
        }
    }

    /// How much longer the controller leaves a group alone after a member failed its join.
    pub(super) fn backoff_seconds(&self, group: &str, now: Timestamp) -> Option<u64> {
        let notes = self.groups.get(group)?;
        let length = JOIN_BACKOFF.after(notes.join_failures).as_secs();
        let passed = seconds_between(notes.join_failed_at?, now);

        (passed < length).then(|| length - passed)
    }

    /// The group of the last request, for as long as a step needs to see it.
    pub fn group_in_flight(&self, now: Timestamp) -> Option<&str> {
        let intent = self.intent.as_ref()?;
        (!intent.is_spent(now)).then_some(&intent.group)
    }

    /// Whether nothing in the record is being timed, so that the clock may be set.
    pub fn is_idle(&self) -> bool {
        self.intent.is_none() && self.orders.is_empty() && !self.repairs.is_replacing()
    }

    /// The request in flight, unless it has ended.
    pub(super) fn open_intent(&self) -> Option<&ResizeIntent> {
        self.intent.as_ref().filter(|intent| !intent.has_ended())
    }

    /// The request that a new one must wait for.
    pub(super) fn holding_intent(
        &self,
        cluster: &Cluster,
        now: Timestamp,
    ) -> Option<&ResizeIntent> {
        self.intent
            .as_ref()
            .filter(|intent| intent.holds(cluster, now))
    }

    /// Stops repeating the request in flight. It still holds up others while it may arrive.
    pub(super) fn abandon_intent(&mut self) {
        if let Some(intent) = &mut self.intent {
            intent.give_up();
        }
    }

    /// Store the record after this, and only then send.
    pub(super) fn intend(&mut self, group: &Group, resize: Resize, now: Timestamp) {
        for victim in &resize.remove {
            let server = group.member(&victim.id).and_then(|it| it.known_server());
            self.removed.extend(server.map(str::to_owned));
        }
        let excess = self.removed.len().saturating_sub(MAX_REMOVED);
        self.removed.drain(..excess);

        let notes = self.notes_of(&group.name);
        notes.sent_at = (group.driver == Driver::Heat).then_some(now);
        notes.machines.expect_marks(group, &resize, now);
        self.expect_releases(group, &resize, now);
        self.release_fence_claim(&group.name);
        self.repairs.forget_spares(&group.name);

        self.serial += 1;
        self.intent = Some(ResizeIntent::new(group, resize, now));
    }

    /// The controller's request failed. Unless that is final, it is repeated if it has no effect.
    pub(super) fn send_failed(&mut self, error: &SendFailure) {
        if !error.may_have_acted && !error.is_transient {
            // This copy certainly had no effect. An earlier one may still have.
            if self.intent.as_ref().is_some_and(|it| !it.was_repeated()) {
                self.retract_intent();
            }
        }
    }

    /// Forgets the request in flight, whose only copy certainly had no effect.
    pub(super) fn retract_intent(&mut self) {
        if let Some(intent) = self.intent.take() {
            let machines = &mut self.notes_of(&intent.group).machines;
            machines.retract_marks(&intent.resize, intent.sent_at());
        }
    }

    /// The cluster as it will be once the request in flight and every order have been carried out.
    pub(super) fn foresee(&self, mut cluster: Cluster) -> Cluster {
        for group in &mut cluster.groups {
            if let Some(intent) = &self.intent
                && intent.is_pending()
                && intent.group == group.name
            {
                foresee_resize(&intent.resize, group);
            }
            for order in &self.orders {
                order.foresee(group);
            }
        }
        cluster
    }

    /// The decision that was kept last.
    pub fn last_decision(&self) -> Option<&Decision> {
        self.decisions.back()
    }

    /// Keeps a decision. A refusal that the autoscaler earns in every loop is kept once.
    pub fn note(&mut self, decision: Decision) {
        if let Some(last) = self.decisions.back()
            && last.is_warning
            && last.message == decision.message
        {
            return;
        }

        self.decisions.push_back(decision);
        let excess = self.decisions.len().saturating_sub(MAX_DECISIONS);
        self.decisions.drain(..excess);
    }
}

/// A field that only Cluster API needs is left out of a record that has no use for it.
pub(super) fn is_zero(count: &u32) -> bool {
    *count == 0
}

fn foresee_resize(resize: &Resize, group: &mut Group) {
    for member in &mut group.members {
        if resize.names(member) {
            member.state = MemberState::Deleting;
        }
    }
    group.unlisted = resize.count.saturating_sub(group.listed());
    group.overdue = group.overdue.min(group.ordered());
}

impl GroupNotes {
    /// Notes the members whose failure teaches something, and gives the causes of the new ones.
    fn take_in_failures(&mut self, group: &Group) -> Vec<FailureCause> {
        let known = std::mem::take(&mut self.failed);
        let mut new_causes = Vec::new();

        for member in group.staying() {
            if let Some(cause @ (FailureCause::NoValidHost | FailureCause::JoinFailed)) =
                member.cause()
            {
                self.failed.push(member.id.clone());
                if !known.contains(&member.id) {
                    new_causes.push(cause);
                }
            }
        }
        new_causes
    }
}

impl Decision {
    /// Takes down the group's size and headroom beside the message.
    pub fn new(
        cluster: &Cluster,
        group: &Group,
        reason: Reason,
        mut message: String,
        now: Timestamp,
    ) -> Self {
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARS) {
            message.truncate(end);
        }

        let headroom = Headroom::of(cluster, group);
        Self {
            at: now,
            group: group.name.clone(),
            reason,
            message,
            is_warning: false,
            size: group.size(),
            node_count: group.node_count,
            headroom: headroom.nodes(),
            limited_by: headroom.limited_by(),
        }
    }

    /// A refusal or a failure.
    pub fn warning(cluster: &Cluster, group: &Group, failure: Failure, now: Timestamp) -> Self {
        Self {
            is_warning: true,
            ..Self::new(cluster, group, failure.reason, failure.message, now)
        }
    }
}
