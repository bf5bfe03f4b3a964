//! Text on its way in from a file, and on its way out to a terminal.

use std::path::Path;

use crate::{Failure, Reason};

pub const NO_BREAK_SPACE: char = '\u{a0}';

/// The text without a byte order mark.
pub fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a str, Failure> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()]
            .split(|byte| *byte == b'\n')
            .count();
        Failure::new(
            Reason::NotUtf8,
            format!(
                "{}:{line}: not UTF-8 text; save the file as UTF-8",
                path.display()
            ),
        )
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Spells out control characters, so that text from a file or a peer cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The line, counted from 1, that holds a byte offset.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
}

/// A parser's complaint about a line. Text copied from a web page may have a space that only looks like one, and
/// YAML often stumbles a line later.
pub fn with_hidden_cause(problem: &str, text: &str, line: usize) -> String {
    let near = (1..)
        .zip(text.lines())
        .take(line)
        .skip(line.saturating_sub(2));
    match near
        .filter(|(_, words)| words.contains(NO_BREAK_SPACE))
        .last()
    {
        Some((number, _)) => {
            format!("{problem}; line {number} has a no-break space, where a plain one may be meant")
        }
        None => problem.to_owned(),
    }
}
