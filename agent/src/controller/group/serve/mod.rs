//! `group serve`: the controller, and cluster-autoscaler's provider. With Kubernetes it waits for
//! the Lease, and exits if it ever loses it; a standby refuses every call.

mod controller;
mod health;
mod listen;
mod metrics;
mod provider;
mod wire;

use std::sync::Arc;

use plimsoll_core::Failure;
use plimsoll_core::group::ControllerPolicy;
use plimsoll_proto::externalgrpc::cloud_provider_server::CloudProviderServer;
use plimsoll_remote::kube::Kube;
use plimsoll_remote::openstack::MagnumCluster;
use plimsoll_remote::server::{self, MtlsListener};
use tonic::codegen::Service;

use self::controller::GroupController;
pub use self::health::Health;
use self::listen::listen;
use self::provider::Provider;
use crate::config::GlobalArgs;
use crate::controller::election::Election;
use crate::controller::signals::StopSignals;
use crate::controller::store::RecordStore;

/// Where the controller can be reached.
pub struct Endpoints<'a> {
    /// The provider's address.
    pub provider: &'a str,
    pub provider_tls: MtlsListener,
    /// The address of the metrics, which only the leader serves.
    pub metrics: Option<&'a str>,
    pub health: &'a Health,
}

/// Serves until a signal comes, or until something fails that waiting cannot mend.
pub async fn run(
    cloud: MagnumCluster,
    kube: Option<Kube>,
    endpoints: Endpoints<'_>,
    policy: ControllerPolicy,
    global: &GlobalArgs,
) -> Result<(), Failure> {
    let kube = kube.map(Arc::new);
    let name = super::object_name(&cloud);
    let store = match &kube {
        Some(kube) => RecordStore::config_map(kube.clone(), name.clone()),
        None => RecordStore::file(global, cloud.uuid()),
    };
    let _only_instance = store.lock_for_serving()?;
    let controller = Arc::new(GroupController::new(cloud, kube.clone(), store, policy));
    endpoints.health.follow(controller.clone());

    let mut signals = StopSignals::listen()?;
    let listener = listen(endpoints.provider).await?;
    let server = CloudProviderServer::new(Provider::new(controller.clone()));
    let handler = Arc::new(move |request| server.clone().call(request));
    tokio::spawn(endpoints.provider_tls.serve(listener, handler));

    let mut election = kube.as_deref().map(|kube| Election::new(kube, &name));
    let ended = tokio::select! {
        failure = lead_if_elected(election.as_mut(), &controller, endpoints.metrics) => Err(failure),
        () = signals.received() => Ok(()),
    };

    controller.stand_down();
    if let Some(election) = &election {
        election.resign().await;
    }
    ended
}

async fn lead_if_elected(
    election: Option<&mut Election<'_>>,
    controller: &Arc<GroupController>,
    metrics_address: Option<&str>,
) -> Failure {
    let work = Box::pin(lead(controller, metrics_address));
    match election {
        Some(election) => election.lead(work).await,
        None => work.await,
    }
}

async fn lead(controller: &Arc<GroupController>, metrics_address: Option<&str>) -> Failure {
    if let Some(address) = metrics_address {
        let listener = match listen(address).await {
            Ok(listener) => listener,
            Err(failure) => return failure,
        };

        let controller = controller.clone();
        let render = Arc::new(move || {
            metrics::render(&controller.counters(), controller.latest_view().as_deref())
        });
        tokio::spawn(server::metrics::serve(listener, render));
    }

    controller.run().await
}
