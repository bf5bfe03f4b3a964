//! `group serve`: runs the controller of one cluster. It prints no document.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use plimsoll_core::backoff::Backoff;
use plimsoll_core::group::ControllerPolicy;
use plimsoll_core::text::printable;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::Kube;
use plimsoll_remote::openstack::MagnumCluster;
use plimsoll_remote::server::MtlsListener;

use super::target::{CloudArguments, named_kube};
use crate::config::GlobalArgs;
use crate::controller::group::serve::{self, Endpoints, Health};
use crate::controller::group::warn_of_unknown_names;
use crate::controller::signals::StopSignals;
use crate::exit::{CommandError, Exit};

/// The pause between tries to find the cluster.
const WHILE_CLOUD_FAILS: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(30),
};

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
    /// As --kubeconfig, with this context of that file, else of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// As --kubeconfig, with the pod's service account
    #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
    in_cluster: bool,
    /// Serve Prometheus metrics here while leading
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// Serve /healthz and /readyz here, from the start
    #[arg(long, value_name = "ADDR")]
    health_listen: Option<String>,
    #[command(flatten)]
    cloud: CloudArguments,
}

impl Arguments {
    fn endpoints<'a>(&'a self, health: &'a Health) -> Result<Endpoints<'a>, Failure> {
        Ok(Endpoints {
            provider: &self.listen,
            provider_tls: MtlsListener::new(&self.tls_cert, &self.tls_key, &self.client_ca)?,
            metrics: self.metrics_listen.as_deref(),
            health,
        })
    }

    fn kube(&self) -> Result<Option<Kube>, Failure> {
        if !self.in_cluster {
            return named_kube(self.kubeconfig.as_deref(), self.context.as_deref());
        }

        let kube = Kube::in_cluster()?;
        if kube.is_none() {
            let message = "--in-cluster works only in a pod; use --kubeconfig";
            return Err(Failure::new(Reason::BadUsage, message));
        }
        Ok(kube)
    }

    /// Waits out a cloud that is slow or down. Fails at once on what waiting cannot mend.
    async fn find_cluster(&self, health: &Health) -> Result<MagnumCluster, CommandError> {
        let mut last_cause = String::new();
        let mut failures: u32 = 0;

        loop {
            let cause = match self.cloud.open(&self.cluster).await {
                Err(error) if may_pass(&error.failure) => printable(&error.failure.message),
                found => return found,
            };

            if cause != last_cause {
                tracing::warn!("not ready; waiting for the cloud: {cause}");
                health.cloud_failed(&cause);
                last_cause = cause;
            }

            failures = failures.saturating_add(1);
            tokio::time::sleep(WHILE_CLOUD_FAILS.after(failures)).await;
        }
    }
}

/// A load balancer's maintenance page is a bad reply.
fn may_pass(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::Unreachable
            | Reason::NoAnswer
            | Reason::BadReply
            | Reason::RateLimited
            | Reason::ServerError
    )
}

/// Exits 0 on SIGINT or SIGTERM.
pub async fn run(
    arguments: &Arguments,
    policy: ControllerPolicy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let mut signals = StopSignals::listen().map_err(CommandError::failed)?;
    let health = Health::start(arguments.health_listen.as_deref()).await;
    let health = health.map_err(CommandError::bad_input)?;
    let endpoints = arguments
        .endpoints(&health)
        .map_err(CommandError::bad_input)?;
    let kube = arguments.kube().map_err(CommandError::bad_input)?;

    let cloud = tokio::select! {
        found = arguments.find_cluster(&health) => found?,
        () = signals.received() => return Ok(Exit::Holds),
    };

    warn_of_unknown_names(&cloud, &policy).await;
    if policy.repair.is_watching() && kube.is_none() {
        tracing::warn!("[group.repair] sees no faults without --kubeconfig or --in-cluster");
    }

    match serve::run(cloud, kube, endpoints, policy, global).await {
        Ok(()) => Ok(Exit::Holds),
        Err(failure) if failure.reason == Reason::ListenFailed => {
            Err(CommandError::bad_input(failure))
        }
        Err(failure) => Err(CommandError::failed(failure)),
    }
}
