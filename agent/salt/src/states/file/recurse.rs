//! `file.recurse`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll_core::machine::{Action, Attributes, Entry, Kind};
use plimsoll_core::resource::{Context, Resource, missing_parents};

use super::cleaning::{Cleaning, Patterns, remove_all};
use super::managed::{Managed, Wanted, template_variables};
use super::{Outcome, Placement, set_attributes, wrong_kind};
use crate::error::{Result, bail};
use crate::functions::{inspect_target, is_directory};
use crate::lowstate::StateParams;
use crate::python::{Value, string_list};
use crate::states::file_source::FileSource;
use crate::states::{
    BuildResult, DeclaredState, PlanBuilder, PlanResult, path_resource, without_dry_run_changes,
};
use crate::tree::{RootKind, Tree, salt_url_path};

pub(super) enum Listed {
    /// With its address.
    File(String),
    Directory,
    Link(PathBuf),
}

/// By their paths from the top. With `merge`, the earliest source that has a path supplies it.
pub(super) fn list(tree: &Tree, params: &StateParams) -> Result<BTreeMap<PathBuf, Listed>> {
    let (included, excluded) = (
        Patterns::read(params, "include_pat")?,
        Patterns::read(params, "exclude_pat")?,
    );
    let (depth, with_empty) = (params.int("maxdepth")?, params.flag("include_empty", false));
    let (addresses, keeps_links) = (
        string_list(&params.take("source")),
        params.flag("keep_symlinks", false),
    );
    let mut folders = Vec::new();
    for address in &addresses {
        let Some(folder) = salt_url_path(address)? else {
            bail!("the source must be a salt:// directory")
        };
        folders.extend(
            tree.locate(RootKind::States, folder, &Kind::Directory)?
                .map(|_| folder.trim_end_matches('/')),
        );
    }
    if folders.is_empty() {
        bail!("the tree has no directory {}", addresses.join(" or "));
    }
    let mut listing = BTreeMap::new();
    for folder in folders.iter().take(if params.flag("merge", false) {
        usize::MAX
    } else {
        1
    }) {
        for (path, kind) in tree.files(RootKind::States).walk(folder, keeps_links)? {
            let in_reach = depth.is_none_or(|depth| path.matches('/').count() as i64 <= depth);
            if !in_reach
                || !(included.is_empty() || included.matches(&path)?)
                || excluded.matches(&path)?
            {
                continue;
            }
            let listed = match kind {
                Kind::Directory if !with_empty => continue,
                Kind::Directory => Listed::Directory,
                Kind::Link(target) => Listed::Link(target),
                _ => Listed::File(format!("salt://{folder}/{path}")),
            };
            listing.entry(path.into()).or_insert(listed);
        }
    }
    Ok(listing)
}

struct Mirror {
    placement: Placement,
    /// Each directory, and whether its mode and owner are kept, or only given to it when it is made.
    folders: BTreeMap<PathBuf, bool>,
    files: Vec<Managed>,
    /// With their targets.
    links: Vec<(PathBuf, PathBuf)>,
    forces_links: bool,
    cleaning: Option<Cleaning>,
}

pub(in crate::states) fn recurse(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (params, top) = (state.params, state.path()?);
    if params.has("mode") {
        bail!("`mode` is not allowed here; give `file_mode` and `dir_mode`");
    }
    let copies_mode = params
        .text("file_mode")
        .is_some_and(|mode| mode.eq_ignore_ascii_case("keep"));
    let mode = if copies_mode {
        None
    } else {
        params.mode("file_mode")?
    };
    let (listing, replaces) = (list(&state.tree, params)?, params.flag("replace", true));
    let mut mirror = Mirror {
        placement: Placement {
            mode,
            parents_are_planned: true,
            ..Placement::read(state)?
        },
        folders: BTreeMap::from([(top.clone(), false)]),
        files: Vec::new(),
        links: Vec::new(),
        forces_links: params.flag("force_symlinks", false),
        cleaning: Cleaning::read(state)?,
    };
    params.accept("keep_source sym_mode");
    let variables = template_variables(state, "");
    for (relative, listed) in listing {
        let path = top.join(relative);
        mirror
            .cleaning
            .iter_mut()
            .for_each(|cleaning| cleaning.kept.push(path.clone()));
        let above = path
            .ancestors()
            .skip(usize::from(!matches!(listed, Listed::Directory)));
        for (height, folder) in above
            .take_while(|folder| folder.starts_with(&top))
            .enumerate()
        {
            *mirror.folders.entry(folder.to_owned()).or_default() |= height == 0;
        }
        match listed {
            Listed::Directory => {}
            Listed::Link(target) => mirror.links.push((path, target)),
            Listed::File(address) => {
                let variables = variables.copy();
                variables.set("name", path.display().to_string());
                let file_source = FileSource::unverified(state, &Value::from(address))?
                    .templated(state, None, variables)?;
                mirror.files.push(Managed {
                    tree: state.tree.clone(),
                    path,
                    placement: mirror.placement.clone(),
                    wanted: Wanted::Supplied(file_source.into()),
                    replaces,
                    creates: true,
                    copies_mode,
                    keeps_download: true,
                });
            }
        }
    }
    path_resource(top, move |context, top| mirror.plan(context, top))
}

impl Mirror {
    fn plan(&self, context: &Context<'_>, top: &Path) -> PlanResult {
        let (machine, mut work) = (context.machine, PlanBuilder::default());
        let attributes = self
            .placement
            .owner
            .resolve(context, self.placement.directory_mode)?;
        work.actions = missing_parents(machine, top, attributes)?;
        self.plan_folders(context, top, attributes, &mut work)?;
        let mut cleared = Vec::new();
        for file in &self.files {
            if self.cleaning.is_some() && file.replaces && is_directory(machine, &file.path)? {
                let placement = Placement {
                    is_cleared: true,
                    ..file.placement.clone()
                };
                work.actions.push(Action::Remove {
                    path: file.path.clone(),
                });
                work.include(
                    file.path.display(),
                    Managed {
                        placement,
                        ..file.clone()
                    }
                    .plan(context)?,
                );
                cleared.push(&file.path);
            } else {
                work.include(file.path.display(), file.plan(context)?);
            }
        }
        for (path, target) in &self.links {
            match machine.inspect(path)? {
                Some(Entry {
                    kind: Kind::Link(old),
                    ..
                }) if old == *target => continue,
                None
                | Some(Entry {
                    kind: Kind::Link(_) | Kind::File,
                    ..
                }) if self.forces_links => {}
                None
                | Some(Entry {
                    kind: Kind::Link(_),
                    ..
                }) => {}
                Some(_) => return Err(wrong_kind(path, "a link")),
            }
            let attributes = Attributes {
                mode: None,
                ..attributes
            };
            let link = Action::Link {
                path: path.clone(),
                target: target.clone(),
            };
            work.add(
                path.display(),
                "new",
                [
                    link,
                    Action::SetAttributes {
                        path: path.clone(),
                        attributes,
                    },
                ],
            );
        }
        let only_removes = work.changes.is_empty();
        if let Some(cleaning) = &self.cleaning {
            let mut strays = cleaning.strays(machine, top)?;
            strays.retain(|stray| !cleared.iter().any(|gone| stray.starts_with(gone)));
            remove_all(&mut work, strays);
        }
        let plan = work.into_plan("update", top.display());
        Ok(if only_removes {
            without_dry_run_changes(context, plan)
        } else {
            plan
        })
    }

    fn plan_folders(
        &self,
        context: &Context<'_>,
        top: &Path,
        attributes: Attributes,
        work: &mut PlanBuilder,
    ) -> Outcome<()> {
        for (path, is_kept) in &self.folders {
            match inspect_target(context.machine, path)? {
                Some(found) if found.kind == Kind::Directory => {
                    // As in Salt, a directory that is reached through a link keeps its mode and owner.
                    if *is_kept && attributes != Attributes::default() {
                        let itself = context.machine.inspect(path)?.unwrap_or(found);
                        work.include(path.display(), set_attributes(path, attributes, &itself));
                    }
                    continue;
                }
                Some(_) if self.cleaning.is_some() && path != top => {
                    work.actions.push(Action::Remove { path: path.clone() })
                }
                Some(_) => return Err(wrong_kind(path, "a directory")),
                None => {}
            }
            let make = Action::MakeDirectory {
                path: path.clone(),
                attributes,
            };
            work.add(
                path.display(),
                serde_json::json!({"directory": "new"}),
                [make],
            );
        }
        Ok(())
    }
}
