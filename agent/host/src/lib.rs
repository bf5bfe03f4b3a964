//! Blocking I/O on this machine: files, packages, systemd, `/proc`, `/sys` and the state directory.
//!
//! Start with [`machine::Host`], which a pass works on, and [`state::StateDir`], which holds what
//! plimsoll remembers.

pub mod bundle;
pub mod capacity;
pub mod durable;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod machine;
mod path_at;
mod process;
mod root;
pub mod state;
pub mod systemctl;
pub mod text;
mod xattr;

pub use self::root::place_under;
