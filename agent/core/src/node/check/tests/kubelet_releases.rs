//! The rules that no kubelet at hand can confirm: those of other releases, and of an unknown one.
//! `tests/lab/test_kubelet_rules.py` holds the rest against real kubelets.

use super::{KUBELET_ENVIRONMENT, TestNode};
use crate::capacity::{Hardware, allocate};
use crate::node::{KubeletSetup, NodeConfig, Versions};

const UNIT: &str = "/lib/systemd/system/kubelet.service";

/// The kubelet's codes alone: a runtime may be too old for these releases.
fn codes(version: &str, keys: &str, flags: &str) -> String {
    let node = TestNode::new()
        .kubelet_version(version)
        .kubelet_keys(&format!("cgroupDriver: systemd\n{keys}"))
        .kubelet_flags(flags);

    let codes = node.codes();
    let is_kubelets = |code: &&str| !matches!(*code, "VersionSkew?" | "RulesSkipped?");
    Vec::from_iter(codes.split(' ').filter(is_kubelets)).join(" ")
}

#[test]
fn a_gate_is_judged_by_the_release() {
    for (version, gates, expected) in [
        ("1.36", "SidecarContainers: true", "RemovedFeatureGate?"),
        ("1.37", "SidecarContainers: true", "RemovedFeatureGate"),
        ("1.34", "ImageMaximumGCAge: false", ""),
        ("1.35", "ImageMaximumGCAge: false", "InvalidValue"),
        ("1.36", "DefaultPodSysctls: true", "UnknownFeatureGate"),
        ("1.37", "DefaultPodSysctls: true", ""),
        ("1.34", "GracefulNodeShutdown: false", ""),
        (
            "1.35",
            "GracefulNodeShutdown: false",
            "InvalidValue InvalidValue",
        ),
        ("1.37", "Frobnicate: true", "UnknownFeatureGate"),
        ("1.38", "Frobnicate: true", "UnknownFeatureGate?"),
        ("1.28", "Frobnicate: true", "UnknownFeatureGate?"),
        ("", "Frobnicate: true", "UnknownFeatureGate?"),
        ("", "GracefulNodeShutdwon: true", "UnknownFeatureGate"),
    ] {
        let found = codes(version, &format!("featureGates: {{{gates}}}"), "");
        assert_eq!(found, expected, "{version} {gates}");
    }
}

#[test]
fn a_value_is_judged_by_the_release() {
    let unlimited = "memorySwap: {swapBehavior: UnlimitedSwap}";
    for (version, keys, expected) in [
        ("1.35", "cpuCFSQuotaPeriod: 10ms", "InvalidValue"),
        ("1.36", "cpuCFSQuotaPeriod: 10ms", ""),
        ("1.35", "imageMinimumGCAge: -1s", ""),
        ("1.36", "imageMinimumGCAge: -1s", "InvalidValue"),
        ("1.36", "memoryReservationPolicy: None", ""),
        ("1.37", "memoryReservationPolicy: TieredReservation", ""),
        ("1.37", "defaultPodSysctls: {net.a: '1'}", "InvalidValue"),
        ("1.28", unlimited, ""),
        ("1.21", "hairpinMode: on-ish", "InvalidValue"),
        ("1.38", "hairpinMode: on-ish", "InvalidValue?"),
        ("", "hairpinMode: on-ish", "InvalidValue"),
        ("", "runOnce: true", "InvalidValue?"),
        ("", "cpuCFSQuotaPeriod: 10ms", ""),
    ] {
        assert_eq!(codes(version, keys, ""), expected, "{version} {keys}");
    }
}

#[test]
fn a_flag_is_judged_by_the_release() {
    let long_label = format!("--node-labels=a={}", "x".repeat(64));

    for (version, flags, expected) in [
        ("1.36", "--containerd=/a", "RemovedFlag?"),
        ("1.37", "--containerd=/a", "RemovedFlag"),
        ("1.37", "--housekeeping-interval=5s", ""),
        ("1.37", "--frobnicate", "UnknownFlag"),
        ("1.38", "--frobnicate", "UnknownFlag?"),
        ("1.25", "--cloud-provider=openstack", ""),
        ("1.26", "--cloud-provider=openstack", "InvalidValue"),
        ("", "--node-labels=site=Zürich", "InvalidValue"),
        ("", r#""'--node-labels=rack=hall B'""#, "InvalidValue"),
        ("", &long_label, "InvalidValue"),
        ("", "--register-with-taints=gpu=true", "InvalidValue"),
        ("", "--cloud-provider=openstack", "InvalidValue?"),
        ("", "--v=high", "InvalidValue"),
    ] {
        assert_eq!(codes(version, "", flags), expected, "{version} {flags}");
    }
}

fn started_by(command: &str) -> TestNode {
    let unit = format!("[Service]\nEnvironmentFile=-{KUBELET_ENVIRONMENT}\nExecStart={command}\n");
    TestNode::new().file(UNIT, &unit)
}

#[test]
fn a_kubelet_in_a_container_has_the_version_of_its_tag() {
    let line = "/bin/bash -c 'podman run --volume /var/lib/kubelet:/var/lib/kubelet \
                ${PREFIX:-${HOST}}hyperkube:${TAG} kubelet --cgroup-driver=systemd --container-runtime=remote'";
    let with_tags = |tags: &str| {
        let node = started_by(line).kubelet_version("");
        node.file(KUBELET_ENVIRONMENT, tags).codes()
    };

    assert_eq!(with_tags("TAG=v1.26.8-rancher1"), "RemovedFlag?");
    assert_eq!(
        with_tags("TAG=v1.26.8\nTAG=v1.28.9@sha256:ab"),
        "RemovedFlag"
    );
    assert_eq!(with_tags("TAG=latest"), "RemovedFlag? RulesSkipped?");
}

#[test]
fn what_is_completed_only_at_the_start_is_no_error() {
    let kubelet = "/usr/bin/kubelet --kubeconfig=%E/kubernetes/kubelet.conf";
    for (flags, expected) in [
        ("--config=%S/%N/config.yaml", ""),
        ("--config=%S/kubelet/none.yaml", "MissingFile"),
        ("--config=/etc/%H.yaml", "MissingFile?"),
        (
            "--cgroup-driver=systemd --node-labels=a=%H",
            "InvalidValue?",
        ),
    ] {
        let node = started_by(&format!("{kubelet} {flags}"));
        assert_eq!(node.codes(), expected, "{flags}");
    }

    let exported = TestNode::new().file(KUBELET_ENVIRONMENT, "A=1\nexport B=2\n");
    assert_eq!(exported.codes(), "MalformedFile?");
    assert_eq!(exported.first_finding().place(), "/etc/default/kubelet:2");
}

#[test]
fn a_repeated_flag_is_overridden_only_if_nothing_of_it_is_left() {
    let flags = "--node-labels=a=1 --node-labels=b=2 --node-labels=b=3,c=4 \
                 --cluster-dns=10.0.0.1 --cluster-dns=10.0.0.2 --v=1 --v=2";
    let node = TestNode::new().kubelet_flags(flags);
    let config = NodeConfig::read(&node.machine, Versions::default()).unwrap();

    let overridden = |key| {
        let sources = config.explain(key).into_iter();
        Vec::from_iter(sources.map(|(_, source)| source.overridden_by.is_some()))
    };
    assert_eq!(overridden("node-labels"), [false, true, false]);
    assert_eq!(overridden("clusterDNS"), [false, false]);
    assert_eq!(overridden("v"), [true, false]);
}

/// The MiB of memory that are kept from pods, and how many pods fit.
fn sizing(node: &TestNode) -> (u64, u64) {
    let hardware = Hardware::sized(4, 8 << 30);
    let config = KubeletSetup::read(&node.machine).unwrap().config;
    let left = allocate(&hardware, &config).unwrap().allocatable;
    ((hardware.memory_bytes - left.memory_bytes) >> 20, left.pods)
}

#[test]
fn the_default_thresholds_come_only_with_a_file() {
    let with_flags = |flags: &str| sizing(&TestNode::new().kubelet_flags(flags));
    assert_eq!(with_flags(""), (100, 110));
    assert_eq!(with_flags("--max-pods=0"), (100, 0));
    assert_eq!(
        with_flags("--experimental-allocatable-ignore-eviction"),
        (0, 110)
    );

    assert_eq!(
        sizing(&started_by("/usr/bin/kubelet --max-pods=50")),
        (0, 50)
    );
    let old = started_by("/usr/bin/podman run hyperkube:v1.25.3 kubelet");
    assert_eq!(sizing(&old), (100, 110));
}

#[test]
fn only_the_main_file_can_merge_the_default_thresholds() {
    let merge = "mergeDefaultEvictionSettings: true";
    let disk = "evictionHard: {nodefs.available: 1%}";

    let merged = TestNode::new().kubelet_keys(&format!("{merge}\n{disk}"));
    assert_eq!(sizing(&merged).0, 100);
    let by_flag = merged.kubelet_flags("--eviction-hard=nodefs.available<1%");
    assert_eq!(sizing(&by_flag).0, 0);

    let in_drop_in = TestNode::new()
        .kubelet_keys(disk)
        .file("/etc/kubelet.d/a.conf", &format!("{}{merge}", super::HEAD))
        .kubelet_flags("--config-dir=/etc/kubelet.d");
    assert_eq!(sizing(&in_drop_in).0, 0);
}
