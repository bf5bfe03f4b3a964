//! What lies above, at and below a path: parents to make, things in the way, and walks.

use std::path::{Path, PathBuf};

use plimsoll_core::engine::PlanContext;
use plimsoll_core::machine::{Action, Attributes, Entry, FileKind, Machine, missing_parents};
use plimsoll_core::{Failure, Reason};

use crate::functions::is_directory;
use crate::states::RunResult;

pub fn is_link(entry: &Entry) -> bool {
    matches!(entry.kind, FileKind::Link(_))
}

/// `wanted` continues "it is not", as in "a directory".
pub fn wrong_kind(path: &Path, wanted: &str) -> Failure {
    let cause = format!("it is not {wanted}; move it aside");
    Failure::cannot(Reason::WrongFileType, "manage", path.display(), cause)
}

/// The directories to make above a path. `make_with` is `None` without `makedirs`, and then only
/// a real run fails for want of them.
pub fn parents(
    context: &PlanContext<'_>,
    path: &Path,
    make_with: Option<Attributes>,
) -> RunResult<Vec<Action>> {
    let parent = path.parent().unwrap_or(path);
    if is_directory(context.machine, parent)? {
        return Ok(Vec::new());
    }

    match make_with {
        Some(attributes) => missing_parents(context.machine, path, attributes),
        None if context.dry_run => Ok(Vec::new()),
        None => {
            let cause = format!(
                "there is no directory {}; set `makedirs: True`",
                parent.display()
            );
            Err(Failure::cannot(
                Reason::ParentMissing,
                "create",
                path.display(),
                cause,
            ))
        }
    }
}

/// As `mkdir -p`.
pub fn make_directories(machine: &dyn Machine, path: &Path) -> RunResult<Vec<Action>> {
    let any_child = path.join("x");
    missing_parents(machine, &any_child, Attributes::default())
}

/// Moves what is at the path to its `backupname`, or removes it if it has none.
pub fn clear_away(
    machine: &dyn Machine,
    path: &Path,
    backup: Option<&Path>,
    force: bool,
) -> RunResult<Vec<Action>> {
    let Some(backup) = backup else {
        return Ok(vec![Action::Remove {
            path: path.to_owned(),
        }]);
    };

    let backup = path.parent().unwrap_or(path).join(backup);
    if !force && machine.inspect(&backup)?.is_some() {
        let cause = format!("{} exists; set `force: True`", backup.display());
        return Err(Failure::cannot(
            Reason::WrongFileType,
            "back up",
            path.display(),
            cause,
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

/// Everything below a directory, parents first, without following links. It refuses to walk `/`.
pub fn walk(
    machine: &dyn Machine,
    top: &Path,
    max_depth: usize,
) -> RunResult<Vec<(PathBuf, Entry)>> {
    if machine.resolve(top)? == Path::new("/") {
        let cause = "it is the whole machine; look for a variable that is empty";
        return Err(Failure::cannot(
            Reason::InvalidState,
            "go through",
            top.display(),
            cause,
        ));
    }

    let mut found = Vec::new();
    let mut unvisited = vec![(top.to_owned(), max_depth)];
    while let Some((directory, depth_left)) = unvisited.pop() {
        if depth_left == 0 {
            continue;
        }

        for name in machine.list(&directory)? {
            let path = directory.join(name);
            let Some(entry) = machine.inspect(&path)? else {
                continue;
            };
            if entry.kind == FileKind::Directory {
                unvisited.push((path.clone(), depth_left - 1));
            }
            found.push((path, entry));
        }
    }
    Ok(found)
}
