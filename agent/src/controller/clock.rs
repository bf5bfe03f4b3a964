//! The time of day, kept steady. A request in flight is judged by its age, so a clock that is set
//! while it flies would make it seem lost, and let another request race it.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use jiff::Timestamp;

/// A time of day, and the moment at which it was right.
pub struct SteadyClock(Mutex<(Timestamp, Instant)>);

impl SteadyClock {
    /// Runs on from `time`, whatever the machine's clock does.
    pub fn starting_at(time: Timestamp) -> Self {
        Self(Mutex::new((time, Instant::now())))
    }

    /// The time that it was last set to, and what has passed since.
    pub fn now(&self) -> Timestamp {
        let (time, since) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        time.checked_add(since.elapsed()).unwrap_or(time)
    }

    /// For when nothing is in flight.
    pub fn set(&self, time: Timestamp) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (time, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_runs_on_from_1970_until_it_is_set() {
        let clock = SteadyClock::starting_at(Timestamp::UNIX_EPOCH);
        std::thread::sleep(std::time::Duration::from_millis(2));
        assert!((2..3_600_000).contains(&clock.now().as_millisecond()));

        let right = Timestamp::now();
        clock.set(right);
        assert!(clock.now() >= right);
    }
}
