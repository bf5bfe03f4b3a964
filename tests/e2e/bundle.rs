use std::fs;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use nix::sys::signal::Signal;
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::agent::KUBELET_CONFIG;
use crate::fakes::heat::Heat;
use crate::fakes::http::{Response, Server};
use crate::running::Node;
use crate::support::{json, plimsoll, write};

/// Signs as `minisign -l` does. The lab tests use minisign itself.
struct Signer(Ed25519KeyPair, [u8; 8]);

#[derive(Clone)]
struct Signed {
    packed: Vec<u8>,
    signature: String,
}

impl Signer {
    fn new(seed: u8) -> Self {
        Self(
            Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap(),
            [seed; 8],
        )
    }

    fn trusted(&self) -> String {
        let key = BASE64.encode([b"Ed", &self.1[..], self.0.public_key().as_ref()].concat());
        format!("manage = true\n[bundle]\npublic_keys = [\"{key}\"]\n")
    }

    fn bundle(&self, serial: u32, files: &[(&str, &str)]) -> Signed {
        let temp = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| write(temp.path().join(name), text));
        let mut command = plimsoll();
        assert_eq!(
            json(command.current_dir(&temp).args([
                "bundle",
                ".",
                "out",
                "--serial",
                &serial.to_string()
            ]))
            .0,
            0
        );
        let packed = fs::read(temp.path().join("out")).unwrap();
        let signature = self.0.sign(&packed);
        let first = BASE64.encode([b"Ed", &self.1[..], signature.as_ref()].concat());
        let second = BASE64.encode(self.0.sign(&[signature.as_ref(), b"test"].concat()));
        Signed {
            packed,
            signature: format!("untrusted comment: -\n{first}\ntrusted comment: test\n{second}\n"),
        }
    }

    fn pods(&self, serial: u32) -> Signed {
        self.bundle(
            serial,
            &[(
                "profile.toml",
                &format!("kubelet.config.maxPods = {serial}"),
            )],
        )
    }
}

/// Answers 503 while it holds nothing.
struct Shelf(Arc<Mutex<Option<Signed>>>, Server);

impl Shelf {
    fn new() -> Self {
        let held: Arc<Mutex<Option<Signed>>> = Arc::default();
        let shared = held.clone();
        let server =
            Server::start(
                move |request| match (shared.lock().unwrap().clone(), &*request.path) {
                    (None, _) => Response::new(503, ""),
                    (Some(signed), "/b") => Response::new(200, signed.packed),
                    (Some(signed), "/b.minisig") if !signed.signature.is_empty() => {
                        Response::new(200, signed.signature)
                    }
                    _ => Response::new(404, ""),
                },
            );
        Self(held, server)
    }

    fn node(&self, signer: &Signer) -> Node {
        Node::new(&format!("{}url = \"{}/b\"", signer.trusted(), self.1.url()))
    }

    fn offer(&self, node: &Node, signed: Option<Signed>) {
        *self.0.lock().unwrap() = signed;
        node.signal(Signal::SIGHUP);
    }
}

fn reaches_pods(node: &Node, count: u32) {
    let wanted = format!("maxPods: {count}\n");
    node.eventually(|| {
        fs::read_to_string(node.path(KUBELET_CONFIG))
            .ok()?
            .contains(&wanted)
            .then_some(())
    });
}

#[test]
fn unsigned_altered_foreign_replayed_and_broken_bundles_are_refused() {
    let (signer, shelf) = (Signer::new(1), Shelf::new());
    let mut node = shelf.node(&signer);
    *shelf.0.lock().unwrap() = Some(signer.pods(50));
    node.start();
    node.settled();
    for (bad, reason) in [
        (
            Signed {
                signature: String::new(),
                ..signer.pods(60)
            },
            "BundleUnsigned",
        ),
        (
            Signed {
                packed: signer.pods(61).packed,
                ..signer.pods(60)
            },
            "BundleSignatureInvalid",
        ),
        (signer.pods(49), "BundleReplayed"),
        (Signer::new(2).pods(60), "BundleSignatureInvalid"),
        (signer.bundle(50, &[("profile.toml", "")]), "BundleReplayed"),
    ] {
        shelf.offer(&node, Some(bad));
        node.reaches("Failing", reason);
        assert_eq!(
            fs::read_dir(node.path("/var/lib/plimsoll/bundles"))
                .unwrap()
                .count(),
            1
        );
    }
    shelf.offer(
        &node,
        Some(signer.bundle(51, &[("salt/top.sls", "base: {'*': [missing]}")])),
    );
    assert!(
        node.reaches("Failing", "InvalidTree")
            .contains("cannot use bundle 51")
    );
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    reaches_pods(&node, 50);
    shelf.offer(&node, Some(signer.pods(52)));
    node.settled();
    reaches_pods(&node, 52);
}

#[test]
fn the_node_waits_for_its_first_bundle_and_keeps_it_while_the_server_is_down() {
    let (signer, shelf) = (Signer::new(1), Shelf::new());
    let mut node = shelf.node(&signer);
    node.start();
    node.eventually(|| {
        node.status()
            .1
            .to_string()
            .contains("HTTP 503")
            .then_some(())
    });
    assert!(!node.path(KUBELET_CONFIG).exists());
    *shelf.0.lock().unwrap() = Some(signer.pods(50));
    reaches_pods(&node, 50);
    node.end(Signal::SIGKILL);
    *shelf.0.lock().unwrap() = None;
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    node.start();
    reaches_pods(&node, 50);
    node.eventually(|| {
        node.status()
            .1
            .to_string()
            .contains("Waiting on the bundle server")
            .then_some(())
    });
}

#[test]
fn under_a_controller_only_the_first_bundle_needs_no_grant() {
    let (signer, shelf) = (Signer::new(1), Shelf::new());
    let mut node = Node::new(&format!(
        "rollout = \"controller\"\n{}url = \"{}/b\"",
        signer.trusted(),
        shelf.1.url()
    ));
    *shelf.0.lock().unwrap() = Some(signer.pods(50));
    node.start();
    node.settled();
    shelf.offer(&node, Some(signer.pods(51)));
    node.eventually(|| {
        node.status()
            .1
            .to_string()
            .contains("Waiting on the rollout; bundle-51")
            .then_some(())
    });
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    reaches_pods(&node, 50);
}

#[test]
fn heat_delivers_a_profile_a_tree_and_pillar() {
    let signer = Signer::new(1);
    let mut node = Node::new(&signer.trusted());
    let heat = Heat::start(&node.root());
    let signed = signer.bundle(
        1,
        &[
            ("profile.toml", "kubelet.config.maxPods = 50"),
            ("salt/top.sls", "base: {'*': [motd]}"),
            (
                "salt/motd.sls",
                "/etc/motd: {file.managed: [contents: {{ pillar.motd }}]}",
            ),
            ("pillar/top.sls", "base: {'*': [motd]}"),
            ("pillar/motd.sls", "motd: hello"),
        ],
    );
    let encoded = BASE64.encode(&signed.packed);
    heat.deploy("1", "plimsoll", "CREATE", "join", &[("bundle", &encoded)]);
    node.start();
    assert!(
        node.eventually(|| heat.signals().pop()).1["why"]
            .as_str()
            .unwrap()
            .starts_with("BundleUnsigned")
    );
    heat.deploy(
        "2",
        "plimsoll",
        "UPDATE",
        "join",
        &[
            ("bundle", &encoded),
            ("bundle_signature", &signed.signature),
        ],
    );
    assert_eq!(
        node.eventually(|| heat.signals().get(1).cloned()).1["deploy_status_code"],
        0
    );
    reaches_pods(&node, 50);
    assert_eq!(
        fs::read_to_string(node.path("/etc/motd")).unwrap(),
        "hello\n"
    );
}

#[test]
fn a_directory_needs_no_signature_and_cannot_widen_its_own_rights() {
    let node = Node::new("");
    node.configure(&format!("bundle.directory = {:?}", node.beside("bundle")));
    let once = || json(&mut node.command(&["run", "--once"]));
    assert_eq!(once().1["error"]["reason"], "BundleMissing");
    write(node.beside("bundle/profile.toml"), "manage = true");
    assert_eq!(once().1["error"]["reason"], "InvalidConfig");
    write(
        node.beside("bundle/profile.toml"),
        "kubelet.config.maxPods = 50",
    );
    assert_eq!(once().1["capacity"]["capacity"]["pods"], 50);
}

#[test]
fn a_node_that_has_never_had_a_clean_pass_still_waits_for_its_grant() {
    let signer = Signer::new(1);
    let shelf = Shelf::new();
    let mut node = Node::new(&format!(
        "rollout = \"controller\"\n{}url = \"{}/b\"",
        signer.trusted(),
        shelf.1.url()
    ));
    let failing = [
        ("profile.toml", "kubelet.config.maxPods = 50"),
        ("salt/top.sls", "base: {'*': [it]}"),
        ("salt/it.sls", "always: test.fail_without_changes"),
    ];
    *shelf.0.lock().unwrap() = Some(signer.bundle(50, &failing));
    node.start();
    node.reaches("Failing", "TestFailed");

    shelf.offer(&node, Some(signer.pods(51)));

    node.eventually(|| {
        node.status()
            .1
            .to_string()
            .contains("Waiting on the rollout; bundle-51")
            .then_some(())
    });
    fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
    reaches_pods(&node, 50);
}

#[test]
fn a_pause_holds_a_new_bundle_s_trial_and_its_use() {
    let signer = Signer::new(1);
    let shelf = Shelf::new();
    let mut node = shelf.node(&signer);
    *shelf.0.lock().unwrap() = Some(signer.pods(50));
    node.start();
    node.settled();
    assert_eq!(json(&mut node.command(&["pause", "--for", "30m"])).0, 0);

    // A trial would find that this one does not compile, and say so.
    let broken = signer.bundle(51, &[("salt/top.sls", "base: {'*': [missing]}")]);
    for (serial, bundle) in [("51", broken), ("52", signer.pods(52))] {
        shelf.offer(&node, Some(bundle));
        node.eventually(|| {
            node.path("/var/lib/plimsoll/bundles")
                .join(serial)
                .exists()
                .then_some(())
        });

        // It returns once the agent has read its records again, and has nothing running.
        assert_eq!(
            json(&mut node.command(&["pause", "--for", &format!("{serial}m")])).0,
            0
        );
        assert_eq!(node.settled()["conditions"][1]["reason"], "Paused");
    }
    let by_hand = json(&mut node.command(&["run", "--once", "--dry-run"])).1;
    assert_eq!(by_hand["capacity"]["capacity"]["pods"], 50);
    assert!(
        by_hand["states"]
            .as_object()
            .unwrap()
            .values()
            .all(|state| state["result"] == true)
    );

    assert_eq!(json(&mut node.command(&["resume"])).0, 0);
    reaches_pods(&node, 52);
}

#[test]
fn apply_takes_both_the_profile_and_the_tree_of_a_bundle() {
    let node = Node::new("");
    node.configure(&format!("bundle.directory = {:?}", node.beside("bundle")));
    write(
        node.beside("bundle/profile.toml"),
        "kubelet.config.maxPods = 50",
    );
    write(node.beside("bundle/salt/top.sls"), "base: {'*': [motd]}");
    write(
        node.beside("bundle/salt/motd.sls"),
        "/etc/motd: {file.managed: [contents: hello]}",
    );

    assert_eq!(json(&mut node.command(&["apply", "motd"])).0, 0);
    assert!(node.path("/etc/motd").exists() && !node.path(KUBELET_CONFIG).exists());

    assert_eq!(json(&mut node.command(&["apply", "--drained"])).0, 0);
    reaches_pods(&node, 50);
    assert_eq!(json(&mut node.command(&["run", "--once"])).1["changed"], 0);
}
