//! `group show`: the members, and each limit as a bar.

use std::fmt::Write;

use clap::Args;
use plimsoll_core::capacity::Fault;
use plimsoll_core::group::{
    Cluster, ClusterRecord, ControllerPolicy, Driver, Group, GroupOutline, Headroom, LimitGauge,
    Member, MemberState,
};
use plimsoll_core::{Failure, Reason};
use serde::Serialize;

use super::target::{GroupArguments, command_error};
use super::workload::WorkloadArguments;
use crate::config::GlobalArgs;
use crate::controller::group::inspect;
use crate::exit::{CommandError, Exit};

const BAR_WIDTH: i64 = 24;
const NARROWEST_COLUMN: usize = "NAME".len();

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    workload: WorkloadArguments,
    #[command(flatten)]
    target: GroupArguments,
}

#[derive(Serialize)]
struct GroupDocument<'a> {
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
    limits: Vec<LimitGauge>,
    members: Vec<MemberRow<'a>>,
    warnings: Vec<String>,
    /// The command that removes the failed members.
    clear_failed: Option<String>,
    other_groups: Vec<GroupOutline>,
}

#[derive(Serialize)]
struct MemberRow<'a> {
    id: &'a str,
    server_id: Option<&'a str>,
    name: &'a str,
    status: MemberState,
    reason: Option<Reason>,
    message: Option<&'a str>,
    faults: &'a [Fault],
    /// How far its repair has got.
    repair: Option<&'a Failure>,
}

/// Fails if the members cannot be read, but not if a limit cannot.
pub async fn run(
    arguments: &Arguments,
    policy: &ControllerPolicy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let Arguments { workload, target } = arguments;
    let kube = if workload.is_given() {
        workload.kube()?
    } else {
        None
    };
    let (cloud, name) = target.open().await?;
    let store = workload.store(&cloud, kube.as_ref(), global).await?;

    let cluster = inspect(&cloud, kube.as_deref(), &store, &name, policy).await;
    let (cluster, record) = cluster.map_err(command_error)?;
    let group = cluster
        .readable_group(&name)
        .map_err(CommandError::failed)?;

    let mut document = GroupDocument::of(&cluster, group, &record);
    let halt = record.repair_halt().map(|halt| halt.message.clone());
    document.warnings.extend(halt);
    document.clear_failed = clearing_command(arguments, group);
    match cloud.outline().await {
        Ok(mut groups) => {
            document.warnings.extend(policy.unknown_names(&groups));
            groups.retain(|other| other.name != name);
            document.other_groups = groups;
        }
        Err(failure) => document.warnings.push(failure.message),
    }

    global.output.print(&document, GroupDocument::table);
    Ok(Exit::Holds)
}

impl<'a> MemberRow<'a> {
    fn of(member: &'a Member, repair: Option<&'a Failure>) -> Self {
        let problem = member.problem.as_ref();
        Self {
            id: &member.id,
            server_id: member.server_id.as_deref(),
            name: &member.name,
            status: member.state,
            reason: problem.map(|problem| problem.cause.code()),
            message: problem.map(|problem| problem.message.as_str()),
            faults: member.faults(),
            repair,
        }
    }
}

impl<'a> GroupDocument<'a> {
    fn of(cluster: &'a Cluster, group: &'a Group, record: &'a ClusterRecord) -> Self {
        let headroom = Headroom::of(cluster, group);
        let mut unchecked: Vec<_> = group.quota.unchecked.iter().map(String::as_str).collect();
        unchecked.sort_unstable();
        let row = |member| MemberRow::of(member, record.repair_status(group, member));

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
            members: group.members.iter().map(row).collect(),
            warnings: headroom.warnings(group),
            unread: headroom.unread,
            limits: headroom.gauges,
            clear_failed: None,
            other_groups: Vec::new(),
        }
    }

    fn table(&self) -> String {
        let mut table = self.heading();
        self.write_limits(&mut table);
        self.write_members(&mut table);
        if let Some(command) = &self.clear_failed {
            let _ = writeln!(table, "\nTo remove the failed members: {command}");
        }
        self.write_other_groups(&mut table);

        let unread = self.unread.iter().map(|failure| &failure.message);
        for warning in unread.chain(&self.warnings) {
            let _ = write!(table, "\nwarning: {warning}");
        }
        table
    }

    fn heading(&self) -> String {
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
            None if !self.unread.is_empty() => {
                "Room unknown: the group cannot grow until every limit reads".to_owned()
            }
            None if self.unchecked.is_empty() => "No limit applies".to_owned(),
            None => "No limit applies, of those that could be checked".to_owned(),
        };

        format!(
            "{cluster}/{nodegroup}: node_count {node_count} (min {min}, max {max}), {status}\n{room}\n\n"
        )
    }

    fn write_limits(&self, table: &mut String) {
        let longest_name = self.limits.iter().map(|gauge| gauge.name.len()).max();
        let width = longest_name.unwrap_or(0);
        for gauge in &self.limits {
            let name = &gauge.name;
            let numbers = numbers(gauge, self.nodegroup);
            let _ = writeln!(table, "  {name:width$}  {}  {numbers}", bar(gauge));
        }

        if !self.unchecked.is_empty() {
            let _ = writeln!(table, "  unchecked: {}", self.unchecked.join(", "));
        }
    }

    fn write_other_groups(&self, table: &mut String) {
        if !self.other_groups.is_empty() {
            table.push_str("\nOther groups, for --nodegroup:\n");
        }

        for group in &self.other_groups {
            let status = group.status.as_deref().unwrap_or("without a status");
            let _ = writeln!(
                table,
                "  {}: node_count {}, {status}",
                group.name, group.node_count
            );
        }
    }

    fn write_members(&self, table: &mut String) {
        let mut id_width = NARROWEST_COLUMN;
        let mut name_width = NARROWEST_COLUMN;
        for member in &self.members {
            id_width = id_width.max(member.id.len());
            name_width = name_width.max(member.name.len());
        }

        let _ = writeln!(
            table,
            "\n{:id_width$}  {:name_width$}  {:8}  SERVER",
            "ID", "NAME", "STATUS"
        );
        for member in &self.members {
            let detail: Vec<_> = member.server_id.into_iter().chain(member.message).collect();
            let _ = writeln!(
                table,
                "{:id_width$}  {:name_width$}  {:8}  {}",
                member.id,
                member.name,
                member.status.name(),
                detail.join("  ")
            );

            for fault in member.faults {
                let _ = writeln!(table, "{:id_width$}  fault: {fault}", "");
            }
            if let Some(repair) = member.repair {
                let _ = writeln!(table, "{:id_width$}  repair: {repair}", "");
            }
        }
    }
}

/// `#` is used; `+` is reserved, ordered, held for cleaning or kept spare.
fn bar(gauge: &LimitGauge) -> String {
    let held = [gauge.reserved, gauge.ordered, gauge.cleaning, gauge.spare];
    let claimed = held.into_iter().fold(gauge.used, i64::saturating_add);

    let used_cells = cells(gauge.used, gauge.limit);
    let held_cells = cells(claimed, gauge.limit).saturating_sub(used_cells);
    let filled = "#".repeat(used_cells) + &"+".repeat(held_cells);
    format!("[{filled:.<width$}]", width = BAR_WIDTH as usize)
}

/// How much of a bar `amount` fills. Under a limit of zero the bar is full.
fn cells(amount: i64, limit: i64) -> usize {
    let cells = amount.saturating_mul(BAR_WIDTH).checked_div(limit);
    cells.unwrap_or(BAR_WIDTH).clamp(0, BAR_WIDTH) as usize
}

fn numbers(gauge: &LimitGauge, group: &str) -> String {
    let claims = gauge.claims(group);
    format!("{claims}; {} a node, room for {}", gauge.cost, gauge.room())
}

/// The command that removes the group's failed members, if it has any.
fn clearing_command(arguments: &Arguments, group: &Group) -> Option<String> {
    let mut removals = String::new();
    for member in &group.members {
        if member.state == MemberState::Failed {
            let _ = write!(removals, " --remove {}", shell_word(&member.id));
        }
    }

    if removals.is_empty() {
        return None;
    }

    let Arguments { workload, target } = arguments;
    let cluster = shell_word(target.cluster());
    let name = shell_word(&group.name);
    let mut command = format!("plimsoll group resize {cluster} --nodegroup {name}{removals}");

    // Without them it would reach another cloud, or not see which Nodes are unhealthy.
    for (flag, value) in target.flags().into_iter().chain(workload.flags()) {
        if let Some(value) = value {
            let _ = write!(command, " {flag} {}", shell_word(value));
        }
    }
    Some(command)
}

/// Magnum lets a node group have any name.
fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
