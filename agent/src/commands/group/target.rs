//! The flags that say which cloud, cluster and node group a `group` command is for.
//! Their structs have no doc comments, which clap would take for a command's description.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::Kube;
use plimsoll_remote::openstack::MagnumCluster;

use crate::controller::credentials;
use crate::exit::CommandError;

#[derive(Args)]
pub struct GroupArguments {
    /// The Magnum cluster's name or UUID
    cluster: String,
    /// The node group's name or UUID [default: the default workers]
    #[arg(long, value_name = "G")]
    nodegroup: Option<String>,
    #[command(flatten)]
    cloud: CloudArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Cloud options")]
pub struct CloudArguments {
    /// An entry of clouds.yaml [default: $OS_CLOUD, else the OS_* variables]
    #[arg(long, value_name = "NAME", conflicts_with = "cloud_config")]
    os_cloud: Option<String>,
    /// The cloud.conf of Kubernetes' OpenStack provider
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
    /// Of the cluster that Cluster API runs in, to read and mark this cluster's Machines
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,
    /// As --management-kubeconfig, with this context of that file, else of $KUBECONFIG
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    management_context: Option<String>,
}

impl GroupArguments {
    /// As the user gave it.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The flags that choose the cloud and the management cluster, each with its value if given.
    pub fn flags(&self) -> [(&'static str, Option<&str>); 4] {
        let cloud = &self.cloud;
        [
            ("--os-cloud", cloud.os_cloud.as_deref()),
            ("--cloud-config", as_text(&cloud.cloud_config)),
            (
                "--management-kubeconfig",
                as_text(&cloud.management_kubeconfig),
            ),
            ("--management-context", cloud.management_context.as_deref()),
        ]
    }

    /// The cluster, and the name of the group.
    pub async fn open(&self) -> Result<(MagnumCluster, String), CommandError> {
        let cloud = self.cloud.open(&self.cluster).await?;
        let group = cloud.find_group(self.nodegroup.as_deref()).await;
        Ok((cloud, group.map_err(command_error)?))
    }
}

/// A flag's file, to be shown in a command.
pub fn as_text(file: &Option<PathBuf>) -> Option<&str> {
    file.as_ref()?.to_str()
}

impl CloudArguments {
    /// Logs in, and finds the cluster by its name or UUID.
    pub async fn open(&self, cluster: &str) -> Result<MagnumCluster, CommandError> {
        if cluster.is_empty() {
            let failure = Failure::new(Reason::BadUsage, "the cluster's name is empty");
            return Err(CommandError::bad_input(failure));
        }

        let session = credentials::session(self.os_cloud.as_deref(), self.cloud_config.as_deref());
        let session = session.map_err(CommandError::bad_input)?;
        let management = self.management().map_err(CommandError::bad_input)?;

        let cloud = MagnumCluster::open(session, cluster).await;
        let mut cloud = cloud.map_err(command_error)?;
        if let Some(kube) = management {
            cloud.use_management(kube);
        }
        Ok(cloud)
    }

    fn management(&self) -> Result<Option<Kube>, Failure> {
        let file = self.management_kubeconfig.as_deref();
        match self.management_context.as_deref() {
            None if file.is_none() => Ok(None),
            context => Kube::in_context(file, context).map(Some),
        }
    }
}

/// The cluster that `--kubeconfig` or `--context` names. Without either there is none: whatever is
/// current in `KUBECONFIG` may be another cluster, whose Nodes must not be drained.
pub fn named_kube(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> Result<Option<Kube>, Failure> {
    if kubeconfig.is_some() || context.is_some() {
        return Kube::in_context(kubeconfig, context).map(Some);
    }

    if std::env::var_os("KUBECONFIG").is_some_and(|list| !list.is_empty()) {
        tracing::warn!(
            "KUBECONFIG is set but not used, since it may be another cluster's: no Node is read \
             or drained. To use it, add --context \"$(kubectl config current-context)\""
        );
    }
    Ok(None)
}

/// Sorts a failure from before anything was sent: the user's mistake, or the cloud's.
pub fn command_error(failure: Failure) -> CommandError {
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
