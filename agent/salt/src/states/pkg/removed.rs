//! `pkg.removed` and `pkg.purged`.
//!
//! Copies `removed`, `purged` and `_uninstall` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/pkg.py>

use plimsoll_core::machine::packages::PackageManager;
use plimsoll_core::machine::{Action, Machine};
use serde_json::json;

use super::listed_packages;
use super::versions::satisfies;
use crate::error::bail;
use crate::python::{Value, glob};
use crate::states::plan::{PlanBuilder, unchanged};
use crate::states::resource::live_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};

struct RemovedState {
    /// A glob of names, and the versions to remove, if not all.
    unwanted: Vec<(String, Value)>,
    purge: bool,
}

/// Builds either state.
pub fn removed(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    // What is installed after this state cannot be installed before it.
    state.builder.transaction = None;
    state.params.accept("normalize ignore_epoch");

    let unwanted = listed_packages(state, "pkgs");
    for (pattern, _) in &unwanted {
        if !pattern.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            bail!("a package's name must start with a letter or a digit");
        }
    }

    if unwanted.iter().any(|(name, _)| glob::is_pattern(name)) {
        let key = if state.params.has("pkgs") {
            "pkgs"
        } else {
            "name"
        };
        state.warn(
            key,
            "has a wildcard, and as in Salt that counts only while a package that the state \
             names in full is installed",
        );
    }

    let removed = RemovedState {
        unwanted,
        purge: state.function() == "purged",
    };
    live_resource(move |context| removed.plan(context.machine))
}

impl RemovedState {
    fn plan(&self, machine: &dyn Machine) -> PlanResult {
        let manager = PackageManager::of(machine)?;
        let mut packages = machine.packages()?;
        if self.purge {
            // One that has left only its configuration has no version.
            for name in manager.residues(machine)? {
                packages.insert(name, String::new());
            }
        }

        let mut plan = PlanBuilder::default();
        let mut targets = Vec::new();
        for (name, version) in &packages {
            for (target, old) in self.unwanted_of(machine, manager, name, version)? {
                plan.add(name, json!({"old": old, "new": ""}), []);
                targets.push(target);
            }
        }

        // Salt looks for the names as they are written, and only its removal expands them.
        let written: Vec<&str> = self.unwanted.iter().map(|(name, _)| &**name).collect();
        if !written.iter().any(|name| plan.changes.contains_key(*name)) {
            return Ok(unchanged(&written.join(", ")));
        }

        let names = targets.join(", ");
        let command = manager.remove(self.purge, targets);
        plan.actions.push(Action::Tool(command));
        Ok(plan.into_plan("remove", names))
    }

    /// What is to go of one installed package: how the package manager names it, and its version.
    fn unwanted_of(
        &self,
        machine: &dyn Machine,
        manager: PackageManager,
        name: &str,
        version: &str,
    ) -> RunResult<Vec<(String, String)>> {
        let mut found = Vec::new();
        for (pattern, constraint) in &self.unwanted {
            if !glob::matches(pattern, name) {
                continue;
            }

            let constraint = constraint.given().map(Value::to_string);
            match constraint {
                // By its bare name, dnf would remove every kernel.
                Some(constraint) if manager == PackageManager::Dnf => {
                    for rpm in PackageManager::installed_rpms(machine, name)? {
                        if satisfies(manager, &rpm.version, &constraint) {
                            found.push((rpm.full_name, rpm.version));
                        }
                    }
                }
                Some(constraint) if !satisfies(manager, version, &constraint) => {}
                _ => return Ok(vec![(name.to_owned(), version.to_owned())]),
            }
        }
        Ok(found)
    }
}
