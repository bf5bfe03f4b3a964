//! The limits in `docs/limits.md` on a node's files, on bundles and on the agent's peers, each under `capped`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;

use crate::caps::capped;
use crate::fakes::http::{Response, Server};
use crate::running::Node;
use crate::support::{json, plimsoll, write};

#[track_caller]
fn refused(command: &Command, limit: &str) {
    let (exit, document) = json(&mut capped(command));
    assert!(exit != 0 && document.to_string().contains(limit), "{limit}: {exit} {document}");
}

#[test]
fn imports_without_end() {
    let node = Node::new("");
    write(node.path("/etc/containerd/config.toml"), "imports = ['more/*']");
    (0..1000).for_each(|n| write(node.path(format!("/etc/containerd/more/{n}")), ""));
    refused(&node.command(&["check"]), "the limit is 1000 files");
}

#[test]
fn each_file_of_a_node_has_the_same_limit() {
    for path in ["/etc/plimsoll/plimsoll.toml", "/etc/docker/daemon.json", "/var/lib/kubelet/config.yaml"] {
        let node = Node::new("");
        write(node.path(path), "");
        File::create(node.path(path)).unwrap().set_len(1 << 32).unwrap();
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
    let (node, heat) = (Node::new(""), Server::start(|_| Response::new(200, vec![b' '; 1 << 16]).endless()));
    write(node.path("/etc/os-collect-config.conf"), format!("[request]\nmetadata_url = {}", heat.url()));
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
    write(node.beside("kubeconfig"), json!({"clusters": [cluster], "contexts": [{"context": {}}]}).to_string());
    refused(plimsoll().args(["fleet", "status", "--kubeconfig"]).arg(node.beside("kubeconfig")), "limit of 400 pages");
}

#[test]
fn idle_connections_keep_no_scraper_out_for_long() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut node = Node::new(&format!("agent.metrics_listen = '{address}'"));
    node.start_as(&mut capped(&node.command(&["run"])));
    node.settled();
    let mut idle: Vec<_> = (0..16).map(|_| TcpStream::connect(address).unwrap()).collect();
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    // The scraper had to wait until the first idle one was sent away.
    idle[0].set_nonblocking(true).unwrap();
    assert!(page.contains("plimsoll_agent_condition") && idle[0].read(&mut [0]).is_ok_and(|length| length == 0));
}
