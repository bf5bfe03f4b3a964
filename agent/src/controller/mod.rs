//! The shell of `group serve`, `group resize` and `fleet serve`: it reads, stores, waits and
//! writes, and leaves each decision to `plimsoll_core::group` and `plimsoll_core::fleet`.

pub mod clock;
pub mod credentials;
mod election;
pub mod fleet;
pub mod group;
pub mod signals;
pub mod store;
