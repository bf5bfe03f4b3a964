//! `run --once`, `check` and `explain` on an offline root.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{assert_contains, assert_lacks, json_exiting, plimsoll, read, text, write};

const KUBELET_CONFIG: &str = "var/lib/kubelet/config.yaml";

/// `plimsoll WORDS --root ROOT`.
fn on(root: impl AsRef<Path>, words: &str) -> Command {
    let mut command = plimsoll();
    command
        .args(words.split(' '))
        .arg("--root")
        .arg(root.as_ref());
    command
}

/// The inode and the change time of everything under a directory.
fn stamps(directory: &Path) -> BTreeMap<PathBuf, (u64, i64, i64)> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let metadata = path.symlink_metadata().unwrap();
        if metadata.is_dir() {
            found.extend(stamps(&path));
        }

        let stamp = (metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        found.insert(path, stamp);
    }
    found
}

#[test]
fn an_empty_root_gets_a_whole_node_and_a_second_pass_touches_nothing() {
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path().join("node");

    let planned = json_exiting(0, &mut on(&root, "run --once --dry-run"));
    assert!(!root.exists());

    let first = json_exiting(0, &mut on(&root, "run --once"));
    assert_eq!(first["failed"], 0);
    assert_eq!(first["changed"], planned["changed"]);

    let [capacity, allocatable] = ["capacity", "allocatable"]
        .map(|figures| first["capacity"][figures]["memory_bytes"].as_u64().unwrap());
    assert!(
        allocatable < capacity - (255 << 20),
        "the reservations count"
    );

    for (file, expected) in [
        (KUBELET_CONFIG, "cgroupDriver: systemd"),
        ("etc/containerd/config.toml", "SystemdCgroup = true"),
        ("etc/modules-load.d/plimsoll.conf", "br_netfilter\n"),
        (
            "etc/sysctl.d/99-zz-plimsoll.conf",
            "net.ipv4.ip_forward = 1\n",
        ),
    ] {
        assert_contains(read(root.join(file)), expected);
    }
    let enabled = root.join("etc/systemd/system/multi-user.target.wants/kubelet.service");
    assert!(enabled.is_symlink());

    let mut check = on(
        &root,
        "check --kubelet-version=1.34 --containerd-version=1.7",
    );
    assert_eq!(json_exiting(0, &mut check), json!({"findings": []}));

    let before = stamps(&root);
    let second = json_exiting(0, &mut on(&root, "run --once"));
    assert_eq!(second["changed"], 0);
    assert_eq!(stamps(&root), before);
}

#[test]
fn the_bootstrap_token_reaches_one_private_file_and_no_output() {
    const TOKEN: &str = "abcdef.0123456789abcdef";
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path();
    let authority = rcgen::generate_simple_self_signed(["cluster".to_owned()]).unwrap();
    let config = format!(
        "[kubelet.join]\n\
         api_server = '192.0.2.1:6443'\n\
         ca_file = '/etc/ca.pem'\n\
         bootstrap_token = '{TOKEN}'\n\
         cluster_dns = '10.96.0.10'\n"
    );
    write(root.join("etc/ca.pem"), authority.cert.pem());
    write(root.join("etc/plimsoll/plimsoll.toml"), config);

    for words in ["run --once --dry-run", "run --once"] {
        assert_lacks(json_exiting(0, &mut on(root, words)), TOKEN);
    }

    let kubeconfig = root.join("etc/kubernetes/bootstrap-kubelet.conf");
    assert_contains(read(&kubeconfig), TOKEN);
    assert_eq!(fs::metadata(kubeconfig).unwrap().mode() & 0o777, 0o600);
    assert_contains(read(root.join(KUBELET_CONFIG)), "mode: Webhook");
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
        let root = temp.path().join("node");
        let file = temp.path().join("plimsoll.toml");
        write(&file, config);

        let document = json_exiting(1, on(&root, "run --once").arg("--config").arg(file));

        assert_contains(text(&document["error"]["message"]), expected);
        assert!(!root.exists());
    }
}

/// Its kubelet has `maxPods` in its file, and again in a flag from an environment file.
fn root_with_layered_kubelet() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let unit = format!(
        "[Service]\n\
         EnvironmentFile=/etc/default/kubelet\n\
         ExecStart=/usr/bin/kubelet --config=/{KUBELET_CONFIG} $ARGS\n"
    );
    let environment = "PASSWORD=hunter2\nARGS=--max-pods=20 --network-plugin=cni\n";
    let config = "apiVersion: kubelet.config.k8s.io/v1beta1\n\
                  kind: KubeletConfiguration\n\
                  maxPods: 30\n";

    write(root.path().join("lib/systemd/system/kubelet.service"), unit);
    write(root.path().join("etc/default/kubelet"), environment);
    write(root.path().join(KUBELET_CONFIG), config);
    root
}

fn explain(root: &TempDir, key: &str) -> Value {
    crate::support::json(&mut on(root, &format!("explain {key}"))).1
}

#[test]
fn check_exits_2_for_a_flag_that_this_version_has_removed() {
    let root = root_with_layered_kubelet();

    let checked = json_exiting(2, &mut on(&root, "check --kubelet-version v1.24.2"));
    let finding = &checked["findings"][0];
    assert_eq!(finding["code"], "RemovedFlag");
    assert_eq!(finding["file"], "/etc/default/kubelet");
    assert_eq!(finding["line"], 2);

    json_exiting(0, &mut on(&root, "check --kubelet-version 1.23"));
}

#[test]
fn explain_shows_which_layer_wins() {
    let root = root_with_layered_kubelet();

    let sources = &explain(&root, "maxPods")["sources"];
    assert_eq!(sources[0]["value"], 30);
    assert_eq!(sources[0]["overridden_by"]["flag"], "max-pods");
    assert_eq!(sources[1]["value"], 20);

    let report = json_exiting(0, &mut on(&root, "capacity"));
    assert_eq!(report["capacity"]["pods"], 20);

    assert_eq!(explain(&root, "PASSWORD")["sources"], json!([]));
}

#[test]
fn explain_gives_no_default_where_a_file_could_not_be_read() {
    let root = root_with_layered_kubelet();
    assert_eq!(explain(&root, "failSwapOn")["default"], true);

    let with_a_tab = "authentication:\n\twebhook: {}\nfailSwapOn: false\n";
    write(root.path().join(KUBELET_CONFIG), with_a_tab);

    let explained = explain(&root, "failSwapOn");
    assert_eq!(explained["default"], Value::Null);
    assert_eq!(explained["unread"][0]["line"], 2);
}
