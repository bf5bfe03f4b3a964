//! Empties Nodes through the eviction API, so that disruption budgets hold. Each cordon is marked
//! as ours, and only those are ever undone.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::Failure;
use plimsoll_core::group::{CORDONED_FOR, FOR_REPAIR, FOR_RESIZE};
use serde::Deserialize;
use serde_json::{Value, json};

use super::nodes::NamedNode;
use super::{Kube, PatchType};
use crate::http::{HttpError, Method, Reply, escape};

/// The kubelet puts this annotation on the API's copy of a static pod.
const MIRROR_POD: &str = "kubernetes.io/config.mirror";
/// A pod that outlives its grace period by this much is held by a finalizer or a dead kubelet.
const OVERDUE: SignedDuration = SignedDuration::from_secs(10);

const STOPPING: &str = "is stopping";
const PROTECTED: &str = "is protected by a disruption budget";
const THROTTLED: &str = "is not evicted yet, because the API server is throttling requests";

/// A drain in progress. It never waits: the caller repeats [`Drain::round`] until nothing is left.
pub struct Drain<'a> {
    kube: &'a Kube,
    /// What it writes beside a cordon, to mark that as ours.
    purpose: &'static str,
    /// The Nodes whose cordon is ours to undo.
    cordoned: Vec<String>,
}

struct CordonedNode<'a> {
    name: &'a str,
    is_ready: bool,
    /// By the API server's clock, which also sets each pod's deadline. Ours may be far out.
    seen_at: Timestamp,
}

#[derive(Deserialize)]
struct Pod {
    metadata: PodMetadata,
    #[serde(default)]
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodMetadata {
    name: String,
    #[serde(default)]
    namespace: String,
    uid: Option<String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(default)]
    owner_references: Vec<OwnerReference>,
    /// The end of its grace period, once it is being deleted.
    deletion_timestamp: Option<Timestamp>,
}

/// What made a pod, and would make it again.
#[derive(Deserialize)]
struct OwnerReference {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
struct PodStatus {
    phase: Option<String>,
}

/// The `Status` object of a refused request.
#[derive(Deserialize)]
struct ApiStatus {
    details: StatusDetails,
}

#[derive(Deserialize)]
struct StatusDetails {
    causes: Vec<StatusCause>,
}

#[derive(Deserialize)]
struct StatusCause {
    reason: Option<String>,
}

impl<'a> Drain<'a> {
    /// Cordons nothing yet.
    pub fn new(kube: &'a Kube) -> Self {
        Self {
            kube,
            purpose: FOR_RESIZE,
            cordoned: Vec::new(),
        }
    }

    /// Its cordons are a repair's, which undoes them itself.
    pub fn for_repair(kube: &'a Kube) -> Self {
        Self {
            purpose: FOR_REPAIR,
            ..Self::new(kube)
        }
    }

    /// Cordons the Nodes, asks each pod to leave once, and says what is still in the way.
    pub async fn round(&mut self, nodes: &[&str]) -> Result<Vec<String>, Failure> {
        // All first, so that no pod moves to a Node that is about to go.
        let mut found = Vec::new();
        for name in nodes {
            let node = self.cordon(name).await;
            found.extend(node.map_err(|error| error.cannot("cordon", name))?);
        }

        let mut obstacles = Vec::new();
        for node in found {
            let remaining = evict_all(self.kube, &node).await;
            obstacles.extend(remaining.map_err(|error| error.cannot("drain", node.name))?);
        }
        Ok(obstacles)
    }

    /// Uncordons what this drain cordoned, but for `keep`. Says which it could not.
    pub async fn undo(&mut self, keep: &[&str]) -> Vec<Failure> {
        let to_uncordon: Vec<_> = self
            .cordoned
            .extract_if(.., |name| !keep.contains(&name.as_str()))
            .collect();

        let mut failures = Vec::new();
        for name in to_uncordon {
            match set_cordon(self.kube, &name, None).await {
                Err(error) if error.status() != Some(404) => {
                    failures.push(error.cannot("uncordon", &name));
                }
                _ => tracing::info!("uncordoned {name}"),
            }
        }
        failures
    }

    /// `None` if there is no such Node.
    async fn cordon<'n>(&mut self, name: &'n str) -> Result<Option<CordonedNode<'n>>, HttpError> {
        let Some(reply) = self.kube.find(&node_path(name)).await? else {
            return Ok(None);
        };
        let NamedNode(node) = reply.json()?;

        // Noted before the write, whose answer may be lost.
        let purpose = node.annotation(CORDONED_FOR);
        let is_ours = !node.spec.unschedulable || purpose == Some(self.purpose);
        if is_ours && !self.cordoned.iter().any(|known| known == name) {
            self.cordoned.push(name.to_owned());
        }

        if !node.spec.unschedulable {
            set_cordon(self.kube, name, Some(self.purpose)).await?;
            tracing::info!("cordoned {name}");
        }

        Ok(Some(CordonedNode {
            name,
            is_ready: node.may_be_ready(),
            seen_at: reply.date().try_into().unwrap_or_default(),
        }))
    }
}

async fn set_cordon(kube: &Kube, node: &str, purpose: Option<&str>) -> Result<(), HttpError> {
    kube.patch(&node_path(node), PatchType::Merge, &cordon_patch(purpose))
        .await?;
    Ok(())
}

/// Writes the cordon and our mark on it together. Without a purpose, it takes both off.
pub(super) fn cordon_patch(purpose: Option<&str>) -> Value {
    json!({
        "metadata": {"annotations": {CORDONED_FOR: purpose}},
        "spec": {"unschedulable": purpose.is_some()},
    })
}

pub(super) fn node_path(node: &str) -> String {
    format!("/api/v1/nodes/{}", escape(node))
}

/// Asks each pod of a Node to leave, once, and says what is still in the way.
async fn evict_all(kube: &Kube, node: &CordonedNode<'_>) -> Result<Vec<String>, HttpError> {
    let selector = format!("spec.nodeName={}", node.name);
    let query = [("fieldSelector", selector.as_str())];
    let mut pods: Vec<Pod> = Vec::new();
    kube.for_each("/api/v1/pods", &query, &mut |pod| pods.push(pod))
        .await?;
    pods.retain(|pod| pod.must_leave(node.name));

    let mut obstacles = Vec::new();
    let mut is_throttled = false;
    for Pod { metadata: pod, .. } in &pods {
        let obstacle = match pod.deletion_timestamp {
            // The rest wait for the next round, so as not to add to the load.
            None if is_throttled => Some(THROTTLED),
            None => evict(kube, pod).await?,
            Some(due) if node.will_never_confirm(due) => None,
            Some(_) => Some(STOPPING),
        };

        if let Some(obstacle) = obstacle {
            is_throttled |= obstacle == THROTTLED;
            obstacles.push(format!(
                "pod {}/{} on {} {obstacle}",
                pod.namespace, pod.name, node.name
            ));
        }
    }
    Ok(obstacles)
}

/// Says why the pod is still there, or `None` if it has gone.
async fn evict(kube: &Kube, pod: &PodMetadata) -> Result<Option<&'static str>, HttpError> {
    let mut eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
    });
    // A StatefulSet may have made a pod of this name on another Node by now.
    if let Some(uid) = &pod.uid {
        eviction["deleteOptions"] = json!({"preconditions": {"uid": uid}});
    }

    let path = format!(
        "/api/v1/namespaces/{}/pods/{}/eviction",
        escape(&pod.namespace),
        escape(&pod.name)
    );
    let (connection, request) = kube.prepare(Method::POST, &path);
    let reply = connection.send(&request.json(&eviction)).await?;

    match reply.status {
        404 => Ok(None),
        429 if has_cause(&reply, "DisruptionBudget") => Ok(Some(PROTECTED)),
        429 => Ok(Some(THROTTLED)),
        409 => Ok(Some(STOPPING)),
        // Such a namespace refuses evictions, and deletes its pods itself.
        _ if has_cause(&reply, "NamespaceTerminating") => Ok(Some(STOPPING)),
        _ => reply.success().map(|_| Some(STOPPING)),
    }
}

/// Whether the API server gives this among its reasons for a refusal.
fn has_cause(reply: &Reply, reason: &str) -> bool {
    let Ok(ApiStatus { details }) = reply.json() else {
        return false;
    };

    let mut causes = details.causes.iter();
    causes.any(|cause| cause.reason.as_deref() == Some(reason))
}

impl CordonedNode<'_> {
    /// Whether it is no use waiting for a pod whose grace period ends at `due`.
    fn will_never_confirm(&self, due: Timestamp) -> bool {
        !self.is_ready || self.seen_at.duration_since(due) > OVERDUE
    }
}

impl Pod {
    fn must_leave(&self, node: &str) -> bool {
        let is_elsewhere = self.spec.node_name.as_ref().is_some_and(|on| on != node);
        let has_ended = matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"));

        // These two would only come back.
        let is_static = self.metadata.annotations.contains_key(MIRROR_POD);
        let owners = &self.metadata.owner_references;
        let is_daemon = owners.iter().any(|owner| owner.kind == "DaemonSet");

        !(is_elsewhere || has_ended || is_static || is_daemon)
    }
}
