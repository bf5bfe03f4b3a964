//! `plimsoll run` as a service: its status, repairs, pauses and limits, and what systemd hears.
//!
//! Most tests give the agent an offline root. Those that need commands to run give it this very
//! machine, with a tree that touches only the test's own directory.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::running::{AVAILABLE, FAILING, KUBELET_CONFIG, Node, PATIENCE, PROGRESSING};
use crate::support::{
    assert_contains, assert_lacks, json_exiting, plimsoll, read, read_json, set_times, write,
};

/// A node whose agent has started and settled.
fn converged(config: &str) -> Node {
    let mut node = Node::new(config);
    node.start();
    node.settled();
    node
}

/// Edits the kubelet's config, as another tool might.
fn spoil(node: &Node, wanted: &str) {
    let edited = wanted.replace("cgroupDriver: systemd", "cgroupDriver: cgroupfs");
    write(node.path(KUBELET_CONFIG), edited);
}

#[track_caller]
fn wait_for_repair(node: &Node, wanted: &str) {
    node.wait_for_kubelet_config(|found| found == wanted);
}

fn names_in(directory: impl AsRef<Path>) -> Vec<OsString> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name()).collect()
}

#[test]
fn with_no_agent_the_status_is_unknown() {
    let (exit, status) = Node::new("").status();

    assert_eq!(exit, 3);
    assert_eq!(status["error"]["reason"], "AgentUnreachable");
    for condition in [AVAILABLE, PROGRESSING, FAILING] {
        assert_eq!(status["conditions"][condition]["status"], "Unknown");
    }
}

#[test]
fn nothing_changes_until_a_reload_finds_manage() {
    let mut node = Node::new("");
    node.start();

    let status = node.settled();
    assert_eq!(status["conditions"][AVAILABLE]["reason"], "Observing");
    assert_eq!(names_in(node.path("/etc")), ["plimsoll"]);
    assert_eq!(names_in(node.path("/var/lib")), ["plimsoll"]);

    node.configure("manage = true");
    node.signal(Signal::SIGHUP);

    node.reaches("Available", "Converged");
    assert!(node.has_kubelet_config());
}

/// systemd's end of `NOTIFY_SOCKET`.
struct Systemd {
    socket: UnixDatagram,
}

impl Systemd {
    fn listen(path: &Path) -> Self {
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket }
    }

    /// Reads messages up to the first that starts so.
    fn hears(&self, start: &str) {
        let mut message = [0; 4096];
        loop {
            let length = self.socket.recv(&mut message).unwrap();
            if message[..length].starts_with(start.as_bytes()) {
                return;
            }
        }
    }

    /// Empties the socket's queue, which is short, so that the next message has room.
    fn discard_unread(&self) {
        self.socket.set_nonblocking(true).unwrap();
        while self.socket.recv(&mut [0; 4096]).is_ok() {}
        self.socket.set_nonblocking(false).unwrap();
    }
}

#[test]
fn systemd_hears_of_readiness_progress_life_and_the_stop() {
    let mut node = Node::new("manage = true");
    let systemd = Systemd::listen(&node.beside("notify"));
    let mut agent = node.command(&["run"]);
    agent.env("NOTIFY_SOCKET", node.beside("notify"));
    agent.env("WATCHDOG_USEC", "300000");

    node.start_as(&mut agent);
    systemd.hears("READY=1");
    systemd.hears("STATUS=Done applying ");
    systemd.hears("WATCHDOG=1");

    let socket = node.path("/var/lib/plimsoll/agent.sock");
    let mode = fs::metadata(&socket).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    let second_agent = json_exiting(2, &mut node.command(&["run"]));
    assert_eq!(second_agent["error"]["reason"], "AlreadyRunning");

    systemd.discard_unread();
    assert_eq!(node.end(Signal::SIGTERM), Some(0));
    systemd.hears("STOPPING=1");
    assert!(!socket.exists());
}

#[test]
fn an_edit_a_removal_and_a_lost_directory_are_each_repaired() {
    let node = converged("manage = true");
    let wanted = read(node.path(KUBELET_CONFIG));

    spoil(&node, &wanted);
    wait_for_repair(&node, &wanted);

    node.remove_kubelet_config();
    wait_for_repair(&node, &wanted);

    // The second round shows that the directory made in the first is watched too.
    for round in ["first", "second"] {
        fs::rename(node.path("/var/lib/kubelet"), node.beside(round)).unwrap();
        wait_for_repair(&node, &wanted);
        node.settled();
    }
}

#[test]
fn a_fight_with_another_tool_is_given_up_and_names_the_file() {
    let node = converged("manage = true");
    let wanted = read(node.path(KUBELET_CONFIG));

    node.wait_until(|| {
        // The agent may not have put the file back yet.
        let _ = fs::remove_file(node.path(KUBELET_CONFIG));
        let (exit, _) = node.status();
        exit == 2
    });
    assert_contains(node.reaches("Failing", "ContestedFile"), KUBELET_CONFIG);

    node.signal(Signal::SIGHUP);
    wait_for_repair(&node, &wanted);
}

#[test]
fn a_pause_outlasts_a_restart_and_ends_by_itself_or_on_request() {
    let mut node = converged("manage = true");
    let wanted = read(node.path(KUBELET_CONFIG));

    // A duration needs its unit.
    json_exiting(1, &mut node.command(&["pause", "--for", "30"]));

    node.succeeds(&["pause", "--for", "30m"]);
    node.remove_kubelet_config();
    node.end(Signal::SIGKILL);
    node.start();

    let status = node.settled();
    assert_eq!(status["conditions"][PROGRESSING]["reason"], "Paused");
    assert!(!node.has_kubelet_config());

    node.succeeds(&["resume"]);
    wait_for_repair(&node, &wanted);

    node.succeeds(&["pause", "--for", "1s"]);
    spoil(&node, &wanted);
    wait_for_repair(&node, &wanted);
}

#[test]
fn a_pause_that_was_set_by_a_clock_a_year_ahead_lasts_only_its_length() {
    let mut node = Node::new("manage = true");
    node.succeeds(&["pause", "--for", "1s"]);

    let path = node.path("/var/lib/plimsoll/pause.json");
    let mut record = read_json(&path);
    let next_year = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(365 * 24);
    set_times(&mut record, &next_year.to_string());
    write(&path, record.to_string());

    node.start();

    node.wait_until(|| node.has_kubelet_config());
}

#[test]
fn a_damaged_pause_holds_the_node_until_it_is_resumed() {
    let mut node = Node::new("manage = true");
    let cut_short = "{\"format\": 1, \"rec";
    write(node.path("/var/lib/plimsoll/pause.json"), cut_short);

    node.start();
    assert_contains(node.reaches("Failing", "StateCorrupt"), "pause.json");
    let (_, status) = node.status();
    assert_eq!(status["conditions"][PROGRESSING]["reason"], "Paused");
    assert!(!node.has_kubelet_config());

    node.succeeds(&["resume"]);
    node.reaches("Available", "Converged");
}

#[test]
fn a_wait_that_runs_out_says_that_the_agent_is_failing_and_why() {
    let node = converged("manage = true");

    node.configure("manage = true\nmanaged = true");
    node.signal(Signal::SIGHUP);
    assert_contains(node.reaches("Failing", "InvalidConfig"), "plimsoll.toml:2");

    let output = node.command(&["status", "--wait", "1"]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2));
    assert_contains(stderr, "after 1 s: the agent is failing");
}

#[test]
fn a_pass_that_cannot_move_is_progressing_then_failing_then_killed() {
    let mut node =
        Node::new("manage = true\n[agent]\npatience_seconds = 1\nstep_limit_seconds = 4");
    let lock_path = node.path("/var/lib/plimsoll/apply.lock");
    write(&lock_path, "");
    let other_pass = File::open(&lock_path).unwrap();
    other_pass.lock().unwrap();

    node.start();
    node.reaches("Failing", "NoProgress");
    node.reaches("Failing", "PassTimedOut");
    assert!(!node.has_kubelet_config());

    drop(other_pass);
    node.signal(Signal::SIGHUP);
    node.settled();
}

/// A loopback address that was free a moment ago.
fn free_address() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap()
}

/// The whole reply to `GET /metrics`, headers included.
fn scrape(address: SocketAddr) -> String {
    let request = b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n";
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(request).unwrap();

    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn metrics_give_the_conditions() {
    let address = free_address();
    let config = format!("manage = true\n[agent]\nmetrics_listen = \"{address}\"");
    let _node = converged(&config);

    assert_contains(
        scrape(address),
        "\nplimsoll_agent_condition{type=\"Available\",reason=\"Converged\"} 1\n",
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

/// An agent for this very machine, which finds no `systemctl`.
fn live_agent(node: &Node) -> Command {
    let config = node.path("/etc/plimsoll/plimsoll.toml");
    let state_dir = node.path("/var/lib/plimsoll");

    let mut command = plimsoll();
    command.env("PATH", node.beside("nothing")).arg("run");
    command.arg("--file-root").arg(node.beside("salt"));
    command.arg("--config").arg(config);
    command.arg("--state-dir").arg(state_dir);
    command
}

fn start_live(node: &mut Node) {
    node.start_as(&mut live_agent(node));
}

#[test]
fn a_command_with_no_guard_runs_once_for_its_generation() {
    let mut node =
        with_tree("'echo ran >> DIR/runs': cmd.run\nDIR/file: {file.managed: [contents: wanted]}");
    start_live(&mut node);
    node.settled();

    // A repair makes another pass, and so does a restart.
    fs::remove_file(node.beside("file")).unwrap();
    node.wait_until(|| node.beside("file").exists());
    node.end(Signal::SIGTERM);
    start_live(&mut node);
    node.settled();

    assert_eq!(read(node.beside("runs")), "ran\n");
}

#[test]
fn the_status_names_the_step_in_hand_and_a_stop_finishes_only_that() {
    // It also ends when the directory goes, so that a failed test leaves no process behind.
    let wait_for_go = "until [ -e DIR/go -o ! -d DIR ]; do /bin/sleep 0.05; done";
    let mut node = with_tree(&format!(
        "first: test.nop\n\
         slow: {{cmd.run: [name: '{wait_for_go}; echo > DIR/done']}}\n\
         DIR/last: {{file.managed: [contents: x]}}"
    ));

    start_live(&mut node);
    node.wait_for_status_to_say(": 33% complete, waiting on slow");

    node.signal(Signal::SIGTERM);
    node.wait_until(|| node.log().contains("stopping"));
    write(node.beside("go"), "");

    assert_eq!(node.end(Signal::SIGTERM), Some(0));
    assert!(node.beside("done").exists());
    assert!(!node.beside("last").exists());
}

#[test]
fn a_command_sees_none_of_the_agent_s_variables() {
    let mut node = with_tree("'/usr/bin/env > DIR/variables': cmd.run");
    let mut agent = live_agent(&node);
    agent.env("PLIMSOLL_LOG", "debug");
    agent.env("SITE", "rack-7");
    agent.env("NOTIFY_SOCKET", node.beside("notify"));
    agent.env("WATCHDOG_USEC", "180000000");

    node.start_as(&mut agent);
    node.settled();

    let variables = read(node.beside("variables"));
    assert_contains(&variables, "SITE=rack-7\n");
    for name in ["PLIMSOLL_", "NOTIFY_SOCKET", "WATCHDOG_"] {
        assert_lacks(&variables, name);
    }
}
