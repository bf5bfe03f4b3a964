//! `run --once` and `check` on an offline root.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{json, plimsoll, write};

const CONFIG: &str = "var/lib/kubelet/config.yaml";

fn once(root: &Path, more: &[&str]) -> (i32, Value) {
    json(
        plimsoll()
            .args(["run", "--once", "--root"])
            .arg(root)
            .args(more),
    )
}

fn text(root: &Path, path: &str) -> String {
    fs::read_to_string(root.join(path)).unwrap()
}

/// The inode and the change time of everything under a directory.
fn stamps(directory: &Path) -> BTreeMap<PathBuf, (u64, i64, i64)> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let stamp = entry.metadata().unwrap();
        found.insert(
            entry.path(),
            (stamp.ino(), stamp.ctime(), stamp.ctime_nsec()),
        );
        if stamp.is_dir() {
            found.extend(stamps(&entry.path()));
        }
    }
    found
}

#[test]
fn an_empty_root_gets_a_whole_node_and_a_second_pass_touches_nothing() {
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path().join("node");
    let (exit, planned) = once(&root, &["--dry-run"]);
    assert_eq!((exit, root.exists()), (0, false));

    let (exit, first) = once(&root, &[]);
    assert_eq!(
        (exit, &first["failed"], &first["changed"]),
        (0, &0.into(), &planned["changed"]),
        "{first}"
    );
    let memory = |part: &str| first["capacity"][part]["memory_bytes"].as_u64().unwrap();
    assert!(
        memory("allocatable") < memory("capacity") - (255 << 20),
        "the reservations count"
    );
    assert!(text(&root, CONFIG).contains("cgroupDriver: systemd"));
    assert!(text(&root, "etc/containerd/config.toml").contains("SystemdCgroup = true"));
    assert!(text(&root, "etc/modules-load.d/plimsoll.conf").contains("br_netfilter\n"));
    assert!(text(&root, "etc/sysctl.d/99-zz-plimsoll.conf").contains("net.ipv4.ip_forward = 1\n"));
    assert!(
        root.join("etc/systemd/system/multi-user.target.wants/kubelet.service")
            .is_symlink()
    );
    assert_eq!(
        json(
            plimsoll()
                .args([
                    "check",
                    "--kubelet-version=1.34",
                    "--containerd-version=1.7",
                    "--root"
                ])
                .arg(&root)
        ),
        (0, serde_json::json!({"findings": []}))
    );

    let before = stamps(&root);
    assert_eq!(once(&root, &[]).1["changed"], 0);
    assert_eq!(stamps(&root), before);
}

#[test]
fn the_bootstrap_token_reaches_one_private_file_and_no_output() {
    const TOKEN: &str = "abcdef.0123456789abcdef";
    let root = tempfile::tempdir().unwrap();
    let authority = rcgen::generate_simple_self_signed(["cluster".to_owned()])
        .unwrap()
        .cert
        .pem();
    write(root.path().join("etc/ca.pem"), authority);
    let join = format!(
        "[kubelet.join]\napi_server = '192.0.2.1:6443'\nca_file = '/etc/ca.pem'\nbootstrap_token = '{TOKEN}'\ncluster_dns = '10.96.0.10'\n"
    );
    write(root.path().join("etc/plimsoll/plimsoll.toml"), join);
    for flags in [&["--dry-run"][..], &[]] {
        let (exit, document) = once(root.path(), flags);
        assert!(
            exit == 0 && !document.to_string().contains(TOKEN),
            "{document}"
        );
    }
    let kubeconfig = "etc/kubernetes/bootstrap-kubelet.conf";
    assert!(text(root.path(), kubeconfig).contains(TOKEN));
    assert_eq!(
        fs::metadata(root.path().join(kubeconfig)).unwrap().mode() & 0o777,
        0o600
    );
    assert!(text(root.path(), CONFIG).contains("mode: Webhook"));
}

#[test]
fn bad_input_names_its_line_and_changes_nothing() {
    for (config, expected) in [
        (
            "manage = true\n[kubelet]\nmax_pods = 3\n",
            "plimsoll.toml:3: unknown field `max_pods`",
        ),
        (
            "[kernel]\nmodules = ['-r x']\n",
            "plimsoll.toml:2: \"-r x\" is not a kernel module name",
        ),
        (
            "[kubelet.flags]\nv = \"1\\nExecStartPre=x\"\n",
            "plimsoll.toml:2: a value must be one line",
        ),
        (
            "[kubelet.join]\nbootstrap_token = 'abc'\n",
            "`api_server`, in [kubelet.join]",
        ),
    ] {
        let temp = tempfile::tempdir().unwrap();
        let (file, root) = (temp.path().join("plimsoll.toml"), temp.path().join("node"));
        write(&file, config);
        let (exit, document) = once(&root, &["--config", file.to_str().unwrap()]);
        assert!(
            document["error"]["message"]
                .as_str()
                .unwrap()
                .contains(expected),
            "{document}"
        );
        assert_eq!((exit, root.exists()), (1, false));
    }
}

#[test]
fn check_exits_2_and_explain_shows_which_layer_wins() {
    let root = tempfile::tempdir().unwrap();
    write(
        root.path().join("lib/systemd/system/kubelet.service"),
        format!(
            "[Service]\nEnvironmentFile=/etc/default/kubelet\nExecStart=/usr/bin/kubelet --config=/{CONFIG} $ARGS\n"
        ),
    );
    write(
        root.path().join("etc/default/kubelet"),
        "PASSWORD=hunter2\nARGS=--max-pods=20 --network-plugin=cni\n",
    );
    write(
        root.path().join(CONFIG),
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 30\n",
    );
    let ask = |words: &[&str]| json(plimsoll().args(words).arg("--root").arg(root.path()));

    let (exit, checked) = ask(&["check", "--kubelet-version", "v1.24.2"]);
    let first = &checked["findings"][0];
    assert_eq!(
        (exit, &first["code"], &first["file"], &first["line"]),
        (
            2,
            &"RemovedFlag".into(),
            &"/etc/default/kubelet".into(),
            &2.into()
        )
    );
    assert_eq!(ask(&["check", "--kubelet-version", "1.23"]).0, 0);

    let sources = ask(&["explain", "maxPods"]).1["sources"].take();
    assert_eq!(
        (
            &sources[0]["value"],
            &sources[0]["overridden_by"]["flag"],
            &sources[1]["value"]
        ),
        (&30.into(), &"max-pods".into(), &20.into())
    );
    assert_eq!(
        ask(&["explain", "PASSWORD"]).1["sources"],
        serde_json::json!([])
    );
    assert_eq!(ask(&["capacity"]).1["capacity"]["pods"], 20);

    assert_eq!(ask(&["explain", "failSwapOn"]).1["default"], true);
    write(
        root.path().join(CONFIG),
        "authentication:\n\twebhook: {}\nfailSwapOn: false\n",
    );
    let explained = ask(&["explain", "failSwapOn"]).1;
    assert_eq!(
        (&explained["default"], &explained["unread"][0]["line"]),
        (&().into(), &2.into())
    );
}
