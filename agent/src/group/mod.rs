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
use crate::cli::{Common, Exit, Stop, block_on};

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

pub fn run(command: &Command, common: &Common) -> Result<Exit, Stop> {
    let policy = common.config(None)?.group;
    block_on(async {
        match command {
            Command::Show(target) => show::run(target, &policy, common).await,
            Command::Resize(arguments) => Box::pin(resize::run(arguments, &policy, common)).await,
            Command::Serve(arguments) => Box::pin(serve::run(arguments, policy, common)).await,
        }
    })?
}

impl Target {
    /// The cloud, and the name of the group.
    async fn open(&self) -> Result<(Cloud, String), Stop> {
        let cloud = open(&self.cloud, &self.cluster).await?;
        let group = cloud
            .find_group(self.nodegroup.as_deref())
            .await
            .map_err(stop)?;
        Ok((cloud, group))
    }
}

async fn open(arguments: &CloudArguments, cluster: &str) -> Result<Cloud, Stop> {
    if cluster.is_empty() {
        return Err(Stop::bad_input(Failure::new(
            Reason::BadUsage,
            "the cluster's name is empty",
        )));
    }
    Cloud::open(arguments.session().map_err(Stop::bad_input)?, cluster)
        .await
        .map_err(stop)
}

/// For a failure before anything was sent.
fn stop(failure: Failure) -> Stop {
    match failure.reason {
        Reason::UnknownCluster
        | Reason::AmbiguousCluster
        | Reason::AmbiguousMember
        | Reason::UnknownNodeGroup
        | Reason::MasterGroup
        | Reason::InvalidRequest => Stop::bad_input(failure),
        _ => Stop::failed(failure),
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
