//! `Available`, `Progressing` and `Failing`. Waiting is progress until it has lasted too long with
//! nothing to show; only then is it a failure, and it names what it waited on.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Report, summarise};
use crate::{Failure, Reason};

/// All that the agent knows at one moment.
#[derive(Default)]
pub struct Situation<'a> {
    pub last: Option<&'a Report>,
    /// The pass that is running or about to, unless it is only routine.
    pub working: Option<Progress>,
    pub waits: Vec<Wait>,
    /// Faults outside a pass that waiting will not cure.
    pub troubles: Vec<Failure>,
    pub hold: Option<&'a Hold>,
    /// How long a wait may last.
    pub patience: Duration,
}

/// What a running pass tells the agent before each step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub generation: Option<String>,
    pub done: usize,
    pub total: usize,
    pub step: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Wait {
    pub on: String,
    /// The last error, if there was one.
    pub cause: Option<Failure>,
    /// Since anything last moved.
    pub lasted: Duration,
}

/// Why the agent is leaving the node alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Paused { until: Timestamp },
    Leaving { until: Timestamp },
    UnitStopped { unit: String, until: Timestamp },
    ShuttingDown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// `None` is unknown.
    pub holds: Option<bool>,
    pub reason: Reason,
    pub message: String,
    /// When `holds` last changed.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conditions {
    pub available: Condition,
    pub progressing: Condition,
    pub failing: Condition,
}

type Words = (Option<bool>, Reason, String);

impl Situation<'_> {
    pub fn conditions(&self, before: Option<&Conditions>, now: Timestamp) -> Conditions {
        let dated = |(holds, reason, message): Words, before: Option<&Condition>| {
            let since = before
                .filter(|before| before.holds == holds)
                .map_or(now, |before| before.since);
            Condition {
                holds,
                reason,
                message,
                since,
            }
        };
        Conditions {
            available: dated(self.available(), before.map(|before| &before.available)),
            progressing: dated(self.progressing(), before.map(|before| &before.progressing)),
            failing: dated(self.failing(), before.map(|before| &before.failing)),
        }
    }

    fn available(&self) -> Words {
        match (self.hold, self.last) {
            (Some(hold @ (Hold::Leaving { .. } | Hold::UnitStopped { .. })), _) => {
                hold.words(false)
            }
            (_, None) => (
                None,
                Reason::NoPassYet,
                "No pass has finished since the agent started".into(),
            ),
            (_, Some(report)) => match report.failure() {
                Some(failure) => (
                    Some(report.left_node_as_it_was()),
                    failure.reason,
                    report.outcome(),
                ),
                None => (Some(true), settled_reason(report), report.outcome()),
            },
        }
    }

    fn progressing(&self) -> Words {
        let waits: Vec<&Wait> = self
            .waits
            .iter()
            .filter(|wait| wait.lasted < self.patience)
            .collect();
        let causes = waits.iter().filter_map(|wait| wait.cause.as_ref());
        let causes: String = causes.map(|cause| format!("; {cause}")).collect();
        let names: Vec<&str> = waits.iter().map(|wait| wait.on.as_str()).collect();
        match (&self.working, self.hold, self.last) {
            (Some(progress), ..) => (
                Some(true),
                Reason::Converging,
                progress.words(&names) + &causes,
            ),
            (None, Some(hold), _) => hold.words(matches!(hold, Hold::UnitStopped { .. })),
            _ if !waits.is_empty() => (
                Some(true),
                Reason::Waiting,
                format!("Waiting on {}{causes}", names.join(", ")),
            ),
            (.., Some(report)) if report.causes.is_empty() => {
                (Some(false), settled_reason(report), report.outcome())
            }
            _ => (
                Some(false),
                Reason::WillRetry,
                "The last pass failed; the agent will try again".into(),
            ),
        }
    }

    fn failing(&self) -> Words {
        let mut causes = self
            .last
            .map(|report| report.causes.clone())
            .unwrap_or_default();
        causes.extend(self.troubles.iter().cloned());
        for wait in self
            .waits
            .iter()
            .filter(|wait| wait.lasted >= self.patience)
        {
            let stuck = format!(
                "no progress for over {} s, waiting on {}",
                self.patience.as_secs(),
                wait.on
            );
            causes.push(match &wait.cause {
                Some(cause) => Failure {
                    reason: cause.reason.clone(),
                    message: format!("{stuck}: {cause}"),
                },
                None => Failure::new(Reason::NoProgress, stuck),
            });
        }
        match summarise(&causes, self.last.map_or(0, |report| report.skipped)) {
            Some(failure) => (Some(true), failure.reason, failure.message),
            None => (Some(false), Reason::AsExpected, "Nothing is failing".into()),
        }
    }
}

fn settled_reason(report: &Report) -> Reason {
    if report.pending > 0 {
        Reason::Observing
    } else {
        Reason::Converged
    }
}

impl Progress {
    pub fn words(&self, also_waiting_on: &[&str]) -> String {
        let goal = self.generation.as_deref().unwrap_or("the desired state");
        let percent = self.done * 100 / self.total.max(1);
        let mut names: Vec<&str> = self
            .step
            .as_deref()
            .into_iter()
            .chain(also_waiting_on.iter().copied())
            .collect();
        names.dedup();
        let waiting = if names.is_empty() {
            String::new()
        } else {
            format!(", waiting on {}", names.join(", "))
        };
        format!("Working towards {goal}: {percent}% complete{waiting}")
    }
}

impl Hold {
    fn words(&self, holds: bool) -> Words {
        let (reason, message) = match self {
            Self::Paused { until } => (
                Reason::Paused,
                format!("Paused until {until:.0}; `plimsoll resume` ends the pause"),
            ),
            Self::Leaving { until } => (
                Reason::Leaving,
                format!("Leaving the cluster; rejoins if still here at {until:.0}"),
            ),
            Self::UnitStopped { unit, until } => (
                Reason::UnitStopped,
                format!("Waiting on {unit}, which someone stopped; repairs resume at {until:.0}"),
            ),
            Self::ShuttingDown => (
                Reason::ShuttingDown,
                "The machine is shutting down; nothing is repaired".into(),
            ),
        };
        (Some(holds), reason, message)
    }
}

impl Condition {
    pub fn status(&self) -> &'static str {
        match self.holds {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        }
    }
}

impl Conditions {
    pub fn by_type(&self) -> [(&'static str, &Condition); 3] {
        [
            ("Available", &self.available),
            ("Progressing", &self.progressing),
            ("Failing", &self.failing),
        ]
    }

    /// For an outlet that has room for one.
    pub fn headline(&self) -> &Condition {
        if self.failing.holds == Some(true) {
            &self.failing
        } else {
            &self.progressing
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(600);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn wait(on: &str, seconds: u64, cause: Option<Failure>) -> Wait {
        Wait {
            on: on.into(),
            cause,
            lasted: Duration::from_secs(seconds),
        }
    }

    #[test]
    fn work_says_how_far_it_is_and_what_it_waits_on() {
        let working = Some(Progress {
            generation: Some("1a2b".into()),
            done: 1,
            total: 3,
            step: Some("docker".into()),
        });
        let waits = vec![wait("docker", 599, None), wait("Heat", 5, None)];
        let found = Situation {
            working,
            waits,
            patience: PATIENCE,
            ..Situation::default()
        }
        .conditions(None, at(0));
        assert_eq!(
            found.headline().message,
            "Working towards 1a2b: 33% complete, waiting on docker, Heat"
        );
        assert_eq!(
            found.by_type().map(|(_, condition)| condition.status()),
            ["Unknown", "True", "False"]
        );
    }

    #[test]
    fn a_change_that_was_rolled_back_is_failing_on_an_available_node() {
        for (reason, available) in [
            (Reason::RolledBack, "True"),
            (Reason::RollbackFailed, "False"),
        ] {
            let report = Report::broken(Failure::new(reason, ""));
            let found = Situation {
                last: Some(&report),
                ..Situation::default()
            }
            .conditions(None, at(0));
            assert_eq!(
                found.by_type().map(|(_, condition)| condition.status()),
                [available, "False", "True"]
            );
        }
    }

    #[test]
    fn a_wait_fails_only_when_patience_runs_out_and_the_node_stays_available() {
        let report = Report::default();
        let after = |seconds, before| {
            let waits = vec![wait(
                "Heat",
                seconds,
                Some(Failure::new(Reason::Unreachable, "connection refused")),
            )];
            let situation = Situation {
                last: Some(&report),
                waits,
                patience: PATIENCE,
                ..Situation::default()
            };
            situation.conditions(before, at(seconds as i64))
        };
        let early = after(10, None);
        assert_eq!(
            early.headline().message,
            "Waiting on Heat; connection refused"
        );
        let late = after(600, Some(&early));
        assert_eq!(
            late.by_type().map(|(_, condition)| condition.status()),
            ["True", "False", "True"]
        );
        assert_eq!(late.failing.reason, Reason::Unreachable);
        assert_eq!(
            late.failing.message,
            "no progress for over 600 s, waiting on Heat: connection refused"
        );
        assert_eq!(
            (late.available.since, late.failing.since),
            (at(10), at(600))
        );
    }
}
