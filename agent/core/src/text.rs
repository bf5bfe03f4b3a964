//! Text on its way in from a file, and on its way out to a terminal.

use std::fmt::Display;
use std::path::Path;

use crate::{Failure, Reason};

/// The most of a file that is read into memory at once.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Looks like a space, but no parser takes it for one.
pub const NO_BREAK_SPACE: char = '\u{a0}';

/// Between the parts of a fuzzer's input that stands for several files.
#[cfg(any(test, fuzzing))]
pub(crate) const FUZZ_SEPARATOR: &str = "\n@@\n";

/// The text without a byte order mark.
pub fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a str, Failure> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
        Err(error) => {
            let line = line_of_byte(bytes, error.valid_up_to());
            let message = format!(
                "{}:{line}: not UTF-8 text; save the file as UTF-8",
                path.display()
            );
            Err(Failure::new(Reason::NotUtf8, message))
        }
    }
}

/// The words of the text, with one space between each two.
pub(crate) fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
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

/// "1 change", "2 changes".
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let plural = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// The line, counted from 1, that holds a byte offset.
pub fn line_at(text: &str, offset: usize) -> usize {
    line_of_byte(text.as_bytes(), offset)
}

fn line_of_byte(bytes: &[u8], offset: usize) -> usize {
    let before = bytes.iter().take(offset);
    1 + before.filter(|byte| **byte == b'\n').count()
}

/// A parser's complaint about a line. Text copied from a web page may have a space that only looks
/// like one, and YAML often stumbles a line later.
pub fn with_hidden_cause(problem: &str, text: &str, line: usize) -> String {
    let this_and_previous = (1..)
        .zip(text.lines())
        .take(line)
        .skip(line.saturating_sub(2));
    let suspect = this_and_previous
        .filter(|(_, words)| words.contains(NO_BREAK_SPACE))
        .last();

    match suspect {
        Some((number, _)) => {
            format!("{problem}; line {number} has a no-break space, where a plain one may be meant")
        }
        None => problem.to_owned(),
    }
}
