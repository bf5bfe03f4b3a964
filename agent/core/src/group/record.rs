//! What must outlive the process: the request in flight, the orders behind it, and what failures
//! have taught. It is stored before anything is sent, and every list in it is bounded.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::orders::Order;
use super::{
    Cause, Cluster, Group, Headroom, Intent, Member, Policy, Reading, Resize, State, Template,
    Usage, seconds_between,
};
use crate::{Failure, Reason};

const CEILING_SECONDS: u64 = 30 * 60;
const FIRST_BACKOFF_SECONDS: u64 = 5 * 60;
const LONGEST_BACKOFF_SECONDS: u64 = 40 * 60;
const MAX_DECISIONS: usize = 64;
const MAX_REMOVED: usize = 1000;
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Counts intents, so that a writer can tell whether another has sent anything.
    pub serial: u64,
    pub intent: Option<Intent>,
    pub(super) orders: VecDeque<Order>,
    /// Servers that were removed, which the autoscaler may name again.
    pub(super) removed: VecDeque<String>,
    /// By flavor name.
    ceilings: BTreeMap<String, Ceiling>,
    pub(super) groups: BTreeMap<String, Notes>,
    pub decisions: VecDeque<Decision>,
}

/// How many servers the project had when Nova found no host for one more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Ceiling {
    servers: u32,
    learnt_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notes {
    /// Members whose failure has been learnt from.
    failed: Vec<String>,
    join_failures: u32,
    join_failed_at: Option<Timestamp>,
    pub(super) node_count: Option<u32>,
    pub(super) broken_since: Option<Timestamp>,
    pub(super) repaired_at: Option<Timestamp>,
    pub(super) bounded_at: Option<Timestamp>,
    pub(super) template: Option<Template>,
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

impl Record {
    /// Learns from new failures, and adds to each group's quota what the policy and past failures say.
    pub fn inform(&mut self, cluster: &mut Cluster, policy: &Policy, now: Timestamp) {
        self.ceilings
            .retain(|_, ceiling| seconds_between(ceiling.learnt_at, now) < CEILING_SECONDS);
        for group in cluster.groups.iter().filter(|group| group.unread.is_none()) {
            self.learn(group, now);
        }
        for group in &mut cluster.groups {
            self.bound_hardware(group, policy);
            for limit in &mut group.quota.limits {
                limit.spare = policy.spare.get(&limit.name).copied().unwrap_or(0).into();
            }
        }
    }

    fn learn(&mut self, group: &Group, now: Timestamp) {
        let teaches = |member: &&Member| {
            matches!(member.cause(), Some(Cause::NoValidHost | Cause::JoinFailed))
        };
        let notes = notes_of(&mut self.groups, &group.name);
        let is_new = |cause| {
            group
                .staying()
                .any(|member| member.cause() == Some(cause) && !notes.failed.contains(&member.id))
        };
        let (no_host, not_joined) = (is_new(Cause::NoValidHost), is_new(Cause::JoinFailed));
        if let (true, Some(flavor), Some(servers)) = (no_host, &group.flavor, group.flavor_servers)
        {
            self.ceilings.insert(
                flavor.name.clone(),
                Ceiling {
                    servers,
                    learnt_at: now,
                },
            );
        }
        if not_joined {
            let recent = notes
                .join_failed_at
                .is_some_and(|at| seconds_between(at, now) < 2 * LONGEST_BACKOFF_SECONDS);
            (notes.join_failures, notes.join_failed_at) =
                (if recent { notes.join_failures + 1 } else { 1 }, Some(now));
        }
        notes.failed = group
            .staying()
            .filter(teaches)
            .map(|member| member.id.clone())
            .collect();
    }

    fn bound_hardware(&self, group: &mut Group, policy: &Policy) {
        let Some(flavor) = &group.flavor else { return };
        let Some(unchecked) = group
            .quota
            .unchecked
            .iter()
            .position(|name| name == "hardware")
        else {
            return;
        };
        let declared = policy.pools.get(&flavor.name).copied();
        let learnt = self
            .ceilings
            .get(&flavor.name)
            .map(|ceiling| ceiling.servers);
        let Some(limit) = declared.into_iter().chain(learnt).min() else {
            return;
        };
        let usage = match group.flavor_servers {
            Some(used) => Reading::Read(Usage {
                limit: limit.into(),
                used: used.into(),
                reserved: 0,
            }),
            None => Reading::Failed(Failure::cannot(
                Reason::QuotaUnknown,
                "count servers of",
                &flavor.name,
                "Nova did not list them",
            )),
        };
        group.quota.unchecked.remove(unchecked);
        group.quota.charge("hardware", &flavor.name, usage, 1);
    }

    /// How much longer the controller leaves a group alone after a member failed its join.
    pub fn backoff_seconds(&self, group: &str, now: Timestamp) -> Option<u64> {
        let notes = self.groups.get(group)?;
        let length = (FIRST_BACKOFF_SECONDS << notes.join_failures.saturating_sub(1).min(8))
            .min(LONGEST_BACKOFF_SECONDS);
        length
            .checked_sub(seconds_between(notes.join_failed_at?, now))
            .filter(|left| *left > 0)
    }

    /// Whether a new request must wait for the one that was sent.
    pub fn is_held(&self, cluster: &Cluster, now: Timestamp) -> bool {
        self.intent
            .as_ref()
            .is_some_and(|intent| intent.holds(cluster, now))
    }

    /// Store the record after this, and only then send.
    pub fn intend(&mut self, group: &Group, resize: Resize, now: Timestamp) {
        let lost = |id: &str| group.member(id)?.lost_server_id.clone();
        self.removed.extend(
            resize
                .remove
                .iter()
                .filter_map(|victim| victim.server_id.clone().or_else(|| lost(&victim.id))),
        );
        self.removed
            .drain(..self.removed.len().saturating_sub(MAX_REMOVED));
        self.serial += 1;
        self.intent = Some(Intent::new(group, resize, now));
    }

    /// The last send certainly had no effect. An earlier one may still have.
    pub fn unsent(&mut self) {
        self.intent.take_if(|intent| !intent.was_repeated());
    }

    /// For a caller that is about to exit: forgets an intent that can have no further effect.
    pub fn close(&mut self, cluster: &Cluster, now: Timestamp) {
        self.intent
            .take_if(|intent| intent.was_consumed(cluster) || intent.is_spent(now));
    }

    /// The cluster as it will be once the request in flight and every order have been carried out.
    pub fn foresee(&self, mut cluster: Cluster) -> Cluster {
        for group in &mut cluster.groups {
            if let Some(intent) = self
                .intent
                .as_ref()
                .filter(|intent| intent.is_pending() && intent.group == group.name)
            {
                for member in group
                    .members
                    .iter_mut()
                    .filter(|member| intent.resize.names(member))
                {
                    member.state = State::Deleting;
                }
                group.unlisted = intent.resize.count.saturating_sub(group.listed());
            }
            for order in &self.orders {
                order.foresee(group);
            }
        }
        cluster
    }

    /// A refusal that the autoscaler earns in every loop is kept once.
    pub fn note(&mut self, decision: Decision) {
        if self
            .decisions
            .back()
            .is_some_and(|last| last.is_warning && last.message == decision.message)
        {
            return;
        }
        self.decisions.push_back(decision);
        self.decisions
            .drain(..self.decisions.len().saturating_sub(MAX_DECISIONS));
    }
}

pub(super) fn notes_of<'a>(groups: &'a mut BTreeMap<String, Notes>, name: &str) -> &'a mut Notes {
    groups.entry(name.to_owned()).or_default()
}

impl Decision {
    pub fn new(
        cluster: &Cluster,
        group: &Group,
        reason: Reason,
        mut message: String,
        now: Timestamp,
    ) -> Self {
        let headroom = Headroom::of(cluster, group);
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARS) {
            message.truncate(end);
        }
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

    pub fn warning(cluster: &Cluster, group: &Group, failure: Failure, now: Timestamp) -> Self {
        Self {
            is_warning: true,
            ..Self::new(cluster, group, failure.reason, failure.message, now)
        }
    }
}
