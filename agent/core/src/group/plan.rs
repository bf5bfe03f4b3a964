//! Turns a request into the one call to Magnum that meets it, or into the reason why not.
//! A plan never needs more servers than a known limit allows, and names every member that it drops.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::removal::{self, Leeway};
use super::{Cluster, Driver, Group, GroupStatus, Headroom, Member, MemberState, Route};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// What is asked of a group, by an operator or by one of the autoscaler's orders.
#[derive(Clone, Debug, Default)]
pub(super) struct ResizeRequest {
    /// The final size. Without one, whoever is not named stays.
    pub to: Option<u32>,
    /// Member ids, or `None` if the caller chose nobody. A list, even an empty one, bounds how many
    /// may go.
    pub remove: Option<Vec<String>>,
    /// Grant what fits, rather than all or nothing.
    pub partial: bool,
    pub leeway: Leeway,
}

/// The answer to a request.
#[derive(Clone, Debug)]
pub struct ResizePlan {
    /// The total size that the request comes to.
    pub requested: u32,
    /// The limits that refused or trimmed the request.
    pub limited_by: Vec<String>,
    /// `None` if the group is as requested already. A failure with the reason `RemovalWaiting` is
    /// no refusal: the same request may be granted on a later read.
    pub resize: Result<Option<Resize>, Failure>,
    /// The resize removes only the members that keep the others from being named. The request
    /// must be planned again once it is done.
    pub is_first_step: bool,
}

/// One call to Magnum: its `node_count` and `nodes_to_remove`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resize {
    pub count: u32,
    /// The members that are to go, whether or not the call names them.
    pub remove: Vec<Victim>,
    #[serde(default, skip_serializing_if = "Route::is_default")]
    pub route: Route,
    /// Members that are unhealthy or may carry a delete mark, and so may go in the place of others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub at_risk: Vec<Victim>,
}

/// A member that was chosen to go, and the server that it had then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Victim {
    pub id: String,
    pub server_id: Option<String>,
}

impl Victim {
    pub(super) fn of(member: &Member) -> Self {
        Self {
            id: member.id.clone(),
            server_id: member.server_id.clone(),
        }
    }

    /// An index can pass to a new server, and a failed member can be rebuilt: neither is the
    /// victim.
    pub(super) fn is(&self, member: &Member) -> bool {
        let same_server = member.server_id == self.server_id
            || (member.server_id.is_none() && !member.is_alive());
        member.id == self.id && (same_server || !Safeguard::SameServer.is_on())
    }
}

impl Resize {
    /// A call that names whom it removes.
    pub(super) fn new(count: u32, remove: Vec<Victim>) -> Self {
        Self {
            count,
            remove,
            route: Route::Names,
            at_risk: Vec::new(),
        }
    }

    /// What Magnum is given as `nodes_to_remove`.
    pub fn nodes_to_remove(&self) -> Vec<&str> {
        match self.route {
            Route::Names => self.ids(),
            Route::Count | Route::Marks => Vec::new(),
        }
    }

    /// Whether the member goes, or may go in the place of another.
    pub fn may_take(&self, member: &Member) -> bool {
        self.names(member) || self.at_risk.iter().any(|victim| victim.id == member.id)
    }

    /// The names of the Nodes of the members that it may take.
    pub fn nodes_at_stake(&self, group: &Group) -> Vec<String> {
        let victims = group.members.iter().filter(|it| self.may_take(it));
        let nodes = victims.filter_map(|member| member.node.as_ref());
        nodes.map(|node| node.name.clone()).collect()
    }

    /// Whether the driver marks the named Machines, which stay marked should they stay.
    pub(super) fn leaves_marks(&self, group: &Group) -> bool {
        group.driver == Driver::ClusterApi && self.route == Route::Names
    }

    /// Whether the member is among those that go.
    pub(super) fn names(&self, member: &Member) -> bool {
        self.remove.iter().any(|victim| victim.id == member.id)
    }

    /// The servers that it orders. Heat builds again each failed member that it keeps.
    pub(super) fn new_servers(&self, group: &Group) -> u32 {
        let kept = group
            .staying()
            .filter(|member| !member.is_vacant() && !self.names(member))
            .count() as u32;
        self.count.saturating_sub(kept + group.unlisted)
    }

    /// Whether it does all that the request asks for.
    pub(super) fn meets(&self, request: &ResizeRequest) -> bool {
        let has_the_size = match request.to {
            Some(to) => to == self.count,
            None => !request.named().is_empty(),
        };
        let ids = self.ids();
        has_the_size && request.named().iter().all(|id| ids.contains(&id.as_str()))
    }

    /// "resize to 3, dropping 1 4".
    pub(super) fn describe(&self) -> String {
        if self.remove.is_empty() {
            format!("resize to {}", self.count)
        } else {
            format!(
                "resize to {}, dropping {}",
                self.count,
                self.ids().join(" ")
            )
        }
    }

    fn ids(&self) -> Vec<&str> {
        self.remove.iter().map(|victim| &*victim.id).collect()
    }
}

impl ResizeRequest {
    fn named(&self) -> &[String] {
        self.remove.as_deref().unwrap_or_default()
    }
}

/// Plans a request for one of the cluster's groups.
pub(super) fn plan_resize(cluster: &Cluster, group: &Group, request: &ResizeRequest) -> ResizePlan {
    let named: Vec<_> = group
        .staying()
        .filter(|member| request.named().contains(&member.id))
        .collect();
    let requested = request.to.unwrap_or(group.size() - named.len() as u32);

    let mut planner = Planner {
        cluster,
        group,
        request,
        named,
        requested,
        limited_by: Vec::new(),
        is_first_step: false,
    };
    let resize = planner.decide();

    ResizePlan {
        requested,
        limited_by: planner.limited_by,
        resize,
        is_first_step: planner.is_first_step,
    }
}

struct Planner<'a> {
    cluster: &'a Cluster,
    group: &'a Group,
    request: &'a ResizeRequest,
    /// The members that the request names, less those that are going already.
    named: Vec<&'a Member>,
    requested: u32,
    limited_by: Vec<String>,
    is_first_step: bool,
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
        self.drops_only_the_named()?;

        let count = self.within_max()?;
        let count = self.within_quota(count)?;
        self.above_min(count)?;

        let wanted = self.choose(count);
        self.knows_whom_it_chose(&wanted)?;

        let resize = removal::route(group, wanted, &self.request.leeway)
            .map_err(|hindrance| self.hindered(hindrance))?;
        self.is_first_step = resize.count > count;
        Ok(Some(resize))
    }

    /// Whether there is nothing to send.
    fn is_met(&self) -> bool {
        let Self { group, request, .. } = self;
        if !self.named.is_empty() {
            return false;
        }

        if request.to.is_none() {
            let mut stuck = group.members.iter().filter(|it| is_stuck(group, it));
            return !stuck.any(|member| request.named().contains(&member.id));
        }

        let is_miscounted =
            group.node_count != group.size() && group.status.is_quiet() && !group.autoscaled;
        let has_broken_members = group
            .members
            .iter()
            .any(|member| member.is_vacant() || is_stuck(group, member));
        self.requested == group.size() && !is_miscounted && !has_broken_members
    }

    /// The size once the named members have gone.
    fn unnamed(&self) -> u32 {
        self.group.size() - self.named.len() as u32
    }

    fn drops_only_the_named(&self) -> Result<(), Failure> {
        if self.request.remove.is_none() || self.requested >= self.unnamed() {
            return Ok(());
        }

        let dropped = self.group.size() - self.requested;
        let cause = format!(
            "that drops {dropped} of the members, and names {}",
            self.named.len()
        );
        Err(self.refusal(Reason::TooFewNamed, cause))
    }

    fn group_takes_requests(&self) -> Result<(), Failure> {
        match &self.group.status {
            _ if self.group.autoscaled => Err(self.refusal(
                Reason::AutoscaledByMagnum,
                "Magnum's own autoscaler drives it (auto_scaling_enabled)",
            )),
            GroupStatus::Closed(status) => Err(self.refusal(
                Reason::ClusterNotReady,
                format!("it or its cluster is {status}"),
            )),
            GroupStatus::Unknown(status) => Err(self.refusal(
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
        let going = self.named.iter().filter(|member| !member.is_vacant());
        self.group.true_size() - going.count() as u32
    }

    /// The count, trimmed to what fits if the request allows that.
    fn within_quota(&mut self, count: u32) -> Result<u32, Failure> {
        let kept = self.kept();
        let needed = count.saturating_sub(kept);
        if needed == 0 {
            return Ok(count);
        }

        let headroom = Headroom::of(self.cluster, self.group);
        let only_removes = count <= self.unnamed() && count < self.group.size();
        if !headroom.unread.is_empty() && !only_removes {
            let causes: Vec<_> = headroom.unread.iter().map(|it| &*it.message).collect();
            return Err(self.refusal(Reason::QuotaUnknown, causes.join("; ")));
        }

        let room = headroom.known_room();
        if needed <= room {
            return Ok(count);
        }
        self.limited_by = headroom.short_of(room + 1);

        // A bare removal also drops the failed members that Heat would otherwise try, and fail, to
        // build.
        let is_bare_removal = self.request.to.is_none();
        let does_something = room > 0 || !self.named.is_empty();
        let may_trim = is_bare_removal || (self.request.partial && does_something);
        if may_trim && kept + room >= self.cluster.floor(self.group) {
            return Ok(kept + room);
        }

        Err(self.refusal(Reason::QuotaExceeded, headroom.shortage(needed)))
    }

    /// Those named, then the least useful until the count is met.
    fn choose(&self, count: u32) -> Resize {
        let group = self.group;
        let mut others: Vec<_> = group
            .staying()
            .filter(|member| !is_among(&self.named, member))
            .collect();
        // The newest go first. The length comes before the text, so that 10 is newer than 9.
        others.sort_by_key(|member| {
            (
                removal::precedence(group, member),
                worth(member),
                Reverse((member.id.len(), member.id.as_str())),
            )
        });

        let mut dropped = others.len().saturating_sub(count as usize);
        // Heat never rebuilds a server that was deleted behind its back, so growth replaces the
        // vacant.
        if count >= group.size() {
            let vacant = others.iter().filter(|member| member.is_vacant());
            dropped = dropped.max(vacant.count());
        }
        others.truncate(dropped);

        let mut remove = Vec::new();
        for member in &group.members {
            if is_among(&self.named, member)
                || is_among(&others, member)
                || is_stalled(group, member)
            {
                remove.push(Victim::of(member));
            }
        }
        Resize::new(count, remove)
    }

    /// A member that is switched off goes before one that runs, and only Nova tells them apart.
    fn knows_whom_it_chose(&self, resize: &Resize) -> Result<(), Failure> {
        let unnamed = self.group.staying().filter(|it| !is_among(&self.named, it));
        let (going, staying): (Vec<_>, Vec<_>) = unnamed.partition(|it| resize.names(it));

        let chooses_a_live_one = going.iter().any(|member| member.is_alive());
        let is_unknown = |member: &&Member| member.state == MemberState::Unknown;
        let is_blind = !staying.is_empty() && going.iter().chain(&staying).any(is_unknown);
        if chooses_a_live_one && is_blind && Safeguard::KnownBeforeChoosing.is_on() {
            let cause = "Nova does not say which members run; name those to go with --remove";
            return Err(self.refusal(Reason::MembersUnknown, cause));
        }
        Ok(())
    }

    fn hindered(&self, hindrance: removal::Hindrance) -> Failure {
        let removal::Hindrance { reason, cause } = hindrance;
        if reason != Reason::RemovalWaiting {
            return self.refusal(reason, cause);
        }

        let Self {
            group, requested, ..
        } = self;
        let message = format!("waiting to resize {} to {requested}: {cause}", group.name);
        Failure::new(reason, message)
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

fn is_among(members: &[&Member], member: &Member) -> bool {
    members.iter().any(|other| other.id == member.id)
}

/// Its deletion was under way when the update failed.
fn is_stuck(group: &Group, member: &Member) -> bool {
    group.driver == Driver::Heat
        && member.state == MemberState::Deleting
        && group.status.is_failed()
}

/// The rank of a member when some must go: the lowest goes first.
fn worth(member: &Member) -> u8 {
    match member.state {
        MemberState::Failed if member.is_vacant() => u8::from(member.lost_server_id.is_none()),
        MemberState::Failed | MemberState::Deleting => 2,
        MemberState::Creating if member.server_id.is_none() => 3,
        MemberState::Degraded => 4,
        MemberState::Creating => 5,
        MemberState::Unknown => 6,
        MemberState::Running if member.node.is_none() => 6,
        MemberState::Running => 7,
    }
}

/// One that Heat is still deleting is never named: its index may be in use again when the request
/// arrives.
fn is_stalled(group: &Group, member: &Member) -> bool {
    group.driver == Driver::Heat && member.state == MemberState::Deleting && group.status.is_quiet()
}
