//! `pkgrepo.managed` and `pkgrepo.absent`: apt's one-line sources and dnf's `.repo` files.
//!
//! Copies `managed` and `absent` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/pkgrepo.py>
//!
//! The state's name, and not the machine, tells which kind it is: a `deb` line is for apt.

mod apt;
mod apt_key;
mod apt_source;
mod apt_stanza;
mod dnf;
mod keyserver;
mod openpgp;

use std::path::{Path, PathBuf};

use plimsoll_core::engine::ResourcePlan;
use plimsoll_core::machine::{Action, Machine};

use self::apt_source::AptSource;
use super::plan::PlanBuilder;
use super::{BuildResult, DeclaredState, RunResult};
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::tree::Tree;

/// Builds either state.
pub fn managed_or_absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("aptkey");

    let refresh = params.flag("refresh", params.flag("refresh_db", true));
    let enabled = params.lenient_switch("enabled");
    let disabled = params.lenient_switch("disabled");
    if state.function() == "managed" {
        check_arguments(params)?;
    }
    if params.take("comments").is_true() {
        state.warn("comments", "is not written to the repository's file");
    }
    let enabled = enabled.unwrap_or(disabled != Some(true));

    match AptSource::parse(&state.name) {
        Some(source) => apt::build(state, source, enabled, refresh),
        None => dnf::build(state, enabled),
    }
}

/// What Salt fails the state for, before it looks at the machine.
fn check_arguments(params: &StateParams) -> Result<()> {
    if params.has("repo") {
        bail!("`repo` is no argument of this state; give the repository as its `name`");
    }
    if params.switch("enabled").is_some() && params.switch("disabled").is_some() {
        bail!("give `enabled` or `disabled`, not both");
    }

    let key_url = params.text("key_url").unwrap_or_default();
    if !params.flag("allow_insecure_key", true) && key_url.trim().starts_with("http:") {
        bail!("`key_url` is plain HTTP, and `allow_insecure_key` is false");
    }
    Ok(())
}

/// After a change, the next state that installs something refreshes the package lists.
fn finish(tree: &Tree, plan: PlanBuilder, name: &str) -> ResourcePlan {
    let plan = plan.into_plan("set up the repository", name);
    if matches!(plan, ResourcePlan::Change(_)) {
        tree.package_lists_are_fresh.set(false);
    }
    plan
}

/// As in Salt, a file goes with its last repository.
fn remove_file(plan: &mut PlanBuilder, path: PathBuf) {
    let name = path.display().to_string();
    plan.add(name, "removed", [Action::Remove { path }]);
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
