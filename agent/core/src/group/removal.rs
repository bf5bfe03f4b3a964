//! Finds the way to make a Cluster API driver delete the chosen members and no others.
//!
//! magnum-cluster-api marks the named Machines one by one, and fails at the first Machine of the
//! group that has no provider ID, leaving the marks that it has set (`resize_cluster` in
//! <https://github.com/vexxhost/magnum-cluster-api/blob/v0.38.2/magnum_cluster_api/driver.py>).
//! capi-helm ignores names. Under both, a bare count takes the members that never joined.

use serde::{Deserialize, Serialize};

use super::{Driver, Group, Member, MemberState, NodeReading, Resize, Victim};
use crate::Reason;
use crate::safeguard::Safeguard;

/// How a request tells the driver who is to go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    /// In `nodes_to_remove`.
    #[default]
    Names,
    /// Not at all: they are the ones that Cluster API deletes first.
    Count,
    /// By a delete mark on their Machines, and on no other, set through the management cluster.
    Marks,
}

/// Who may go in the place of the members that were chosen.
#[derive(Clone, Debug, Default)]
pub(super) enum Leeway {
    #[default]
    Nobody,
    /// Any order that failed or has no server, and these members, whose removal is queued too.
    Undelivered(Vec<String>),
    /// Only a size was asked for.
    Anyone,
}

/// Why a removal is not sent. One with the reason `RemovalWaiting` may pass by itself.
pub(super) struct Hindrance {
    pub reason: Reason,
    pub cause: String,
}

impl Route {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Leeway {
    fn allows(&self, member: &Member) -> bool {
        match self {
            Self::Nobody => false,
            Self::Undelivered(ids) => member.is_stillborn() || ids.contains(&member.id),
            Self::Anyone => true,
        }
    }
}

/// The request that carries out `wanted`, or else the first part of it, which has a higher count.
pub(super) fn route(group: &Group, wanted: Resize, leeway: &Leeway) -> Result<Resize, Hindrance> {
    if group.driver == Driver::Heat {
        return Ok(wanted);
    }

    let dropped = group.size().saturating_sub(wanted.count);
    let Some(anonymous) = dropped.checked_sub(wanted.remove.len() as u32) else {
        let cause = "Cluster API removes a node only when the count falls with it";
        return Err(unsupported(cause.to_owned()));
    };

    let removal = Removal {
        group,
        wanted,
        leeway,
        anonymous,
    };
    match () {
        () if group.has_exact_members => removal.by_marks(),
        () if dropped == 0 || !Safeguard::DriverLimits.is_on() => Ok(removal.wanted),
        () => removal.without_management(),
    }
}

/// Why a running member could not be removed just now, if it could not.
pub(super) fn hindrance_to_any(group: &Group) -> Option<String> {
    let member = group.staying().filter(|member| member.is_alive()).last()?;
    if group.driver == Driver::Heat {
        return None;
    }
    if !group.has_exact_members
        && let Some(marked) = group.marked().next()
    {
        return Some(mark_hindrance(marked).cause);
    }

    let wanted = Resize::new(group.size() - 1, vec![Victim::of(member)]);
    match route(group, wanted, &Leeway::Nobody) {
        Ok(resize) if resize.route == Route::Count => Some(CANNOT_CHOOSE.to_owned()),
        Ok(_) => None,
        Err(hindrance) => Some(hindrance.cause),
    }
}

const CANNOT_CHOOSE: &str = "the driver cannot remove a chosen node that has joined, and would \
                             delete any; give --management-kubeconfig";

struct Removal<'a> {
    group: &'a Group,
    wanted: Resize,
    leeway: &'a Leeway,
    /// How many Machines go that are not listed, as they have no server.
    anonymous: u32,
}

impl Removal<'_> {
    /// Growth goes this way too, which takes off any mark that was left behind.
    fn by_marks(self) -> Result<Resize, Hindrance> {
        if self.group.unlisted > 0 && self.wanted.count < self.group.size() {
            return Err(waiting("Cluster API has yet to make a Machine".to_owned()));
        }

        Ok(Resize {
            route: Route::Marks,
            ..self.wanted
        })
    }

    fn without_management(self) -> Result<Resize, Hindrance> {
        let group = self.group;
        if group.nodes == NodeReading::Failed && Safeguard::UnreadNodesWait.is_on() {
            return Err(waiting("the Nodes could not be read".to_owned()));
        }
        if group.unlisted > 0
            && let Some(cause) = group.may_hide_members
        {
            return Err(unsupported(cause.to_owned()));
        }

        let is_left_out = |member: &&Member| !self.wanted.names(member);
        let marked_stayer = group.marked().find(is_left_out);
        let obstacle = match group.driver {
            Driver::ClusterApi => self.obstacle_to_names(),
            _ => Some(CANNOT_CHOOSE.to_owned()),
        };

        match (obstacle, marked_stayer) {
            (None, None) => Ok(self.wanted),
            (None, Some(marked)) => Err(mark_hindrance(marked)),
            (Some(obstacle), _) => self.by_count(obstacle),
        }
    }

    /// The Machine at which magnum-cluster-api could fail half-way. It walks those that are being
    /// deleted too.
    fn obstacle_to_names(&self) -> Option<String> {
        let group = self.group;
        if !Safeguard::NamesNeedProviderIds.is_on() {
            return None;
        }

        let lacks_id = |member: &&Member| !group.has_provider_id(member, self.wanted.names(member));
        let machine = match group.members.iter().find(lacks_id) {
            Some(member) => format!("{} ({})", member.name, member.state.name()),
            None if group.unlisted > 0 => "a machine that has no server".to_owned(),
            None => return None,
        };
        Some(format!(
            "the driver fails half-way while {machine} has not joined; \
             wait for it, or remove it too"
        ))
    }

    /// Drops those that Cluster API deletes first. `obstacle` is what keeps the rest from going.
    fn by_count(self, obstacle: String) -> Result<Resize, Hindrance> {
        let group = self.group;
        let victims = group.staying().filter(|member| self.wanted.names(member));
        let (first, rest): (Vec<_>, Vec<_>) = victims.partition(|member| group.goes_first(member));

        if group.driver == Driver::CapiHelm
            && let Some(member) = rest.first()
        {
            let may_never_join = group.nodes == NodeReading::Read && member.node.is_none();
            return Err(match may_never_join {
                true => waiting(format!("{} may join at any moment", member.name)),
                false => unsupported(obstacle),
            });
        }

        let dropped = first.len() as u32 + self.anonymous;
        if dropped == 0 {
            return Err(waiting(obstacle));
        }

        let mut resize = Resize::new(
            group.size() - dropped,
            first.into_iter().map(Victim::of).collect(),
        );
        resize.route = Route::Count;
        resize.at_risk = self.marked_at_risk(&resize)?;

        // One that is to go anyway may as well go now. Otherwise each would wait for the other.
        for member in rest {
            if group.why_unhealthy(member).is_some() && !resize.may_take(member) {
                resize.at_risk.push(Victim::of(member));
            }
        }
        self.nobody_ties(&resize)?;
        Ok(resize)
    }

    /// A member that carries a mark goes ahead of those that the count is meant for.
    fn marked_at_risk(&self, resize: &Resize) -> Result<Vec<Victim>, Hindrance> {
        let mut at_risk = Vec::new();
        for member in self.group.marked().filter(|member| !resize.names(member)) {
            if !self.wanted.names(member) && !self.leeway.allows(member) {
                return Err(mark_hindrance(member));
            }
            at_risk.push(Victim::of(member));
        }
        Ok(at_risk)
    }

    /// Every other member must be healthy, or as good to lose.
    fn nobody_ties(&self, resize: &Resize) -> Result<(), Hindrance> {
        let group = self.group;
        let has_leeway = !matches!(self.leeway, Leeway::Nobody);
        if !Safeguard::CountNeedsHealthyRest.is_on() {
            return Ok(());
        }

        for member in group.staying().filter(|member| !resize.may_take(member)) {
            if member.is_stillborn() && !has_leeway {
                return Err(unsupported(format!(
                    "Cluster API could delete {} instead, which has failed too; name both",
                    member.name
                )));
            }

            if !member.is_stillborn()
                && let Some(why) = group.why_unhealthy(member)
            {
                return Err(waiting(format!(
                    "Cluster API could delete {} instead, which {why}",
                    member.name
                )));
            }
        }

        if group.unlisted > self.anonymous && !has_leeway {
            let cause = "Cluster API could delete a machine that has no server instead; \
                         wait for it, or take it back with --to";
            return Err(waiting(cause.to_owned()));
        }
        Ok(())
    }
}

/// Under Cluster API, the members that go ahead of all others when some must: those that never
/// ran, since nobody can be named while they are there, and then those that may be marked.
pub(super) fn precedence(group: &Group, member: &Member) -> u8 {
    match member.state {
        _ if group.driver == Driver::Heat => 0,
        MemberState::Failed if member.has_never_run() => 0,
        _ if member.has_never_run() => 1,
        _ if member.machine.may_be_marked => 2,
        _ if group.goes_first(member) => 3,
        _ => 4,
    }
}

fn mark_hindrance(member: &Member) -> Hindrance {
    Hindrance {
        reason: Reason::MemberMarked,
        cause: format!(
            "{} may carry a delete mark from an earlier removal, and would go instead; \
             remove it too, or give --management-kubeconfig, which clears the mark",
            member.name
        ),
    }
}

fn waiting(cause: String) -> Hindrance {
    Hindrance {
        reason: Reason::RemovalWaiting,
        cause,
    }
}

fn unsupported(cause: String) -> Hindrance {
    Hindrance {
        reason: Reason::RemovalUnsupported,
        cause,
    }
}
