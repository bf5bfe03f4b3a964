//! The parts of a Node that a controller reads. The API server leaves out whatever is empty, so
//! only the name must be there.

use std::collections::BTreeMap;

use jiff::Timestamp;
use plimsoll_core::capacity::CapacityAnnotation;
use plimsoll_core::group::{NodeTemplate, Taint};
use serde::Deserialize;
use serde_json::json;

/// A Node, as the API server sends it.
#[derive(Deserialize)]
pub(crate) struct NodeObject {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

/// The metadata of a Node or a pod.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectMeta {
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    pub uid: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
    #[serde(default)]
    pub owner_references: Vec<OwnerReference>,
    /// The end of its grace period, once it is being deleted.
    pub deletion_timestamp: Option<Timestamp>,
}

/// What made an object, and would make it again.
#[derive(Deserialize)]
pub(crate) struct OwnerReference {
    pub kind: String,
}

/// What has been asked of a Node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    /// Empty until the cloud controller has seen the Node.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<Condition>,
    capacity: BTreeMap<String, String>,
    allocatable: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl NodeObject {
    /// A Node that has not reported yet counts as ready, so that it is drained with care.
    pub fn is_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        !conditions.any(|it| it.r#type == "Ready" && it.status != "True")
    }

    /// What its agent has measured, if it has written that in a form that this release reads.
    pub fn published(&self) -> Option<CapacityAnnotation> {
        let node = json!({"metadata": {"annotations": self.metadata.annotations}});
        CapacityAnnotation::on(&node).ok().flatten()
    }

    /// What another machine like this one would look like, if its main resources are known.
    /// The agent's measurements win over the kubelet's.
    pub fn template(&self, published: Option<&CapacityAnnotation>) -> Option<NodeTemplate> {
        let mut template = NodeTemplate {
            labels: self.metadata.labels.clone(),
            taints: self.spec.taints.clone(),
            capacity: self.status.capacity.clone(),
            allocatable: self.status.allocatable.clone(),
        };
        if let Some(published) = published {
            template.set_resources(&published.capacity, &published.allocatable);
        }

        let is_whole = ["cpu", "memory", "pods"]
            .iter()
            .all(|resource| template.allocatable.contains_key(*resource));
        is_whole.then(|| template.without_host_details())
    }
}
