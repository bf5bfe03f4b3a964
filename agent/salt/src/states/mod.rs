//! Salt's state functions as the engine's resources. Start with [`build_graph`].
//!
//! A state has two halves. Its builder reads the arguments while the tree compiles, and its `plan`
//! looks at the machine when its turn comes. Neither writes: a plan is a list of actions.
//!
//! To add a state, write its builder and give it a row in [`table`]. An argument is supported if
//! the builder takes it. One that is left over is refused, or draws a warning where Salt's own
//! function would swallow it.

// What every state goes through.
mod builder;
mod conflicts;
mod graph;
mod guards;
mod listeners;
mod retry;
mod table;

// What several states use.
mod accounts;
mod config_file;
mod file_source;
mod ini_file;
mod plan;
mod resource;
mod source_hash;
mod ssh_file;
mod template;
mod tool;

// One for each of Salt's state modules, and `node` for plimsoll's own.
mod alternatives;
mod archive;
mod cmd;
mod cron;
mod file;
mod git;
mod group;
mod host;
mod ini;
mod iptables;
mod kmod;
mod locale;
mod lvm;
mod module;
mod mount;
mod node;
mod pkg;
mod pkgrepo;
mod service;
mod ssh_auth;
mod ssh_known_hosts;
mod sysctl;
mod sysfs;
mod test;
mod timezone;
mod user;

use std::rc::Rc;

use plimsoll_core::Failure;
use plimsoll_core::engine::{Resource, ResourcePlan};

use self::builder::DeclaredState;
pub use self::graph::build_graph;
#[cfg(any(test, fuzzing))]
pub use self::ini_file::IniFile;

/// What a state's builder returns. An error fails that state alone, unless it is "unsupported".
type BuildResult = crate::error::Result<Rc<dyn Resource>>;

/// For what can fail while a state runs, and not while the tree compiles.
type RunResult<T> = Result<T, Failure>;

type PlanResult = RunResult<ResourcePlan>;
