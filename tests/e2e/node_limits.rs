//! The limits in `docs/limits.md` on a node's files, on bundles and on the agent's peers, each under `capped`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use plimsoll_core::node::Prober;
use plimsoll_proto::agent::agent_client::AgentClient;
use plimsoll_proto::agent::{GetStatusRequest, WatchStatusRequest};
use plimsoll_remote::grpc::Channel;
use plimsoll_remote::probe::LocalProber;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;

use crate::caps::capped;
use crate::fakes::http::{Response, Server};
use crate::running::Node;
use crate::support::{json, plimsoll, write};

#[track_caller]
fn refused(command: &Command, limit: &str) {
    let (exit, document) = json(&mut capped(command));
    assert!(
        exit != 0 && document.to_string().contains(limit),
        "{limit}: {exit} {document}"
    );
}

#[test]
fn imports_without_end() {
    let node = Node::new("");
    write(
        node.path("/etc/containerd/config.toml"),
        "imports = ['more/*']",
    );
    (0..1000).for_each(|n| write(node.path(format!("/etc/containerd/more/{n}")), ""));
    refused(&node.command(&["check"]), "the limit is 1000 files");
}

#[test]
fn each_file_of_a_node_has_the_same_limit() {
    for path in [
        "/etc/plimsoll/plimsoll.toml",
        "/etc/docker/daemon.json",
        "/var/lib/kubelet/config.yaml",
    ] {
        let node = Node::new("");
        write(node.path(path), "");
        File::create(node.path(path))
            .unwrap()
            .set_len(1 << 32)
            .unwrap();
        refused(&node.command(&["check"]), "limit of 16 MiB");
    }
}

#[test]
fn a_bundle_that_is_too_large() {
    let site = tempfile::tempdir().unwrap();
    let mut bundle = plimsoll();
    bundle.current_dir(&site).args(["bundle", ".", "out"]);
    write(site.path().join("salt/top.sls"), "");
    let large = site.path().join("salt/large");
    File::create(&large).unwrap().set_len(1 << 32).unwrap();
    refused(&bundle, "10000 entries and 64 MiB");
    // The pattern is longer than gzip's window, so nothing can be saved.
    let mut noise = vec![0; 1 << 20];
    SystemRandom::new().fill(&mut noise).unwrap();
    write(&large, noise.repeat(17));
    refused(&bundle, "limit of 16 MiB");
    write(&large, "");
    (0..10_000).for_each(|n| write(site.path().join(format!("salt/{n}")), ""));
    refused(&bundle, "10000 entries and 64 MiB");
    assert!(!site.path().join("out").exists());
}

#[test]
fn metadata_without_end() {
    let (node, heat) = (
        Node::new(""),
        Server::start(|_| Response::new(200, vec![b' '; 1 << 16]).endless()),
    );
    write(
        node.path("/etc/os-collect-config.conf"),
        format!("[request]\nmetadata_url = {}", heat.url()),
    );
    refused(&node.command(&["run", "--once"]), "limit of 8388608 bytes");
}

#[test]
fn a_list_of_nodes_without_end() {
    let (node, page) = (Node::new(""), AtomicUsize::new(0));
    let server = Server::start(move |_| {
        let next = page.fetch_add(1, Ordering::Relaxed).to_string();
        Response::json(200, json!({"items": [], "metadata": {"continue": next}}))
    });
    let cluster = json!({"name": "c", "cluster": {"server": server.url()}});
    write(
        node.beside("kubeconfig"),
        json!({"clusters": [cluster], "contexts": [{"context": {}}]}).to_string(),
    );
    refused(
        plimsoll()
            .args(["fleet", "status", "--kubeconfig"])
            .arg(node.beside("kubeconfig")),
        "limit of 400 pages",
    );
}

#[test]
fn idle_connections_keep_no_scraper_out_for_long() {
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut node = Node::new(&format!("agent.metrics_listen = '{address}'"));
    node.start_as(&mut capped(&node.command(&["run"])));
    node.settled();
    let mut idle: Vec<_> = (0..16)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut page).unwrap();
    // The scraper had to wait until the first idle one was sent away.
    idle[0].set_nonblocking(true).unwrap();
    assert!(
        page.contains("plimsoll_agent_condition")
            && idle[0].read(&mut [0]).is_ok_and(|length| length == 0)
    );
}

#[test]
fn a_health_reply_without_end() {
    let kubelet = Server::start(|_| Response::new(200, vec![b' '; 1 << 16]).endless());
    let failure = LocalProber
        .kubelet(kubelet.url().trim_start_matches("http://").parse().unwrap())
        .unwrap_err();
    assert!(failure.message.contains("limit of 4 MiB"), "{failure}");
}

fn capped_agent() -> Node {
    let mut node = Node::new("");
    node.start_as(&mut capped(&node.command(&["run"])));
    node.settled();
    // The socket's own path is too long to connect to.
    std::os::unix::fs::symlink(
        node.path("/var/lib/plimsoll/agent.sock"),
        node.beside("socket"),
    )
    .unwrap();
    node
}

async fn connect(node: &Node) -> AgentClient<Channel> {
    AgentClient::new(Channel::unix(&node.beside("socket")).await.unwrap())
}

async fn is_answered_only_after(mut client: AgentClient<Channel>, release: impl FnOnce()) {
    let mut call = std::pin::pin!(client.get_status(GetStatusRequest {}));
    assert!(
        tokio::time::timeout(Duration::from_millis(500), &mut call)
            .await
            .is_err()
    );
    release();
    tokio::time::timeout(Duration::from_secs(60), call)
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn a_connection_to_the_agent_waits_for_one_of_64_to_end() {
    let (node, mut clients) = (capped_agent(), Vec::new());
    for _ in 0..64 {
        let mut client = connect(&node).await;
        client.get_status(GetStatusRequest {}).await.unwrap();
        clients.push(client);
    }
    is_answered_only_after(connect(&node).await, || drop(clients.pop())).await;
}

#[tokio::test]
async fn a_call_waits_for_one_of_100_on_its_connection_to_end() {
    let (node, mut watches) = (capped_agent(), Vec::new());
    let mut client = connect(&node).await;
    for _ in 0..100 {
        watches.push(client.watch_status(WatchStatusRequest {}).await.unwrap());
    }
    is_answered_only_after(client, || drop(watches.pop())).await;
}
