//! Changes that leave every program answering, and the pod that judges them.

use super::pods::{NETWORK_NAMESPACES, PAUSE};
use super::sim::{CONTAINERD, KUBELET, NOTHING, Sim, reasons};
use crate::engine::Mode;
use crate::machine::Machine;
use crate::node::{GenerationVerdict, ProofOutcome};

const GOOD: &str = "kubelet.config.providerID = 'fine'";
const NO_SANDBOX: &str = "runtime.containerd.config.debug.format = 'no-sandbox'";
const NO_NETWORK: &str = "[runtime.containerd.config.plugins.'io.containerd.grpc.v1.cri'.cni]\n\
    ip_pref = 'no-network'";

#[track_caller]
fn assert_kept(sim: &Sim, change: &str, outcome: ProofOutcome, words: &str) {
    assert_eq!(sim.apply(change), "", "{change}");
    sim.assert_no_trace();

    let generation = sim.last_generation();
    let proof = generation.proof.unwrap();
    assert_eq!(generation.verdict, GenerationVerdict::Good);
    assert_eq!(proof.outcome, outcome, "{proof:?}");
    assert!(proof.message.contains(words), "{proof:?}");
}

#[test]
fn a_good_change_is_proved_within_its_hold_and_a_pass_with_no_change_tries_nothing() {
    let sim = Sim::worker();
    let began = sim.elapsed();
    assert_eq!(sim.dry_run(GOOD), "");
    assert!(sim.pods.borrow().tried.is_empty());

    assert_kept(&sim, GOOD, ProofOutcome::Started, "the pod network");
    assert_eq!((sim.elapsed() - began).as_secs(), 15);

    sim.log();
    assert_eq!(sim.apply(GOOD), "");
    assert_eq!(sim.steps_taken(), 0);
    assert_eq!(sim.pods.borrow().tried, [false, false]);
}

#[test]
fn a_change_that_breaks_only_new_pods_is_rolled_back() {
    for bad in [
        NO_SANDBOX,
        NO_NETWORK,
        "runtime.containerd.config.debug.format = 'no-container'",
        "runtime.sandbox_image = 'localhost/pause:typo'",
        "kubelet.config.providerID = 'no-sandbox'",
    ] {
        let sim = Sim::worker();
        let good = [CONTAINERD, KUBELET].map(|path| sim.text(path));

        let done = sim.converge(bad, Mode::Apply).unwrap();
        assert_eq!(reasons(&done), "RolledBack", "{bad}");
        assert_eq!([CONTAINERD, KUBELET].map(|path| sim.text(path)), good);
        sim.assert_no_trace();

        let message = &done.failures().next().unwrap().message;
        assert!(message.ends_with("on the pod network: no way"), "{message}");
        assert!(sim.elapsed().as_secs() < 100, "it waited for the timeout");

        sim.log();
        sim.assert_untouched(bad, "RolledBack");
    }
}

#[test]
fn a_node_without_slots_to_spare_gets_no_pod() {
    // Three pods run. The last limit is the Node's, from before the kubelet's file was changed.
    for (before, after, of_node) in [(3, 200, None), (200, 4, None), (200, 201, Some(3))] {
        let sim = Sim::worker();
        assert_eq!(sim.apply(&format!("kubelet.config.maxPods = {before}")), "");
        sim.pods.borrow_mut().tried.clear();
        sim.pods.borrow_mut().bound.as_mut().unwrap().slots = of_node;

        let change = format!("kubelet.config.maxPods = {after}");
        assert_kept(&sim, &change, ProofOutcome::NotTried, "pod slots are taken");

        let had_room_before = before > 4 && of_node.is_none();
        assert_eq!(sim.pods.borrow().tried.len(), usize::from(had_room_before));
    }
}

#[test]
fn an_api_server_or_a_registry_that_is_down_rejects_nothing() {
    let sim = Sim::worker();
    sim.pods.borrow_mut().bound = None;
    assert_kept(&sim, GOOD, ProofOutcome::Started, "the host's network");

    // What is wrong on the node still shows.
    assert_eq!(sim.apply(NO_SANDBOX), "RolledBack");

    let sim = Sim::worker();
    sim.pods.borrow_mut().api_fails_on = Some("fine");
    assert_kept(&sim, GOOD, ProofOutcome::Started, "the host's network");

    let sim = Sim::worker();
    sim.pods.borrow_mut().images.clear();
    let change = format!("runtime.sandbox_image = '{PAUSE}'");
    assert_kept(&sim, &change, ProofOutcome::NotTried, "is not on the node");
}

#[test]
fn a_node_whose_pods_do_not_start_can_be_changed_until_they_do() {
    let sim = Sim::worker();
    sim.pods.borrow_mut().is_broken = true;
    assert_kept(&sim, NO_SANDBOX, ProofOutcome::Failed, "before the change");

    sim.pods.borrow_mut().is_broken = false;
    assert_kept(&sim, GOOD, ProofOutcome::Started, "the pod network");
}

#[test]
fn a_crash_at_any_step_leaves_no_pod_and_keeps_no_bad_change() {
    for (change, expected) in [(GOOD, ""), (NO_SANDBOX, "RolledBack")] {
        let whole = Sim::worker();
        whole.apply(change);

        for step in 0..whole.steps_taken() {
            let sim = Sim::worker();
            sim.fake.borrow_mut().power_left = Some(step);
            sim.converge(change, Mode::Apply).ok();
            sim.fake.borrow_mut().power_left = None;

            // With no API server, the kubelet would leave the pod running.
            sim.pods.borrow_mut().bound = None;
            assert_eq!(sim.apply(change), expected, "after {step} steps");
            sim.assert_no_trace();
            assert!(!sim.text(CONTAINERD).contains("no-sandbox"));
        }
    }
}

#[test]
fn a_change_after_which_the_pods_do_not_fit_needs_a_drain() {
    // The machine has 4 CPUs and 8 GiB, of which three pods request 1.5 and 3.
    for (change, fits) in [
        ("maxPods = 3", true),
        ("maxPods = 2", false),
        ("kubeReserved.cpu = '2'", true),
        ("kubeReserved.cpu = '2600m'", false),
        ("systemReserved.memory = '5Gi'", false),
        ("evictionHard.'memory.available' = '70%'", false),
    ] {
        let mut sim = Sim::worker();
        let change = format!("kubelet.config.{change}");
        if !fits {
            assert_eq!(sim.dry_run(&change), "NeedsDrain", "{change}");
            sim.assert_untouched(&change, "NeedsDrain");
            sim.drained = true;
        }
        assert_eq!(sim.apply(&change), "", "{change}");
    }
}

#[test]
fn without_the_api_server_only_a_change_that_takes_room_away_waits() {
    let sim = Sim::worker();
    sim.pods.borrow_mut().bound = None;

    sim.assert_untouched("kubelet.config.kubeReserved.cpu = '2'", "NeedsDrain");
    sim.assert_untouched("kubelet.config.maxPods = 2", "NeedsDrain");
    assert_eq!(sim.log(), NOTHING);
    assert_eq!(sim.apply("kubelet.config.maxPods = 3"), "");
}

#[test]
fn a_change_that_cuts_the_kubelet_off_from_its_api_server_is_rolled_back() {
    let cut_off = "kubelet.config.providerID = 'cut-off'";
    let sim = Sim::worker();
    let done = sim.converge(cut_off, Mode::Apply).unwrap();
    assert_eq!(reasons(&done), "RolledBack");
    assert!(done.failures().all(|it| it.message.contains("Lease")));
    sim.assert_no_trace();

    // A server that plimsoll cannot reach either says nothing of the change.
    let sim = Sim::worker();
    sim.pods.borrow_mut().api_fails_on = Some("cut-off");
    assert_eq!(sim.apply(cut_off), "");

    // Nor is a kubelet that was cut off already kept from the next change.
    sim.pods.borrow_mut().api_fails_on = None;
    assert_eq!(
        sim.apply(&format!("{cut_off}\nkubelet.config.maxPods = 50")),
        ""
    );
}

#[test]
fn a_sysctl_that_stops_new_pods_is_rolled_back() {
    let sim = Sim::worker();
    let limit = "kernel.sysctl.user.max_net_namespaces";
    assert_eq!(sim.apply(&format!("{limit} = 0")), "RolledBack");
    assert_eq!(sim.text(NETWORK_NAMESPACES).trim(), "1000");

    assert_kept(&sim, &format!("{limit} = 9"), ProofOutcome::Started, "");
    assert_eq!(sim.systemctl(), NOTHING);
}

#[test]
fn a_change_does_not_escape_its_proof() {
    let mut sim = Sim::worker();
    let no_images = "runtime.containerd.config.debug.format = 'no-images'";
    assert_eq!(sim.apply(no_images), "RolledBack");
    sim.assert_no_trace();

    let elsewhere = "kubelet.config.staticPodPath = ''";
    sim.put("/etc/kubernetes/manifests/balancer.yaml", "");
    sim.log();
    sim.assert_untouched(elsewhere, "NeedsDrain");

    sim.drained = true;
    assert_kept(&sim, elsewhere, ProofOutcome::NotTried, "staticPodPath");
}

#[test]
fn a_removal_that_meets_the_kubelets_own_is_tried_again() {
    let sim = Sim::worker();
    sim.pods.borrow_mut().bound = None;
    sim.pods.borrow_mut().failing_removals = 9;

    assert_eq!(sim.apply(GOOD), "");
    sim.assert_no_trace();
}

#[test]
fn a_doubt_of_pods_is_settled_by_a_pod_and_asked_again_until_one_starts() {
    let sim = Sim::worker();
    let doubting = crate::node::ConvergeOptions {
        doubts_pods: true,
        ..sim.options(crate::engine::Mode::Apply)
    };
    let with_doubt = || {
        let done = crate::node::converge(&mut sim.clone(), &super::sim::profile(""), doubting);
        super::sim::reasons(&done.unwrap())
    };
    assert_eq!(with_doubt(), "");

    sim.pods.borrow_mut().is_broken = true;
    assert_eq!(sim.apply(""), "");
    assert_eq!(with_doubt(), "PodDoesNotStart");
    assert_eq!(sim.apply(""), "PodDoesNotStart");

    sim.pods.borrow_mut().is_broken = false;
    assert_eq!(sim.apply(""), "");
    sim.assert_no_trace();
    sim.log();
    sim.assert_untouched("", "");
}
