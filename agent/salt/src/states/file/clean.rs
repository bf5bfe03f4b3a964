//! Finds what `clean` removes, for `file.directory` and `file.recurse`.
//!
//! Copies `_gen_keep_files` and `_clean_dir` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/file.py>

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use plimsoll_core::machine::{Action, Machine};

use super::paths::walk;
use super::patterns::PathPatterns;
use super::source_listing::list_source;
use crate::error::Result;
use crate::lowstate::StateParams;
use crate::states::plan::PlanBuilder;
use crate::states::{DeclaredState, RunResult};

/// What `clean` must leave in a directory.
pub struct CleanRules {
    excluded: PathPatterns,
    /// Each of these stays. The directories above it are among them.
    kept: BTreeSet<PathBuf>,
    /// Those of them that stay with all that is below them.
    kept_whole: BTreeSet<PathBuf>,
}

impl CleanRules {
    /// `None` without `clean`. What the `file` states that this one requires have made is kept.
    pub fn read(state: &DeclaredState<'_, '_>) -> Result<Option<Self>> {
        let mut rules = Self {
            excluded: PathPatterns::read(state.params, "exclude_pat")?,
            kept: BTreeSet::new(),
            kept_whole: BTreeSet::new(),
        };
        if !state.params.flag("clean", false) {
            return Ok(None);
        }

        let required = required_file_states(state.params);
        let top = state.path()?;
        for chunk in state.builder.chunks {
            if !required.contains(&*chunk.id) && !required.contains(&*chunk.name) {
                continue;
            }

            let path = PathBuf::from(&*chunk.name);
            if *chunk.function == *"recurse" {
                let listing = list_source(&state.tree, &StateParams::new(chunk.args.clone()))?;
                for relative in listing.keys() {
                    rules.keep(&path.join(relative));
                }
            } else if path.starts_with(&top) {
                rules.keep(&path);
                rules.kept_whole.insert(path);
            }
        }
        Ok(Some(rules))
    }

    /// Leaves this path, and the directories above it.
    pub fn keep(&mut self, path: &Path) {
        for above in path.ancestors() {
            if !self.kept.insert(above.to_owned()) {
                break;
            }
        }
    }

    /// What to remove below `top`. A directory stands for all that is in it.
    pub fn unmanaged(&self, machine: &dyn Machine, top: &Path) -> RunResult<Vec<PathBuf>> {
        let mut unmanaged = Vec::new();
        let mut removed = BTreeSet::new();
        for (path, _) in walk(machine, top, usize::MAX)? {
            let relative = path.strip_prefix(top).unwrap_or(&path).to_string_lossy();
            if self.keeps(&path) || self.excluded.matches(&relative)? {
                continue;
            }
            if !is_within(&path, &removed) {
                removed.insert(path.clone());
                unmanaged.push(path);
            }
        }
        Ok(unmanaged)
    }

    fn keeps(&self, path: &Path) -> bool {
        self.kept.contains(path) || is_within(path, &self.kept_whole)
    }
}

/// Whether the path is one of these, or below one.
pub fn is_within(path: &Path, tops: &BTreeSet<PathBuf>) -> bool {
    path.ancestors().any(|above| tops.contains(above))
}

/// The IDs or names in each `require: [file: ...]`.
fn required_file_states(params: &StateParams) -> BTreeSet<String> {
    params
        .take("require")
        .one_or_many()
        .iter()
        .filter_map(|item| Some(item.dict().ok()?.get("file")?.to_string()))
        .collect()
}

/// Removes the paths, and lists them under `removed`.
pub fn remove_all(plan: &mut PlanBuilder, paths: Vec<PathBuf>) {
    if paths.is_empty() {
        return;
    }

    let names: Vec<String> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    let removals = paths.into_iter().map(|path| Action::Remove { path });
    plan.add("removed", names, removals);
}
