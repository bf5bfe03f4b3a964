//! Turns a request into the one call to Magnum that meets it, or into the reason why not.
//! A plan never needs more servers than a known limit allows, and names every member that it drops.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::headroom::clamp;
use super::safeguard::Safeguard;
use super::{Cluster, Driver, Group, Headroom, Member, State, Status};
use crate::{Failure, Reason};

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The final size. Without one, whoever is not named stays.
    pub to: Option<u32>,
    /// Member ids, or `None` if the caller chose nobody. A list, even an empty one, bounds how many may go.
    pub remove: Option<Vec<String>>,
    pub partial: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub requested: u32,
    /// The limits that refused or trimmed the request.
    pub limited_by: Vec<String>,
    /// `None` if the group is as requested already.
    pub resize: Result<Option<Resize>, Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resize {
    pub count: u32,
    pub remove: Vec<Victim>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Victim {
    pub id: String,
    pub server_id: Option<String>,
}

impl Victim {
    pub fn of(member: &Member) -> Self {
        Self {
            id: member.id.clone(),
            server_id: member.server_id.clone(),
        }
    }

    /// An index can pass to a new server, and a failed member can be rebuilt: neither is the victim.
    pub fn is(&self, member: &Member) -> bool {
        let same_server = member.server_id == self.server_id
            || (member.server_id.is_none() && !member.is_alive());
        member.id == self.id && (same_server || !Safeguard::SameServer.is_on())
    }
}

impl Resize {
    pub fn names(&self, member: &Member) -> bool {
        self.remove.iter().any(|victim| victim.id == member.id)
    }

    /// The servers that it orders. Heat builds again each failed member that it keeps.
    pub fn new_servers(&self, group: &Group) -> u32 {
        let kept = group
            .staying()
            .filter(|member| !member.is_vacant() && !self.names(member))
            .count() as u32;
        self.count.saturating_sub(kept + group.unlisted)
    }

    /// Whether it does all that the request asks for.
    pub fn meets(&self, request: &Request) -> bool {
        let ids = request.remove.as_deref().unwrap_or_default();
        request.to.map_or(!ids.is_empty(), |to| to == self.count)
            && ids
                .iter()
                .all(|id| self.remove.iter().any(|victim| victim.id == *id))
    }

    pub fn describe(&self) -> String {
        let ids: Vec<_> = self
            .remove
            .iter()
            .map(|victim| victim.id.as_str())
            .collect();
        let dropping = if ids.is_empty() {
            String::new()
        } else {
            format!(", dropping {}", ids.join(" "))
        };
        format!("resize to {}{dropping}", self.count)
    }
}

pub fn plan(cluster: &Cluster, group: &Group, request: &Request) -> Plan {
    let ids = request.remove.as_deref().unwrap_or_default();
    let named: Vec<_> = group
        .staying()
        .filter(|member| ids.contains(&member.id))
        .collect();
    let requested = request.to.unwrap_or(group.size() - named.len() as u32);
    let mut planner = Planner {
        cluster,
        group,
        request,
        named,
        requested,
        limited_by: Vec::new(),
    };
    let resize = planner.decide();
    Plan {
        requested,
        limited_by: planner.limited_by,
        resize,
    }
}

struct Planner<'a> {
    cluster: &'a Cluster,
    group: &'a Group,
    request: &'a Request,
    named: Vec<&'a Member>,
    requested: u32,
    limited_by: Vec<String>,
}

impl Planner<'_> {
    fn decide(&mut self) -> Result<Option<Resize>, Failure> {
        let group = self.group;
        if let Some(failure) = &group.unread {
            return Err(failure.clone());
        }
        if self.is_met() {
            return Ok(None);
        }
        self.group_takes_requests()?;
        let unnamed = group.size() - self.named.len() as u32;
        if self.request.remove.is_some() && self.requested < unnamed {
            let cause = format!(
                "that drops {} members, and {} were named",
                group.size() - self.requested,
                self.named.len()
            );
            return Err(self.refusal(Reason::TooFewNamed, cause));
        }
        let count = self.within_max()?;
        let count = self.within_quota(count)?;
        self.above_min(count)?;
        let resize = self.choose(count);
        self.driver_obeys(&resize)?;
        Ok(Some(resize))
    }

    fn is_met(&self) -> bool {
        let Self { group, request, .. } = self;
        let stuck =
            |member: &Member| member.state == State::Deleting && group.status == Status::Failed;
        if request.to.is_none() {
            let named =
                |member: &Member| request.remove.iter().flatten().any(|id| *id == member.id);
            return self.named.is_empty()
                && group.count(|member| named(member) && stuck(member)) == 0;
        }
        let miscounted =
            group.node_count != group.size() && group.status.is_quiet() && !group.autoscaled;
        let needs_mending =
            miscounted || group.count(|member| member.is_vacant() || stuck(member)) > 0;
        self.requested == group.size() && self.named.is_empty() && !needs_mending
    }

    fn group_takes_requests(&self) -> Result<(), Failure> {
        match &self.group.status {
            _ if self.group.autoscaled => Err(self.refusal(
                Reason::AutoscaledByMagnum,
                "Magnum's own autoscaler drives it (auto_scaling_enabled)",
            )),
            Status::Closed(status) => Err(self.refusal(
                Reason::ClusterNotReady,
                format!("Magnum drops a resize in {status}"),
            )),
            Status::Unknown(status) => Err(self.refusal(
                Reason::UnknownStatus,
                format!("Magnum reports the status {status}"),
            )),
            _ => Ok(()),
        }
    }

    fn within_max(&self) -> Result<u32, Failure> {
        match self.group.max {
            Some(max) if self.requested > max && self.request.partial && max > self.kept() => {
                Ok(max)
            }
            Some(max) if self.requested > max => {
                Err(self.refusal(Reason::AboveMaximum, format!("its maximum is {max}")))
            }
            _ => Ok(self.requested),
        }
    }

    fn above_min(&self, count: u32) -> Result<(), Failure> {
        if count < self.group.min {
            return Err(self.refusal(
                Reason::BelowMinimum,
                format!("its minimum is {}", self.group.min),
            ));
        }
        if count < self.cluster.floor(self.group) {
            return Err(self.refusal(
                Reason::ZeroUnsupported,
                "an empty group needs Magnum API 1.10, and this cloud has 1.9",
            ));
        }
        Ok(())
    }

    /// The members that stay and need no new server. Those that go free nothing in time to count.
    fn kept(&self) -> u32 {
        self.group.true_size()
            - self
                .named
                .iter()
                .filter(|member| !member.is_vacant())
                .count() as u32
    }

    fn within_quota(&mut self, count: u32) -> Result<u32, Failure> {
        let (kept, unnamed) = (self.kept(), self.group.size() - self.named.len() as u32);
        let needed = count.saturating_sub(kept);
        if needed == 0 {
            return Ok(count);
        }
        let headroom = Headroom::of(self.cluster, self.group);
        let only_removes = count <= unnamed && count < self.group.size();
        if !headroom.unread.is_empty() && !only_removes {
            let causes: Vec<_> = headroom
                .unread
                .iter()
                .map(|failure| failure.message.as_str())
                .collect();
            return Err(self.refusal(Reason::QuotaUnknown, causes.join("; ")));
        }
        let fits = headroom.least().map_or(u32::MAX, clamp);
        if needed <= fits {
            return Ok(count);
        }
        self.limited_by = headroom.short_of(fits + 1);
        // A bare removal also drops the failed members that Heat would otherwise try, and fail, to build.
        let trims = self.request.to.is_none()
            || (self.request.partial && (fits > 0 || !self.named.is_empty()));
        if trims && kept + fits >= self.cluster.floor(self.group) {
            return Ok(kept + fits);
        }
        let short = headroom
            .gauges
            .iter()
            .filter(|gauge| clamp(gauge.fits) < needed);
        let short = short.map(|it| {
            format!(
                "{} (room for {}, {} of {} used)",
                it.name,
                clamp(it.fits),
                it.used,
                it.limit
            )
        });
        let cause = format!(
            "{needed} more would exceed {}",
            short.collect::<Vec<_>>().join(", ")
        );
        Err(self.refusal(Reason::QuotaExceeded, cause))
    }

    /// Those named, then the least useful until the count is met.
    fn choose(&self, count: u32) -> Resize {
        let group = self.group;
        let is_named = |member: &Member| self.named.iter().any(|named| named.id == member.id);
        let mut others: Vec<_> = group.staying().filter(|member| !is_named(member)).collect();
        others.sort_by_key(|member| {
            (
                worth(member),
                Reverse((member.id.len(), member.id.as_str())),
            )
        });
        let surplus = others.len().saturating_sub(count as usize);
        // Heat never rebuilds a server that was deleted behind its back, so growth replaces the vacant.
        let replaced = if count >= group.size() {
            others.iter().filter(|member| member.is_vacant()).count()
        } else {
            0
        };
        let chosen = &others[..surplus.max(replaced)];
        let goes = |member: &&Member| {
            is_named(member)
                || chosen.iter().any(|it| it.id == member.id)
                || is_stalled(group, member)
        };
        Resize {
            count,
            remove: group.members.iter().filter(goes).map(Victim::of).collect(),
        }
    }

    fn driver_obeys(&self, resize: &Resize) -> Result<(), Failure> {
        let group = self.group;
        let cause = match group.driver {
            // Magnum says that those machines exist, so they only have names that we do not know.
            _ if group.unlisted > 0
                && resize.count < group.size()
                && matches!(group.status, Status::Created | Status::Complete)
                && group.driver != Driver::Heat =>
            {
                "some of its members could not be found; give a kubeconfig, so that their Nodes can be"
            }
            _ if resize.remove.is_empty() || !Safeguard::DriverLimits.is_on() => return Ok(()),
            Driver::CapiHelm => {
                "the capi-helm driver cannot remove a chosen node, and would delete any"
            }
            Driver::ClusterApi if group.unlisted > 0 => {
                "the Cluster API driver cannot remove a chosen node while a machine has no server"
            }
            Driver::ClusterApi if resize.count + resize.remove.len() as u32 != group.size() => {
                "the Cluster API driver removes a node only when the count falls with it"
            }
            Driver::ClusterApi | Driver::Heat => return Ok(()),
        };
        Err(self.refusal(Reason::RemovalUnsupported, cause))
    }

    fn refusal(&self, reason: Reason, cause: impl std::fmt::Display) -> Failure {
        Failure::cannot(
            reason,
            "resize",
            format_args!("{} to {}", self.group.name, self.requested),
            cause,
        )
    }
}

fn worth(member: &Member) -> u8 {
    match member.state {
        State::Failed if member.is_vacant() => u8::from(member.lost_server_id.is_none()),
        State::Failed | State::Deleting => 2,
        State::Creating if member.server_id.is_none() => 3,
        State::Degraded => 4,
        State::Creating => 5,
        State::Running if member.node.is_none() => 6,
        State::Running => 7,
    }
}

/// One that Heat is still deleting is never named: its index may be in use again when the request arrives.
fn is_stalled(group: &Group, member: &Member) -> bool {
    group.driver == Driver::Heat && member.state == State::Deleting && group.status.is_quiet()
}
