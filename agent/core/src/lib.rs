//! Every decision that plimsoll makes. Nothing here does I/O or reads a clock: callers pass what
//! they observed, or an implementation of a small trait.

mod failure;
pub mod text;
pub mod yaml;

pub use failure::{Failure, Observed};
