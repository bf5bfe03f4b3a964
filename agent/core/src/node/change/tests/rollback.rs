//! Changes that break a program, and crashes in the middle of a change.

use super::sim::{CONTAINERD, DAEMON, KUBELET, NOTHING, Outage, Runtimes, Sim, profile, reasons};
use crate::Failure;
use crate::engine::Mode;
use crate::machine::{Machine, Verb};
use crate::node::{Component, ConvergeReport, GenerationHistory, GenerationVerdict, roll_back};

const PROGRAMS: [Component; 3] = [Component::Containerd, Component::Docker, Component::Kubelet];

/// The main file of each of `PROGRAMS`.
fn files(sim: &Sim) -> [String; 3] {
    [CONTAINERD, DAEMON, KUBELET].map(|path| sim.text(path))
}

/// These files are on disk, and every program is up and was started with them.
#[track_caller]
fn assert_runs(sim: &Sim, expected: &[String; 3], context: &str) {
    assert_eq!(&files(sim), expected, "{context}");

    for (program, file) in PROGRAMS.into_iter().zip(expected) {
        assert_eq!(&sim.seen(program), file, "{context}");
        assert!(sim.unit(&program.unit()).unwrap().active, "{context}");
    }
}

#[test]
fn every_way_of_not_working_is_rolled_back_and_not_tried_again() {
    for bad in [
        "kubelet.config.providerID = 'exits'",
        "kubelet.config.providerID = 'flaps'",
        "kubelet.config.providerID = 'deaf'",
        "runtime.sandbox_image = 'deaf'\nkubelet.config.maxPods = 20",
        "runtime.docker.config.bridge = 'exits'",
        "runtime.docker.config.labels = ['ignored']",
    ] {
        let mut sim = Sim::running(Runtimes::Docker);
        let good = files(&sim);

        let done = sim.converge(bad, Mode::Apply).unwrap();
        assert_eq!(reasons(&done), "RolledBack", "{bad}");
        assert_runs(&sim, &good, bad);

        let quoted = "\n  E0101 command failed: no such policy";
        let steps = &done.report.steps;
        assert!(steps.iter().any(|step| step.comment.ends_with(quoted)));

        let touched_kubelet = sim.systemctl().iter().any(|line| line.contains("kubelet"));
        assert_eq!(touched_kubelet, bad.starts_with("kubelet"), "{bad}");

        // It is held back until someone asks for another try, or the profile changes.
        sim.assert_untouched(bad, "RolledBack");
        sim.retry = true;
        assert_eq!(sim.apply(bad), "RolledBack");
        assert!(!sim.log().is_empty());
        sim.assert_untouched("", "");
    }
}

#[test]
fn drift_is_still_repaired_while_a_profile_is_refused_or_held() {
    for bad in [
        "kubelet.config.providerID = 'exits'",
        "kubelet.config.maxPods = 'many'",
    ] {
        let sim = Sim::running(Runtimes::Docker);
        let good = files(&sim);
        let reason = sim.apply(bad);

        sim.put(CONTAINERD, "");
        assert_eq!(sim.apply(bad), reason);
        assert_runs(&sim, &good, bad);
    }
}

#[test]
fn a_repair_that_fails_once_is_tried_again_but_not_for_ever() {
    let sim = Sim::running(Runtimes::Docker);
    let good = files(&sim);
    let [_, _, good_kubelet] = &good;

    // The second edit also adds a key of someone else's, which a repair keeps and is broken by.
    let drifted = good_kubelet.replace("AlwaysAllow", "Webhook");
    let beyond_repair = format!("{drifted}providerID: deaf\n");

    sim.put(KUBELET, &beyond_repair);
    assert_eq!(sim.apply(""), "RollbackFailed");
    sim.put(KUBELET, &drifted);
    assert_eq!(sim.apply(""), "");
    assert_runs(&sim, &good, "repaired");

    for _ in 0..2 {
        sim.put(KUBELET, good_kubelet);
        sim.control(Verb::Restart, Component::Kubelet);
        sim.put(KUBELET, &beyond_repair);
        assert_eq!(sim.apply(""), "RollbackFailed");
    }
    sim.log();
    sim.assert_untouched("", "RolledBack");
}

#[test]
fn with_nothing_good_to_go_back_to_a_failure_is_left_in_place() {
    let sim = Sim::new(Runtimes::Containerd);
    let bad = "kubelet.config.providerID = 'exits'";
    assert_eq!(sim.apply(bad), "Unhealthy");
    assert!(sim.text(KUBELET).contains("exits"));

    assert_eq!(sim.apply(""), "");

    let history = GenerationHistory::load(&sim).unwrap();
    let verdicts: Vec<_> = history.generations.iter().map(|it| it.verdict).collect();
    let expected = [GenerationVerdict::LeftInPlace, GenerationVerdict::Good];
    assert_eq!(verdicts, expected);
}

/// `plimsoll rollback`, on a node whose configuration is `declared`.
pub fn rollback(sim: &Sim, declared: &str, to: Option<u64>) -> Result<ConvergeReport, Failure> {
    let options = sim.options(Mode::Apply);
    roll_back(&mut sim.clone(), &profile(declared), to, options)
}

#[test]
fn rollback_holds_an_earlier_generation_until_the_profile_changes() {
    const NEWER: &str = "kubelet.config.maxPods = 20";
    let sim = Sim::running(Runtimes::Docker);
    let first = files(&sim);
    assert_eq!(sim.apply(NEWER), "");

    assert_eq!(reasons(&rollback(&sim, NEWER, None).unwrap()), "");
    assert_eq!(sim.apply(NEWER), "RolledBack");
    assert_runs(&sim, &first, "held");

    assert_eq!(sim.apply("kubelet.config.maxPods = 21"), "");
    assert!(sim.text(KUBELET).contains("maxPods: 21"));

    let failure = rollback(&sim, "", Some(99)).err().unwrap();
    assert_eq!(failure.reason.as_str(), "NoSuchGeneration");
}

#[test]
fn each_rollback_goes_further_back() {
    let sim = Sim::running(Runtimes::Containerd);
    let declared = "kubelet.config.maxPods = 23";
    for change in [
        "kubelet.config.maxPods = 21",
        "kubelet.config.maxPods = 22",
        declared,
    ] {
        assert_eq!(sim.apply(change), "");
    }

    for expected in ["maxPods: 22", "maxPods: 21"] {
        assert_eq!(reasons(&rollback(&sim, declared, None).unwrap()), "");
        assert!(sim.text(KUBELET).contains(expected));
    }
    assert_eq!(reasons(&rollback(&sim, declared, None).unwrap()), "");
    assert!(rollback(&sim, declared, None).is_err());
}

#[test]
fn a_write_that_fails_is_undone_around_and_the_failure_says_so() {
    let change = "kubelet.config.maxPods = 20\nruntime.sandbox_image = 'new'";
    for (unwritable, other) in [(KUBELET, CONTAINERD), (CONTAINERD, KUBELET)] {
        let mut sim = Sim::running(Runtimes::Docker);
        let good = files(&sim);
        sim.outage = Some(Outage::Writing(unwritable, ""));

        for _ in 0..2 {
            let done = sim.converge(change, Mode::Apply).unwrap();
            assert_eq!(reasons(&done), "WriteFailed");
            assert_runs(&sim, &good, unwritable);
            assert_eq!(done.report.changed(), 0);

            let message = &done.failures().next().unwrap().message;
            assert!(
                message.ends_with(&format!("undone: put back {other}")),
                "{message}"
            );
        }

        sim.outage = None;
        assert_eq!(sim.apply(change), "");
    }
}

#[test]
fn an_undo_goes_on_past_a_file_that_takes_no_write_and_is_finished_later() {
    let bad = "kubelet.config.providerID = 'exits'\nruntime.sandbox_image = 'new'";
    let mut sim = Sim::running(Runtimes::Docker);
    let good = files(&sim);
    sim.outage = Some(Outage::Writing(CONTAINERD, "new"));

    let done = sim.converge(bad, Mode::Apply).unwrap();
    assert_eq!(reasons(&done), "RollbackFailed");
    assert_eq!(sim.seen(Component::Kubelet), good[2]);
    let message = &done.failures().next().unwrap().message;
    for words in [format!("write {CONTAINERD}"), format!("put back {KUBELET}")] {
        assert!(message.contains(&words), "{message}");
    }

    // Until the file can be written, no pass restarts anything.
    sim.log();
    assert!(sim.converge(bad, Mode::Apply).is_err());
    assert_eq!(sim.log(), NOTHING);

    sim.outage = None;
    assert_eq!(sim.apply(bad), "RolledBack");
    assert_runs(&sim, &good, "finished");
}

#[test]
fn the_history_names_each_setting_of_a_change_and_of_a_repair() {
    let sim = Sim::running(Runtimes::Containerd);
    let change = "kubelet.config.maxPods = 20\nkubelet.flags.v = 2\n\
        runtime.containerd.config.plugins.'io.containerd.grpc.v1.cri'.registry.configs.a.auth.password = 'hunter2'";
    assert_eq!(sim.apply(change), "");
    sim.put(
        KUBELET,
        &sim.text(KUBELET).replace("maxPods: 20", "maxPods: 7"),
    );
    assert_eq!(sim.apply(change), "");
    assert_eq!(sim.apply(change), "");

    let history = GenerationHistory::load(&sim).unwrap();
    let generation = history.generations.last().unwrap();
    for setting in ["maxPods: unset -> 20", "--v: unset -> \"2\""] {
        assert!(
            generation.settings.iter().any(|it| it == setting),
            "{generation:?}"
        );
    }
    assert!(!generation.settings.concat().contains("hunter2"));

    let [repair] = &generation.repairs[..] else {
        panic!("{generation:?}");
    };
    assert_eq!(repair.settings, ["maxPods: 7 -> 20"]);
    assert_eq!(repair.changes.last().unwrap(), "restart kubelet.service");
}

/// A running node that lost its power after so many steps of this change.
fn crashed_during(change: &str, steps: usize) -> Sim {
    let sim = Sim::running(Runtimes::Docker);
    sim.fake.borrow_mut().power_left = Some(steps);
    sim.converge(change, Mode::Apply).ok();
    sim.fake.borrow_mut().power_left = None;
    sim
}

#[test]
fn a_crash_at_any_step_ends_with_one_whole_generation_running() {
    for (provider, is_good) in [("fine", true), ("flaps", false)] {
        let change = format!(
            "runtime = {{ sandbox_image = 'new', docker.config.mtu = 1400 }}\n\
             kubelet = {{ config.providerID = '{provider}', flags.v = 2 }}"
        );
        let change = change.as_str();

        // Without a crash.
        let whole = Sim::running(Runtimes::Docker);
        let old = files(&whole);
        whole.apply(change);
        let end = files(&whole);
        assert_eq!(end != old, is_good);

        // After one, the machine may have rebooted, and the operator may have taken the change
        // back.
        let sequels = [
            (false, change, &end),
            (true, change, &end),
            (true, "", &old),
        ];
        for step in 0..whole.steps_taken() {
            for (reboots, next, expected) in sequels {
                let context = format!("{next:?} after {step} steps, reboot {reboots}");
                let sim = crashed_during(change, step);
                if reboots {
                    for program in PROGRAMS {
                        sim.control(Verb::Restart, program);
                    }
                }

                sim.apply(next);
                assert_runs(&sim, expected, &context);

                sim.log();
                sim.apply(next);
                assert_eq!(sim.log(), NOTHING, "{context}");
            }
        }
    }
}
