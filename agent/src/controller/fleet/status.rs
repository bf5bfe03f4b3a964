//! `plimsoll fleet status`. It shows what each agent last wrote, so a dead agent's words stay.

use std::collections::BTreeMap;
use std::fmt::Write;

use plimsoll_core::capacity::Published;
use plimsoll_core::fleet::{Grant, Member, Phase};
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::Kube;
use serde::Serialize;
use serde_json::Value;

use crate::config::GlobalArgs;
use crate::exit::Exit;
use plimsoll_core::fleet::GENERATION;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Condition {
    Halted,
    Failing,
    Progressing,
    Unknown,
    Available,
}

#[derive(Serialize)]
struct Document {
    halted: bool,
    nodes: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    condition: Condition,
    reason: String,
    message: String,
    generation: Option<String>,
    bundle: Option<u64>,
    wants: Option<String>,
    hardware: Option<String>,
}

pub async fn show(kube: &Kube, global: &GlobalArgs) -> Result<Exit, Failure> {
    let mut nodes = Vec::new();
    super::each_node(kube, &mut |node| nodes.push(row(&node))).await?;
    let worst = nodes.iter().map(|row| row.condition).min();
    global.output.print(
        &Document {
            halted: worst == Some(Condition::Halted),
            nodes,
        },
        table,
    );
    Ok(match worst {
        Some(Condition::Halted | Condition::Failing) => Exit::Failed,
        Some(Condition::Progressing) => Exit::Progressing,
        _ => Exit::Holds,
    })
}

fn row(node: &Value) -> Row {
    let member = Member::of(node);
    let (condition, reason, message) = condition(node, &member);
    let hardware = Published::on(node).ok().flatten().map(|it| {
        let (cpus, gib) = (
            it.capacity.cpu_millis / 1000,
            it.capacity.memory_bytes as f64 / f64::from(1 << 30),
        );
        format!(
            "{cpus} CPUs, {gib:.1} GiB, {}",
            serde_json::json!(it.verdict).as_str().unwrap_or_default()
        )
    });
    Row {
        generation: node["metadata"]["annotations"][GENERATION]
            .as_str()
            .map(str::to_owned),
        bundle: member
            .standing
            .as_ref()
            .and_then(|standing| standing.bundle),
        wants: member.wants().map(|change| change.name.clone()),
        name: member.name,
        condition,
        reason,
        message,
        hardware,
    }
}

fn condition(node: &Value, member: &Member) -> (Condition, String, String) {
    if let Some(Grant {
        phase: Phase::Halted(failure),
        ..
    }) = &member.grant
    {
        return (
            Condition::Halted,
            failure.reason.to_string(),
            failure.message.clone(),
        );
    }
    let holding = |condition: Condition| {
        let mut listed = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let found = listed
            .find(|it| it["type"] == format!("Plimsoll{condition:?}") && it["status"] == "True")?;
        let [reason, message] =
            ["reason", "message"].map(|key| found[key].as_str().unwrap_or_default().to_owned());
        Some((condition, reason, message))
    };
    let found = [
        Condition::Failing,
        Condition::Progressing,
        Condition::Available,
    ]
    .into_iter()
    .find_map(holding);
    found.unwrap_or((
        Condition::Unknown,
        Reason::NoReport.to_string(),
        "No agent says that it is available or failing".into(),
    ))
}

fn table(document: &Document) -> String {
    let mut causes: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
    for row in &document.nodes {
        let message = if row.condition == Condition::Available {
            ""
        } else {
            row.message.as_str()
        };
        causes
            .entry((row.condition, &row.reason, message))
            .or_default()
            .push(row);
    }
    let width = document
        .nodes
        .iter()
        .map(|row| row.name.len())
        .max()
        .unwrap_or(0);
    let mut shown = String::new();
    for ((condition, reason, message), rows) in causes {
        let _ = writeln!(
            shown,
            "{}",
            format!(
                "{condition:?} ({reason}), {} of {}: {message}",
                rows.len(),
                document.nodes.len()
            )
            .trim_end_matches(": ")
        );
        for Row {
            name,
            generation,
            bundle,
            hardware,
            ..
        } in rows
        {
            let (generation, hardware) = (
                generation.as_deref().unwrap_or("-"),
                hardware.as_deref().unwrap_or("-"),
            );
            let bundle = bundle
                .map(|serial| format!("bundle-{serial}  "))
                .unwrap_or_default();
            let _ = writeln!(shown, "  {name:width$}  {generation:8}  {bundle}{hardware}");
        }
    }
    if document.halted {
        shown += "The rollout is halted; `plimsoll fleet resume` goes on without the halted nodes";
    }
    if shown.is_empty() {
        "No nodes".into()
    } else {
        shown
    }
}
