//! Nodes that another program sets up, under `--root`, in the layouts that common installers leave.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::manual::transcript;
use crate::support::{
    assert_contains, assert_lacks, json_exiting, plimsoll, read, stdout, text, write,
};

type Layout = &'static [(&'static str, &'static str)];

const CONFIG: &str = "etc/plimsoll/plimsoll.toml";
const KUBELET_CONFIG: &str = "var/lib/kubelet/config.yaml";
const CONTAINERD_CONFIG: &str = "etc/containerd/config.toml";

const CONTAINERD: Layout = &[
    ("usr/bin/containerd", ""),
    (
        "usr/lib/systemd/system/containerd.service",
        "[Service]\nExecStart=/usr/bin/containerd\n",
    ),
];

/// What the kubelet's and kubeadm's packages install.
const KUBEADM: Layout = &[
    ("usr/bin/kubelet", ""),
    (
        "usr/lib/systemd/system/kubelet.service",
        "[Service]\nExecStart=/usr/bin/kubelet\nRestart=always\n",
    ),
    (
        "usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        r#"[Service]
Environment="ACCESS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $ACCESS --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"#,
    ),
];

/// What `kubeadm join` adds.
const JOINED: Layout = &[
    ("etc/kubernetes/kubelet.conf", "kind: Config\n"),
    (
        "var/lib/kubelet/kubeadm-flags.env",
        "KUBELET_KUBEADM_ARGS=\"--cloud-provider=external --node-ip=192.0.2.7 --node-labels=pool=a\"\n",
    ),
    (
        KUBELET_CONFIG,
        "\
apiVersion: kubelet.config.k8s.io/v1beta1
authentication:
  anonymous:
    enabled: false
  webhook:
    cacheTTL: 0s
    enabled: true
cgroupDriver: systemd
clusterDNS:
- 10.96.0.10
kind: KubeletConfiguration
memorySwap: {}
rotateCertificates: true
syncFrequency: 0s
",
    ),
];

/// Layout 3, with an import in layout 2.
const IMAGE_BUILDER: Layout = &[
    (
        CONTAINERD_CONFIG,
        r#"version = 3
imports = ["/etc/containerd/conf.d/*.toml"]
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "images.example/pause:3.10"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = { SystemdCgroup = true }
"#,
    ),
    (
        "etc/containerd/conf.d/login.toml",
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri".registry.configs."images.example".auth]
username = "worker"
password = "hunter2"
"#,
    ),
];

const DEBIAN: Layout = &[(
    CONTAINERD_CONFIG,
    r#"version = 2

[plugins]
  [plugins."io.containerd.grpc.v1.cri"]
    [plugins."io.containerd.grpc.v1.cri".cni]
      bin_dir = "/usr/lib/cni"
  [plugins."io.containerd.internal.v1.opt"]
    path = "/var/lib/containerd/opt"
"#,
)];

/// Docker's own packages, which switch CRI off.
const DOCKER: Layout = &[
    ("usr/bin/dockerd", ""),
    (
        "usr/lib/systemd/system/docker.service",
        "[Service]\nExecStart=/usr/bin/dockerd -H fd:// --containerd=/run/containerd/containerd.sock\n",
    ),
    (
        "etc/docker/daemon.json",
        r#"{"exec-opts": ["native.cgroupdriver=systemd"], "proxies": {"https-proxy": "http://a:hunter2@proxy.example"}}"#,
    ),
    (CONTAINERD_CONFIG, "disabled_plugins = [\"cri\"]\n"),
];

const CRI_DOCKERD: Layout = &[
    ("usr/bin/cri-dockerd", ""),
    (
        "usr/lib/systemd/system/cri-docker.service",
        "[Service]\nExecStart=/usr/bin/cri-dockerd --container-runtime-endpoint=unix:///run/cri-dockerd.sock\n",
    ),
    (
        "etc/default/kubelet",
        "KUBELET_EXTRA_ARGS=--container-runtime-endpoint=unix:///run/cri-dockerd.sock\n",
    ),
];

/// The Heat driver's kubelet runs in podman, and has only flags.
const MAGNUM: Layout = &[
    (
        "etc/systemd/system/kubelet.service",
        r"[Service]
EnvironmentFile=/etc/sysconfig/heat-params
EnvironmentFile=/etc/kubernetes/kubelet
ExecStart=/bin/bash -c '/usr/bin/podman run --name kubelet \
    --volume /etc/kubernetes:/etc/kubernetes:ro,z \
    --volume /var/lib/kubelet:/var/lib/kubelet:rshared,z \
    ${HYPERKUBE_PREFIX}hyperkube:${KUBE_TAG} kubelet $KUBELET_ADDRESS $KUBELET_ARGS'
",
    ),
    (
        "etc/sysconfig/heat-params",
        "KUBE_TAG=\"v1.28.9\"\nTRUSTEE_PASSWORD=\"hunter2\"\n",
    ),
    (
        "etc/kubernetes/kubelet",
        r#"KUBELET_ADDRESS="--address=0.0.0.0"
KUBELET_ARGS="--kubeconfig /etc/kubernetes/kubelet-config.yaml --node-ip=192.0.2.7 --cgroup-driver=cgroupfs --container-runtime-endpoint=unix:///run/containerd/containerd.sock"
"#,
    ),
    ("etc/kubernetes/kubelet-config.yaml", "kind: Config\n"),
    (CONTAINERD_CONFIG, "version = 2\noom_score = 0\n"),
];

/// Neither program has a unit, and containerd's file has no `version`.
const FILES_ALONE: Layout = &[
    (
        KUBELET_CONFIG,
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 30\n",
    ),
    (CONTAINERD_CONFIG, "oom_score = -999\n"),
];

struct Node(TempDir);

impl Node {
    fn of(layouts: &[Layout]) -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        for layout in layouts {
            node.add(layout);
        }
        node
    }

    fn add(&self, layout: Layout) {
        for (path, contents) in layout {
            write(self.path(path), contents);
        }
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join(inside)
    }

    #[track_caller]
    fn run(&self, exit: i32, words: &str) -> Value {
        let mut command = plimsoll();
        command.args(words.split(' ')).arg("--root");
        json_exiting(exit, command.arg(self.0.path()))
    }

    #[track_caller]
    fn apply(&self, exit: i32, profile: &str) -> Value {
        write(self.path(CONFIG), profile);
        self.run(exit, "apply")
    }

    /// Every file that is not plimsoll's own configuration or state.
    fn files(&self) -> BTreeMap<PathBuf, String> {
        let mut found = BTreeMap::new();
        collect_files(self.0.path(), &mut found);
        found
    }
}

fn collect_files(directory: &Path, found: &mut BTreeMap<PathBuf, String>) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() && !path.ends_with("plimsoll") {
            collect_files(&path, found);
        } else if path.is_file() {
            found.insert(path.clone(), read(path));
        }
    }
}

#[test]
fn each_layouts_profile_spells_out_its_settings_and_changes_no_file() {
    let cases: [(&[Layout], &[&str]); 8] = [
        (
            &[CONTAINERD, KUBEADM, JOINED, DEBIAN],
            &["cgroupDriver = \"systemd\"", "/usr/lib/cni"],
        ),
        (
            &[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER],
            &["SystemdCgroup = true", "node-ip is left out: kubeadm"],
        ),
        (
            &[CONTAINERD, KUBEADM, IMAGE_BUILDER],
            &["wait_for_join = true", "pause:3.10"],
        ),
        (&[CONTAINERD, DEBIAN], &["/var/lib/containerd/opt"]),
        (&[CONTAINERD, DOCKER], &["host = \"fd://\"", "exec-opts"]),
        (
            &[CONTAINERD, DOCKER, CRI_DOCKERD, KUBEADM, JOINED],
            &["cri-dockerd.sock", "https-proxy is left out"],
        ),
        (
            &[CONTAINERD, MAGNUM],
            &[
                "cgroup-driver = \"cgroupfs\"",
                "node-ip is for this machine alone",
            ],
        ),
        (&[FILES_ALONE], &["maxPods = 30", "oom_score = -999"]),
    ];

    for (layouts, expected) in cases {
        let node = Node::of(layouts);
        let before = node.files();

        let adopted = node.run(0, "adopt");
        assert!(!node.path("var/lib/plimsoll").exists());
        assert_lacks(&adopted, "hunter2");
        for part in expected {
            assert_contains(text(&adopted["profile"]), part);
        }

        let with_secrets = node.run(0, "adopt --with-secrets");
        for document in [&with_secrets, &adopted] {
            let profile = text(&document["profile"]);
            let states = node.apply(0, profile);

            assert_eq!(node.files(), before, "{profile}");
            let mut states = states["local"].as_object().unwrap().values();
            assert!(states.all(|it| it["changes"] == serde_json::json!({})));
        }
        assert_eq!(node.run(0, "adopt"), adopted);
    }
}

#[test]
fn the_plain_output_is_the_configuration_and_its_keys_are_then_kept() {
    let node = Node::of(&[CONTAINERD, KUBEADM, JOINED, DEBIAN]);
    let before = node.files();

    let profile = stdout(plimsoll().args(["adopt", "--root"]).arg(node.0.path()));
    assert_eq!(profile, text(&node.run(0, "adopt")["profile"]));
    node.apply(0, &profile);

    let edited = read(node.path(KUBELET_CONFIG)).replace("systemd", "cgroupfs");
    write(node.path(KUBELET_CONFIG), edited);
    fs::remove_file(node.path(CONTAINERD_CONFIG)).unwrap();
    node.apply(0, &profile);
    assert_eq!(node.files(), before);
}

#[test]
fn the_manuals_transcript_is_what_it_prints() {
    let node = Node::of(&[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER]);
    fs::remove_file(node.path("etc/containerd/conf.d/login.toml")).unwrap();

    assert_eq!(node.run(0, "adopt")["profile"], transcript("adopt"));
}

#[test]
fn what_kubeadm_or_an_import_takes_away_is_not_put_back() {
    const FLAGS: &str = "var/lib/kubelet/kubeadm-flags.env";
    const EXTRA: &str = "etc/default/kubelet";
    const IMPORT: &str = "etc/containerd/conf.d/more.toml";

    let node = Node::of(&[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER]);
    let extra = "KUBELET_EXTRA_ARGS=--v=2 --pod-infra-container-image=a --node-labels=b=c\n";
    write(node.path(EXTRA), extra);
    write(node.path(IMPORT), "version = 3\noom_score = -999\n");

    let adopted = node.run(0, "adopt");
    let profile = text(&adopted["profile"]);
    assert_contains(profile, "\nv = 2\n");
    assert_contains(profile, "oom_score is left out");
    assert_lacks(profile, "node-labels =");
    node.apply(0, profile);

    write(node.path(FLAGS), "");
    write(node.path(EXTRA), "KUBELET_EXTRA_ARGS=--v=2\n");
    fs::remove_file(node.path(IMPORT)).unwrap();
    let upgraded = node.files();
    node.apply(0, profile);
    assert_eq!(node.files(), upgraded);
}

#[test]
fn a_bad_flag_of_the_profiles_is_to_be_mended_in_the_profile() {
    let node = Node::of(&[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER]);
    let refusal = node.apply(2, "kubelet.flags.max-pod = 1");
    assert_contains(refusal, "change it in [kubelet.flags]");

    node.apply(0, "kubelet.flags.pod-infra-container-image = 'a'");
    let findings = node.run(2, "check --kubelet-version 1.35.0");
    assert_eq!(
        findings["findings"][0]["fix"],
        "delete it from [kubelet.flags]"
    );
}

#[test]
fn a_key_that_the_node_has_changed_stays_when_it_is_dropped() {
    let declared = "\
kubelet.config = { clusterDNS = ['10.96.0.10'], maxPods = 200, syncFrequency = '2m' }
runtime.sandbox_image = 'images.example/pause:3.10'
";
    let follows = declared.replace("0.10'", "0.53'").replace("3.10", "3.11");

    for next in [None, Some(follows.replace("200", "150"))] {
        let node = Node::of(&[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER]);
        node.apply(0, declared);

        let kubelets = read(node.path(KUBELET_CONFIG)).replace("0.10", "0.53");
        let kubelets = kubelets.replace("200", "150").replace("2m", "2m0s");
        write(node.path(KUBELET_CONFIG), &kubelets);
        let containerds = read(node.path(CONTAINERD_CONFIG)).replace("3.10", "3.11");
        write(node.path(CONTAINERD_CONFIG), &containerds);

        // The profile may first come to agree with the node.
        if let Some(profile) = next {
            node.apply(0, &profile);
        }
        node.apply(0, "");

        // Only the key that still means what plimsoll wrote goes back.
        let expected = kubelets.replace("2m0s", "0s");
        assert_eq!(read(node.path(KUBELET_CONFIG)), expected);
        assert_eq!(read(node.path(CONTAINERD_CONFIG)), containerds);
    }
}

#[test]
fn settings_that_wait_for_the_join_are_judged_in_the_image() {
    let image = Node::of(&[CONTAINERD, KUBEADM, IMAGE_BUILDER]);
    let waits = "[kubelet]\nwait_for_join = true\n";

    for (setting, words) in [
        ("config.maxPodz = 200", "maxPods"),
        ("config.maxPods = 'many'", "[kubelet.config]"),
        ("config.cgroupDriver = 'bogus'", "cgroupfs, systemd"),
        ("flags.max-pod = 200", "[kubelet.flags]"),
        ("flags.v = 'high'", "a level"),
    ] {
        assert_contains(image.apply(2, &format!("{waits}{setting}")), words);
        assert_contains(image.run(2, "check"), words);
    }

    // kubeadm's own file may hold the reservations that the policy needs.
    image.apply(0, &format!("{waits}config.cpuManagerPolicy = 'static'"));
    let findings = image.run(0, "check");
    assert_contains(&findings, "kubeadm's KubeletConfiguration");
    assert_contains(&findings, "AwaitingJoin");

    write(image.path(CONFIG), "");
    assert_contains(image.run(2, "check"), "MissingFile");
}

#[test]
fn an_image_for_kubeadm_that_does_not_wait_is_warned_of() {
    for (layouts, warns) in [
        (&[CONTAINERD, KUBEADM][..], true),
        (&[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER], false),
        (&[CONTAINERD], false),
    ] {
        let node = Node::of(layouts);
        write(node.path(CONFIG), "kubelet.config.maxPods = 200");
        let mut command = plimsoll();
        let output = command.args(["apply", "--root"]).arg(node.0.path());
        let output = output.output().unwrap();

        let logged = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(logged.contains("wait_for_join"), warns, "{logged}");
    }
}

#[test]
fn a_root_that_plimsoll_set_up_is_spelt_out_too() {
    let node = Node::of(&[CONTAINERD]);
    let declared = "\
kubelet.flags.v = 2
registries.'docker.io'.mirrors = ['https://mirror.example']
kernel.sysctl.fs.inotify.max_user_instances = 8192
";
    node.apply(0, declared);
    let before = node.files();

    let adopted = node.run(0, "adopt");
    assert_contains(text(&adopted["profile"]), "kubeReserved");
    node.apply(0, text(&adopted["profile"]));
    assert_eq!(node.files(), before);
}

#[test]
fn nothing_is_printed_of_a_node_that_cannot_be_read() {
    let empty = Node::of(&[]);
    assert_eq!(empty.run(2, "adopt")["error"]["reason"], "NothingFound");

    let node = Node::of(&[CONTAINERD, KUBEADM, JOINED]);
    write(node.path(CONTAINERD_CONFIG), "version = 2\n[plugins\n");
    let error = &node.run(2, "adopt")["error"];
    assert_eq!(error["reason"], "MalformedFile");
    assert_contains(error, "config.toml:2");
}

#[test]
fn an_image_waits_for_its_join_and_a_joined_root_gets_only_what_is_declared() {
    let waits = "[kubelet]\nwait_for_join = true\nconfig.maxPods = 200\n";
    let image = Node::of(&[CONTAINERD, KUBEADM, IMAGE_BUILDER]);
    let before = image.files();

    assert_contains(image.apply(0, waits), "until another program has joined it");
    assert_eq!(image.files(), before);
    image.add(JOINED);

    let copy = Node::of(&[CONTAINERD, KUBEADM, IMAGE_BUILDER, JOINED]);
    for (node, profile) in [(image, waits), (copy, "kubelet.config.maxPods = 200")] {
        let mut expected = node.files();
        *expected.get_mut(&node.path(KUBELET_CONFIG)).unwrap() += "maxPods: 200\n";

        for _ in 0..2 {
            node.apply(0, profile);
            assert_eq!(node.files(), expected);
        }
    }
}

#[test]
fn a_node_cannot_both_wait_for_a_join_and_make_one() {
    let node = Node::of(&[CONTAINERD, KUBEADM]);
    let authority = rcgen::generate_simple_self_signed(["cluster".to_owned()]).unwrap();
    write(node.path("ca.pem"), authority.cert.pem());

    let both = "\
[kubelet]
wait_for_join = true
join = { api_server = '192.0.2.1:6443', ca_file = '/ca.pem', bootstrap_token = 'a.b' }
";
    let error = &node.apply(1, both)["error"];
    assert_eq!(error["reason"], "InvalidJoin");
    assert_contains(error, "wait_for_join");
}

#[test]
fn a_joined_root_is_refused_a_taint_that_an_image_takes() {
    let taint = "kubelet.flags.register-with-taints = 'db=a:NoSchedule'";

    let joined = Node::of(&[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER]);
    let before = joined.files();
    assert_contains(joined.apply(2, taint), "TaintsNotApplied");
    assert_eq!(joined.files(), before);

    Node::of(&[CONTAINERD]).apply(0, taint);
}

/// What real bash makes of the variable at the end of the unit's line.
fn magnums_arguments(node: &Node) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-c", r#". "$0" && printf '[%s]' $KUBELET_ARGS"#]);
    stdout(bash.arg(node.path("etc/kubernetes/kubelet")))
}

#[test]
fn magnums_kubelet_gets_flags_and_a_file_and_loses_them_again() {
    let node = Node::of(&[CONTAINERD, MAGNUM]);
    let before = node.files();
    let own = magnums_arguments(&node);

    let declared = "\
[kubelet]
flags = { max-pods = 200, eviction-hard = 'memory.available<1Gi', kubelet-cgroups = '/a' }
config.podPidsLimit = 4096
";
    assert_contains(node.apply(0, declared), "+--max-pods: ");
    let added = "[--eviction-hard=memory.available<1Gi][--kubelet-cgroups=/a][--max-pods=200]\
                 [--config=/var/lib/kubelet/config.yaml]";
    assert_eq!(magnums_arguments(&node), format!("{own}{added}"));
    assert_contains(read(node.path(KUBELET_CONFIG)), "podPidsLimit: 4096");

    let changed = node.files();
    node.apply(0, declared);
    node.apply(0, text(&node.run(0, "adopt")["profile"]));
    assert_eq!(node.files(), changed);

    node.apply(0, "");
    let mut after = node.files();
    after.remove(&node.path(KUBELET_CONFIG));
    assert_eq!(after, before);
}

#[test]
fn magnums_kubelet_is_refused_what_would_not_reach_it() {
    let node = Node::of(&[CONTAINERD, MAGNUM]);
    let before = node.files();

    for (declared, why) in [
        ("flags.provider-id = 'a b'", "a space"),
        ("flags.allowed-unsafe-sysctls = 'net.*'", "a wildcard"),
        ("flags.provider-id = '$(reboot)'", "a quote"),
        ("flags.volume-plugin-dir = '/opt/a'", "container lacks"),
        ("config.staticPodPath = '/srv/pods'", "container lacks"),
    ] {
        let refusal = node.apply(2, &format!("kubelet.{declared}"));
        assert_contains(&refusal, "CannotPassFlag");
        assert_contains(&refusal, why);
        assert_eq!(node.files(), before);
    }
}

#[test]
fn a_salt_tree_says_that_it_replaces_the_profile_and_can_follow_it_instead() {
    let node = Node::of(&[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER]);
    write(node.path("salt/top.sls"), "base: {'*': [motd]}\n");
    write(
        node.path("salt/motd.sls"),
        "/etc/motd: {file.managed: [contents: hello]}\n",
    );
    let roots = node.path("salt");
    let config = format!("kubelet.config.maxPods = 200\nsalt.file_roots = [{roots:?}]\n");

    for (more, is_applied) in [("", false), ("salt.with_profile = true", true)] {
        write(node.path(CONFIG), format!("{config}{more}"));
        let mut command = plimsoll();
        let output = command.args(["apply", "--root"]).arg(node.0.path());
        let output = output.output().unwrap();

        let warns = String::from_utf8_lossy(&output.stderr).contains("with_profile");
        let has_key = read(node.path(KUBELET_CONFIG)).contains("maxPods: 200");
        assert_eq!((warns, has_key), (!is_applied, is_applied), "{output:?}");
        assert_eq!(read(node.path("etc/motd")), "hello\n");
    }
}

/// As PEM after its key, valid between these days from today.
fn certificate(from: i64, to: i64) -> String {
    let day = |offset: i64| {
        let time = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * offset);
        let date = jiff::tz::Offset::UTC.to_datetime(time);
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };

    let mut params = rcgen::CertificateParams::default();
    params.not_before = day(from);
    params.not_after = day(to);
    let key = rcgen::KeyPair::generate().unwrap();
    key.serialize_pem() + &params.self_signed(&key).unwrap().pem()
}

#[test]
fn a_certificate_is_warned_of_once_it_should_have_been_renewed() {
    const ROTATED: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    const BY_HAND: &str = "/etc/kubernetes/node.pem";

    for (path, from, to, warning) in [
        (ROTATED, -320, 45, None),
        (ROTATED, -332, 33, Some("should have renewed")),
        (ROTATED, -400, -35, Some("expired at")),
        (BY_HAND, -332, 33, None),
        (BY_HAND, -340, 25, Some("nothing renews it")),
        (BY_HAND, -1, 25, None),
        // It ends after 2049, when the year has four digits.
        (BY_HAND, -1, 36500, None),
    ] {
        let node = Node::of(&[CONTAINERD, KUBEADM, JOINED, IMAGE_BUILDER]);
        write(node.path(&path[1..]), certificate(from, to));
        write(
            node.path("etc/kubernetes/kubelet.conf"),
            format!("users:\n- user:\n    client-certificate: {path}\n"),
        );

        let findings = node.run(0, "check");
        match warning {
            Some(words) => assert_contains(&findings, words),
            None => assert_lacks(&findings, "CertificateExpiring"),
        }
        assert_lacks(&findings, "PRIVATE KEY");
    }
}

#[test]
fn an_image_s_kernel_arguments_reach_its_boot_files_and_are_spelt_out_from_them() {
    const ENTRY: &str = "efi/loader/entries/a.conf";
    const SHIPPED: Layout = &[
        (ENTRY, "linux /k\noptions root=/dev/a\noptions isolcpus=1\n"),
        ("usr/lib/kernel/cmdline", "root=/dev/a\n"),
    ];
    let node = Node::of(&[CONTAINERD, KUBEADM, JOINED, SHIPPED]);
    node.apply(0, "");
    assert!(!node.path("etc/kernel/cmdline").exists());

    let refused = node.apply(2, "kernel.arguments = ['isolcpus=2']");
    assert_contains(refused.to_string(), "Overridden");

    node.apply(0, "kernel.arguments = ['hugepages=64']");
    for file in [ENTRY, "etc/kernel/cmdline"] {
        assert_contains(read(node.path(file)), " plimsoll.added=1 hugepages=64\n");
    }
    assert_contains(text(&node.run(0, "adopt")["profile"]), "hugepages=64");
}
