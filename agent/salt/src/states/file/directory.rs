//! `file.directory`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::{Action, Attributes, Entry, Kind, Machine};
use plimsoll_core::resource::{Changes, Context, Plan, Resource, Verdict};
use plimsoll_core::{Failure, Reason};

use super::cleaning::{Cleaning, remove_all, walk};
use super::{FileOwner, Outcome, parents, set_attributes, wrong_kind};
use crate::error::bail;
use crate::functions::{inspect_target, is_directory};
use crate::python::string_list;
use crate::states::{BuildResult, DeclaredState, PlanBuilder, PlanResult};

struct Directory {
    path: PathBuf,
    owner: FileOwner,
    mode: Option<u32>,
    file_mode: Option<u32>,
    /// Of `user`, `group`, `mode`, `ignore_files` and `ignore_dirs`.
    recursion: Vec<String>,
    lacks_owner: bool,
    levels: usize,
    cleaning: Option<Cleaning>,
    backup: Option<PathBuf>,
    make_parents: bool,
    force: bool,
    allow_link: bool,
    follow_links: bool,
    children_only: bool,
}

pub(in crate::states) fn directory(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let mode = params.mode("dir_mode")?.or(params.mode("mode")?);
    let recursion = params.take("recurse");
    let known = |word: &String| {
        [
            "user",
            "group",
            "mode",
            "ignore_files",
            "ignore_dirs",
            "silent",
        ]
        .contains(&word.as_str())
    };
    if recursion.is_true()
        && (recursion.as_sequence().is_none() || !string_list(&recursion).iter().all(known))
    {
        bail!(
            "`recurse` must be a list of user, group, mode, ignore_files, ignore_dirs and silent"
        );
    }
    let names = |word: &str| string_list(&recursion).iter().any(|given| given == word);
    if names("ignore_files") && names("ignore_dirs") {
        bail!("`recurse` takes `ignore_files` or `ignore_dirs`, not both");
    }
    let (depth, cleaning) = (params.int("max_depth")?, Cleaning::read(state)?);
    if depth.is_some() && cleaning.is_some() {
        bail!("give `max_depth` or `clean`, not both");
    }
    Ok(Rc::new(Directory {
        path: state.path()?,
        owner: FileOwner::read(state),
        mode,
        file_mode: params.mode("file_mode")?.or(mode),
        recursion: if recursion.is_true() {
            string_list(&recursion)
        } else {
            Vec::new()
        },
        lacks_owner: ["user", "group"]
            .into_iter()
            .any(|key| names(key) && params.text(key).is_none()),
        levels: depth.map_or(usize::MAX, |depth| depth.max(0) as usize),
        cleaning,
        backup: params.nonempty("backupname").map(PathBuf::from),
        make_parents: params.flag("makedirs", false),
        force: params.flag("force", false),
        allow_link: params.flag("allow_symlink", true),
        follow_links: params.flag("follow_symlinks", false),
        children_only: params.flag("children_only", false),
    }))
}

/// Moves what is at the path to its backup name, or removes it.
pub(super) fn clear_away(
    machine: &dyn Machine,
    path: &Path,
    backup: Option<&Path>,
    force: bool,
) -> Outcome<Vec<Action>> {
    let Some(backup) = backup.map(|backup| path.parent().unwrap_or(path).join(backup)) else {
        return Ok(vec![Action::Remove {
            path: path.to_owned(),
        }]);
    };
    if !force && machine.inspect(&backup)?.is_some() {
        return Err(Failure::cannot(
            Reason::WrongFileType,
            "back up",
            path.display(),
            format!("{} exists; set `force: True`", backup.display()),
        ));
    }
    Ok(vec![
        Action::Remove {
            path: backup.clone(),
        },
        Action::Rename {
            from: path.to_owned(),
            path: backup,
        },
    ])
}

impl Directory {
    fn wants(&self, word: &str) -> bool {
        self.recursion.iter().any(|given| given == word)
    }

    fn failed(&self, failure: Failure, change: &str) -> Plan {
        let changes = Changes::from_iter([(
            self.path.display().to_string(),
            serde_json::json!({"directory": change}),
        )]);
        Plan::Says(Verdict {
            result: Err(failure),
            changes,
        })
    }

    fn recursed(&self, all: Attributes) -> Attributes {
        Attributes {
            mode: all.mode.filter(|_| self.wants("mode")),
            uid: all.uid.filter(|_| self.wants("user")),
            gid: all.gid.filter(|_| self.wants("group")),
        }
    }

    fn recurse(
        &self,
        machine: &dyn Machine,
        own: Attributes,
        work: &mut PlanBuilder,
    ) -> Outcome<()> {
        for (path, found) in walk(machine, &self.path, self.levels)? {
            let is_folder = is_directory(machine, &path)?;
            let mode = if is_folder { self.mode } else { self.file_mode };
            let wanted = self.recursed(Attributes { mode, ..own });
            let (path, found) = if self.follow_links {
                (machine.resolve(&path)?, inspect_target(machine, &path)?)
            } else {
                (path, Some(found))
            };
            if let Some(found) = found.filter(|_| {
                !self.wants(if is_folder {
                    "ignore_dirs"
                } else {
                    "ignore_files"
                })
            }) {
                work.include(path.display(), set_attributes(&path, wanted, &found));
            }
        }
        Ok(())
    }
}

impl Resource for Directory {
    fn plan(&self, context: &Context<'_>) -> PlanResult {
        let (machine, path, mut work) = (context.machine, &self.path, PlanBuilder::default());
        if let Some(prepared) = context.prepared.first() {
            let cause = "`recurse` names a user or a group that the state does not give";
            let failure = Failure::cannot(
                Reason::InvalidState,
                "set the owners in",
                path.display(),
                cause,
            );
            return prepared.clone().map(|()| self.failed(failure, "updated"));
        }
        let attributes = self.owner.resolve(context, self.mode)?;
        let (real, found) = match machine.inspect(path)? {
            Some(Entry {
                kind: Kind::Link(_),
                ..
            }) if self.allow_link && !self.force => {
                (machine.resolve(path)?, inspect_target(machine, path)?)
            }
            found => (path.clone(), found),
        };
        let Some(found) = found.clone().filter(|found| found.kind == Kind::Directory) else {
            let mut actions = match found {
                Some(_) if self.force || self.backup.is_some() => {
                    clear_away(machine, path, self.backup.as_deref(), self.force)?
                }
                Some(_) => return Err(wrong_kind(path, "a directory")),
                None => match parents(context, path, self.make_parents.then_some(attributes)) {
                    // Salt lists the change that it did not make.
                    Err(failure) if failure.reason == Reason::ParentMissing => {
                        return Ok(self.failed(failure, "new"));
                    }
                    actions => actions?,
                },
            };
            actions.push(Action::MakeDirectory {
                path: path.clone(),
                attributes,
            });
            work.add(
                path.display(),
                serde_json::json!({"directory": "new"}),
                actions,
            );
            return Ok(work.into_plan("create", path.display()));
        };
        if !self.recursion.is_empty() {
            self.recurse(machine, attributes, &mut work)?;
        }
        if let Some(cleaning) = &self.cleaning {
            remove_all(&mut work, cleaning.strays(machine, path)?);
        }
        let link = if real == *path || self.follow_links {
            None
        } else {
            machine.inspect(path)?
        };
        let own = |wanted| {
            link.as_ref().map_or_else(
                || set_attributes(&real, wanted, &found),
                |link| set_attributes(path, wanted, link),
            )
        };
        // With `recurse`, Salt mends the rest of the directory's own attributes only along with another change.
        let is_due = self.recursion.is_empty() || !work.actions.is_empty();
        if !self.children_only {
            let mut first = PlanBuilder::default();
            if is_due || matches!(own(self.recursed(attributes)), Plan::Change(_)) {
                first.include(path.display(), own(attributes));
            }
            first.changes.append(&mut work.changes);
            first.actions.append(&mut work.actions);
            work = first;
        }
        // Salt makes the changes, and only then misses the owner.
        if self.lacks_owner && !context.dry_run && !work.actions.is_empty() {
            return Ok(Plan::Prepare(work.actions));
        }
        Ok(work.into_plan("update", path.display()))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}
