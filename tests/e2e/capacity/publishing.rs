//! What the agent writes to its Node about the hardware.

use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::Machine;
use crate::fakes::http::{Response, Server};
use crate::running::Node;

/// The annotation in the newest patch.
fn last_published(api: &Server) -> Option<Value> {
    let requests = api.requests();
    let patch = requests.iter().rfind(|request| request.method == "PATCH")?;
    assert_eq!(patch.path, "/api/v1/nodes/w1/status");
    assert_eq!(
        patch.header("content-type"),
        Some("application/strategic-merge-patch+json")
    );

    let body = patch.json();
    let annotation = body["metadata"]["annotations"]["plimsoll/capacity"].as_str()?;
    Some(serde_json::from_str(annotation).unwrap())
}

/// Runs the agent until it has published this verdict, and gives the annotation.
fn boot_until(verdict: &str, node: &mut Node, machine: &Machine, api: &Server) -> Value {
    node.start_as(node.command(&["run"]).arg("--sysroot").arg(machine.path()));
    let published = node.eventually(|| last_published(api).filter(|it| it["verdict"] == verdict));
    node.end(Signal::SIGKILL);

    assert_eq!(published["format"], 1);
    published
}

#[test]
fn the_agent_publishes_what_a_later_boot_lacks_and_outlasts_an_api_error() {
    let is_first = AtomicBool::new(true);
    let api = Server::start(move |_| {
        if is_first.swap(false, Ordering::Relaxed) {
            return Response::json(503, json!({}));
        }
        Response::json(200, json!({}))
    });
    let machine = Machine::new("0-3", 16 << 20);
    let mut node = Node::new(&machine.config_as_node("w1", &api.url()));

    let first = boot_until("complete", &mut node, &machine, &api);
    assert_eq!(first["capacity"]["cpu_millis"], 4000);

    machine.set_online_cpus("0-2");
    let second = boot_until("degraded", &mut node, &machine, &api);
    assert_eq!(second["message"], "cpus 3 of 4 at first boot");
}
