//! How often a client may ask, and when it asks again. Only the monotonic clock is read.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use plimsoll_core::backoff::Backoff;

/// No further try starts this long after the first, so that a read stays fresh enough to act on.
pub const RETRY_WINDOW: Duration = Duration::from_secs(15);
const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(375),
    longest: Duration::from_millis(750),
};
const MAX_TRIES: u32 = 3;
/// A peer that names its own pause expects to answer after it.
const MAX_TRIES_WITH_RETRY_AFTER: u32 = 6;

const REQUESTS_PER_SECOND: u32 = 100;
/// More than the first read of a cluster of 50 groups.
const BURST: u32 = 500;

/// Lets a burst of requests through, and then holds them to a steady rate.
#[derive(Default)]
pub(super) struct RateLimiter {
    /// When the requests so far would all have gone at the steady rate.
    reserved_until: Mutex<Option<Instant>>,
}

impl RateLimiter {
    /// Counts one request, and says how long it must wait.
    pub fn reserve(&self, now: Instant) -> Duration {
        let interval = Duration::from_secs(1) / REQUESTS_PER_SECOND;
        let mut reserved = self
            .reserved_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner);

        let until = reserved.unwrap_or(now).max(now) + interval;
        *reserved = Some(until);

        (until - now).saturating_sub(interval * BURST)
    }
}

/// The delay before another try, if there is to be one after `tries` that took `spent`.
pub(super) fn retry_delay(
    tries: u32,
    spent: Duration,
    retry_after: Option<Duration>,
) -> Option<Duration> {
    let delay = match retry_after {
        Some(asked) if tries < MAX_TRIES_WITH_RETRY_AFTER => asked.max(BACKOFF.first),
        _ if tries < MAX_TRIES => BACKOFF.after(tries),
        _ => return None,
    };

    (spent.saturating_add(delay) <= RETRY_WINDOW).then_some(delay)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_SECONDS: Duration = Duration::from_secs(2);

    #[test]
    fn past_a_burst_requests_go_at_the_steady_rate_and_rest_earns_only_one_burst() {
        let limiter = RateLimiter::default();
        let start = Instant::now();

        for now in [start, start + Duration::from_secs(3600)] {
            assert!((0..BURST).all(|_| limiter.reserve(now).is_zero()));

            let longest_wait = (0..REQUESTS_PER_SECOND).map(|_| limiter.reserve(now)).max();
            assert_eq!(longest_wait, Some(Duration::from_secs(1)));
        }
    }

    #[test]
    fn tries_end_by_count() {
        let unasked = [1, 2, 3].map(|tries| retry_delay(tries, Duration::ZERO, None).is_some());
        assert_eq!(unasked, [true, true, false]);

        let asked = [5, 6].map(|tries| retry_delay(tries, Duration::ZERO, Some(TWO_SECONDS)));
        assert_eq!(asked, [Some(TWO_SECONDS), None]);
    }

    #[test]
    fn tries_end_by_time() {
        assert_eq!(retry_delay(1, RETRY_WINDOW, None), None);
        assert_eq!(retry_delay(1, TWO_SECONDS, Some(Duration::MAX)), None);
    }
}
