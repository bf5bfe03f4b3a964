//! The shell of `group serve`, `group resize` and `fleet serve`.

pub mod fleet;
pub mod group;
