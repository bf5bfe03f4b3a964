//! The agent as a server in a Heat stack: which software deployments it runs, and what it signals.
//!
//! Heat goes on listing a deployment that has been answered, so these tests also count the
//! answers: each is worked out once, and accepted once.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::fakes::heat::{Answer, Heat, PASSWORD};
use crate::running::{AVAILABLE, FAILING, KUBELET_CONFIG, Node};
use crate::support::{
    assert_contains, assert_lacks, assert_starts_with, json, json_exiting, read, text, write,
};

/// A node that has had its first boot in a stack. Its agent is not started.
fn node_in_stack(config: &str) -> (Node, Heat) {
    let node = Node::new(config);
    let heat = Heat::start(&node.root());
    (node, heat)
}

/// Lists the deployment that a new server gets, with the ID `1` and no inputs of the template's.
fn deploy_join(heat: &Heat) {
    heat.deploy("1", "plimsoll", "CREATE", "join", &[]);
}

/// Waits for one of the answers that Heat accepts. The first is 0.
#[track_caller]
fn wait_for_answer(node: &Node, heat: &Heat, index: usize) -> Answer {
    node.eventually(|| heat.answers().get(index).cloned())
}

/// Puts a directory where the kubelet's config belongs, so that its state fails.
fn block_kubelet_config(node: &Node) {
    write(node.path(KUBELET_CONFIG).join("in-the-way"), "");
}

#[test]
fn a_join_is_answered_with_the_capacity_and_a_script_is_left_alone() {
    let (mut node, heat) = node_in_stack("manage = true");
    let script_inputs = [("node_name", "from-the-script")];
    let join_inputs = [("cluster_dns", "192.0.2.53")];
    heat.deploy("1", "script", "CREATE", "magnum", &script_inputs);
    heat.deploy("2", "plimsoll", "CREATE", "join", &join_inputs);

    node.start();
    node.settled();

    let answers = heat.answers();
    let [Answer { resource, body }] = answers.as_slice() else {
        panic!("not one answer: {answers:?}");
    };
    assert_eq!(resource, "join");
    assert_eq!(body["deploy_status_code"], 0);
    assert_eq!(body.get("why"), None);
    assert!(body["capacity"]["cpu_millis"].as_u64().unwrap() >= 1000);
    assert_eq!(body["allocatable"]["pods"], 110);
    assert_contains(read(node.path(KUBELET_CONFIG)), "192.0.2.53");

    let stored_inputs = read(node.path("/var/lib/plimsoll/inputs.json"));
    assert_lacks(&stored_inputs, "from-the-script");
    assert_lacks(&stored_inputs, PASSWORD);
    assert_lacks(node.log(), PASSWORD);
}

#[test]
fn a_failed_state_fails_the_deployment_and_gives_heat_the_status_s_words() {
    let (mut node, heat) = node_in_stack("manage = true");
    block_kubelet_config(&node);
    deploy_join(&heat);

    node.start();
    let answer = wait_for_answer(&node, &heat, 0);

    let (exit, status) = node.status();
    let reason = text(&status["conditions"][FAILING]["reason"]);
    let message = text(&status["conditions"][FAILING]["message"]);
    assert_eq!(exit, 2);
    assert_contains(message, KUBELET_CONFIG);

    assert_eq!(answer.body["deploy_status_code"], 2);
    assert_eq!(answer.body["why"], format!("{reason}: {message}"));
}

#[test]
fn without_manage_a_join_succeeds_only_on_a_node_that_is_already_right() {
    let (mut node, heat) = node_in_stack("");
    deploy_join(&heat);

    node.start();
    let refusal = wait_for_answer(&node, &heat, 0);
    assert_starts_with(text(&refusal.body["why"]), "NotManaged: ");
    assert!(!node.has_kubelet_config());

    node.succeeds(&["run", "--once"]);
    heat.deploy("2", "plimsoll", "UPDATE", "join", &[]);
    let acceptance = wait_for_answer(&node, &heat, 1);
    assert_eq!(acceptance.body["deploy_status_code"], 0);
}

#[test]
fn a_wrong_catalog_entry_is_named_while_the_node_converges_and_the_agent_recovers() {
    let (mut node, heat) = node_in_stack("manage = true\n[agent]\npatience_seconds = 1");
    heat.state().drops_connections = true;
    deploy_join(&heat);

    let by_hand = json_exiting(2, &mut node.command(&["run", "--once"]));
    assert_eq!(by_hand["error"]["reason"], "NoAnswer");
    assert_eq!(by_hand["failed"], 0);

    node.remove_kubelet_config();
    node.start();
    node.reaches("Available", "Converged");

    let url = format!("{}/heat/p/stacks/", heat.server.url());
    let message = node.reaches("Failing", "NoAnswer");
    for said in [message, node.log()] {
        assert_contains(&said, &url);
        assert_contains(&said, "public orchestration");
        assert_contains(&said, "connection");
    }
    assert!(node.has_kubelet_config());

    heat.state().drops_connections = false;
    node.settled();
    assert_eq!(heat.answers().len(), 1);
}

#[test]
fn a_stored_answer_is_sent_until_accepted_across_a_kill_and_never_worked_out_again() {
    let (mut node, heat) = node_in_stack("manage = true");
    heat.state().refuses_signals = true;
    deploy_join(&heat);

    node.start();
    node.wait_until(|| heat.requests_ending("/signal") >= 2);
    assert_contains(node.reaches("Progressing", "Waiting"), "HTTP 503");
    node.end(Signal::SIGKILL);

    // A second run of the deployment would now fail.
    node.remove_kubelet_config();
    block_kubelet_config(&node);

    heat.state().refuses_signals = false;
    node.start();
    let answer = wait_for_answer(&node, &heat, 0);
    assert_eq!(answer.body["deploy_status_code"], 0);

    // The next poll lists the deployment again.
    let polls = heat.requests_ending("/metadata");
    node.wait_until(|| heat.requests_ending("/metadata") > polls);
    assert_eq!(heat.answers().len(), 1);
    assert_eq!(node.log().matches("finished CREATE").count(), 1);
}

#[test]
fn an_answer_is_dropped_once_heat_has_moved_on() {
    let (node, heat) = node_in_stack("");
    heat.state().refuses_signals = true;
    deploy_join(&heat);
    json_exiting(2, &mut node.command(&["run", "--once"]));

    // This one fails, which tells its answer from the one still owed.
    let bad_inputs = [("api_server", "not a URL")];
    heat.state().refuses_signals = false;
    heat.deploy("2", "plimsoll", "UPDATE", "join", &bad_inputs);
    let (exit, _) = json(&mut node.command(&["run", "--once"]));
    assert_ne!(exit, 0);

    let answers = heat.answers();
    assert_eq!(answers.len(), 1, "{answers:?}");
    assert_eq!(answers[0].body["deploy_status_code"], 2);
}

#[test]
fn signed_urls_need_no_keystone_and_other_transports_name_the_property() {
    let (mut node, heat) = node_in_stack("manage = true");
    let url = heat.server.url();
    let collector = format!(
        "[DEFAULT]\n\
         collectors = request\n\
         [request]\n\
         metadata_url = {url}/swift/metadata?temp_url_sig=m"
    );
    write(node.path("/etc/os-collect-config.conf"), collector);

    let signal_url = format!("{url}/swift/signal?temp_url_sig=s");
    let by_url = [
        ("deploy_signal_transport", "TEMP_URL_SIGNAL"),
        ("deploy_signal_id", &signal_url),
        ("deploy_signal_verb", "PUT"),
    ];
    let unsignalled = [("deploy_signal_transport", "NO_SIGNAL")];
    let by_zaqar = [("deploy_signal_transport", "ZAQAR_SIGNAL")];
    heat.deploy("1", "plimsoll", "CREATE", "a", &by_url);
    heat.deploy("2", "plimsoll", "CREATE", "b", &unsignalled);
    heat.deploy("3", "plimsoll", "CREATE", "c", &by_zaqar);

    node.start();
    let message = node.reaches("Failing", "UnsupportedTransport");
    assert_contains(message, "`signal_transport`");

    assert_eq!(wait_for_answer(&node, &heat, 0).resource, "swift");
    assert_eq!(heat.answers().len(), 1);
    assert_eq!(heat.requests_ending("/tokens"), 0);
    assert_lacks(node.log(), "temp_url_sig");
}

#[test]
fn a_leave_stops_repairs_across_a_restart_until_the_node_has_outstayed_it() {
    let (mut node, heat) = node_in_stack("manage = true");
    deploy_join(&heat);
    node.start();
    wait_for_answer(&node, &heat, 0);

    // Deleting the join is not a leave.
    heat.deploy("2", "plimsoll", "DELETE", "join", &[]);
    let answer = wait_for_answer(&node, &heat, 1);
    assert_eq!(answer.body["deploy_stdout"], "Nothing to do");
    assert_eq!(node.settled()["conditions"][AVAILABLE]["status"], "True");

    heat.deploy("3", "plimsoll", "DELETE", "leave", &[]);
    let answer = wait_for_answer(&node, &heat, 2);
    assert_eq!(answer.resource, "leave");
    assert_eq!(answer.body["deploy_status_code"], 0);

    node.remove_kubelet_config();
    node.end(Signal::SIGTERM);
    node.start();
    let status = node.settled();
    assert_eq!(status["conditions"][AVAILABLE]["reason"], "Leaving");
    assert!(!node.has_kubelet_config());

    // The server is still there long after it should have been deleted.
    node.end(Signal::SIGTERM);
    let record = json!({"until": "2020-01-01T00:00:00Z", "stopped": []});
    let outstayed = json!({"format": 1, "record": record}).to_string();
    write(node.path("/var/lib/plimsoll/leaving.json"), outstayed);

    node.start();
    let status = node.settled();
    assert_eq!(status["conditions"][AVAILABLE]["reason"], "Converged");
    assert!(node.has_kubelet_config());
    assert_eq!(heat.answers().len(), 3);
}
