//! `plimsoll fleet`: the rollout controller, and the view of every agent. It needs only the Kubernetes API.

mod serve;
mod status;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use plimsoll_core::fleet::{self, Grant, Member, Phase};
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::http::escape;
use plimsoll_remote::kube::{Kube, Patch};
use serde_json::{Value, json};

use crate::config::GlobalArgs;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};

#[derive(Args, Debug)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// [default: $KUBECONFIG, the pod's service account, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Show each node's generation, condition and hardware, grouped by cause
    Status,
    /// Go on with a rollout that a node halted, leaving that node out
    Resume,
    /// Run the rollout controller
    Serve(serve::Arguments),
}

pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let kube = connect(arguments.kubeconfig.clone()).map_err(CommandError::bad_input)?;
    let work = async {
        match &arguments.command {
            Command::Status => status::show(&kube, global).await,
            Command::Resume => resume(&kube, global).await,
            Command::Serve(arguments) => serve::run(&kube, arguments).await,
        }
    };
    block_on(Box::pin(work))?.map_err(CommandError::failed)
}

fn connect(named: Option<PathBuf>) -> Result<Kube, Failure> {
    let from_environment = || {
        std::env::var_os("KUBECONFIG")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    match named.or_else(from_environment) {
        Some(path) => Kube::from_kubeconfig(&path),
        None => Kube::in_cluster()?.map_or_else(
            || {
                Kube::from_kubeconfig(
                    &std::env::home_dir()
                        .unwrap_or_default()
                        .join(".kube/config"),
                )
            },
            Ok,
        ),
    }
}

async fn each_node(kube: &Kube, visit: &mut (dyn FnMut(Value) + Send)) -> Result<(), Failure> {
    kube.for_each("/api/v1/nodes", &[], visit)
        .await
        .map_err(|error| error.cannot("list", "the Nodes"))
}

async fn members(kube: &Kube) -> Result<Vec<Member>, Failure> {
    let mut members = Vec::new();
    each_node(kube, &mut |node| members.push(Member::of(&node))).await?;
    Ok(members)
}

/// Refused with `Conflict` if the Node has changed since it was read.
async fn write(
    kube: &Kube,
    member: &Member,
    grant: Option<&Grant>,
    cordon: Option<bool>,
) -> Result<(), Failure> {
    let annotations = json!({fleet::GRANT: grant.map(fleet::encode)});
    let mut patch =
        json!({"metadata": {"resourceVersion": member.version, "annotations": annotations}});
    if let Some(cordon) = cordon {
        patch["spec"] = json!({"unschedulable": cordon});
    }
    let written = kube
        .patch(
            &format!("/api/v1/nodes/{}", escape(&member.name)),
            Patch::Merge,
            &patch,
        )
        .await;
    written
        .map(drop)
        .map_err(|error| error.cannot("write the grant of", &member.name))
}

async fn resume(kube: &Kube, global: &GlobalArgs) -> Result<Exit, Failure> {
    let (mut resumed, mut conflicts) = (Vec::new(), 0);
    loop {
        let is_halted = |member: &Member| {
            matches!(
                member.grant,
                Some(Grant {
                    phase: Phase::Halted(_),
                    ..
                })
            )
        };
        let mut is_done = true;
        for member in members(kube).await?.into_iter().filter(is_halted) {
            match write(
                kube,
                &member,
                member.grant.clone().and_then(Grant::resumed).as_ref(),
                None,
            )
            .await
            {
                Ok(()) => resumed.push(member.name),
                Err(failure) if failure.reason == Reason::Conflict && conflicts < 10 => {
                    (conflicts, is_done) = (conflicts + 1, false)
                }
                Err(failure) => return Err(failure),
            }
        }
        if is_done {
            break;
        }
    }
    let said = if resumed.is_empty() {
        "No rollout is halted".into()
    } else {
        format!("Resumed past {}", resumed.join(", "))
    };
    global.output.print(&json!({"resumed": resumed}), |_| said);
    Ok(Exit::Holds)
}
