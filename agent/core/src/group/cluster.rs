//! A cluster and its worker groups, as one pass over the cloud saw them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::safeguard::Safeguard;
use super::{Flavor, Member, Quota, State};
use crate::{Failure, Reason};

#[derive(Clone, Debug)]
pub struct Cluster {
    pub uuid: String,
    pub name: String,
    /// Magnum resizes to zero only from API version 1.10.
    pub takes_zero: bool,
    /// Workers only, so that no plan can reach the masters.
    pub groups: Vec<Group>,
}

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

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub name: String,
    pub role: String,
    pub driver: Driver,
    /// What was last asked of Magnum, which may never have happened.
    pub node_count: u32,
    pub min: u32,
    pub max: Option<u32>,
    pub status: Status,
    pub status_reason: String,
    /// When the service that lists the members last updated the group, by its own clock.
    pub revision: Option<Timestamp>,
    /// Magnum's own autoscaler drives it.
    pub autoscaled: bool,
    pub members: Vec<Member>,
    /// Members that are ordered but not listed yet.
    pub unlisted: u32,
    /// Why the members could not be read.
    pub unread: Option<Failure>,
    /// The indices that Heat will never use again, if it said.
    pub retired: Option<BTreeSet<u32>>,
    pub flavor: Option<Flavor>,
    /// The project's working servers of that flavor, in any group.
    pub flavor_servers: Option<u32>,
    pub quota: Quota,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Missing,
    /// Never updated, so it cannot be the result of a resize.
    Created,
    Complete,
    Updating,
    Failed,
    /// Magnum accepts a resize in this status, and then drops it.
    Closed(String),
    Unknown(String),
}

impl Status {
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
    pub fn of_group(cluster: &Self, own: &Self, others: &[Self]) -> Self {
        let alike = |other: &Self| match (cluster, other) {
            (Self::Updating, Self::Closed(status)) => status.ends_with("_IN_PROGRESS"),
            (Self::Failed, Self::Closed(status)) => status.ends_with("_FAILED"),
            _ => cluster == other,
        };
        let applies =
            |status: Self| *own == status || (*cluster == status && !others.iter().any(alike));
        match (cluster, own) {
            (Self::Missing | Self::Closed(_) | Self::Unknown(_), _) => cluster.clone(),
            (_, Self::Closed(_) | Self::Unknown(_)) => own.clone(),
            _ if applies(Self::Updating) => Self::Updating,
            _ if applies(Self::Failed) => Self::Failed,
            (Self::Created, _) => Self::Created,
            _ => Self::Complete,
        }
    }

    pub fn describe(&self) -> &str {
        match self {
            Self::Missing => "without a status",
            Self::Created => "CREATE_COMPLETE",
            Self::Complete => "UPDATE_COMPLETE",
            Self::Updating => "UPDATE_IN_PROGRESS",
            Self::Failed => "UPDATE_FAILED",
            Self::Closed(status) | Self::Unknown(status) => status,
        }
    }

    pub fn is_quiet(&self) -> bool {
        matches!(self, Self::Created | Self::Complete | Self::Failed)
    }
}

impl Cluster {
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// The least that Magnum will resize the group to.
    pub fn floor(&self, group: &Group) -> u32 {
        group.min.max(u32::from(!self.takes_zero))
    }
}

impl Group {
    /// Takes in what the members say about the group: Magnum's status trails theirs, and its count leads them.
    pub fn reconcile(&mut self, stack_is_busy: bool) {
        if stack_is_busy && self.status.is_quiet() {
            self.status = Status::Updating;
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

    /// The members that are not on their way out.
    pub fn staying(&self) -> impl Iterator<Item = &Member> {
        self.members
            .iter()
            .filter(|member| member.state != State::Deleting)
    }

    pub fn count(&self, which: impl Fn(&Member) -> bool) -> u32 {
        self.members.iter().filter(|member| which(member)).count() as u32
    }

    pub fn listed(&self) -> u32 {
        self.count(|member| member.state != State::Deleting)
    }

    pub fn size(&self) -> u32 {
        self.listed() + self.unlisted
    }

    /// The size without the members that failed and have no machine.
    pub fn true_size(&self) -> u32 {
        self.size() - self.count(Member::is_vacant)
    }

    /// Servers that are ordered, and that no quota counts yet.
    pub fn ordered(&self) -> u32 {
        self.unlisted
            + self.count(|member| member.state == State::Creating && member.server_id.is_none())
    }

    pub fn member(&self, id: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The member with this stack index, server UUID, provider ID or node name.
    pub fn find(&self, text: &str) -> Result<Option<&Member>, Failure> {
        let mut matching = self.members.iter().filter(|member| member.answers_to(text));
        match (matching.next(), matching.next()) {
            (Some(one), Some(other)) => {
                let cause = format!(
                    "it names both member {} and member {}; use a server UUID",
                    one.id, other.id
                );
                Err(Failure::cannot(
                    Reason::AmbiguousMember,
                    "remove",
                    text,
                    cause,
                ))
            }
            (found, _) => Ok(found),
        }
    }

    /// Why the members cannot be trusted as the base of a new request yet: Magnum has taken a
    /// request that they do not show.
    pub fn unsettled(&self) -> Option<Failure> {
        let moving = |member: &Member| matches!(member.state, State::Creating | State::Deleting);
        let shown = match self.driver {
            Driver::Heat => self.listed() == self.node_count && self.members.iter().any(moving),
            Driver::ClusterApi | Driver::CapiHelm => self.size() == self.node_count,
        };
        let waiting = match self.status {
            Status::Missing => "Magnum to give a status for",
            Status::Updating if !shown && Safeguard::AwaitOtherWriter.is_on() => {
                "an update that is under way in"
            }
            _ => return None,
        };
        Some(Failure::new(
            Reason::ClusterBusy,
            format!("waiting for {waiting} {}", self.name),
        ))
    }

    /// Says so when Magnum's count is not what exists.
    pub fn disagreement(&self) -> Option<String> {
        (self.status.is_quiet() && self.unread.is_none() && self.node_count != self.listed()).then(
            || {
                format!(
                    "Magnum's node_count is {}, but there are {} members",
                    self.node_count,
                    self.listed()
                )
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Status::*;
    use super::*;

    #[test]
    fn another_group_s_trouble_is_not_this_group_s() {
        assert_eq!(Status::of_group(&Failed, &Complete, &[Failed]), Complete);
        assert_eq!(Status::of_group(&Failed, &Complete, &[Complete]), Failed);
        assert_eq!(
            Status::of_group(&Updating, &Created, &[Closed("CREATE_IN_PROGRESS".into())]),
            Complete
        );
        assert_eq!(Status::of_group(&Complete, &Updating, &[]), Updating);
        assert_eq!(Status::of_group(&Missing, &Complete, &[]), Missing);
    }
}
