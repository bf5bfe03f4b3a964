//! What a kubelet takes up only once: its Node's labels and taints, its huge pages, its program.

use serde_json::json;

use super::ownership::kubeadm_node;
use super::sim::{Sim, profile, reasons};
use crate::Reason;
use crate::capacity::{HugePages, LABELS_RECORD};
use crate::engine::Mode;
use crate::machine::{Action, Machine};
use crate::node::{BoundPod, BoundPods, Component, ConvergeOptions, ConvergeReport, converge};

const TAINT: &str =
    "kubelet.config.registerWithTaints = [{ key = 'db', value = 'a', effect = 'NoSchedule' }]";
const RESTART: [&str; 1] = ["restart kubelet.service"];

fn adopted_node() -> Sim {
    let sim = kubeadm_node();
    assert_eq!(sim.apply(""), "");
    sim.log();
    sim
}

fn agents_pass(sim: &Sim) -> ConvergeReport {
    let options = ConvergeOptions {
        unattended: true,
        ..sim.options(Mode::Apply)
    };
    converge(&mut sim.clone(), &profile(""), options).unwrap()
}

fn warns_of_staleness(done: &ConvergeReport) -> bool {
    done.warnings.iter().any(|it| it.code == Reason::NodeStale)
}

#[test]
fn only_the_labels_of_a_profile_that_was_kept_are_published() {
    let sim = adopted_node();
    let recorded = || sim.record(LABELS_RECORD).unwrap();
    assert_eq!(recorded(), None);

    assert_eq!(sim.apply("kubelet.flags.node-labels = 'rack=r12'"), "");
    assert_eq!(recorded(), Some(json!({"rack": "r12"})));

    let breaks = "kubelet = { flags.node-labels = 'rack=r13', config.clusterDomain = 'exits' }";
    let reserved = "kubelet.flags.node-labels = 'node-restriction.kubernetes.io/a=b'";
    assert_eq!(sim.apply(breaks), "RolledBack");
    assert_eq!(sim.apply(reserved), "InvalidValue");
    assert_eq!(sim.dry_run("kubelet.flags.node-labels = 'rack=r14'"), "");
    assert_eq!(recorded(), Some(json!({"rack": "r12"})));

    assert_eq!(sim.apply(""), "");
    assert_eq!(recorded(), Some(json!({})));
}

fn set_node_taints(sim: &Sim, taints: Option<&[&str]>) {
    sim.pods.borrow_mut().bound = Some(BoundPods {
        taints: taints.map(|taints| taints.iter().map(ToString::to_string).collect()),
        ..BoundPods::default()
    });
}

#[track_caller]
fn assert_refused_until(sim: &Sim, toml: &str, words: &str) {
    let done = sim.converge(toml, Mode::Apply).unwrap();
    assert_eq!(reasons(&done), "TaintsNotApplied");
    assert!(sim.log().is_empty());

    let message = &done.failures().next().unwrap().message;
    assert!(message.contains(&format!("NAME {words}`")), "{message}");
}

#[test]
fn a_change_of_taints_is_refused_until_the_node_has_had_it() {
    let sim = adopted_node();
    assert_refused_until(&sim, TAINT, "db=a:NoSchedule");

    set_node_taints(&sim, Some(&["other:NoExecute"]));
    assert_refused_until(&sim, TAINT, "db=a:NoSchedule");
    let as_flag = "kubelet.flags.register-with-taints = 'gpu=:NoExecute'";
    assert_refused_until(&sim, as_flag, "gpu:NoExecute");

    set_node_taints(&sim, Some(&["db=a:NoSchedule"]));
    assert_eq!(sim.apply(TAINT), "");
    sim.log();

    assert_refused_until(&sim, "kubelet.config.maxPods = 200", "db=a:NoSchedule-");
    assert_refused_until(&sim, &TAINT.replace("'a'", "'b'"), "db=b:NoSchedule");

    // The way back to a generation is never barred.
    assert_eq!(sim.apply(""), "");
}

#[test]
fn a_kubelet_that_has_yet_to_register_takes_any_taint() {
    let sim = adopted_node();
    set_node_taints(&sim, None);
    assert_eq!(sim.apply(TAINT), "");
}

#[test]
fn a_sysctl_that_the_kubelet_would_set_back_is_refused() {
    let sim = adopted_node();
    sim.put("/proc/sys/vm/overcommit_memory", "1\n");

    sim.assert_untouched("kernel.sysctl.vm.overcommit_memory = 0", "Overridden");
    sim.assert_untouched("kernel.sysctl.'kernel/panic' = 30", "Overridden");
    assert_eq!(sim.apply("kernel.sysctl.vm.overcommit_memory = 1"), "");
}

/// The machine has `count`, and its Node says `counted`.
fn set_huge_pages(sim: &mut Sim, count: u64, counted: Option<u64>) {
    let size_bytes = 2 << 20;
    sim.hardware.huge_pages = vec![HugePages { size_bytes, count }];
    sim.pods.borrow_mut().counted_huge_pages =
        counted.map(|count| vec![HugePages { size_bytes, count }]);
}

#[test]
fn huge_pages_that_the_kubelet_has_not_counted_restart_it_once() {
    let mut sim = adopted_node();
    for counted in [None, Some(64)] {
        set_huge_pages(&mut sim, 64, counted);
        sim.assert_untouched("", "");
    }

    set_huge_pages(&mut sim, 64, Some(0));
    assert_eq!(reasons(&agents_pass(&sim)), "");
    assert_eq!(sim.systemctl(), RESTART);

    // The Node has stayed as it was.
    assert!(warns_of_staleness(&agents_pass(&sim)));
    assert!(sim.log().is_empty());
}

#[test]
fn huge_pages_that_leave_the_pods_too_little_need_a_drain() {
    let mut sim = adopted_node();
    set_huge_pages(&mut sim, 2048, Some(0));
    sim.put("/sys/fs/cgroup/kubepods.slice/cgroup.events", "populated 1");

    // The pods cannot be listed, so what they request is unknown.
    sim.assert_untouched("", "NeedsDrain");

    let pod = BoundPod {
        name: "database".into(),
        requests: [0, 5 << 30, 0],
    };
    sim.pods.borrow_mut().bound = Some(BoundPods {
        pods: vec![pod],
        ..BoundPods::default()
    });
    sim.assert_untouched("", "NeedsDrain");

    sim.drained = true;
    assert_eq!(sim.apply(""), "");
    assert_eq!(sim.systemctl(), RESTART);
}

fn run_from(sim: &Sim, file: &str) {
    let pid = sim.unit(&Component::Kubelet.unit()).unwrap().main_pid;
    sim.put(&format!("/proc/{pid}/stat"), "");

    let link = Action::Link {
        path: format!("/proc/{pid}/exe").into(),
        target: file.into(),
    };
    sim.clone().perform(&link).unwrap();
    sim.log();
}

#[test]
fn a_kubelet_whose_file_was_replaced_is_restarted_only_when_someone_asks() {
    for file in ["/usr/bin/kubelet (deleted)", "/usr/bin/kubelet.old"] {
        let sim = adopted_node();
        run_from(&sim, "/usr/bin/kubelet");
        sim.assert_untouched("", "");

        run_from(&sim, file);
        assert!(warns_of_staleness(&agents_pass(&sim)));
        assert!(sim.log().is_empty());

        assert_eq!(sim.apply(""), "");
        assert_eq!(sim.systemctl(), RESTART);
    }
}

#[test]
fn a_kubelet_that_a_script_starts_is_not_taken_for_a_replaced_one() {
    let sim = adopted_node();
    sim.put("/usr/bin/kubelet", "#!/bin/sh\nexec /opt/kubelet \"$@\"\n");
    run_from(&sim, "/opt/kubelet");

    sim.assert_untouched("", "");
}
