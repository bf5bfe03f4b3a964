//! `group serve`: runs the controller of one cluster. It prints no document.

use std::path::PathBuf;

use clap::Args;
use plimsoll_core::group::ControllerPolicy;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::Kube;
use plimsoll_remote::server::MtlsListener;

use super::target::CloudArguments;
use crate::config::GlobalArgs;
use crate::controller::group::serve::{self, Endpoints};
use crate::exit::{CommandError, Exit};

#[derive(Args)]
pub struct Arguments {
    /// The Magnum cluster's name or UUID
    cluster: String,
    /// Where cluster-autoscaler connects, such as 0.0.0.0:8086
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The server's certificate chain
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// Its private key
    #[arg(long, value_name = "FILE")]
    tls_key: PathBuf,
    /// The CA that signs the autoscaler's certificate
    #[arg(long, value_name = "FILE")]
    client_ca: PathBuf,
    /// Read Nodes, elect a leader and keep the records in this cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// As --kubeconfig, with the pod's service account
    #[arg(long, conflicts_with = "kubeconfig")]
    in_cluster: bool,
    /// Serve Prometheus metrics here while leading
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
    #[command(flatten)]
    cloud: CloudArguments,
}

impl Arguments {
    fn endpoints(&self) -> Result<Endpoints<'_>, Failure> {
        Ok(Endpoints {
            provider: &self.listen,
            provider_tls: MtlsListener::new(&self.tls_cert, &self.tls_key, &self.client_ca)?,
            metrics: self.metrics_listen.as_deref(),
        })
    }

    fn kube(&self) -> Result<Option<Kube>, Failure> {
        if let Some(path) = &self.kubeconfig {
            return Kube::from_kubeconfig(path).map(Some);
        }
        if !self.in_cluster {
            return Ok(None);
        }

        let kube = Kube::in_cluster()?;
        if kube.is_none() {
            let message = "--in-cluster works only in a pod; use --kubeconfig";
            return Err(Failure::new(Reason::BadUsage, message));
        }
        Ok(kube)
    }
}

/// Exits 0 on SIGINT or SIGTERM.
pub async fn run(
    arguments: &Arguments,
    policy: ControllerPolicy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let endpoints = arguments.endpoints().map_err(CommandError::bad_input)?;
    let kube = arguments.kube().map_err(CommandError::bad_input)?;
    let cloud = arguments.cloud.open(&arguments.cluster).await?;

    match serve::run(cloud, kube, endpoints, policy, global).await {
        Ok(()) => Ok(Exit::Holds),
        Err(failure) if failure.reason == Reason::ListenFailed => {
            Err(CommandError::bad_input(failure))
        }
        Err(failure) => Err(CommandError::failed(failure)),
    }
}
