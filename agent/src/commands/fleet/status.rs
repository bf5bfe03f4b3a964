//! `fleet status`: the nodes, grouped by cause with the worst first.

use std::collections::BTreeMap;
use std::fmt::Write;

use plimsoll_core::Failure;
use plimsoll_remote::kube::Kube;
use serde::Serialize;

use crate::config::GlobalArgs;
use crate::controller::fleet::status::{self, NodeHealth, NodeSummary};
use crate::exit::Exit;

#[derive(Serialize)]
struct FleetDocument {
    halted: bool,
    nodes: Vec<NodeSummary>,
}

/// The worst node decides the exit code.
pub async fn run(kube: &Kube, global: &GlobalArgs) -> Result<Exit, Failure> {
    let nodes = status::read(kube).await?;
    let worst = nodes.iter().map(|node| node.condition).min();

    let halted = worst == Some(NodeHealth::Halted);
    global.output.print(&FleetDocument { halted, nodes }, table);

    Ok(match worst {
        Some(NodeHealth::Halted | NodeHealth::Failing) => Exit::Failed,
        Some(NodeHealth::Progressing) => Exit::Progressing,
        Some(NodeHealth::Unknown | NodeHealth::Available) | None => Exit::Holds,
    })
}

fn table(document: &FleetDocument) -> String {
    let Some(name_width) = document.nodes.iter().map(|node| node.name.len()).max() else {
        return "No nodes".into();
    };

    let mut by_cause: BTreeMap<_, Vec<&NodeSummary>> = BTreeMap::new();
    for node in &document.nodes {
        // The available ones stay together, whatever each has to say.
        let message = match node.condition {
            NodeHealth::Available => "",
            _ => &node.message,
        };
        let cause = (node.condition, &node.reason, message);
        by_cause.entry(cause).or_default().push(node);
    }

    let mut table = String::new();
    let total = document.nodes.len();
    for ((condition, reason, message), nodes) in by_cause {
        let heading = format!(
            "{condition:?} ({reason}), {} of {total}: {message}",
            nodes.len()
        );
        let _ = writeln!(table, "{}", heading.trim_end_matches(": "));
        for node in nodes {
            table += &row(node, name_width);
        }
    }

    if document.halted {
        table += "The rollout is halted; `plimsoll fleet resume` goes on without the halted nodes";
    }
    table
}

fn row(node: &NodeSummary, name_width: usize) -> String {
    let name = &node.name;
    let generation = node.generation.as_deref().unwrap_or("-");
    let hardware = node.hardware.as_deref().unwrap_or("-");
    let bundle = match node.bundle {
        Some(serial) => format!("bundle-{serial}  "),
        None => String::new(),
    };

    let mut row = format!("  {name:name_width$}  {generation:8}  {bundle}{hardware}");
    for (program, version) in [
        ("kubelet ", &node.versions.kubelet),
        ("", &node.versions.runtime),
        ("plimsoll ", &node.versions.plimsoll),
    ] {
        if let Some(version) = version {
            row += &format!("  {program}{}", version.replace("://", " "));
        }
    }
    row + "\n"
}
