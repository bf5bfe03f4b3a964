use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::agent::KUBELET_CONFIG;
use crate::fakes::heat::{Heat, PASSWORD};
use crate::running::Node;
use crate::support::{json, write};

fn stack(config: &str) -> (Node, Heat) {
    let node = Node::new(config);
    let heat = Heat::start(&node.root());
    (node, heat)
}

fn answer(node: &Node, heat: &Heat, index: usize) -> (String, Value) {
    node.eventually(|| heat.signals().get(index).cloned())
}

#[test]
fn a_join_is_answered_with_the_capacity_and_a_script_is_left_alone() {
    let (mut node, heat) = stack("manage = true");
    heat.deploy(
        "1",
        "script",
        "CREATE",
        "magnum",
        &[("node_name", "from-the-script")],
    );
    heat.deploy(
        "2",
        "plimsoll",
        "CREATE",
        "join",
        &[("cluster_dns", "192.0.2.53")],
    );
    node.start();
    node.settled();
    let [(resource, body)] = &heat.signals()[..] else {
        panic!("{:?}", heat.signals())
    };
    assert_eq!(
        (
            resource.as_str(),
            &body["deploy_status_code"],
            body.get("why")
        ),
        ("join", &json!(0), None)
    );
    assert!(
        body["capacity"]["cpu_millis"].as_u64().unwrap() >= 1000
            && body["allocatable"]["pods"] == 110
    );
    assert!(
        fs::read_to_string(node.path(KUBELET_CONFIG))
            .unwrap()
            .contains("192.0.2.53")
    );
    let inputs = fs::read_to_string(node.path("/var/lib/plimsoll/inputs.json")).unwrap();
    assert!(
        !inputs.contains("from-the-script")
            && !inputs.contains(PASSWORD)
            && !node.log().contains(PASSWORD)
    );
}

#[test]
fn a_failed_state_fails_the_deployment_and_gives_heat_the_status_s_words() {
    let (mut node, heat) = stack("manage = true");
    write(node.path(KUBELET_CONFIG).join("in-the-way"), "");
    heat.deploy("1", "plimsoll", "CREATE", "join", &[]);
    node.start();
    let (_, body) = answer(&node, &heat, 0);
    let (exit, status) = node.status();
    let [reason, message] =
        ["reason", "message"].map(|key| status["conditions"][2][key].as_str().unwrap());
    assert_eq!(
        (exit, &body["deploy_status_code"], &body["why"]),
        (2, &json!(2), &json!(format!("{reason}: {message}")))
    );
    assert!(message.contains(KUBELET_CONFIG), "{message}");
}

#[test]
fn without_manage_a_join_succeeds_only_on_a_node_that_is_already_right() {
    let (mut node, heat) = stack("");
    heat.deploy("1", "plimsoll", "CREATE", "join", &[]);
    node.start();
    assert!(
        answer(&node, &heat, 0).1["why"]
            .as_str()
            .unwrap()
            .starts_with("NotManaged: ")
    );
    assert!(!node.path(KUBELET_CONFIG).exists());
    assert_eq!(json(&mut node.command(&["run", "--once"])).0, 0);
    heat.deploy("2", "plimsoll", "UPDATE", "join", &[]);
    assert_eq!(answer(&node, &heat, 1).1["deploy_status_code"], 0);
}

#[test]
fn a_wrong_catalog_entry_is_named_while_the_node_converges_and_the_agent_recovers() {
    let (mut node, heat) = stack("manage = true\n[agent]\npatience_seconds = 1");
    heat.state.lock().unwrap().drops_connections = true;
    heat.deploy("1", "plimsoll", "CREATE", "join", &[]);
    let (exit, document) = json(&mut node.command(&["run", "--once"]));
    assert_eq!(
        (exit, &document["error"]["reason"], &document["failed"]),
        (2, &json!("NoAnswer"), &json!(0))
    );
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    node.start();
    node.reaches("Available", "Converged");
    for said in [node.reaches("Failing", "NoAnswer"), node.log()] {
        let url = format!("{}/heat/p/stacks/", heat.server.url());
        assert!(
            said.contains(&url)
                && said.contains("public orchestration")
                && said.contains("connection"),
            "{said}"
        );
    }
    assert!(node.path(KUBELET_CONFIG).exists());
    heat.state.lock().unwrap().drops_connections = false;
    node.settled();
    assert_eq!(heat.signals().len(), 1);
}

#[test]
fn a_stored_answer_is_sent_until_accepted_across_a_kill_and_never_worked_out_again() {
    let (mut node, heat) = stack("manage = true");
    heat.state.lock().unwrap().refuses_signals = true;
    heat.deploy("1", "plimsoll", "CREATE", "join", &[]);
    node.start();
    node.eventually(|| (heat.requests_ending("/signal") >= 2).then_some(()));
    assert!(node.reaches("Progressing", "Waiting").contains("HTTP 503"));
    node.end(Signal::SIGKILL);
    // A second run of the deployment would now fail.
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    write(node.path(KUBELET_CONFIG).join("in-the-way"), "");
    heat.state.lock().unwrap().refuses_signals = false;
    node.start();
    assert_eq!(answer(&node, &heat, 0).1["deploy_status_code"], 0);
    let polls = heat.requests_ending("/metadata");
    node.eventually(|| (heat.requests_ending("/metadata") > polls).then_some(()));
    assert_eq!(
        (
            heat.signals().len(),
            node.log().matches("finished CREATE").count()
        ),
        (1, 1)
    );
}

#[test]
fn an_answer_is_dropped_once_heat_has_moved_on() {
    let (node, heat) = stack("");
    heat.state.lock().unwrap().refuses_signals = true;
    heat.deploy("1", "plimsoll", "CREATE", "join", &[]);
    assert_eq!(json(&mut node.command(&["run", "--once"])).0, 2);
    heat.state.lock().unwrap().refuses_signals = false;
    heat.deploy(
        "2",
        "plimsoll",
        "UPDATE",
        "join",
        &[("api_server", "not a URL")],
    );
    assert_ne!(json(&mut node.command(&["run", "--once"])).0, 0);
    let codes: Vec<Value> = heat
        .signals()
        .iter()
        .map(|(_, body)| body["deploy_status_code"].clone())
        .collect();
    assert_eq!(codes, [2]);
}

#[test]
fn signed_urls_need_no_keystone_and_other_transports_name_the_property() {
    let (mut node, heat) = stack("manage = true");
    let url = heat.server.url();
    let ini = format!(
        "[DEFAULT]\ncollectors = request\n[request]\nmetadata_url = {url}/swift/metadata?temp_url_sig=m"
    );
    write(node.path("/etc/os-collect-config.conf"), ini);
    let signal_url = format!("{url}/swift/signal?temp_url_sig=s");
    let by_url = [
        ("deploy_signal_transport", "TEMP_URL_SIGNAL"),
        ("deploy_signal_id", &signal_url),
        ("deploy_signal_verb", "PUT"),
    ];
    heat.deploy("1", "plimsoll", "CREATE", "a", &by_url);
    heat.deploy(
        "2",
        "plimsoll",
        "CREATE",
        "b",
        &[("deploy_signal_transport", "NO_SIGNAL")],
    );
    heat.deploy(
        "3",
        "plimsoll",
        "CREATE",
        "c",
        &[("deploy_signal_transport", "ZAQAR_SIGNAL")],
    );
    node.start();
    assert!(
        node.reaches("Failing", "UnsupportedTransport")
            .contains("`signal_transport`")
    );
    assert_eq!(
        (answer(&node, &heat, 0).0.as_str(), heat.signals().len()),
        ("swift", 1)
    );
    assert!(heat.requests_ending("/tokens") == 0 && !node.log().contains("temp_url_sig"));
}

#[test]
fn a_leave_stops_repairs_across_a_restart_until_the_node_has_outstayed_it() {
    let (mut node, heat) = stack("manage = true");
    heat.deploy("1", "plimsoll", "CREATE", "join", &[]);
    node.start();
    answer(&node, &heat, 0);
    heat.deploy("2", "plimsoll", "DELETE", "join", &[]);
    assert_eq!(answer(&node, &heat, 1).1["deploy_stdout"], "Nothing to do");
    assert_eq!(node.settled()["conditions"][0]["status"], "True");

    heat.deploy("3", "plimsoll", "DELETE", "leave", &[]);
    let (resource, body) = answer(&node, &heat, 2);
    assert_eq!(
        (resource.as_str(), &body["deploy_status_code"]),
        ("leave", &json!(0))
    );
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    node.end(Signal::SIGTERM);
    node.start();
    assert_eq!(node.settled()["conditions"][0]["reason"], "Leaving");
    assert!(!node.path(KUBELET_CONFIG).exists());

    node.end(Signal::SIGTERM);
    let outstayed =
        json!({"format": 1, "record": {"until": "2020-01-01T00:00:00Z", "stopped": []}});
    write(
        node.path("/var/lib/plimsoll/leaving.json"),
        outstayed.to_string(),
    );
    node.start();
    assert_eq!(node.settled()["conditions"][0]["reason"], "Converged");
    assert!(node.path(KUBELET_CONFIG).exists() && heat.signals().len() == 3);
}
