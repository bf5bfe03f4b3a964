//! States about a path and not its contents: `absent`, `exists`, `missing`, `symlink`, `touch`, `copy`, `rename`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::machine::{Action, Attributes, Entry, Kind, Machine, Source};
use plimsoll_core::resource::{Absent, Changes, Plan, Verdict};
use plimsoll_core::{Failure, Reason};

use super::directory::clear_away;
use super::{FileOwner, Outcome, directory_mode_for, parents, set_attributes, walk, wrong_kind};
use crate::error::bail;
use crate::functions::{inspect_target, is_directory};
use crate::python::os_path;
use crate::states::{
    BuildResult, DeclaredState, closure_resource, path_resource, without_dry_run_changes,
};

pub(in crate::states) fn absent(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let path = state.path()?;
    if os_path::normalize(&path.to_string_lossy()) == "/" {
        bail!("`/` cannot be removed; look for a variable that is empty");
    }
    Ok(Rc::new(Absent { path }))
}

pub(in crate::states) fn presence(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (path, wanted) = (
        PathBuf::from(&state.name),
        *state.chunk.function == *"exists",
    );
    closure_resource(move |context| {
        let exists = inspect_target(context.machine, &path)?.is_some();
        let finding = format!(
            "{} {}",
            path.display(),
            if exists { "exists" } else { "does not exist" }
        );
        if exists == wanted {
            Ok(Plan::Holds(finding))
        } else {
            Err(Failure::new(Reason::NotAsDeclared, finding))
        }
    })
}

pub(in crate::states) fn symlink(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let (target, owner, parent_mode) = (
        PathBuf::from(params.required("target")?),
        FileOwner::read(state),
        params.mode("mode")?,
    );
    let (force, atomic, make_parents) = (
        params.flag("force", false),
        params.flag("atomic", false),
        params.flag("makedirs", false),
    );
    let backup = params.nonempty("backupname").map(PathBuf::from);
    let backup_is_usable = backup
        .as_ref()
        .is_none_or(|name| name.is_absolute() || name.iter().count() == 1);
    let inherits = params.flag("inherit_user_and_group", false);
    params.accept("follow_symlinks disallow_copy_and_unlink");
    path_resource(state.path()?, move |context, path| {
        let found = context.machine.inspect(path)?;
        let attributes = match &found {
            Some(
                link @ Entry {
                    kind: Kind::Link(_),
                    ..
                },
            ) if inherits => owner.resolve(context, None)?.or(Attributes {
                mode: None,
                ..Attributes::of(link)
            }),
            _ => owner.resolve_whole(context, None)?,
        };
        let same = |old: &Path| {
            os_path::normalize(&old.to_string_lossy())
                == os_path::normalize(&target.to_string_lossy())
        };
        let mut actions = match &found {
            Some(
                found @ Entry {
                    kind: Kind::Link(old),
                    ..
                },
            ) if same(old) => {
                return Ok(set_attributes(path, attributes, found));
            }
            Some(Entry {
                kind: Kind::Link(_),
                ..
            }) => Vec::new(),
            Some(_) if !force && (context.dry_run || !(atomic || backup.is_some())) => {
                return Err(wrong_kind(path, "a link"));
            }
            Some(_) if !backup_is_usable && !context.dry_run => {
                let cause = "`backupname` must be an absolute path or a file's name";
                return Err(Failure::cannot(
                    Reason::InvalidState,
                    "back up",
                    path.display(),
                    cause,
                ));
            }
            Some(_) if backup.is_some() => {
                clear_away(context.machine, path, backup.as_deref(), force)?
            }
            Some(found) if found.kind == Kind::Directory && !context.dry_run => {
                return Err(wrong_kind(path, "a link"));
            }
            Some(_) => Vec::new(),
            None => parents(
                context,
                path,
                make_parents.then_some(Attributes {
                    mode: parent_mode,
                    ..attributes
                }),
            )?,
        };
        actions.push(Action::Link {
            path: path.to_owned(),
            target: target.clone(),
        });
        actions.extend(
            (attributes != Attributes::default()).then(|| Action::SetAttributes {
                path: path.to_owned(),
                attributes,
            }),
        );
        let plan = Plan::change(
            format!("link {} to {}", path.display(), target.display()),
            [("new", path.display().to_string().into())],
            actions,
        );
        Ok(
            if found.is_some_and(|found| !matches!(found.kind, Kind::Link(_))) {
                without_dry_run_changes(context, plan)
            } else {
                plan
            },
        )
    })
}

pub(in crate::states) fn touch(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let (accessed, modified, make_parents) = (
        params.int("atime")?,
        params.int("mtime")?,
        params.flag("makedirs", false),
    );
    let path = state.path()?;
    state.always_changes = true;
    closure_resource(move |context| {
        let (real, shown) = (context.machine.resolve(&path)?, path.display().to_string());
        let exists = context.machine.inspect(&real)?.is_some();
        if exists && context.dry_run && accessed.or(modified).is_none() {
            return Ok(Plan::Says(Verdict {
                result: Ok(format!("would touch {shown}")),
                changes: Changes::from_iter([("touched".into(), shown.into())]),
            }));
        }
        let mut actions = parents(context, &real, make_parents.then(Attributes::default))?;
        actions.extend((!exists).then(|| Action::Write {
            path: real.clone(),
            contents: Vec::new(),
            attributes: Attributes::default(),
        }));
        actions.push(Action::SetTimes {
            path: real,
            accessed,
            modified,
        });
        Ok(Plan::change(
            format!("touch {shown}"),
            [(if exists { "touched" } else { "new" }, shown.into())],
            actions,
        ))
    })
}

pub(in crate::states) fn copy(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let (source, owner, mode, parent_mode) = (
        PathBuf::from(params.required("source")?),
        FileOwner::read(state),
        params.mode("mode")?,
        params.mode("dir_mode")?,
    );
    let [force, make_parents, preserve, into_folder] =
        ["force", "makedirs", "preserve", "subdir"].map(|key| params.flag(key, false));
    state.always_changes = force;
    path_resource(state.path()?, move |context, path| {
        let machine = context.machine;
        let original = inspect_target(machine, &source)?.ok_or_else(|| {
            Failure::cannot(
                Reason::SourceNotFound,
                "copy",
                source.display(),
                "there is no such file",
            )
        })?;
        let attributes = if preserve {
            Attributes::of(&original)
        } else {
            owner.resolve_whole(context, mode.or(Some(original.mode)))?
        };
        let path = if into_folder && is_directory(machine, path)? {
            path.join(source.file_name().unwrap_or_default())
        } else {
            path.to_owned()
        };
        let found = machine.inspect(&path)?;
        if found.is_some() && !force {
            return Ok(Plan::Holds(format!(
                "{} exists, and `force` is not set",
                path.display()
            )));
        }
        let (from, to) = (machine.resolve(&source)?, machine.resolve(&path)?);
        let mut actions = match found {
            Some(_) if from.starts_with(&to) => {
                return Err(Failure::cannot(
                    Reason::InvalidState,
                    "replace",
                    path.display(),
                    "that would remove the source",
                ));
            }
            _ if original.kind == Kind::Directory && to.starts_with(&from) => {
                return Err(Failure::cannot(
                    Reason::InvalidState,
                    "copy",
                    source.display(),
                    "the copy would be inside it",
                ));
            }
            Some(found)
                if [&found, &original]
                    .iter()
                    .any(|entry| entry.kind == Kind::Directory) =>
            {
                vec![Action::Remove { path: path.clone() }]
            }
            Some(_) => Vec::new(),
            None => parents(
                context,
                &path,
                make_parents.then_some(Attributes {
                    mode: parent_mode.or(attributes.mode.map(directory_mode_for)),
                    ..attributes
                }),
            )?,
        };
        actions.extend(copy_tree(machine, (&source, &original), &path, attributes)?);
        let summary = format!("copy {} to {}", source.display(), path.display());
        Ok(without_dry_run_changes(
            context,
            Plan::change(
                summary,
                [(
                    &*path.to_string_lossy(),
                    source.display().to_string().into(),
                )],
                actions,
            ),
        ))
    })
}

/// What is below the top keeps its own mode.
fn copy_tree(
    machine: &dyn Machine,
    (source, original): (&Path, &Entry),
    to: &Path,
    top: Attributes,
) -> Outcome<Vec<Action>> {
    let below = if original.kind == Kind::Directory {
        walk(machine, source, usize::MAX)?
    } else {
        Vec::new()
    };
    let copy = |(from, entry): (PathBuf, Entry)| {
        let path = to
            .iter()
            .chain(from.strip_prefix(source).unwrap_or(&from))
            .collect();
        let attributes = if from == source {
            top
        } else {
            Attributes {
                mode: Some(entry.mode),
                ..top
            }
        };
        match entry.kind {
            Kind::Directory => Action::MakeDirectory { path, attributes },
            Kind::Link(target) => Action::Link { path, target },
            Kind::File | Kind::Special => Action::Copy {
                source: Source::Inside(from),
                path,
                attributes,
            },
        }
    };
    Ok([(source.to_owned(), original.clone())]
        .into_iter()
        .chain(below)
        .map(copy)
        .collect())
}

pub(in crate::states) fn rename(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let (from, force, make_parents) = (
        PathBuf::from(params.required("source")?),
        params.flag("force", false),
        params.flag("makedirs", false),
    );
    path_resource(state.path()?, move |context, path| {
        let Some(original) = context.machine.inspect(&from)?.filter(|_| from != path) else {
            return Ok(Plan::Holds(format!("{} has been moved", from.display())));
        };
        let mut actions = match context.machine.inspect(path)? {
            Some(_) if !force => {
                return Ok(Plan::Holds(format!(
                    "{} exists, and `force` is not set",
                    path.display()
                )));
            }
            Some(found)
                if !from.starts_with(path)
                    && [&found, &original]
                        .iter()
                        .any(|entry| entry.kind == Kind::Directory) =>
            {
                vec![Action::Remove {
                    path: path.to_owned(),
                }]
            }
            _ => parents(context, path, make_parents.then(Attributes::default))?,
        };
        actions.push(Action::Rename {
            from: from.clone(),
            path: path.to_owned(),
        });
        let summary = format!("move {} to {}", from.display(), path.display());
        Ok(without_dry_run_changes(
            context,
            Plan::change(
                summary,
                [(&*path.to_string_lossy(), from.display().to_string().into())],
                actions,
            ),
        ))
    })
}
