//! `plimsoll adopt`, and a kubelet that another program joins.

use super::ownership::kubeadm_node;
use super::sim::{CONTAINERD, DAEMON, KUBELET, Runtimes, Sim, reasons};
use crate::engine::Mode;
use crate::machine::{Action, Machine};
use crate::node::{Component, GenerationHistory, adopt};
use crate::{Failure, Reason};

const UNIT: &str = "/lib/systemd/system/kubelet.service";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const BOOTSTRAP: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const HEADER: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
const WAITS: &str = "\
kubelet = { wait_for_join = true, config.maxPods = 200 }
runtime.containerd.config.oom_score = -999
";

fn printed(sim: &Sim, with_secrets: bool) -> Result<String, Failure> {
    let adoption = adopt(sim, None, with_secrets, sim.options(Mode::DryRun))?;
    Ok(adoption.profile)
}

fn remove(sim: &Sim, path: &str) {
    let path = path.into();
    sim.clone().perform(&Action::Remove { path }).unwrap();
    sim.log();
}

/// As image-builder leaves it: the kubelet's unit names files that are not there yet.
fn node_before_join() -> Sim {
    let sim = Sim::new(Runtimes::Containerd);
    let flags =
        format!("--bootstrap-kubeconfig={BOOTSTRAP} --kubeconfig={KUBECONFIG} --config={KUBELET}");
    sim.put(
        UNIT,
        &format!("[Service]\nExecStart=/usr/bin/kubelet {flags}\n"),
    );
    sim.put(CONTAINERD, "version = 2\n");
    sim.start(&["containerd"]);
    sim
}

fn join(sim: &Sim) {
    sim.put(KUBELET, HEADER);
    sim.put(KUBECONFIG, "");
    sim.start(&["kubelet"]);
}

#[test]
fn the_kubelet_is_left_alone_until_its_join_is_over_and_is_then_adopted() {
    let sim = node_before_join();

    let waiting = sim.converge(WAITS, Mode::Apply).unwrap();
    assert_eq!(reasons(&waiting), "");
    assert!(waiting.awaits_join && waiting.files.contains(&KUBECONFIG.into()));
    assert!(sim.seen(Component::Containerd).contains("oom_score = -999"));
    assert!(sim.log().iter().all(|line| !line.contains("kubelet")));

    // It has written its kubeconfig, and has no certificate yet.
    sim.put(BOOTSTRAP, "");
    join(&sim);
    sim.assert_untouched(WAITS, "");

    sim.put("/var/lib/kubelet/pki/kubelet-client-current.pem", "");
    let joined = sim.converge(WAITS, Mode::Apply).unwrap();
    assert!(reasons(&joined).is_empty() && !joined.awaits_join);
    assert_eq!(sim.text(KUBELET), format!("{HEADER}maxPods: 200\n"));
    assert_eq!(sim.systemctl(), ["restart kubelet.service"]);

    // It stays adopted without the key.
    sim.assert_untouched(&WAITS.replace("wait_for_join = true,", ""), "");
}

#[test]
fn settings_that_waited_for_the_join_are_rolled_back_like_any_change() {
    let sim = node_before_join();
    let bad = "kubelet = { wait_for_join = true, config.clusterDomain = 'exits' }";
    assert_eq!(sim.apply(bad), "");

    join(&sim);
    assert_eq!(sim.apply(bad), "RolledBack");
    assert_eq!(sim.seen(Component::Kubelet), HEADER);

    sim.log();
    sim.assert_untouched(bad, "RolledBack");
    assert_eq!(GenerationHistory::load(&sim).unwrap().current, Some(1));
}

#[test]
fn a_kubelet_that_is_being_joined_again_keeps_its_keys() {
    let sim = node_before_join();
    join(&sim);
    assert_eq!(sim.apply(WAITS), "");

    remove(&sim, KUBECONFIG);
    sim.assert_untouched(WAITS, "");

    sim.put(KUBECONFIG, "");
    sim.assert_untouched(WAITS, "");
    assert_eq!(sim.apply("kubelet.wait_for_join = true"), "");
    assert_eq!(sim.text(KUBELET), HEADER);
}

#[test]
fn a_node_that_plimsoll_set_up_keeps_its_defaults_whatever_a_later_profile_says() {
    for key in ["adopt", "wait_for_join"] {
        let sim = Sim::running(Runtimes::Containerd);

        let profile = format!("kubelet.{key} = true");
        let done = sim.converge(&profile, Mode::Apply).unwrap();

        assert!(
            done.warnings
                .iter()
                .any(|it| it.code == Reason::CannotAdopt)
        );
        assert!(sim.log().is_empty());
    }
}

#[test]
fn a_runtime_that_is_stopped_and_serves_no_kubelet_is_not_adopted() {
    let sim = kubeadm_node();
    let unit = "[Service]\nExecStart=/usr/bin/dockerd -H fd://\n";
    sim.put("/lib/systemd/system/docker.service", unit);
    sim.put(DAEMON, r#"{"log-driver": "journald"}"#);
    assert!(!printed(&sim, false).unwrap().contains("docker"));

    sim.start(&["docker"]);
    assert!(printed(&sim, false).unwrap().contains("journald"));
}

#[test]
fn a_secret_that_plimsoll_wrote_is_neither_printed_unasked_nor_dropped() {
    let sim = kubeadm_node();
    let login = "registries.'images.example' = { username = 'a', password = 'hunter2' }";
    assert_eq!(sim.apply(login), "");
    sim.log();

    let refusal = printed(&sim, false).unwrap_err();
    assert_eq!(refusal.reason, Reason::CannotAdopt);
    assert!(refusal.message.contains("--with-secrets"), "{refusal}");

    sim.assert_untouched(&printed(&sim, true).unwrap(), "");
}
