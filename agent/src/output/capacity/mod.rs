//! The capacity report as a table, and as Prometheus text.

mod inventory;
mod metrics;
mod table;

pub use self::metrics::{fault_metrics, prometheus};
pub use self::table::table;
