//! Carries out what `plimsoll_core::group` decides, against a real cloud. [`resize`],
//! [`replace`] and [`serve`] go round alike: load the record, read the cloud, take one step, store
//! the record, and then write.

mod consent;
pub mod replace;
pub mod resize;
pub mod serve;
pub mod unfence;
mod write;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_core::group::{Cluster, ClusterRecord, ControllerPolicy, Group};
use plimsoll_core::text::printable;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::Kube;
use plimsoll_remote::openstack::MagnumCluster;

use super::store::RecordStore;
use crate::config::GlobalArgs;

const HINT_PATIENCE: Duration = Duration::from_secs(30);

/// Reads one group, with what the policy and the record add to its limits, and gives that record
/// too. It stores nothing.
pub async fn inspect(
    cloud: &MagnumCluster,
    kube: Option<&Kube>,
    store: &RecordStore,
    group: &str,
    policy: &ControllerPolicy,
) -> Result<(Cluster, ClusterRecord), Failure> {
    // The members are worth showing even so.
    let mut record = match store.load().await {
        Ok(stored) => stored.record,
        Err(failure) => {
            warn(&failure.message);
            ClusterRecord::default()
        }
    };

    let snapshot = cloud.read(Some(group), kube).await?;
    match snapshot.nodes_unread {
        Some(failure) if failure.reason == Reason::WrongCluster => return Err(failure),
        Some(failure) => warn(&failure.message),
        None => {}
    }

    let mut cluster = snapshot.cluster;
    record.inform(&mut cluster, policy, Timestamp::now());
    Ok((cluster, record))
}

/// Warns of what may have been meant by names that are no members of `group`, and gives the hints.
pub async fn hints_for(
    names: &[String],
    cloud: &MagnumCluster,
    group: &str,
    kube: Option<&Kube>,
) -> Vec<String> {
    if names.is_empty() {
        return Vec::new();
    }

    // The outcome stands without them.
    let read = tokio::time::timeout(HINT_PATIENCE, Box::pin(cloud.read(None, kube))).await;
    let Ok(Ok(snapshot)) = read else {
        return Vec::new();
    };

    let mut hints = Vec::new();
    for name in names {
        if let Some(hint) = snapshot.cluster.hint_for(group, name) {
            warn(&hint);
            hints.push(hint);
        }
    }
    hints
}

/// Logs each name in the policy that matches nothing in the cluster.
pub async fn warn_of_unknown_names(cloud: &MagnumCluster, policy: &ControllerPolicy) {
    if policy.spare.is_empty() && policy.pools.is_empty() && policy.nodegroups.is_empty() {
        return;
    }

    match Box::pin(cloud.outline()).await {
        Ok(groups) => policy.unknown_names(&groups).iter().for_each(|it| warn(it)),
        Err(failure) => warn(&format!("the names in [group] are unchecked: {failure}")),
    }
}

/// What the controller of this cluster calls its Lease and its ConfigMap.
fn object_name(cloud: &MagnumCluster) -> String {
    format!("plimsoll-{}", cloud.uuid().to_ascii_lowercase())
}

/// The record of the cluster's controller, if `kube` shows one, so that a command and the
/// controller are one writer. Otherwise the one in the state directory.
pub async fn shared_store(
    cloud: &MagnumCluster,
    kube: Option<&Arc<Kube>>,
    namespace: Option<&str>,
    global: &GlobalArgs,
) -> Result<RecordStore, Failure> {
    let own = RecordStore::file(global, cloud.uuid());
    let Some(kube) = kube else {
        return Ok(own);
    };

    let name = object_name(cloud);
    match (
        RecordStore::find_config_map(kube, &name, namespace).await,
        namespace,
    ) {
        (Ok(Some(store)), _) => {
            tracing::info!("sharing the record of the controller, the ConfigMap {name}");
            Ok(store)
        }
        (Ok(None), None) => Ok(own),
        (Ok(None), Some(namespace)) => {
            let cause = format!("{namespace} has no ConfigMap {name}");
            Err(Failure::cannot(
                Reason::NotFound,
                "find",
                "the controller",
                cause,
            ))
        }
        (Err(failure), Some(_)) => Err(failure),
        (Err(failure), None) => {
            warn(&format!(
                "{failure}; if a controller runs, this is a second writer"
            ));
            Ok(own)
        }
    }
}

/// Answers Heat for the leaving members that will never do so. Says which, or why it could not.
async fn complete_leaves(
    cloud: &MagnumCluster,
    group: &Group,
    policy: &ControllerPolicy,
) -> Vec<Result<String, Failure>> {
    let patience = Duration::from_secs(policy.leave_seconds());
    cloud.complete_stuck_leaves(group, patience).await
}

/// The same for a command, which tells its operator of each.
async fn complete_leaves_aloud(cloud: &MagnumCluster, group: &Group, policy: &ControllerPolicy) {
    for completed in complete_leaves(cloud, group, policy).await {
        warn(&completed.unwrap_or_else(|failure| failure.message));
    }
}

fn warn(message: &str) {
    tracing::warn!("{}", printable(message));
}
