//! Carries out what `plimsoll_core::group` decides, against a real cloud. [`resize`] and [`serve`]
//! go round alike: load the record, read the cloud, take one step, store the record, and then
//! write.

mod consent;
pub mod resize;
pub mod serve;

use std::time::Duration;

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::group::{Cluster, ClusterRecord, ControllerPolicy, Group, Resize, SendFailure};
use plimsoll_core::text::printable;
use plimsoll_remote::kube::Kube;
use plimsoll_remote::openstack::MagnumCluster;

use super::store::RecordStore;
use crate::config::GlobalArgs;

const HINT_PATIENCE: Duration = Duration::from_secs(30);

/// Reads one group, with what the policy and the record add to its limits. It stores nothing.
pub async fn inspect(
    cloud: &MagnumCluster,
    group: &str,
    policy: &ControllerPolicy,
    global: &GlobalArgs,
) -> Result<Cluster, Failure> {
    // The members are worth showing even so.
    let mut record = match RecordStore::file(global, cloud.uuid()).load().await {
        Ok(stored) => stored.record,
        Err(failure) => {
            warn(&failure.message);
            ClusterRecord::default()
        }
    };

    let mut cluster = cloud.read(Some(group), None).await?.cluster;
    record.inform(&mut cluster, policy, Timestamp::now());
    Ok(cluster)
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

async fn send_resize(
    cloud: &MagnumCluster,
    group: &str,
    resize: &Resize,
) -> Result<(), SendFailure> {
    let answer = cloud.resize(group, resize).await;
    answer.map_err(|error| SendFailure {
        status: error.status(),
        may_have_acted: error.may_have_acted(),
        is_transient: error.is_transient(),
        cause: error.into(),
    })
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

fn warn(message: &str) {
    tracing::warn!("{}", printable(message));
}
