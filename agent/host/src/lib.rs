//! Blocking I/O on this machine: files, packages, systemd, `/proc`, `/sys` and the state directory.

pub mod bundle;
pub mod capacity;
pub mod durable;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod machine;
mod root;
mod spot;
pub mod state;
pub mod text;
