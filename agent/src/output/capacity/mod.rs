//! The capacity report as a table, and as Prometheus text.

mod inventory;
mod metrics;
mod table;

pub use self::metrics::prometheus;
pub use self::table::table;
