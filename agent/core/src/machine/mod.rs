//! What `core` needs from a machine. Looking takes `&self`; every change is an [`Action`] handed to
//! [`Machine::perform`], so code that holds `&dyn Machine` can only plan.
//!
//! Paths are as the machine itself would write them, even when it is an offline root.

mod action;
mod command;
#[cfg(test)]
pub(crate) mod fake;
mod files;
mod label;
mod names;
mod overlay;
pub mod packages;
mod source;
mod unit;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::action::{Action, Attributes, Verb};
pub use self::command::{Attachment, Command, CommandOutput};
pub use self::files::{Entry, FileKind, Files, draft_of, follow_links, missing_parents};
pub use self::label::StepLabel;
pub use self::names::{ModuleName, PackageName, SysctlName, UnitName};
pub use self::overlay::Overlay;
pub use self::source::{Archive, ArchiveMember, ContentSource, Contents, SourceReader, Url};
pub use self::unit::UnitState;
pub(crate) use self::unit::{UNIT_DIRECTORIES, find_unit_file, is_masked};
use crate::{Failure, Reason};

/// A running system or an offline root, with its state directory and its clock.
pub trait Machine: Files {
    /// False for an offline root, where nothing is started, loaded or run.
    fn is_live(&self) -> bool;

    /// A unit that does not exist is no failure: it is not `found`.
    fn unit(&self, name: &UnitName) -> Result<UnitState, Failure>;

    /// Each installed package's version.
    fn packages(&self) -> Result<BTreeMap<String, String>, Failure>;

    /// For commands that only look. Those that change something are an [`Action::Run`].
    fn query(&self, command: &Command) -> Result<CommandOutput, Failure>;

    /// Gives the output of an [`Action::Run`], whatever its exit code.
    fn perform(&mut self, action: &Action) -> Result<Option<CommandOutput>, Failure>;

    /// A record in the state directory; `None` if it was never saved.
    fn record(&self, name: &str) -> Result<Option<Value>, Failure>;

    /// Durable once it returns. Load the record first: only its reader knows whether the one that
    /// is there has the right shape.
    fn save_record(&mut self, name: &str, record: &Value) -> Result<(), Failure>;

    /// Never jumps, unlike the time of day.
    fn elapsed(&self) -> Duration;

    fn sleep(&self, time: Duration);

    /// Its way to read contents that may be too large for memory.
    fn sources(&self) -> Result<&dyn SourceReader, Failure> {
        let message = "this machine cannot copy, download or unpack files";
        Err(Failure::new(Reason::Internal, message))
    }

    /// Names the units that the pass will ask about, so that one question can serve them all.
    fn expect_units(&mut self, _units: Vec<UnitName>) {}

    /// False stops the pass here.
    fn step_begins(&mut self, _done: usize, _total: usize, _label: &StepLabel) -> bool {
        true
    }

    /// A pass that was no dry run has ended.
    fn pass_ends(&mut self) {}
}

/// A record as its type. One that was never saved is the default; one that is damaged is an `Err`.
pub(crate) fn load<T: DeserializeOwned + Default>(
    machine: &dyn Machine,
    name: &str,
) -> Result<T, Failure> {
    let Some(record) = machine.record(name)? else {
        return Ok(T::default());
    };

    serde_json::from_value(record)
        .map_err(|error| Failure::cannot(Reason::StateCorrupt, "read the record", name, error))
}

/// Saves what [`load`] reads.
pub(crate) fn save(
    machine: &mut dyn Machine,
    name: &str,
    record: &impl Serialize,
) -> Result<(), Failure> {
    let record = serde_json::to_value(record)
        .map_err(|error| Failure::cannot(Reason::StateUnwritable, "save", name, error))?;
    machine.save_record(name, &record)
}
