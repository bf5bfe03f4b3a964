//! The flags that lead a command to the cluster's own API server, and to its controller's record.
//! The struct has no doc comment, which clap would take for a command's description.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::Kube;
use plimsoll_remote::openstack::MagnumCluster;

use super::target::{as_text, named_kube};
use crate::config::GlobalArgs;
use crate::controller::group::shared_store;
use crate::controller::store::RecordStore;
use crate::exit::CommandError;

#[derive(Args)]
pub struct WorkloadArguments {
    /// The cluster's own, for its Nodes, their drains and its controller's record
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// As --kubeconfig, with this context of that file, else of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// Where the controller keeps its record [default: the context's, plimsoll or kube-system]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    controller_namespace: Option<String>,
}

impl WorkloadArguments {
    /// Whether a flag names a cluster.
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || self.controller_namespace.is_some()
    }

    /// Each flag, with its value if it was given.
    pub fn flags(&self) -> [(&'static str, Option<&str>); 3] {
        [
            ("--kubeconfig", as_text(&self.kubeconfig)),
            ("--context", self.context.as_deref()),
            (
                "--controller-namespace",
                self.controller_namespace.as_deref(),
            ),
        ]
    }

    /// `None` if no flag names a cluster.
    pub fn kube(&self) -> Result<Option<Arc<Kube>>, CommandError> {
        let kube = named_kube(self.kubeconfig.as_deref(), self.context.as_deref());
        let kube = kube.map_err(CommandError::bad_input)?;

        if kube.is_none() && self.controller_namespace.is_some() {
            let message = "--controller-namespace needs --kubeconfig or --context";
            return Err(CommandError::bad_input(Failure::new(
                Reason::BadUsage,
                message,
            )));
        }
        Ok(kube.map(Arc::new))
    }

    /// The controller's record if there is one, and else the state directory's.
    pub async fn store(
        &self,
        cloud: &MagnumCluster,
        kube: Option<&Arc<Kube>>,
        global: &GlobalArgs,
    ) -> Result<RecordStore, CommandError> {
        let namespace = self.controller_namespace.as_deref();
        let store = Box::pin(shared_store(cloud, kube, namespace, global)).await;
        store.map_err(CommandError::failed)
    }
}
