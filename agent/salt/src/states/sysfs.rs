//! `sysfs.present`. The value lasts until the next boot, and the next pass sets it again.
//!
//! Copies `present` in <https://github.com/saltstack/salt/blob/v3008.4/salt/states/sysfs.py>

use std::path::Path;

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::Action;
use plimsoll_core::{Failure, Reason};

use super::plan::unchanged;
use super::tool::{tool, tool_resource};
use super::{BuildResult, DeclaredState, PlanResult};

/// Builds `sysfs.present`. The name is a path, with or without `/sys/`.
pub fn present(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let value = state.params.required("value")?;
    if state.params.take("config").is_true() {
        state.warn("config", "does nothing, in Salt too");
    }

    let path = Path::new("/sys").join(&state.name);
    tool_resource(move |context| plan(context, &path, value.trim()))
}

fn plan(context: &PlanContext<'_>, path: &Path, value: &str) -> PlanResult {
    let name = path.display().to_string();
    let target = context.machine.resolve(path)?;
    if !target.starts_with("/sys") {
        let cause = "it is not under /sys";
        return Err(Failure::cannot(Reason::InvalidState, "set", name, cause));
    }
    let Some(text) = context.machine.read_text(&target)? else {
        let cause = "the kernel has no such attribute";
        return Err(Failure::cannot(Reason::FileNotFound, "set", name, cause));
    };

    let old = chosen(text.trim());
    let number = value.parse::<i64>().ok();
    if old == value || (number.is_some() && number == old.parse().ok()) {
        return Ok(unchanged(&name));
    }

    // An attribute is written in place: it cannot be replaced, as files are.
    let mut write = tool("tee", &[&target.to_string_lossy()]);
    write.input = Some(format!("{value}\n"));
    Ok(ResourcePlan::change(
        format!("set {name}"),
        [("old", old.into()), ("new", value.into())],
        vec![Action::Tool(write)],
    ))
}

/// `madvise`, of `always [madvise] never`.
fn chosen(text: &str) -> &str {
    let rest = text.rsplit('[').next().unwrap_or(text);
    rest.split(']').next().unwrap_or(rest)
}
