//! `file.touch`.
//!
//! Copies `touch` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::PathBuf;

use plimsoll_core::engine::{PlanContext, ResourcePlan, StepResult};
use plimsoll_core::machine::{Action, Attributes};

use super::paths::parents;
use crate::states::plan::one_change;
use crate::states::resource::closure_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult};

struct TouchState {
    /// Seconds since the epoch; `None` for now.
    atime: Option<i64>,
    mtime: Option<i64>,
    make_parents: bool,
    path: PathBuf,
}

/// Builds `file.touch`, which reports a change on every run.
pub fn touch(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let touch = TouchState {
        atime: params.int("atime")?,
        mtime: params.int("mtime")?,
        make_parents: params.flag("makedirs", false),
        path: state.path()?,
    };

    state.always_changes = true;
    closure_resource(move |context| touch.plan(context))
}

impl TouchState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        let name = self.path.display().to_string();
        let real = context.machine.resolve(&self.path)?;
        let exists = context.machine.inspect(&real)?.is_some();

        // Salt's dry run calls this a success and not pending, yet lists the file as new.
        if exists && context.dry_run && self.atime.is_none() && self.mtime.is_none() {
            return Ok(ResourcePlan::Report(StepResult {
                result: Ok(format!("would touch {name}")),
                changes: one_change("new", name.into()),
            }));
        }

        // Nor does it look at the directory, which an earlier state may be about to make.
        let make_parents = self.make_parents || context.dry_run;
        let mut actions = parents(context, &real, make_parents.then(Attributes::default))?;
        if !exists {
            actions.push(Action::Write {
                path: real.clone(),
                contents: Vec::new(),
                attributes: Attributes::default(),
            });
        }
        actions.push(Action::SetTimes {
            path: real,
            accessed: self.atime,
            modified: self.mtime,
        });

        let summary = format!("touch {name}");
        let key = if exists { "touched" } else { "new" };
        Ok(ResourcePlan::change(summary, [(key, name.into())], actions))
    }
}
