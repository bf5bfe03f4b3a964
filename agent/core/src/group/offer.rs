//! What cluster-autoscaler is told: the cluster as it will be once everything that was acknowledged
//! is done, and how far each group may grow from there.

use std::collections::HashMap;

use jiff::Timestamp;

use super::provider_id::group_of_placeholder;
use super::{
    Cluster, ClusterRecord, FailureCause, Group, GroupStatus, Headroom, JoinVerdict, Member,
    MemberProblem, MemberState, ProviderIdCache,
};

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

            let headroom = Headroom::of(&cluster, group);
            let mut remarks = vec![format!("size {}", group.size()), headroom.describe()];
            if record.backoff_seconds(&group.name, now).is_some() {
                remarks.push("backing off after a failed join".to_owned());
            }
            remarks.extend(Headroom::of(read, as_read).warnings(as_read));

            groups.push(GroupOffer {
                name: group.name.clone(),
                min_size: cluster.floor(group),
                max_size: record.max_size(&cluster, group, now),
                explanation: remarks.join("; "),
            });
        }

        Self {
            cluster,
            groups,
            owners,
        }
    }

    /// The group of the instance with this provider ID.
    pub fn owner(&self, provider_id: &str) -> Option<&GroupOffer> {
        if let Some(server) = Member::server_in(provider_id) {
            let position = self.owners.get(&server.to_ascii_lowercase())?;
            return self.groups.get(*position);
        }

        let name = group_of_placeholder(provider_id)?;
        self.groups.iter().find(|group| group.name == name)
    }
}

impl ClusterRecord {
    /// The largest size to offer. `cluster` is the one from [`ClusterRecord::foresee`].
    pub(super) fn max_size(&self, cluster: &Cluster, group: &Group, now: Timestamp) -> u32 {
        let ceiling = Headroom::of(cluster, group).ceiling(group);
        let is_closed = matches!(
            group.status,
            GroupStatus::Closed(_) | GroupStatus::Unknown(_)
        );

        if is_closed || self.backoff_seconds(&group.name, now).is_some() {
            ceiling.min(group.size())
        } else {
            ceiling
        }
    }
}

impl Group {
    /// Every member, as the autoscaler is to see it.
    pub fn instances(&self, provider_ids: &ProviderIdCache) -> Vec<OfferedInstance<'_>> {
        let has_agents = self.members.iter().any(|member| member.verdict().is_some());

        let mut instances = Vec::new();
        for member in &self.members {
            instances.push(OfferedInstance {
                id: provider_ids.instance_id(self, member),
                phase: phase_of(member, has_agents),
                problem: member
                    .problem
                    .as_ref()
                    .filter(|_| member.state == MemberState::Failed),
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
