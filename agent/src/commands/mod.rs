//! One module for each command: its flags, one call, and the rendering of the result.
//! No command imports another.

pub mod adopt;
pub mod apply;
pub mod bundle;
pub mod capacity;
pub mod check;
pub mod explain;
#[cfg(feature = "controller")]
pub mod fleet;
#[cfg(feature = "controller")]
pub mod group;
pub mod history;
#[cfg(feature = "manual")]
pub mod manual;
pub mod pause;
pub mod rollback;
pub mod run;
pub mod status;
#[cfg(not(feature = "controller"))]
pub mod without_controller;
