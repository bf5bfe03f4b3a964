//! Joins the measurements of `plimsoll_host` to the decisions of `plimsoll_core::capacity`.
//! [`CapacitySurvey`] makes a [`CapacityReport`] once; [`monitor`] does so at every tick of the
//! agent, and publishes it on the Node. Nothing here prints.

mod kubelet_file;
pub mod labels;
mod measurer;
pub mod monitor;
mod own_node;
mod report;
mod survey;

pub use self::own_node::OwnNodeClient;
pub use self::report::CapacityReport;
pub use self::survey::CapacitySurvey;
