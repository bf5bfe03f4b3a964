//! The autoscaler's writes. Each is checked against the cluster as foreseen and then queued as a
//! change, never as a count, so that it can be planned afresh when its turn comes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::intent::ResizeIntent;
use super::plan::{ResizeRequest, plan_resize};
use super::provider_id::index_in;
use super::{Cluster, ClusterRecord, Driver, Group, Member, MemberState, Victim};
use crate::{Failure, Reason};

const MAX_ORDERS: usize = 256;

/// A write that was acknowledged, and is not yet sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct QueuedOrder {
    pub(super) group: String,
    #[serde(rename = "change")]
    pub(super) kind: OrderKind,
    pub(super) placed_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum OrderKind {
    Add(u32),
    Remove(Vec<Victim>),
    /// Cluster API machines that have no server, and so no name.
    Withdraw(u32),
}

impl QueuedOrder {
    /// Whether its group's members can be trusted as the base of a request.
    pub(super) fn is_ready(&self, cluster: &Cluster) -> bool {
        cluster
            .group(&self.group)
            .is_some_and(|group| group.unread.is_none() && group.unsettled().is_none())
    }

    /// Changes the group as carrying out the order will.
    pub(super) fn foresee(&self, group: &mut Group) {
        if self.group != group.name {
            return;
        }

        match &self.kind {
            OrderKind::Add(nodes) => group.unlisted = group.unlisted.saturating_add(*nodes),
            OrderKind::Withdraw(nodes) => group.unlisted = group.unlisted.saturating_sub(*nodes),
            OrderKind::Remove(victims) => {
                for member in &mut group.members {
                    if is_among(victims, member) {
                        member.state = MemberState::Deleting;
                    }
                }
            }
        }
    }

    /// How many nodes it adds to this group.
    fn growth_of(&self, group: &Group) -> u32 {
        match self.kind {
            OrderKind::Add(nodes) if self.group == group.name => nodes,
            _ => 0,
        }
    }
}

impl OrderKind {
    /// What it comes to for the group as it is now.
    pub(super) fn request(&self, group: &Group) -> ResizeRequest {
        let mut request = ResizeRequest::default();
        match self {
            Self::Add(nodes) => {
                request.to = Some(group.size().saturating_add(*nodes));
                request.remove = Some(Vec::new());
            }
            Self::Withdraw(nodes) => request.to = Some(group.size() - group.unlisted.min(*nodes)),
            Self::Remove(victims) => {
                let chosen = group.staying().filter(|member| is_among(victims, member));
                request.remove = Some(chosen.map(|member| member.id.clone()).collect());
            }
        }
        request
    }
}

/// In each of these, `cluster` is the one from [`ClusterRecord::foresee`], and `group` is one of
/// its groups.
impl ClusterRecord {
    /// Orders so many more nodes, or none if they do not all fit.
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

        self.place(cluster, group, OrderKind::Add(nodes), now)
    }

    /// Removes all of these nodes or none. Each is a name to show and a provider ID; only the ID
    /// chooses.
    pub fn delete(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        nodes: &[(&str, &str)],
        now: Timestamp,
    ) -> Result<(), Failure> {
        let mut victims = Vec::new();
        for (name, provider_id) in nodes {
            match self.resolve(group, provider_id) {
                Ok(member) => victims.extend(member.map(Victim::of)),
                Err(cause) => {
                    let node = format!("node {name} from {}", group.name);
                    return Err(Failure::cannot(Reason::NotAMember, "remove", node, cause));
                }
            }
        }

        self.place(cluster, group, OrderKind::Remove(victims), now)
    }

    /// Takes back nodes that have no server yet: first those still queued, then those already sent.
    pub fn decrease(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        nodes: u32,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let queued: u32 = self.orders.iter().map(|order| order.growth_of(group)).sum();
        let sent = nodes.saturating_sub(queued);

        let kind = match group.driver {
            Driver::Heat => serverless_victims(group, sent).map(OrderKind::Remove),
            Driver::ClusterApi | Driver::CapiHelm => {
                (nodes <= group.unlisted).then_some(OrderKind::Withdraw(sent))
            }
        };
        let Some(kind) = kind else {
            let change = format!("{} by {nodes}", group.name);
            let cause = "that would delete a member that has a server; name it in DeleteNodes";
            return Err(Failure::cannot(
                Reason::WouldDeleteNodes,
                "lower",
                change,
                cause,
            ));
        };

        self.place(cluster, group, kind, now)?;
        self.cancel_growth(group, nodes.min(queued));
        Ok(())
    }

    /// Takes `nodes` off the group's queued growth, oldest first.
    fn cancel_growth(&mut self, group: &Group, mut nodes: u32) {
        for order in &mut self.orders {
            let ordered = order.growth_of(group);
            let cancelled = ordered.min(nodes);
            if cancelled > 0 {
                order.kind = OrderKind::Add(ordered - cancelled);
                nodes -= cancelled;
            }
        }

        self.orders.retain(|order| order.kind != OrderKind::Add(0));
    }

    /// `None` for a member that is gone already. The autoscaler's list can be two minutes old.
    fn resolve<'a>(&self, group: &'a Group, id: &str) -> Result<Option<&'a Member>, String> {
        if let Some(server) = Member::server_in(id) {
            let member = group
                .members
                .iter()
                .find(|member| member.has_server(server));
            if member.is_none() && !self.removed.iter().any(|gone| gone == server) {
                return Err(format!("no member has the server {server}"));
            }
            return Ok(member);
        }

        let Some(index) = index_in(group, id) else {
            return Err(format!("\"{id}\" is not the provider ID of a member"));
        };
        match group.member(index) {
            Some(member) if member.is_alive() => {
                Err(format!("member {} has a running server now", member.id))
            }
            member => Ok(member),
        }
    }

    /// Queues an order, unless it would be refused or would change nothing.
    fn place(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        kind: OrderKind,
        now: Timestamp,
    ) -> Result<(), Failure> {
        if kind == OrderKind::Withdraw(0) {
            return Ok(());
        }
        if plan_resize(cluster, group, &kind.request(group))
            .resize?
            .is_none()
        {
            return Ok(());
        }

        // An order joins the group's last one if it can, so that both go in one request.
        let is_full = self.orders.len() >= MAX_ORDERS;
        let last = self
            .orders
            .iter_mut()
            .rfind(|order| order.group == group.name);
        match (last.map(|order| &mut order.kind), kind) {
            (Some(OrderKind::Add(earlier)), OrderKind::Add(nodes)) => {
                *earlier = earlier.saturating_add(nodes)
            }
            (Some(OrderKind::Remove(earlier)), OrderKind::Remove(mut victims)) => {
                victims.retain(|victim| !earlier.contains(victim));
                earlier.append(&mut victims);
            }
            _ if is_full => {
                let cause = format!("{MAX_ORDERS} orders are waiting");
                return Err(Failure::cannot(
                    Reason::TooManyOrders,
                    "change",
                    &group.name,
                    cause,
                ));
            }
            (_, kind) => self.orders.push_back(QueuedOrder {
                group: group.name.clone(),
                kind,
                placed_at: now,
            }),
        }
        Ok(())
    }

    /// Something is waiting to be sent, or to show.
    pub fn is_busy(&self) -> bool {
        !self.orders.is_empty() || self.intent.as_ref().is_some_and(ResizeIntent::is_pending)
    }

    /// How many orders were acknowledged and are not yet sent.
    pub fn waiting_orders(&self) -> usize {
        self.orders.len()
    }
}

fn is_among(victims: &[Victim], member: &Member) -> bool {
    victims.iter().any(|victim| victim.is(member))
}

/// So many members without a server, the failed and then the newest. `None` if there are fewer.
fn serverless_victims(group: &Group, count: u32) -> Option<Vec<Victim>> {
    let newest_first = group.members.iter().rev();
    let failed = newest_first.clone().filter(|member| member.is_vacant());
    let ordered = newest_first.filter(|member| member.awaits_server());

    let victims: Vec<_> = failed
        .chain(ordered)
        .take(count as usize)
        .map(Victim::of)
        .collect();
    (victims.len() == count as usize).then_some(victims)
}
