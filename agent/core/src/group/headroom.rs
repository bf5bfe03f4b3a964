//! How many more nodes of a group fit. Every group is offered all that is left of a shared limit,
//! less what any group has on order.

use serde::Serialize;

use super::safeguard::Safeguard;
use super::{Cluster, Group, Limit};
use crate::Failure;

#[derive(Clone, Debug)]
pub struct Headroom {
    pub gauges: Vec<Gauge>,
    /// Any of these stops growth.
    pub unread: Vec<Failure>,
}

/// One limit, in its own unit.
#[derive(Clone, Debug, Serialize)]
pub struct Gauge {
    pub name: String,
    pub limit: i64,
    pub used: i64,
    pub reserved: i64,
    pub spare: i64,
    /// For members that have no server yet.
    pub ordered: i64,
    pub cost: i64,
    /// In nodes; negative when the project is over the limit.
    pub fits: i64,
}

impl Headroom {
    pub fn of(cluster: &Cluster, group: &Group) -> Self {
        let ordering = cluster
            .groups
            .iter()
            .map(|other| (other, i64::from(other.ordered())));
        let ordering: Vec<_> = ordering
            .filter(|(_, nodes)| *nodes > 0 && Safeguard::DebitOrdered.is_on())
            .collect();
        let gauge = |limit: &Limit| {
            let same = |theirs: &&Limit| theirs.name == limit.name && theirs.scope == limit.scope;
            let debit = |(other, nodes): &(&Group, i64)| {
                Some(
                    other
                        .quota
                        .limits
                        .iter()
                        .find(same)?
                        .cost
                        .saturating_mul(*nodes),
                )
            };
            let ordered = ordering
                .iter()
                .filter_map(debit)
                .fold(0, i64::saturating_add);
            let Limit {
                usage, spare, cost, ..
            } = *limit;
            let left = [usage.used, usage.reserved, spare, ordered]
                .into_iter()
                .fold(usage.limit, i64::saturating_sub);
            let (name, fits) = (limit.name.clone(), left.div_euclid(cost));
            Gauge {
                name,
                limit: usage.limit,
                used: usage.used,
                reserved: usage.reserved,
                spare,
                ordered,
                cost,
                fits,
            }
        };
        let mut unread = group.quota.unread.clone();
        unread.extend(group.unread.clone());
        // An order whose price is unknown may take all that is left.
        let unpriced = ordering
            .iter()
            .filter(|(other, _)| other.flavor.is_none() && other.name != group.name);
        unread.extend(unpriced.flat_map(|(other, _)| other.quota.unread.first().cloned()));
        Self {
            gauges: group.quota.limits.iter().map(gauge).collect(),
            unread,
        }
    }

    /// By the limits that could be read.
    pub(super) fn least(&self) -> Option<i64> {
        self.gauges.iter().map(|gauge| gauge.fits).min()
    }

    /// `None` if a limit failed to read, or none applies.
    pub fn nodes(&self) -> Option<u32> {
        self.least().filter(|_| self.unread.is_empty()).map(clamp)
    }

    /// The limits that equal the headroom.
    pub fn limited_by(&self) -> Vec<String> {
        self.nodes()
            .map_or_else(Vec::new, |nodes| self.short_of(nodes.saturating_add(1)))
    }

    /// The limits that have no room for this many nodes.
    pub fn short_of(&self, nodes: u32) -> Vec<String> {
        let short = self.gauges.iter().filter(|gauge| clamp(gauge.fits) < nodes);
        let mut names: Vec<_> = short.map(|gauge| gauge.name.clone()).collect();
        names.sort();
        names.dedup();
        names
    }

    /// The size that the limits allow in all. A lowered quota puts it below the present size.
    pub fn allowed(&self, group: &Group) -> Option<u32> {
        let least = self.least().filter(|_| self.unread.is_empty())?;
        Some(clamp(least.saturating_add(group.true_size().into())))
    }

    /// The largest size to offer: never below the present one for want of quota.
    pub fn ceiling(&self, group: &Group) -> u32 {
        let fitting = if self.unread.is_empty() {
            self.allowed(group).unwrap_or(u32::MAX)
        } else {
            0
        };
        fitting.max(group.size()).min(group.max.unwrap_or(u32::MAX))
    }
}

pub(super) fn clamp(nodes: i64) -> u32 {
    nodes.clamp(0, u32::MAX.into()) as u32
}
