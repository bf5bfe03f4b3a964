//! What the running agent writes on its Node.

use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use plimsoll_core::capacity::{CapacityAnnotation, HardwareOutcome};
use plimsoll_core::kubernetes::NodeObject;
use serde_json::json;

use super::Machine;
use crate::fakes::http::{Response, Server};
use crate::running::Node;

/// An API server that fails its first request, and from then on has an empty Node.
fn api_that_fails_once() -> Server {
    let has_failed = AtomicBool::new(false);

    Server::start(move |_| {
        let is_first = !has_failed.swap(true, Ordering::Relaxed);
        Response::json(if is_first { 503 } else { 200 }, json!({}))
    })
}

/// The annotation in the latest patch, if there is one.
fn last_published(api: &Server) -> Option<CapacityAnnotation> {
    let mut requests = api.requests().into_iter();
    let patch = requests.rfind(|request| request.method == "PATCH")?;

    assert_eq!(patch.path, "/api/v1/nodes/w1/status");
    assert_eq!(
        patch.header("content-type"),
        Some("application/strategic-merge-patch+json")
    );

    // A patch for an empty Node is that Node.
    CapacityAnnotation::of(&NodeObject::parse(&patch.json()).unwrap()).unwrap()
}

/// Runs the agent until it publishes this verdict, and then kills it.
fn boot_until(
    verdict: HardwareOutcome,
    node: &mut Node,
    machine: &Machine,
    api: &Server,
) -> CapacityAnnotation {
    node.start_as(node.command(&["run"]).arg("--sysroot").arg(machine.path()));
    let published =
        node.eventually(|| last_published(api).filter(|found| found.verdict == verdict));
    node.end(Signal::SIGKILL);
    published
}

#[test]
fn the_agent_publishes_what_a_later_boot_lacks_and_outlasts_an_api_error() {
    let api = api_that_fails_once();
    let machine = Machine::new("0-3", 16 << 20);
    let kubeconfig = machine.write_kubeconfig(&api.url());
    let mut node = Node::new(&format!(
        "[capacity]\nkubeconfig = {kubeconfig:?}\nnode_name = 'w1'"
    ));

    let first = boot_until(HardwareOutcome::Complete, &mut node, &machine, &api);
    assert_eq!(first.capacity.cpu_millis, 4000);

    machine.set_online("0-2");
    let second = boot_until(HardwareOutcome::Degraded, &mut node, &machine, &api);
    assert_eq!(second.message, "cpus 3 of 4 at first boot");
}
