//! Finds states that undo one another, such as a directory that is removed and then filled again.
//! Salt runs both every time, and so does plimsoll, but it says so.

use std::collections::HashSet;
use std::path::Path;

use super::guards::is_conditional;
use crate::lowstate::LowChunk;

pub struct ConflictingStates<'a>(HashSet<(&'a str, &'a str)>);

impl<'a> ConflictingStates<'a> {
    pub fn among(chunks: &'a [LowChunk]) -> Self {
        let doing = |module: &'static str, functions: &'static [&str]| {
            let does = move |chunk: &&LowChunk| {
                *chunk.module == *module && functions.contains(&&*chunk.function)
            };
            chunks
                .iter()
                .filter(does)
                .filter(|chunk| !is_conditional(chunk))
        };
        let removed: HashSet<&str> = doing("file", &["absent"])
            .map(|chunk| chunk.name.trim_end_matches('/'))
            .collect();
        let stopped: HashSet<&str> = doing("service", &["dead"])
            .map(|chunk| &*chunk.name)
            .collect();
        let mut conflicts = HashSet::new();
        for chunk in doing(
            "file",
            &[
                "managed",
                "directory",
                "recurse",
                "symlink",
                "serialize",
                "copy",
            ],
        ) {
            let above = Path::new(&*chunk.name)
                .ancestors()
                .filter_map(|folder| removed.get(folder.to_str()?));
            conflicts.extend(above.flat_map(|folder| {
                [
                    ("file", *folder),
                    ("file", chunk.name.trim_end_matches('/')),
                ]
            }));
        }
        conflicts.extend(
            doing("service", &["running"])
                .filter_map(|chunk| Some(("service", *stopped.get(&*chunk.name)?))),
        );
        Self(conflicts)
    }

    pub fn contains(&self, chunk: &LowChunk) -> bool {
        self.0
            .contains(&(&chunk.module, chunk.name.trim_end_matches('/')))
    }
}
