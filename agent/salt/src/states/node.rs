//! `kubelet.configured`, `docker.configured` and `containerd.configured`: the node profile, one
//! program at a time. Salt has no such states.

use plimsoll_core::engine::ResourcePlan;
use plimsoll_core::node::Component;
use serde_json::Map;

use super::resource::closure_resource;
use super::{BuildResult, DeclaredState};
use crate::python::json;

/// The profile's own graph runs as this one state, with its checks and its rollback.
pub fn configured(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let component = match &*state.chunk.module {
        "kubelet" => Component::Kubelet,
        "docker" => Component::Docker,
        _ => Component::Containerd,
    };

    let mut config = Map::new();
    for (key, value) in state.params.mapping("config")?.entries() {
        config.insert(key.to_string(), json::to_json(&value));
    }

    let tree = state.tree.clone();
    closure_resource(move |_| {
        let tree = tree.clone();
        let config = config.clone();
        Ok(ResourcePlan::Nested(Box::new(move |machine, mode| {
            tree.input.node.configure(machine, component, config, mode)
        })))
    })
}
