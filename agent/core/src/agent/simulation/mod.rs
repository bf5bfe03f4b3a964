//! Plays seeded histories against the real agent: bundles, grants, upgrades, reboots, pauses,
//! leaves, crashes, steps of the clock and failed reads, in any order.
//! `rules` holds each effect against what must never
//! happen. After the storm comes a calm, in which the agent must finish all that it was given.

mod rules;
mod shell;
mod storm;
mod world;

use std::time::Duration;

use self::rules::Rules;
use self::shell::Process;
use self::world::World;
use super::{Event, Moment};
use crate::dice::Dice;
use crate::safeguard::{SWITCHED_OFF, Safeguard};

const STEPS_IN_A_STORM: u32 = 500;
const HISTORIES_TO_SEARCH: u64 = 3000;
/// Longer than a leave and every back-off together.
const LONGEST_CALM: Duration = Duration::from_secs(3600);

/// A rule that was broken.
type Violation = String;

struct Simulation {
    dice: Dice,
    world: World,
    rules: Rules,
    process: Process,
    /// In the calm nothing fails, and nothing new is asked of the node.
    is_calm: bool,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut dice = Dice(seed);
        let world = World::new(&mut dice);
        let process = Process::start(&world, Ok(None));
        Self {
            dice,
            world,
            rules: Rules::default(),
            process,
            is_calm: false,
        }
    }

    fn play(&mut self) -> Result<(), Violation> {
        self.deliver(Event::Tick)?;
        for _ in 0..STEPS_IN_A_STORM {
            if self.dice.one_in(8) {
                self.disturb()?;
            } else {
                self.wait_for_next_event()?;
            }
        }

        self.calm_down()?;
        let deadline = self.world.time + LONGEST_CALM;
        while let Some(unfinished) = self.unfinished_work() {
            if self.world.time > deadline {
                return Err(format!("after an hour of calm, {unfinished}"));
            }
            self.wait_for_next_event()?;
        }
        Ok(())
    }

    /// Lets time pass until a job ends or the agent wants to be woken, whichever comes first.
    fn wait_for_next_event(&mut self) -> Result<(), Violation> {
        let now = self.moment();
        let wake_at = self.world.time + self.process.agent.sleep_limit(now);

        match self.process.take_job_due_by(wake_at) {
            Some((time, job)) => {
                self.world.time = time;
                self.finish(job)
            }
            None => {
                self.world.time = wake_at;
                self.deliver(Event::Tick)
            }
        }
    }

    fn unfinished_work(&mut self) -> Option<&'static str> {
        let now = self.moment();
        let status = self.process.agent.status(now);

        if !self.rules.is_every_deployment_answered(&self.world) {
            Some("a deployment has no answer")
        } else if self.world.has_usable_bundle_waiting() {
            Some("a bundle is not in use")
        } else if self.world.lacks_its_reboot() {
            Some("the machine has not rebooted")
        } else if self.world.disk.leave.is_some() || !self.world.is_kubelet_running {
            Some("the node has not rejoined")
        } else if self.world.disk.rollout.in_hand.is_some() {
            Some("a granted change is not reported")
        } else if status.conditions.progressing.holds != Some(false) {
            Some("the agent is still progressing")
        } else {
            None
        }
    }

    fn moment(&mut self) -> Moment {
        let chance = f64::from(self.dice.below(101)) / 100.0;
        Moment {
            chance,
            ..self.process.moment(&self.world)
        }
    }

    /// Whether a fault strikes now.
    fn fails(&mut self, odds: u32) -> bool {
        !self.is_calm && self.dice.one_in(odds)
    }
}

/// The first history that breaks a rule, with its seed.
fn first_violation(histories: u64) -> Option<(u64, Violation)> {
    (0..histories).find_map(|seed| Some((seed, Simulation::new(seed).play().err()?)))
}

fn comes_to(harm: &str, seed: u64) -> bool {
    Simulation::new(seed)
        .play()
        .is_err_and(|violation| violation.contains(harm))
}

/// `PLIMSOLL_HISTORIES` asks for a longer run.
#[test]
fn no_history_breaks_a_rule() {
    let histories =
        std::env::var("PLIMSOLL_HISTORIES").map_or(2000, |count| count.parse().unwrap());

    assert_eq!(first_violation(histories), None);
}

#[test]
fn without_any_one_safeguard_some_history_breaks_its_rule() {
    let needs = [
        (Safeguard::BundleAwaitsGrantedPass, "without a grant"),
        (Safeguard::BundleNeedsGrant, "without a grant"),
        (Safeguard::ForgetGrantOnFailedRead, "without a grant"),
        (Safeguard::GrantIsUsedOnce, "grant was used twice"),
        (Safeguard::GrantNeedsRequest, "without a grant"),
        (Safeguard::HoldEndsTrial, "a trial is running"),
        (Safeguard::JoinAwaitsOwnPass, "other inputs"),
        (Safeguard::LeaveHoldsWork, "while leaving"),
        (Safeguard::LeaveOutlastsRestart, "while leaving"),
        (Safeguard::MachineHoldsPass, "during a shutdown"),
        (Safeguard::PauseHoldsLeave, "while paused"),
        (Safeguard::PauseHoldsWork, "while paused"),
        (Safeguard::RecordFirstChange, "without a grant"),
        (Safeguard::StopUnitsInDoubt, "left the kubelet running"),
        (Safeguard::StoreAnswerFirst, "after its answer"),
        (Safeguard::UnknownLeaveHolds, "while leaving"),
        (Safeguard::UnknownLedgerWaits, "after its answer"),
        (Safeguard::UnknownPastNeedsGrant, "without a grant"),
        (Safeguard::UnknownPauseHolds, "while paused"),
    ];

    for (safeguard, harm) in needs {
        SWITCHED_OFF.set(Some(safeguard));
        let seed = (0..HISTORIES_TO_SEARCH).find(|seed| comes_to(harm, *seed));
        let seed = seed.unwrap_or_else(|| panic!("no history misses {safeguard:?}"));

        SWITCHED_OFF.set(None);
        assert_eq!(
            Simulation::new(seed).play(),
            Ok(()),
            "{safeguard:?} is not to blame"
        );
    }
}
