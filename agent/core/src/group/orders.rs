//! The autoscaler's writes. Each is checked against the cluster as foreseen and then queued as a
//! change, never as a count, so that it can be planned afresh when its turn comes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::intent::ResizeIntent;
use super::plan::{ResizeRequest, plan_resize};
use super::provider_id::{index_in, unmet_order_in};
use super::removal::Leeway;
use super::{Cluster, ClusterRecord, Group, Member, MemberState, Victim};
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
            OrderKind::Withdraw(nodes) => {
                group.unlisted = group.unlisted.saturating_sub(*nodes);
                group.overdue = group.overdue.saturating_sub(*nodes);
            }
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
        let mut request = ResizeRequest {
            leeway: Leeway::Undelivered(Vec::new()),
            ..ResizeRequest::default()
        };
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
        let mut unmet = BTreeSet::new();
        for (name, provider_id) in nodes {
            if let Some(number) = unmet_order_in(group, provider_id) {
                unmet.insert(number);
                continue;
            }

            match self.resolve(group, provider_id) {
                Ok(member) => victims.extend(member.map(Victim::of)),
                Err(cause) => {
                    let node = format!("node {name} from {}", group.name);
                    return Err(Failure::cannot(Reason::NotAMember, "remove", node, cause));
                }
            }
        }

        keeps_configured_minimum(group, &victims)?;

        // One that is no longer listed has been taken back already.
        let unlisted = unmet.range(..group.overdue.min(group.unlisted)).count() as u32;
        self.place_removal(cluster, group, unlisted, victims, now)
    }

    /// Queues the removal of so many unlisted members and of these victims, or of none.
    pub(super) fn place_removal(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        unlisted: u32,
        victims: Vec<Victim>,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let before = self.orders.clone();
        let removal = OrderKind::Remove(victims.clone());
        let placed = self
            .place(cluster, group, OrderKind::Withdraw(unlisted), now)
            .and_then(|()| self.place(cluster, group, removal, now));

        match placed {
            Ok(()) => self.give_up_on(group, &victims),
            Err(_) => self.orders = before,
        }
        placed
    }

    /// How many nodes the queued orders add to this group.
    pub(super) fn queued_growth(&self, group: &Group) -> u32 {
        self.orders.iter().map(|order| order.growth_of(group)).sum()
    }

    /// The ids of the group's members whose removal is queued.
    pub(super) fn queued_victims(&self, group: &Group) -> Vec<String> {
        let mut ids = Vec::new();
        for order in self.orders.iter().filter(|order| order.group == group.name) {
            if let OrderKind::Remove(victims) = &order.kind {
                ids.extend(victims.iter().map(|victim| victim.id.clone()));
            }
        }
        ids
    }

    /// Takes `nodes` off the group's queued growth, oldest first.
    pub(super) fn cancel_growth(&mut self, group: &Group, mut nodes: u32) {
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
        if group.is_left_out {
            let cause = "the configuration says autoscale = false";
            return Err(Failure::cannot(
                Reason::NotAutoscaled,
                "change",
                &group.name,
                cause,
            ));
        }

        match plan_resize(cluster, group, &kind.request(group)).resize {
            Ok(None) => return Ok(()),
            Err(refusal) if refusal.reason != Reason::RemovalWaiting => return Err(refusal),
            Ok(Some(_)) | Err(_) => {}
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

/// Members that never ran may go whatever the minimum, as they do nothing to meet it.
fn keeps_configured_minimum(group: &Group, victims: &[Victim]) -> Result<(), Failure> {
    let going = group.count(|member| member.is_alive() && is_among(victims, member));
    let min = group.autoscaler_min;
    if going == 0 || group.size() - going >= min {
        return Ok(());
    }

    let cause = format!("the configuration gives it a minimum of {min}");
    Err(Failure::cannot(
        Reason::BelowMinimum,
        "shrink",
        &group.name,
        cause,
    ))
}
