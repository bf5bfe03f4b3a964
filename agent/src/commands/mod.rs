//! One module for each command: its flags, one call, and the rendering of the result.
//! No command imports another.

pub mod adopt;
pub mod apply;
pub mod bundle;
pub mod capacity;
pub mod check;
pub mod explain;
pub mod fleet;
pub mod group;
pub mod history;
#[cfg(feature = "manual")]
pub mod manual;
pub mod pause;
pub mod rollback;
pub mod run;
pub mod status;
