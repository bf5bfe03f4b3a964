//! Empties Nodes through the eviction API, so that disruption budgets hold. Each cordon is marked
//! as ours, and only those are ever undone.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::Failure;
use serde_json::{Value, json};

use super::api::{items, text};
use super::nodes::is_ready;
use crate::http::{Error, Method, escape};
use crate::kube::{Kube, Patch};

const CORDONED_BY: &str = "plimsoll/cordoned-for";
const PURPOSE: &str = "resize";
/// A pod that outlives its grace period by this much is held by a finalizer or a dead kubelet.
const OVERDUE: SignedDuration = SignedDuration::from_secs(10);

pub struct Drain<'a> {
    kube: &'a Kube,
    cordoned: Vec<String>,
}

struct Seen {
    is_ready: bool,
    /// By the API server's clock, which also sets each pod's deadline. Ours may be far out.
    at: Timestamp,
}

impl<'a> Drain<'a> {
    pub fn new(kube: &'a Kube) -> Self {
        Self {
            kube,
            cordoned: Vec::new(),
        }
    }

    /// Cordons the Nodes, asks each pod to leave once, and says what is still in the way.
    pub async fn round(&mut self, nodes: &[&str]) -> Result<Vec<String>, Failure> {
        let mut found = Vec::new();
        // All first, so that no pod moves to a Node that is about to go.
        for name in nodes {
            found.extend(
                self.cordon(name)
                    .await
                    .map_err(|error| error.cannot("cordon", name))?
                    .map(|seen| (name, seen)),
            );
        }
        let mut obstacles = Vec::new();
        for (name, seen) in found {
            obstacles.extend(
                evict_from(self.kube, name, seen)
                    .await
                    .map_err(|error| error.cannot("drain", name))?,
            );
        }
        Ok(obstacles)
    }

    /// Uncordons what this drain cordoned, but for `keep`. Says which it could not.
    pub async fn undo(&mut self, keep: &[&str]) -> Vec<Failure> {
        let patch = json!({"metadata": {"annotations": {CORDONED_BY: null}}, "spec": {"unschedulable": false}});
        let mut failures = Vec::new();
        for name in self
            .cordoned
            .extract_if(.., |name| !keep.contains(&name.as_str()))
            .collect::<Vec<_>>()
        {
            match self.kube.patch(&path_of(&name), Patch::Merge, &patch).await {
                Err(error) if error.status() != Some(404) => {
                    failures.push(error.cannot("uncordon", &name))
                }
                _ => tracing::info!("uncordoned {name}"),
            }
        }
        failures
    }

    /// `None` if there is no such Node.
    async fn cordon(&mut self, name: &str) -> Result<Option<Seen>, Error> {
        let reply = self
            .kube
            .send(Method::GET, &path_of(name), |request| request)
            .await?;
        if reply.status == 404 {
            return Ok(None);
        }
        let at = reply.date().try_into().unwrap_or_default();
        let node: Value = reply.success()?.json()?;
        let is_open = node["spec"]["unschedulable"] != true;
        let is_ours = is_open || node["metadata"]["annotations"][CORDONED_BY] == PURPOSE;
        if is_ours && !self.cordoned.iter().any(|known| known == name) {
            self.cordoned.push(name.to_owned());
        }
        if is_open {
            let patch = json!({"metadata": {"annotations": {CORDONED_BY: PURPOSE}}, "spec": {"unschedulable": true}});
            self.kube
                .patch(&path_of(name), Patch::Merge, &patch)
                .await?;
            tracing::info!("cordoned {name}");
        }
        Ok(Some(Seen {
            is_ready: is_ready(&node),
            at,
        }))
    }
}

/// Asks each pod of a cordoned Node to leave, once, and says what is still in the way.
async fn evict_from(kube: &Kube, node: &str, seen: Seen) -> Result<Vec<String>, Error> {
    let pods = kube
        .list(
            "/api/v1/pods",
            &[("fieldSelector", &format!("spec.nodeName={node}"))],
        )
        .await?;
    let mut obstacles = Vec::new();
    for pod in pods.iter().filter(|pod| {
        must_leave(pod) && pod["spec"]["nodeName"].as_str().is_none_or(|on| on == node)
    }) {
        let (namespace, name) = (
            text(&pod["metadata"]["namespace"]),
            text(&pod["metadata"]["name"]),
        );
        let obstacle = match text(&pod["metadata"]["deletionTimestamp"]).parse::<Timestamp>() {
            Ok(due) if !seen.is_ready || seen.at.duration_since(due) > OVERDUE => None,
            Ok(_) => Some("is stopping".to_owned()),
            Err(_) => evict(kube, namespace, name, &pod["metadata"]["uid"]).await?,
        };
        obstacles.extend(
            obstacle.map(|obstacle| format!("pod {namespace}/{name} on {node} {obstacle}")),
        );
    }
    Ok(obstacles)
}

async fn evict(
    kube: &Kube,
    namespace: &str,
    name: &str,
    uid: &Value,
) -> Result<Option<String>, Error> {
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}/eviction",
        escape(namespace),
        escape(name)
    );
    let mut eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"namespace": namespace, "name": name}});
    // A StatefulSet may have made a pod of this name on another Node by now.
    if uid.is_string() {
        eviction["deleteOptions"] = json!({"preconditions": {"uid": uid}});
    }
    let reply = kube
        .send(Method::POST, &path, |request| request.json(&eviction))
        .await?;
    let status: Value = reply.json().unwrap_or_default();
    let goes_with_namespace = items(&status["details"]["causes"])
        .iter()
        .any(|it| it["reason"] == "NamespaceTerminating");
    match reply.status {
        404 => Ok(None),
        429 => Ok(Some("is protected by a disruption budget".to_owned())),
        status if status == 409 || goes_with_namespace => Ok(Some("is stopping".to_owned())),
        _ => reply.success().map(|_| Some("is stopping".to_owned())),
    }
}

fn path_of(node: &str) -> String {
    format!("/api/v1/nodes/{}", escape(node))
}

/// A DaemonSet's pod and a static pod would only come back.
fn must_leave(pod: &Value) -> bool {
    let metadata = &pod["metadata"];
    !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
        && metadata["annotations"]
            .get("kubernetes.io/config.mirror")
            .is_none()
        && !items(&metadata["ownerReferences"])
            .iter()
            .any(|owner| owner["kind"] == "DaemonSet")
}
