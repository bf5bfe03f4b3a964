//! Kernel arguments on a simulated node that GRUB boots. One that holds `panics` resets the
//! machine, and the values in `pods.rs` work in an argument too.

use std::path::Path;

use proptest::prelude::*;

use super::rollback::rollback;
use super::sim::{KUBELET, Sim, reasons};
use crate::engine::Mode;
use crate::machine::{Action, Command, Files, Machine};
use crate::node::{GenerationVerdict, ProofOutcome, RebootConsent};

const MENU: &str = "/boot/grub/grub.cfg";
const CUSTOM_MENU: &str = "/boot/grub/custom.cfg";
const ENVIRONMENT: &str = "/boot/grub/grubenv";
/// Whether GRUB manages to write its environment.
const FORGETS: &str = "/grub-forgets";
const OWN_MENU: &str = "\
set default=\"0\"
save_env next_entry
menuentry 'Debian' {
\tsavedefault
\tlinux\t/vmlinuz root=/dev/a ro
}
menuentry 'Recovery' {
\tlinux\t/vmlinuz root=/dev/a ro single
}
source custom.cfg
";
const OWN_ENTRY: &str = "menuentry 'Firmware' {\n\tfwsetup\n}\n";
const HUGE_PAGES: &str = "kernel.arguments = ['hugepages=64']\nkubelet.config.maxPods = 50\n";
const WHEN_REQUIRED: &str = "kernel.reboot_when_required = true";

impl Sim {
    fn with_grub() -> Self {
        let sim = Self::worker();
        sim.put(MENU, OWN_MENU);
        sim.put(CUSTOM_MENU, OWN_ENTRY);
        sim.put(ENVIRONMENT, "");
        sim.put(FORGETS, "");
        sim.put("/grub-probe/--target=fs", "ext2\n");
        sim.boot();

        // This pass proves the boot of the first generation.
        assert_eq!(sim.apply(""), "");
        sim.log();
        sim
    }

    /// Stands in for `grub-editenv` and `systemctl reboot`.
    pub(super) fn run_boot_tool(&self, command: &Command) {
        let words: Vec<&str> = command.arguments.iter().map(String::as_str).collect();
        match words[..] {
            [ENVIRONMENT, "set", setting] => self.put(ENVIRONMENT, setting),
            [ENVIRONMENT, "unset", _] => self.put(ENVIRONMENT, ""),
            ["reboot"] => self.pods.borrow_mut().is_going_down = true,
            _ => {}
        }
    }

    /// Does what GRUB and the kernel would.
    fn boot(&self) {
        let is_trial = self.text(ENVIRONMENT) == "next_entry=plimsoll-trial";
        if self.text(FORGETS) != "never" {
            self.put(ENVIRONMENT, "");
        }
        self.fake.borrow_mut().power_left = None;
        self.pods.borrow_mut().is_going_down = false;

        let menu = self.text(if is_trial { CUSTOM_MENU } else { MENU });
        let mut lines = menu.lines();
        let line = lines.find_map(|it| it.strip_prefix("\tlinux\t")).unwrap();
        if line.contains("panics") {
            assert!(
                is_trial && line.contains("panic=10"),
                "it never boots again"
            );
            return self.boot();
        }

        self.put(
            "/proc/cmdline",
            &format!("BOOT_IMAGE={line}\n").replace('\'', ""),
        );
        self.reboot();
    }

    /// An operator's pass, and then the agent's after each boot. Gives the reboots that passes
    /// asked for, and the last pass's failures.
    fn apply_with_reboot(&self, toml: &str) -> (u32, String) {
        self.follow_boots(toml, self.allowing_reboots().apply(toml))
    }

    fn allowing_reboots(&self) -> Self {
        let mut sim = self.clone();
        sim.reboot = RebootConsent::Operator;
        sim
    }

    fn follow_boots(&self, toml: &str, mut failures: String) -> (u32, String) {
        let mut reboots = 0;
        while self.pods.borrow().is_going_down {
            reboots += 1;
            assert!(reboots <= 2, "it reboots without end");
            self.boot();
            failures = self.apply(toml);
        }
        (reboots, failures)
    }

    #[track_caller]
    fn assert_as_before(&self) {
        assert_eq!(
            self.text("/proc/cmdline"),
            "BOOT_IMAGE=/vmlinuz root=/dev/a ro\n"
        );
        assert_eq!(self.text(MENU), OWN_MENU);
        assert_eq!(self.text(CUSTOM_MENU), OWN_ENTRY);
        assert!(!self.text(KUBELET).contains("maxPods: 50"));
    }
}

#[test]
fn without_consent_nothing_of_the_profile_is_applied() {
    let sim = Sim::with_grub();
    sim.assert_untouched(HUGE_PAGES, "NeedsReboot");
    assert_eq!(sim.dry_run(HUGE_PAGES), "NeedsReboot");
    sim.assert_untouched("kernel.module_options.kvm.nested = true", "NeedsReboot");
    assert_eq!(sim.apply("kernel.arguments = ['ro']"), "");
}

#[test]
fn arguments_become_the_default_after_a_pod_has_started_and_go_when_dropped() {
    let sim = Sim::with_grub();
    assert_eq!(sim.apply_with_reboot(HUGE_PAGES), (1, String::new()));
    assert!(sim.text(KUBELET).contains("maxPods: 50"));
    assert_eq!(sim.text(MENU).matches("hugepages=64").count(), 1);
    assert_eq!(sim.text(CUSTOM_MENU), OWN_ENTRY);

    let proof = sim.last_generation().boot_proof.unwrap();
    assert_eq!(proof.outcome, ProofOutcome::Started);

    sim.boot();
    assert!(
        sim.text("/proc/cmdline")
            .ends_with("ro plimsoll.added=1 hugepages=64\n")
    );
    assert_eq!(sim.apply_with_reboot(HUGE_PAGES), (0, String::new()));

    assert_eq!(sim.apply(""), "NeedsReboot");
    assert_eq!(sim.apply_with_reboot(""), (1, String::new()));
    sim.boot();
    sim.assert_as_before();
}

#[test]
fn a_bad_argument_falls_back_and_gets_no_second_reboot() {
    for (argument, reboots, cause) in [
        ("panics", 1, "BootFailed"),
        ("no-sandbox", 2, "PodDoesNotStart"),
        ("no-network", 2, "PodDoesNotStart"),
        ("cuts-off", 2, "Unhealthy"),
    ] {
        let sim = Sim::with_grub();
        sim.pods.borrow_mut().api_fails_on = Some("cuts-off");
        let bad = HUGE_PAGES.replace("hugepages=64", argument);

        assert_eq!(sim.apply_with_reboot(&bad), (reboots, "RolledBack".into()));
        sim.assert_as_before();

        let mut history = crate::node::GenerationHistory::load(&sim)
            .unwrap()
            .generations;
        history.retain(|it| it.verdict == GenerationVerdict::RolledBack);
        assert_eq!(history[0].failure.as_ref().unwrap().reason.as_str(), cause);

        assert_eq!(sim.apply_with_reboot(&bad), (0, "RolledBack".into()));
        assert_eq!(sim.apply_with_reboot(HUGE_PAGES), (1, String::new()));
    }
}

#[test]
fn a_loader_that_does_not_forget_a_failed_trial_is_made_to() {
    let sim = Sim::with_grub();
    sim.put(FORGETS, "never");
    let bad = HUGE_PAGES.replace("hugepages=64", "no-sandbox");

    assert_eq!(sim.apply_with_reboot(&bad), (2, "RolledBack".into()));
    sim.assert_as_before();
}

#[test]
fn arguments_are_not_kept_if_no_pod_can_be_tried_with_them() {
    let sim = Sim::with_grub();
    let first = sim.allowing_reboots().apply(HUGE_PAGES);
    sim.pods.borrow_mut().images.clear();

    assert_eq!(
        sim.follow_boots(HUGE_PAGES, first),
        (2, "RolledBack".into())
    );
    sim.assert_as_before();
}

#[test]
fn both_of_ubuntu_s_ways_to_boot_an_entry_get_the_arguments() {
    let sim = Sim::with_grub();
    let both = "\tlinux\t/vmlinuz root=/dev/a ro\n\tlinux\t/vmlinuz root=/dev/a ro panic=-1\n\tinitrdfail\n";
    sim.put(
        MENU,
        &OWN_MENU.replace("\tlinux\t/vmlinuz root=/dev/a ro\n", both),
    );

    let first = sim.allowing_reboots().apply(HUGE_PAGES);
    assert!(sim.text(CUSTOM_MENU).contains("\tset initrdfail=1\n"));
    assert!(!sim.text(CUSTOM_MENU).contains("\tinitrdfail\n"));
    assert_eq!(sim.follow_boots(HUGE_PAGES, first), (1, String::new()));
    assert_eq!(sim.text(MENU).matches("hugepages=64").count(), 2);
}

#[test]
fn arguments_that_an_image_has_brought_hold_under_any_loader() {
    let sim = Sim::with_grub();
    sim.put("/proc/cmdline", "ro plimsoll.added=1 hugepages=64\n");
    assert_eq!(sim.apply(HUGE_PAGES), "");
}

#[test]
fn a_new_profile_ends_the_failure_after_a_required_reboot() {
    let sim = Sim::with_grub();
    sim.put("/run/reboot-required", "");
    sim.allowing_reboots().apply(WHEN_REQUIRED);
    sim.boot();
    sim.pods.borrow_mut().is_broken = true;

    assert_eq!(sim.apply(WHEN_REQUIRED), "PodDoesNotStart");
    assert_eq!(sim.apply(""), "");
}

#[test]
fn a_setting_that_fails_after_the_boot_takes_the_arguments_with_it() {
    let sim = Sim::with_grub();
    let bad = format!("{HUGE_PAGES}kubelet.config.providerID = 'exits'");

    assert_eq!(sim.apply_with_reboot(&bad), (2, "RolledBack".into()));
    sim.assert_as_before();
}

#[test]
fn no_reboot_is_made_or_asked_for_what_would_be_refused_anyway() {
    let sim = Sim::with_grub();
    let misspelt = format!("{HUGE_PAGES}kubelet.config.maxpods = 1");
    assert_eq!(sim.apply(&misspelt), "MisspelledKey");
    assert_eq!(
        sim.apply_with_reboot(&misspelt),
        (0, "MisspelledKey".into())
    );

    for (target, answer) in [("fs", "btrfs"), ("abstraction", "diskfilter lvm")] {
        let sim = Sim::with_grub();
        sim.put(&format!("/grub-probe/--target={target}"), answer);
        assert_eq!(
            sim.apply_with_reboot(HUGE_PAGES),
            (0, "CannotTryBoot".into())
        );
        sim.assert_as_before();
    }
}

#[test]
fn a_grant_reboots_only_a_node_that_is_still_cordoned() {
    let mut sim = Sim::with_grub();
    sim.reboot = RebootConsent::Grant;
    assert_eq!(sim.apply(HUGE_PAGES), "NeedsReboot");
    assert!(!sim.pods.borrow().is_going_down);

    sim.pods.borrow_mut().bound.as_mut().unwrap().is_cordoned = true;
    let first = sim.apply(HUGE_PAGES);
    assert_eq!(sim.follow_boots(HUGE_PAGES, first), (1, String::new()));
}

#[test]
fn a_rollback_to_other_arguments_needs_a_reboot_too() {
    let mut sim = Sim::with_grub();
    sim.apply_with_reboot(HUGE_PAGES);
    assert_eq!(
        reasons(&rollback(&sim, HUGE_PAGES, None).unwrap()),
        "NeedsReboot"
    );

    sim.reboot = RebootConsent::Operator;
    assert!(rollback(&sim, HUGE_PAGES, None).unwrap().is_rebooting);
    assert_eq!(
        sim.follow_boots(HUGE_PAGES, String::new()),
        (1, "RolledBack".into())
    );
    assert_eq!(sim.last_generation().restores, Some(1));
    sim.boot();
    sim.assert_as_before();
}

#[test]
fn text_that_grub_or_a_shell_would_read_stays_text() {
    let sim = Sim::with_grub();
    let toml = "kernel.arguments = ['memmap=4G$12G;x']";
    assert_eq!(sim.apply_with_reboot(toml), (1, String::new()));

    assert!(sim.text(MENU).contains(" 'memmap=4G$12G;x'\n"));
    let drop_in = sim.text("/etc/default/grub.d/zz-plimsoll.cfg");
    assert!(drop_in.ends_with(" plimsoll.added=1 'memmap=4G\\$12G;x'\"\n"));
    sim.log();
    sim.assert_untouched(toml, "");
}

#[test]
fn a_required_reboot_is_asked_for_and_made_once() {
    let wanted = |sim: &Sim, toml| sim.converge(toml, Mode::Apply).unwrap().wants_reboot;
    let sim = Sim::with_grub();
    sim.put("/run/reboot-required", "");
    assert_eq!(wanted(&sim, ""), None);
    assert!(wanted(&sim, WHEN_REQUIRED).is_some());

    // The file outlasts this boot, as if something made it at every one.
    assert_eq!(sim.apply_with_reboot(WHEN_REQUIRED), (1, String::new()));
    assert_eq!(sim.apply_with_reboot(WHEN_REQUIRED), (0, String::new()));
    assert_eq!(wanted(&sim, WHEN_REQUIRED), None);

    let path = Path::new("/run/reboot-required").into();
    sim.clone().perform(&Action::Remove { path }).unwrap();
    assert_eq!(wanted(&sim, WHEN_REQUIRED), None);
    sim.put("/run/reboot-required", "");
    assert!(wanted(&sim, WHEN_REQUIRED).is_some());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn wherever_the_power_fails_the_node_ends_on_one_whole_generation(
        argument in prop::sample::select(vec!["hugepages=64", "panics", "no-sandbox"]),
        cuts in prop::collection::vec(0_usize..45, 1..4),
    ) {
        let toml = HUGE_PAGES.replace("hugepages=64", argument);
        let sim = Sim::with_grub();
        let operator = sim.allowing_reboots();

        for steps in cuts {
            sim.fake.borrow_mut().power_left = Some(steps);
            operator.converge(&toml, Mode::Apply).ok();
            sim.boot();
        }
        sim.apply_with_reboot(&toml);
        sim.boot();
        let failures = sim.apply(&toml);

        if failures.is_empty() {
            prop_assert_eq!(argument, "hugepages=64");
            prop_assert!(sim.text("/proc/cmdline").contains(argument));
            prop_assert!(sim.text(KUBELET).contains("maxPods: 50"));
        } else {
            prop_assert_eq!(failures, "RolledBack");
            sim.assert_as_before();
        }
        prop_assert!(!sim.exists(Path::new(super::pods::MANIFEST)).unwrap());
    }
}
