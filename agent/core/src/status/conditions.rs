//! `Available`, `Progressing` and `Failing`. Waiting is progress until it has lasted too long with
//! nothing to show; only then is it a failure, and it names what it waited on.

use std::time::Duration;

use jiff::Timestamp;

use super::causes::summarise;
use super::{PassSummary, Progress};
use crate::{Failure, Reason};

/// All that the agent knows at one moment.
#[derive(Default)]
pub struct Situation<'a> {
    pub last: Option<&'a PassSummary>,
    /// The pass that is running or about to, unless it is only routine.
    pub working: Option<Progress>,
    pub waits: Vec<Wait>,
    /// Faults outside a pass that waiting will not cure.
    pub troubles: Vec<Failure>,
    pub hold: Option<&'a Hold>,
    /// How long a wait may last.
    pub patience: Duration,
}

/// A peer or a step that the agent is waiting on.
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
    Paused {
        until: Timestamp,
    },
    /// The record of the pause cannot be read.
    PauseUnknown,
    Leaving {
        until: Timestamp,
    },
    UnitStopped {
        unit: String,
        until: Timestamp,
    },
    ShuttingDown,
}

/// One condition, in the shape that Kubernetes gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// `None` is unknown.
    pub holds: Option<bool>,
    pub reason: Reason,
    pub message: String,
    /// When `holds` last changed.
    pub since: Timestamp,
}

/// The agent's three conditions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conditions {
    pub available: Condition,
    pub progressing: Condition,
    pub failing: Condition,
}

/// A condition that has no date yet.
struct Assessment {
    holds: Option<bool>,
    reason: Reason,
    message: String,
}

impl Assessment {
    fn new(holds: bool, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            holds: Some(holds),
            reason,
            message: message.into(),
        }
    }

    fn dated(self, before: Option<&Condition>, now: Timestamp) -> Condition {
        let since = match before {
            Some(before) if before.holds == self.holds => before.since,
            _ => now,
        };
        Condition {
            holds: self.holds,
            reason: self.reason,
            message: self.message,
            since,
        }
    }
}

impl Situation<'_> {
    /// A condition keeps its date from `before` for as long as its status stays the same.
    pub fn conditions(&self, before: Option<&Conditions>, now: Timestamp) -> Conditions {
        Conditions {
            available: self.available().dated(before.map(|it| &it.available), now),
            progressing: self
                .progressing()
                .dated(before.map(|it| &it.progressing), now),
            failing: self.failing().dated(before.map(|it| &it.failing), now),
        }
    }

    fn available(&self) -> Assessment {
        if let Some(hold @ (Hold::Leaving { .. } | Hold::UnitStopped { .. })) = self.hold {
            return hold.assess(false);
        }
        let Some(pass) = self.last else {
            return Assessment {
                holds: None,
                reason: Reason::NoPassYet,
                message: "No pass has finished since the agent started".into(),
            };
        };

        match pass.failure() {
            Some(failure) => {
                Assessment::new(pass.left_node_as_it_was(), failure.reason, pass.outcome())
            }
            None => Assessment::new(true, settled_reason(pass), pass.outcome()),
        }
    }

    fn progressing(&self) -> Assessment {
        let mut names = Vec::new();
        let mut causes = String::new();
        for wait in self.waits.iter().filter(|wait| wait.lasted < self.patience) {
            names.push(wait.on.as_str());
            if let Some(cause) = &wait.cause {
                causes += &format!("; {cause}");
            }
        }

        if let Some(progress) = &self.working {
            return Assessment::new(
                true,
                Reason::Converging,
                progress.describe(&names) + &causes,
            );
        }
        if let Some(hold) = self.hold {
            return hold.assess(matches!(hold, Hold::UnitStopped { .. }));
        }
        if !names.is_empty() {
            let message = format!("Waiting on {}{causes}", names.join(", "));
            return Assessment::new(true, Reason::Waiting, message);
        }

        match self.last {
            Some(pass) if pass.causes.is_empty() => {
                Assessment::new(pass.awaits_join, settled_reason(pass), pass.outcome())
            }
            _ => Assessment::new(
                false,
                Reason::WillRetry,
                "The last pass failed; the agent will try again",
            ),
        }
    }

    fn failing(&self) -> Assessment {
        let mut causes = self
            .last
            .map(|pass| pass.causes.clone())
            .unwrap_or_default();
        causes.extend(self.troubles.iter().cloned());
        for wait in self
            .waits
            .iter()
            .filter(|wait| wait.lasted >= self.patience)
        {
            causes.push(wait.stuck(self.patience));
        }

        match summarise(&causes, self.last.map_or(0, |pass| pass.skipped)) {
            Some(failure) => Assessment::new(true, failure.reason, failure.message),
            None => Assessment::new(false, Reason::AsExpected, "Nothing is failing"),
        }
    }
}

fn settled_reason(pass: &PassSummary) -> Reason {
    if pass.pending > 0 {
        Reason::Observing
    } else if pass.awaits_join {
        Reason::AwaitingJoin
    } else {
        Reason::Converged
    }
}

impl Wait {
    fn stuck(&self, patience: Duration) -> Failure {
        let stuck = format!(
            "no progress for over {} s, waiting on {}",
            patience.as_secs(),
            self.on
        );
        match &self.cause {
            Some(cause) => Failure::new(cause.reason.clone(), format!("{stuck}: {cause}")),
            None => Failure::new(Reason::NoProgress, stuck),
        }
    }
}

impl Hold {
    fn assess(&self, holds: bool) -> Assessment {
        let (reason, message) = match self {
            Self::Paused { until } => (
                Reason::Paused,
                format!("Paused until {until:.0}; `plimsoll resume` ends the pause"),
            ),
            Self::PauseUnknown => (
                Reason::Paused,
                "Paused while the pause's record cannot be read; `plimsoll resume` ends the pause"
                    .into(),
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
        Assessment::new(holds, reason, message)
    }
}

impl Condition {
    /// As Kubernetes spells it.
    pub fn status(&self) -> &'static str {
        match self.holds {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        }
    }
}

impl Conditions {
    /// Each with its type's name, in the order that they are shown.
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
            let report = PassSummary::broken(Failure::new(reason, ""));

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
        let report = PassSummary::default();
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
