//! `pkg.held` and `pkg.unheld`.

use plimsoll_core::machine::packages::Manager;
use plimsoll_core::machine::{Action, Machine};
use plimsoll_core::resource::PackageName;

use super::{Outcome, listed};
use crate::error::Result;
use crate::states::{BuildResult, DeclaredState, PlanBuilder, live_resource};

pub(super) fn plan_holds(
    machine: &dyn Machine,
    manager: Manager,
    names: &[String],
    wanted: bool,
    work: &mut PlanBuilder,
) -> Outcome<()> {
    // Without dnf's versionlock plugin nothing can be held.
    let held = manager
        .held(machine)
        .or_else(|failure| if wanted { Err(failure) } else { Ok(Vec::new()) })?;
    let wrong: Vec<String> = names
        .iter()
        .filter(|name| held.contains(name) != wanted)
        .cloned()
        .collect();
    if !wrong.is_empty() {
        work.add(
            if wanted { "held" } else { "released" },
            wrong.clone(),
            [Action::Tool(manager.hold(wanted, wrong))],
        );
    }
    Ok(())
}

pub(in crate::states) fn held(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    state.builder.batch = None;
    let names = listed(state, "pkgs")
        .into_iter()
        .map(|(name, _)| Ok(PackageName::try_from(name)?.to_string()))
        .collect::<Result<Vec<_>>>()?;
    let wanted = *state.chunk.function == *"held";
    live_resource(move |context| {
        let mut work = PlanBuilder::default();
        plan_holds(
            context.machine,
            Manager::of(context.machine)?,
            &names,
            wanted,
            &mut work,
        )?;
        Ok(work.into_plan(if wanted { "hold" } else { "release" }, names.join(", ")))
    })
}
