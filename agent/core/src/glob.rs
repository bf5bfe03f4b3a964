//! Globs as Python's `fnmatch` reads them: `*` also crosses `/` and `.`.
//!
//! See <https://docs.python.org/3/library/fnmatch.html>.

use std::path::{Path, PathBuf};

use crate::Failure;
use crate::machine::Files;

/// The paths that fit, one part of the pattern to each directory. A part without `*` is kept
/// whether or not it exists.
pub(crate) fn paths(files: &dyn Files, pattern: &Path) -> Result<Vec<PathBuf>, Failure> {
    let mut found = vec![PathBuf::new()];

    for part in pattern {
        let part = part.to_string_lossy();
        for directory in std::mem::take(&mut found) {
            if !part.contains('*') {
                found.push(directory.join(part.as_ref()));
                continue;
            }

            for name in files.list(&directory)? {
                if name == part || matches(&part, &name) {
                    found.push(directory.join(name));
                }
            }
        }
    }
    Ok(found)
}

/// Whether the text has a character that is special in a glob.
pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Whether the whole text fits the pattern. Case counts.
pub fn matches(mut pattern: &str, mut text: &str) -> bool {
    // The pattern after the latest `*`, and the text that this `*` has not taken. Earlier stars
    // never need another try, so the time is not exponential.
    let mut last_star = None;

    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            last_star = Some((pattern, text));
            continue;
        }

        let Some(c) = text.chars().next() else {
            return pattern.is_empty();
        };
        if let Some(rest) = match_one(pattern, c) {
            pattern = rest;
            text = &text[c.len_utf8()..];
            continue;
        }

        // Let the star take one more character.
        let Some((after_star, untaken)) = last_star else {
            return false;
        };
        pattern = after_star;
        text = &untaken[untaken.ceil_char_boundary(1)..];
        last_star = Some((pattern, text));
    }
}

/// The rest of the pattern, if its first element accepts `c`.
fn match_one(pattern: &str, c: char) -> Option<&str> {
    match CharacterClass::split_from(pattern) {
        Some((class, rest)) => class.accepts(c).then_some(rest),
        None => pattern.strip_prefix([c, '?']),
    }
}

/// Such as `[a-z_]` or `[!0-9]`.
struct CharacterClass {
    is_negated: bool,
    members: Vec<char>,
}

impl CharacterClass {
    /// The class that the pattern starts with, and the rest. A `[` that is not closed starts none.
    fn split_from(pattern: &str) -> Option<(Self, &str)> {
        let body = pattern.strip_prefix('[')?;
        let is_negated = body.starts_with('!');
        let body = body.strip_prefix('!').unwrap_or(body);

        // A `]` that comes first is a member.
        let (end, _) = body.char_indices().skip(1).find(|(_, c)| *c == ']')?;
        let members = body[..end].chars().collect();
        Some((
            Self {
                is_negated,
                members,
            },
            &body[end + 1..],
        ))
    }

    fn accepts(&self, c: char) -> bool {
        let mut members = self.members.as_slice();
        loop {
            let (range, rest) = match members {
                [low, '-', high, rest @ ..] => (*low..=*high, rest),
                [single, rest @ ..] => (*single..=*single, rest),
                [] => return self.is_negated,
            };
            if range.contains(&c) {
                return !self.is_negated;
            }
            members = rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn globs_match_as_in_python() {
        for (pattern, text) in [
            ("*", ""),
            ("a*/c", "a/b/c"),
            ("n[0-9]?", "n1é"),
            ("[!a]*", "b"),
            ("[", "["),
            ("[]]", "]"),
        ] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }

        for (pattern, text) in [
            ("a*b", "ac"),
            ("?", ""),
            ("[!a]", "a"),
            ("a", "ab"),
            ("A", "a"),
        ] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
