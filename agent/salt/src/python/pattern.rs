//! Rewrites one of [Python's regular expressions][syntax] in the syntax of `fancy_regex`.
//!
//! [syntax]: <https://docs.python.org/3/library/re.html#regular-expression-syntax>

use std::fmt::Write;
use std::str::Chars;

use crate::error::{Result, bail};

/// The flags that change how a pattern is rewritten.
#[derive(Clone, Copy, Default)]
struct Mode {
    multiline: bool,
    verbose: bool,
}

impl Mode {
    /// Takes the `im-x` of `(?im-x:...)`.
    fn with(self, flags: &str) -> Self {
        let (on, off) = flags.split_once('-').unwrap_or((flags, ""));
        let is_set = |was: bool, flag| (was || on.contains(flag)) && !off.contains(flag);
        Self {
            multiline: is_set(self.multiline, 'm'),
            verbose: is_set(self.verbose, 'x'),
        }
    }
}

/// Refuses what only the engine knows. Its recursion can take all memory, and `\N` means something
/// else to it.
pub fn translate(pattern: &str) -> Result<String> {
    let mut out = String::new();
    let mut chars = pattern.chars();
    // Where the members of the open `[...]` begin in `out`.
    let mut class: Option<usize> = None;
    let mut mode = Mode::default();
    // The mode to go back to at the end of each open group.
    let mut outer = Vec::new();

    while let Some(c) = chars.next() {
        match (c, class) {
            ('\\', _) => translate_escape(&mut chars, class.is_some(), &mut out)?,

            // Character classes. The engine gives meaning to more characters in them.
            ('^', Some(start)) if start == out.len() && out.ends_with('[') => {
                out.push('^');
                class = Some(out.len());
            }
            (']', Some(start)) if start < out.len() => {
                out.push(']');
                class = None;
            }
            ('[' | ']' | '&' | '~' | ' ' | '#', Some(_)) => literal(c, &mut out),
            ('-', Some(_)) if out.ends_with('-') => literal(c, &mut out),
            ('[', None) => {
                out.push('[');
                class = Some(out.len());
            }

            // Comments.
            ('#', None) if mode.verbose => drop(chars.find(|c| *c == '\n')),
            ('(', None) if chars.as_str().starts_with("?#") => {
                chars
                    .find(|c| *c == ')')
                    .ok_or("the regular expression has a `(?#` with no `)`")?;
            }

            // The engine would take a bare name for text to match.
            ('(', None) if chars.as_str().starts_with("?(") => {
                let group: String = chars.by_ref().skip(2).take_while(|c| *c != ')').collect();
                let _ = write!(out, "(?(<{group}>)");
                outer.push(mode);
            }
            ('(', None) if !opens_a_python_group(chars.as_str()) => {
                bail!(
                    "the regular expression has an unknown extension `({}`",
                    chars.take(3).collect::<String>()
                );
            }
            ('(', None) => {
                let flags = chars
                    .as_str()
                    .strip_prefix('?')
                    .map(|rest| rest.split_at(flags_end(rest)));
                let inner = flags.map_or(mode, |(flags, _)| mode.with(flags));
                // `(?m)` outlasts its own brackets; `(?m:...)` does not.
                outer.push(if flags.is_some_and(|(_, rest)| rest.starts_with(')')) {
                    inner
                } else {
                    mode
                });
                mode = inner;
                out.push(c);
            }
            (')', None) => {
                mode = outer.pop().unwrap_or(mode);
                out.push(c);
            }

            // Python's `$` also matches before a newline that ends the text.
            ('$', None) if !mode.multiline => out.push_str("(?=\\n?\\z)"),
            ('{', None) => match repetition_bounds(chars.as_str()) {
                Some(bounds) if bounds.starts_with(',') => out.push_str("{0"),
                Some(_) => out.push('{'),
                None => literal(c, &mut out),
            },
            _ => out.push(c),
        }
    }
    Ok(out)
}

/// Writes a character so that it can only stand for itself.
fn literal(c: char, out: &mut String) {
    let _ = write!(out, "\\x{{{:x}}}", u32::from(c));
}

/// Takes what follows a backslash.
fn translate_escape(chars: &mut Chars<'_>, in_class: bool, out: &mut String) -> Result<()> {
    match chars.next() {
        Some('Z') => out.push_str("\\z"),
        Some(first @ '0'..='7') if let Some(meant) = octal(first, chars) => literal(meant, out),
        Some(digit @ '1'..='7') if in_class => literal(char::from(digit as u8 - b'0'), out),
        Some(next) if next.is_ascii_digit() || "AbBdDsSwWzafnrtvxuU".contains(next) => {
            out.extend(['\\', next])
        }
        Some(next) if next.is_ascii_alphabetic() => {
            bail!("the regular expression has a bad escape `\\{next}`")
        }
        Some(next) => literal(next, out),
        None => out.push('\\'),
    }
    Ok(())
}

/// The `2,5` of `{2,5}`. `None` if the brace is plain text.
fn repetition_bounds(after_brace: &str) -> Option<&str> {
    let (bounds, _) = after_brace.split_once('}')?;
    let is_valid = !bounds.is_empty() && bounds.chars().all(|c| c.is_ascii_digit() || c == ',');
    is_valid.then_some(bounds)
}

fn opens_a_python_group(after_bracket: &str) -> bool {
    let Some(kind) = after_bracket.strip_prefix('?') else {
        return !after_bracket.starts_with('*');
    };
    kind[flags_end(kind)..].starts_with([':', ')'])
        || ["P<", "P=", "=", "!", "<=", "<!", ">"]
            .iter()
            .any(|it| kind.starts_with(it))
}

fn flags_end(text: &str) -> usize {
    text.find(|c| !"aiLmsux-".contains(c)).unwrap_or(text.len())
}

/// The character of `\0`, `\012` or `\101`, given its first digit. Other digits name a group.
pub fn octal(first: char, rest: &mut Chars<'_>) -> Option<char> {
    let more = rest.clone().take(2).take_while(|c| c.is_digit(8)).count();
    if first != '0' && more != 2 {
        return None;
    }

    let digits = std::iter::once(first).chain(rest.take(more));
    char::from_u32(digits.fold(0, |code, digit| code * 8 + digit.to_digit(8).unwrap_or(0)))
}
