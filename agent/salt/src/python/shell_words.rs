//! Python's [`shlex.split` and `shlex.quote`](<https://docs.python.org/3/library/shlex.html>).

use crate::error::Result;

/// Splits a line into words as a shell would, but with no comments.
pub fn split(line: &str) -> Result<Vec<String>> {
    // No command line can hold a NUL, so it stands in for `#`, where the crate would stop.
    let words =
        shlex::split(&line.replace('#', "\0")).ok_or("the command has an unclosed quote")?;
    Ok(words.iter().map(|word| word.replace('\0', "#")).collect())
}

/// Makes a text one word to a shell.
pub fn quote(text: &str) -> String {
    let is_safe = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c));
    if is_safe && !text.is_empty() {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', "'\"'\"'"))
}
