use super::sim::{CONTAINERD, DAEMON, KUBELET, Sim, reasons};
use crate::engine::Mode;

const NOTHING: [&str; 0] = [];
const KUBEADM_CONFIG: &str = "# from kubeadm\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n\
    cgroupDriver: systemd\nkubeReserved:\n  memory: 1024Mi  # measured by hand\nsyncFrequency: 0s\n";

fn kubeadm_node() -> Sim {
    let sim = Sim::new(false);
    sim.put("/lib/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml\n");
    sim.put("/etc/kubernetes/kubelet.conf", "");
    sim.put(KUBELET, KUBEADM_CONFIG);
    sim.put(
        "/var/lib/kubelet/cpu_manager_state",
        r#"{"policyName":"none"}"#,
    );
    sim.put(CONTAINERD, "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = true\n");
    ["containerd", "kubelet"]
        .iter()
        .for_each(|unit| sim.fake.borrow_mut().start(unit));
    sim
}

#[test]
fn a_fresh_node_starts_its_runtime_first_and_a_second_pass_does_nothing() {
    let sim = Sim::new(true);
    assert_eq!(sim.apply(""), "");
    let started: Vec<String> = sim
        .systemctl()
        .into_iter()
        .filter(|line| !line.starts_with("enable"))
        .collect();
    assert_eq!(
        started,
        [
            "daemon-reload",
            "start containerd.service",
            "start docker.service",
            "start kubelet.service"
        ]
    );
    assert_eq!(
        (sim.apply("").as_str(), sim.fake.borrow().log.len()),
        ("", 0)
    );
}

#[test]
fn with_docker_the_kubelet_takes_cri_dockerd_or_else_dockers_containerd() {
    let sim = Sim::new(true);
    sim.put(CONTAINERD, "# Docker's own\ndisabled_plugins = [\"cri\"]\n");
    assert_eq!(sim.apply(""), "");
    assert!(
        sim.text(CONTAINERD)
            .starts_with("# Docker's own\ndisabled_plugins = []\nversion = 2\n")
    );
    assert!(
        sim.text(KUBELET)
            .contains("unix:///run/containerd/containerd.sock")
    );

    let sim = Sim::new(true);
    sim.put("/usr/bin/cri-dockerd", "");
    assert_eq!(sim.apply(""), "");
    assert!(
        sim.text(KUBELET).contains("unix:///run/cri-dockerd.sock")
            && sim.text(DAEMON).contains("native.cgroupdriver=systemd")
    );
    assert!(
        sim.systemctl().ends_with(
            &[
                "start cri-docker.service",
                "enable kubelet.service",
                "start kubelet.service"
            ]
            .map(String::from)
        )
    );
}

#[test]
fn an_empty_value_is_a_gap_to_fill() {
    let sim = Sim::new(false);
    sim.put(KUBELET, "cgroupDriver: ''\nstaticPodPath:\n");
    assert_eq!(sim.apply(""), "");
    assert!(
        sim.text(KUBELET)
            .starts_with("cgroupDriver: systemd\nstaticPodPath: /etc/kubernetes/manifests\n")
    );
}

#[test]
fn a_running_node_whose_values_agree_is_adopted_without_a_change() {
    let sim = kubeadm_node();
    assert_eq!(
        sim.apply(
            "[kubelet.config]\nmaxPods = 110\nkubeReserved.memory = '1Gi'\nsyncFrequency = '60s'"
        ),
        ""
    );
    assert_eq!(sim.log(), NOTHING);
}

#[test]
fn a_node_first_seen_while_it_boots_is_adopted_too() {
    let sim = kubeadm_node();
    sim.fake
        .borrow_mut()
        .units
        .values_mut()
        .for_each(|unit| (unit.active, unit.main_pid) = (false, 0));
    assert_eq!(sim.apply(""), "");
    assert_eq!(
        sim.log(),
        [
            "systemctl start containerd.service",
            "systemctl start kubelet.service"
        ]
    );
}

#[test]
fn a_flags_only_kubelet_in_podman_is_adopted_and_never_guessed_at() {
    let sim = kubeadm_node();
    let unit = "[Service]\nEnvironmentFile=/etc/sysconfig/heat-params\nExecStart=/bin/bash -c '/usr/bin/podman run --name kubelet hyperkube:v1.23 kubelet $ARGS'\n";
    sim.put("/etc/systemd/system/kubelet.service", unit);
    sim.put("/etc/sysconfig/heat-params", "TRUSTEE_PASSWORD=hunter2\nARGS=\"--cgroup-driver=systemd --max-pods=50 --kubeconfig /etc/kubernetes/kubelet.conf\"\n");
    assert_eq!(
        sim.apply("kubelet.config = { maxPods = 50, cgroupDriver = 'systemd' }"),
        ""
    );
    assert_eq!(sim.apply("kubelet.config.maxPods = 60"), "CannotPassFlag");
    assert_eq!(sim.log(), NOTHING);
    assert!(!format!("{:?}", sim.fake.borrow().records).contains("hunter2"));
}

#[test]
fn a_dropped_key_returns_to_what_it_was() {
    let sim = kubeadm_node();
    sim.put("/proc/sys/vm/swappiness", "60\n");
    let given = "kernel.sysctl.vm.swappiness = 0\n[kubelet.config]\nkubeReserved.memory = '2Gi'\nevictionHard.'memory.available' = '1Gi'";
    assert_eq!(sim.apply(given), "");
    assert!(
        sim.text(KUBELET)
            .contains("  memory: 2Gi  # measured by hand\n")
    );
    assert!(
        sim.text(KUBELET).contains("  nodefs.available: 10%\n"),
        "the other thresholds keep their defaults"
    );
    assert_eq!(sim.apply(""), "");
    assert_eq!(
        (
            sim.text(KUBELET).as_str(),
            sim.text("/proc/sys/vm/swappiness").as_str()
        ),
        (KUBEADM_CONFIG, "60")
    );
    assert_eq!(sim.systemctl(), ["restart kubelet.service"; 2]);
}

#[test]
fn drift_is_repaired_and_other_peoples_keys_stay() {
    let sim = Sim::running(false);
    let ours = sim.text(KUBELET);
    sim.put(
        KUBELET,
        &format!("{}port: 10251\n", ours.replace("systemd", "cgroupfs")),
    );
    assert_eq!(
        (sim.apply(""), sim.text(KUBELET)),
        (String::new(), format!("{ours}port: 10251\n"))
    );
    sim.put(KUBELET, "{{ mangled");
    assert_eq!(
        (sim.apply(""), sim.text(KUBELET)),
        (String::new(), format!("{ours}port: 10251\n"))
    );
    assert_eq!(
        sim.text(&format!("{KUBELET}.plimsoll-broken")),
        "{{ mangled"
    );
}

#[test]
fn dockerd_is_only_reloaded_for_keys_that_it_reloads() {
    let sim = Sim::running(true);
    assert_eq!(sim.apply("runtime.docker.config.labels = ['a=b']"), "");
    assert_eq!(sim.systemctl(), ["reload docker.service"]);
    assert_eq!(
        sim.apply("runtime.docker.config = { labels = ['a=b'], mtu = 1400 }"),
        ""
    );
    assert_eq!(sim.systemctl(), ["restart docker.service"]);
}

#[test]
fn live_restore_is_switched_on_before_dockerd_is_restarted() {
    let sim = Sim::new(true);
    ["containerd", "docker"]
        .iter()
        .for_each(|unit| sim.fake.borrow_mut().start(unit));
    assert_eq!(sim.apply(""), "");
    let told: Vec<String> = sim
        .systemctl()
        .into_iter()
        .filter(|line| line.contains("docker"))
        .collect();
    assert_eq!(told, ["reload docker.service", "restart docker.service"]);
}

#[test]
fn a_dry_run_writes_nothing_and_shows_keys_without_their_secrets() {
    let sim = Sim::running(true);
    let done = sim
        .converge(
            "runtime.docker.config = { mtu = 1400, http-proxy = 'http://me:hunter2@proxy' }",
            Mode::DryRun,
        )
        .unwrap();
    let diff = done
        .report
        .steps
        .iter()
        .find_map(|step| step.changes.get("diff"))
        .unwrap();
    assert_eq!(diff, "+mtu: 1400\n+http-proxy: \"http://<hidden>@proxy\"\n");
    assert_eq!(
        (reasons(&done).as_str(), sim.fake.borrow().log.len()),
        ("", 0)
    );
}
