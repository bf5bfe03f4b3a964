//! The annotations on a Node, and a rollout that the upgrade came in the middle of.

use std::process::Command;

use serde_json::{Value, json};

use super::{KUBELET_CONFIG, Upgraded, fixture};
use crate::fakes::http::{Response, Server};
use crate::support::{
    assert_contains, json_exiting, kubeconfig_for, plimsoll, read, read_json, text, write,
};

/// Serves one of the stored Nodes, which no patch changes.
struct ApiServer {
    server: Server,
    node: Value,
    home: tempfile::TempDir,
}

impl ApiServer {
    fn with(file: &str) -> Self {
        let node = read_json(fixture("kubernetes").join(file));
        let served = node.clone();
        let server = Server::start(move |request| match request.path.as_str() {
            "/api/v1/nodes" => Response::json(200, json!({"items": [served]})),
            _ => Response::json(200, served.clone()),
        });

        let home = tempfile::tempdir().unwrap();
        let kubeconfig = kubeconfig_for(&server.url());
        write(home.path().join("kubeconfig"), kubeconfig);
        Self { server, node, home }
    }

    fn fleet(&self, word: &str) -> Command {
        let mut command = plimsoll();
        command
            .current_dir(&self.home)
            .args(["fleet", word, "--kubeconfig", "kubeconfig"]);
        command
    }

    /// Starts the agent of the stored Node.
    fn start_agent(&self, upgraded: &mut Upgraded) {
        let kubeconfig = self.home.path().join("kubeconfig");
        upgraded.configure(&format!(
            "[capacity]\nkubeconfig = {kubeconfig:?}\nnode_name = 'worker-0'"
        ));
        upgraded.start_agent();
    }

    /// Each value that a patch gave this annotation, oldest first.
    fn written(&self, name: &str) -> Vec<Value> {
        let requests = self.server.requests();
        requests
            .iter()
            .filter(|request| request.method == "PATCH")
            .filter_map(|request| annotation(&request.json(), name))
            .collect()
    }
}

fn annotation(node: &Value, name: &str) -> Option<Value> {
    let encoded = node["metadata"]["annotations"][name].as_str()?;
    Some(serde_json::from_str(encoded).unwrap_or_else(|_| encoded.into()))
}

#[test]
fn fleet_status_reads_every_annotation() {
    let api = ApiServer::with("node-waiting.json");

    let status = json_exiting(3, &mut api.fleet("status"));

    let row = &status["nodes"][0];
    assert_eq!(row["generation"], "5ea7810a+ebf7961dd5f7");
    assert_eq!(row["bundle"], 3);
    assert_eq!(row["wants"], "bundle-4");
    assert_eq!(row["hardware"], "4 CPUs, 16.0 GiB, complete");
}

#[test]
fn a_halted_rollout_stays_halted_until_it_is_resumed() {
    let api = ApiServer::with("node-halted.json");
    let mut grant = annotation(&api.node, "plimsoll/grant").unwrap();

    let status = json_exiting(2, &mut api.fleet("status"));
    assert_eq!(status["halted"], true);
    assert_eq!(status["nodes"][0]["reason"], "RolledBack");
    let cause = &grant["phase"]["halted"]["message"];
    assert_eq!(text(&status["nodes"][0]["message"]), text(cause));

    json_exiting(0, &mut api.fleet("resume"));
    grant["phase"] = "excused".into();
    assert_eq!(api.written("plimsoll/grant"), [grant]);
}

#[test]
fn a_change_in_hand_is_finished_under_its_old_grant() {
    let api = ApiServer::with("node-granted.json");
    let mut upgraded = Upgraded::at("interrupted");

    api.start_agent(&mut upgraded);

    // The release went on from the same moment, and came to this record.
    let finished = Upgraded::at("waiting").original_record("rollout");
    let has_finished = || (upgraded.record("rollout") == finished).then_some(());
    upgraded.node.eventually(has_finished);
    assert_eq!(upgraded.record("node")["pending"], Value::Null);
}

#[test]
fn a_staged_bundle_still_waits_for_its_grant_and_the_node_is_told_the_same() {
    let api = ApiServer::with("node-waiting.json");
    let mut upgraded = Upgraded::at("waiting");

    api.start_agent(&mut upgraded);
    let mut published = upgraded.node.eventually(|| {
        let last = api.written("plimsoll/rollout").pop()?;
        last["wants"].is_object().then_some(last)
    });

    let stored = annotation(&api.node, "plimsoll/rollout").unwrap();
    published["started"] = stored["started"].clone();
    let added = published.as_object_mut().unwrap().remove("version");
    assert_eq!(added.unwrap(), env!("CARGO_PKG_VERSION"));
    assert_eq!(published, stored);
    assert_contains(read(upgraded.node.path(KUBELET_CONFIG)), "maxPods: 103");
    assert_eq!(
        upgraded.record("bundle"),
        upgraded.original_record("bundle")
    );

    // A patch leaves out what the Node already has.
    for unchanged in ["plimsoll/capacity", "plimsoll/generation"] {
        assert_eq!(api.written(unchanged), [Value::Null; 0], "{unchanged}");
    }
}
