//! Keeps one line of a system file, such as fstab, as declared, and leaves the others alone.

use std::path::Path;

use plimsoll_core::engine::PlanContext;

use super::PlanResult;
use super::file::{OriginalFile, SaveOptions, with_final_newline};

/// Rewrites a file through `edit`. One that is absent is made, unless it would be empty.
pub fn persist(
    context: &PlanContext<'_>,
    path: &Path,
    edit: &dyn Fn(&str) -> String,
) -> PlanResult {
    let file = OriginalFile::open(context, path)?;
    let new = edit(&file.text);
    if new == file.text {
        return Ok(file.unchanged());
    }

    let options = SaveOptions {
        make_parents: true,
        ..SaveOptions::default()
    };
    file.rewrite(context, new, &options)
}

/// Puts `line` in place of each one that `is_ours` picks, unless `is_right` passes it. If none is
/// picked, it goes at the end.
pub fn with_line(
    text: &str,
    line: &str,
    is_ours: &dyn Fn(&str) -> bool,
    is_right: &dyn Fn(&str) -> bool,
) -> String {
    if !text.lines().any(is_ours) {
        return format!("{}{line}\n", with_final_newline(text, "\n"));
    }

    let mut new = String::new();
    for old in text.split_inclusive('\n') {
        if is_ours(old) && !is_right(old) {
            new += line;
            new += "\n";
        } else {
            new += old;
        }
    }
    new
}

/// Drops each line that `is_ours` picks.
pub fn without_lines(text: &str, is_ours: &dyn Fn(&str) -> bool) -> String {
    text.split_inclusive('\n')
        .filter(|line| !is_ours(line))
        .collect()
}
