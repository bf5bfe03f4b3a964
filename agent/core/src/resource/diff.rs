//! The diff that shows how a file changes.
//!
//! It calls Myers' algorithm by name. `similar::TextDiff` chooses its algorithm at run time, and so
//! adds 280 KB to the binary.

use std::time::{Duration, Instant};

use similar::algorithms::{Capture, Compact, Replace, myers};
use similar::udiff::UnifiedHunkHeader;
use similar::{DiffOp, group_diff_ops};

const MAX_BYTES: usize = 1 << 20;
/// Past this, a diff is still right, but may not be the shortest.
const TIME_LIMIT: Duration = Duration::from_millis(200);
const CONTEXT_LINES: usize = 2;

/// A unified diff; for large or binary contents, only their sizes.
pub fn diff(old: &[u8], new: &[u8]) -> String {
    match (str::from_utf8(old), str::from_utf8(new)) {
        (Ok(old), Ok(new)) if old.len() + new.len() <= MAX_BYTES => unified(old, new),
        _ => format!("<{} bytes replace {}>", new.len(), old.len()),
    }
}

fn unified(old: &str, new: &str) -> String {
    let old: Vec<&str> = old.split_inclusive('\n').collect();
    let new: Vec<&str> = new.split_inclusive('\n').collect();

    let mut text = String::new();
    for hunk in group_diff_ops(edits(&old, &new), CONTEXT_LINES) {
        text += &format!("{}\n", UnifiedHunkHeader::new(&hunk));

        for change in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            text += &format!("{}{}", change.tag(), change.value());
            if !text.ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}

fn edits(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    let deadline = Some(Instant::now() + TIME_LIMIT);
    let mut edits = Compact::new(Replace::new(Capture::new()), old, new);

    let Ok(()) = myers::diff_deadline(&mut edits, old, 0..old.len(), new, 0..new.len(), deadline);
    edits.into_inner().into_inner().into_ops()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_is_the_diff_that_the_library_would_write(
            old in "([a-d]\r?\n){0,30}[ab]?",
            new in "([a-d]\r?\n){0,30}[ab]?",
        ) {
            let lines = similar::TextDiff::from_lines(&old, &new);
            let expected = lines.unified_diff().context_radius(CONTEXT_LINES).to_string();

            prop_assert_eq!(diff(old.as_bytes(), new.as_bytes()), expected);
        }
    }
}
