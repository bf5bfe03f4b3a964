//! Python's `shlex.split`.

use crate::error::Result;

/// No command line can hold a NUL, so it stands in for `#`, which the crate would take for a comment.
pub fn split(line: &str) -> Result<Vec<String>> {
    let words =
        shlex::split(&line.replace('#', "\0")).ok_or("the command has an unclosed quote")?;
    Ok(words.iter().map(|word| word.replace('\0', "#")).collect())
}
