//! The capacity report as a table, and as Prometheus text.
