//! systemd's units, read from their files in the order that systemd reads them.

mod environment;
mod invocation;
mod specifiers;
mod unit;
pub(crate) mod words;

pub(crate) use self::environment::{
    added_words, with_added_words, without_added_words, without_flag,
};
pub use self::invocation::{Argument, EnvironmentFileFault, Invocation, LastVariable, variable};
pub use self::specifiers::has_host_specifier;
pub use self::unit::{Assignment, Unit, is_unit_path};
pub use crate::machine::{UnitName, UnitState};

/// The `PATH` that systemd gives a service.
pub(crate) const SERVICE_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Whether a unit runs, and if not, whether it was meant to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Up, starting or reloading.
    Running,
    /// Down or going down, without a failure. systemd says this of a unit that it lacks, too.
    StoppedCleanly,
    /// Failed, or in a state that is none of these.
    Other,
}
