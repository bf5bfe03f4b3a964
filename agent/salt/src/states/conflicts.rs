//! Finds states that undo one another, such as a directory that is removed and then filled again.
//! Salt runs both every time, and so does plimsoll, but it says so.

use std::collections::HashSet;
use std::path::Path;

use crate::lowstate::LowChunk;

/// A state with one of these may not run at all.
const CONDITIONAL_KEYWORDS: [&str; 9] = [
    "onlyif",
    "unless",
    "creates",
    "onchanges",
    "onchanges_any",
    "onfail",
    "onfail_any",
    "onfail_all",
    "prereq",
];

/// The `file` functions that put something at their path.
const CREATING_FUNCTIONS: [&str; 6] = [
    "managed",
    "directory",
    "recurse",
    "symlink",
    "serialize",
    "copy",
];

/// The module and name of each state that is in a conflict.
pub struct ConflictingStates<'a>(HashSet<(&'a str, &'a str)>);

impl<'a> ConflictingStates<'a> {
    /// Conditional states are left out, since their conditions may keep them apart.
    pub fn among(chunks: &'a [LowChunk]) -> Self {
        let mut conflicts = HashSet::new();

        let removed: HashSet<&str> = unconditional(chunks, "file", &["absent"])
            .map(bare_name)
            .collect();
        for chunk in unconditional(chunks, "file", &CREATING_FUNCTIONS) {
            for ancestor in Path::new(&*chunk.name).ancestors().filter_map(Path::to_str) {
                if removed.contains(ancestor) {
                    conflicts.insert(("file", ancestor));
                    conflicts.insert(("file", bare_name(chunk)));
                }
            }
        }

        let stopped: HashSet<&str> = unconditional(chunks, "service", &["dead"])
            .map(|chunk| &*chunk.name)
            .collect();
        for chunk in unconditional(chunks, "service", &["running"]) {
            if stopped.contains(&*chunk.name) {
                conflicts.insert(("service", &*chunk.name));
            }
        }

        Self(conflicts)
    }

    pub fn contains(&self, chunk: &LowChunk) -> bool {
        self.0.contains(&(&chunk.module, bare_name(chunk)))
    }
}

/// Whether a guard or a requisite decides if the state runs.
pub fn is_conditional(chunk: &LowChunk) -> bool {
    chunk
        .args
        .iter()
        .any(|arg| CONDITIONAL_KEYWORDS.contains(&&*arg.key))
}

fn unconditional<'a>(
    chunks: &'a [LowChunk],
    module: &'static str,
    functions: &'static [&str],
) -> impl Iterator<Item = &'a LowChunk> {
    chunks.iter().filter(move |chunk| {
        *chunk.module == *module && functions.contains(&&*chunk.function) && !is_conditional(chunk)
    })
}

fn bare_name(chunk: &LowChunk) -> &str {
    chunk.name.trim_end_matches('/')
}
