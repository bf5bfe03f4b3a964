use serde_json::json;

use super::sim::{CONTAINERD, DAEMON, KUBELET, Sim, reasons};
use crate::capacity::NumaNode;
use crate::engine::Mode;
use crate::machine::Files;

const NOTHING: [&str; 0] = [];
const CPU_STATE: &str = "/var/lib/kubelet/cpu_manager_state";
const MEMORY_STATE: &str = "/var/lib/kubelet/memory_manager_state";

#[test]
fn a_bad_profile_is_refused_before_any_write_and_a_dry_run_agrees() {
    for (profile, reason) in [
        ("kubelet.config.maxpods = 30", "MisspelledKey"),
        (
            "kubelet.config.kubeReserved.memory = '64Gi'",
            "ReservationUnmet",
        ),
        ("kubelet.flags.container-runtime = 'remote'", "RemovedFlag"),
        ("kubelet.config.cgroupDriver = 'cgroupfs'", "NeedsDrain"),
        (
            "runtime.containerd.config.plugins.'io.containerd.grpc.v1.cri'.containerd.default_runtime_name = 'kata'",
            "RuntimeUndefined",
        ),
        ("runtime.containerd.config.root = '/data'", "NeedsDrain"),
        (
            "runtime.docker.config = { live-restore = false, mtu = 1400 }",
            "NeedsDrain",
        ),
        (
            "runtime.docker.config.hosts = ['unix:///run/docker.sock']",
            "OptionSetTwice",
        ),
        (
            "kubelet = { reservations = 'none', config.cpuManagerPolicy = 'static' }",
            "StaticPolicyNeedsReservation",
        ),
        (
            "kubelet.config.cgroupDriver = 'systemd'\n\
             runtime.containerd.config.plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc.options.SystemdCgroup = false",
            "CgroupDriverMismatch",
        ),
    ] {
        let sim = Sim::running(true);
        assert_eq!(
            reasons(&sim.converge(profile, Mode::DryRun).unwrap()),
            reason,
            "{profile}"
        );
        assert_eq!(
            (sim.apply(profile).as_str(), sim.log()),
            (reason, vec![]),
            "{profile}"
        );
    }
}

#[test]
fn a_new_cpu_policy_waits_for_a_drain_and_then_loses_its_checkpoint() {
    const PROFILE: &str =
        "kubelet.config = { cpuManagerPolicy = 'static', kubeReserved.cpu = '500m' }";
    let mut sim = Sim::running(false);
    sim.put(CPU_STATE, r#"{"policyName":"none","defaultCpuSet":""}"#);
    assert_eq!(
        (sim.apply(PROFILE).as_str(), sim.log()),
        ("NeedsDrain", vec![])
    );
    sim.drained = true;
    assert_eq!(sim.apply(PROFILE), "");
    let order = [
        "systemctl stop kubelet.service",
        &format!("write {KUBELET}"),
        &format!("remove {CPU_STATE}"),
        "systemctl start kubelet.service",
    ];
    assert_eq!(sim.log(), order);
    sim.put(
        CPU_STATE,
        r#"{"policyName":"static","defaultCpuSet":"0-3"}"#,
    );
    assert_eq!((sim.apply(PROFILE).as_str(), sim.log()), ("", vec![]));
}

#[test]
fn memory_that_moved_between_numa_nodes_costs_the_checkpoint_only_on_an_idle_node() {
    const PROFILE: &str = "kubelet.config = { memoryManagerPolicy = 'Static', reservedMemory = [{ numaNode = 0, limits.memory = '100Mi' }] }";
    let node = |totals: [u64; 2], running: bool| {
        let mut sim = Sim::new(false);
        let numa = |(id, total)| NumaNode {
            id,
            cpus: Default::default(),
            memory_bytes: Some(total),
            huge_pages: Vec::new(),
        };
        sim.hardware.numa_nodes = (0..).zip(totals).map(numa).collect();
        assert_eq!(sim.apply(PROFILE), "");
        sim.fake
            .borrow_mut()
            .units
            .values_mut()
            .for_each(|unit| (unit.active, unit.main_pid) = (running, u32::from(running)));
        let state = json!({"memoryMap": {"memory": {"total": 68719476736_u64}}});
        sim.put(
            MEMORY_STATE,
            &json!({"policyName": "Static", "machineState": {"0": state, "1": state}}).to_string(),
        );
        sim.put(CPU_STATE, r#"{"policyName":"none"}"#);
        let reasons = sim.apply(PROFILE);
        (
            reasons,
            [MEMORY_STATE, CPU_STATE].map(|path| sim.exists(path.as_ref()).unwrap()),
        )
    };
    let moved = [68761419776, 68677533696];
    assert_eq!(node(moved, false), (String::new(), [false, true]));
    assert_eq!(
        node(moved, true),
        ("NeedsDrain NeedsDrain".into(), [true, true])
    );
    assert_eq!(node([68719476736; 2], false), (String::new(), [true, true]));
}

fn with_extra_flags(flags: &str) -> Sim {
    let sim = Sim::new(false);
    sim.put(
        "/lib/systemd/system/kubelet.service",
        "[Service]\nEnvironmentFile=/etc/default/kubelet\nExecStart=/usr/bin/kubelet $KUBELET_EXTRA_ARGS\n",
    );
    sim.put(
        "/etc/default/kubelet",
        &format!("KUBELET_EXTRA_ARGS={flags}\n"),
    );
    sim
}

#[test]
fn the_kubelet_is_never_started_with_a_removed_flag() {
    let mut sim = with_extra_flags("--network-plugin=cni --node-ip=192.0.2.10");
    sim.kubelet_version = "1.24.2";
    assert_eq!((sim.apply("").as_str(), sim.log()), ("RemovedFlag", vec![]));
    assert_eq!(sim.apply("kubelet.remove_flags = ['network-plugin']"), "");
    assert_eq!(
        sim.text("/etc/default/kubelet"),
        "KUBELET_EXTRA_ARGS=\"--node-ip=192.0.2.10\"\n"
    );
}

#[test]
fn editing_the_file_is_no_fix_where_a_flag_wins() {
    let sim = with_extra_flags("--cgroup-driver=cgroupfs");
    assert_eq!(
        (
            sim.apply("kubelet.config.cgroupDriver = 'systemd'")
                .as_str(),
            sim.log()
        ),
        ("CgroupDriverMismatch", vec![])
    );
    assert_eq!(
        with_extra_flags("--max-pods=5").apply("kubelet.config.maxPods = 6"),
        "Overridden"
    );
    assert_eq!(
        sim.apply(
            "kubelet = { config.cgroupDriver = 'systemd', remove_flags = ['cgroup-driver'] }"
        ),
        ""
    );
}

#[test]
fn a_key_that_an_import_would_wipe_is_refused() {
    let sim = Sim::new(false);
    sim.put(CONTAINERD, "version = 2\nimports = ['conf.d/*.toml']\n");
    sim.put(
        "/etc/containerd/conf.d/mirror.toml",
        "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry]\nconfig_path = '/certs'\n",
    );
    assert_eq!(
        (sim.apply("").as_str(), sim.log()),
        ("CgroupDriverMismatch", vec![])
    );
}

#[test]
fn hosts_is_accepted_once_the_flag_is_dropped() {
    const PROFILE: &str =
        "runtime.docker = { config.hosts = ['unix:///run/docker.sock'], remove_flags = ['host'] }";
    let sim = Sim::running(true);
    assert_eq!(sim.apply(PROFILE), "");
    let drop_in = "/etc/systemd/system/docker.service.d/90-plimsoll.conf";
    assert!(
        sim.text(drop_in)
            .ends_with("ExecStart=\nExecStart=/usr/bin/dockerd\n")
            && sim.text(DAEMON).contains("hosts")
    );
    assert_eq!(sim.systemctl(), ["daemon-reload", "restart docker.service"]);
    assert_eq!(sim.apply(PROFILE), "");
    assert_eq!(sim.log(), NOTHING);
}

#[test]
fn a_flag_that_a_later_drop_in_would_cancel_is_refused() {
    let sim = Sim::running(false);
    let start = "ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml";
    sim.put(
        "/etc/systemd/system/kubelet.service.d/override.conf",
        &format!("[Service]\nExecStart=\n{start}\n"),
    );
    assert_eq!((sim.apply("").as_str(), sim.log().is_empty()), ("", false));
    assert_eq!(
        (
            sim.apply("kubelet.flags.node-labels = 'rack=r12'").as_str(),
            sim.log()
        ),
        ("Overridden", vec![])
    );
}
