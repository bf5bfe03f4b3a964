//! What a fresh node gets, what an adopted one keeps, and whose keys are whose.

use super::sim::{CONTAINERD, DAEMON, KUBELET, Runtimes, Sim, reasons};
use crate::engine::Mode;

const KUBEADM_UNIT: &str = "\
[Service]
ExecStart=/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf \
    --config=/var/lib/kubelet/config.yaml
";
const KUBEADM_CONFIG: &str = "\
# from kubeadm
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
kubeReserved:
  memory: 1024Mi  # measured by hand
syncFrequency: 0s
";
const KUBEADM_CONTAINERD: &str = "\
version = 2
[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]
runtime_type = 'io.containerd.runc.v2'
options.SystemdCgroup = true
";

/// A node that kubeadm has joined, and plimsoll has not yet seen.
pub fn kubeadm_node() -> Sim {
    let sim = Sim::new(Runtimes::Containerd);
    sim.put("/lib/systemd/system/kubelet.service", KUBEADM_UNIT);
    sim.put("/etc/kubernetes/kubelet.conf", "");
    sim.put(KUBELET, KUBEADM_CONFIG);
    sim.put(CONTAINERD, KUBEADM_CONTAINERD);

    let checkpoint = "/var/lib/kubelet/cpu_manager_state";
    sim.put(checkpoint, r#"{"policyName":"none"}"#);
    sim.start(&["containerd", "kubelet"]);
    sim
}

#[test]
fn a_fresh_node_starts_its_runtime_first_and_a_second_pass_does_nothing() {
    let sim = Sim::new(Runtimes::Docker);
    assert_eq!(sim.apply(""), "");

    let mut started = sim.systemctl();
    started.retain(|line| !line.starts_with("enable"));
    let expected = [
        "daemon-reload",
        "start containerd.service",
        "start docker.service",
        "start kubelet.service",
    ];
    assert_eq!(started, expected);

    assert_eq!(sim.apply(""), "");
    assert_eq!(sim.steps_taken(), 0);
}

#[test]
fn with_docker_alone_the_kubelet_takes_dockers_containerd() {
    let sim = Sim::new(Runtimes::Docker);
    sim.put(CONTAINERD, "# Docker's own\ndisabled_plugins = [\"cri\"]\n");
    assert_eq!(sim.apply(""), "");

    let with_cri = "# Docker's own\ndisabled_plugins = []\nversion = 2\n";
    assert!(sim.text(CONTAINERD).starts_with(with_cri));
    let endpoint = "unix:///run/containerd/containerd.sock";
    assert!(sim.text(KUBELET).contains(endpoint));
}

#[test]
fn with_cri_dockerd_installed_the_kubelet_takes_that() {
    let sim = Sim::new(Runtimes::Docker);
    sim.put("/usr/bin/cri-dockerd", "");
    assert_eq!(sim.apply(""), "");

    assert!(sim.text(KUBELET).contains("unix:///run/cri-dockerd.sock"));
    assert!(sim.text(DAEMON).contains("native.cgroupdriver=systemd"));
    let last = [
        "start cri-docker.service",
        "enable kubelet.service",
        "start kubelet.service",
    ];
    assert!(sim.systemctl().ends_with(&last.map(String::from)));
}

#[test]
fn an_empty_value_is_a_gap_to_fill() {
    let sim = Sim::new(Runtimes::Containerd);
    sim.put(KUBELET, "cgroupDriver: ''\nstaticPodPath:\n");
    assert_eq!(sim.apply(""), "");

    let filled = "cgroupDriver: systemd\nstaticPodPath: /etc/kubernetes/manifests\n";
    assert!(sim.text(KUBELET).starts_with(filled));
}

#[test]
fn a_running_node_whose_values_agree_is_adopted_without_a_change() {
    let profile = "[kubelet.config]\n\
                   maxPods = 110\n\
                   kubeReserved.memory = '1Gi'\n\
                   syncFrequency = '60s'";
    kubeadm_node().assert_untouched(profile, "");
}

#[test]
fn a_node_first_seen_while_it_boots_is_adopted_too() {
    let sim = kubeadm_node();
    sim.stop_all();

    assert_eq!(sim.apply(""), "");
    let only_starts = [
        "systemctl start containerd.service",
        "systemctl start kubelet.service",
    ];
    assert_eq!(sim.log(), only_starts);
}

#[test]
fn a_flags_only_kubelet_in_podman_is_adopted_and_never_guessed_at() {
    let sim = kubeadm_node();
    let unit = "\
[Service]
EnvironmentFile=/etc/sysconfig/heat-params
ExecStart=/bin/bash -c '/usr/bin/podman run --name kubelet hyperkube:v1.23 kubelet $ARGS'
";
    let environment = r#"TRUSTEE_PASSWORD=hunter2
ARGS="--cgroup-driver=systemd --max-pods=50 --kubeconfig /etc/kubernetes/kubelet.conf"
"#;
    sim.put("/etc/systemd/system/kubelet.service", unit);
    sim.put("/etc/sysconfig/heat-params", environment);

    let agrees = "kubelet.config = { maxPods = 50, cgroupDriver = 'systemd' }";
    sim.assert_untouched(agrees, "");

    // Its container has no volume that a configuration file could be in.
    sim.assert_untouched("kubelet.config.podPidsLimit = 60", "CannotPassFlag");

    let bad = "kubelet.flags.max-pods = 60\nruntime.containerd.config.debug.address = '/exits'";
    assert_eq!(sim.apply(bad), "RolledBack");
    assert_eq!(sim.text("/etc/sysconfig/heat-params"), environment);
    assert_eq!(sim.apply(agrees), "");

    let records = format!("{:?}", sim.fake.borrow().records);
    assert!(!records.contains("hunter2"));
}

#[test]
fn a_first_file_does_not_switch_eviction_on() {
    let sim = kubeadm_node();
    let unit = "[Service]\nExecStart=/usr/bin/kubelet --cgroup-driver=systemd\n";
    sim.put("/lib/systemd/system/kubelet.service", unit);
    sim.put(KUBELET, "");

    assert_eq!(sim.apply("kubelet.config.maxPods = 60"), "");
    assert!(sim.text(KUBELET).contains("evictionHard: {}\n"));

    sim.log();
    sim.assert_untouched("kubelet.config.maxPods = 60", "");
}

#[test]
fn a_dropped_key_returns_to_what_it_was() {
    let sim = kubeadm_node();
    sim.put("/proc/sys/vm/swappiness", "60\n");

    let profile = "kernel.sysctl.vm.swappiness = 0\n\
                   [kubelet.config]\n\
                   kubeReserved.memory = '2Gi'\n\
                   evictionHard.'memory.available' = '1Gi'";
    assert_eq!(sim.apply(profile), "");
    let config = sim.text(KUBELET);
    assert!(config.contains("  memory: 2Gi  # measured by hand\n"));
    assert!(
        config.contains("  nodefs.available: 10%\n"),
        "the other thresholds keep their defaults"
    );

    assert_eq!(sim.apply(""), "");
    assert_eq!(sim.text(KUBELET), KUBEADM_CONFIG);
    assert_eq!(sim.text("/proc/sys/vm/swappiness"), "60");
    assert_eq!(sim.systemctl(), ["restart kubelet.service"; 2]);
}

#[test]
fn drift_is_repaired_and_other_peoples_keys_stay() {
    let sim = Sim::running(Runtimes::Containerd);
    let with_their_key = format!("{}port: 10251\n", sim.text(KUBELET));

    sim.put(KUBELET, &with_their_key.replace("systemd", "cgroupfs"));
    assert_eq!(sim.apply(""), "");
    assert_eq!(sim.text(KUBELET), with_their_key);

    sim.put(KUBELET, "{{ mangled");
    assert_eq!(sim.apply(""), "");
    assert_eq!(sim.text(KUBELET), with_their_key);
    let kept_aside = sim.text(&format!("{KUBELET}.plimsoll-broken"));
    assert_eq!(kept_aside, "{{ mangled");
}

#[test]
fn dockerd_is_only_reloaded_for_keys_that_it_reloads() {
    let sim = Sim::running(Runtimes::Docker);
    assert_eq!(sim.apply("runtime.docker.config.labels = ['a=b']"), "");
    assert_eq!(sim.systemctl(), ["reload docker.service"]);

    let with_mtu = "runtime.docker.config = { labels = ['a=b'], mtu = 1400 }";
    assert_eq!(sim.apply(with_mtu), "");
    assert_eq!(sim.systemctl(), ["restart docker.service"]);
}

#[test]
fn live_restore_is_switched_on_before_dockerd_is_restarted() {
    let sim = Sim::new(Runtimes::Docker);
    sim.start(&["containerd", "docker"]);
    assert_eq!(sim.apply(""), "");

    let mut told = sim.systemctl();
    told.retain(|line| line.contains("docker"));
    assert_eq!(told, ["reload docker.service", "restart docker.service"]);
}

#[test]
fn a_dry_run_writes_nothing_and_shows_keys_without_their_secrets() {
    let mut sim = Sim::running(Runtimes::Docker);
    sim.docker_version = "26.1";
    let profile = "runtime.docker.config = { mtu = 1400, http-proxy = 'http://me:hunter2@proxy' }";

    let done = sim.converge(profile, Mode::DryRun).unwrap();
    assert_eq!(reasons(&done), "");
    assert_eq!(sim.steps_taken(), 0);

    let mut steps = done.report.steps.iter();
    let diff = steps.find_map(|step| step.changes.get("diff")).unwrap();
    assert_eq!(diff, "+mtu: 1400\n+http-proxy: \"http://<hidden>@proxy\"\n");
}

#[test]
fn an_adopted_file_that_agrees_already_is_watched_and_restored() {
    let declared = "kubelet.config.cgroupDriver = 'systemd'";
    let sim = kubeadm_node();
    sim.put("/sys/fs/cgroup/kubepods.slice/cgroup.events", "populated 1");

    let done = sim.converge(declared, Mode::Apply).unwrap();
    assert!(done.files.contains(&KUBELET.into()), "{:?}", done.files);
    assert_eq!(sim.log(), [""; 0]);

    for damaged in [KUBEADM_CONFIG.replace("systemd", "cgroupfs"), String::new()] {
        sim.put(KUBELET, &damaged);
        assert_eq!(sim.apply(declared), "");
        assert_eq!(sim.text(KUBELET), KUBEADM_CONFIG);
    }

    // The value that it goes back to is the node's own, and not that of the edit.
    sim.log();
    sim.assert_untouched("", "");
}
