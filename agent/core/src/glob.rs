//! Globs as Python's `fnmatch` reads them: `*` also crosses `/` and `.`.

use std::path::{Path, PathBuf};

use crate::Failure;
use crate::machine::Files;

/// The paths that fit, one part of the pattern to each directory. A part without `*` is kept whether or not it exists.
pub(crate) fn paths(files: &dyn Files, pattern: &Path) -> Result<Vec<PathBuf>, Failure> {
    let mut found = vec![PathBuf::new()];
    for part in pattern.iter().map(|part| part.to_string_lossy()) {
        for path in std::mem::take(&mut found) {
            let names = if part.contains('*') {
                files.list(&path)?
            } else {
                vec![part.to_string()]
            };
            found.extend(
                names
                    .iter()
                    .filter(|name| **name == part || matches(&part, name))
                    .map(|name| path.join(name)),
            );
        }
    }
    Ok(found)
}

pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

pub fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern, text);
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
        if let Some(rest) = step(pattern, c) {
            (pattern, text) = (rest, &text[c.len_utf8()..]);
            continue;
        }
        let Some((after_star, swallowed)) = last_star else {
            return false;
        };
        (pattern, text) = (after_star, &swallowed[swallowed.ceil_char_boundary(1)..]);
        last_star = Some((pattern, text));
    }
}

/// The rest of the pattern, if its first element accepts `c`.
fn step(pattern: &str, c: char) -> Option<&str> {
    let Some((negated, members, rest)) = class(pattern) else {
        return pattern.strip_prefix([c, '?']);
    };
    let members: Vec<char> = members.chars().collect();
    let mut left = members.as_slice();
    let mut found = false;
    while let [low, tail @ ..] = left {
        let (high, tail) = if let ['-', high, tail @ ..] = tail {
            (high, tail)
        } else {
            (low, tail)
        };
        found |= (*low..=*high).contains(&c);
        left = tail;
    }
    (found != negated).then_some(rest)
}

fn class(pattern: &str) -> Option<(bool, &str, &str)> {
    let body = pattern.strip_prefix('[')?;
    let (negated, body) = body
        .strip_prefix('!')
        .map_or((false, body), |body| (true, body));
    let (end, _) = body.char_indices().skip(1).find(|(_, c)| *c == ']')?;
    Some((negated, &body[..end], &body[end + 1..]))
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
