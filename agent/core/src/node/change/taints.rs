//! Refuses a change of taints that would never reach the Node. The kubelet uses them only when it
//! makes the Node, and may not change them afterwards: see `admitNode` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/plugin/pkg/admission/noderestriction/admission.go>.

use serde_json::Value;

use super::probe::Prober;
use super::room::Cluster;
use crate::kubernetes::spell_taint;
use crate::machine::Machine;
use crate::node::effective::{NodeConfig, credentials};
use crate::node::{Component, Finding};
use crate::{Failure, Reason};

const KEY: &str = "registerWithTaints";

/// An error unless the Node is yet to be made, or has been given the same change already.
pub(super) fn unreachable_change(
    machine: &dyn Machine,
    before: &NodeConfig,
    after: &NodeConfig,
    prober: &dyn Prober,
) -> Result<Option<Finding>, Failure> {
    let [old, new] = [before, after].map(taints_of);
    let kubelet = before.program(Component::Kubelet);
    if old == new || !credentials::has_joined(machine, kubelet)? {
        return Ok(None);
    }

    // A Node that cannot be asked is taken to be as it registered.
    let cluster = machine
        .is_live()
        .then(|| Cluster::ask(machine, before, prober));
    let on_node = match cluster {
        Some(Cluster::Answers(bound)) => match bound.taints {
            Some(taints) => taints,
            None => return Ok(None),
        },
        Some(Cluster::Standalone) => return Ok(None),
        Some(Cluster::Silent(_)) | None => old.clone(),
    };

    let mut lacking = String::new();
    for taint in new.iter().filter(|it| !old.contains(it)) {
        if !on_node.contains(taint) {
            lacking += &format!(" {taint}");
        }
    }
    for taint in old.iter().filter(|it| on_node.contains(it)) {
        // `--overwrite` gives a taint its new value.
        if !new.iter().any(|it| identity(it) == identity(taint)) {
            lacking += &format!(" {taint}-");
        }
    }
    if lacking.is_empty() {
        return Ok(None);
    }

    let at = after.program(Component::Kubelet).place_of(&[KEY]);
    let message = "the kubelet gives its Node taints only when it first registers, \
                   and a node's own credential may not change them";
    let fix = format!("run `kubectl taint --overwrite node NAME{lacking}`, and then apply again");
    let refusal = Finding::error(Reason::TaintsNotApplied, &at, message, fix);
    Ok(Some(refusal))
}

/// Spelt as `kubectl taint` takes them, whether a file or a flag gives them.
fn taints_of(node: &NodeConfig) -> Vec<String> {
    let listed = node.program(Component::Kubelet).settings.get(&[KEY]);
    let listed = listed.and_then(Value::as_array).into_iter().flatten();

    let mut taints = Vec::new();
    for taint in listed {
        taints.push(match taint.as_str() {
            Some(text) => text.replace("=:", ":"),
            None => spell_taint(taint),
        });
    }
    taints
}

/// Its key and its effect. A Node has at most one taint with both.
fn identity(taint: &str) -> [Option<&str>; 2] {
    [taint.split(['=', ':']).next(), taint.rsplit(':').next()]
}
