//! `pkg.held` and `pkg.unheld`, and the `hold` of `pkg.installed`.
//!
//! Copies `held` and `unheld` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/pkg.py>

use plimsoll_core::Reason;
use plimsoll_core::machine::packages::PackageManager;
use plimsoll_core::machine::{Action, Machine, PackageName};

use super::listed_packages;
use crate::states::plan::PlanBuilder;
use crate::states::resource::live_resource;
use crate::states::{BuildResult, DeclaredState, RunResult};

/// Builds either state.
pub fn held(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    // What is installed after this state cannot be installed before it.
    state.builder.transaction = None;

    let hold = state.function() == "held";
    let mut names = Vec::new();
    for (name, _) in listed_packages(state, "pkgs") {
        names.push(PackageName::try_from(name)?.to_string());
    }

    live_resource(move |context| {
        let manager = PackageManager::of(context.machine)?;
        let mut plan = PlanBuilder::default();
        plan_holds(context.machine, manager, &names, hold, &mut plan)?;

        let verb = if hold { "hold" } else { "release" };
        Ok(plan.into_plan(verb, names.join(", ")))
    })
}

/// Holds, or releases, those of the packages that are not so already.
pub fn plan_holds(
    machine: &dyn Machine,
    manager: PackageManager,
    names: &[String],
    hold: bool,
    plan: &mut PlanBuilder,
) -> RunResult<()> {
    let held = if hold {
        manager.held(machine)?
    } else {
        holds_to_release(machine, manager)?
    };

    let to_change: Vec<String> = names
        .iter()
        .filter(|name| held.contains(name) != hold)
        .cloned()
        .collect();
    if !to_change.is_empty() {
        let key = if hold { "held" } else { "released" };
        let command = manager.hold(hold, to_change.clone());
        plan.add(key, to_change, [Action::Tool(command)]);
    }
    Ok(())
}

/// The packages that are held.
pub fn holds_to_release(machine: &dyn Machine, manager: PackageManager) -> RunResult<Vec<String>> {
    match manager.held(machine) {
        // dnf rejects the command if it lacks the versionlock plugin, and then nothing is held.
        Err(failure)
            if manager == PackageManager::Dnf && failure.reason == Reason::PackageFailed =>
        {
            Ok(Vec::new())
        }
        other => other,
    }
}
