//! How often a client may ask, and when it asks again. Only the monotonic clock is read.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// No further try starts this long after the first, so that a read stays fresh enough to act on.
pub const PATIENCE: Duration = Duration::from_secs(15);
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(750)];
/// A peer that names its own pause expects to answer after it.
const MAX_INVITED_TRIES: usize = 6;
const REQUESTS_PER_SECOND: u32 = 100;
/// More than the first read of a cluster of 50 groups.
const BURST: u32 = 500;

/// Holds when the requests so far would all have gone at the steady rate.
#[derive(Default)]
pub(super) struct Rate(Mutex<Option<Instant>>);

impl Rate {
    /// Books one request, and says how long it must wait.
    pub fn book(&self, now: Instant) -> Duration {
        let step = Duration::from_secs(1) / REQUESTS_PER_SECOND;
        let mut booked = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let until = booked.map_or(now, |until| until.max(now)) + step;
        *booked = Some(until);
        (until - now).saturating_sub(step * BURST)
    }
}

/// The pause before another try, if there is to be one. `asked` is the peer's `Retry-After`.
pub(super) fn pause(tries: usize, spent: Duration, asked: Option<Duration>) -> Option<Duration> {
    let pause = match asked {
        Some(asked) if tries < MAX_INVITED_TRIES => asked.max(PAUSES[0]),
        _ => *PAUSES.get(tries - 1)?,
    };
    (spent.saturating_add(pause) <= PATIENCE).then_some(pause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_a_burst_requests_go_at_the_steady_rate_and_rest_earns_only_one_burst() {
        let (rate, start) = (Rate::default(), Instant::now());
        for now in [start, start + Duration::from_secs(3600)] {
            assert!((0..BURST).all(|_| rate.book(now).is_zero()));
            assert_eq!(
                (0..REQUESTS_PER_SECOND).map(|_| rate.book(now)).max(),
                Some(Duration::from_secs(1))
            );
        }
    }

    #[test]
    fn tries_end_by_count_and_by_time() {
        let [none, two] = [0, 2].map(Duration::from_secs);
        assert_eq!(
            [1, 2, 3].map(|tries| pause(tries, none, None).is_some()),
            [true, true, false]
        );
        assert_eq!(
            [5, 6].map(|tries| pause(tries, none, Some(two))),
            [Some(two), None]
        );
        assert_eq!(
            (pause(1, PATIENCE, None), pause(1, two, Some(Duration::MAX))),
            (None, None)
        );
    }
}
