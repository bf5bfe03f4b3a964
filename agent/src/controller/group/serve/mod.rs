//! `group serve`: the controller, and cluster-autoscaler's provider. With Kubernetes it waits for
//! the Lease, and exits if it ever loses it; a standby refuses every call.

mod controller;
mod metrics;
mod provider;
mod view;

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::Ipv6V6Only;
use plimsoll_core::group::Policy;
use plimsoll_core::{Failure, Reason};
use plimsoll_proto::externalgrpc::cloud_provider_server::CloudProviderServer;
use plimsoll_remote::group::{Door, Lease};
use plimsoll_remote::kube::Kube;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tonic::codegen::Service;

use self::controller::Controller;
use self::provider::Provider;
use super::credentials::CloudArguments;
use super::store::Store;
use crate::config::GlobalArgs;
use crate::exit::{CommandError, Exit};

const BACKLOG: u32 = 128;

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

pub async fn run(
    arguments: &Arguments,
    policy: Policy,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let door = Door::new(
        &arguments.tls_cert,
        &arguments.tls_key,
        &arguments.client_ca,
    )
    .map_err(CommandError::bad_input)?;
    let kube = arguments
        .kube()
        .map_err(CommandError::bad_input)?
        .map(Arc::new);
    let cloud = super::open(&arguments.cloud, &arguments.cluster).await?;
    let name = format!("plimsoll-{}", cloud.uuid().to_ascii_lowercase());
    let namespace = kube
        .as_ref()
        .and_then(|kube| kube.namespace())
        .unwrap_or("kube-system".into());
    let store = match &kube {
        Some(kube) => Store::config_map(kube.clone(), &namespace, name.clone()),
        None => Store::directory(global, cloud.uuid()),
    };
    let _only_instance = store.lock_for_serving().map_err(CommandError::failed)?;
    let controller = Arc::new(Controller::new(cloud, kube.clone(), store, policy));
    let listener = listen(&arguments.listen).await?;
    let server = CloudProviderServer::new(Provider::new(controller.clone()));
    tokio::spawn(door.serve(
        listener,
        Arc::new(move |request| server.clone().call(request)),
    ));

    let mut lease = Lease::new(&namespace, &name, identity());
    let work = async {
        let Some(kube) = &kube else {
            return lead(&controller, arguments).await;
        };
        lease.acquire(kube).await;
        tokio::select! {
            // First, so that a leader that was frozen stops before it acts.
            biased;
            lost = lease.hold(kube) => CommandError::failed(lost),
            stop = lead(&controller, arguments) => stop,
        }
    };
    let ended = tokio::select! {
        stop = work => Err(stop),
        Some(()) = signalled(SignalKind::terminate()) => Ok(Exit::Holds),
        Some(()) = signalled(SignalKind::interrupt()) => Ok(Exit::Holds),
    };
    controller.stand_down();
    if let Some(kube) = &kube {
        let _ = tokio::time::timeout(Lease::RETRY, lease.release(kube)).await;
    }
    ended
}

async fn lead(controller: &Arc<Controller>, arguments: &Arguments) -> CommandError {
    if let Some(address) = &arguments.metrics_listen {
        let controller = controller.clone();
        match listen(address).await {
            Ok(listener) => tokio::spawn(plimsoll_remote::scrape::serve(
                listener,
                Arc::new(move || metrics::render(&controller)),
            )),
            Err(stop) => return stop,
        };
    }
    CommandError::failed(Box::pin(controller.run()).await)
}

impl Arguments {
    fn kube(&self) -> Result<Option<Kube>, Failure> {
        if !self.in_cluster {
            return self
                .kubeconfig
                .as_deref()
                .map(Kube::from_kubeconfig)
                .transpose();
        }
        Kube::in_cluster()?.map(Some).ok_or_else(|| {
            Failure::new(
                Reason::BadUsage,
                "--in-cluster works only in a pod; use --kubeconfig",
            )
        })
    }
}

/// Takes `:8086` for every address of both families, as Go programs do.
async fn listen(address: &str) -> Result<TcpListener, CommandError> {
    let failed = |error| {
        CommandError::bad_input(Failure::cannot(
            Reason::ListenFailed,
            "listen on",
            address,
            error,
        ))
    };
    let listener = match address.strip_prefix(':').and_then(|port| port.parse().ok()) {
        Some(port) => match on_both_families(port) {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address.to_owned()).await,
    };
    let listener = listener.map_err(failed)?;
    tracing::info!("listening on {}", listener.local_addr().map_err(failed)?);
    Ok(listener)
}

fn on_both_families(port: u16) -> std::io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    setsockopt(&socket, Ipv6V6Only, &false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG)
}

async fn signalled(kind: SignalKind) -> Option<()> {
    signal(kind).ok()?.recv().await
}

/// Different after a restart, when the host's name and the process id may both be the same.
fn identity() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!(
        "{}_{}",
        host.to_string_lossy(),
        jiff::Timestamp::now().as_nanosecond()
    )
}
