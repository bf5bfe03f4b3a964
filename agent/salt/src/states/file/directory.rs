//! `file.directory`.
//!
//! Copies `directory` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::engine::{PlanContext, Resource, ResourcePlan};
use plimsoll_core::machine::{Action, Attributes, Entry, FileKind, Machine};
use plimsoll_core::{Failure, Reason};
use serde_json::json;

use super::attributes::{FileOwner, set_attributes};
use super::clean::{CleanRules, remove_all};
use super::paths::{clear_away, is_link, parents, walk, wrong_kind};
use crate::error::{Result, bail};
use crate::functions::{inspect_target, is_directory};
use crate::python::{Value, string_list};
use crate::states::plan::{PlanBuilder, failed_with_changes, one_change};
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};

struct DirectoryState {
    path: PathBuf,
    owner: FileOwner,
    dir_mode: Option<u32>,
    file_mode: Option<u32>,
    recurse: Option<RecurseOptions>,
    /// `recurse` names the user or the group, and the state gives none.
    lacks_owner: bool,
    max_depth: usize,
    clean: Option<CleanRules>,
    backup_name: Option<PathBuf>,
    make_parents: bool,
    force: bool,
    allow_symlink: bool,
    follow_symlinks: bool,
    children_only: bool,
}

/// What `recurse` carries down to the directory's contents.
#[derive(Clone, Copy, Default)]
struct RecurseOptions {
    user: bool,
    group: bool,
    mode: bool,
    ignore_files: bool,
    ignore_dirs: bool,
}

/// Builds `file.directory`.
pub fn directory(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let dir_mode = params.mode("dir_mode")?.or(params.mode("mode")?);
    let recurse = RecurseOptions::read(&params.take("recurse"))?;

    let max_depth = params.int("max_depth")?;
    let clean = CleanRules::read(state)?;
    if max_depth.is_some() && clean.is_some() {
        bail!("give `max_depth` or `clean`, not both");
    }

    state.is_resumable = recurse.is_some() || clean.is_some();
    Ok(Rc::new(DirectoryState {
        path: state.path()?,
        owner: FileOwner::read(state),
        dir_mode,
        file_mode: params.mode("file_mode")?.or(dir_mode),
        recurse,
        lacks_owner: recurse.is_some_and(|recurse| {
            (recurse.user && params.text("user").is_none())
                || (recurse.group && params.text("group").is_none())
        }),
        max_depth: max_depth.map_or(usize::MAX, |depth| depth.max(0) as usize),
        clean,
        backup_name: params.nonempty("backupname").map(PathBuf::from),
        make_parents: params.flag("makedirs", false),
        force: params.flag("force", false),
        allow_symlink: params.flag("allow_symlink", true),
        follow_symlinks: params.flag("follow_symlinks", false),
        children_only: params.flag("children_only", false),
    }))
}

impl RecurseOptions {
    fn read(written: &Value) -> Result<Option<Self>> {
        const USAGE: &str =
            "`recurse` must be a list of user, group, mode, ignore_files, ignore_dirs and silent";

        if !written.is_true() {
            return Ok(None);
        }
        if written.as_sequence().is_none() {
            return Err(USAGE.into());
        }

        let mut options = Self::default();
        for word in string_list(written) {
            match word.as_str() {
                "user" => options.user = true,
                "group" => options.group = true,
                "mode" => options.mode = true,
                "ignore_files" => options.ignore_files = true,
                "ignore_dirs" => options.ignore_dirs = true,
                "silent" => {}
                _ => return Err(USAGE.into()),
            }
        }

        if options.ignore_files && options.ignore_dirs {
            bail!("`recurse` takes `ignore_files` or `ignore_dirs`, not both");
        }
        Ok(Some(options))
    }

    /// Those of the attributes that are carried down.
    fn select(self, all: Attributes) -> Attributes {
        Attributes {
            mode: all.mode.filter(|_| self.mode),
            uid: all.uid.filter(|_| self.user),
            gid: all.gid.filter(|_| self.group),
        }
    }
}

impl Resource for DirectoryState {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        // Only a state that lacks an owner is asked twice.
        if let Some(prepared) = context.prepared.first() {
            prepared.clone()?;
            let cause = "`recurse` names a user or a group that the state does not give";
            let failure = Failure::cannot(
                Reason::InvalidState,
                "set the owners in",
                self.path.display(),
                cause,
            );
            return Ok(self.failed(failure, "updated"));
        }

        let machine = context.machine;
        let attributes = self.owner.resolve(context, self.dir_mode)?;
        let mut real = self.path.clone();
        let mut found = machine.inspect(&self.path)?;
        if found.as_ref().is_some_and(is_link) && self.allow_symlink && !self.force {
            real = machine.resolve(&self.path)?;
            found = inspect_target(machine, &self.path)?;
        }

        match found {
            Some(found) if found.kind == FileKind::Directory => {
                self.update(context, attributes, &real, &found)
            }
            other => self.create(context, attributes, other.is_some()),
        }
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

impl DirectoryState {
    fn create(
        &self,
        context: &PlanContext<'_>,
        attributes: Attributes,
        is_occupied: bool,
    ) -> PlanResult {
        let path = &self.path;
        let actions = if !is_occupied {
            parents(context, path, self.make_parents.then_some(attributes))
        } else if self.force || self.backup_name.is_some() {
            clear_away(
                context.machine,
                path,
                self.backup_name.as_deref(),
                self.force,
            )
        } else {
            Err(wrong_kind(path, "a directory"))
        };

        let mut actions = match actions {
            // Salt lists the change that it did not make.
            Err(failure) if failure.reason == Reason::ParentMissing => {
                return Ok(self.failed(failure, "new"));
            }
            other => other?,
        };
        actions.push(Action::MakeDirectory {
            path: path.clone(),
            attributes,
        });

        let mut plan = PlanBuilder::default();
        plan.add(path.display(), json!({"directory": "new"}), actions);
        Ok(plan.into_plan("create", path.display()))
    }

    /// `found` is the directory, and `real` its path, which differs if the state's is a link.
    fn update(
        &self,
        context: &PlanContext<'_>,
        attributes: Attributes,
        real: &Path,
        found: &Entry,
    ) -> PlanResult {
        let machine = context.machine;
        let mut contents = PlanBuilder::default();
        if let Some(options) = self.recurse {
            self.plan_contents(machine, options, attributes, &mut contents)?;
        }
        if let Some(clean) = &self.clean {
            remove_all(&mut contents, clean.unmanaged(machine, &self.path)?);
        }

        // Unless links are followed, it is the link that gets the owner.
        let link = if real == self.path || self.follow_symlinks {
            None
        } else {
            machine.inspect(&self.path)?
        };
        let (own_path, own_entry) = match &link {
            Some(link) => (self.path.as_path(), link),
            None => (real, found),
        };

        // With `recurse`, Salt mends the rest of the directory's own attributes only along with
        // another change.
        let is_due = self.recurse.is_none_or(|options| {
            !contents.actions.is_empty()
                || context.is_unfinished
                || matches!(
                    set_attributes(own_path, options.select(attributes), own_entry),
                    ResourcePlan::Change(_)
                )
        });

        let mut plan = PlanBuilder::default();
        if is_due && !self.children_only {
            let own = set_attributes(own_path, attributes, own_entry);
            plan.include(self.path.display(), own);
        }
        plan.changes.append(&mut contents.changes);
        plan.actions.append(&mut contents.actions);

        // Salt makes the changes, and only then misses the owner.
        if self.lacks_owner && !context.dry_run && !plan.actions.is_empty() {
            return Ok(ResourcePlan::Prepare(plan.actions));
        }
        Ok(plan.into_plan("update", self.path.display()))
    }

    fn plan_contents(
        &self,
        machine: &dyn Machine,
        options: RecurseOptions,
        own: Attributes,
        plan: &mut PlanBuilder,
    ) -> RunResult<()> {
        for (path, found) in walk(machine, &self.path, self.max_depth)? {
            let (mode, is_ignored) = if is_directory(machine, &path)? {
                (self.dir_mode, options.ignore_dirs)
            } else {
                (self.file_mode, options.ignore_files)
            };
            let (path, found) = if self.follow_symlinks {
                (machine.resolve(&path)?, inspect_target(machine, &path)?)
            } else {
                (path, Some(found))
            };

            if let Some(found) = found
                && !is_ignored
            {
                let wanted = options.select(Attributes { mode, ..own });
                plan.include(path.display(), set_attributes(&path, wanted, &found));
            }
        }
        Ok(())
    }

    fn failed(&self, failure: Failure, change: &str) -> ResourcePlan {
        let changes = one_change(&self.path.to_string_lossy(), json!({"directory": change}));
        failed_with_changes(failure, changes)
    }
}
