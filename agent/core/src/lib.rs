//! Every decision that plimsoll makes. Nothing here does I/O or reads a clock: callers pass what
//! they observed, or an implementation of a small trait.

pub mod agent;
pub mod backoff;
pub mod capacity;
pub mod cloud_conf;
#[cfg(test)]
mod dice;
pub mod digest;
pub mod engine;
mod failure;
pub mod fleet;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod glob;
pub mod group;
pub mod heat;
pub mod kubernetes;
pub mod machine;
mod name;
pub mod node;
mod reason;
pub mod resource;
mod safeguard;
pub mod spelling;
pub mod status;
pub mod systemd;
pub mod text;
pub mod yaml;

pub use self::failure::{Failure, Observed};
pub use self::reason::Reason;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
