//! `file.rename`.
//!
//! Copies `rename` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::{Path, PathBuf};

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Action, Attributes};

use super::copy::{must_remove_first, not_forced};
use super::paths::parents;
use crate::states::plan::without_dry_run_changes;
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult};

struct RenameState {
    source: PathBuf,
    force: bool,
    make_parents: bool,
}

/// Builds `file.rename`. A source that is absent counts as moved.
pub fn rename(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let rename = RenameState {
        source: params.required("source")?.into(),
        force: params.flag("force", false),
        make_parents: params.flag("makedirs", false),
    };
    path_resource(state.path()?, move |context, path| {
        rename.plan(context, path)
    })
}

impl RenameState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let source = &self.source;
        let original = match context.machine.inspect(source)? {
            Some(original) if source != path => original,
            _ => {
                return Ok(ResourcePlan::Holds(format!(
                    "{} has been moved",
                    source.display()
                )));
            }
        };

        let mut actions = match context.machine.inspect(path)? {
            Some(_) if !self.force => return Ok(not_forced(path)),
            // A directory that holds the source is never removed.
            Some(found) if must_remove_first(&found, &original) && !source.starts_with(path) => {
                vec![Action::Remove {
                    path: path.to_owned(),
                }]
            }
            _ => parents(context, path, self.make_parents.then(Attributes::default))?,
        };
        actions.push(Action::Rename {
            from: source.clone(),
            path: path.to_owned(),
        });

        let summary = format!("move {} to {}", source.display(), path.display());
        let change = (
            &*path.to_string_lossy(),
            source.display().to_string().into(),
        );
        Ok(without_dry_run_changes(
            context,
            ResourcePlan::change(summary, [change], actions),
        ))
    }
}
