//! `plimsoll group`: show a node group, resize it, or serve it to cluster-autoscaler.

mod clock;
mod credentials;
mod resize;
mod serve;
mod show;
mod store;

use clap::{Args, Subcommand};
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::group::Cloud;

use self::credentials::CloudArguments;
use crate::config::GlobalArgs;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};

#[derive(Subcommand)]
pub enum Command {
    /// Show a node group's members, and how many more fit
    Show(Target),
    /// Resize a node group, if the result fits
    Resize(resize::Arguments),
    /// Run the controller, and serve cluster-autoscaler's externalgrpc provider
    Serve(serve::Arguments),
}

#[derive(Args)]
pub struct Target {
    /// The Magnum cluster's name or UUID
    cluster: String,
    /// The node group's name or UUID [default: the default workers]
    #[arg(long, value_name = "G")]
    nodegroup: Option<String>,
    #[command(flatten)]
    cloud: CloudArguments,
}

pub fn run(command: &Command, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let policy = global.config(None)?.group;
    block_on(async {
        match command {
            Command::Show(target) => show::run(target, &policy, global).await,
            Command::Resize(arguments) => Box::pin(resize::run(arguments, &policy, global)).await,
            Command::Serve(arguments) => Box::pin(serve::run(arguments, policy, global)).await,
        }
    })?
}

impl Target {
    /// The cloud, and the name of the group.
    async fn open(&self) -> Result<(Cloud, String), CommandError> {
        let cloud = open(&self.cloud, &self.cluster).await?;
        let group = cloud
            .find_group(self.nodegroup.as_deref())
            .await
            .map_err(stop)?;
        Ok((cloud, group))
    }
}

async fn open(arguments: &CloudArguments, cluster: &str) -> Result<Cloud, CommandError> {
    if cluster.is_empty() {
        return Err(CommandError::bad_input(Failure::new(
            Reason::BadUsage,
            "the cluster's name is empty",
        )));
    }
    Cloud::open(
        arguments.session().map_err(CommandError::bad_input)?,
        cluster,
    )
    .await
    .map_err(stop)
}

/// For a failure before anything was sent.
fn stop(failure: Failure) -> CommandError {
    match failure.reason {
        Reason::UnknownCluster
        | Reason::AmbiguousCluster
        | Reason::AmbiguousMember
        | Reason::UnknownNodeGroup
        | Reason::MasterGroup
        | Reason::InvalidRequest => CommandError::bad_input(failure),
        _ => CommandError::failed(failure),
    }
}

fn vanished(group: &str) -> Failure {
    Failure::cannot(
        Reason::GroupDeleted,
        "read node group",
        group,
        "it no longer exists",
    )
}
