//! The capacity report as a table, and as Prometheus text.

mod inventory;
mod metrics;
mod table;

pub use self::metrics::prometheus;
pub use self::table::table;

// OLD-NAME: call the two functions above.
impl crate::capacity::CapacityReport {
    pub fn table(&self) -> String {
        table(self)
    }

    pub fn prometheus(&self) -> String {
        prometheus(self)
    }
}
