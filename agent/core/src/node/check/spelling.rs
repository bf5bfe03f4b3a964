//! What is wrong with how a file is written: slips in a name, and marks that an editor adds.

use crate::Failure;
use crate::machine::Files;
use crate::node::document::Document;

/// The candidate that differs only in case and punctuation, or else by a slip of one or two
/// letters.
pub(super) fn near_miss<'a>(
    wrong: &str,
    mut candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let max_slips = (letters(wrong).len() / 5).min(2);
    crate::spelling::closest(wrong, max_slips, &mut candidates, letters)
}

fn letters(name: &str) -> String {
    name.to_ascii_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "")
}

/// A document's text has lost its mark, so the file is read again.
pub(super) fn has_byte_order_mark(files: &dyn Files, document: &Document) -> Result<bool, Failure> {
    let bytes = files.read(&document.path)?;
    Ok(bytes.is_some_and(|bytes| bytes.starts_with("\u{feff}".as_bytes())))
}
