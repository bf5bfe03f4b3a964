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
use crate::states::plan::PlanBuilder;
use crate::states::resource::live_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult};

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
        packages.retain(|name, version| self.is_unwanted(manager, name, version));

        // Salt looks for the names as they are written, and only its removal expands them.
        let mut names = self.unwanted.iter().map(|(name, _)| name);
        if !names.any(|name| packages.contains_key(name)) {
            packages.clear();
        }

        let mut plan = PlanBuilder::default();
        for (name, old) in &packages {
            plan.add(name, json!({"old": old, "new": ""}), []);
        }

        let mut names: Vec<String> = packages.into_keys().collect();
        if names.is_empty() {
            names.extend(self.unwanted.iter().map(|(name, _)| name.clone()));
        } else {
            let command = manager.remove(self.purge, names.clone());
            plan.actions.push(Action::Tool(command));
        }
        Ok(plan.into_plan("remove", names.join(", ")))
    }

    fn is_unwanted(&self, manager: PackageManager, name: &str, version: &str) -> bool {
        self.unwanted.iter().any(|(pattern, constraint)| {
            glob::matches(pattern, name)
                && (constraint.given().is_none()
                    || satisfies(manager, version, &constraint.to_string()))
        })
    }
}
