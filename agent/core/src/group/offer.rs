//! What cluster-autoscaler is told: the cluster as it will be once everything that was acknowledged
//! is done, and how far each group may grow from there.

use std::collections::HashMap;
use std::sync::LazyLock;

use jiff::Timestamp;

use super::check::group_cut_by_a_write_to;
use super::provider_id::{group_of_placeholder, unmet_order_id};
use super::removal::hindrance_to_any;
use super::{
    Cluster, ClusterRecord, FailureCause, Group, GroupStatus, Headroom, JoinVerdict, Member,
    MemberProblem, MemberState, ProviderIdCache,
};
use crate::safeguard::Safeguard;

/// Cluster API asks Nova again for ever, and Magnum shows nothing of the refusals.
static NO_SERVER: LazyLock<MemberProblem> = LazyLock::new(|| MemberProblem {
    cause: FailureCause::NeverStarted,
    message: "Cluster API got no server for it in 10 minutes".to_owned(),
    vacant: true,
});

/// The answers to the autoscaler's questions, as of one read and one record.
pub struct Offer {
    /// As foreseen.
    pub cluster: Cluster,
    /// In the order of the cluster's groups.
    pub groups: Vec<GroupOffer>,
    /// The position of each server's group: the autoscaler asks about every node in every loop.
    owners: HashMap<String, usize>,
}

/// The sizes that the autoscaler may choose for one group.
pub struct GroupOffer {
    pub name: String,
    /// Whether the autoscaler is told of the group at all.
    pub is_listed: bool,
    pub target_size: u32,
    pub min_size: u32,
    pub max_size: u32,
    /// What bounds the size, in words.
    pub explanation: String,
}

/// A member as the autoscaler sees it.
pub struct OfferedInstance<'a> {
    /// The provider ID, as the member's Node writes it.
    pub id: String,
    pub phase: InstancePhase,
    /// Why it will never run. The autoscaler then deletes it, undrained.
    pub problem: Option<&'a MemberProblem>,
}

/// The autoscaler knows no failed state: such an instance is being created, with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstancePhase {
    Creating,
    Running,
    Deleting,
}

impl Offer {
    /// `read` has been through [`ClusterRecord::inform`].
    pub fn new(read: &Cluster, record: &ClusterRecord, now: Timestamp) -> Self {
        let cluster = record.foresee(read.clone());
        let mut groups = Vec::new();
        let mut owners = HashMap::new();

        for (group, as_read) in cluster.groups.iter().zip(&read.groups) {
            for server in group.members.iter().filter_map(Member::known_server) {
                owners.insert(server.to_owned(), groups.len());
            }

            let mut offer = record.offer(&cluster, group, now);
            for warning in Headroom::of(read, as_read).warnings(as_read) {
                offer.remark(&warning);
            }
            groups.push(offer);
        }

        Self {
            cluster,
            groups,
            owners,
        }
    }

    /// The groups that the autoscaler is told of.
    pub fn listed(&self) -> impl Iterator<Item = &GroupOffer> {
        self.groups.iter().filter(|group| group.is_listed)
    }

    /// The listed group of the instance with this provider ID.
    pub fn owner(&self, provider_id: &str) -> Option<&GroupOffer> {
        if let Some(server) = Member::server_in(provider_id) {
            let position = self.owners.get(&server.to_ascii_lowercase())?;
            return self.groups.get(*position).filter(|group| group.is_listed);
        }

        let name = group_of_placeholder(provider_id)?;
        self.listed().find(|group| group.name == name)
    }
}

impl GroupOffer {
    fn remark(&mut self, text: &str) {
        self.explanation += "; ";
        self.explanation += text;
    }
}

impl ClusterRecord {
    /// Only sizes that would be granted: the autoscaler evicts a node's pods before it asks for the
    /// deletion. `cluster` is the one from [`ClusterRecord::foresee`].
    pub(super) fn offer(&self, cluster: &Cluster, group: &Group, now: Timestamp) -> GroupOffer {
        let written_off = self.written_off(group);
        let target_size = group.size() - written_off;
        let max_size = self
            .max_size(cluster, group, now)
            .saturating_sub(written_off);
        let floor = cluster.floor(group).max(group.autoscaler_min);

        // One group whose members cannot be listed would end the autoscaler's loop for all.
        let was_never_read = group.unread.is_some() && group.members.is_empty();
        let headroom = Headroom::of(cluster, group).describe();
        let mut offer = GroupOffer {
            name: group.name.clone(),
            is_listed: !(group.autoscaled || group.is_left_out || was_never_read),
            target_size,
            min_size: floor.min(max_size.max(cluster.floor(group))),
            max_size,
            explanation: format!("size {}; {headroom}", group.size()),
        };

        if self.backoff_seconds(&group.name, now).is_some() {
            offer.remark("backing off after a failed join");
        }
        if written_off > 0 {
            offer.remark(&format!("{written_off} that never ran are left out"));
        }

        let hindrance = match takes_no_resize(cluster, group) {
            true => Some("it cannot be resized now".to_owned()),
            false => hindrance_to_any(group),
        };
        if let Some(cause) = hindrance.filter(|_| Safeguard::OfferOnlyGranted.is_on()) {
            offer.min_size = offer.min_size.max(target_size);
            offer.max_size = offer.max_size.max(target_size);
            offer.remark(&format!("no node can go: {cause}"));
        }
        offer
    }

    /// The largest size to offer. `cluster` is the one from [`ClusterRecord::foresee`].
    pub(super) fn max_size(&self, cluster: &Cluster, group: &Group, now: Timestamp) -> u32 {
        let ceiling = Headroom::of(cluster, group).ceiling(group);

        if takes_no_resize(cluster, group) || self.backoff_seconds(&group.name, now).is_some() {
            ceiling.min(group.size())
        } else {
            ceiling
        }
    }
}

fn takes_no_resize(cluster: &Cluster, group: &Group) -> bool {
    let is_closed = matches!(
        group.status,
        GroupStatus::Closed(_) | GroupStatus::Unknown(_)
    );
    is_closed || group.unread.is_some() || group_cut_by_a_write_to(cluster, group).is_some()
}

impl Cluster {
    /// Whether an old copy of the Nodes could do harm without any resize of the controller's own.
    /// The autoscaler deletes a member that is offered as failed, which one that has joined since
    /// is not, and the leave of one whose Node is not Ready is cut short.
    pub fn needs_fresh_nodes(&self) -> bool {
        let mut members = self.groups.iter().flat_map(|group| &group.members);
        members.any(|member| match member.state {
            MemberState::Failed => !member.is_vacant(),
            MemberState::Deleting => member.node.as_ref().is_some_and(|it| !it.is_ready),
            _ => false,
        })
    }
}

impl Group {
    /// Every member, as the autoscaler is to see it.
    pub fn instances(&self, provider_ids: &ProviderIdCache) -> Vec<OfferedInstance<'_>> {
        let has_agents = self.members.iter().any(|member| member.verdict().is_some());

        let mut instances = Vec::new();
        for member in &self.members {
            let problem = match member.state {
                MemberState::Failed => member.problem.as_ref(),
                _ if member.awaits_server() && self.overdue > 0 => Some(&*NO_SERVER),
                _ => None,
            };
            instances.push(OfferedInstance {
                id: provider_ids.instance_id(self, member),
                phase: phase_of(member, has_agents),
                problem,
            });
        }

        for number in 0..self.overdue.min(self.unlisted) {
            instances.push(OfferedInstance {
                id: unmet_order_id(self, number),
                phase: InstancePhase::Creating,
                problem: Some(&NO_SERVER),
            });
        }
        instances
    }
}

/// Where agents run, a member is delivered only once its own has accepted the machine.
fn phase_of(member: &Member, has_agents: bool) -> InstancePhase {
    let is_accepted = matches!(
        member.verdict(),
        Some(JoinVerdict::Joined | JoinVerdict::Short(_))
    );

    if member.state == MemberState::Deleting {
        InstancePhase::Deleting
    } else if member.is_alive() && (is_accepted || !has_agents) {
        InstancePhase::Running
    } else {
        InstancePhase::Creating
    }
}

impl FailureCause {
    /// Whether the autoscaler should class it as being out of resources.
    pub fn is_shortage(self) -> bool {
        matches!(
            self,
            Self::QuotaExceeded | Self::NoValidHost | Self::NeverStarted
        )
    }
}
