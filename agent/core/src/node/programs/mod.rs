//! The programs whose release a profile declares, kept side by side under `/opt/plimsoll`. No file
//! of a package is ever replaced.
//!
//! `spec` is what the user declares, `store` says where each release lies, `stage` fetches and
//! checks one, and `skew` says which steps between releases their makers support.

mod executable;
mod skew;
mod spec;
mod stage;
mod store;

pub(super) use self::executable::architecture_of;
pub(super) use self::skew::{containerd_jump, kubelet_skew};
pub(super) use self::spec::ProgramName;
pub use self::spec::Programs;
pub(super) use self::stage::{is_staged, stage};
pub(super) use self::store::{Build, STORE, Slot, collect_unused, executables_in, runs};
