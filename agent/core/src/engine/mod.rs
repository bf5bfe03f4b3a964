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

pub use execute::converge;
pub use graph::{Graph, GraphStep, Requisite, Retry, StepId, StepOptions, StepRole};
pub(crate) use pending_restarts::PendingRestarts;
pub use plan::{
    Changes, Mode, NestedRun, PlanContext, PlannedChange, Resource, ResourcePlan, StepResult,
};
pub use report::{GraphReport, StepOutcome, StepReport};

pub use crate::machine::StepLabel;

pub use crate::machine::StepLabel as Label; // OLD-NAME
pub use graph::GraphStep as Step; // OLD-NAME
pub use graph::Requisite as Relation; // OLD-NAME
pub use graph::StepOptions as Rules; // OLD-NAME
pub use graph::StepRole as Role; // OLD-NAME
pub(crate) use pending_restarts::PendingRestarts as Owed; // OLD-NAME
pub use report::GraphReport as Report; // OLD-NAME
pub use report::StepOutcome as Outcome; // OLD-NAME
