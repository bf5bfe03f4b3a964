//! `group show`: the members, and each limit as a bar.

use std::fmt::Write;

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::Reason;
use plimsoll_core::group::{Cluster, Driver, Gauge, Group, Headroom, Policy, Record, State};
use serde::Serialize;

use super::store::Store;
use super::{Target, stop, vanished};
use crate::config::GlobalArgs;
use crate::exit::{CommandError, Exit};

const BAR_WIDTH: i64 = 24;

#[derive(Serialize)]
struct Document<'a> {
    cluster: &'a str,
    nodegroup: &'a str,
    driver: Driver,
    status: &'a str,
    node_count: u32,
    min: u32,
    max: Option<u32>,
    headroom: Option<u32>,
    /// The size that the limits allow in all.
    allowed: Option<u32>,
    limited_by: Vec<String>,
    unchecked: Vec<&'a str>,
    unread: Vec<Failure>,
    limits: Vec<Gauge>,
    members: Vec<MemberRow<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct MemberRow<'a> {
    id: &'a str,
    server_id: Option<&'a str>,
    name: &'a str,
    status: State,
    reason: Option<Reason>,
    message: Option<&'a str>,
}

pub async fn run(
    target: &Target,
    policy: &Policy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let (cloud, name) = target.open().await?;
    let mut record = Store::directory(global, cloud.uuid())
        .load()
        .await
        .map_or_else(
            |failure| {
                tracing::warn!("{failure}");
                Record::default()
            },
            |stored| stored.record,
        );
    let mut cluster = cloud.read(Some(&name), None).await.map_err(stop)?.cluster;
    record.inform(&mut cluster, policy, Timestamp::now());
    let group = cluster
        .group(&name)
        .ok_or_else(|| CommandError::failed(vanished(&name)))?;
    if let Some(failure) = &group.unread {
        return Err(CommandError::failed(failure.clone()));
    }
    global
        .output
        .print(&Document::of(&cluster, group), Document::table);
    Ok(Exit::Holds)
}

/// What an operator should know of a group, beyond its numbers.
pub fn warnings(group: &Group, headroom: &Headroom) -> Vec<String> {
    let over = headroom
        .allowed(group)
        .filter(|allowed| *allowed < group.true_size());
    let over = over.map(|allowed| {
        format!(
            "allowed {allowed}, present {}: over the limit of {}",
            group.true_size(),
            headroom.limited_by().join(", ")
        )
    });
    let driven = group.autoscaled.then(|| {
        "Magnum's own autoscaler drives this group, so plimsoll will not resize it".into()
    });
    [group.disagreement(), over, driven]
        .into_iter()
        .flatten()
        .collect()
}

impl<'a> Document<'a> {
    fn of(cluster: &'a Cluster, group: &'a Group) -> Self {
        let headroom = Headroom::of(cluster, group);
        let mut unchecked: Vec<_> = group.quota.unchecked.iter().map(String::as_str).collect();
        unchecked.sort_unstable();
        let members = group.members.iter().map(|member| MemberRow {
            id: &member.id,
            server_id: member.server_id.as_deref(),
            name: &member.name,
            status: member.state,
            reason: member.cause().map(|cause| cause.code()),
            message: member
                .problem
                .as_ref()
                .map(|problem| problem.message.as_str()),
        });
        Self {
            cluster: &cluster.name,
            nodegroup: &group.name,
            driver: group.driver,
            status: group.status.describe(),
            node_count: group.node_count,
            min: group.min,
            max: group.max,
            headroom: headroom.nodes(),
            allowed: headroom.allowed(group),
            limited_by: headroom.limited_by(),
            unchecked,
            members: members.collect(),
            warnings: warnings(group, &headroom),
            unread: headroom.unread,
            limits: headroom.gauges,
        }
    }

    fn table(&self) -> String {
        let Self {
            cluster,
            nodegroup,
            node_count,
            min,
            status,
            ..
        } = self;
        let max = self.max.map_or("none".to_owned(), |max| max.to_string());
        let room = match self.headroom {
            Some(nodes) => format!(
                "Room for {nodes} more, limited by {}",
                self.limited_by.join(", ")
            ),
            None if self.unread.is_empty() => "No limit applies".to_owned(),
            None => "Room unknown: the group cannot grow until every limit reads".to_owned(),
        };
        let mut table = format!(
            "{cluster}/{nodegroup}: node_count {node_count} (min {min}, max {max}), {status}\n{room}\n\n"
        );
        let width = self
            .limits
            .iter()
            .map(|gauge| gauge.name.len())
            .max()
            .unwrap_or(0);
        for gauge in &self.limits {
            let _ = writeln!(
                table,
                "  {:width$}  {}  {}",
                gauge.name,
                bar(gauge),
                numbers(gauge)
            );
        }
        if !self.unchecked.is_empty() {
            let _ = writeln!(table, "  unchecked: {}", self.unchecked.join(", "));
        }
        let width = |column: fn(&MemberRow<'_>) -> usize| {
            self.members.iter().map(column).max().unwrap_or(0).max(4)
        };
        let (id, name) = (
            width(|member| member.id.len()),
            width(|member| member.name.len()),
        );
        let _ = writeln!(
            table,
            "\n{:id$}  {:name$}  {:8}  SERVER",
            "ID", "NAME", "STATUS"
        );
        for member in &self.members {
            let detail: Vec<_> = member.server_id.into_iter().chain(member.message).collect();
            let _ = writeln!(
                table,
                "{:id$}  {:name$}  {:8}  {}",
                member.id,
                member.name,
                member.status.name(),
                detail.join("  ")
            );
        }
        for warning in self
            .unread
            .iter()
            .map(|failure| &failure.message)
            .chain(&self.warnings)
        {
            let _ = write!(table, "\nwarning: {warning}");
        }
        table
    }
}

/// `#` is used; `+` is reserved, ordered or kept spare.
fn bar(gauge: &Gauge) -> String {
    let cells = |amount: i64| {
        amount
            .saturating_mul(BAR_WIDTH)
            .checked_div(gauge.limit)
            .unwrap_or(BAR_WIDTH)
            .clamp(0, BAR_WIDTH) as usize
    };
    let claimed = [gauge.reserved, gauge.ordered, gauge.spare]
        .into_iter()
        .fold(gauge.used, i64::saturating_add);
    let (used, claimed) = (cells(gauge.used), cells(claimed));
    format!(
        "[{:.<width$}]",
        "#".repeat(used) + &"+".repeat(claimed.saturating_sub(used)),
        width = BAR_WIDTH as usize
    )
}

fn numbers(gauge: &Gauge) -> String {
    let held = [
        (gauge.reserved, "reserved"),
        (gauge.ordered, "ordered"),
        (gauge.spare, "spare"),
    ];
    let held: String = held
        .iter()
        .filter(|(amount, _)| *amount > 0)
        .map(|(amount, why)| format!(", {amount} {why}"))
        .collect();
    format!(
        "{} of {} used{held}; {} a node, room for {}",
        gauge.used,
        gauge.limit,
        gauge.cost,
        gauge.fits.max(0)
    )
}
