//! Walks a directory, and finds what `clean` removes from it.

use std::path::{Path, PathBuf};

use plimsoll_core::machine::{Action, Entry, Kind, Machine};
use plimsoll_core::{Failure, Reason};

use super::{Outcome, recurse};
use crate::error::Result;
use crate::lowstate::StateParams;
use crate::python::regex::{Regex, RegexFlags};
use crate::python::{glob, string_list};
use crate::states::{DeclaredState, PlanBuilder};

/// Globs, or regular expressions after `E@`.
pub(super) struct Patterns(Vec<std::result::Result<Regex, String>>);

impl Patterns {
    pub fn read(params: &StateParams, key: &'static str) -> Result<Self> {
        let compile = |pattern: String| {
            Ok(pattern
                .strip_prefix("E@")
                .map(|regex| Regex::new(regex, RegexFlags::NONE))
                .transpose()?
                .ok_or(pattern))
        };
        string_list(&params.take(key))
            .into_iter()
            .filter(|pattern| !pattern.is_empty())
            .map(compile)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, path: &str) -> Result<bool> {
        self.0.iter().try_fold(false, |any, pattern| {
            Ok(any
                || pattern.as_ref().map_or_else(
                    |glob| Ok(glob::matches(glob, path)),
                    |regex| regex.is_match(path),
                )?)
        })
    }
}

/// Everything below a directory, parents first, without following links.
pub fn walk(machine: &dyn Machine, top: &Path, levels: usize) -> Outcome<Vec<(PathBuf, Entry)>> {
    if machine.resolve(top)? == Path::new("/") {
        let cause = "it is the whole machine; look for a variable that is empty";
        return Err(Failure::cannot(
            Reason::InvalidState,
            "go through",
            top.display(),
            cause,
        ));
    }
    let (mut found, mut ahead) = (Vec::new(), vec![(top.to_owned(), levels)]);
    while let Some((folder, levels)) = ahead.pop() {
        for name in if levels == 0 {
            Vec::new()
        } else {
            machine.list(&folder)?
        } {
            let path = folder.join(name);
            let Some(entry) = machine.inspect(&path)? else {
                continue;
            };
            ahead.extend((entry.kind == Kind::Directory).then(|| (path.clone(), levels - 1)));
            found.push((path, entry));
        }
    }
    Ok(found)
}

pub(super) struct Cleaning {
    excluded: Patterns,
    /// Each of these stays, and the directories above it.
    pub kept: Vec<PathBuf>,
    /// As `kept`, with all that is below it.
    kept_whole: Vec<PathBuf>,
}

impl Cleaning {
    /// What the `file` states that this one requires have made is kept.
    pub fn read(state: &DeclaredState<'_, '_>) -> Result<Option<Self>> {
        let mut cleaning = Self {
            excluded: Patterns::read(state.params, "exclude_pat")?,
            kept: Vec::new(),
            kept_whole: Vec::new(),
        };
        if !state.params.flag("clean", false) {
            return Ok(None);
        }
        let required = state.params.take("require").one_or_many();
        let required: Vec<String> = required
            .iter()
            .filter_map(|item| Some(item.dict().ok()?.get("file")?.to_string()))
            .collect();
        let is_required = |name: &str| required.iter().any(|wanted| wanted == name);
        let top = state.path()?;
        for chunk in state
            .builder
            .chunks
            .iter()
            .filter(|chunk| is_required(&chunk.id) || is_required(&chunk.name))
        {
            let path = PathBuf::from(&*chunk.name);
            if *chunk.function == *"recurse" {
                let listing = recurse::list(&state.tree, &StateParams::new(chunk.args.clone()))?;
                cleaning
                    .kept
                    .extend(listing.keys().map(|relative| path.join(relative)));
            } else if path.starts_with(&top) {
                cleaning.kept_whole.push(path);
            }
        }
        Ok(Some(cleaning))
    }

    pub fn strays(&self, machine: &dyn Machine, top: &Path) -> Outcome<Vec<PathBuf>> {
        let mut strays: Vec<PathBuf> = Vec::new();
        for (path, _) in walk(machine, top, usize::MAX)? {
            let is_kept = self
                .kept
                .iter()
                .chain(&self.kept_whole)
                .any(|kept| kept.starts_with(&path))
                || self.kept_whole.iter().any(|kept| path.starts_with(kept));
            let relative = path.strip_prefix(top).unwrap_or(&path).to_string_lossy();
            if !is_kept
                && !self.excluded.matches(&relative)?
                && !strays.iter().any(|stray| path.starts_with(stray))
            {
                strays.push(path);
            }
        }
        Ok(strays)
    }
}

pub(super) fn remove_all(work: &mut PlanBuilder, strays: Vec<PathBuf>) {
    if !strays.is_empty() {
        let names: Vec<String> = strays
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        work.add(
            "removed",
            names,
            strays.into_iter().map(|path| Action::Remove { path }),
        );
    }
}
