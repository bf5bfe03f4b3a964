//! `group replace`: has one member replaced as the controller would, and says how far that got.

use clap::Args;
use plimsoll_core::group::{ControllerPolicy, ReplaceOptions, ReplaceOrder, ReplaceOutcome};
use plimsoll_core::{Failure, Reason};
use serde::Serialize;

use super::target::{GroupArguments, command_error};
use super::workload::WorkloadArguments;
use crate::config::GlobalArgs;
use crate::controller::group::hints_for;
use crate::controller::group::replace::Replacer;
use crate::exit::{CommandError, Exit};

const UNDRAINED: &str = "nothing is drained without --kubeconfig";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: GroupArguments,
    /// The member, by node name, server UUID, provider ID or stack index
    #[arg(help_heading = None)]
    node: String,
    /// If no new member fits, remove this one first
    #[arg(long, help_heading = None)]
    remove_first: bool,
    /// Go ahead even if a local PersistentVolume is lost with it
    #[arg(long, help_heading = None)]
    delete_local_volumes: bool,
    /// How long to wait; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, help_heading = None)]
    wait: u64,
    /// Say what would happen, and change nothing
    #[arg(long, help_heading = None)]
    dry_run: bool,
    #[command(flatten, next_help_heading = None)]
    workload: WorkloadArguments,
}

#[derive(Serialize)]
struct ReplaceDocument {
    outcome: ReplaceOutcome,
    #[serde(flatten)]
    explanation: Failure,
}

/// Prints the document of every order that could be judged, refused ones included.
pub async fn run(
    arguments: &Arguments,
    policy: &ControllerPolicy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let Arguments { workload, node, .. } = arguments;
    let kube = workload.kube()?;
    let (cloud, group) = arguments.target.open().await?;
    let store = workload.store(&cloud, kube.as_ref(), global).await?;
    let kube = kube.as_deref();

    let options = ReplaceOptions {
        member: node.clone(),
        remove_first: arguments.remove_first,
        local_volumes: arguments.delete_local_volumes,
        dry_run: arguments.dry_run,
    };
    let replacer = Replacer {
        cloud: &cloud,
        kube,
        policy,
        store,
        order: ReplaceOrder::new(group.clone(), options, policy.clone()),
        is_dry_run: arguments.dry_run,
    };
    if kube.is_none() {
        tracing::warn!("{UNDRAINED}");
    }
    let order = replacer.run(super::wait(arguments.wait)).await;
    let ReplaceOrder {
        outcome,
        mut status,
        ..
    } = order.map_err(command_error)?;

    let mut remarks = Vec::new();
    match outcome {
        ReplaceOutcome::Refused if status.reason == Reason::NotAMember => {
            remarks = hints_for(std::slice::from_ref(node), &cloud, &group, kube).await
        }
        ReplaceOutcome::Progressing => remarks.push("run the same command again to go on".into()),
        ReplaceOutcome::Replaced if kube.is_none() => remarks.push(UNDRAINED.into()),
        _ => {}
    }
    for remark in remarks {
        status.message += &format!("; {remark}");
    }

    let document = ReplaceDocument {
        outcome,
        explanation: status,
    };
    global
        .output
        .print(&document, |it| it.explanation.message.clone());

    Ok(match outcome {
        ReplaceOutcome::Replaced => Exit::Holds,
        ReplaceOutcome::Refused | ReplaceOutcome::Failed => Exit::Failed,
        ReplaceOutcome::Progressing => Exit::Progressing,
    })
}
