//! `file.recurse`. All its files make one plan, so if one fails, none is written.
//!
//! Copies `recurse` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::engine::{PlanContext, Resource};
use plimsoll_core::machine::{Action, Attributes, FileKind, Machine, missing_parents};
use serde_json::json;

use super::attributes::set_attributes;
use super::clean::{CleanRules, is_within, remove_all};
use super::managed::{DesiredContents, ManagedFile, is_keep, template_variables};
use super::paths::wrong_kind;
use super::placement::Placement;
use super::source_listing::{SourceEntry, list_source};
use crate::error::bail;
use crate::functions::{inspect_target, is_directory};
use crate::states::file_source::FileSource;
use crate::states::plan::{PlanBuilder, without_dry_run_changes};
use crate::states::resource::path_resource;
use crate::states::{BuildResult, DeclaredState, PlanResult, RunResult};

struct RecurseState {
    placement: Placement,
    /// Each directory, and whether its mode and owner are enforced, or only given to it when it
    /// is made.
    directories: BTreeMap<PathBuf, bool>,
    files: Vec<ManagedFile>,
    /// With their targets.
    links: Vec<(PathBuf, PathBuf)>,
    force_symlinks: bool,
    clean: Option<CleanRules>,
}

/// Builds `file.recurse`, with a `file.managed` for each file of its source.
pub fn recurse(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("keep_source sym_mode");
    let top = state.path()?;
    if params.has("mode") {
        bail!("`mode` is not allowed here; give `file_mode` and `dir_mode`");
    }

    let copies_mode = is_keep(params, "file_mode");
    let mode = if copies_mode {
        None
    } else {
        params.mode("file_mode")?
    };
    let listing = list_source(&state.tree, params)?;
    let replace = params.flag("replace", true);
    let mut recurse = RecurseState {
        placement: Placement {
            parents_are_planned: true,
            ..Placement::read(state, mode)?
        },
        directories: BTreeMap::from([(top.clone(), false)]),
        files: Vec::new(),
        links: Vec::new(),
        force_symlinks: params.flag("force_symlinks", false),
        clean: CleanRules::read(state)?,
    };
    let variables = template_variables(params, "");

    for (relative, entry) in listing {
        let path = top.join(relative);
        recurse.make_way_for(&top, &path, &entry);

        match entry {
            SourceEntry::Directory => {}
            SourceEntry::Link { target } => recurse.links.push((path, target)),
            SourceEntry::File { mut address } => {
                let variables = variables.copy();
                variables.set("name", path.display().to_string());

                // A template sees this address, so one without the suffix would be written anew.
                if params.take("template").is_true() && state.tree.notes.allows_newer_rule() {
                    address += "?saltenv=base";
                }
                let source = FileSource::unverified(state, &address.into())?;
                let source = source.templated(state, None, variables)?;

                recurse.files.push(ManagedFile {
                    tree: state.tree.clone(),
                    path,
                    placement: recurse.placement.clone(),
                    contents: DesiredContents::Source(Rc::new(source)),
                    replace,
                    create: true,
                    copies_mode,
                    keeps_download: true,
                });
            }
        }
    }

    state.is_resumable = true;
    path_resource(top, move |context, top| recurse.plan(context, top))
}

impl RecurseState {
    /// Keeps an entry from `clean`, and notes the directories that it needs. Salt enforces the
    /// attributes of only the nearest one.
    fn make_way_for(&mut self, top: &Path, path: &Path, entry: &SourceEntry) {
        if let Some(clean) = &mut self.clean {
            clean.keep(path);
        }

        let nearest = match entry {
            SourceEntry::Directory => path,
            _ => path.parent().unwrap_or(path),
        };
        for directory in nearest
            .ancestors()
            .take_while(|above| above.starts_with(top))
        {
            let is_enforced = self.directories.entry(directory.to_owned()).or_default();
            *is_enforced |= directory == nearest;
        }
    }

    fn plan(&self, context: &PlanContext<'_>, top: &Path) -> PlanResult {
        let machine = context.machine;
        let attributes = self
            .placement
            .owner
            .resolve(context, self.placement.dir_mode)?;

        let mut plan = PlanBuilder {
            actions: missing_parents(machine, top, attributes)?,
            ..PlanBuilder::default()
        };
        self.plan_directories(machine, top, attributes, &mut plan)?;
        let already_removed = self.plan_files(context, &mut plan)?;
        self.plan_links(machine, attributes, &mut plan)?;

        let only_removes = plan.changes.is_empty();
        if let Some(clean) = &self.clean {
            let mut unmanaged = clean.unmanaged(machine, top)?;
            unmanaged.retain(|path| !is_within(path, &already_removed));
            remove_all(&mut plan, unmanaged);
        }

        let plan = plan.into_plan("update", top.display());
        if only_removes {
            return Ok(without_dry_run_changes(context, plan));
        }
        Ok(plan)
    }

    fn plan_directories(
        &self,
        machine: &dyn Machine,
        top: &Path,
        attributes: Attributes,
        plan: &mut PlanBuilder,
    ) -> RunResult<()> {
        for (path, is_enforced) in &self.directories {
            match inspect_target(machine, path)? {
                Some(found) if found.kind == FileKind::Directory => {
                    // As in Salt, one that is reached through a link keeps its mode and owner.
                    if *is_enforced && attributes != Attributes::default() {
                        let itself = machine.inspect(path)?.unwrap_or(found);
                        plan.include(path.display(), set_attributes(path, attributes, &itself));
                    }
                    continue;
                }
                Some(_) if self.clean.is_some() && path != top => {
                    plan.actions.push(Action::Remove { path: path.clone() })
                }
                Some(_) => return Err(wrong_kind(path, "a directory")),
                None => {}
            }

            let make = Action::MakeDirectory {
                path: path.clone(),
                attributes,
            };
            plan.add(path.display(), json!({"directory": "new"}), [make]);
        }
        Ok(())
    }

    /// Returns the directories that `clean` removes because a file is to take their place.
    fn plan_files(
        &self,
        context: &PlanContext<'_>,
        plan: &mut PlanBuilder,
    ) -> RunResult<BTreeSet<PathBuf>> {
        let mut removed = BTreeSet::new();
        for file in &self.files {
            let replaces_directory =
                self.clean.is_some() && file.replace && is_directory(context.machine, &file.path)?;
            if !replaces_directory {
                plan.include(file.path.display(), file.plan(context)?);
                continue;
            }

            plan.actions.push(Action::Remove {
                path: file.path.clone(),
            });
            removed.insert(file.path.clone());

            let mut as_new = file.clone();
            as_new.placement.is_cleared = true;
            plan.include(file.path.display(), as_new.plan(context)?);
        }
        Ok(removed)
    }

    fn plan_links(
        &self,
        machine: &dyn Machine,
        mut attributes: Attributes,
        plan: &mut PlanBuilder,
    ) -> RunResult<()> {
        attributes.mode = None;

        for (path, target) in &self.links {
            match machine.inspect(path)?.map(|found| found.kind) {
                Some(FileKind::Link(old)) if old == *target => continue,
                None | Some(FileKind::Link(_)) => {}
                Some(FileKind::File) if self.force_symlinks => {}
                Some(_) => return Err(wrong_kind(path, "a link")),
            }

            let link = Action::owned_link(path, target, attributes);
            plan.add(path.display(), "new", [link]);
        }
        Ok(())
    }
}
