//! When the next pass is due. A hint only brings a pass forward: the slow routine pass finds
//! whatever no hint announced. Times count from the agent's start, on a clock that never steps.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Report;
use crate::{Failure, Reason};

/// Lets an editor finish its save.
const SETTLE: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// A fight is this many changes in a row, each within `CALM` of the pass before.
const STRIKES: u32 = 10;
const CALM: Duration = Duration::from_secs(120);
const FIRST_BACK_OFF: Duration = Duration::from_secs(30);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The agent's start, a reload, a deployment or a caller.
    Asked,
    Repair,
    /// Nothing is known to be wrong, or it is known and already reported.
    Routine,
}

#[derive(Debug)]
pub struct Schedule {
    asked: bool,
    routine_at: Duration,
    failures_in_a_row: u32,
    /// By file or unit.
    hints: BTreeMap<String, Hint>,
    /// The hints that the running pass answers.
    taken: BTreeMap<String, Hint>,
    fights: BTreeMap<String, Fight>,
    running: bool,
}

#[derive(Clone, Copy, Debug)]
struct Hint {
    at: Duration,
    /// It came while a pass was making changes.
    maybe_ours: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Fight {
    strikes: u32,
    last_pass: Duration,
    /// Otherwise the other tool only rewrites what we want.
    undone: bool,
}

impl Default for Schedule {
    fn default() -> Self {
        let (hints, taken, fights) = Default::default();
        Self {
            asked: true,
            routine_at: Duration::ZERO,
            failures_in_a_row: 0,
            hints,
            taken,
            fights,
            running: false,
        }
    }
}

impl Schedule {
    pub fn ask(&mut self) {
        self.asked = true;
    }

    /// For what may have changed while nothing was watching.
    pub fn look_again(&mut self, now: Duration) {
        self.routine_at = self.routine_at.min(now);
    }

    /// `subject` is a managed file or unit that something happened to.
    pub fn hint(&mut self, subject: &str, now: Duration) {
        self.hints.entry(subject.to_owned()).or_insert(Hint {
            at: now,
            maybe_ours: self.running,
        });
    }

    pub fn next(&self) -> (Duration, Cause) {
        if self.asked {
            return (Duration::ZERO, Cause::Asked);
        }
        let repair = |(subject, hint): (&String, &Hint)| {
            let allowed = self
                .fight(subject, hint)
                .map_or(Duration::ZERO, Fight::next_repair);
            (
                (hint.at + SETTLE).max(allowed),
                if hint.maybe_ours {
                    Cause::Routine
                } else {
                    Cause::Repair
                },
            )
        };
        let routine = (self.routine_at, Cause::Routine);
        self.hints.iter().map(repair).fold(
            routine,
            |first, next| if next.0 < first.0 { next } else { first },
        )
    }

    /// Gives the subjects that this pass looks into.
    pub fn begin(&mut self) -> Vec<&str> {
        (self.asked, self.running) = (false, true);
        self.taken = std::mem::take(&mut self.hints);
        self.taken.keys().map(String::as_str).collect()
    }

    /// `chance` is random, from 0 to 1.
    pub fn end(&mut self, report: &Report, now: Duration, interval: Duration, chance: f64) {
        let changed = report.changed > 0;
        self.running = false;
        self.hints
            .values_mut()
            .for_each(|hint| hint.maybe_ours &= changed);
        for (subject, hint) in std::mem::take(&mut self.taken) {
            if changed || !hint.maybe_ours {
                let strikes = self
                    .fight(&subject, &hint)
                    .map_or(0, |fight| fight.strikes)
                    .saturating_add(1);
                self.fights.insert(
                    subject,
                    Fight {
                        strikes,
                        last_pass: now,
                        undone: changed,
                    },
                );
            }
        }
        self.fights.retain(|subject, fight| {
            self.hints.contains_key(subject) || now < fight.last_pass + CALM
        });
        self.failures_in_a_row = if report.causes.is_empty() {
            0
        } else {
            self.failures_in_a_row.saturating_add(1)
        };
        let wait = match self.failures_in_a_row {
            0 => interval,
            failures => doubled(FIRST_RETRY, failures - 1)
                .min(LONGEST_RETRY)
                .min(interval),
        };
        self.routine_at = now + wait.mul_f64(0.8 + 0.4 * chance);
    }

    pub fn fights(&self, now: Duration) -> Vec<Failure> {
        let ongoing = |subject: &String, fight: &Fight| {
            let seen = self
                .hints
                .get(subject)
                .or(self.taken.get(subject))
                .map_or(now, |hint| hint.at);
            fight.undone && fight.strikes >= STRIKES && seen < fight.last_pass + CALM
        };
        let describe = |(subject, fight): (&String, &Fight)| {
            let rate = format!(
                "it is now repaired at most every {} s",
                fight.back_off().as_secs()
            );
            if subject.starts_with('/') {
                let fix = "stop the other tool, or stop managing the file";
                Failure::new(
                    Reason::ContestedFile,
                    format!("something else keeps changing {subject}, so {rate}; {fix}"),
                )
            } else {
                Failure::new(
                    Reason::UnitKeepsFailing,
                    format!("{subject} keeps stopping, so {rate}; see its journal"),
                )
            }
        };
        self.fights
            .iter()
            .filter(|(subject, fight)| ongoing(subject, fight))
            .map(describe)
            .collect()
    }

    /// The fight that this hint carries on.
    fn fight(&self, subject: &str, hint: &Hint) -> Option<&Fight> {
        self.fights
            .get(subject)
            .filter(|fight| hint.at < fight.last_pass + CALM)
    }
}

impl Fight {
    fn back_off(&self) -> Duration {
        let beyond = self.strikes.checked_sub(STRIKES);
        beyond.map_or(Duration::ZERO, |beyond| {
            doubled(FIRST_BACK_OFF, beyond).min(LONGEST_BACK_OFF)
        })
    }

    fn next_repair(&self) -> Duration {
        self.last_pass + self.back_off()
    }
}

fn doubled(first: Duration, times: u32) -> Duration {
    first * (1 << times.min(16))
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(1800);

    /// Runs the next pass, which takes a second and sees `hints`. Gives the time at its end.
    fn pass(schedule: &mut Schedule, after: Duration, report: &Report, hints: &[&str]) -> Duration {
        let start = schedule.next().0.max(after);
        schedule.begin();
        hints
            .iter()
            .for_each(|subject| schedule.hint(subject, start));
        schedule.end(report, start + Duration::from_secs(1), INTERVAL, 0.5);
        start + Duration::from_secs(1)
    }

    fn changing() -> Report {
        Report {
            changed: 1,
            ..Report::default()
        }
    }

    #[test]
    fn our_own_write_costs_one_quiet_pass() {
        let mut schedule = Schedule::default();
        let now = pass(&mut schedule, Duration::ZERO, &changing(), &["/f"]);
        assert!(matches!(schedule.next(), (at, Cause::Routine) if at <= now));
        let now = pass(&mut schedule, now, &Report::default(), &[]);
        assert_eq!(schedule.next(), (now + INTERVAL, Cause::Routine));
        schedule.hint("/f", now);
        assert_eq!(schedule.next(), (now + SETTLE, Cause::Repair));
    }

    #[test]
    fn failures_are_retried_ever_more_slowly() {
        let (mut schedule, mut now) = (Schedule::default(), Duration::ZERO);
        let waits = [(); 7].map(|()| {
            now = pass(
                &mut schedule,
                now,
                &Report::broken(Failure::new(Reason::from("Broken"), "")),
                &[],
            );
            (schedule.next().0 - now).as_secs_f64().round()
        });
        assert_eq!(waits, [10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0]);
    }

    #[test]
    fn a_fight_backs_off_names_the_file_and_ends() {
        let (mut schedule, mut now) = (Schedule::default(), Duration::ZERO);
        for _ in 0..20 {
            now = pass(&mut schedule, now, &changing(), &["/f"]);
        }
        assert_eq!(schedule.next().0, now + LONGEST_BACK_OFF);
        assert!(
            schedule.fights(now + LONGEST_BACK_OFF)[0]
                .message
                .contains("keeps changing /f")
        );
        schedule.hint("/other", now);
        assert_eq!(schedule.next(), (now + SETTLE, Cause::Repair));
        now = pass(&mut schedule, now, &Report::default(), &[]);
        assert!(schedule.fights(now + CALM).is_empty());
    }

    #[test]
    fn a_tool_that_rewrites_the_same_contents_is_slowed_but_not_blamed() {
        let (mut schedule, mut now) = (Schedule::default(), Duration::ZERO);
        for _ in 0..20 {
            now = pass(&mut schedule, now, &Report::default(), &["/f"]);
        }
        assert_eq!(schedule.next().0, now + LONGEST_BACK_OFF);
        assert!(schedule.fights(now).is_empty());
    }

    #[test]
    fn edits_that_are_far_apart_are_no_fight() {
        let mut schedule = Schedule::default();
        let mut now = pass(&mut schedule, Duration::ZERO, &Report::default(), &[]);
        for _ in 0..20 {
            schedule.hint("/f", now + CALM);
            assert_eq!(schedule.next().0, now + CALM + SETTLE);
            now = pass(&mut schedule, now, &changing(), &[]);
        }
    }
}
