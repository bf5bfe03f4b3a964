//! Python's [`re`](<https://docs.python.org/3/library/re.html>), by translation to `fancy_regex`.

use std::cell::{LazyCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use fancy_regex::{RegexBuilder, RegexInput, RuntimeError};

use super::pattern::{octal, translate};
use super::{Value, within_text_limit, work};
use crate::error::{Result, bail};

const MAX_BACKTRACKS: usize = if cfg!(fuzzing) { 20_000 } else { 20_000_000 };
/// The engine does not say how much it backtracked. So in a template a search is first allowed this
/// much, and is charged for each time that it has to be allowed more.
const FREE_BACKTRACKS: usize = 64;
const MAX_RECENT: usize = 32;

thread_local! {
    /// What templates compiled last, so that a loop pays for its patterns once.
    static RECENT: RefCell<Vec<Regex>> = const { RefCell::new(Vec::new()) };
}

/// The bits are Python's.
#[derive(Clone, Copy, Default)]
pub struct RegexFlags(i64);

impl RegexFlags {
    pub const NONE: Self = Self(0);
    pub const MULTILINE: Self = Self(8);
    /// Each flag's inline letter, name and bit.
    const LETTERS: [(char, &str, i64); 4] = [
        ('i', "IGNORECASE", 2),
        ('m', "MULTILINE", 8),
        ('s', "DOTALL", 16),
        ('x', "VERBOSE", 64),
    ];

    /// From the `ignorecase` and `multiline` arguments that Salt's functions take.
    pub fn new(ignore_case: bool, multiline: bool) -> Self {
        Self(i64::from(ignore_case) * 2 + i64::from(multiline) * 8)
    }

    /// A number, a name or a list of them.
    pub fn parse(value: &Value) -> Result<Self> {
        let mut bits = 0;
        for flag in value.one_or_many() {
            bits |= Self::bits_of(&flag)?;
        }
        Ok(Self(bits))
    }

    fn bits_of(flag: &Value) -> Result<i64> {
        let Some(name) = flag.as_str().map(str::to_uppercase) else {
            return flag.int();
        };

        for (letter, long, bit) in Self::LETTERS {
            if name == long || name == letter.to_uppercase().to_string() {
                return Ok(bit);
            }
        }
        if name == "U" || name == "UNICODE" {
            return Ok(0);
        }
        bail!("`{name}` is not a supported flag")
    }
}

/// A compiled pattern. Matching fails, and does not hang, on one that backtracks without end.
#[derive(Clone)]
pub struct Regex {
    /// Each allows four times the backtracking of the one before. There is at least one.
    compiled: Rc<RefCell<Vec<fancy_regex::Regex>>>,
    /// That of the first.
    backtracks: usize,
    /// In the engine's own syntax.
    pattern: String,
    skips_empty: bool,
}

/// Group 0 is the whole match.
pub struct RegexMatch<'t> {
    pub span: Range<usize>,
    pub groups: Vec<Option<&'t str>>,
}

impl Regex {
    /// Python's `re.compile`.
    pub fn new(pattern: &str, flags: RegexFlags) -> Result<Self> {
        let letters: String = RegexFlags::LETTERS
            .iter()
            .filter(|(.., bit)| flags.0 & bit != 0)
            .map(|flag| flag.0)
            .collect();
        let inline = if letters.is_empty() {
            pattern.to_owned()
        } else {
            format!("(?{letters}){pattern}")
        };
        Self::translated(translate(&inline)?, false)
    }

    fn translated(pattern: String, skips_empty: bool) -> Result<Self> {
        let regex = Self {
            compiled: Rc::default(),
            backtracks: if work::is_counted() {
                FREE_BACKTRACKS
            } else {
                MAX_BACKTRACKS
            },
            pattern,
            skips_empty,
        };
        if !work::is_counted() {
            return regex.compile(regex.backtracks).map(|()| regex);
        }

        work::spend(10 + regex.pattern.len() / 2)?;
        RECENT.with_borrow_mut(|recent| {
            let is_same = |it: &&Self| it.pattern == regex.pattern && it.skips_empty == skips_empty;
            if let Some(known) = recent.iter().find(is_same) {
                return Ok(known.clone());
            }

            regex.compile(regex.backtracks)?;
            recent.truncate(MAX_RECENT - 1);
            recent.insert(0, regex.clone());
            Ok(regex)
        })
    }

    /// Adds one that allows this much backtracking.
    fn compile(&self, backtracks: usize) -> Result<()> {
        let escapes = self.pattern.split('\\').skip(1);
        let word_classes = escapes.filter(|rest| rest.starts_with(['w', 'W'])).count();
        work::spend(work::REGEX + work::WORD_CLASS * word_classes + 10 * self.pattern.len())?;

        let built = RegexBuilder::new(&self.pattern)
            .backtrack_limit(backtracks)
            .find_not_empty(self.skips_empty)
            .build()
            .map_err(|error| format!("not a valid regular expression: {error}"))?;
        self.compiled.borrow_mut().push(built);
        Ok(())
    }

    /// Python's `re.search`.
    pub fn search<'t>(&self, text: &'t str) -> Result<Option<RegexMatch<'t>>> {
        self.find(RegexInput::new(text))
    }

    /// Whether the pattern is found anywhere in the text.
    pub fn is_match(&self, text: &str) -> Result<bool> {
        Ok(self.search(text)?.is_some())
    }

    /// Python's `re.match`.
    pub fn match_start<'t>(&self, text: &'t str) -> Result<Option<RegexMatch<'t>>> {
        Ok(self.search(text)?.filter(|found| found.span.start == 0))
    }

    fn find<'t>(&self, input: RegexInput<'t, str>) -> Result<Option<RegexMatch<'t>>> {
        let start = input.start();
        work::spend(5)?;

        let mut backtracks = self.backtracks;
        let mut level = 0;
        let captures = loop {
            let error = match self.compiled.borrow()[level].captures_input(input.clone()) {
                Ok(captures) => break captures,
                Err(error) => error,
            };
            let needs_more = matches!(
                error,
                fancy_regex::Error::RuntimeError(RuntimeError::BacktrackLimitExceeded)
            );
            if !needs_more || backtracks >= MAX_BACKTRACKS {
                bail!(
                    "the regular expression is past the limit of {MAX_BACKTRACKS} retries: {error}"
                );
            }

            backtracks *= 4;
            level += 1;
            work::spend(backtracks).map_err(|error| error.context("too many retries"))?;
            if level == self.compiled.borrow().len() {
                self.compile(backtracks)?;
            }
        };

        Ok(captures.map(|captures| RegexMatch {
            span: captures.get(0).map_or(start..start, |whole| whole.range()),
            groups: captures
                .iter()
                .map(|group| group.map(|group| group.as_str()))
                .collect(),
        }))
    }

    /// Python's `re.subn`. A `limit` of 0 is none.
    pub fn replace(&self, text: &str, template: &str, limit: usize) -> Result<(String, usize)> {
        // It does not build if the pattern can only match nothing.
        let not_empty = LazyCell::new(|| Self::translated(self.pattern.clone(), true).ok());
        let from = |start| RegexInput::new(text).from_pos(start);

        let mut out = String::new();
        let mut count = 0;
        let mut copied = 0;
        let mut next = self.find(from(0))?;
        while let Some(found) = next {
            out.push_str(&text[copied..found.span.start]);
            self.expand(template, &found, &mut out)?;
            within_text_limit(out.len())?;
            count += 1;
            copied = found.span.end;

            next = match text[copied..].chars().next() {
                _ if count == limit => None,
                _ if !found.span.is_empty() => self.find(from(copied))?,
                None => None,
                // After an empty match, Python looks for a longer one at the same place.
                Some(c) => match not_empty
                    .as_ref()
                    .map_or(Ok(None), |it| it.find(from(copied).anchored(true)))?
                {
                    None => self.find(from(copied + c.len_utf8()))?,
                    longer => longer,
                },
            };
        }
        Ok((out + &text[copied..], count))
    }

    /// Python's `Match.expand`: writes the template, with its escapes and groups filled in.
    fn expand(&self, template: &str, found: &RegexMatch<'_>, out: &mut String) -> Result<()> {
        let mut chars = template.chars();
        while let Some(c) = chars.next() {
            within_text_limit(out.len())?;
            if c != '\\' {
                out.push(c);
                continue;
            }

            let group: String = match chars.next().ok_or("the replacement ends in a backslash")? {
                'g' if chars.as_str().starts_with('<') => {
                    chars.by_ref().skip(1).take_while(|c| *c != '>').collect()
                }
                first @ '0'..='7' if let Some(meant) = octal(first, &mut chars) => {
                    out.push(meant);
                    continue;
                }
                first @ '1'..='9' => {
                    let more = chars.as_str().starts_with(|c: char| c.is_ascii_digit());
                    std::iter::once(first)
                        .chain(chars.by_ref().take(more.into()))
                        .collect()
                }
                other => {
                    match escaped(other) {
                        Some(meant) => out.push(meant),
                        None if other.is_ascii_alphabetic() => {
                            bail!("the replacement has a bad escape `\\{other}`")
                        }
                        None => out.extend(['\\', other]),
                    }
                    continue;
                }
            };

            out.push_str(self.group_text(&group, found)?);
        }
        Ok(())
    }

    /// By number or by name. A group that took no part in the match is empty.
    fn group_text<'t>(&self, group: &str, found: &RegexMatch<'t>) -> Result<&'t str> {
        let index = group.parse().ok().or_else(|| {
            self.compiled.borrow()[0]
                .capture_names()
                .position(|name| name == Some(group))
        });
        match index.and_then(|index| found.groups.get(index)) {
            Some(text) => Ok(text.unwrap_or_default()),
            None => bail!("the pattern has no group `{group}`"),
        }
    }
}

/// The character that a backslash and this letter stand for.
pub fn escaped(letter: char) -> Option<char> {
    Some(match letter {
        '\\' => '\\',
        'n' => '\n',
        't' => '\t',
        'r' => '\r',
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'v' => '\x0b',
        '0' => '\0',
        _ => return None,
    })
}

/// Python's `re.escape`.
pub fn escape(text: &str) -> String {
    const SPECIAL: &str = "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c";

    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if SPECIAL.contains(c) {
            out.push('\\');
        }
        out.push(c);
    }
    out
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
            ("|b", "-", "ab", "-a---"),
            ("^é*?", "-", "é", "--"),
            ("(?m:a$)|b$|(?x: c )# ", "", "a\nb\nc# b", "\nb\n"),
            (r"(?m)(?-m:a$)|[\1\b]", "", "a\n\x01\x08a", "a\n"),
            (r"a{,2}\Z", "", "aaa", "a"),
            (
                "(?x) a # [ C:\\path (?R)\n [#] \\# (?#\\p[)b",
                "!",
                "a##b",
                "!",
            ),
            (
                r"(?P<q>a)?(?(q)(?P=q)|(?i:B))(?<!c)(?>\x21)",
                "",
                "aa!b!",
                "",
            ),
            (r"(<)?a(?(1)>|;)", "", "<a>a;a>", "a>"),
        ] {
            let regex = Regex::new(pattern, RegexFlags::NONE).unwrap();
            let (replaced, _) = regex.replace(text, template, 0).unwrap();
            assert_eq!(replaced, expected);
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
            assert!(Regex::new(pattern, RegexFlags::NONE).is_err(), "{pattern}");
        }
    }
}
