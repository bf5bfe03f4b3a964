//! Runs a graph of resources once. Start with [`Graph`] and [`Resource`], then [`converge`].
//!
//! A failure blocks only the steps that depend on it. However many watched files change, a unit is
//! restarted once, after one reload of systemd; both are recorded as pending before the file is
//! written, so a crash in between cannot lose them.
//!
//! `execute` takes the steps in turn, `gate` says from a step's requisites whether it runs, and
//! `perform` runs it.

mod execute;
mod gate;
mod graph;
mod pending_restarts;
mod perform;
mod plan;
mod report;
mod unfinished;

pub use self::execute::converge;
pub use self::graph::{Graph, GraphStep, Requisite, Retry, StepId, StepOptions, StepRole};
pub(crate) use self::pending_restarts::PendingRestarts;
pub use self::plan::{
    Changes, Mode, NestedRun, PlanContext, PlannedChange, Resource, ResourcePlan, StepResult,
};
pub use self::report::{GraphReport, StepOutcome, StepReport};
pub use crate::machine::StepLabel;
