//! `file.recurse`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll_core::machine::{Action, Attributes, Kind};
use plimsoll_core::resource::{Context, Resource, missing_parents};

use super::directory::{Cleaning, Patterns, remove_all};
use super::managed::{Managed, Wanted, template_variables};
use super::{Outcome, Placement, set_attributes, wrong_kind};
use crate::error::{Result, bail};
use crate::states::supply::{Supply, tree_path};
use crate::states::{Built, Declared, Params, Work, followed, keeper, texts, unlisted};
use crate::tree::{Root, Tree};

pub(super) struct Listing {
    folder: String,
    /// Each relative path, and whether it is a directory.
    pub entries: Vec<(String, bool)>,
}

pub(super) fn list(tree: &Tree, params: &Params) -> Result<Listing> {
    let (included, excluded) = (Patterns::read(params, "include_pat")?, Patterns::read(params, "exclude_pat")?);
    let (depth, with_empty) = (params.int("maxdepth")?, params.flag("include_empty", false));
    let addresses = texts(&params.take("source"));
    for address in &addresses {
        let Some(folder) = tree_path(address)? else { bail!("the source must be a salt:// directory") };
        if tree.locate(Root::States, folder, &Kind::Directory)?.is_none() {
            continue;
        }
        let mut entries = Vec::new();
        for (path, is_folder) in tree.walk(Root::States, folder)? {
            let in_reach =
                depth.is_none_or(|depth| path.matches('/').count() as i64 <= depth) && (with_empty || !is_folder);
            if in_reach && (included.is_empty() || included.matches(&path)?) && !excluded.matches(&path)? {
                entries.push((path, is_folder));
            }
        }
        return Ok(Listing { folder: folder.trim_end_matches('/').to_owned(), entries });
    }
    bail!("the tree has no directory {}", addresses.join(" or "))
}

pub(in crate::states) fn recurse(state: &mut Declared<'_, '_>) -> Built {
    let (params, top) = (state.params, state.path()?);
    if params.has("mode") {
        bail!("`mode` is not allowed here; give `file_mode` and `dir_mode`");
    }
    let copies_mode = params.text("file_mode").is_some_and(|mode| mode.eq_ignore_ascii_case("keep"));
    let mode = if copies_mode { None } else { params.mode("file_mode")? };
    let placement = Placement { mode, parents_are_planned: true, ..Placement::read(state)? };
    let (listing, mut cleaning, replaces) =
        (list(&state.tree, params)?, Cleaning::read(state)?, params.flag("replace", true));
    params.accept("keep_source");
    let variables = template_variables(state, "");
    // Each directory, and whether its mode and owner are kept, or only given to it when it is made.
    let mut folders = BTreeMap::from([(top.clone(), false)]);
    let mut files = Vec::new();
    for (relative, is_folder) in &listing.entries {
        let path = top.join(relative);
        cleaning.iter_mut().for_each(|cleaning| cleaning.kept.push(path.clone()));
        for (height, folder) in
            path.ancestors().skip(usize::from(!is_folder)).take_while(|folder| folder.starts_with(&top)).enumerate()
        {
            *folders.entry(folder.to_owned()).or_default() |= height == 0;
        }
        if !is_folder {
            let variables = variables.copy();
            variables.set("name", path.display().to_string());
            let supply = Supply::unverified(state, &format!("salt://{}/{relative}", listing.folder).into())?
                .templated(state, None, variables)?;
            let (tree, placement, wanted) = (state.tree.clone(), placement.clone(), Wanted::Supplied(supply));
            files.push(Managed {
                tree,
                path,
                placement,
                wanted,
                replaces,
                creates: true,
                copies_mode,
                keeps_download: true,
            });
        }
    }
    keeper(top, move |context, top| {
        let mut work = Work::default();
        let attributes = placement.owner.resolve(context, placement.directory_mode)?;
        work.actions = missing_parents(context.machine, top, attributes)?;
        plan_folders(context, &folders, attributes, &mut work)?;
        for file in &files {
            work.include(file.path.display(), file.plan(context)?);
        }
        let only_removes = work.changes.is_empty();
        if let Some(cleaning) = &cleaning {
            remove_all(&mut work, cleaning.strays(context.machine, top)?);
        }
        let plan = work.into_plan("update", top.display());
        Ok(if only_removes { unlisted(context, plan) } else { plan })
    })
}

fn plan_folders(
    context: &Context<'_>,
    folders: &BTreeMap<PathBuf, bool>,
    attributes: Attributes,
    work: &mut Work,
) -> Outcome<()> {
    for (path, is_kept) in folders {
        let path: &Path = path;
        match followed(context.machine, path)? {
            Some(found) if found.kind != Kind::Directory => return Err(wrong_kind(path, "a directory")),
            Some(found) if *is_kept => {
                work.include(path.display(), set_attributes(&context.machine.resolve(path)?, attributes, &found))
            }
            Some(_) => {}
            None => work.add(
                path.display(),
                serde_json::json!({"directory": "new"}),
                [Action::MakeDirectory { path: path.to_owned(), attributes }],
            ),
        }
    }
    Ok(())
}
