//! `kubelet.configured`, `docker.configured` and `containerd.configured`: the node profile, one program at a time.

use plimsoll_core::node::Component;
use plimsoll_core::resource::Plan;
use serde_json::{Map, Value as Json};

use super::{BuildResult, DeclaredState, closure_resource};
use crate::python::json;

pub(super) fn configured(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let component = match &*state.chunk.module {
        "kubelet" => Component::Kubelet,
        "docker" => Component::Docker,
        _ => Component::Containerd,
    };
    let keys = state.params.mapping("config")?.entries();
    let keys: Map<String, Json> = keys
        .iter()
        .map(|(key, value)| (key.to_string(), json::to_json(value)))
        .collect();
    let tree = state.tree.clone();
    closure_resource(move |_| {
        let (tree, keys) = (tree.clone(), keys.clone());
        Ok(Plan::Nested(Box::new(move |machine, mode| {
            tree.input.node.configure(machine, component, keys, mode)
        })))
    })
}
