use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use plimsoll_core::capacity::{Outcome, Published};
use serde_json::json;

use super::Machine;
use crate::fakes::http::{Response, Server};
use crate::running::Node;

#[test]
fn the_agent_publishes_what_a_later_boot_lacks_and_outlasts_an_api_error() {
    let has_failed = AtomicBool::new(false);
    let api = Server::start(move |_| {
        Response::json(
            if has_failed.swap(true, Ordering::Relaxed) {
                200
            } else {
                503
            },
            json!({}),
        )
    });
    let machine = Machine::new("0-3", 16 << 20);
    let kubeconfig = machine.write_kubeconfig(&api.url());
    let mut node = Node::new(&format!(
        "[capacity]\nkubeconfig = {kubeconfig:?}\nnode_name = 'w1'"
    ));
    let mut boot_until = |verdict| {
        node.start_as(node.command(&["run"]).arg("--sysroot").arg(machine.path()));
        let found = node.eventually(|| {
            let patch = api
                .requests()
                .into_iter()
                .rfind(|request| request.method == "PATCH")?;
            assert_eq!(patch.path, "/api/v1/nodes/w1/status");
            assert_eq!(
                patch.header("content-type"),
                Some("application/strategic-merge-patch+json")
            );
            Published::on(&patch.json())
                .unwrap()
                .filter(|published| published.verdict == verdict)
        });
        node.end(Signal::SIGKILL);
        found
    };
    assert_eq!(boot_until(Outcome::Complete).capacity.cpu_millis, 4000);
    machine.write("sys/devices/system/cpu/online", "0-2");
    assert_eq!(
        boot_until(Outcome::Degraded).message,
        "cpus 3 of 4 at first boot"
    );
}
