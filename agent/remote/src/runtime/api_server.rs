//! Asks the API server, with the kubelet's own credential, what only it knows: what the node's pods
//! request, when it last heard from the kubelet, and its own version.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::capacity::{HugePages, Quantity, Resource};
use plimsoll_core::kubernetes::spell_taint;
use plimsoll_core::node::{BoundPod, BoundPods, NodeIdentity, Version};
use serde::Deserialize;
use serde_json::Value;

use super::local;
use crate::http::escape;
use crate::kube::Kube;

/// Shorter than for a local program, since a change goes ahead without this answer.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

type ResourceList = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: ResourceList,
    resources: Requirements,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Requirements,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: ResourceList,
}

/// The kubelet's client, and the name of its Node.
fn connect(node: &NodeIdentity) -> Result<(Kube, String), Failure> {
    let kube = Kube::from_kubeconfig(&node.kubeconfig)?;
    let name = kube.node_name().unwrap_or_else(|| node.host_name.clone());
    Ok((kube, name))
}

/// Null if there is no such object.
fn get(kube: &Kube, path: &str) -> Result<Value, Failure> {
    local::ask_within("the API server", TIME_LIMIT, async {
        Ok(kube.get(path).await?.unwrap_or_default())
    })
}

pub(super) fn lease_renewed_at(node: &NodeIdentity) -> Result<Option<Timestamp>, Failure> {
    let (kube, name) = connect(node)?;
    let path = format!("{NODE_LEASES}/{}", escape(&name));

    let lease = get(&kube, &path)?;
    let time = lease["spec"]["renewTime"].as_str();
    Ok(time.and_then(|text| text.parse().ok()))
}

pub(super) fn huge_pages(node: &NodeIdentity) -> Result<Vec<HugePages>, Failure> {
    let (kube, name) = connect(node)?;
    let path = format!("/api/v1/nodes/{}", escape(&name));
    let node = get(&kube, &path)?;

    let capacity = node["status"]["capacity"].as_object().into_iter().flatten();
    Ok(capacity
        .filter_map(|(name, amount)| pool(name, amount.as_str()?))
        .collect())
}

/// From a resource such as `hugepages-2Mi`, whose amount is in bytes.
fn pool(resource: &str, amount: &str) -> Option<HugePages> {
    let size_bytes = resource
        .strip_prefix("hugepages-")?
        .parse::<Quantity>()
        .ok()?
        .value();
    let count = amount
        .parse::<Quantity>()
        .ok()?
        .value()
        .checked_div(size_bytes)?;
    Some(HugePages { size_bytes, count })
}

pub(super) fn version(node: &NodeIdentity) -> Result<Version, Failure> {
    let (kube, _) = connect(node)?;
    let info = get(&kube, "/version")?;

    info["gitVersion"].as_str().unwrap_or_default().parse()
}

/// What the kubelet would admit if it started now.
pub(super) fn bound_pods(node: &NodeIdentity) -> Result<BoundPods, Failure> {
    let (kube, name) = connect(node)?;
    let node_path = format!("/api/v1/nodes/{}", escape(&name));
    let selector = format!("spec.nodeName={name},status.phase!=Succeeded,status.phase!=Failed");

    local::ask_within("the API server", TIME_LIMIT, async {
        let node = kube.get(&node_path).await?.unwrap_or_default();
        let slots = node["status"]["allocatable"]["pods"].as_str();
        let slots = slots.and_then(|text| text.parse::<Quantity>().ok());

        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        let taints = (!node.is_null()).then(|| taints.map(spell_taint).collect());

        let mut pods = Vec::new();
        let query = [("fieldSelector", selector.as_str())];
        kube.for_each("/api/v1/pods", &query, &mut |pod: Pod| {
            pods.push(BoundPod {
                name: pod.metadata.name,
                requests: Resource::ALL.map(|resource| requested(&pod.spec, resource)),
            });
        })
        .await?;

        Ok(BoundPods {
            slots: slots.map(Quantity::value),
            taints,
            is_cordoned: node["spec"]["unschedulable"] == true,
            pods,
        })
    })
}

/// As `PodRequests`:
/// <https://github.com/kubernetes/component-helpers/blob/v0.34.3/resource/helpers.go>
fn requested(spec: &PodSpec, resource: Resource) -> u64 {
    let mut running = 0_u64;
    let mut while_starting = 0;

    // An init container runs beside the sidecars that came before it.
    for container in &spec.init_containers {
        let own = amount(&container.resources.requests, resource).unwrap_or(0);
        while_starting = while_starting.max(running.saturating_add(own));
        if container.restart_policy == "Always" {
            running = running.saturating_add(own);
        }
    }
    for container in &spec.containers {
        let own = amount(&container.resources.requests, resource).unwrap_or(0);
        running = running.saturating_add(own);
    }

    let of_pod = amount(&spec.resources.requests, resource);
    let overhead = amount(&spec.overhead, resource).unwrap_or(0);
    overhead.saturating_add(of_pod.unwrap_or(running.max(while_starting)))
}

fn amount(list: &ResourceList, resource: Resource) -> Option<u64> {
    let quantity = list.get(resource.name())?.parse().ok()?;
    Some(resource.amount(quantity))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn container(cpu: &str, restart_policy: &str) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}, "restartPolicy": restart_policy})
    }

    #[test]
    fn a_pod_requests_the_most_that_it_runs_at_one_time() {
        let apps = [container("100m", ""), container("0.2", ""), json!({})];
        let sidecar = container("50m", "Always");
        let setup = container("1", "");

        for (spec, millis) in [
            (json!({"containers": apps}), 300),
            (
                json!({"containers": apps, "initContainers": [sidecar]}),
                350,
            ),
            (
                json!({"containers": apps, "initContainers": [setup, sidecar]}),
                1000,
            ),
            (
                json!({"containers": apps, "initContainers": [sidecar, setup]}),
                1050,
            ),
            (json!({"containers": apps, "overhead": {"cpu": "10m"}}), 310),
            (
                json!({"containers": apps, "resources": {"requests": {"cpu": "2"}}}),
                2000,
            ),
        ] {
            let parsed: PodSpec = serde_json::from_value(spec.clone()).unwrap();
            assert_eq!(requested(&parsed, Resource::Cpu), millis, "{spec}");
            assert_eq!(requested(&parsed, Resource::Memory), 0, "{spec}");
        }
    }
}
