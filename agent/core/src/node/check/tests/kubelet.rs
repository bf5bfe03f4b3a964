//! The kubelet's files and flags, against its runtime and the machine.

use serde_json::json;

use super::{DOCKER_UNIT, HEAD, KUBELET, KUBELET_ENVIRONMENT, TestNode};
use crate::node::KubeletSetup;

#[test]
fn a_node_that_works_has_no_findings_however_its_files_are_saved() {
    assert_eq!(TestNode::new().codes(), "");

    let keys = "cgroupDriver: \"systemd\"  # as containerd\nsyncFrequency: 0s\n";
    let on_windows = format!("\u{feff}# by hand\n---\n{HEAD}{keys}").replace('\n', "\r\n");
    assert_eq!(TestNode::new().file(KUBELET, &on_windows).codes(), "");

    let json = r#"{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
                   "cgroupDriver": "systemd"}"#;
    assert_eq!(TestNode::new().file(KUBELET, json).codes(), "");
}

/// The codes for a working kubelet that is given these keys too.
fn with_keys(keys: &str) -> String {
    let keys = format!("cgroupDriver: systemd\n{keys}");
    TestNode::new().kubelet_keys(&keys).codes()
}

#[test]
fn a_file_that_the_kubelet_cannot_read_is_an_error() {
    assert_eq!(with_keys("maxPods: ["), "MalformedFile");

    let bad_json = TestNode::new().file(KUBELET, r#"{"kind": "KubeletConfiguration",}"#);
    assert_eq!(bad_json.codes(), "MalformedFile");

    let headless = TestNode::new().file(KUBELET, "cgroupDriver: systemd");
    assert_eq!(headless.codes(), "WrongKind");
}

#[test]
fn a_wrong_name_is_a_warning() {
    assert_eq!(with_keys("maxpods: 30"), "MisspelledKey?");
    assert_eq!(with_keys("max-pods: 30"), "MisspelledKey?");
    assert_eq!(with_keys("clientCAFile: /ca"), "MisplacedKey?");
    assert_eq!(with_keys("frobnicate: 1"), "UnknownKey?");

    let nested = "authentication: {anonymous: {enable: false}}";
    assert_eq!(with_keys(nested), "MisspelledKey?");
}

#[test]
fn a_wrong_value_is_an_error() {
    for (keys, codes) in [
        ("authentication: {anonymous: false}", "WrongType"),
        ("maxPods: '30'", "WrongType"),
        ("kubeReserved: {cpu: 1}", "WrongType"),
        ("kubeReserved: {cpu: lots}", "InvalidValue"),
        ("clusterDNS: 10.96.0.10", "WrongType"),
        ("syncFrequency: 60", "WrongType"),
        ("kubeReserved: {memory: 64Gi}", "ReservationUnmet"),
        ("reservedSystemCPUs: '0,9'", "ReservationUnmet"),
        ("evictionSoft: {memory.available: 1Gi}", "InvalidValue"),
        ("cpuManagerPolicy: Static", "InvalidValue"),
        ("cpuManagerPolicy: static", "StaticPolicyNeedsReservation"),
        ("featureGates: {DevicePlugins: true}", "RemovedFeatureGate"),
    ] {
        assert_eq!(with_keys(keys), codes, "{keys}");
    }
}

#[test]
fn one_hard_threshold_loses_the_others_unless_they_are_merged() {
    let one = "evictionHard: {memory.available: 1Gi}";
    assert_eq!(with_keys(one), "EvictionDefaultsLost?");

    let merged = format!("{one}\nmergeDefaultEvictionSettings: true");
    assert_eq!(with_keys(&merged), "");
}

#[test]
fn the_endpoint_must_be_one_that_a_runtime_serves() {
    for (socket, codes) in [
        ("/var/run/containerd/containerd.sock", ""),
        ("/run/containerd.sock", "SocketNotServed"),
        ("/run/cri-dockerd.sock", "SocketNotServed"),
    ] {
        let key = format!("containerRuntimeEndpoint: unix://{socket}");
        assert_eq!(with_keys(&key), codes, "{socket}");
    }
}

#[test]
fn a_removed_flag_is_traced_to_the_file_that_supplies_it() {
    let node = TestNode::new().kubelet_flags("--network-plugin=cni --node-ip=192.0.2.10");

    let node = node.kubelet_version("1.24.2");
    assert_eq!(node.codes(), "RemovedFlag");
    let finding = node.first_finding();
    assert_eq!(finding.place(), "/etc/default/kubelet:1");
    let removal = "1.24 removed the flag --network-plugin";
    assert!(finding.message.contains(removal));

    let node = node.kubelet_version("1.23");
    assert_eq!(node.codes(), "RemovedFlag?");

    let node = node.kubelet_version("");
    assert_eq!(node.codes(), "RemovedFlag? RulesSkipped?");
}

#[test]
fn the_kubelets_command_line() {
    let allowed_labels = "--node-labels=x.node.kubernetes.io/a=b,topology.kubernetes.io/zone=z,\
                          notk8s.io/a=b,kubernetes.io=a";
    let reserved_label = "--node-labels=a=b,node-role.kubernetes.io/worker=";

    for (flags, codes) in [
        ("--node-ip 192.0.2.1 --fail-swap-on --v 2", ""),
        ("--fail-swap-on false", "UnknownFlag"),
        ("--node-ip=192.0.2.1 # rack 12", "UnknownFlag"),
        (reserved_label, "InvalidValue"),
        (allowed_labels, ""),
        ("--config-dir=/etc/kubelet.d", "MissingFile"),
    ] {
        let node = TestNode::new().kubelet_flags(flags);
        assert_eq!(node.codes(), codes, "{flags}");
    }

    let slip = TestNode::new().kubelet_flags("--node-ipp=192.0.2.10");
    assert_eq!(slip.first_finding().fix, "write --node-ip");
}

const USE_CRI_DOCKERD: &str = "--container-runtime-endpoint=unix:///run/cri-dockerd.sock";

/// A working node whose dockerd gets the systemd driver from a flag.
fn docker_node() -> TestNode {
    let unit = "[Service]\nExecStart=/usr/bin/dockerd --exec-opt native.cgroupdriver=systemd\n";
    TestNode::new()
        .kubelet_version("1.30")
        .file(DOCKER_UNIT, unit)
        .file("/usr/bin/cri-dockerd", "")
        .kubelet_flags(USE_CRI_DOCKERD)
}

#[test]
fn a_driver_mismatch_gives_each_value_and_its_origin() {
    assert_eq!(docker_node().codes(), "");

    let by_default = docker_node().kubelet_keys("").first_finding();
    assert!(by_default.is_error());
    assert_eq!(
        by_default.message,
        "the kubelet's cgroup driver is cgroupfs (the default), but docker's is systemd \
         (exec-opts: from the flag --exec-opt in /lib/systemd/system/docker.service:2)"
    );

    let flags = format!("{USE_CRI_DOCKERD} --cgroup-driver=cgroupfs");
    let by_flag = docker_node().kubelet_flags(&flags).first_finding();
    assert_eq!(by_flag.code.as_str(), "CgroupDriverMismatch");
    assert_eq!(by_flag.file.to_str(), Some(KUBELET_ENVIRONMENT));
}

#[test]
fn a_kubelet_that_asks_its_runtime_for_the_driver_cannot_disagree() {
    let node = TestNode::new().kubelet_keys("");
    assert_eq!(node.codes(), "CgroupDriverMismatch");

    let node = node.containerd_version("2.1");
    assert_eq!(node.codes(), "CgroupDriverMismatch?");

    let node = docker_node().kubelet_keys("").kubelet_version("1.31");
    assert_eq!(node.codes(), "CgroupDriverMismatch?");
}

#[test]
fn swap_and_cgroup_v1_are_errors_unless_they_are_allowed() {
    let mut node = TestNode::new().kubelet_version("1.35");
    node.hardware.swap_bytes = 1 << 30;
    node.hardware.cgroup_version = Some(1);
    assert_eq!(node.codes(), "SwapOn CgroupV1");

    let node = node.kubelet_flags("--fail-swap-on=false --fail-cgroupv1=false");
    assert_eq!(node.codes(), "");
}

/// The codes for four CPUs under the static policy.
fn with_cpu_checkpoint(checkpoint: &str) -> String {
    TestNode::new()
        .kubelet_keys("cgroupDriver: systemd\ncpuManagerPolicy: static\nkubeReserved: {cpu: 500m}")
        .file("/var/lib/kubelet/cpu_manager_state", checkpoint)
        .codes()
}

#[test]
fn a_cpu_checkpoint_must_match_the_policy_and_the_online_cpus() {
    let matching = r#"{"policyName":"static","defaultCpuSet":"0-1","entries":{"p":{"c":"2-3"}}}"#;
    assert_eq!(with_cpu_checkpoint(matching), "");

    let other_policy = r#"{"policyName":"none","defaultCpuSet":""}"#;
    assert_eq!(with_cpu_checkpoint(other_policy), "CpuCheckpointInvalid");

    let more_cpus = r#"{"policyName":"static","defaultCpuSet":"0-7"}"#;
    assert_eq!(with_cpu_checkpoint(more_cpus), "CpuCheckpointInvalid");
}

#[test]
fn drop_ins_come_after_the_file_and_flags_after_both() {
    let main = "maxPods: 1\n\
                podsPerCore: 1\n\
                kubeReserved: {cpu: 1m, memory: 1Mi}\n\
                systemReserved: {cpu: 1m}";
    let first = "maxPods: 2\npodsPerCore: 2";
    let second = "maxPods: 3\nkubeReserved: {cpu: 3m}\nevictionHard: {memory.available: 1Gi}";
    let flags = "--config-dir=/etc/kubelet.d --pods-per-core 4 --system-reserved=memory=4Mi";
    let node = TestNode::new()
        .kubelet_keys(main)
        .file("/etc/kubelet.d/20-b.conf", &format!("{HEAD}{second}"))
        .file("/etc/kubelet.d/10-a.conf", &format!("{HEAD}{first}"))
        .file("/etc/kubelet.d/30-c.yaml", &format!("{HEAD}maxPods: 9"))
        .kubelet_flags(flags);

    let config = KubeletSetup::read(&node.machine).unwrap().config;

    assert_eq!(config["maxPods"], json!(3));
    assert_eq!(config["podsPerCore"], json!(4));
    let merged = json!({"cpu": "3m", "memory": "1Mi"});
    assert_eq!(config["kubeReserved"], merged);
    assert_eq!(config["systemReserved"], json!({"memory": "4Mi"}));
    assert_eq!(config["evictionHard"]["nodefs.available"], "10%");
}
