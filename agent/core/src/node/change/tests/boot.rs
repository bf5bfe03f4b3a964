//! The first boot after a change.

use std::time::Duration;

use super::rollback::rollback;
use super::sim::{CONTAINERD, KUBELET, Sim, reasons};
use crate::machine::Machine;
use crate::node::GenerationVerdict::{Good, RolledBack};
use crate::node::{GenerationHistory, GenerationVerdict, ProofOutcome};

const GOOD: &str = "kubelet.config.maxPods = 50\n";
const LEFTOVER: &str = "kubelet.config.providerID = 'leftover'\n";
const UNTIL_BOOT: &str = "runtime.containerd.config.debug.format = 'until-boot'\n";

/// A worker that has had each of these profiles, and has then been rebooted.
fn rebooted_after(profiles: &[&str]) -> Sim {
    let sim = Sim::worker();
    for profile in profiles {
        assert_eq!(sim.apply(profile), "", "{profile}");
    }
    sim.reboot();
    sim
}

fn verdicts(sim: &Sim) -> Vec<GenerationVerdict> {
    let history = GenerationHistory::load(sim).unwrap();
    history.generations.iter().map(|it| it.verdict).collect()
}

#[test]
fn a_good_change_is_proved_at_one_boot_only() {
    let sim = rebooted_after(&[GOOD]);
    assert_eq!(sim.apply(GOOD), "");
    assert_eq!(sim.systemctl(), [""; 0]);
    sim.assert_no_trace();

    let proof = sim.last_generation().boot_proof.unwrap();
    assert_eq!(proof.outcome, ProofOutcome::Started);

    sim.reboot();
    sim.assert_untouched(GOOD, "");
}

#[test]
fn a_generation_that_fails_after_a_boot_is_rolled_back_and_no_longer_good() {
    for bad in [LEFTOVER, UNTIL_BOOT] {
        let sim = rebooted_after(&[GOOD, bad]);
        assert_eq!(sim.apply(bad), "RolledBack", "{bad}");
        assert_eq!(verdicts(&sim), [Good, Good, RolledBack]);
        assert!(sim.text(KUBELET).contains("maxPods: 50"));
        assert!(!sim.text(CONTAINERD).contains("until-boot"));
        sim.assert_no_trace();

        sim.log();
        sim.assert_untouched(bad, "RolledBack");
        assert!(rollback(&sim, bad, Some(3)).is_err());
    }
}

#[test]
fn it_goes_back_past_every_generation_that_has_the_fault() {
    let later = format!("{LEFTOVER}kubelet.config.maxPods = 60");
    let sim = rebooted_after(&[GOOD, LEFTOVER, &later]);

    assert_eq!(sim.apply(&later), "RolledBack");
    assert_eq!(verdicts(&sim), [Good, Good, RolledBack, RolledBack]);
    assert!(sim.text(KUBELET).contains("maxPods: 50"));
}

#[test]
fn a_power_cut_across_the_site_rolls_nothing_back() {
    let sim = rebooted_after(&[GOOD]);
    let bound = sim.pods.borrow_mut().bound.take();
    sim.pods.borrow_mut().exits_until = Duration::MAX;

    assert_eq!(sim.apply(GOOD), "Unhealthy");
    assert!(!sim.log().iter().any(|line| line.starts_with("write")));
    let proof = sim.last_generation().boot_proof.unwrap();
    assert_eq!(proof.outcome, ProofOutcome::NotTried);

    // The API server is back first, and the node's own programs a minute later.
    sim.pods.borrow_mut().bound = bound;
    sim.pods.borrow_mut().exits_until = sim.elapsed() + Duration::from_secs(60);
    sim.apply(GOOD);
    assert_eq!(sim.apply(GOOD), "");
    assert_eq!(verdicts(&sim), [Good, Good]);
    assert!(sim.text(KUBELET).contains("maxPods: 50"));
}

#[test]
fn a_bad_generation_is_rolled_back_once_its_api_server_is_up() {
    let sim = rebooted_after(&[LEFTOVER]);
    let bound = sim.pods.borrow_mut().bound.take();
    sim.apply(LEFTOVER);
    assert_eq!(verdicts(&sim), [Good, Good]);

    sim.pods.borrow_mut().bound = bound;
    assert_eq!(sim.apply(LEFTOVER), "RolledBack");
    assert_eq!(verdicts(&sim), [Good, RolledBack]);
}

#[test]
fn a_fault_that_no_earlier_generation_cures_is_not_the_generations() {
    let sim = rebooted_after(&[GOOD]);
    sim.pods.borrow_mut().is_broken = true;

    assert_eq!(sim.apply(GOOD), "PodDoesNotStart");
    assert_eq!(verdicts(&sim), [Good, Good]);
    assert!(sim.text(KUBELET).contains("maxPods: 50"));
    let proof = sim.last_generation().boot_proof.unwrap();
    assert_eq!(proof.outcome, ProofOutcome::Failed);

    sim.log();
    sim.assert_untouched(GOOD, "");
}

#[test]
fn a_rollback_that_mends_a_boot_condemns_the_generation_that_it_leaves() {
    let sim = rebooted_after(&[GOOD, LEFTOVER]);
    assert_eq!(reasons(&rollback(&sim, LEFTOVER, None).unwrap()), "");
    assert_eq!(verdicts(&sim), [Good, Good, RolledBack, Good]);
}

#[test]
fn a_record_of_an_earlier_release_asks_for_no_proof() {
    let sim = rebooted_after(&[UNTIL_BOOT]);
    let mut fake = sim.fake.borrow_mut();
    let record = fake.records.get_mut("node").unwrap();
    record.as_object_mut().unwrap().remove("unbooted").unwrap();
    drop(fake);

    sim.assert_untouched(UNTIL_BOOT, "");
}

#[test]
fn a_fault_that_a_restart_cures_is_not_the_generations() {
    let sim = rebooted_after(&[GOOD]);
    sim.pods.borrow_mut().needs_restart = true;

    assert_eq!(sim.apply(GOOD), "");
    assert_eq!(verdicts(&sim), [Good, Good]);
    let proof = sim.last_generation().boot_proof.unwrap();
    assert_eq!(proof.outcome, ProofOutcome::Started);
}
