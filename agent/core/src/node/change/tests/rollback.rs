use super::sim::{CONTAINERD, DAEMON, KUBELET, Sim, profile, reasons};
use crate::engine::Mode;
use crate::machine::{Action, Machine, Verb};
use crate::node::{Component, History, Verdict, roll_back};

const PROGRAMS: [Component; 3] = [Component::Containerd, Component::Docker, Component::Kubelet];

fn files(sim: &Sim) -> [String; 3] {
    [CONTAINERD, DAEMON, KUBELET].map(|path| sim.text(path))
}

fn assert_runs(sim: &Sim, expected: &[String; 3], context: &str) {
    assert_eq!(&files(sim), expected, "{context}");
    assert_eq!(
        &PROGRAMS.map(|program| sim.seen(program)),
        expected,
        "{context}"
    );
    assert!(
        PROGRAMS
            .iter()
            .all(|program| sim.unit(&program.unit()).unwrap().active),
        "{context}"
    );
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
        let mut sim = Sim::running(true);
        let good = files(&sim);
        let done = sim.converge(bad, Mode::Apply).unwrap();
        assert_eq!(reasons(&done), "RolledBack", "{bad}");
        assert!(done.report.steps.iter().any(|step| {
            step.comment
                .ends_with("\n  E0101 command failed: no such policy")
        }));
        assert_runs(&sim, &good, bad);
        assert_eq!(
            sim.systemctl().iter().any(|line| line.contains("kubelet")),
            bad.starts_with("kubelet"),
            "{bad}"
        );
        assert_eq!(
            (sim.apply(bad).as_str(), sim.log()),
            ("RolledBack", vec![]),
            "{bad}"
        );
        sim.retry = true;
        assert_eq!(
            (sim.apply(bad).as_str(), sim.log().is_empty()),
            ("RolledBack", false)
        );
        assert_eq!((sim.apply("").as_str(), sim.log()), ("", vec![]), "{bad}");
    }
}

#[test]
fn drift_is_still_repaired_while_a_profile_is_refused_or_held() {
    for bad in [
        "kubelet.config.providerID = 'exits'",
        "kubelet.config.maxPods = 'many'",
    ] {
        let sim = Sim::running(true);
        let good = files(&sim);
        let reason = sim.apply(bad);
        sim.put(CONTAINERD, "");
        assert_eq!(sim.apply(bad), reason);
        assert_runs(&sim, &good, bad);
    }
}

#[test]
fn a_repair_that_fails_once_is_tried_again_but_not_for_ever() {
    let drifted = |sim: &Sim, more: &str| {
        sim.put(
            KUBELET,
            &format!(
                "{}{more}",
                sim.text(KUBELET).replace("AlwaysAllow", "Webhook")
            ),
        );
    };
    let sim = Sim::running(true);
    let good = files(&sim);
    drifted(&sim, "providerID: deaf\n");
    assert_eq!(sim.apply(""), "RollbackFailed");
    sim.put(KUBELET, &good[2].replace("AlwaysAllow", "Webhook"));
    assert_eq!(sim.apply(""), "");
    assert_runs(&sim, &good, "repaired");

    for _ in 0..2 {
        sim.put(KUBELET, &good[2]);
        sim.clone()
            .perform(&Action::Control {
                verb: Verb::Restart,
                unit: Component::Kubelet.unit(),
            })
            .unwrap();
        drifted(&sim, "providerID: deaf\n");
        assert_eq!(sim.apply(""), "RollbackFailed");
    }
    sim.log();
    assert_eq!((sim.apply("").as_str(), sim.log()), ("RolledBack", vec![]));
}

#[test]
fn with_nothing_good_to_go_back_to_a_failure_is_left_in_place() {
    let sim = Sim::new(false);
    assert_eq!(
        sim.apply("kubelet.config.providerID = 'exits'"),
        "Unhealthy"
    );
    assert!(sim.text(KUBELET).contains("exits"));
    assert_eq!(sim.apply(""), "");
    let verdicts: Vec<Verdict> = History::load(&sim)
        .unwrap()
        .generations
        .iter()
        .map(|generation| generation.verdict)
        .collect();
    assert_eq!(verdicts, [Verdict::LeftInPlace, Verdict::Good]);
}

#[test]
fn rollback_holds_an_earlier_generation_until_the_profile_changes() {
    const NEWER: &str = "kubelet.config.maxPods = 20";
    let sim = Sim::running(true);
    let first = files(&sim);
    assert_eq!(sim.apply(NEWER), "");
    let done = roll_back(
        &mut sim.clone(),
        &profile(NEWER),
        None,
        sim.options(Mode::Apply),
    )
    .unwrap();
    assert_eq!(
        (reasons(&done).as_str(), sim.apply(NEWER).as_str()),
        ("", "RolledBack")
    );
    assert_runs(&sim, &first, "held");
    assert_eq!(sim.apply("kubelet.config.maxPods = 21"), "");
    assert!(sim.text(KUBELET).contains("maxPods: 21"));
    assert_eq!(
        roll_back(
            &mut sim.clone(),
            &profile(""),
            Some(99),
            sim.options(Mode::Apply)
        )
        .err()
        .unwrap()
        .reason
        .as_str(),
        "NoSuchGeneration"
    );
}

#[test]
fn a_crash_at_any_step_ends_with_one_whole_generation_running() {
    let all_three = |provider| {
        format!(
            "runtime = {{ sandbox_image = 'new', docker.config.mtu = 1400 }}\nkubelet = {{ config.providerID = '{provider}', flags.v = 2 }}"
        )
    };
    for (changed, is_good) in [(all_three("fine"), true), (all_three("flaps"), false)] {
        let whole = Sim::running(true);
        let old = files(&whole);
        whole.apply(&changed);
        let (end, steps) = (files(&whole), whole.fake.borrow().log.len());
        assert_eq!(end != old, is_good);
        // After the crash, the machine may have rebooted, and the operator may have taken the change back.
        for (step, reboots, next, expected) in (0..steps).flat_map(|step| {
            [
                (step, false, &*changed, &end),
                (step, true, &changed, &end),
                (step, true, "", &old),
            ]
        }) {
            let mut sim = Sim::running(true);
            sim.fake.borrow_mut().power_left = Some(step);
            sim.converge(&changed, Mode::Apply).ok();
            sim.fake.borrow_mut().power_left = None;
            for program in PROGRAMS.iter().filter(|_| reboots) {
                sim.perform(&Action::Control {
                    verb: Verb::Restart,
                    unit: program.unit(),
                })
                .unwrap();
            }
            sim.apply(next);
            assert_runs(
                &sim,
                expected,
                &format!("{next:?} after {step} of {steps} steps, reboot {reboots}"),
            );
            sim.log();
            sim.apply(next);
            assert_eq!(sim.log(), [""; 0], "after {step} steps");
        }
    }
}
