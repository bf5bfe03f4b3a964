//! How long to wait between polls: briefly while a stack is likely to be waiting, then ever longer.

use std::time::Duration;

const EAGER: Duration = Duration::from_secs(2);
/// A node whose stack has no deployment for it must not poll eagerly for ever.
const JOINING_LASTS: Duration = Duration::from_secs(30 * 60);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub struct Pace {
    pub joined: bool,
    /// Since the agent started, or last had work or an answer to deliver.
    pub quiet_for: Duration,
    pub failures_in_a_row: u32,
    pub settled: Duration,
}

impl Pace {
    /// `chance` is random, from 0 to 1, so that nodes that booted together drift apart.
    pub fn delay(&self, chance: f64) -> Duration {
        let joining = !self.joined && self.quiet_for < JOINING_LASTS;
        let usual = if joining {
            EAGER
        } else {
            (self.quiet_for / 4).max(EAGER)
        };
        let retry =
            Duration::from_secs((1 << self.failures_in_a_row.min(8)) / 2).min(LONGEST_RETRY);
        usual
            .max(retry)
            .min(self.settled)
            .mul_f64(0.8 + 0.4 * chance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_are_eager_while_joining_and_rare_once_settled() {
        let seconds = |joined, quiet, failures_in_a_row, chance| {
            let (quiet_for, settled) = (Duration::from_secs(quiet), Duration::from_secs(45));
            Pace {
                joined,
                quiet_for,
                failures_in_a_row,
                settled,
            }
            .delay(chance)
            .as_secs_f64()
            .round()
        };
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
