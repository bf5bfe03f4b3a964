//! `plimsoll fleet`: the rollout controller, and the view of every agent.

mod status;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use jiff::SignedDuration;
use plimsoll_core::Failure;
use plimsoll_core::fleet::{DownBudget, MaintenanceWindow, RolloutPolicy};
use plimsoll_remote::kube::Kube;
use serde_json::json;

use crate::config::GlobalArgs;
use crate::controller::fleet;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};

#[derive(Args, Debug)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// [default: $KUBECONFIG, the pod's service account, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    context: Option<String>,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Show each node's generation, condition, hardware and versions, grouped by cause
    Status,
    /// Go on with a rollout that a node halted, leaving that node out
    Resume,
    /// Run the rollout controller
    Serve(ServeArguments),
}

#[derive(Args, Debug)]
struct ServeArguments {
    /// How many nodes may be changing at once, after the canary
    #[arg(long, value_name = "N", default_value = "1")]
    max_unavailable: NonZeroUsize,
    /// Halt if a node takes longer than this to drain, or to report on its change
    #[arg(long, value_name = "SECONDS", default_value = "1200")]
    node_timeout: NonZeroU32,
    /// The same, to report on a change that reboots it
    #[arg(long, value_name = "SECONDS", default_value = "3600")]
    reboot_timeout: NonZeroU32,
    /// Grant reboots to Cluster API's nodes too. Its health check must be off, or outwait a reboot
    #[arg(long)]
    reboot_cluster_api_nodes: bool,
    /// How long a canary must stay well, back in service, before others of its hardware follow
    #[arg(long, value_name = "SECONDS", default_value = "0")]
    soak: u32,
    /// Begin changes only at these times, such as "Mon-Fri 22:00-04:00 +01:00". Repeat it for more
    #[arg(long, value_name = "DAYS HOURS")]
    window: Vec<MaintenanceWindow>,
    /// How many nodes, or what percentage, may be changing, cordoned or not Ready for any reason
    #[arg(long, value_name = "N|N%")]
    budget: Option<DownBudget>,
}

/// Runs one of the `fleet` commands.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let kube = Kube::in_context(
        arguments.kubeconfig.as_deref(),
        arguments.context.as_deref(),
    );
    let kube = Arc::new(kube.map_err(CommandError::bad_input)?);

    let work = async {
        match &arguments.command {
            Command::Status => status::run(&kube, global).await,
            Command::Resume => resume(&kube, global).await,
            Command::Serve(arguments) => serve(&kube, arguments).await,
        }
    };
    block_on(Box::pin(work))?.map_err(CommandError::failed)
}

async fn resume(kube: &Kube, global: &GlobalArgs) -> Result<Exit, Failure> {
    let resumed = fleet::resume(kube).await?;

    let text = if resumed.is_empty() {
        "No rollout is halted".into()
    } else {
        format!("Resumed past {}", resumed.join(", "))
    };
    global.output.print(&json!({"resumed": resumed}), |_| text);
    Ok(Exit::Holds)
}

async fn serve(kube: &Arc<Kube>, arguments: &ServeArguments) -> Result<Exit, Failure> {
    let policy = RolloutPolicy {
        max_unavailable: arguments.max_unavailable.get(),
        node_timeout: SignedDuration::from_secs(arguments.node_timeout.get().into()),
        reboot_timeout: SignedDuration::from_secs(arguments.reboot_timeout.get().into()),
        reboots_cluster_api_nodes: arguments.reboot_cluster_api_nodes,
        soak: SignedDuration::from_secs(arguments.soak.into()),
        windows: arguments.window.clone(),
        budget: arguments.budget,
    };

    fleet::serve::run(kube, &policy).await?;
    Ok(Exit::Holds)
}
