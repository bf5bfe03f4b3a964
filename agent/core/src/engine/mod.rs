//! Runs a graph of resources once. Start with [`Graph`], then [`converge`].
//!
//! A failure blocks only the steps that depend on it. However many watched files change, a unit is
//! restarted once, after one reload of systemd; both are recorded as owed before the file is
//! written, so a crash in between cannot lose them.

mod execute;
mod gate;
mod graph;
mod owed;
mod perform;
mod report;
#[cfg(test)]
mod tests;

pub use execute::{Mode, converge};
pub use graph::{Graph, Label, Relation, Retry, Role, Rules, Step, StepId};
pub(crate) use owed::Owed;
pub use report::{Outcome, Report, StepReport};
