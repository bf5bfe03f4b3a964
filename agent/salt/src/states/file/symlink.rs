//! `file.symlink`.
//!
//! Copies `symlink` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::{Path, PathBuf};

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Action, Attributes, Entry, FileKind};
use plimsoll_core::{Failure, Reason};

use super::attributes::{FileOwner, set_attributes};
use super::paths::{clear_away, is_link, parents, wrong_kind};
use crate::python::os_path;
use crate::states::plan::without_dry_run_changes;
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};

struct SymlinkState {
    target: PathBuf,
    owner: FileOwner,
    /// `mode` is for the directories that `makedirs` makes.
    parent_mode: Option<u32>,
    force: bool,
    atomic: bool,
    make_parents: bool,
    backup_name: Option<PathBuf>,
    /// A link that exists keeps the user and group that the state does not name.
    inherits_owner: bool,
}

/// Builds `file.symlink`.
pub fn symlink(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("follow_symlinks disallow_copy_and_unlink");

    let symlink = SymlinkState {
        target: params.required("target")?.into(),
        owner: FileOwner::read(state),
        parent_mode: params.mode("mode")?,
        force: params.flag("force", false),
        atomic: params.flag("atomic", false),
        make_parents: params.flag("makedirs", false),
        backup_name: params.nonempty("backupname").map(PathBuf::from),
        inherits_owner: params.flag("inherit_user_and_group", false),
    };
    path_resource(state.path()?, move |context, path| {
        symlink.plan(context, path)
    })
}

impl SymlinkState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let found = context.machine.inspect(path)?;
        let attributes = self.attributes(context, found.as_ref())?;

        let mut actions = match &found {
            Some(found) => match &found.kind {
                FileKind::Link(old) if self.is_target(old) => {
                    return Ok(set_attributes(path, attributes, found));
                }
                FileKind::Link(_) => Vec::new(),
                other => self.make_room(context, path, other)?,
            },
            None => {
                let for_parents = Attributes {
                    mode: self.parent_mode,
                    ..attributes
                };
                parents(context, path, self.make_parents.then_some(for_parents))?
            }
        };
        actions.push(Action::owned_link(path, &self.target, attributes));

        let summary = format!("link {} to {}", path.display(), self.target.display());
        let plan = ResourcePlan::change(
            summary,
            [("new", path.display().to_string().into())],
            actions,
        );
        match found {
            Some(found) if !is_link(&found) => Ok(without_dry_run_changes(context, plan)),
            _ => Ok(plan),
        }
    }

    fn attributes(
        &self,
        context: &PlanContext<'_>,
        found: Option<&Entry>,
    ) -> RunResult<Attributes> {
        match found {
            Some(link) if self.inherits_owner && is_link(link) => {
                let inherited = Attributes {
                    mode: None,
                    ..Attributes::of(link)
                };
                Ok(self.owner.resolve(context, None)?.or(inherited))
            }
            _ => self.owner.resolve_with_defaults(context, None),
        }
    }

    fn is_target(&self, old: &Path) -> bool {
        os_path::normalize(&old.to_string_lossy())
            == os_path::normalize(&self.target.to_string_lossy())
    }

    /// Deals with a file or a directory at the link's path. Salt's dry run looks only at `force`.
    fn make_room(
        &self,
        context: &PlanContext<'_>,
        path: &Path,
        kind: &FileKind,
    ) -> RunResult<Vec<Action>> {
        let is_real_run = !context.dry_run;
        let may_replace =
            self.force || (is_real_run && (self.atomic || self.backup_name.is_some()));
        if !may_replace {
            return Err(wrong_kind(path, "a link"));
        }

        match &self.backup_name {
            Some(name) if is_real_run && !name.is_absolute() && name.iter().count() != 1 => {
                let cause = "`backupname` must be an absolute path or a file's name";
                Err(Failure::cannot(
                    Reason::InvalidState,
                    "back up",
                    path.display(),
                    cause,
                ))
            }
            Some(name) => clear_away(context.machine, path, Some(name), self.force),
            None if is_real_run && *kind == FileKind::Directory => Err(wrong_kind(path, "a link")),
            // The link is renamed over the file.
            None => Ok(Vec::new()),
        }
    }
}
