//! `file.copy`.
//!
//! Copies `copy_` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::path::{Path, PathBuf};

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{
    Action, Attributes, ContentSource, Entry, FileKind, Machine, draft_of,
};
use plimsoll_core::{Failure, Reason};

use super::attributes::{FileOwner, directory_mode_for};
use super::paths::{parents, walk};
use crate::functions::{inspect_target, is_directory};
use crate::states::plan::without_dry_run_changes;
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};

struct CopyState {
    source: PathBuf,
    owner: FileOwner,
    mode: Option<u32>,
    parent_mode: Option<u32>,
    force: bool,
    make_parents: bool,
    /// The copy has the source's mode and owner, and not the state's.
    preserve: bool,
    /// If the state's path is a directory, the copy goes inside it.
    subdir: bool,
}

/// Builds `file.copy`. With `force` it copies on every run.
pub fn copy(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let copy = CopyState {
        source: params.required("source")?.into(),
        owner: FileOwner::read(state),
        mode: params.mode("mode")?,
        parent_mode: params.mode("dir_mode")?,
        force: params.flag("force", false),
        make_parents: params.flag("makedirs", false),
        preserve: params.flag("preserve", false),
        subdir: params.flag("subdir", false),
    };

    state.always_changes = copy.force;
    state.is_resumable = true;
    path_resource(state.path()?, move |context, path| copy.plan(context, path))
}

impl CopyState {
    fn plan(&self, context: &PlanContext<'_>, path: &Path) -> PlanResult {
        let machine = context.machine;
        let source = &self.source;
        let Some(original) = inspect_target(machine, source)? else {
            return Err(Failure::cannot(
                Reason::SourceNotFound,
                "copy",
                source.display(),
                "there is no such file",
            ));
        };
        let attributes = if self.preserve {
            Attributes::of(&original)
        } else {
            let mode = self.mode.unwrap_or(original.mode);
            self.owner.resolve_with_defaults(context, Some(mode))?
        };

        let mut path = path.to_owned();
        if self.subdir && is_directory(machine, &path)? {
            path.push(source.file_name().unwrap_or_default());
        }
        let found = machine.inspect(&path)?;
        if found.is_some() && !self.force {
            return Ok(not_forced(&path));
        }
        self.check_overlap(machine, &original, &path, found.is_some())?;

        let mut actions = match &found {
            Some(found) if must_remove_first(found, &original) => {
                vec![Action::Remove { path: path.clone() }]
            }
            Some(_) => Vec::new(),
            None => {
                let mode = self.parent_mode.or(attributes.mode.map(directory_mode_for));
                let for_parents = Attributes { mode, ..attributes };
                parents(context, &path, self.make_parents.then_some(for_parents))?
            }
        };
        actions.push(self.copy_whole(machine, original, &path, attributes)?);

        let summary = format!("copy {} to {}", source.display(), path.display());
        let change = (
            &*path.to_string_lossy(),
            source.display().to_string().into(),
        );
        Ok(without_dry_run_changes(
            context,
            ResourcePlan::change(summary, [change], actions),
        ))
    }

    /// Salt checks neither of these.
    fn check_overlap(
        &self,
        machine: &dyn Machine,
        original: &Entry,
        path: &Path,
        replaces: bool,
    ) -> RunResult<()> {
        let from = machine.resolve(&self.source)?;
        let to = machine.resolve(path)?;

        if replaces && from.starts_with(&to) {
            return Err(Failure::cannot(
                Reason::InvalidState,
                "replace",
                path.display(),
                "that would remove the source",
            ));
        }
        if original.kind == FileKind::Directory && to.starts_with(&from) {
            return Err(Failure::cannot(
                Reason::InvalidState,
                "copy",
                self.source.display(),
                "the copy would be inside it",
            ));
        }
        Ok(())
    }

    /// A directory appears only once all is in it, since one that exists counts as copied. What is
    /// below the top keeps its own mode.
    fn copy_whole(
        &self,
        machine: &dyn Machine,
        original: Entry,
        to: &Path,
        top: Attributes,
    ) -> RunResult<Action> {
        // Collecting the components drops the slash that an empty name leaves with `subdir`.
        let to: PathBuf = to.iter().collect();
        let source = self.source.clone();
        if original.kind != FileKind::Directory {
            return Ok(copy_entry(source, original.kind, to, top));
        }

        let draft = draft_of(&to);
        let mut steps = vec![copy_entry(source, original.kind, draft.clone(), top)];
        for (from, entry) in walk(machine, &self.source, usize::MAX)? {
            let path = draft.join(from.strip_prefix(&self.source).unwrap_or(&from));
            let attributes = Attributes {
                mode: Some(entry.mode),
                ..top
            };
            steps.push(copy_entry(from, entry.kind, path, attributes));
        }
        Ok(Action::Assemble { path: to, steps })
    }
}

fn copy_entry(from: PathBuf, kind: FileKind, path: PathBuf, attributes: Attributes) -> Action {
    match kind {
        FileKind::Directory => Action::MakeDirectory { path, attributes },
        FileKind::Link(target) => Action::Link { path, target },
        FileKind::File | FileKind::Special => Action::Copy {
            source: ContentSource::Inside(from),
            path,
            attributes,
        },
    }
}

/// The answer of a copy or a rename that leaves its destination alone.
pub fn not_forced(path: &Path) -> ResourcePlan {
    ResourcePlan::Holds(format!("{} exists, and `force` is not set", path.display()))
}

/// One file replaces another atomically. That is not so if either is a directory.
pub fn must_remove_first(old: &Entry, new: &Entry) -> bool {
    old.kind == FileKind::Directory || new.kind == FileKind::Directory
}
