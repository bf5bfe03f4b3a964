use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::running::Node;
use crate::support::{json, plimsoll, write};

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

fn converged(config: &str) -> (Node, String) {
    let mut node = Node::new(config);
    node.start();
    node.settled();
    let wanted = fs::read_to_string(node.path(KUBELET_CONFIG)).unwrap();
    (node, wanted)
}

fn is_repaired(node: &Node, wanted: &str) {
    node.eventually(|| {
        (fs::read_to_string(node.path(KUBELET_CONFIG)).ok()? == wanted).then_some(())
    });
}

fn spoil(node: &Node, wanted: &str) {
    write(
        node.path(KUBELET_CONFIG),
        wanted.replace("cgroupDriver: systemd", "cgroupDriver: cgroupfs"),
    );
}

#[test]
fn with_no_agent_the_status_is_unknown() {
    let (exit, status) = Node::new("").status();
    assert_eq!(
        (exit, status["error"]["reason"].as_str()),
        (3, Some("AgentUnreachable"))
    );
    assert!(
        status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .all(|condition| condition["status"] == "Unknown")
    );
}

#[test]
fn nothing_changes_until_a_reload_finds_manage() {
    let mut node = Node::new("");
    node.start();
    assert_eq!(node.settled()["conditions"][0]["reason"], "Observing");
    let listed = |directory| {
        Vec::from_iter(
            fs::read_dir(node.path(directory))
                .unwrap()
                .map(|it| it.unwrap().file_name()),
        )
    };
    assert_eq!(
        (listed("/etc"), listed("/var/lib")),
        (vec!["plimsoll".into()], vec!["plimsoll".into()])
    );
    node.configure("manage = true");
    node.signal(Signal::SIGHUP);
    node.reaches("Available", "Converged");
    assert!(node.path(KUBELET_CONFIG).exists());
}

#[test]
fn systemd_hears_of_readiness_progress_life_and_the_stop() {
    let mut node = Node::new("manage = true");
    let systemd = UnixDatagram::bind(node.beside("notify")).unwrap();
    systemd
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    node.start_as(
        node.command(&["run"])
            .env("NOTIFY_SOCKET", node.beside("notify"))
            .env("WATCHDOG_USEC", "300000"),
    );
    let hear = |wanted: &str| {
        let mut message = [0; 4096];
        while !systemd
            .recv(&mut message)
            .map(|length| message[..length].starts_with(wanted.as_bytes()))
            .unwrap()
        {}
    };
    ["READY=1", "STATUS=Done applying ", "WATCHDOG=1"]
        .into_iter()
        .for_each(hear);
    let socket = node.path("/var/lib/plimsoll/agent.sock");
    assert_eq!(
        fs::metadata(&socket).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let (exit, second) = json(&mut node.command(&["run"]));
    assert_eq!(
        (exit, second["error"]["reason"].as_str()),
        (2, Some("AlreadyRunning"))
    );
    systemd.set_nonblocking(true).unwrap();
    while systemd.recv(&mut [0; 4096]).is_ok() {}
    systemd.set_nonblocking(false).unwrap();
    assert_eq!(node.end(Signal::SIGTERM), Some(0));
    hear("STOPPING=1");
    assert!(!socket.exists());
}

#[test]
fn an_edit_a_removal_and_a_lost_directory_are_each_repaired() {
    let (node, wanted) = converged("manage = true");
    spoil(&node, &wanted);
    is_repaired(&node, &wanted);
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    is_repaired(&node, &wanted);
    for round in ["first", "second"] {
        fs::rename(node.path("/var/lib/kubelet"), node.beside(round)).unwrap();
        is_repaired(&node, &wanted);
        node.settled();
    }
}

#[test]
fn a_fight_with_another_tool_is_given_up_and_names_the_file() {
    let (node, wanted) = converged("manage = true");
    node.eventually(|| {
        let _ = fs::remove_file(node.path(KUBELET_CONFIG));
        (node.status().0 == 2).then_some(())
    });
    assert!(
        node.reaches("Failing", "ContestedFile")
            .contains(KUBELET_CONFIG)
    );
    node.signal(Signal::SIGHUP);
    is_repaired(&node, &wanted);
}

#[test]
fn a_pause_outlasts_a_restart_and_ends_by_itself_or_on_request() {
    let (mut node, wanted) = converged("manage = true");
    assert_eq!(json(&mut node.command(&["pause", "--for", "30"])).0, 1);
    assert_eq!(json(&mut node.command(&["pause", "--for", "30m"])).0, 0);
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    node.end(Signal::SIGKILL);
    node.start();
    assert_eq!(node.settled()["conditions"][1]["reason"], "Paused");
    assert!(!node.path(KUBELET_CONFIG).exists());
    assert_eq!(json(&mut node.command(&["resume"])).0, 0);
    is_repaired(&node, &wanted);
    assert_eq!(json(&mut node.command(&["pause", "--for", "1s"])).0, 0);
    spoil(&node, &wanted);
    is_repaired(&node, &wanted);
}

#[test]
fn a_wait_that_runs_out_says_that_the_agent_is_failing_and_why() {
    let (node, _) = converged("manage = true");
    node.configure("manage = true\nmanaged = true");
    node.signal(Signal::SIGHUP);
    assert!(
        node.reaches("Failing", "InvalidConfig")
            .contains("plimsoll.toml:2")
    );
    let output = node.command(&["status", "--wait", "1"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("after 1 s: the agent is failing"));
}

#[test]
fn a_pass_that_cannot_move_is_progressing_then_failing_then_killed() {
    let mut node =
        Node::new("manage = true\n[agent]\npatience_seconds = 1\nstep_limit_seconds = 4");
    write(node.path("/var/lib/plimsoll/apply.lock"), "");
    let other_pass = fs::File::open(node.path("/var/lib/plimsoll/apply.lock")).unwrap();
    other_pass.lock().unwrap();
    node.start();
    node.reaches("Failing", "NoProgress");
    node.reaches("Failing", "PassTimedOut");
    assert!(!node.path(KUBELET_CONFIG).exists());
    drop(other_pass);
    node.signal(Signal::SIGHUP);
    node.settled();
}

#[test]
fn metrics_give_the_conditions() {
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let (_node, _) = converged(&format!(
        "manage = true\n[agent]\nmetrics_listen = \"{address}\""
    ));
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut page).unwrap();
    assert!(
        page.contains("\nplimsoll_agent_condition{type=\"Available\",reason=\"Converged\"} 1\n"),
        "{page}"
    );
}

/// A node whose tree only runs commands in its own directory, for which `DIR` stands.
fn with_tree(states: &str) -> Node {
    let node = Node::new("manage = true\nheat.enabled = false\ncapacity.publish = false");
    let states = states.replace("DIR", node.beside("").to_str().unwrap());

    write(node.beside("salt/top.sls"), "base: {'*': [it]}");
    write(node.beside("salt/it.sls"), states);
    node
}

fn with_commands(states: &str) -> Node {
    let mut node = with_tree(states);
    start_live(&mut node);
    node
}

/// An agent for this very machine, which finds no `systemctl`.
fn live_agent(node: &Node) -> Command {
    let mut command = plimsoll();
    command.env("PATH", node.beside("nothing")).arg("run");
    command.arg("--file-root").arg(node.beside("salt"));
    command
        .arg("--config")
        .arg(node.path("/etc/plimsoll/plimsoll.toml"));
    command
        .arg("--state-dir")
        .arg(node.path("/var/lib/plimsoll"));
    command
}

fn start_live(node: &mut Node) {
    node.start_as(&mut live_agent(node));
}

#[test]
fn a_command_with_no_guard_runs_once_for_its_generation() {
    let mut node = with_commands(
        "'echo ran >> DIR/runs': cmd.run\nDIR/file: {file.managed: [contents: wanted]}",
    );
    node.settled();
    fs::remove_file(node.beside("file")).unwrap();
    node.eventually(|| node.beside("file").exists().then_some(()));
    node.end(Signal::SIGTERM);
    start_live(&mut node);
    node.settled();
    assert_eq!(fs::read_to_string(node.beside("runs")).unwrap(), "ran\n");
}

#[test]
fn the_status_names_the_step_in_hand_and_a_stop_finishes_only_that() {
    let slow = "slow: {cmd.run: [name: 'until [ -e DIR/go -o ! -d DIR ]; do /bin/sleep 0.05; done; echo > DIR/done']}";
    let mut node = with_commands(&format!(
        "first: test.nop\n{slow}\nDIR/last: {{file.managed: [contents: x]}}"
    ));
    node.eventually(|| {
        node.status()
            .1
            .to_string()
            .contains(": 33% complete, waiting on slow")
            .then_some(())
    });
    node.signal(Signal::SIGTERM);
    node.eventually(|| node.log().contains("stopping").then_some(()));
    write(node.beside("go"), "");
    assert_eq!(node.end(Signal::SIGTERM), Some(0));
    assert!(node.beside("done").exists() && !node.beside("last").exists());
}

#[test]
fn a_command_sees_none_of_the_agent_s_variables() {
    let mut node = with_tree("'/usr/bin/env > DIR/variables': cmd.run");
    let mut command = live_agent(&node);
    command.env("PLIMSOLL_LOG", "debug").env("SITE", "rack-7");
    command
        .env("NOTIFY_SOCKET", node.beside("notify"))
        .env("WATCHDOG_USEC", "180000000");

    node.start_as(&mut command);
    node.settled();

    let variables = fs::read_to_string(node.beside("variables")).unwrap();
    assert!(variables.contains("SITE=rack-7\n"), "{variables}");
    for name in ["PLIMSOLL_", "NOTIFY_SOCKET", "WATCHDOG_"] {
        assert!(!variables.contains(name), "{variables}");
    }
}

#[test]
fn a_damaged_pause_holds_the_node_until_it_is_resumed() {
    let mut node = Node::new("manage = true");
    write(
        node.path("/var/lib/plimsoll/pause.json"),
        "{\"format\": 1, \"rec",
    );

    node.start();
    assert!(
        node.reaches("Failing", "StateCorrupt")
            .contains("pause.json")
    );
    assert_eq!(node.status().1["conditions"][1]["reason"], "Paused");
    assert!(!node.path(KUBELET_CONFIG).exists());

    assert_eq!(json(&mut node.command(&["resume"])).0, 0);
    node.reaches("Available", "Converged");
}
