//! Profiles that are refused before anything is written, and what lifts each refusal.

use serde_json::json;

use super::sim::{CONTAINERD, DAEMON, KUBELET, Runtimes, Sim};
use crate::capacity::NumaNode;
use crate::machine::Files;

const CPU_STATE: &str = "/var/lib/kubelet/cpu_manager_state";
const MEMORY_STATE: &str = "/var/lib/kubelet/memory_manager_state";

#[track_caller]
fn assert_refused(profile: &str, reason: &str) {
    let sim = Sim::running(Runtimes::Docker);
    assert_eq!(sim.dry_run(profile), reason, "{profile}");
    sim.assert_untouched(profile, reason);
}

#[test]
fn a_bad_profile_is_refused_before_any_write_and_a_dry_run_agrees() {
    assert_refused("kubelet.config.maxpods = 30", "MisspelledKey");
    assert_refused(
        "kubelet.config.kubeReserved.memory = '64Gi'",
        "ReservationUnmet",
    );
    assert_refused("kubelet.flags.container-runtime = 'remote'", "RemovedFlag");
    assert_refused("kubelet.config.cgroupDriver = 'cgroupfs'", "NeedsDrain");
    assert_refused(
        "kubelet = { reservations = 'none', config.cpuManagerPolicy = 'static' }",
        "StaticPolicyNeedsReservation",
    );

    let cri = "runtime.containerd.config.plugins.'io.containerd.grpc.v1.cri'.containerd";
    assert_refused("runtime.containerd.config.root = '/data'", "NeedsDrain");
    assert_refused(
        &format!("{cri}.default_runtime_name = 'kata'"),
        "RuntimeUndefined",
    );
    assert_refused(
        &format!(
            "kubelet.config.cgroupDriver = 'systemd'\n\
             {cri}.runtimes.runc.options.SystemdCgroup = false"
        ),
        "CgroupDriverMismatch",
    );

    assert_refused(
        "runtime.docker.config = { live-restore = false, mtu = 1400 }",
        "NeedsDrain",
    );
    assert_refused(
        "runtime.docker.config.hosts = ['unix:///run/docker.sock']",
        "OptionSetTwice",
    );
}

#[test]
fn a_new_cpu_policy_waits_for_a_drain_and_then_loses_its_checkpoint() {
    const PROFILE: &str =
        "kubelet.config = { cpuManagerPolicy = 'static', kubeReserved.cpu = '500m' }";
    let mut sim = Sim::running(Runtimes::Containerd);
    sim.put(CPU_STATE, r#"{"policyName":"none","defaultCpuSet":""}"#);
    sim.assert_untouched(PROFILE, "NeedsDrain");

    sim.drained = true;
    assert_eq!(sim.apply(PROFILE), "");
    let order = [
        "systemctl stop kubelet.service",
        &format!("write {KUBELET}"),
        &format!("remove {CPU_STATE}"),
        "systemctl start kubelet.service",
    ];
    assert_eq!(sim.log(), order);

    let rewritten = r#"{"policyName":"static","defaultCpuSet":"0-3"}"#;
    sim.put(CPU_STATE, rewritten);
    sim.assert_untouched(PROFILE, "");
}

#[test]
fn reserving_more_cpus_while_containers_hold_some_waits_for_a_drain() {
    let reserving = |cpu: &str| {
        format!("kubelet.config = {{ cpuManagerPolicy = 'static', kubeReserved.cpu = '{cpu}' }}")
    };
    let mut sim = Sim::running(Runtimes::Containerd);
    sim.drained = true;
    assert_eq!(sim.apply(&reserving("500m")), "");

    sim.drained = false;
    let held = r#"{"policyName":"static","defaultCpuSet":"0,2-3","entries":{"p":{"c":"1"}}}"#;
    sim.put(CPU_STATE, held);
    assert_eq!(sim.apply(&reserving("600m")), "");
    assert_eq!(sim.apply(&reserving("1500m")), "NeedsDrain");

    sim.drained = true;
    assert_eq!(sim.apply(&reserving("1500m")), "");
    assert!(!checkpoints(&sim).contains(&CPU_STATE));
}

#[test]
fn what_breaks_new_pods_or_the_next_boot_is_refused_though_the_kubelet_would_start() {
    let sim = Sim::running(Runtimes::Containerd);
    sim.assert_untouched("kubelet.config.resolvConf = '/none'", "PodDnsBroken");
    sim.assert_untouched(
        "kubelet.config.clusterDNS = ['10.96.0.300']",
        "PodDnsBroken",
    );

    let protect = "kubelet.config.protectKernelDefaults = true";
    sim.assert_untouched(protect, "KernelDefaultsUnmet");

    for name in [
        "vm/overcommit_memory",
        "kernel/panic",
        "kernel/panic_on_oops",
    ] {
        sim.put(&format!("/proc/sys/{name}"), "0\n");
    }
    let sysctls =
        "[kernel.sysctl]\nvm.overcommit_memory = 1\nkernel.panic = 10\nkernel.panic_on_oops = 1";
    assert_eq!(sim.apply(&format!("{protect}\n{sysctls}")), "");
}

#[test]
fn a_node_that_already_runs_with_such_a_fault_still_has_its_drift_repaired() {
    const PROFILE: &str = "kubelet.config.resolvConf = '/resolv.conf'";
    let sim = Sim::running(Runtimes::Containerd);
    sim.put("/resolv.conf", "");
    assert_eq!(sim.apply(PROFILE), "");
    let good = sim.text(KUBELET);

    sim.fake
        .borrow_mut()
        .files
        .remove(std::path::Path::new("/resolv.conf"));
    sim.put(KUBELET, &good.replace("systemd", "cgroupfs"));
    assert_eq!(sim.apply(PROFILE), "");
    assert_eq!(sim.text(KUBELET), good);
}

const STATIC_MEMORY: &str = "\
    kubelet.config.memoryManagerPolicy = 'Static'\n\
    kubelet.config.reservedMemory = [{ numaNode = 0, limits.memory = '100Mi' }]";
const RECORDED_BYTES: u64 = 64 << 30;

/// A running node with two NUMA nodes of these sizes. Its checkpoint records `RECORDED_BYTES` each.
fn with_numa_memory(sizes: [u64; 2]) -> Sim {
    let mut sim = Sim::new(Runtimes::Containerd);
    sim.hardware.numa_nodes.clear();
    for (id, bytes) in (0..).zip(sizes) {
        sim.hardware.numa_nodes.push(NumaNode {
            id,
            cpus: Default::default(),
            memory_bytes: Some(bytes),
            huge_pages: Vec::new(),
        });
    }
    assert_eq!(sim.apply(STATIC_MEMORY), "");

    let state = json!({"memoryMap": {"memory": {"total": RECORDED_BYTES}}});
    let checkpoint = json!({"policyName": "Static", "machineState": {"0": state, "1": state}});
    sim.put(MEMORY_STATE, &checkpoint.to_string());
    sim.put(CPU_STATE, r#"{"policyName":"none"}"#);
    sim
}

fn checkpoints(sim: &Sim) -> Vec<&'static str> {
    let mut paths = vec![MEMORY_STATE, CPU_STATE];
    paths.retain(|path| sim.exists(path.as_ref()).unwrap());
    paths
}

#[test]
fn memory_that_moved_between_numa_nodes_costs_the_checkpoint_only_on_an_idle_node() {
    let moved = [RECORDED_BYTES + (40 << 20), RECORDED_BYTES - (40 << 20)];

    let idle = with_numa_memory(moved);
    idle.stop_all();
    assert_eq!(idle.apply(STATIC_MEMORY), "");
    assert_eq!(checkpoints(&idle), [CPU_STATE]);

    let busy = with_numa_memory(moved);
    assert_eq!(busy.apply(STATIC_MEMORY), "NeedsDrain NeedsDrain");
    assert_eq!(checkpoints(&busy), [MEMORY_STATE, CPU_STATE]);

    let unmoved = with_numa_memory([RECORDED_BYTES; 2]);
    unmoved.stop_all();
    assert_eq!(unmoved.apply(STATIC_MEMORY), "");
    assert_eq!(checkpoints(&unmoved), [MEMORY_STATE, CPU_STATE]);
}

/// A fresh node whose kubelet gets these flags from an environment file.
fn with_extra_flags(flags: &str) -> Sim {
    let sim = Sim::new(Runtimes::Containerd);
    let unit = "[Service]\n\
                EnvironmentFile=/etc/default/kubelet\n\
                ExecStart=/usr/bin/kubelet $KUBELET_EXTRA_ARGS\n";
    sim.put("/lib/systemd/system/kubelet.service", unit);

    let environment = format!("KUBELET_EXTRA_ARGS={flags}\n");
    sim.put("/etc/default/kubelet", &environment);
    sim
}

#[test]
fn the_kubelet_is_never_started_with_a_removed_flag() {
    let mut sim = with_extra_flags("--network-plugin=cni --node-ip=192.0.2.10");
    sim.kubelet_version = "1.24.2";
    sim.assert_untouched("", "RemovedFlag");

    assert_eq!(sim.apply("kubelet.remove_flags = ['network-plugin']"), "");
    assert_eq!(
        sim.text("/etc/default/kubelet"),
        "KUBELET_EXTRA_ARGS=\"--node-ip=192.0.2.10\"\n"
    );
}

#[test]
fn editing_the_file_is_no_fix_where_a_flag_wins() {
    let sim = with_extra_flags("--max-pods=5");
    assert_eq!(sim.apply("kubelet.config.maxPods = 6"), "Overridden");

    let sim = with_extra_flags("--cgroup-driver=cgroupfs");
    let key_only = "kubelet.config.cgroupDriver = 'systemd'";
    sim.assert_untouched(key_only, "CgroupDriverMismatch");

    let without_flag = format!("{key_only}\nkubelet.remove_flags = ['cgroup-driver']");
    assert_eq!(sim.apply(&without_flag), "");
}

#[test]
fn a_key_that_an_import_would_wipe_is_refused() {
    let sim = Sim::new(Runtimes::Containerd);
    sim.put(CONTAINERD, "version = 2\nimports = ['conf.d/*.toml']\n");
    sim.put(
        "/etc/containerd/conf.d/mirror.toml",
        "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry]\nconfig_path = '/certs'\n",
    );

    sim.assert_untouched("", "CgroupDriverMismatch");
}

#[test]
fn hosts_is_accepted_once_the_flag_is_dropped() {
    const PROFILE: &str =
        "runtime.docker = { config.hosts = ['unix:///run/docker.sock'], remove_flags = ['host'] }";
    let sim = Sim::running(Runtimes::Docker);
    assert_eq!(sim.apply(PROFILE), "");

    let drop_in = sim.text("/etc/systemd/system/docker.service.d/90-plimsoll.conf");
    assert!(drop_in.ends_with("ExecStart=\nExecStart=/usr/bin/dockerd\n"));
    assert!(sim.text(DAEMON).contains("hosts"));
    assert_eq!(sim.systemctl(), ["daemon-reload", "restart docker.service"]);

    sim.assert_untouched(PROFILE, "");
}

#[test]
fn a_flag_that_a_later_drop_in_would_cancel_is_refused() {
    let sim = Sim::running(Runtimes::Containerd);
    sim.put(
        "/etc/systemd/system/kubelet.service.d/override.conf",
        &format!("[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --config={KUBELET}\n"),
    );
    assert_eq!(sim.apply(""), "");
    assert!(!sim.log().is_empty());

    sim.assert_untouched("kubelet.flags.node-labels = 'rack=r12'", "Overridden");
}
