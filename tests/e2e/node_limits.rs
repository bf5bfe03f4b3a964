//! The limits in `docs/limits.md` on a node's files, on bundles and on the agent's peers, each
//! under `capped`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use plimsoll_core::node::Prober;
use plimsoll_proto::agent::agent_client::AgentClient;
use plimsoll_proto::agent::{GetStatusRequest, WatchStatusRequest};
use plimsoll_remote::runtime::LocalProber;
use plimsoll_remote::server::grpc::Channel;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;
use tokio::time::timeout;

use crate::fakes::http::{Response, Server};
use crate::running::Node;
use crate::support::{assert_contains, json, kubeconfig_for, plimsoll, write, write_huge};
use crate::ulimit::capped;

#[track_caller]
fn assert_refused(command: &Command, limit: &str) {
    let (exit, document) = json(&mut capped(command));
    assert_ne!(exit, 0, "{limit}: {document}");
    assert_contains(document, limit);
}

fn server_without_end() -> Server {
    Server::start(|_| Response::new(200, vec![b' '; 1 << 16]).endless())
}

#[test]
fn imports_without_end() {
    let node = Node::new("");
    let directory = node.path("/etc/containerd");
    write(directory.join("config.toml"), "imports = ['more/*']");
    for n in 0..1000 {
        write(directory.join(format!("more/{n}")), "");
    }

    assert_refused(&node.command(&["check"]), "the limit is 1000 files");
}

#[test]
fn each_file_of_a_node_has_the_same_limit() {
    for path in [
        "/etc/plimsoll/plimsoll.toml",
        "/etc/docker/daemon.json",
        "/var/lib/kubelet/config.yaml",
    ] {
        let node = Node::new("");
        write_huge(node.path(path));

        assert_refused(&node.command(&["check"]), "limit of 16 MiB");
    }
}

#[test]
fn a_bundle_that_is_too_large() {
    let site = tempfile::tempdir().unwrap();
    let large = site.path().join("salt/large");
    write(site.path().join("salt/top.sls"), "");
    let mut bundle = plimsoll();
    bundle.current_dir(&site).args(["bundle", ".", "out"]);

    write_huge(&large);
    assert_refused(&bundle, "10000 entries and 64 MiB");

    // The pattern is longer than gzip's window, so nothing can be saved.
    let mut noise = vec![0; 1 << 20];
    SystemRandom::new().fill(&mut noise).unwrap();
    write(&large, noise.repeat(17));
    assert_refused(&bundle, "limit of 16 MiB");

    write(&large, "");
    for n in 0..10_000 {
        write(site.path().join(format!("salt/{n}")), "");
    }
    assert_refused(&bundle, "10000 entries and 64 MiB");

    assert!(!site.path().join("out").exists());
}

#[test]
fn metadata_without_end() {
    let node = Node::new("");
    let heat = server_without_end();
    let settings = format!("[request]\nmetadata_url = {}", heat.url());
    write(node.path("/etc/os-collect-config.conf"), settings);

    assert_refused(&node.command(&["run", "--once"]), "limit of 8388608 bytes");
}

#[test]
fn a_list_of_nodes_without_end() {
    let page = AtomicUsize::new(0);
    let server = Server::start(move |_| {
        let next = page.fetch_add(1, Ordering::Relaxed).to_string();
        Response::json(200, json!({"items": [], "metadata": {"continue": next}}))
    });
    let home = tempfile::tempdir().unwrap();
    let kubeconfig = home.path().join("kubeconfig");
    write(&kubeconfig, kubeconfig_for(&server.url()));

    let mut status = plimsoll();
    status
        .args(["fleet", "status", "--kubeconfig"])
        .arg(kubeconfig);
    assert_refused(&status, "limit of 400 pages");
}

#[test]
fn a_health_reply_without_end() {
    let kubelet = server_without_end();
    let address = kubelet.url().trim_start_matches("http://").parse().unwrap();

    let failure = LocalProber.kubelet(address).unwrap_err();

    assert_contains(failure.message, "limit of 4 MiB");
}

fn capped_agent(config: &str) -> Node {
    let mut node = Node::new(config);
    node.start_as(&mut capped(&node.command(&["run"])));
    node.settled();

    // The socket's own path is too long to connect to.
    let socket = node.path("/var/lib/plimsoll/agent.sock");
    symlink(socket, node.beside("socket")).unwrap();
    node
}

#[test]
fn idle_connections_keep_no_scraper_out_for_long() {
    let free_port = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = free_port.local_addr().unwrap();
    drop(free_port);
    let _agent = capped_agent(&format!("agent.metrics_listen = '{address}'"));
    let mut idle: Vec<_> = (0..16)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();

    let mut scraper = TcpStream::connect(address).unwrap();
    let request = b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n";
    scraper.write_all(request).unwrap();
    let page = std::io::read_to_string(scraper).unwrap();
    assert_contains(page, "plimsoll_agent_condition");

    // The scraper had to wait until the first idle one was sent away.
    idle[0].set_nonblocking(true).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
}

async fn connect(node: &Node) -> AgentClient<Channel> {
    AgentClient::new(Channel::unix(&node.beside("socket")).await.unwrap())
}

async fn assert_answered_only_after(mut client: AgentClient<Channel>, release: impl FnOnce()) {
    let mut call = std::pin::pin!(client.get_status(GetStatusRequest {}));
    let too_early = timeout(Duration::from_millis(500), &mut call).await;
    assert!(too_early.is_err());

    release();
    let answer = timeout(Duration::from_secs(60), call).await.unwrap();
    answer.unwrap();
}

#[tokio::test]
async fn a_connection_to_the_agent_waits_for_one_of_64_to_end() {
    let node = capped_agent("");
    let mut clients = Vec::new();
    for _ in 0..64 {
        let mut client = connect(&node).await;
        client.get_status(GetStatusRequest {}).await.unwrap();
        clients.push(client);
    }

    assert_answered_only_after(connect(&node).await, || drop(clients.pop())).await;
}

#[tokio::test]
async fn a_call_waits_for_one_of_100_on_its_connection_to_end() {
    let node = capped_agent("");
    let mut client = connect(&node).await;
    let mut watches = Vec::new();
    for _ in 0..100 {
        watches.push(client.watch_status(WatchStatusRequest {}).await.unwrap());
    }

    assert_answered_only_after(client, || drop(watches.pop())).await;
}
