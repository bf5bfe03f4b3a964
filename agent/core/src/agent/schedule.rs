//! When the next pass is due. A hint only brings a pass forward: the slow routine pass finds
//! whatever no hint announced. All times are uptimes, on a clock that never steps.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::backoff::{Backoff, with_jitter};
use crate::status::PassSummary;
use crate::{Failure, Reason};

/// Lets an editor finish its save.
const SETTLE: Duration = Duration::from_millis(50);
/// After a pass that failed.
const RETRIES: Backoff = Backoff {
    first: Duration::from_secs(10),
    longest: Duration::from_secs(300),
};

/// A drift loop is this many changes in a row, each within `CALM` of the pass before.
const CHANGES_IN_A_LOOP: u32 = 10;
const CALM: Duration = Duration::from_secs(120);
/// Between the repairs of a file or unit that is in a drift loop.
const LOOP_BACKOFF: Backoff = Backoff {
    first: Duration::from_secs(30),
    longest: Duration::from_secs(900),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PassCause {
    /// The agent's start, a reload, a deployment, a new bundle or a caller.
    Asked,
    /// A managed file or unit has changed.
    Repair,
    /// Nothing is known to be wrong, or it is known and already reported.
    Routine,
}

#[derive(Debug)]
pub(super) struct Schedule {
    is_asked: bool,
    is_running: bool,
    routine_at: Duration,
    failures_in_a_row: u32,
    /// By file or unit, as are the two below.
    hints: BTreeMap<String, Hint>,
    /// The hints that the running pass answers.
    hints_in_pass: BTreeMap<String, Hint>,
    drift_loops: BTreeMap<String, DriftLoop>,
}

#[derive(Clone, Copy, Debug)]
struct Hint {
    at: Duration,
    /// It came while a pass was making changes.
    maybe_ours: bool,
}

/// A file or unit that changes again soon after each pass.
#[derive(Clone, Copy, Debug)]
struct DriftLoop {
    changes: u32,
    last_pass: Duration,
    /// Otherwise the other tool only rewrites what we want.
    needed_repair: bool,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            is_asked: true,
            is_running: false,
            routine_at: Duration::ZERO,
            failures_in_a_row: 0,
            hints: BTreeMap::new(),
            hints_in_pass: BTreeMap::new(),
            drift_loops: BTreeMap::new(),
        }
    }
}

impl Schedule {
    /// Makes a pass due at once.
    pub fn ask(&mut self) {
        self.is_asked = true;
    }

    /// For what may have changed while nothing was watching.
    pub fn look_again(&mut self, now: Duration) {
        self.routine_at = self.routine_at.min(now);
    }

    /// `subject` is a managed file or unit that something happened to.
    pub fn hint(&mut self, subject: &str, now: Duration) {
        let hint = Hint {
            at: now,
            maybe_ours: self.is_running,
        };
        self.hints.entry(subject.to_owned()).or_insert(hint);
    }

    /// When the next pass is due, and why.
    pub fn next(&self) -> (Duration, PassCause) {
        if self.is_asked {
            return (Duration::ZERO, PassCause::Asked);
        }

        let mut next = (self.routine_at, PassCause::Routine);
        for (subject, hint) in &self.hints {
            let allowed = self
                .loop_continued_by(subject, hint)
                .map_or(Duration::ZERO, DriftLoop::next_repair);
            let due = allowed.max(hint.at + SETTLE);
            if due < next.0 {
                let cause = if hint.maybe_ours {
                    PassCause::Routine
                } else {
                    PassCause::Repair
                };
                next = (due, cause);
            }
        }
        next
    }

    /// Notes that a pass starts, and gives the subjects that it looks into.
    pub fn begin(&mut self) -> Vec<String> {
        self.is_asked = false;
        self.is_running = true;
        self.hints_in_pass = std::mem::take(&mut self.hints);
        self.hints_in_pass.keys().cloned().collect()
    }

    /// Notes that the pass has ended. `chance` is random, from 0 to 1.
    pub fn end(&mut self, pass: &PassSummary, now: Duration, interval: Duration, chance: f64) {
        self.is_running = false;
        self.track_drift_loops(pass.changed > 0, now);

        let delay = if pass.causes.is_empty() {
            self.failures_in_a_row = 0;
            interval
        } else {
            self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
            RETRIES.after(self.failures_in_a_row).min(interval)
        };
        self.routine_at = now + with_jitter(delay, chance);
    }

    fn track_drift_loops(&mut self, pass_changed: bool, now: Duration) {
        // A pass that changed nothing cannot have caused a hint.
        for hint in self.hints.values_mut() {
            hint.maybe_ours &= pass_changed;
        }

        for (subject, hint) in std::mem::take(&mut self.hints_in_pass) {
            if pass_changed || !hint.maybe_ours {
                let earlier = self
                    .loop_continued_by(&subject, &hint)
                    .map_or(0, |it| it.changes);
                let drift_loop = DriftLoop {
                    changes: earlier.saturating_add(1),
                    last_pass: now,
                    needed_repair: pass_changed,
                };
                self.drift_loops.insert(subject, drift_loop);
            }
        }

        self.drift_loops
            .retain(|subject, it| self.hints.contains_key(subject) || it.is_continued_at(now));
    }

    /// The files and units that something else keeps changing.
    pub fn drift_loops(&self, now: Duration) -> Vec<Failure> {
        let mut failures = Vec::new();
        for (subject, drift_loop) in &self.drift_loops {
            let hint = self.hints.get(subject).or(self.hints_in_pass.get(subject));
            let is_ongoing = drift_loop.is_continued_at(hint.map_or(now, |hint| hint.at));
            if is_ongoing && drift_loop.needed_repair && drift_loop.changes >= CHANGES_IN_A_LOOP {
                failures.push(drift_loop.describe(subject));
            }
        }
        failures
    }

    fn loop_continued_by(&self, subject: &str, hint: &Hint) -> Option<&DriftLoop> {
        self.drift_loops
            .get(subject)
            .filter(|it| it.is_continued_at(hint.at))
    }
}

impl DriftLoop {
    fn is_continued_at(&self, time: Duration) -> bool {
        time < self.last_pass + CALM
    }

    fn delay(&self) -> Duration {
        LOOP_BACKOFF.after(self.changes.saturating_sub(CHANGES_IN_A_LOOP - 1))
    }

    fn next_repair(&self) -> Duration {
        self.last_pass + self.delay()
    }

    fn describe(&self, subject: &str) -> Failure {
        let rate = format!(
            "it is now repaired at most every {} s",
            self.delay().as_secs()
        );

        if subject.starts_with('/') {
            let fix = "stop the other tool, or stop managing the file";
            let message = format!("something else keeps changing {subject}, so {rate}; {fix}");
            Failure::new(Reason::ContestedFile, message)
        } else {
            let message = format!("{subject} keeps stopping, so {rate}; see its journal");
            Failure::new(Reason::UnitKeepsFailing, message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(1800);

    /// Runs the next pass, which takes a second and sees `hints`. Gives the time at its end.
    fn pass(
        schedule: &mut Schedule,
        after: Duration,
        summary: &PassSummary,
        hints: &[&str],
    ) -> Duration {
        let start = schedule.next().0.max(after);
        schedule.begin();
        for subject in hints {
            schedule.hint(subject, start);
        }

        schedule.end(summary, start + Duration::from_secs(1), INTERVAL, 0.5);
        start + Duration::from_secs(1)
    }

    fn changing() -> PassSummary {
        PassSummary {
            changed: 1,
            ..PassSummary::default()
        }
    }

    #[test]
    fn our_own_write_costs_one_quiet_pass() {
        let mut schedule = Schedule::default();
        let now = pass(&mut schedule, Duration::ZERO, &changing(), &["/f"]);
        assert!(matches!(schedule.next(), (at, PassCause::Routine) if at <= now));

        let now = pass(&mut schedule, now, &PassSummary::default(), &[]);
        assert_eq!(schedule.next(), (now + INTERVAL, PassCause::Routine));

        schedule.hint("/f", now);
        assert_eq!(schedule.next(), (now + SETTLE, PassCause::Repair));
    }

    #[test]
    fn failures_are_retried_ever_more_slowly() {
        let mut schedule = Schedule::default();
        let mut now = Duration::ZERO;

        let waits = [(); 7].map(|()| {
            now = pass(
                &mut schedule,
                now,
                &PassSummary::broken(Failure::new(Reason::from("Broken"), "")),
                &[],
            );
            (schedule.next().0 - now).as_secs_f64().round()
        });

        assert_eq!(waits, [10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0]);
    }

    #[test]
    fn a_drift_loop_backs_off_names_the_file_and_ends() {
        let mut schedule = Schedule::default();
        let mut now = Duration::ZERO;

        for _ in 0..20 {
            now = pass(&mut schedule, now, &changing(), &["/f"]);
        }

        assert_eq!(schedule.next().0, now + LOOP_BACKOFF.longest);
        assert!(
            schedule.drift_loops(now + LOOP_BACKOFF.longest)[0]
                .message
                .contains("keeps changing /f")
        );

        schedule.hint("/other", now);
        assert_eq!(schedule.next(), (now + SETTLE, PassCause::Repair));

        now = pass(&mut schedule, now, &PassSummary::default(), &[]);
        assert!(schedule.drift_loops(now + CALM).is_empty());
    }

    #[test]
    fn a_tool_that_rewrites_the_same_contents_is_slowed_but_not_blamed() {
        let mut schedule = Schedule::default();
        let mut now = Duration::ZERO;

        for _ in 0..20 {
            now = pass(&mut schedule, now, &PassSummary::default(), &["/f"]);
        }

        assert_eq!(schedule.next().0, now + LOOP_BACKOFF.longest);
        assert!(schedule.drift_loops(now).is_empty());
    }

    #[test]
    fn edits_that_are_far_apart_are_no_drift_loop() {
        let mut schedule = Schedule::default();
        let mut now = pass(&mut schedule, Duration::ZERO, &PassSummary::default(), &[]);
        for _ in 0..20 {
            schedule.hint("/f", now + CALM);
            assert_eq!(schedule.next().0, now + CALM + SETTLE);
            now = pass(&mut schedule, now, &changing(), &[]);
        }
    }
}
