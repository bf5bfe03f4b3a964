//! The things that can be declared about a machine. Each one looks, compares, and returns the
//! actions that would close the gap; only the engine performs them. So a dry run is a real run
//! without its last step.

mod command;
mod file;
mod kernel;
mod package;
mod service;

use std::path::Path;

use serde_json::{Map, Value};

pub use command::Run;
pub(crate) use file::missing_parents;
pub use file::{Absent, Directory, File};
pub use kernel::{Module, ModuleName, Sysctl, SysctlName};
pub use package::{PackageName, Packages};
pub use service::Service;

use crate::Failure;
use crate::machine::{Action, Machine, Verb};
use crate::systemd::UnitName;

pub trait Resource {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure>;

    /// The path that it keeps as declared.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// The unit that it keeps as declared, and what it does to it when something that it watches changes.
    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        None
    }
}

pub struct Context<'a> {
    pub machine: &'a dyn Machine,
    /// Something that it watches has changed.
    pub notified: bool,
    /// A restart or reload that its unit has been owed since a watched change, perhaps in an earlier pass.
    pub owed: Option<Verb>,
    /// A dry run has left earlier changes unmade, and those may supply what is missing now.
    pub changes_pending: bool,
}

pub type Changes = Map<String, Value>;

pub enum Plan {
    Holds(String),
    /// It needs a running machine, and this is an offline root.
    Deferred(String),
    Change(Change),
}

pub struct Change {
    /// In the imperative, such as "restart kubelet.service".
    pub summary: String,
    /// Salt's `changes`.
    pub changes: Changes,
    pub actions: Vec<Action>,
}

impl Plan {
    pub fn change<const N: usize>(summary: String, changes: [(&str, Value); N], actions: Vec<Action>) -> Self {
        let changes = changes.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Self::Change(Change { summary, changes, actions })
    }
}
