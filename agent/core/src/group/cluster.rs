//! A cluster and its worker groups, as one pass over the cloud saw them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::{Flavor, GroupSettings, Member, MemberState, Members, NodeReading, Quota};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// A Magnum cluster.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub uuid: String,
    pub name: String,
    /// Magnum resizes to zero only from API version 1.10.
    pub takes_zero: bool,
    /// Workers only, so that no plan can reach the masters.
    pub groups: Vec<Group>,
}

/// The Magnum driver, which decides what a resize can choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    /// Removes members by index, then keeps the lowest indices that were never named.
    #[default]
    Heat,
    /// Marks the named servers, which go first when the count falls.
    ClusterApi,
    /// Ignores names.
    CapiHelm,
}

/// A node group: what Magnum says of it, the members that exist, and the limits on more.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub name: String,
    pub role: String,
    pub driver: Driver,
    /// What was last asked of Magnum, which may never have happened.
    pub node_count: u32,
    pub min: u32,
    /// The owner's, even while a fence stands in its place.
    pub max: Option<u32>,
    /// The field `max_node_count`, as Magnum has it now.
    pub stored_max: Option<u32>,
    /// Where plimsoll's fence holds that field.
    pub fenced_at: Option<u32>,
    /// A second copy of its last request may yet give a failed member a server.
    pub may_be_rebuilt: bool,
    pub status: GroupStatus,
    pub status_reason: String,
    /// When the service that lists the members last updated the group, by its own clock.
    pub revision: Option<Timestamp>,
    /// Magnum's own autoscaler drives it.
    pub autoscaled: bool,
    pub members: Members,
    /// Members that are ordered but not listed yet.
    pub unlisted: u32,
    /// How many of those that have no server have waited too long for one, under Cluster API.
    pub overdue: u32,
    /// Why an unlisted member may be a running one whose server was not found, and the remedy.
    pub may_hide_members: Option<&'static str>,
    /// The members are the Machines of the management cluster, with their marks.
    pub has_exact_members: bool,
    pub nodes: NodeReading,
    /// The configuration keeps the autoscaler and the controller from it.
    pub is_left_out: bool,
    /// The least size that the configuration lets the autoscaler choose.
    pub autoscaler_min: u32,
    /// Why the members could not be read.
    pub unread: Option<Failure>,
    /// The indices that Heat will never use again, if it said.
    pub retired: Option<BTreeSet<u32>>,
    pub flavor: Option<Flavor>,
    /// The project's working servers in that flavor's pool, in any group.
    pub flavor_servers: Option<u32>,
    pub quota: Quota,
    pub settings: GroupSettings,
}

/// Magnum's statuses, grouped by what they mean for a resize.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum GroupStatus {
    #[default]
    Missing,
    /// Never updated, so it cannot be the result of a resize.
    Created,
    Complete,
    Updating,
    Failed,
    /// The group was never made whole. Its cluster takes a resize all the same, which mends it.
    CreateFailed,
    /// It is being made or deleted, or Magnum would accept a resize and then drop it.
    Closed(String),
    /// One that this version has never heard of.
    Unknown(String),
}

impl GroupStatus {
    /// Reads Magnum's `status`, which may be null.
    pub fn parse(status: Option<&str>) -> Self {
        match status.unwrap_or_default() {
            "" => Self::Missing,
            "CREATE_COMPLETE" => Self::Created,
            "UPDATE_COMPLETE" | "RESUME_COMPLETE" | "RESTORE_COMPLETE" | "SNAPSHOT_COMPLETE"
            | "CHECK_COMPLETE" | "ADOPT_COMPLETE" => Self::Complete,
            "UPDATE_IN_PROGRESS" => Self::Updating,
            "UPDATE_FAILED" | "ROLLBACK_COMPLETE" => Self::Failed,
            closed @ ("CREATE_IN_PROGRESS"
            | "DELETE_IN_PROGRESS"
            | "ROLLBACK_IN_PROGRESS"
            | "CREATE_FAILED"
            | "DELETE_FAILED"
            | "RESUME_FAILED"
            | "ROLLBACK_FAILED"
            | "DELETE_COMPLETE") => Self::Closed(closed.into()),
            unknown => Self::Unknown(unknown.into()),
        }
    }

    /// The cluster's status sums up all of its groups, so it counts for this one only when none of
    /// the `others` explains it.
    pub fn of_group(driver: Driver, cluster: &Self, own: &Self, others: &[Self]) -> Self {
        // magnum-cluster-api ends the cluster's update only once every group is complete.
        let is_held_up = driver == Driver::ClusterApi
            && *cluster == Self::Updating
            && others.iter().any(|it| it.describe().ends_with("_FAILED"));
        let is_explained = is_held_up || others.iter().any(|other| other.explains(cluster));
        let applies = |status: Self| *own == status || (*cluster == status && !is_explained);
        let was_never_made = own.describe() == Self::CreateFailed.describe();

        match (cluster, own) {
            (Self::Missing | Self::Closed(_) | Self::Unknown(_), _) => cluster.clone(),
            (_, Self::Closed(_) | Self::Unknown(_)) if !was_never_made => own.clone(),
            _ if applies(Self::Updating) => Self::Updating,
            _ if was_never_made => Self::CreateFailed,
            _ if applies(Self::Failed) => Self::Failed,
            (Self::Created, _) => Self::Created,
            _ => Self::Complete,
        }
    }

    /// Whether a group in this status would give the cluster that one.
    fn explains(&self, cluster: &Self) -> bool {
        match (cluster, self) {
            (Self::Updating, Self::Closed(status)) => status.ends_with("_IN_PROGRESS"),
            (Self::Failed, Self::Closed(status)) => status.ends_with("_FAILED"),
            _ => cluster == self,
        }
    }

    /// In Magnum's own words.
    pub fn describe(&self) -> &str {
        match self {
            Self::Missing => "without a status",
            Self::Created => "CREATE_COMPLETE",
            Self::Complete => "UPDATE_COMPLETE",
            Self::Updating => "UPDATE_IN_PROGRESS",
            Self::Failed => "UPDATE_FAILED",
            Self::CreateFailed => "CREATE_FAILED",
            Self::Closed(status) | Self::Unknown(status) => status,
        }
    }

    /// No operation is under way, and Magnum would take one.
    pub fn is_quiet(&self) -> bool {
        self.is_complete() || self.is_failed()
    }

    /// The last operation failed, and Magnum would take another.
    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Failed | Self::CreateFailed)
    }

    /// The last operation succeeded.
    pub(super) fn is_complete(&self) -> bool {
        matches!(self, Self::Created | Self::Complete)
    }
}

impl Cluster {
    /// The worker group of this name.
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// The group of this name, which was there before and may have been deleted since.
    pub fn existing_group(&self, name: &str) -> Result<&Group, Failure> {
        self.group(name).ok_or_else(|| {
            Failure::cannot(
                Reason::GroupDeleted,
                "read node group",
                name,
                "it no longer exists",
            )
        })
    }

    /// As [`Cluster::existing_group`], and fails too if its members could not be read.
    pub fn readable_group(&self, name: &str) -> Result<&Group, Failure> {
        let group = self.existing_group(name)?;
        match &group.unread {
            Some(failure) => Err(failure.clone()),
            None => Ok(group),
        }
    }

    pub(super) fn readable_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.unread.is_none())
    }

    /// Everything that failed to read, each failure once.
    pub fn read_failures(&self) -> Vec<Failure> {
        let mut failures = Vec::new();
        for group in &self.groups {
            for failure in group.unread.iter().chain(&group.quota.unread) {
                if !failures.contains(failure) {
                    failures.push(failure.clone());
                }
            }
        }
        failures
    }

    /// Fills in each group that could not be read from an earlier read, and leaves it marked as
    /// unread. The autoscaler would otherwise take it for a group that had lost its nodes.
    pub fn keep_last_known(&mut self, earlier: Self) {
        for known in earlier.groups {
            if let Some(group) = self.group_mut(&known.name)
                && group.unread.is_some()
            {
                *group = Group {
                    unread: group.unread.take(),
                    ..known
                };
            }
        }
    }

    /// Replaces its groups with those of a later read, which may leave some out.
    pub fn refresh(&mut self, later: Self) {
        for fresh in later.groups {
            if let Some(group) = self.group_mut(&fresh.name) {
                *group = fresh;
            }
        }
    }

    fn group_mut(&mut self, name: &str) -> Option<&mut Group> {
        self.groups.iter_mut().find(|group| group.name == name)
    }

    /// The least that Magnum will resize the group to.
    pub fn floor(&self, group: &Group) -> u32 {
        group.min.max(u32::from(!self.takes_zero))
    }
}

impl Group {
    /// Takes in what the members say about the group: Magnum's status trails theirs, and its count
    /// leads them.
    pub fn reconcile(&mut self, stack_is_busy: bool) {
        if stack_is_busy && self.status.is_quiet() {
            self.status = GroupStatus::Updating;
        }

        let count_will_be_met = match self.driver {
            Driver::Heat => !self.status.is_quiet() || self.unread.is_some(),
            Driver::ClusterApi | Driver::CapiHelm => !self.autoscaled,
        };
        self.unlisted = if count_will_be_met {
            self.node_count.saturating_sub(self.listed())
        } else {
            0
        };
    }

    /// A failed member whose server runs may have a ready Node, and the autoscaler would delete it
    /// undrained. So while the Nodes fail to read, it is only degraded.
    pub(super) fn doubt_failures(&mut self) {
        if self.nodes != NodeReading::Failed {
            return;
        }

        for member in &mut self.members {
            if member.state == MemberState::Failed && !member.is_vacant() && !member.is_down {
                member.state = MemberState::Degraded;
            }
        }
    }

    /// The members that are not on their way out.
    pub fn staying(&self) -> impl Iterator<Item = &Member> {
        self.members
            .iter()
            .filter(|member| member.state != MemberState::Deleting)
    }

    /// How many members `which` holds for.
    pub fn count(&self, which: impl Fn(&Member) -> bool) -> u32 {
        self.members.iter().filter(|member| which(member)).count() as u32
    }

    /// How many members are in this state.
    pub fn count_in(&self, state: MemberState) -> u32 {
        self.count(|member| member.state == state)
    }

    /// How many members exist and stay.
    pub fn listed(&self) -> u32 {
        self.staying().count() as u32
    }

    /// The members that stay, and those that are ordered. Magnum's `node_count` may differ.
    pub fn size(&self) -> u32 {
        self.listed() + self.unlisted
    }

    /// The size without the members that failed and have no machine.
    pub fn true_size(&self) -> u32 {
        self.size() - self.count(Member::is_vacant)
    }

    /// Servers that are ordered, and that no quota counts yet.
    pub fn ordered(&self) -> u32 {
        self.unlisted + self.count(Member::awaits_server)
    }

    /// The member with this [`Member::id`].
    pub fn member(&self, id: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The member with this stack index, server UUID, provider ID or node name.
    pub fn find(&self, text: &str) -> Result<Option<&Member>, Failure> {
        let mut matching = self.members.iter().filter(|member| member.answers_to(text));
        let found = matching.next();

        if let Some(one) = found
            && let Some(other) = matching.next()
        {
            let cause = format!(
                "it names both member {} and member {}; use a server UUID",
                one.id, other.id
            );
            return Err(Failure::cannot(
                Reason::AmbiguousMember,
                "remove",
                text,
                cause,
            ));
        }
        Ok(found)
    }

    /// Why the members cannot be trusted as the base of a new request yet: Magnum has taken a
    /// request that they do not show.
    pub fn unsettled(&self) -> Option<Failure> {
        let shown = match self.driver {
            Driver::Heat => {
                self.listed() == self.node_count && self.members.iter().any(Member::is_moving)
            }
            Driver::ClusterApi | Driver::CapiHelm => self.size() == self.node_count,
        };

        let waiting = match self.status {
            GroupStatus::Missing => "Magnum to give a status for",
            GroupStatus::Updating if !shown && Safeguard::AwaitOtherWriter.is_on() => {
                "an update that is under way in"
            }
            _ if self.may_be_rebuilt => "any repeat of the last update of",
            _ => return None,
        };
        Some(Failure::new(
            Reason::ClusterBusy,
            format!("waiting for {waiting} {}", self.name),
        ))
    }

    /// What an operator should know of the marks and the fence that plimsoll may have left.
    pub fn leftovers(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        let verb = if self.has_exact_members {
            "carries"
        } else {
            "may carry"
        };
        for member in self.marked() {
            let name = &member.name;
            remarks.push(format!(
                "{name} {verb} a delete mark, so a lower count takes it first"
            ));
        }

        if let Some(max) = self.fenced_at {
            remarks.push(format!(
                "a fence holds Magnum's max_node_count at {max}; `plimsoll group unfence` lifts it"
            ));
        }
        remarks
    }

    /// Says so when Magnum's count is not what exists.
    pub fn disagreement(&self) -> Option<String> {
        let listed = self.listed();
        if !self.status.is_quiet() || self.unread.is_some() || self.node_count == listed {
            return None;
        }

        Some(format!(
            "Magnum's node_count is {}, but there are {listed} members",
            self.node_count
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::GroupStatus::*;
    use super::*;

    #[test]
    fn another_group_s_trouble_is_not_this_group_s() {
        assert_eq!(
            GroupStatus::of_group(Driver::Heat, &Failed, &Complete, &[Failed]),
            Complete
        );
        assert_eq!(
            GroupStatus::of_group(Driver::Heat, &Failed, &Complete, &[Complete]),
            Failed
        );
        assert_eq!(
            GroupStatus::of_group(
                Driver::Heat,
                &Updating,
                &Created,
                &[Closed("CREATE_IN_PROGRESS".into())]
            ),
            Complete
        );
        assert_eq!(
            GroupStatus::of_group(Driver::Heat, &Complete, &Updating, &[]),
            Updating
        );
        assert_eq!(
            GroupStatus::of_group(Driver::Heat, &Missing, &Complete, &[]),
            Missing
        );

        for (driver, expected) in [(Driver::ClusterApi, Complete), (Driver::Heat, Updating)] {
            let status = GroupStatus::of_group(driver, &Updating, &Complete, &[Failed]);
            assert_eq!(status, expected);
        }

        let never_made = GroupStatus::parse(Some("CREATE_FAILED"));
        assert_eq!(
            GroupStatus::of_group(Driver::Heat, &Failed, &never_made, &[]),
            CreateFailed
        );
        assert_eq!(
            GroupStatus::of_group(Driver::Heat, &never_made, &never_made, &[]),
            never_made
        );
    }
}
