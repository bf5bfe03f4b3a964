//! How long to wait before trying again. Every retry in plimsoll takes its delays from here.

use std::time::Duration;

/// A delay that doubles with each failure in a row, up to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The delay after one failure.
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The delay after so many failures in a row. It is zero after none.
    pub fn after(self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else {
            return Duration::ZERO;
        };

        let factor = 2_u32.saturating_pow(doublings);
        self.first.saturating_mul(factor).min(self.longest)
    }
}

/// Moves a delay by up to 20% either way, so that nodes that booted together drift apart.
/// `chance` is random, from 0 to 1.
pub fn with_jitter(delay: Duration, chance: f64) -> Duration {
    delay.mul_f64(0.8 + 0.4 * chance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_limit() {
        let backoff = Backoff {
            first: Duration::from_secs(10),
            longest: Duration::from_secs(300),
        };

        let delays = [0, 1, 2, 5, 6, u32::MAX].map(|failures| backoff.after(failures).as_secs());

        assert_eq!(delays, [0, 10, 20, 160, 300, 300]);
    }
}
