//! The autoscaler's writes. Each is checked against the cluster as foreseen and then queued as a
//! change, never as a count, so that it can be planned afresh when its turn comes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Cluster, Driver, Group, Headroom, Intent, Member, Record, Request, State, Status, Victim, plan,
};
use crate::{Failure, Reason};

const PLACEHOLDER: &str = "plimsoll:///";
const MAX_ORDERS: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) group: String,
    pub(super) change: Change,
    pub(super) placed_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Add(u32),
    Remove(Vec<Victim>),
    /// Cluster API machines that have no server, and so no name.
    Withdraw(u32),
}

/// What the autoscaler calls a member: its provider ID, or until it has a server a name of our own.
pub fn instance_id(group: &Group, member: &Member) -> String {
    match member.server_id.as_ref().or(member.lost_server_id.as_ref()) {
        Some(server) => format!("openstack:///{server}"),
        None => format!("{PLACEHOLDER}{}/{}", group.name, member.id),
    }
}

pub fn group_of_placeholder(id: &str) -> Option<&str> {
    Some(id.strip_prefix(PLACEHOLDER)?.rsplit_once('/')?.0)
}

impl Order {
    pub(super) fn foresee(&self, group: &mut Group) {
        match &self.change {
            _ if self.group != group.name => {}
            Change::Add(nodes) => group.unlisted = group.unlisted.saturating_add(*nodes),
            Change::Withdraw(nodes) => group.unlisted = group.unlisted.saturating_sub(*nodes),
            Change::Remove(victims) => {
                for member in group
                    .members
                    .iter_mut()
                    .filter(|member| victims.iter().any(|victim| victim.is(member)))
                {
                    member.state = State::Deleting;
                }
            }
        }
    }
}

impl Change {
    pub(super) fn request(&self, group: &Group) -> Request {
        let (to, remove) = match self {
            Self::Add(nodes) => (Some(group.size().saturating_add(*nodes)), Vec::new()),
            Self::Withdraw(nodes) => {
                return Request {
                    to: Some(group.size() - group.unlisted.min(*nodes)),
                    ..Request::default()
                };
            }
            Self::Remove(victims) => {
                let chosen = group
                    .staying()
                    .filter(|member| victims.iter().any(|victim| victim.is(member)));
                (None, chosen.map(|member| member.id.clone()).collect())
            }
        };
        Request {
            to,
            remove: Some(remove),
            partial: false,
        }
    }
}

/// In each of these, `cluster` is the one from [`Record::foresee`], and `group` is one of its groups.
impl Record {
    pub fn max_size(&self, cluster: &Cluster, group: &Group, now: Timestamp) -> u32 {
        let ceiling = Headroom::of(cluster, group).ceiling(group);
        let is_closed = matches!(group.status, Status::Closed(_) | Status::Unknown(_));
        if is_closed || self.backoff_seconds(&group.name, now).is_some() {
            ceiling.min(group.size())
        } else {
            ceiling
        }
    }

    pub fn increase(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        nodes: u32,
        now: Timestamp,
    ) -> Result<(), Failure> {
        if let Some(left) = self.backoff_seconds(&group.name, now) {
            let cause =
                format!("a member failed to join, so it is left alone for another {left} s");
            return Err(Failure::cannot(
                Reason::BackingOff,
                "grow",
                &group.name,
                cause,
            ));
        }
        self.place(cluster, group, Change::Add(nodes), now)
    }

    /// Removes all of these nodes or none. Each is a name to show and a provider ID; only the ID chooses.
    pub fn delete(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        nodes: &[(&str, &str)],
        now: Timestamp,
    ) -> Result<(), Failure> {
        let mut victims = Vec::new();
        for (name, id) in nodes {
            let refused = |cause| {
                Failure::cannot(
                    Reason::NotAMember,
                    "remove",
                    format_args!("node {name} from {}", group.name),
                    cause,
                )
            };
            victims.extend(self.resolve(group, id).map_err(refused)?.map(Victim::of));
        }
        self.place(cluster, group, Change::Remove(victims), now)
    }

    /// Takes back orders that have no server yet.
    pub fn decrease(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        nodes: u32,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let growth = |order: &Order| match order.change {
            Change::Add(nodes) if order.group == group.name => nodes,
            _ => 0,
        };
        let queued = self.orders.iter().map(growth).sum::<u32>();
        let (mut unsent, sent) = (nodes.min(queued), nodes.saturating_sub(queued));
        let serverless = |member: &&Member| {
            member.is_vacant() || (member.state == State::Creating && member.server_id.is_none())
        };
        let mut candidates: Vec<_> = group.members.iter().rev().filter(serverless).collect();
        candidates.sort_by_key(|member| !member.is_vacant());
        let change = match group.driver {
            Driver::Heat => candidates
                .get(..sent as usize)
                .map(|some| Change::Remove(some.iter().copied().map(Victim::of).collect())),
            Driver::ClusterApi | Driver::CapiHelm => {
                (nodes <= group.unlisted).then_some(Change::Withdraw(sent))
            }
        };
        let cause = "that would delete a member that has a server; name it in DeleteNodes";
        let too_many = || {
            Failure::cannot(
                Reason::WouldDeleteNodes,
                "lower",
                format_args!("{} by {nodes}", group.name),
                cause,
            )
        };
        self.place(cluster, group, change.ok_or_else(too_many)?, now)?;
        self.orders.retain_mut(|order| {
            let (ordered, taken) = (growth(order), growth(order).min(unsent));
            if taken > 0 {
                (order.change, unsent) = (Change::Add(ordered - taken), unsent - taken);
            }
            order.change != Change::Add(0)
        });
        Ok(())
    }

    /// `None` for a member that is gone already. The autoscaler's list can be two minutes old.
    fn resolve<'a>(&self, group: &'a Group, id: &str) -> Result<Option<&'a Member>, String> {
        if let Some(server) = Member::server_in(id) {
            return match group
                .members
                .iter()
                .find(|member| member.has_server(server))
            {
                None if !self.removed.iter().any(|gone| gone == server) => {
                    Err(format!("no member has the server {server}"))
                }
                found => Ok(found),
            };
        }
        let placeholder = id
            .strip_prefix(PLACEHOLDER)
            .and_then(|rest| rest.strip_prefix(&group.name)?.strip_prefix('/'));
        let index = placeholder.or(Some(id).filter(|id| id.parse::<u32>().is_ok()));
        match group
            .member(index.ok_or_else(|| format!("\"{id}\" is not the provider ID of a member"))?)
        {
            Some(member) if member.is_alive() => {
                Err(format!("member {} has a running server now", member.id))
            }
            found => Ok(found),
        }
    }

    fn place(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        change: Change,
        now: Timestamp,
    ) -> Result<(), Failure> {
        if change == Change::Withdraw(0)
            || plan(cluster, group, &change.request(group))
                .resize?
                .is_none()
        {
            return Ok(());
        }
        let (is_full, last) = (
            self.orders.len() >= MAX_ORDERS,
            self.orders
                .iter_mut()
                .rfind(|order| order.group == group.name),
        );
        match (last.map(|order| &mut order.change), change) {
            (Some(Change::Add(earlier)), Change::Add(nodes)) => {
                *earlier = earlier.saturating_add(nodes)
            }
            (Some(Change::Remove(earlier)), Change::Remove(mut victims)) => {
                victims.retain(|victim| !earlier.contains(victim));
                earlier.append(&mut victims);
            }
            _ if is_full => {
                return Err(Failure::cannot(
                    Reason::TooManyOrders,
                    "change",
                    &group.name,
                    format!("{MAX_ORDERS} orders are waiting"),
                ));
            }
            (_, change) => self.orders.push_back(Order {
                group: group.name.clone(),
                change,
                placed_at: now,
            }),
        }
        Ok(())
    }

    /// Something is waiting to be sent, or to show.
    pub fn is_busy(&self) -> bool {
        !self.orders.is_empty() || self.intent.as_ref().is_some_and(Intent::is_pending)
    }

    pub fn waiting_orders(&self) -> usize {
        self.orders.len()
    }
}
