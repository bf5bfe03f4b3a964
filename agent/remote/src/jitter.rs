//! Randomness for delays, so that the nodes of a fleet do not all call a server at once.

use std::hash::{BuildHasher, RandomState};

/// From 0 to 1.
pub fn chance() -> f64 {
    f64::from(RandomState::new().hash_one(()) as u32) / f64::from(u32::MAX)
}
