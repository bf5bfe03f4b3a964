//! systemd's units, read from their files in the order that systemd reads them.

mod environment;
mod invocation;
mod unit;
pub(crate) mod words;

pub(crate) use environment::without_flag;
pub use invocation::EnvironmentFileFault as Flaw; // OLD-NAME
pub use invocation::{Argument, EnvironmentFileFault, Invocation};
pub use unit::{Assignment, Unit, is_unit_path};

pub use crate::machine::{UnitName, UnitState};
