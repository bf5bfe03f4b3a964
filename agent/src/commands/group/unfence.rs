//! `group unfence`: gives each fenced group of a cluster its owner's maximum again.

use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use plimsoll_core::group::ControllerPolicy;
use plimsoll_core::{Failure, Reason};
use serde::Serialize;

use super::target::CloudArguments;
use super::workload::WorkloadArguments;
use crate::config::GlobalArgs;
use crate::controller::clock::SteadyClock;
use crate::controller::group::unfence::Lifting;
use crate::controller::store::RecordStore;
use crate::exit::{CommandError, Exit};

/// For each group. It outlasts a request and a write of the maximum that are still on their way.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Args)]
pub struct Arguments {
    /// The Magnum cluster's name or UUID
    cluster: String,
    #[command(flatten)]
    workload: WorkloadArguments,
    #[command(flatten)]
    cloud: CloudArguments,
}

#[derive(Serialize)]
struct UnfenceDocument {
    restored: Vec<RestoredGroup>,
    #[serde(flatten)]
    explanation: Failure,
}

#[derive(Serialize)]
struct RestoredGroup {
    nodegroup: String,
    max: Option<u32>,
}

/// Looks in the controller's record, if the kubeconfig shows one, and in the state directory.
pub async fn run(
    arguments: &Arguments,
    policy: &ControllerPolicy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let kube = arguments.workload.kube()?;
    let cloud = arguments.cloud.open(&arguments.cluster).await?;
    let shared = arguments
        .workload
        .store(&cloud, kube.as_ref(), global)
        .await?;
    let clock = SteadyClock::starting_at(Timestamp::now());

    let mut restored = Vec::new();
    for store in [shared, RecordStore::file(global, cloud.uuid())] {
        let lifting = Lifting {
            cloud: &cloud,
            kube: kube.as_deref(),
            store: &store,
            policy,
            clock: &clock,
            outwaits_requests: true,
        };

        let stored = store.load().await.map_err(CommandError::failed)?;
        for nodegroup in stored.record.fenced_groups() {
            match lifting.run(&nodegroup, PATIENCE).await {
                Ok(max) => restored.push(RestoredGroup { nodegroup, max }),
                Err(failure) if failure.reason == Reason::GroupDeleted => {}
                Err(failure) => return Ok(report(restored, Some(failure), global)),
            }
        }
    }
    Ok(report(restored, None, global))
}

fn report(restored: Vec<RestoredGroup>, failure: Option<Failure>, global: &GlobalArgs) -> Exit {
    let mut lines = Vec::new();
    for RestoredGroup { nodegroup, max } in &restored {
        let max = max.map_or("none".to_owned(), |max| max.to_string());
        lines.push(format!("{nodegroup}: max_node_count is {max} again"));
    }

    let (reason, exit) = match failure {
        Some(Failure { reason, message }) => {
            lines.push(message);
            let is_waiting = matches!(reason, Reason::Fencing | Reason::EarlierResize);
            (
                reason,
                if is_waiting {
                    Exit::Progressing
                } else {
                    Exit::Failed
                },
            )
        }
        None if restored.is_empty() => {
            lines.push("the record has no fence; for a controller's, give --kubeconfig".to_owned());
            (Reason::Unchanged, Exit::Holds)
        }
        None => (Reason::Unfenced, Exit::Holds),
    };

    let document = UnfenceDocument {
        restored,
        explanation: Failure::new(reason, lines.join("; ")),
    };
    global
        .output
        .print(&document, |it| it.explanation.message.clone());
    exit
}
