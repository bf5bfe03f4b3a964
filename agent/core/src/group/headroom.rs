//! How many more nodes of a group fit. Every group is offered all that is left of a shared limit,
//! less what any group has on order.

use serde::Serialize;

use super::{Cluster, Group, QuotaLimit};
use crate::Failure;
use crate::safeguard::Safeguard;

/// The room for one group, under each of its limits.
#[derive(Clone, Debug)]
pub struct Headroom {
    pub gauges: Vec<LimitGauge>,
    /// Any of these stops growth.
    pub unread: Vec<Failure>,
}

/// One limit, in its own unit.
#[derive(Clone, Debug, Serialize)]
pub struct LimitGauge {
    pub name: String,
    pub limit: i64,
    pub used: i64,
    pub reserved: i64,
    /// Left for others, by the configuration.
    pub spare: i64,
    /// For members that have no server yet.
    pub ordered: i64,
    /// The groups that those members are in.
    pub ordered_for: Vec<String>,
    /// Held back for machines that were given up lately, and may still be cleaning.
    pub cleaning: i64,
    /// Of one node.
    pub cost: i64,
    /// In nodes; negative when the project is over the limit.
    pub fits: i64,
}

/// A group's members that no quota counts yet.
struct OnOrder<'a> {
    group: &'a Group,
    nodes: i64,
}

impl LimitGauge {
    fn new(limit: &QuotaLimit, on_order: &[OnOrder<'_>]) -> Self {
        let mut ordered: i64 = 0;
        let mut ordered_for = Vec::new();
        for OnOrder { group, nodes } in on_order {
            if let Some(theirs) = group
                .quota
                .limits
                .iter()
                .find(|theirs| theirs.name == limit.name && theirs.scope == limit.scope)
            {
                ordered = ordered.saturating_add(theirs.cost.saturating_mul(*nodes));
                ordered_for.push(group.name.clone());
            }
        }

        let usage = limit.usage;
        let left = limit
            .left()
            .saturating_sub(limit.spare)
            .saturating_sub(ordered);

        // A hold can use up the room, but cannot put the project over its limit.
        let cleaning = limit.cleaning.min(left.max(0));

        Self {
            name: limit.name.clone(),
            limit: usage.limit,
            used: usage.used,
            reserved: usage.reserved,
            spare: limit.spare,
            ordered,
            ordered_for,
            cleaning,
            cost: limit.cost,
            fits: (left - cleaning).div_euclid(limit.cost),
        }
    }

    /// How many more nodes fit under this limit alone.
    pub fn room(&self) -> u32 {
        clamp(self.fits)
    }

    /// Every claim on the limit, so that they add up: "4 of 6 used, 2 ordered for metal".
    /// The groups go unnamed if the orders are all the `viewer`'s own.
    pub fn claims(&self, viewer: &str) -> String {
        let mut ordered = "ordered".to_owned();
        if self.ordered_for != [viewer] {
            ordered += &format!(" for {}", self.ordered_for.join(" and "));
        }

        let mut text = format!("{} of {} used", self.used, self.limit);
        for (amount, why) in [
            (self.reserved, "reserved"),
            (self.ordered, &ordered),
            (self.cleaning, "held for cleaning"),
            (self.spare, "spare"),
        ] {
            if amount > 0 {
                text += &format!(", {amount} {why}");
            }
        }
        text
    }
}

impl Headroom {
    /// `group` is one of the cluster's groups.
    pub fn of(cluster: &Cluster, group: &Group) -> Self {
        let mut on_order = Vec::new();
        for any in &cluster.groups {
            let nodes = i64::from(any.ordered());
            if nodes > 0 && Safeguard::DebitOrdered.is_on() {
                on_order.push(OnOrder { group: any, nodes });
            }
        }

        let mut unread = group.quota.unread.clone();
        unread.extend(group.unread.clone());

        // An order whose price is unknown may take all that is left.
        for OnOrder { group: other, .. } in &on_order {
            if other.flavor.is_none() && other.name != group.name {
                unread.extend(other.quota.unread.first().cloned());
            }
        }

        let limits = group.quota.limits.iter();
        let gauges = limits
            .map(|limit| LimitGauge::new(limit, &on_order))
            .collect();
        Self { gauges, unread }
    }

    fn least(&self) -> Option<i64> {
        self.gauges.iter().map(|gauge| gauge.fits).min()
    }

    /// How many nodes fit by the limits that could be read, whatever the others may say.
    pub(super) fn known_room(&self) -> u32 {
        self.least().map_or(u32::MAX, clamp)
    }

    /// How many more nodes fit. `None` if a limit failed to read, or none applies.
    pub fn nodes(&self) -> Option<u32> {
        self.least().filter(|_| self.unread.is_empty()).map(clamp)
    }

    /// The limits that equal the headroom.
    pub fn limited_by(&self) -> Vec<String> {
        match self.nodes() {
            Some(nodes) => self.short_of(nodes.saturating_add(1)),
            None => Vec::new(),
        }
    }

    /// The limits that have no room for this many nodes, sorted.
    pub(super) fn short_of(&self, nodes: u32) -> Vec<String> {
        let short = self.gauges.iter().filter(|gauge| gauge.room() < nodes);
        let mut names: Vec<_> = short.map(|gauge| gauge.name.clone()).collect();
        names.sort();
        names.dedup();
        names
    }

    /// Each limit that has no room for `needed` more nodes, with its figures.
    pub(super) fn shortage(&self, needed: u32) -> String {
        let mut limits = Vec::new();
        for gauge in self.gauges.iter().filter(|gauge| gauge.room() < needed) {
            let mut figures = format!("room for {}, {}", gauge.room(), gauge.claims(""));
            if gauge.cost > 1 {
                figures += &format!("; {} a node", gauge.cost);
            }
            limits.push(format!("{} ({figures})", gauge.name));
        }
        format!("{needed} more would exceed {}", limits.join(", "))
    }

    /// The size that the limits allow in all. A lowered quota puts it below the present size.
    pub fn allowed(&self, group: &Group) -> Option<u32> {
        let least = self.least().filter(|_| self.unread.is_empty())?;
        Some(clamp(least.saturating_add(group.true_size().into())))
    }

    /// The largest size to offer: never below the present one for want of quota.
    pub(super) fn ceiling(&self, group: &Group) -> u32 {
        let fitting = if self.unread.is_empty() {
            self.allowed(group).unwrap_or(u32::MAX)
        } else {
            0
        };
        fitting.max(group.size()).min(group.max.unwrap_or(u32::MAX))
    }

    /// The headroom and what limits it, or why there is no figure.
    pub(super) fn describe(&self) -> String {
        match (self.nodes(), self.unread.first()) {
            (Some(nodes), _) => format!(
                "headroom {nodes}, limited by {}",
                self.limited_by().join(", ")
            ),
            (None, Some(failure)) => failure.message.clone(),
            (None, None) => "no limit applies".to_owned(),
        }
    }

    /// What an operator should know of the group, beyond its numbers.
    pub fn warnings(&self, group: &Group) -> Vec<String> {
        let mut warnings = Vec::from_iter(group.disagreement());
        warnings.extend(group.leftovers());

        let present = group.true_size();
        if let Some(allowed) = self.allowed(group)
            && allowed < present
        {
            let limits = self.limited_by().join(", ");
            warnings.push(format!(
                "allowed {allowed}, present {present}: over the limit of {limits}"
            ));
        }

        if group.autoscaled {
            warnings.push(
                "Magnum's own autoscaler drives this group, so plimsoll will not resize it".into(),
            );
        }

        warnings.extend(group.maximum_is_ignored());
        warnings.extend(group.health_check_warning());
        warnings.extend_from_slice(&group.quota.remarks);
        warnings
    }
}

fn clamp(nodes: i64) -> u32 {
    nodes.clamp(0, u32::MAX.into()) as u32
}
