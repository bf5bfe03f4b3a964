//! Lists the part of the tree that a `file.recurse` copies.
//!
//! Copies `_gen_recurse_managed_files` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::collections::BTreeMap;
use std::path::PathBuf;

use plimsoll_core::machine::FileKind;

use super::patterns::PathPatterns;
use crate::error::{Result, bail};
use crate::lowstate::StateParams;
use crate::python::string_list;
use crate::tree::{RootKind, Tree, salt_url_path};

/// One thing to copy.
pub enum SourceEntry {
    File {
        address: String,
    },
    /// Listed only with `include_empty`.
    Directory,
    /// Listed only with `keep_symlinks`. Otherwise links are followed.
    Link {
        target: PathBuf,
    },
}

/// By their paths from the top. With `merge`, the earliest source that has a path supplies it.
pub fn list_source(tree: &Tree, params: &StateParams) -> Result<BTreeMap<PathBuf, SourceEntry>> {
    let included = PathPatterns::read(params, "include_pat")?;
    let excluded = PathPatterns::read(params, "exclude_pat")?;
    let max_depth = params.int("maxdepth")?;
    let include_empty = params.flag("include_empty", false);
    let addresses = string_list(&params.take("source"));
    let keep_symlinks = params.flag("keep_symlinks", false);

    let mut directories = existing_directories(tree, &addresses)?;
    if !params.flag("merge", false) {
        directories.truncate(1);
    }

    let mut listing = BTreeMap::new();
    for directory in directories {
        for (path, kind) in tree
            .files(RootKind::States)
            .walk(directory, keep_symlinks)?
        {
            let is_selected = max_depth.is_none_or(|max| path.matches('/').count() as i64 <= max)
                && (included.is_empty() || included.matches(&path)?)
                && !excluded.matches(&path)?;
            if !is_selected {
                continue;
            }

            let entry = match kind {
                FileKind::Directory if !include_empty => continue,
                FileKind::Directory => SourceEntry::Directory,
                FileKind::Link(target) => SourceEntry::Link { target },
                _ => SourceEntry::File {
                    address: format!("salt://{directory}/{path}"),
                },
            };
            listing.entry(path.into()).or_insert(entry);
        }
    }
    Ok(listing)
}

/// Their paths in the tree. At least one must exist.
fn existing_directories<'a>(tree: &Tree, addresses: &'a [String]) -> Result<Vec<&'a str>> {
    let mut directories = Vec::new();
    for address in addresses {
        let Some(path) = salt_url_path(address)? else {
            bail!("the source must be a salt:// directory")
        };
        if tree
            .locate(RootKind::States, path, &FileKind::Directory)?
            .is_some()
        {
            directories.push(path.trim_end_matches('/'));
        }
    }

    if directories.is_empty() {
        bail!("the tree has no directory {}", addresses.join(" or "));
    }
    Ok(directories)
}
