//! `pkgrepo.managed` and `pkgrepo.absent`: apt's one-line sources and dnf's `.repo` files.
//!
//! Copies `managed` and `absent` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/pkgrepo.py>
//!
//! The state's name, and not the machine, tells which kind it is: a `deb` line is for apt.

mod apt;
mod apt_key;
mod apt_source;
mod dnf;

use std::path::{Path, PathBuf};

use plimsoll_core::engine::ResourcePlan;
use plimsoll_core::machine::Machine;

use self::apt_source::AptSource;
use super::plan::PlanBuilder;
use super::{BuildResult, DeclaredState, RunResult};
use crate::tree::Tree;

/// Builds either state.
pub fn managed_or_absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("aptkey");

    let refresh = params.flag("refresh", params.flag("refresh_db", true));
    let enabled = params.lenient_switch("enabled");
    let disabled = params.lenient_switch("disabled");
    let enabled = enabled.unwrap_or(disabled != Some(true));

    match AptSource::parse(&state.name) {
        Some(source) => apt::build(state, source, enabled, refresh),
        None => dnf::build(state, enabled),
    }
}

/// After a change, the next state that installs something refreshes the package lists.
fn finish(tree: &Tree, plan: PlanBuilder, name: &str) -> ResourcePlan {
    let plan = plan.into_plan("set up the repository", name);
    if matches!(plan, ResourcePlan::Change(_)) {
        tree.package_lists_are_fresh.set(false);
    }
    plan
}

fn files_in(machine: &dyn Machine, directory: &str, suffix: &str) -> RunResult<Vec<PathBuf>> {
    let directory = Path::new(directory);
    let names = machine.list(directory)?;
    Ok(names
        .into_iter()
        .filter(|name| name.ends_with(suffix))
        .map(|name| directory.join(name))
        .collect())
}
