//! Python's `re`, by translation to `fancy_regex`.

use std::fmt::Write;
use std::ops::Range;

use fancy_regex::{RegexBuilder, RegexInput};

use super::{Value, within_text_limit};
use crate::error::{Result, bail};

const MAX_BACKTRACKS: usize = if cfg!(fuzzing) { 20_000 } else { 20_000_000 };

/// The bits are Python's.
#[derive(Clone, Copy, Default)]
pub struct Flags(i64);

impl Flags {
    pub const NONE: Self = Self(0);
    pub const MULTILINE: Self = Self(8);
    const LETTERS: [(char, &str, i64); 4] =
        [('i', "IGNORECASE", 2), ('m', "MULTILINE", 8), ('s', "DOTALL", 16), ('x', "VERBOSE", 64)];

    pub fn new(ignore_case: bool, multiline: bool) -> Self {
        Self(i64::from(ignore_case) * 2 + i64::from(multiline) * 8)
    }

    /// A number, a name or a list of them.
    pub fn parse(value: &Value) -> Result<Self> {
        let bit = |flag: &Value| {
            let Some(name) = flag.as_str().map(str::to_uppercase) else { return flag.int() };
            let named =
                |(letter, long, _): &&(char, &str, i64)| name == *long || name == letter.to_uppercase().to_string();
            match Self::LETTERS.iter().find(named) {
                Some((.., bit)) => Ok(*bit),
                None if name == "U" || name == "UNICODE" => Ok(0),
                None => bail!("`{name}` is not a supported flag"),
            }
        };
        value.one_or_many().iter().try_fold(0, |bits, flag| Ok(bits | bit(flag)?)).map(Self)
    }
}

pub struct Regex(fancy_regex::Regex);

/// Group 0 is the whole match.
pub struct Found<'t> {
    pub span: Range<usize>,
    pub groups: Vec<Option<&'t str>>,
}

impl Regex {
    pub fn new(pattern: &str, flags: Flags) -> Result<Self> {
        let letters: String = Flags::LETTERS.iter().filter(|(.., bit)| flags.0 & bit != 0).map(|flag| flag.0).collect();
        let inline = pattern
            .strip_prefix("(?")
            .map_or("", |rest| rest.split(|c: char| !c.is_ascii_lowercase()).next().unwrap_or(""));
        let is_set = |flag| letters.contains(flag) || inline.contains(flag);
        let body = translate(pattern, is_set('m'), is_set('x'))?;
        let whole = if letters.is_empty() { body } else { format!("(?{letters}){body}") };
        let built = RegexBuilder::new(&whole).backtrack_limit(MAX_BACKTRACKS).build();
        Ok(Self(built.map_err(|error| format!("not a valid regular expression: {error}"))?))
    }

    pub fn search<'t>(&self, text: &'t str) -> Result<Option<Found<'t>>> {
        self.search_from(text, 0)
    }

    pub fn is_in(&self, text: &str) -> Result<bool> {
        Ok(self.search(text)?.is_some())
    }

    /// Python's `re.match`.
    pub fn at_start<'t>(&self, text: &'t str) -> Result<Option<Found<'t>>> {
        Ok(self.search(text)?.filter(|found| found.span.start == 0))
    }

    fn search_from<'t>(&self, text: &'t str, start: usize) -> Result<Option<Found<'t>>> {
        let captures = self.0.captures_input(RegexInput::new(text).from_pos(start));
        let captures = captures.map_err(|error| {
            format!("the regular expression is past the limit of {MAX_BACKTRACKS} retries: {error}")
        })?;
        Ok(captures.map(|captures| Found {
            span: captures.get(0).map_or(start..start, |whole| whole.range()),
            groups: captures.iter().map(|group| group.map(|group| group.as_str())).collect(),
        }))
    }

    /// Python's `re.subn`. A `limit` of 0 is none.
    pub fn replace(&self, text: &str, template: &str, limit: usize) -> Result<(String, usize)> {
        let (mut out, mut count, mut copied, mut next) = (String::new(), 0, 0, 0);
        while next <= text.len() && (limit == 0 || count < limit) {
            let Some(found) = self.search_from(text, next)? else { break };
            out.push_str(&text[copied..found.span.start]);
            self.expand(template, &found, &mut out)?;
            within_text_limit(out.len())?;
            (count, copied) = (count + 1, found.span.end);
            next = copied
                + if found.span.is_empty() { text[copied..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        }
        Ok((out + &text[copied..], count))
    }

    fn expand(&self, template: &str, found: &Found<'_>, out: &mut String) -> Result<()> {
        let mut chars = template.chars();
        while let Some(c) = chars.next() {
            within_text_limit(out.len())?;
            if c != '\\' {
                out.push(c);
                continue;
            }
            let group: String = match chars.next().ok_or("the replacement ends in a backslash")? {
                'g' if chars.as_str().starts_with('<') => chars.by_ref().skip(1).take_while(|c| *c != '>').collect(),
                first @ '0'..='7' if let Some(meant) = octal(first, &mut chars) => {
                    out.push(meant);
                    continue;
                }
                first @ '1'..='9' => {
                    let more = chars.as_str().starts_with(|c: char| c.is_ascii_digit());
                    std::iter::once(first).chain(chars.by_ref().take(more.into())).collect()
                }
                other => {
                    match escaped(other) {
                        Some(meant) => out.push(meant),
                        None if other.is_ascii_alphabetic() => bail!("the replacement has a bad escape `\\{other}`"),
                        None => out.extend(['\\', other]),
                    }
                    continue;
                }
            };
            let index = group.parse().ok().or_else(|| self.0.capture_names().position(|name| name == Some(&group)));
            let text = index.and_then(|index| found.groups.get(index));
            out.push_str(text.ok_or_else(|| format!("the pattern has no group `{group}`"))?.unwrap_or_default());
        }
        Ok(())
    }
}

/// The character of `\0`, `\012` or `\101`, given its first digit. Other digits name a group.
fn octal(first: char, rest: &mut std::str::Chars<'_>) -> Option<char> {
    let more = rest.clone().take(2).take_while(|c| c.is_digit(8)).count();
    let digits = (first == '0' || more == 2).then(|| std::iter::once(first).chain(rest.take(more)))?;
    char::from_u32(digits.fold(0, |code, digit| code * 8 + digit.to_digit(8).unwrap_or(0)))
}

/// The character that a backslash and this letter stand for.
pub fn escaped(letter: char) -> Option<char> {
    "\\ntrabfv0".find(letter).and_then(|at| "\\\n\t\r\x07\x08\x0c\x0b\0".chars().nth(at))
}

/// Python's `re.escape`.
pub fn escape(text: &str) -> String {
    let special = |c: &char| "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c".contains(*c);
    text.chars().flat_map(|c| Some(c).filter(special).map(|_| '\\').into_iter().chain([c])).collect()
}

/// Refuses what only the engine knows. Its recursion can take all memory, and `\N` means something else to it.
fn translate(pattern: &str, multiline: bool, verbose: bool) -> Result<String> {
    let mut out = String::new();
    let literal = |c: char, out: &mut String| {
        let _ = write!(out, "\\x{{{:x}}}", u32::from(c));
    };
    let mut chars = pattern.chars();
    // Where the members of the open `[...]` begin in `out`.
    let mut class: Option<usize> = None;
    while let Some(c) = chars.next() {
        match (c, class) {
            ('\\', _) => match chars.next() {
                Some('Z') => out.push_str("\\z"),
                Some(first @ '0'..='7') if let Some(meant) = octal(first, &mut chars) => literal(meant, &mut out),
                Some(next) if next.is_ascii_digit() || "AbBdDsSwWzafnrtvxuU".contains(next) => out.extend(['\\', next]),
                Some(next) if next.is_ascii_alphabetic() => bail!("the regular expression has a bad escape `\\{next}`"),
                Some(next) => literal(next, &mut out),
                None => out.push('\\'),
            },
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
            ('#', None) if verbose => drop(chars.find(|c| *c == '\n')),
            ('(', None) if chars.as_str().starts_with("?#") => {
                chars.find(|c| *c == ')').ok_or("the regular expression has a `(?#` with no `)`")?;
            }
            // The engine would take a bare name for text to match.
            ('(', None) if chars.as_str().starts_with("?(") => {
                let group: String = chars.by_ref().skip(2).take_while(|c| *c != ')').collect();
                let _ = write!(out, "(?(<{group}>)");
            }
            ('(', None) if !opens_a_python_group(chars.as_str()) => {
                bail!("the regular expression has an unknown extension `({}`", chars.take(3).collect::<String>());
            }
            ('$', None) if !multiline => out.push_str("(?=\\n?\\z)"),
            ('{', None) => match chars.as_str().split_once('}').map(|(inside, _)| inside) {
                Some(bounds) if !bounds.is_empty() && bounds.chars().all(|c| c.is_ascii_digit() || c == ',') => {
                    out.push_str(if bounds.starts_with(',') { "{0" } else { "{" });
                }
                _ => literal(c, &mut out),
            },
            _ => out.push(c),
        }
    }
    Ok(out)
}

fn opens_a_python_group(after_bracket: &str) -> bool {
    let Some(kind) = after_bracket.strip_prefix('?') else { return !after_bracket.starts_with('*') };
    let after_flags = kind.trim_start_matches(['a', 'i', 'L', 'm', 's', 'u', 'x', '-']);
    after_flags.starts_with([':', ')']) || ["P<", "P=", "=", "!", "<=", "<!", ">"].iter().any(|it| kind.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn substitutions_match_pythons() {
        for (pattern, template, text, expected) in [
            ("x*", "-", "abxd", "-a-b--d-"),
            (r"(?P<key>\w+)=(\d+)$", r"\g<key>:\2\t", "a=1\n", "a:1\t\n"),
            (r"\<[[a]+\>{x}", "!", "<[a>{x}", "!"),
            (r"^(?!#)(.*swap)", r"#\1", "/dev/a swap", "#/dev/a swap"),
            (r"\101(b)", r"\102\1\0", "Ab", "Bb\0"),
            (r"a{,2}\Z", "", "aaa", "a"),
            ("(?x) a # [ C:\\path (?R)\n [#] \\# (?#\\p[)b", "!", "a##b", "!"),
            (r"(?P<q>a)?(?(q)(?P=q)|(?i:B))(?<!c)(?>\x21)", "", "aa!b!", ""),
            (r"(<)?a(?(1)>|;)", "", "<a>a;a>", "a>"),
        ] {
            assert_eq!(Regex::new(pattern, Flags::NONE).unwrap().replace(text, template, 0).unwrap().0, expected);
        }
    }

    #[test]
    fn what_python_refuses_is_refused() {
        for pattern in [
            r"a\g<0>?b\g<0>?",
            r"(?P<n>a(?P>n)?)",
            "a(?R)?",
            "(a)(?1)",
            "(a)(?-1)",
            "(?<n>a)",
            r"\pL",
            r"a\Kb",
            "(*FAIL)",
            "(?~a)",
            r"(?(\g<0>)a)",
            "(?#",
        ] {
            assert!(Regex::new(pattern, Flags::NONE).is_err(), "{pattern}");
        }
    }
}
