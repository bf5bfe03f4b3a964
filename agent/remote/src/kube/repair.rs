//! What a repair writes on a Node, and which Nodes hold data that would go with their machine.

use std::collections::BTreeMap;

use plimsoll_core::Failure;
use plimsoll_core::group::{
    CALLED_OFF, CORDONED_FOR, Cluster, Cordon, FOR_REPAIR, LocalVolume, NodeHealth, NodeMark,
    OUT_OF_SERVICE,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::drain::{cordon_patch, node_path};
use super::{Kube, NamedNode, PatchType};
use crate::http::HttpError;

/// A PersistentVolume.
#[derive(Deserialize)]
struct Volume {
    metadata: VolumeMetadata,
    #[serde(default)]
    spec: VolumeSpec,
}

#[derive(Deserialize)]
struct VolumeMetadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    /// A volume that was never claimed holds nothing.
    claim_ref: Value,
    node_affinity: Value,
}

impl Kube {
    /// Leaves alone a cordon or a taint that is somebody else's, and a Node that has gone.
    pub async fn mark_node(&self, name: &str, mark: NodeMark) -> Result<(), Failure> {
        let action = match mark {
            NodeMark::Cordoned => "cordon",
            NodeMark::OutOfService => "taint",
            NodeMark::CalledOff => "annotate",
            NodeMark::Cleared => "uncordon",
        };
        let marked = self.write_mark(name, mark).await;
        marked.map_err(|error| error.cannot(action, name))
    }

    async fn write_mark(&self, name: &str, mark: NodeMark) -> Result<(), HttpError> {
        let path = node_path(name);
        let Some(reply) = self.find(&path).await? else {
            return Ok(());
        };
        let NamedNode(node) = reply.json()?;
        let health = NodeHealth::of(&node);

        // A merge patch replaces the list, so the others are sent back whole, with their times.
        let (key, value) = OUT_OF_SERVICE;
        let whole: Value = reply.json()?;
        let mut taints = whole["spec"]["taints"]
            .as_array()
            .cloned()
            .unwrap_or_default();

        let mut patch = match (mark, health.cordon) {
            (NodeMark::Cordoned, cordon) if cordon.is_open() => cordon_patch(Some(FOR_REPAIR)),
            (NodeMark::OutOfService, _) if !health.is_out_of_service && !node.is_ready() => {
                taints.push(json!({"key": key, "value": value, "effect": "NoExecute"}));
                json!({"spec": {"taints": taints}})
            }
            (NodeMark::CalledOff, Cordon::Lifted) => {
                json!({"metadata": {"annotations": {CORDONED_FOR: CALLED_OFF}}})
            }
            (NodeMark::Cleared, cordon) if cordon.is_a_repair_s() => {
                taints.retain(|taint| taint["key"] != key || taint["value"] != value);
                let mut patch = cordon_patch(None);
                patch["spec"]["taints"] = taints.into();
                patch
            }
            _ => return Ok(()),
        };

        patch["metadata"]["resourceVersion"] = node.metadata.resource_version.into();
        self.patch(&path, PatchType::Merge, &patch).await.map(drop)
    }

    /// Tells each member's Node whether a claimed volume is tied to it. Each driver has a label of
    /// its own for that, and all give it the Node's name.
    pub async fn find_local_volumes(&self, cluster: &mut Cluster) -> Result<(), Failure> {
        let mut volume_of = BTreeMap::new();
        let listed = self
            .for_each("/api/v1/persistentvolumes", &[], &mut |volume: Volume| {
                for place in volume.places() {
                    volume_of.insert(place.to_owned(), volume.metadata.name.clone());
                }
            })
            .await;
        listed.map_err(|error| error.cannot("list", "the PersistentVolumes"))?;

        for member in cluster.groups.iter_mut().flat_map(|it| &mut it.members) {
            if let Some(node) = &mut member.node {
                let found = volume_of.get(&node.name).or(volume_of.get(&member.name));
                node.health.local_volume =
                    found.cloned().map_or(LocalVolume::None, LocalVolume::Named);
            }
        }
        Ok(())
    }
}

impl Volume {
    /// Every value that its node affinity names, if it has been claimed.
    fn places(&self) -> Vec<&str> {
        let mut places = Vec::new();
        if self.spec.claim_ref.is_null() {
            return places;
        }

        for term in items(&self.spec.node_affinity["required"]["nodeSelectorTerms"]) {
            for rule in items(&term["matchExpressions"]).chain(items(&term["matchFields"])) {
                places.extend(items(&rule["values"]).filter_map(Value::as_str));
            }
        }
        places
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
