//! Carries out what `plimsoll_core::fleet` decides. It needs only the Kubernetes API, and keeps
//! nothing but a Lease and annotations on the Nodes.

pub mod serve;
pub mod status;

use plimsoll_core::fleet::{self, FleetNode, Grant};
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::http::escape;
use plimsoll_remote::kube::{Kube, NodeSource, PatchType};
use serde_json::json;

/// How often `resume` may find that a Node has changed under it.
const MAX_CONFLICTS: u32 = 10;

/// Lets a halted rollout go on. Gives the names of the nodes that had halted it.
pub async fn resume(kube: &Kube) -> Result<Vec<String>, Failure> {
    let mut resumed = Vec::new();
    let mut conflicts = 0;
    loop {
        let conflicts_before = conflicts;
        for node in read_nodes(NodeSource::ApiServer(kube)).await? {
            if node.halt().is_none() {
                continue;
            }

            let grant = node.grant.clone().and_then(Grant::resumed);
            match write_grant(kube, &node, grant.as_ref(), None).await {
                Ok(()) => resumed.push(node.name),
                Err(failure) if failure.reason == Reason::Conflict && conflicts < MAX_CONFLICTS => {
                    conflicts += 1
                }
                Err(failure) => return Err(failure),
            }
        }

        if conflicts == conflicts_before {
            return Ok(resumed);
        }
    }
}

async fn read_nodes(source: NodeSource<'_>) -> Result<Vec<FleetNode>, Failure> {
    let mut nodes = Vec::new();
    source
        .for_each(&mut |node| nodes.push(FleetNode::of(node)))
        .await?;
    Ok(nodes)
}

/// Refused with `Conflict` if the Node has changed since it was read.
async fn write_grant(
    kube: &Kube,
    node: &FleetNode,
    grant: Option<&Grant>,
    cordon: Option<bool>,
) -> Result<(), Failure> {
    let mut patch = json!({
        "metadata": {
            "resourceVersion": node.version,
            "annotations": {fleet::GRANT: grant.map(fleet::encode)},
        },
    });
    if let Some(cordon) = cordon {
        patch["spec"] = json!({"unschedulable": cordon});
    }

    let path = format!("/api/v1/nodes/{}", escape(&node.name));
    match kube.patch(&path, PatchType::Merge, &patch).await {
        Ok(_) => Ok(()),
        Err(error) => Err(error.cannot("write the grant of", &node.name)),
    }
}
