//! Reads how each node of the fleet is doing. It goes by what each agent last wrote on its Node.

use jiff::Timestamp;
use plimsoll_core::capacity::CapacityAnnotation;
use plimsoll_core::fleet::{FleetNode, GENERATION};
use plimsoll_core::kubernetes::NodeObject;
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::kube::{Kube, NodeSource};
use serde::Serialize;

/// The one word for a node. Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum NodeHealth {
    Halted,
    Failing,
    Progressing,
    Unknown,
    Available,
}

/// One entry of `fleet status`.
#[derive(Serialize)]
pub struct NodeSummary {
    pub name: String,
    pub condition: NodeHealth,
    pub reason: String,
    pub message: String,
    pub generation: Option<String>,
    pub bundle: Option<u64>,
    /// The name of the change that it waits for.
    pub wants: Option<String>,
    /// Why its checks would refuse that change.
    pub refusal: Option<Failure>,
    pub hardware: Option<String>,
    pub versions: NodeVersions,
}

/// What runs on a node, as its kubelet and its agent report it.
#[derive(Serialize)]
pub struct NodeVersions {
    pub kubelet: Option<String>,
    /// Such as `containerd://2.3.4`.
    pub runtime: Option<String>,
    pub plimsoll: Option<String>,
}

/// Why a node has its [`NodeHealth`].
struct HealthCause {
    reason: String,
    message: String,
}

/// Every Node, in the API server's order.
pub async fn read(kube: &Kube) -> Result<Vec<NodeSummary>, Failure> {
    let mut summaries = Vec::new();
    NodeSource::ApiServer(kube)
        .for_each(&mut |node| summaries.push(summarize(node)))
        .await?;
    Ok(summaries)
}

fn summarize(object: &NodeObject) -> NodeSummary {
    let node = FleetNode::of(object);
    let (condition, why) = health(object, &node);
    let generation = object.annotation(GENERATION);

    let info = &object.status.node_info;
    let [kubelet, runtime] = [&info.kubelet_version, &info.container_runtime_version]
        .map(|version| Some(version.clone()).filter(|it| !it.is_empty()));
    let versions = NodeVersions {
        kubelet,
        runtime,
        plimsoll: node.status.as_ref().and_then(|it| it.version.clone()),
    };

    NodeSummary {
        condition,
        reason: why.reason,
        message: why.message,
        generation: generation.map(str::to_owned),
        bundle: node.status.as_ref().and_then(|status| status.bundle),
        wants: node.wants().map(|change| change.name.clone()),
        refusal: node.wants().and_then(|change| change.refusal.clone()),
        hardware: hardware(object),
        versions,
        name: node.name,
    }
}

fn health(object: &NodeObject, node: &FleetNode) -> (NodeHealth, HealthCause) {
    if let Some(failure) = node.halt() {
        let why = HealthCause {
            reason: failure.reason.to_string(),
            message: failure.message.clone(),
        };
        return (NodeHealth::Halted, why);
    }

    if let Some(why) = silence(node).or_else(|| refusal(node)) {
        return (NodeHealth::Failing, why);
    }

    for health in [
        NodeHealth::Failing,
        NodeHealth::Progressing,
        NodeHealth::Available,
    ] {
        if let Some(condition) = object.true_condition(&format!("Plimsoll{health:?}")) {
            let why = HealthCause {
                reason: condition.reason.clone(),
                message: condition.message.clone(),
            };
            return (health, why);
        }
    }

    let why = HealthCause {
        reason: Reason::NoReport.to_string(),
        message: "No agent says that it is available or failing".into(),
    };
    (NodeHealth::Unknown, why)
}

/// What such an agent wrote last is no longer to be believed.
fn silence(node: &FleetNode) -> Option<HealthCause> {
    node.silent_since(Timestamp::now())?;
    Some(HealthCause {
        reason: Reason::AgentSilent.to_string(),
        message: "The agent has missed two heartbeats; it has died, or cannot reach the API server"
            .into(),
    })
}

fn refusal(node: &FleetNode) -> Option<HealthCause> {
    let change = node.wants()?;
    let failure = change.refusal.as_ref()?;
    Some(HealthCause {
        reason: failure.reason.to_string(),
        message: format!("{} would be refused: {failure}", change.name),
    })
}

/// What its agent measured, in a few words.
fn hardware(object: &NodeObject) -> Option<String> {
    let published = CapacityAnnotation::of(object).ok()??;
    let cpus = published.capacity.cpu_millis / 1000;
    let gib = published.capacity.memory_bytes as f64 / f64::from(1 << 30);
    let verdict = serde_json::json!(published.verdict);

    Some(format!("{cpus} CPUs, {gib:.1} GiB, {}", verdict.as_str()?))
}
