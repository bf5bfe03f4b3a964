use serde_json::json;

use super::*;
use crate::machine::fake::Fake;
use crate::node::{Severity, Versions};

const HEAD: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
const KUBELET: &str = "/var/lib/kubelet/config.yaml";
const KUBELET_UNIT: &str = "/lib/systemd/system/kubelet.service";
const CONTAINERD: &str = "/etc/containerd/config.toml";
const DAEMON: &str = "/etc/docker/daemon.json";
const DOCKER_UNIT: &str = "/lib/systemd/system/docker.service";
const SYSTEMD_RUNC: &str = r#"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
"#;

/// Starts as a kubeadm node that works.
struct Case {
    machine: Fake,
    hardware: Hardware,
    versions: [&'static str; 3],
}

impl Case {
    fn new() -> Self {
        let unit = "[Service]\nEnvironmentFile=-/etc/default/kubelet\nExecStart=/usr/bin/kubelet \
                    --kubeconfig=/etc/kubernetes/kubelet.conf --config /var/lib/kubelet/config.yaml $KUBELET_EXTRA_ARGS\n";
        let machine = Fake::with(&[
            (KUBELET_UNIT, unit),
            ("/usr/bin/kubelet", ""),
            ("/usr/bin/dockerd", ""),
        ]);
        let hardware = Hardware {
            cgroup_version: Some(2),
            ..Hardware::sized(4, 8 << 30)
        };
        let case = Self {
            machine,
            hardware,
            versions: ["1.34", "1.7", "27.3"],
        };
        case.kubelet("cgroupDriver: systemd")
            .file(CONTAINERD, &format!("version = 2\n{SYSTEMD_RUNC}"))
    }

    fn file(mut self, path: &str, text: &str) -> Self {
        self.machine.put(path, text);
        self
    }

    fn kubelet(self, keys: &str) -> Self {
        self.file(KUBELET, &format!("{HEAD}{keys}\n"))
    }

    fn flags(self, flags: &str) -> Self {
        self.file(
            "/etc/default/kubelet",
            &format!("KUBELET_EXTRA_ARGS={flags}\n"),
        )
    }

    fn versions(self, versions: [&'static str; 3]) -> Self {
        Self { versions, ..self }
    }

    fn findings(&self) -> Vec<Finding> {
        let [kubelet, containerd, docker] = self.versions.map(|version| version.parse().ok());
        let node = Node::read(
            &self.machine,
            Versions {
                kubelet,
                containerd,
                docker,
            },
        )
        .unwrap();
        check(
            &self.machine,
            &node,
            Facts {
                hardware: &self.hardware,
                hardware_is_the_nodes: true,
                live: true,
            },
        )
        .unwrap()
    }

    /// Errors by their code, and warnings by theirs with a `?`.
    fn codes(&self) -> String {
        let code = |finding: &Finding| {
            format!(
                "{}{}",
                finding.code,
                if finding.severity == Severity::Error {
                    ""
                } else {
                    "?"
                }
            )
        };
        self.findings()
            .iter()
            .map(code)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[test]
fn a_node_that_works_has_no_findings_however_its_files_are_saved() {
    assert_eq!(Case::new().codes(), "");
    let saved =
        format!("\u{feff}# by hand\n---\n{HEAD}cgroupDriver: \"systemd\"  # as containerd\nsyncFrequency: 0s\n")
            .replace('\n', "\r\n");
    assert_eq!(Case::new().file(KUBELET, &saved).codes(), "");
    let json = r#"{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd"}"#;
    assert_eq!(Case::new().file(KUBELET, json).codes(), "");
}

#[test]
fn kubelet_keys() {
    for (keys, codes) in [
        ("maxpods: 30", "MisspelledKey?"),
        ("max-pods: 30", "MisspelledKey?"),
        ("clientCAFile: /ca", "MisplacedKey?"),
        (
            "authentication: {anonymous: {enable: false}}",
            "MisspelledKey?",
        ),
        ("authentication: {anonymous: false}", "WrongType"),
        ("frobnicate: 1", "UnknownKey?"),
        ("maxPods: '30'", "WrongType"),
        ("kubeReserved: {cpu: 1}", "WrongType"),
        ("kubeReserved: {cpu: lots}", "InvalidValue"),
        ("clusterDNS: 10.96.0.10", "WrongType"),
        ("syncFrequency: 60", "WrongType"),
        ("kubeReserved: {memory: 64Gi}", "ReservationUnmet"),
        ("reservedSystemCPUs: '0,9'", "ReservationUnmet"),
        (
            "evictionHard: {memory.available: 1Gi}",
            "EvictionDefaultsLost?",
        ),
        (
            "evictionHard: {memory.available: 1Gi}\nmergeDefaultEvictionSettings: true",
            "",
        ),
        ("evictionSoft: {memory.available: 1Gi}", "InvalidValue"),
        ("cpuManagerPolicy: Static", "InvalidValue"),
        ("cpuManagerPolicy: static", "StaticPolicyNeedsReservation"),
        ("featureGates: {DevicePlugins: true}", "RemovedFeatureGate"),
        (
            "containerRuntimeEndpoint: unix:///var/run/containerd/containerd.sock",
            "",
        ),
        (
            "containerRuntimeEndpoint: unix:///run/containerd.sock",
            "SocketNotServed",
        ),
        (
            "containerRuntimeEndpoint: unix:///run/cri-dockerd.sock",
            "SocketNotServed",
        ),
        ("maxPods: [", "MalformedFile"),
    ] {
        assert_eq!(
            Case::new()
                .kubelet(&format!("cgroupDriver: systemd\n{keys}"))
                .codes(),
            codes,
            "{keys}"
        );
    }
    assert_eq!(
        Case::new().file(KUBELET, "cgroupDriver: systemd").codes(),
        "WrongKind"
    );
}

#[test]
fn a_removed_flag_is_traced_to_the_file_that_supplies_it() {
    let case = |version| {
        Case::new()
            .flags("--network-plugin=cni --node-ip=192.0.2.10")
            .versions([version, "1.7", "27.3"])
    };
    let found = case("1.24.2").findings();
    assert_eq!(
        (case("1.24.2").codes().as_str(), found[0].place().as_str()),
        ("RemovedFlag", "/etc/default/kubelet:1")
    );
    assert!(
        found[0]
            .message
            .contains("1.24 removed the flag --network-plugin")
    );
    assert_eq!(case("1.23").codes(), "RemovedFlag?");
    assert_eq!(case("").codes(), "RemovedFlag? RulesSkipped?");
    assert_eq!(
        Case::new().flags("--node-ipp=192.0.2.10").findings()[0].fix,
        "write --node-ip"
    );
}

#[test]
fn a_driver_mismatch_gives_each_value_and_its_origin() {
    let docker = || {
        let unit = "[Service]\nExecStart=/usr/bin/dockerd --exec-opt native.cgroupdriver=systemd\n";
        Case::new()
            .versions(["1.30", "1.7", "27.3"])
            .file(DOCKER_UNIT, unit)
            .file("/usr/bin/cri-dockerd", "")
            .flags("--container-runtime-endpoint=unix:///run/cri-dockerd.sock")
    };
    assert_eq!(docker().codes(), "");
    let by_default = docker().kubelet("").findings().remove(0);
    let expected = "the kubelet's cgroup driver is cgroupfs (the default), but docker's is systemd \
                    (exec-opts: from the flag --exec-opt in /lib/systemd/system/docker.service:2)";
    assert_eq!(
        (by_default.is_error(), by_default.message.as_str()),
        (true, expected)
    );
    assert_eq!(
        docker()
            .kubelet("")
            .versions(["1.31", "1.7", "27.3"])
            .codes(),
        "CgroupDriverMismatch?"
    );
    let by_flag = docker()
        .flags("--container-runtime-endpoint=unix:///run/cri-dockerd.sock --cgroup-driver=cgroupfs")
        .findings()
        .remove(0);
    assert_eq!(
        (by_flag.code.as_str(), by_flag.file.to_str()),
        ("CgroupDriverMismatch", Some("/etc/default/kubelet"))
    );
}

#[test]
fn a_kubelet_that_asks_its_runtime_for_the_driver_cannot_disagree() {
    assert_eq!(Case::new().kubelet("").codes(), "CgroupDriverMismatch");
    assert_eq!(
        Case::new()
            .kubelet("")
            .versions(["1.34", "2.1", "27.3"])
            .codes(),
        "CgroupDriverMismatch?"
    );
}

#[test]
fn an_import_wipes_the_cri_table_on_containerd_1_only() {
    let case = |containerd| {
        let mirror = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".registry]\nconfig_path = '/etc/containerd/certs.d'\n";
        let main = format!("version = 2\nimports = ['conf.d/*.toml']\n{SYSTEMD_RUNC}");
        Case::new()
            .file(CONTAINERD, &main)
            .file("/etc/containerd/conf.d/mirror.toml", mirror)
            .versions(["1.30", containerd, "27.3"])
    };
    assert_eq!(
        case("1.7").codes(),
        "CgroupDriverMismatch ImportReplacesTable?"
    );
    assert!(
        case("1.7")
            .findings()
            .iter()
            .all(|finding| finding.file.ends_with("mirror.toml"))
    );
    assert_eq!(case("2.0").codes(), "");
}

#[test]
fn containerd_layouts() {
    let three = SYSTEMD_RUNC.replace("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime");
    let registry = "[plugins.'io.containerd.grpc.v1.cri'.registry]\n";
    let one = SYSTEMD_RUNC.replace("\"io.containerd.grpc.v1.cri\"", "cri");
    for (text, version, codes) in [
        (format!("version = 3\n{three}"), "2.0", ""),
        (format!("version = 2\n{three}"), "2.0", ""),
        (
            format!("version = 3\n{three}"),
            "1.7",
            "LayoutTooNew CgroupDriverMismatch",
        ),
        (
            format!("version = 3\n{SYSTEMD_RUNC}"),
            "1.6",
            "LayoutTooNew?",
        ),
        (
            format!("version = 3\n{SYSTEMD_RUNC}"),
            "1.7",
            "LayoutTooNew",
        ),
        (format!("\u{feff}version = 2\n{SYSTEMD_RUNC}"), "1.7", ""),
        (
            format!("\u{feff}version = 2\n{SYSTEMD_RUNC}"),
            "2.0",
            "MalformedFile",
        ),
        (
            format!(
                "version = 2\n{}",
                SYSTEMD_RUNC.replace("SystemdCgroup", "systemdCgroup")
            ),
            "1.6",
            "",
        ),
        (
            format!("version = 2\n{}", SYSTEMD_RUNC.replace(".runc]", ".kata]")),
            "1.6",
            "RuntimeUndefined CgroupDriverMismatch",
        ),
        (
            format!("version = 2\n{SYSTEMD_RUNC}[plugins.opt]\npath = '/opt'"),
            "1.6",
            "InvalidPluginName",
        ),
        (
            format!("version = 2\n{SYSTEMD_RUNC}[plugins.opt]\npath = '/opt'"),
            "2.0",
            "InvalidPluginName?",
        ),
        (
            format!(
                "version = 2\n{SYSTEMD_RUNC}{registry}config_path = '/certs.d'\nmirrors.a.endpoint = []"
            ),
            "1.7",
            "InvalidValue",
        ),
        (
            format!(
                "version = 2\n{SYSTEMD_RUNC}{registry}config_path = '/certs.d'\nmirrors = {{}}"
            ),
            "1.7",
            "",
        ),
        (format!("version = 4\n{three}"), "2.2", "LayoutTooNew"),
        (format!("version = 4\n{three}"), "2.3", ""),
        (
            format!("version = 3\n{SYSTEMD_RUNC}"),
            "2.0",
            "CgroupDriverMismatch MisplacedKey?",
        ),
        (one.clone(), "1.6", ""),
        (
            SYSTEMD_RUNC.to_owned(),
            "1.6",
            "CgroupDriverMismatch MisplacedKey?",
        ),
        (SYSTEMD_RUNC.to_owned(), "2.0", ""),
        (
            format!("disabled_plugins = ['cri']\n{one}"),
            "1.6",
            "CriDisabled",
        ),
        (
            format!("version = 2\ndisabled_plugins = ['cri']\n{SYSTEMD_RUNC}"),
            "1.6",
            "InvalidPluginName CriDisabled",
        ),
        (
            format!("version = 2\n{}", SYSTEMD_RUNC.replace("runtime_type", "#")),
            "1.6",
            "RuntimeTypeMissing",
        ),
        (
            format!(
                "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsystemd_cgroup = true\n{SYSTEMD_RUNC}"
            ),
            "1.6",
            "ObsoleteKey",
        ),
        (
            format!(
                "version = 2\n{}",
                SYSTEMD_RUNC.replace("SystemdCgroup", "systemd_cgroup")
            ),
            "1.6",
            "CgroupDriverMismatch MisspelledKey?",
        ),
        (
            format!("version = 2\n{}", SYSTEMD_RUNC.replace("true", "'true'")),
            "1.6",
            "WrongType CgroupDriverMismatch",
        ),
        (
            format!("version = 2\n[grpc]\naddress = '/run/other.sock'\n{SYSTEMD_RUNC}"),
            "1.6",
            "SocketNotServed",
        ),
    ] {
        assert_eq!(
            Case::new()
                .file(CONTAINERD, &text)
                .versions(["1.30", version, "27.3"])
                .codes(),
            codes,
            "{version}: {text}"
        );
    }
}

#[test]
fn an_import_of_a_later_layout() {
    // 2.2 starts, but takes the whole for layout 3 and so loses the main file's CRI tables.
    let cases = [
        (3, "2.3", "LayoutTooNew CgroupDriverMismatch?"),
        (2, "2.3", ""),
        (3, "2.2", "CgroupDriverMismatch?"),
    ];
    for (import, version, codes) in cases {
        let case = Case::new()
            .file(
                CONTAINERD,
                &format!("version = 2\nimports = ['more.toml']\n{SYSTEMD_RUNC}"),
            )
            .file("/etc/containerd/more.toml", &format!("version = {import}"));
        assert_eq!(
            case.versions(["1.34", version, "27.3"]).codes(),
            codes,
            "{import} on {version}"
        );
    }
}

#[test]
fn daemon_json() {
    let case = |text| {
        Case::new()
            .file(
                DOCKER_UNIT,
                "[Service]\nExecStart=/usr/bin/dockerd -H fd:// --containerd=/run/containerd/containerd.sock\n",
            )
            .file(DAEMON, text)
    };
    for (text, codes) in [
        (
            r#"{"log-opts": {"max-size": "10m"}, "live-restore": true, "features": {"buildkit": true}}"#,
            "",
        ),
        (
            r#"{"hosts": ["unix:///run/docker.sock"]}"#,
            "OptionSetTwice",
        ),
        (r#"{"debug": true,}"#, "MalformedFile"),
        (r#"{"live_restore": true}"#, "MisspelledKey"),
        (r#"{"log-opts": {"max-file": 3}}"#, "WrongType"),
        (
            r#"{"registry-mirror": ["https://mirror.test"]}"#,
            "MisspelledKey?",
        ),
        (r#"{"graph": "/data"}"#, "ObsoleteKey"),
        ("\u{feff}{}", ""),
    ] {
        assert_eq!(case(text).codes(), codes, "{text}");
    }
    assert_eq!(
        case("\u{feff}{}")
            .versions(["1.34", "1.7", "20.10"])
            .codes(),
        "MalformedFile"
    );
    let twice = case(r#"{"hosts": []}"#).findings().remove(0).message;
    assert!(
        ["`hosts`", "-H", DOCKER_UNIT]
            .iter()
            .all(|named| twice.contains(named)),
        "{twice}"
    );
    let moved = case(r#"{"data-root": "/data"}"#).file(
        "/var/lib/docker/image/overlay2/imagedb/content/sha256/ab",
        "",
    );
    assert_eq!(moved.codes(), "ImagesHidden?");
}

#[test]
fn the_machine_itself() {
    let mut case = Case::new().versions(["1.35", "1.7", "27.3"]);
    (case.hardware.swap_bytes, case.hardware.cgroup_version) = (1 << 30, Some(1));
    assert_eq!(case.codes(), "SwapOn CgroupV1");
    assert_eq!(
        case.flags("--fail-swap-on=false --fail-cgroupv1=false")
            .codes(),
        ""
    );
}

#[test]
fn a_cpu_checkpoint_must_match_the_policy_and_the_online_cpus() {
    let case = |state| {
        Case::new()
            .kubelet("cgroupDriver: systemd\ncpuManagerPolicy: static\nkubeReserved: {cpu: 500m}")
            .file("/var/lib/kubelet/cpu_manager_state", state)
    };
    assert_eq!(
        case(r#"{"policyName":"none","defaultCpuSet":""}"#).codes(),
        "CpuCheckpointInvalid"
    );
    assert_eq!(
        case(r#"{"policyName":"static","defaultCpuSet":"0-1","entries":{"p":{"c":"2-3"}}}"#)
            .codes(),
        ""
    );
    assert_eq!(
        case(r#"{"policyName":"static","defaultCpuSet":"0-7"}"#).codes(),
        "CpuCheckpointInvalid"
    );
}

#[test]
fn drop_ins_come_after_the_file_and_flags_after_both() {
    let case = Case::new()
        .kubelet("maxPods: 1\npodsPerCore: 1\nkubeReserved: {cpu: 1m, memory: 1Mi}\nsystemReserved: {cpu: 1m}")
        .file(
            "/etc/kubelet.d/20-b.conf",
            &format!("{HEAD}maxPods: 3\nkubeReserved: {{cpu: 3m}}\nevictionHard: {{memory.available: 1Gi}}"),
        )
        .file("/etc/kubelet.d/10-a.conf", &format!("{HEAD}maxPods: 2\npodsPerCore: 2"))
        .file("/etc/kubelet.d/30-c.yaml", &format!("{HEAD}maxPods: 9"))
        .flags("--config-dir=/etc/kubelet.d --pods-per-core 4 --system-reserved=memory=4Mi");
    let config = crate::node::KubeletSetup::read(&case.machine)
        .unwrap()
        .config;
    assert_eq!(
        (&config["maxPods"], &config["podsPerCore"]),
        (&json!(3), &json!(4))
    );
    assert_eq!(
        config["kubeReserved"],
        json!({"cpu": "3m", "memory": "1Mi"})
    );
    assert_eq!(config["systemReserved"], json!({"memory": "4Mi"}));
    assert_eq!(config["evictionHard"]["nodefs.available"], "10%");
}

#[test]
fn a_default_runtime_that_is_not_runc_needs_no_systemd_cgroup() {
    let with_shim = |shim: &str| {
        let table = "plugins.'io.containerd.grpc.v1.cri'.containerd";
        let text = format!(
            "version = 2\n[{table}]\ndefault_runtime_name = 'own'\nruntimes.own.runtime_type = '{shim}'"
        );
        Case::new().file(CONTAINERD, &text).codes()
    };
    assert_eq!(with_shim("io.containerd.kata.v2"), "");
    assert_eq!(with_shim("io.containerd.runc.v2"), "CgroupDriverMismatch");
}

#[test]
fn a_log_driver_must_be_built_in_or_installed() {
    let with_driver =
        |name: &str| Case::new().file(DAEMON, &json!({"log-driver": name}).to_string());
    assert_eq!(with_driver("journald").codes(), "");
    assert_eq!(
        with_driver("json_file").findings()[0].fix,
        "write `json-file`"
    );
    assert_eq!(with_driver("loki").codes(), "LogDriverMissing");
    let plugin = r#"{"plugin":{"Name":"loki:latest"}}"#;
    assert_eq!(
        with_driver("loki")
            .file("/var/lib/docker/plugins/9f2c/config.json", plugin)
            .codes(),
        ""
    );
}

#[test]
fn the_kubelets_command_line() {
    for (flags, codes) in [
        ("--node-ip 192.0.2.1 --fail-swap-on --v 2", ""),
        ("--fail-swap-on false", "UnknownFlag"),
        ("--node-ip=192.0.2.1 # rack 12", "UnknownFlag"),
        (
            "--node-labels=a=b,node-role.kubernetes.io/worker=",
            "InvalidValue",
        ),
        (
            "--node-labels=x.node.kubernetes.io/a=b,topology.kubernetes.io/zone=z,notk8s.io/a=b,kubernetes.io=a",
            "",
        ),
        ("--config-dir=/etc/kubelet.d", "MissingFile"),
    ] {
        assert_eq!(Case::new().flags(flags).codes(), codes, "{flags}");
    }
    assert_eq!(
        Case::new()
            .file(KUBELET, r#"{"kind": "KubeletConfiguration",}"#)
            .codes(),
        "MalformedFile"
    );
}

#[test]
fn units_and_environment_files_are_read_as_systemd_reads_them() {
    let needs_flag = || Case::new().kubelet("");
    let (file, drop_in) = (
        "/etc/default/kubelet",
        "/etc/systemd/system/kubelet.service.d/a.conf",
    );
    let line = "KUBELET_EXTRA_ARGS=--cgroup-driver=systemd";
    assert_eq!(
        needs_flag()
            .file(file, &format!("# note\r{line}\r"))
            .codes(),
        ""
    );
    assert_eq!(
        needs_flag()
            .file(file, &format!("\u{feff}# a=b\n{line}"))
            .codes(),
        ""
    );
    assert_eq!(
        needs_flag().file(file, &format!("\u{feff}{line}")).codes(),
        "CgroupDriverMismatch MalformedFile?"
    );
    assert_eq!(
        needs_flag()
            .file("/env/k1", line)
            .file(drop_in, "[Service]\nEnvironmentFile=/env/k*")
            .codes(),
        ""
    );
    assert_eq!(
        Case::new()
            .file(drop_in, "[Service]\nEnvironmentFile=\"-/none\"")
            .codes(),
        ""
    );
    let again = "[Service]\nExecStart=/usr/bin/kubelet --kubeconfig=/k --cgroup-driver=systemd";
    assert_eq!(Case::new().file(drop_in, again).codes(), "MalformedFile");

    let case = needs_flag();
    let mut latin = crate::machine::Overlay::new(&case.machine);
    latin
        .put(
            file.as_ref(),
            Some(&[b"# J\xf6rg\n", line.as_bytes()].concat()),
        )
        .unwrap();
    latin.put(drop_in.as_ref(), Some(b"# J\xf6rg\n")).unwrap();
    assert_eq!(
        crate::node::KubeletSetup::read(&latin).unwrap().config["cgroupDriver"],
        "systemd"
    );
}
