//! The things that can be declared about a machine. Each one looks, compares, and returns the
//! actions that would close the gap; only the engine performs them. So a dry run is a real run
//! without its last step.

mod file;
mod kernel;
mod package;
mod service;

use std::path::Path;

use serde_json::{Map, Value};

pub use file::{Absent, Directory, File, describe, diff, missing_parents};
pub use kernel::{Module, ModuleName, Sysctl, SysctlName};
pub use package::{PackageName, Packages};
pub use service::Service;

use crate::Failure;
use crate::engine::{Mode, Report};
use crate::machine::{Action, Finished, Machine, Verb};
use crate::systemd::UnitName;

pub trait Resource {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure>;

    /// Judges how one of its commands ended, or why an action failed. With `None`, only exit code 0 is success.
    fn conclude(&self, _ended: &Result<Finished, Failure>) -> Option<Verdict> {
        None
    }

    /// The path that it keeps as declared.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// The unit that it keeps as declared, and what it does to it when something that it watches changes.
    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub machine: &'a dyn Machine,
    /// Something that it watches has changed.
    pub notified: bool,
    /// A restart or reload that its unit has been owed since a watched change, perhaps in an earlier pass.
    pub owed: Option<Verb>,
    /// A dry run has left earlier changes unmade, and those may supply what is missing now.
    pub changes_pending: bool,
    /// Salt's states report some things otherwise in a dry run.
    pub dry_run: bool,
    /// How each earlier [`Plan::Prepare`] of this step went.
    pub prepared: &'a [Result<(), Failure>],
}

pub type Changes = Map<String, Value>;

pub enum Plan {
    Holds(String),
    /// It needs a running machine, and this is an offline root.
    Deferred(String),
    Change(Change),
    /// Do this, such as a download, and ask again. Never the answer in a dry run.
    Prepare(Vec<Action>),
    /// There is nothing to do, but something to report.
    Says(Verdict),
    /// Runs a graph of its own, whose steps are reported as one.
    Nested(Nested),
}

pub type Nested = Box<dyn FnOnce(&mut dyn Machine, Mode) -> Result<Report, Failure>>;

pub struct Verdict {
    /// The comment, if it succeeded.
    pub result: Result<String, Failure>,
    pub changes: Changes,
}

pub struct Change {
    /// In the imperative, such as "restart kubelet.service".
    pub summary: String,
    /// Salt's `changes`.
    pub changes: Changes,
    pub actions: Vec<Action>,
}

impl Plan {
    pub fn change<const N: usize>(
        summary: String,
        changes: [(&str, Value); N],
        actions: Vec<Action>,
    ) -> Self {
        let changes = changes
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        Self::Change(Change {
            summary,
            changes,
            actions,
        })
    }
}
