//! `kubelet.configured`, `docker.configured` and `containerd.configured`: the node profile, one program at a time.

use plimsoll_core::Failure;
use plimsoll_core::engine::{Mode, Report};
use plimsoll_core::machine::Machine;
use plimsoll_core::node::Component;
use plimsoll_core::resource::Plan;
use serde_json::{Map, Value as Json};

use super::{Built, Declared, planner};
use crate::python::json;

/// What the tree needs from the node's own transaction and checks.
pub trait Node {
    /// Sets these keys of the program's configuration: checked before, verified after, undone if it fails.
    fn configure(
        &self,
        machine: &mut dyn Machine,
        component: Component,
        keys: Map<String, Json>,
        mode: Mode,
    ) -> Result<Report, Failure>;
    /// Fails if the program would not start from its files as they are now.
    fn check(&self, machine: &dyn Machine, component: Component) -> Result<(), Failure>;
}

pub(super) fn configured(state: &mut Declared<'_, '_>) -> Built {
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
    planner(move |_| {
        let (tree, keys) = (tree.clone(), keys.clone());
        Ok(Plan::Nested(Box::new(move |machine, mode| {
            tree.input.node.configure(machine, component, keys, mode)
        })))
    })
}
