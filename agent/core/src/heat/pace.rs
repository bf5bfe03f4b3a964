//! How long to wait between polls: briefly while a stack is likely to be waiting, then ever longer.

use std::time::Duration;

use crate::backoff::{Backoff, with_jitter};

const EAGER: Duration = Duration::from_secs(2);
/// A node whose stack has no deployment for it must not poll eagerly for ever.
const JOINING_LASTS: Duration = Duration::from_secs(30 * 60);
const RETRIES: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(30),
};

/// What the wait until the next poll of Heat depends on.
pub struct PollPace {
    /// Whether a join has ever succeeded.
    pub joined: bool,
    /// Since the agent started, or last had work or an answer to deliver.
    pub quiet_for: Duration,
    pub failures_in_a_row: u32,
    /// The longest wait.
    pub settled: Duration,
}

impl PollPace {
    /// `chance` is random, from 0 to 1.
    pub fn delay(&self, chance: f64) -> Duration {
        let is_joining = !self.joined && self.quiet_for < JOINING_LASTS;
        let usual = if is_joining {
            EAGER
        } else {
            (self.quiet_for / 4).max(EAGER)
        };

        let delay = usual.max(RETRIES.after(self.failures_in_a_row));
        with_jitter(delay.min(self.settled), chance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(joined: bool, quiet_seconds: u64, failures_in_a_row: u32, chance: f64) -> f64 {
        let pace = PollPace {
            joined,
            quiet_for: Duration::from_secs(quiet_seconds),
            failures_in_a_row,
            settled: Duration::from_secs(45),
        };
        pace.delay(chance).as_secs_f64().round()
    }

    #[test]
    fn polls_are_eager_while_joining_and_rare_once_settled() {
        assert_eq!(seconds(false, 1700, 0, 1.0), 2.0);
        assert_eq!(seconds(false, 1900, 0, 0.5), 45.0);
        assert_eq!(
            [seconds(true, 600, 0, 0.0), seconds(true, 600, 0, 1.0)],
            [36.0, 54.0]
        );
        assert_eq!(
            [1, 3, 5, 1000].map(|failures| seconds(false, 0, failures, 0.5)),
            [2.0, 4.0, 16.0, 30.0]
        );
    }
}
