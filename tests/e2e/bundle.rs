//! Bundles, from a server, from Heat and from a directory: which a node takes, and when.
//!
//! Most bundles here set `maxPods` to their own serial, so the kubelet's config shows which one
//! is in use.

use std::fs;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use nix::sys::signal::Signal;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::Value;

use crate::fakes::heat::Heat;
use crate::fakes::http::{Request, Response, Server};
use crate::running::{Node, PROGRESSING};
use crate::support::{
    assert_contains, assert_starts_with, count_entries, json, json_exiting, plimsoll, read,
    read_json, shell, text, write,
};

/// Where a node keeps the bundles that it has accepted, each under its serial.
const BUNDLES: &str = "/var/lib/plimsoll/bundles";

/// The files of a tree that does not compile.
const BROKEN_TREE: &[(&str, &str)] = &[("salt/top.sls", "base: {'*': [missing]}")];

#[derive(Clone)]
struct SignedBundle {
    packed: Vec<u8>,
    /// The text of the `.minisig` file. Empty if there is none.
    signature: String,
}

/// Signs as `minisign -l` does. The lab tests use minisign itself.
struct Signer {
    key_pair: Ed25519KeyPair,
    key_id: [u8; 8],
}

impl Signer {
    /// The same seed gives the same key.
    fn new(seed: u8) -> Self {
        Self {
            key_pair: Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap(),
            key_id: [seed; 8],
        }
    }

    /// The config of a managed node that trusts this key. It ends inside `[bundle]`.
    fn trusting_config(&self) -> String {
        let key = self.encode(self.key_pair.public_key().as_ref());
        format!("manage = true\n[bundle]\npublic_keys = [\"{key}\"]\n")
    }

    /// A public key or a signature, after the algorithm's name and the key's ID.
    fn encode(&self, bytes: &[u8]) -> String {
        BASE64.encode([b"Ed", &self.key_id[..], bytes].concat())
    }

    /// The text of a `.minisig` file.
    fn sign(&self, packed: &[u8]) -> String {
        let signature = self.key_pair.sign(packed);
        let with_comment = [signature.as_ref(), b"test"].concat();

        let of_bundle = self.encode(signature.as_ref());
        let of_comment = BASE64.encode(self.key_pair.sign(&with_comment));
        format!("untrusted comment: -\n{of_bundle}\ntrusted comment: test\n{of_comment}\n")
    }

    fn bundle(&self, serial: u32, files: &[(&str, &str)]) -> SignedBundle {
        let packed = pack(serial, files);
        let signature = self.sign(&packed);
        SignedBundle { packed, signature }
    }

    /// A bundle that sets `maxPods` to its own serial.
    fn pods(&self, serial: u32) -> SignedBundle {
        let profile = format!("kubelet.config.maxPods = {serial}");
        self.bundle(serial, &[("profile.toml", &profile)])
    }
}

/// What `plimsoll bundle` makes of these files, given by name and contents.
fn pack(serial: u32, files: &[(&str, &str)]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        write(directory.path().join(name), contents);
    }

    let mut command = plimsoll();
    command.current_dir(&directory);
    command.args(["bundle", ".", "out", "--serial", &serial.to_string()]);
    json_exiting(0, &mut command);

    fs::read(directory.path().join("out")).unwrap()
}

/// Serves one bundle at `/b`. Answers 503 while it holds none, as it does at first.
struct BundleServer {
    held: Arc<Mutex<Option<SignedBundle>>>,
    server: Server,
}

impl BundleServer {
    fn start() -> Self {
        let held = Arc::new(Mutex::new(None));
        let shared = held.clone();
        let server = Server::start(move |request| serve(request, shared.lock().unwrap().clone()));
        Self { held, server }
    }

    /// The config of a node that fetches from here, and trusts this signer.
    fn config(&self, signer: &Signer) -> String {
        let url = self.server.url();
        format!("{}url = \"{url}/b\"", signer.trusting_config())
    }

    fn node(&self, signer: &Signer) -> Node {
        Node::new(&self.config(signer))
    }

    /// Like [`Self::node`], for one whose changes a controller must grant. No controller runs.
    fn node_under_controller(&self, signer: &Signer) -> Node {
        let config = self.config(signer);
        Node::new(&format!("rollout = \"controller\"\n{config}"))
    }

    fn publish(&self, bundle: SignedBundle) {
        *self.held.lock().unwrap() = Some(bundle);
    }

    /// Publishes the bundle, and has the node's agent look now.
    fn offer(&self, node: &Node, bundle: SignedBundle) {
        self.publish(bundle);
        node.signal(Signal::SIGHUP);
    }

    fn go_down(&self) {
        *self.held.lock().unwrap() = None;
    }
}

fn serve(request: &Request, held: Option<SignedBundle>) -> Response {
    let Some(bundle) = held else {
        return Response::new(503, "");
    };

    match request.path.as_str() {
        "/b" => Response::new(200, bundle.packed),
        "/b.minisig" if !bundle.signature.is_empty() => Response::new(200, bundle.signature),
        _ => Response::new(404, ""),
    }
}

/// A node that takes its bundle from the directory `bundle` beside it, which is not there yet.
fn node_with_directory() -> Node {
    let node = Node::new("");
    node.configure(&format!("bundle.directory = {:?}", node.beside("bundle")));
    node
}

/// The document of `run --once`, whatever its exit code.
fn run_once(node: &Node) -> Value {
    let (_, document) = json(&mut node.command(&["run", "--once"]));
    document
}

#[track_caller]
fn wait_for_max_pods(node: &Node, count: u32) {
    let line = format!("maxPods: {count}\n");
    node.wait_for_kubelet_config(|found| found.contains(&line));
}

/// Shows which bundle the agent repairs from, by making it write the kubelet's config again.
#[track_caller]
fn assert_repairs_to_max_pods(node: &Node, count: u32) {
    node.remove_kubelet_config();
    wait_for_max_pods(node, count);
}

#[test]
fn unsigned_altered_foreign_replayed_and_broken_bundles_are_refused() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node(&signer);
    server.publish(signer.pods(50));
    node.start();
    node.settled();

    let unsigned = SignedBundle {
        signature: String::new(),
        ..signer.pods(60)
    };
    let altered = SignedBundle {
        packed: signer.pods(61).packed,
        ..signer.pods(60)
    };
    let older = signer.pods(49);
    let foreign = Signer::new(2).pods(60);
    let same_serial = signer.bundle(50, &[("profile.toml", "")]);

    // No reason comes twice in a row, or the wait would be met by the refusal before.
    for (bundle, reason) in [
        (unsigned, "BundleUnsigned"),
        (altered, "BundleSignatureInvalid"),
        (older, "BundleReplayed"),
        (foreign, "BundleSignatureInvalid"),
        (same_serial, "BundleReplayed"),
    ] {
        server.offer(&node, bundle);
        node.reaches("Failing", reason);
        assert_eq!(count_entries(node.path(BUNDLES)), 1);
    }

    server.offer(&node, signer.bundle(51, BROKEN_TREE));
    let message = node.reaches("Failing", "InvalidTree");
    assert_contains(message, "cannot use bundle 51");
    assert_repairs_to_max_pods(&node, 50);

    server.offer(&node, signer.pods(52));
    node.settled();
    wait_for_max_pods(&node, 52);
}

#[test]
fn the_node_waits_for_its_first_bundle_and_keeps_it_while_the_server_is_down() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node(&signer);

    node.start();
    node.wait_for_status_to_say("HTTP 503");
    assert!(!node.has_kubelet_config());

    server.publish(signer.pods(50));
    wait_for_max_pods(&node, 50);

    node.end(Signal::SIGKILL);
    server.go_down();
    node.remove_kubelet_config();
    node.start();

    wait_for_max_pods(&node, 50);
    node.wait_for_status_to_say("Waiting on the bundle server");
}

#[test]
fn under_a_controller_only_the_first_bundle_needs_no_grant() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node_under_controller(&signer);
    server.publish(signer.pods(50));
    node.start();
    node.settled();

    server.offer(&node, signer.pods(51));

    node.wait_for_status_to_say("Waiting on the rollout; bundle-51");
    assert_repairs_to_max_pods(&node, 50);
}

#[test]
fn a_node_that_has_never_had_a_clean_pass_still_waits_for_its_grant() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node_under_controller(&signer);
    let failing = [
        ("profile.toml", "kubelet.config.maxPods = 50"),
        ("salt/top.sls", "base: {'*': [it]}"),
        ("salt/it.sls", "always: test.fail_without_changes"),
    ];
    server.publish(signer.bundle(50, &failing));
    node.start();
    node.reaches("Failing", "TestFailed");

    server.offer(&node, signer.pods(51));

    node.wait_for_status_to_say("Waiting on the rollout; bundle-51");
    assert_repairs_to_max_pods(&node, 50);
}

#[test]
fn a_pause_holds_a_new_bundle_s_trial_and_its_use() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node(&signer);
    server.publish(signer.pods(50));
    node.start();
    node.settled();
    node.succeeds(&["pause", "--for", "30m"]);

    // A trial would find that this one does not compile, and say so.
    let broken = signer.bundle(51, BROKEN_TREE);
    for (serial, bundle) in [("51", broken), ("52", signer.pods(52))] {
        server.offer(&node, bundle);
        node.wait_until(|| node.path(BUNDLES).join(serial).exists());

        // It returns once the agent has read its records again, and has nothing running.
        node.succeeds(&["pause", "--for", &format!("{serial}m")]);
        let status = node.settled();
        assert_eq!(status["conditions"][PROGRESSING]["reason"], "Paused");
    }

    let (_, by_hand) = json(&mut node.command(&["run", "--once", "--dry-run"]));
    assert_eq!(by_hand["capacity"]["capacity"]["pods"], 50);
    for state in by_hand["states"].as_object().unwrap().values() {
        assert_eq!(state["result"], true, "{state}");
    }

    node.succeeds(&["resume"]);
    wait_for_max_pods(&node, 52);
}

#[test]
fn heat_delivers_a_profile_a_tree_and_pillar() {
    let signer = Signer::new(1);
    let mut node = Node::new(&signer.trusting_config());
    let heat = Heat::start(&node.root());

    let motd = "/etc/motd: {file.managed: [contents: {{ pillar.motd }}]}";
    let files = [
        ("profile.toml", "kubelet.config.maxPods = 50"),
        ("salt/top.sls", "base: {'*': [motd]}"),
        ("salt/motd.sls", motd),
        ("pillar/top.sls", "base: {'*': [motd]}"),
        ("pillar/motd.sls", "motd: hello"),
    ];
    let bundle = signer.bundle(1, &files);
    let encoded = BASE64.encode(&bundle.packed);
    let bundle_input = ("bundle", encoded.as_str());
    let signature_input = ("bundle_signature", bundle.signature.as_str());

    heat.deploy("1", "plimsoll", "CREATE", "join", &[bundle_input]);
    node.start();
    let refusal = node.eventually(|| heat.answers().pop());
    assert_starts_with(text(&refusal.body["why"]), "BundleUnsigned");

    let signed_inputs = [bundle_input, signature_input];
    heat.deploy("2", "plimsoll", "UPDATE", "join", &signed_inputs);
    let acceptance = node.eventually(|| heat.answers().get(1).cloned());
    assert_eq!(acceptance.body["deploy_status_code"], 0);

    wait_for_max_pods(&node, 50);
    assert_eq!(read(node.path("/etc/motd")), "hello\n");
}

#[test]
fn a_directory_needs_no_signature_and_cannot_widen_its_own_rights() {
    let node = node_with_directory();
    let profile = node.beside("bundle/profile.toml");
    assert_eq!(run_once(&node)["error"]["reason"], "BundleMissing");

    write(&profile, "manage = true");
    assert_eq!(run_once(&node)["error"]["reason"], "InvalidConfig");

    write(&profile, "kubelet.config.maxPods = 50");
    assert_eq!(run_once(&node)["capacity"]["capacity"]["pods"], 50);
}

#[test]
fn apply_takes_both_the_profile_and_the_tree_of_a_bundle() {
    let node = node_with_directory();
    let bundle = node.beside("bundle");
    let motd = "/etc/motd: {file.managed: [contents: hello]}";
    write(bundle.join("profile.toml"), "kubelet.config.maxPods = 50");
    write(bundle.join("salt/top.sls"), "base: {'*': [motd]}");
    write(bundle.join("salt/motd.sls"), motd);

    node.succeeds(&["apply", "motd"]);
    assert!(node.path("/etc/motd").exists());
    assert!(!node.has_kubelet_config());

    node.succeeds(&["apply", "--drained"]);
    wait_for_max_pods(&node, 50);
    assert_eq!(run_once(&node)["changed"], 0);
}

/// A bundle whose tree copies `salt://w` to `/etc/w`.
fn copying_bundle(signer: &Signer) -> SignedBundle {
    let files = [
        ("salt/top.sls", "base: {'*': [it]}"),
        (
            "salt/it.sls",
            "/etc/w: {file.managed: [source: 'salt://w']}",
        ),
        ("salt/w", "whole"),
    ];
    signer.bundle(7, &files)
}

#[test]
fn a_damaged_bundle_is_never_used_and_is_fetched_again() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node(&signer);
    server.publish(copying_bundle(&signer));
    node.start();
    node.settled();
    node.end(Signal::SIGKILL);

    let unpacked = node.path(BUNDLES).join("7");
    for damage in [
        "truncate -s 2 salt/w",
        "printf whale > salt/w",
        "truncate -s 9 salt/it.sls",
        "rm salt/top.sls",
        "touch profile.toml",
        "rm -r ../7",
    ] {
        shell(&unpacked, damage);
        server.go_down();
        node.start();
        node.reaches("Failing", "BundleDamaged");
        assert_eq!(run_once(&node)["error"]["reason"], "BundleDamaged");
        assert_eq!(read(node.path("/etc/w")), "whole");

        server.offer(&node, copying_bundle(&signer));
        node.reaches("Available", "Converged");
        assert_eq!(read(unpacked.join("salt/w")), "whole");
        assert_eq!(count_entries(node.path(BUNDLES)), 1);
        node.end(Signal::SIGKILL);
    }
}

#[test]
fn a_running_agent_mends_its_bundle_in_order_to_repair_drift() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node(&signer);
    server.publish(copying_bundle(&signer));
    node.start();
    node.settled();

    write(node.path(BUNDLES).join("7/salt/w"), "wh");
    write(node.path("/etc/w"), "drifted");

    node.wait_until(|| read(node.path("/etc/w")) == "whole");
}

#[test]
fn a_bundle_that_an_earlier_release_unpacked_is_checked_once_it_is_offered_again() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node(&signer);
    server.publish(copying_bundle(&signer));
    node.start();
    node.settled();
    node.end(Signal::SIGKILL);

    let path = node.path("/var/lib/plimsoll/bundle.json");
    let recorded = read_json(&path);
    let mut earlier = recorded.clone();
    let active = earlier["record"]["active"].as_object_mut().unwrap();
    active.remove("fingerprint").unwrap();
    write(&path, earlier.to_string());
    assert_eq!(run_once(&node)["failed"], 0);

    let source = node.path(BUNDLES).join("7/salt/w");
    write(&source, "wh");
    node.start();

    node.wait_until(|| fs::read(&source).is_ok_and(|found| found == b"whole"));
    assert_eq!(read_json(&path), recorded);
}

#[test]
fn the_advice_for_a_serial_that_is_too_low_works() {
    let signer = Signer::new(1);
    let server = BundleServer::start();
    let mut node = server.node(&signer);
    let profile = |pods| format!("kubelet.config.maxPods = {pods}");
    server.publish(signer.bundle(4_000_000_000, &[("profile.toml", &profile(50))]));
    node.start();
    node.settled();

    server.offer(&node, signer.pods(60));
    let message = node.reaches("Failing", "BundleReplayed");
    assert_contains(&message, "not above 4000000000");
    assert_contains(&message, "--serial");

    server.offer(
        &node,
        signer.bundle(4_000_000_001, &[("profile.toml", &profile(60))]),
    );
    wait_for_max_pods(&node, 60);
}
