//! What Cluster API makes of a member's Machine, worked out from its server and its Node. Magnum
//! shows no Machines, and yet they decide what a removal does:
//!
//! - A Machine has a provider ID only once its server has been `ACTIVE`.
//! - A lower count deletes marked Machines first, then unhealthy ones, and ties go by name. See
//!   <https://github.com/kubernetes-sigs/cluster-api/blob/v1.14.0/core/reconcilers/machineset/machineset_deletion_order.go>.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::intent::ECHO_SECONDS;
use super::{Driver, Group, Member, MemberState, Resize, Route, seconds_between};
use crate::safeguard::Safeguard;

/// The OpenStack provider looks at a building server every 10 s, and then sets the provider ID.
const PROVIDER_ID_SECONDS: u64 = 30;
/// Without the Nodes, a server that has been active for this long is taken to have joined.
const JOIN_SECONDS: u64 = 90;
/// Cluster API's own default for a Machine to get its Node. One that takes longer is stuck.
pub(super) const STARTUP_SECONDS: u64 = 10 * 60;
/// Whoever marks a Machine by hand has this long to lower the count.
const STALE_MARK_SECONDS: u64 = 5 * 60;

/// When a server first became `ACTIVE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Launch {
    Never,
    /// By Nova's own clock.
    SecondsAgo(u32),
    /// Nova did not say.
    #[default]
    Unknown,
}

/// What a reading knows of the cluster's Nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeReading {
    /// There is no kubeconfig.
    #[default]
    Unasked,
    /// A member without a Node has none.
    Read,
    Failed,
}

/// The facts about a member that only the Cluster API drivers need.
#[derive(Clone, Copy, Debug, Default)]
pub struct MachineFacts {
    pub launch: Launch,
    /// It may carry the annotation `cluster.x-k8s.io/delete-machine`.
    pub may_be_marked: bool,
    /// Its Node is short of memory, disk or process ids, which counts as unhealthy.
    pub is_under_pressure: bool,
    /// Cluster API has not yet paired it with its Node, and so takes it to have none.
    pub is_unpaired: bool,
}

/// What earlier reads and requests say of one group's Machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct MachineNotes {
    /// The members that may carry a delete mark, and since when. No driver ever takes one off.
    marked: BTreeMap<String, Timestamp>,
    /// The members that have yet to join, and when each was first seen active.
    joining: BTreeMap<String, Option<Timestamp>>,
    /// How many Machines have no server, and since when none was added to those.
    unmet: Option<(u32, Timestamp)>,
}

impl Member {
    /// Its server has never run, so it has no provider ID and no Node.
    pub(super) fn has_never_run(&self) -> bool {
        let is_unbuilt = match self.machine.launch {
            Launch::Never => true,
            Launch::SecondsAgo(_) => false,
            Launch::Unknown => matches!(self.state, MemberState::Creating | MemberState::Failed),
        };
        is_unbuilt && self.node.is_none()
    }

    /// It has failed without ever running. One such member is as good as another to remove.
    pub(super) fn is_stillborn(&self) -> bool {
        self.state == MemberState::Failed && self.has_never_run()
    }

    fn has_run_for(&self, seconds: u64) -> bool {
        match self.machine.launch {
            Launch::Never => false,
            Launch::SecondsAgo(age) => u64::from(age) >= seconds,
            Launch::Unknown => !self.has_never_run(),
        }
    }
}

impl Group {
    /// A lower count is sure to take this member ahead of every healthy one. One whose server is
    /// active may join at any moment, until it has had so long that it never will.
    pub(super) fn goes_first(&self, member: &Member) -> bool {
        member.has_never_run() || self.is_stranded(member)
    }

    /// Its server runs, and has had no Node for longer than a start takes.
    pub(super) fn is_stranded(&self, member: &Member) -> bool {
        self.nodes == NodeReading::Read
            && member.node.is_none()
            && member.has_run_for(STARTUP_SECONDS)
    }

    /// Why a lower count could take this member in the place of one that has failed.
    pub(super) fn why_unhealthy(&self, member: &Member) -> Option<&'static str> {
        let facts = member.machine;
        match &member.node {
            Some(node) if !node.is_ready => Some("has a Node that is not ready"),
            Some(_) if facts.is_under_pressure => Some("has a Node under pressure"),
            Some(_) if facts.is_unpaired => Some("is still joining"),
            Some(_) => None,
            None if member.state == MemberState::Creating => Some("is still being built"),
            None if member.state != MemberState::Running => Some("is not running"),
            None if self.nodes == NodeReading::Read => Some("has no Node"),
            None if !member.has_run_for(JOIN_SECONDS) => Some("is still joining"),
            None => None,
        }
    }

    /// Whether its Machine is sure to have a provider ID. A Node is the safe sign, so where the
    /// Nodes are known the clock is trusted only for a member that is itself to go.
    pub(super) fn has_provider_id(&self, member: &Member, is_victim: bool) -> bool {
        if member.node.is_some() && !member.machine.is_unpaired {
            return true;
        }
        if !Safeguard::AwaitProviderId.is_on() {
            return !member.has_never_run();
        }

        if self.nodes == NodeReading::Read && !is_victim {
            member.has_run_for(STARTUP_SECONDS)
        } else {
            member.has_run_for(PROVIDER_ID_SECONDS)
        }
    }

    /// The Nodes of the members that may carry a delete mark which nothing here can take off.
    pub fn marked_nodes(&self) -> Vec<String> {
        let lasting = self.marked().filter(|_| !self.has_exact_members);
        let nodes = lasting.filter_map(|member| member.node.as_ref());
        nodes.map(|node| node.name.clone()).collect()
    }

    /// The members that stay and may carry a delete mark.
    pub(super) fn marked(&self) -> impl Iterator<Item = &Member> {
        self.staying().filter(|member| member.machine.may_be_marked)
    }
}

impl MachineNotes {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Learns from a reading of the group, and adds to it what earlier ones have shown.
    pub(super) fn inform(&mut self, group: &mut Group, now: Timestamp) {
        if group.driver == Driver::Heat || group.unread.is_some() {
            return;
        }

        self.time_joins(group, now);
        self.time_unmet_orders(group, now);
        if group.has_exact_members {
            self.copy_marks(group, now);
        } else {
            self.recall_marks(group, now);
        }
    }

    /// Where Nova does not say when a server became active, that is when it was first seen so.
    fn time_joins(&mut self, group: &mut Group, now: Timestamp) {
        let earlier = std::mem::take(&mut self.joining);
        let knows_nodes = group.nodes == NodeReading::Read;

        for member in &mut group.members {
            let has_joined = member.node.is_some() && !member.machine.is_unpaired;
            if has_joined || member.state == MemberState::Failed {
                continue;
            }
            if member.state == MemberState::Creating {
                self.joining.insert(member.id.clone(), None);
                continue;
            }

            let since = match earlier.get(&member.id) {
                _ if member.machine.launch != Launch::Unknown => continue,
                Some(since) => since.unwrap_or(now),
                None if knows_nodes && member.is_alive() => now,
                None => continue,
            };
            let age = seconds_between(since, now);
            member.machine.launch = Launch::SecondsAgo(age.try_into().unwrap_or(u32::MAX));

            if group.nodes != NodeReading::Unasked || age < STARTUP_SECONDS {
                self.joining.insert(member.id.clone(), Some(since));
            }
        }
    }

    fn time_unmet_orders(&mut self, group: &mut Group, now: Timestamp) {
        let ordered = group.ordered();
        let since = match self.unmet {
            Some((before, since)) if ordered <= before => since,
            _ => now,
        };

        let is_certain = ordered > 0 && group.may_hide_members.is_none();
        self.unmet = is_certain.then_some((ordered, since));
        if is_certain && seconds_between(since, now) >= STARTUP_SECONDS {
            group.overdue = ordered;
        }
    }

    fn recall_marks(&mut self, group: &mut Group, now: Timestamp) {
        // While a Machine is missing from the list, it may be the marked one.
        if group.unlisted == 0 {
            self.marked
                .retain(|id, since| group.member(id).is_some() || may_be_in_flight(*since, now));
        }

        for member in &mut group.members {
            member.machine.may_be_marked |=
                self.marked.contains_key(&member.id) && Safeguard::RememberMarks.is_on();
        }
    }

    /// The Machines themselves were read. The notes follow them, for a run that cannot read them.
    fn copy_marks(&mut self, group: &Group, now: Timestamp) {
        self.marked.retain(|id, since| {
            group.marked().any(|member| member.id == *id) || may_be_in_flight(*since, now)
        });

        for member in group.marked() {
            self.marked.entry(member.id.clone()).or_insert(now);
        }
    }

    /// A request is about to be sent, which may leave marks behind however it ends.
    pub(super) fn expect_marks(&mut self, group: &Group, resize: &Resize, now: Timestamp) {
        for victim in &resize.remove {
            if resize.route == Route::Marks {
                self.marked.insert(victim.id.clone(), now);
            } else if resize.leaves_marks(group) {
                self.marked.entry(victim.id.clone()).or_insert(now);
            }
        }
    }

    /// Magnum turned away the request that was made at this time, so its driver marked nothing.
    pub(super) fn retract_marks(&mut self, resize: &Resize, made_at: Timestamp) {
        if resize.route == Route::Names {
            self.marked.retain(|_, since| *since != made_at);
        }
    }

    /// Takes in the marks that another record of the same group knows of.
    pub(super) fn adopt_marks(&mut self, other: &Self) {
        for (id, since) in &other.marked {
            self.marked.entry(id.clone()).or_insert(*since);
        }
    }

    /// Whether a member is marked, and no mark is new enough to belong to a removal under way.
    pub(super) fn are_marks_stale(&self, group: &Group, now: Timestamp) -> bool {
        let is_stale = |since: &Timestamp| seconds_between(*since, now) >= STALE_MARK_SECONDS;
        group.marked().next().is_some() && self.marked.values().all(is_stale)
    }
}

fn may_be_in_flight(since: Timestamp, now: Timestamp) -> bool {
    seconds_between(since, now) <= ECHO_SECONDS
}
