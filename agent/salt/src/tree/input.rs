//! What the caller gives to compile a tree. This crate reaches the machine in no other way.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::Machine;
use serde_json::{Map, Value as Json};

use super::{NodeConfigurator, SystemFacts, TreeRules};

/// Where a tree is, and what stands in for a minion's configuration.
pub struct TreeInput {
    /// The files where plimsoll runs. The roots are paths among them, absolute and without links.
    pub outside: Rc<dyn Machine>,
    /// The machine that is managed.
    pub inside: Rc<dyn Machine>,
    /// Of two files with one name, that in the earlier root is used.
    pub file_roots: Vec<PathBuf>,
    pub pillar_roots: Vec<PathBuf>,
    /// Holds `proc/` and `sys/`.
    pub sysroot: PathBuf,
    /// Called only if the tree uses grains.
    pub facts: Box<dyn Fn() -> SystemFacts>,
    /// These override what is measured, and what the pillar files say.
    pub grains: Map<String, Json>,
    pub pillar: Map<String, Json>,
    pub rules: TreeRules,
    pub dry_run: bool,
    /// Who plimsoll runs as.
    pub uid: u32,
    /// If the tree has one of these generations, the states that change on every run are left out.
    pub held_generations: Vec<String>,
    pub node: Box<dyn NodeConfigurator>,
    pub environment: BTreeMap<String, String>,
    /// Any text that differs once a file has changed, and is quick to make for a large one.
    pub version_of: fn(&Path) -> String,
}

impl TreeInput {
    /// The shell that runs a command which names none.
    pub(crate) fn shell(&self) -> &str {
        self.environment
            .get("SHELL")
            .filter(|shell| shell.starts_with('/'))
            .map_or("/bin/sh", String::as_str)
    }
}
