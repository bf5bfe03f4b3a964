//! Asks the API server, with the kubelet's own credential, what the kubelet would admit if it
//! started now. Only the API server knows what a pod requests.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{Quantity, Resource};
use plimsoll_core::kubernetes::spell_taint;
use plimsoll_core::node::{BoundPod, BoundPods};
use serde::Deserialize;

use super::local;
use crate::http::escape;
use crate::kube::Kube;

/// Shorter than for a local program, since a change goes ahead without this answer.
const TIME_LIMIT: Duration = Duration::from_secs(10);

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

/// `host_name` names the Node unless the kubelet's certificate does.
pub(super) fn read(kubeconfig: &Path, host_name: &str) -> Result<BoundPods, Failure> {
    let kube = Kube::from_kubeconfig(kubeconfig)?;
    let name = kube.node_name().unwrap_or_else(|| host_name.to_owned());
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
