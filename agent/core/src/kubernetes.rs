//! The fields of a Kubernetes Node that plimsoll reads. The rest, such as its long list of images,
//! is skipped while parsing. A Node that has only just been made lacks most fields, so each may be
//! absent, and a map or a list may be null.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{Failure, Reason};

/// The labels in Kubernetes' own domains that a node may give itself: see `IsKubeletLabel` in
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.0/staging/src/k8s.io/kubelet/pkg/apis/well_known_labels.go>.
const KUBELET_LABELS: &str = "kubernetes.io/hostname kubernetes.io/os kubernetes.io/arch \
    beta.kubernetes.io/os beta.kubernetes.io/arch beta.kubernetes.io/instance-type \
    topology.kubernetes.io/zone topology.kubernetes.io/region \
    failure-domain.beta.kubernetes.io/zone failure-domain.beta.kubernetes.io/region";

/// A Node, as the API server has it now.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    pub metadata: NodeMetadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

/// What a Node is called, and what has been written on it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeMetadata {
    pub name: String,
    /// A patch that repeats it is refused if the Node has changed since.
    pub resource_version: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// What has been asked of a Node.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    /// Empty until the cloud controller has seen the Node.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    #[serde(deserialize_with = "null_as_empty")]
    pub taints: Vec<Taint>,
}

// Also a config value, so a doc comment here would become part of the schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: String,
}

/// What the kubelet and the agent have reported.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    /// Quantities, by resource name.
    #[serde(deserialize_with = "null_as_empty")]
    pub capacity: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub allocatable: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub conditions: Vec<StoredCondition>,
    #[serde(rename = "nodeInfo")]
    pub node_info: NodeInfo,
}

/// The versions, the boot and the machine that the kubelet reports. Each is empty until it has.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
    /// Such as `containerd://2.3.4`.
    pub container_runtime_version: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
}

/// A condition that a Node has.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredCondition {
    #[serde(rename = "type")]
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<String>,
    pub last_heartbeat_time: Option<String>,
}

impl StoredCondition {
    /// When it was last written.
    pub fn heard_at(&self) -> Option<Timestamp> {
        self.last_heartbeat_time.as_ref()?.parse().ok()
    }
}

impl NodeObject {
    /// From the API server's reply.
    pub fn parse(reply: &Value) -> Result<Self, Failure> {
        Self::deserialize(reply)
            .map_err(|error| Failure::cannot(Reason::BadReply, "read", "the Node", error))
    }

    /// The text of the annotation with this key.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    /// Its condition of this type, if the status of that is `True`.
    pub fn true_condition(&self, kind: &str) -> Option<&StoredCondition> {
        let mut conditions = self.status.conditions.iter();
        conditions.find(|it| it.kind == kind && it.status == "True")
    }

    /// Cluster API names the Machine on each of its Nodes: see
    /// <https://cluster-api.sigs.k8s.io/reference/api/labels-and-annotations>.
    pub fn is_cluster_apis(&self) -> bool {
        self.annotation("cluster.x-k8s.io/machine").is_some()
    }

    /// It says that it is Ready.
    pub fn is_ready(&self) -> bool {
        self.true_condition("Ready").is_some()
    }

    /// Also true of a Node that has not reported yet, so that such a one is drained with care.
    pub fn may_be_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        !conditions.any(|it| it.kind == "Ready" && it.status != "True")
    }
}

/// Whether only an administrator may put this label on a Node: see
/// <https://kubernetes.io/docs/reference/access-authn-authz/admission-controllers/#noderestriction>.
pub fn is_reserved_label(label: &str) -> bool {
    let Some((domain, _)) = label.split_once('/') else {
        return false;
    };

    let is_kubernetes = is_in_domain(domain, "kubernetes.io") || is_in_domain(domain, "k8s.io");
    let is_allowed = is_in_domain(domain, "kubelet.kubernetes.io")
        || is_in_domain(domain, "node.kubernetes.io")
        || KUBELET_LABELS.split_whitespace().any(|it| it == label);
    is_kubernetes && !is_allowed
}

fn is_in_domain(domain: &str, parent: &str) -> bool {
    let below = domain.strip_suffix(parent);
    below.is_some_and(|below| below.is_empty() || below.ends_with('.'))
}

/// A taint of a Node or of the kubelet's file, as `kubectl taint` takes it.
pub fn spell_taint(taint: &Value) -> String {
    let [key, value, effect] =
        ["key", "value", "effect"].map(|part| taint[part].as_str().unwrap_or_default());
    let equals = if value.is_empty() { "" } else { "=" };
    format!("{key}{equals}{value}:{effect}")
}

/// Go writes a map or a list that was never made as null.
fn null_as_empty<'de, D, T>(field: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(field).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_of_another_shape_is_not_taken_for_an_empty_node() {
        for reply in [json!("busy"), json!({"status": "Failure"})] {
            let failure = NodeObject::parse(&reply).err().unwrap();
            assert_eq!(failure.reason, Reason::BadReply);
        }
    }
}
