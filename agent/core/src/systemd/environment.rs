//! Environment files, as `EnvironmentFile=` reads them: not a shell, so no `export`, no expansion,
//! and a `#` after a value is part of it.
//!
//! See
//! <https://www.freedesktop.org/software/systemd/man/latest/systemd.exec.html#EnvironmentFile=>.

use std::ops::Range;

use super::words;
use crate::text::line_at;

/// Inside double quotes, a backslash escapes only these.
const SPECIAL_IN_DOUBLE_QUOTES: [char; 4] = ['"', '\\', '`', '$'];

/// One assignment in an environment file.
pub(super) struct Variable {
    pub name: String,
    pub value: String,
    pub line: usize,
    /// Where the value is in the file, quotes included.
    span: Range<usize>,
}

/// Every assignment, in the file's order. Any other line is skipped.
pub(super) fn parse(text: &str) -> Vec<Variable> {
    let mut variables = Vec::new();
    let mut at = 0;
    let mut line = 1;

    while let Some(first_line) = text[at..].split_inclusive(['\n', '\r']).next() {
        let mut end = at + first_line.len();

        let is_comment = first_line.trim_start().starts_with(['#', ';']);
        if !is_comment && let Some((name, _)) = first_line.split_once('=') {
            let start = at + name.len() + 1;
            let (value, length) = read_value(&text[start..]);
            end = start + length;
            variables.push(Variable {
                name: name.trim().to_owned(),
                value,
                line,
                span: start..end,
            });
        }

        line += line_at(&text[at..], end - at) - 1;
        at = end;
    }
    variables
}

/// The value at the start of the text, and how many bytes it takes there.
fn read_value(text: &str) -> (String, usize) {
    let mut value = String::new();
    let mut length = text.len();
    let mut quote = None;
    // Quotes count only before the first character that stands outside them.
    let mut is_unquoted = false;
    // The value's length without unquoted spaces at its end, which are dropped.
    let mut significant = 0;

    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match (c, quote) {
            (c, Some(open)) if c == open => quote = None,
            ('\\', None | Some('"')) => {
                is_unquoted |= quote.is_none();
                if let Some((_, escaped)) = chars.next() {
                    push_escaped(&mut value, escaped, quote.is_some());
                }
            }
            ('\n' | '\r', None) => {
                length = at;
                break;
            }
            ('"' | '\'', None) if !is_unquoted => quote = Some(c),
            (' ' | '\t', None) => {
                if is_unquoted {
                    value.push(c);
                }
                continue;
            }
            (c, _) => {
                is_unquoted |= quote.is_none();
                value.push(c);
            }
        }
        significant = value.len();
    }

    value.truncate(significant);
    (value, length)
}

/// Adds what a backslash and the character after it stand for.
fn push_escaped(value: &mut String, escaped: char, is_quoted: bool) {
    match escaped {
        // The value goes on in the next line.
        '\n' => {}
        '\r' if !is_quoted => {}
        _ if !is_quoted || SPECIAL_IN_DOUBLE_QUOTES.contains(&escaped) => value.push(escaped),
        _ => value.extend(['\\', escaped]),
    }
}

/// The file with a flag taken out of one variable, and all else as it was.
/// For a word that is the flag, `is_flag` says whether the word holds its value too.
pub(crate) fn without_flag(
    text: &str,
    variable: &str,
    is_flag: impl Fn(&str) -> Option<bool>,
) -> String {
    let Some(found) = parse(text)
        .into_iter()
        .rfind(|found| found.name == variable)
    else {
        return text.to_owned();
    };

    let mut kept = Vec::new();
    let mut words = words::split(&found.value).into_iter().peekable();
    while let Some(word) = words.next() {
        match is_flag(&word) {
            None => kept.push(quote_word(word)),
            Some(true) => {}
            Some(false) => {
                words.next_if(|value| !value.starts_with('-'));
            }
        }
    }

    let before = &text[..found.span.start];
    let after = &text[found.span.end..];
    format!("{before}\"{}\"{after}", escape_value(&kept.join(" ")))
}

/// How the comment starts that lists what plimsoll has added to a variable.
fn mark(variable: &str) -> String {
    format!("# plimsoll keeps these in {variable}:")
}

/// The words that [`with_added_words`] put into this text.
pub(crate) fn added_words<'a>(text: &'a str, variable: &str) -> Vec<&'a str> {
    let listed = text.split_once(&mark(variable));
    let line = listed.and_then(|(_, rest)| rest.lines().next());
    line.into_iter().flat_map(str::split_whitespace).collect()
}

/// The file with words at the end of one variable, and a comment above it that lists them. None may
/// hold a space, a quote or a backslash.
pub(crate) fn with_added_words(text: &str, variable: &str, words: &[&str]) -> String {
    let Some(span) = span_of(text, variable).filter(|_| !words.is_empty()) else {
        return text.to_owned();
    };

    let written = text[span.clone()].trim_end();
    let quotes = ['"', '\''];
    let is_quoted = written.trim_start().starts_with(quotes) && written.ends_with(quotes);
    let end = span.start + written.len() - usize::from(is_quoted);
    let line_break = text[..span.start].rfind(['\n', '\r']);
    let start = line_break.map_or(0, |at| at + 1);

    let (before, line, after) = (&text[..start], &text[start..end], &text[end..]);
    let (mark, added) = (mark(variable), words.join(" "));
    format!("{before}{mark} {added}\n{line} {added}{after}")
}

/// Undoes [`with_added_words`], and keeps what others have changed since. `None` if it was not done.
pub(crate) fn without_added_words(text: &str, variable: &str) -> Option<String> {
    let (before, rest) = text.split_once(&mark(variable))?;
    let after = rest.split_once('\n').map_or("", |(_, after)| after);
    let mut original = format!("{before}{after}");

    for word in added_words(text, variable) {
        let span = span_of(&original, variable)?;
        let written = &original[span.clone()];

        let spaced = format!(" {word}");
        let is_whole = |at: &usize| {
            let next = written[at + spaced.len()..].chars().next();
            next.is_none_or(|c| c.is_whitespace() || matches!(c, '"' | '\''))
        };
        let places = written.match_indices(&spaced).map(|(at, _)| at);
        if let Some(at) = places.filter(is_whole).last() {
            let start = span.start + at;
            original.replace_range(start..start + spaced.len(), "");
        }
    }
    Some(original)
}

/// Of the assignment that counts.
fn span_of(text: &str, variable: &str) -> Option<Range<usize>> {
    let found = parse(text).into_iter().rfind(|it| it.name == variable)?;
    Some(found.span)
}

/// So that it stays one word when `ExecStart=` splits the variable.
fn quote_word(word: String) -> String {
    if !word.contains([' ', '\t', '\n', '"', '\'', '\\']) {
        return word;
    }
    format!("'{}'", word.replace('\\', "\\\\").replace('\'', "\\'"))
}

/// So that it reads back from between double quotes.
fn escape_value(value: &str) -> String {
    let mut escaped = String::new();
    for c in value.chars() {
        if SPECIAL_IN_DOUBLE_QUOTES.contains(&c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The words of the first variable, but for those that no edit can keep.
    fn first_words(text: &str) -> Vec<String> {
        let mut words = words::split(&parse(text)[0].value);
        words.retain(|word| !word.is_empty() && !word.contains('\r'));
        words
    }

    #[test]
    fn values_are_read_as_systemd_reads_them() {
        let text =
            "# a=b\r\nA = \"x \\\"y\\\"\"\r\nB='1\n2'\nC=p \\\nq # kept  \nD=--x=\"a b\"\nE=";

        let variables = parse(text);

        let read: Vec<_> = variables
            .iter()
            .map(|found| (found.name.as_str(), found.value.as_str(), found.line))
            .collect();
        let expected = [
            ("A", "x \"y\"", 2),
            ("B", "1\n2", 3),
            ("C", "p q # kept", 5),
            ("D", "--x=\"a b\"", 7),
            ("E", "", 8),
        ];
        assert_eq!(read, expected);
    }

    #[test]
    fn one_flag_is_dropped_and_the_rest_stays() {
        let text = "# ours\nARGS=--network-plugin cni --network-plugin-mtu=1 --node-ip=192.0.2.10\nOTHER='x'\n";

        let edited = without_flag(text, "ARGS", |word| {
            (word == "--network-plugin").then_some(false)
        });

        let expected = "# ours\nARGS=\"--network-plugin-mtu=1 --node-ip=192.0.2.10\"\nOTHER='x'\n";
        assert_eq!(edited, expected);
    }

    #[test]
    fn added_words_come_last_and_go_without_a_trace() {
        for text in [
            "A=\"--v=2 --a=1\"\nB=x\n",
            "A=--old\r\n# note\r\nA='--v=2'  \r\n",
            "A=--v=2 \\\n  --a=10",
            "A=\"\"\n",
            "A=\n",
        ] {
            let value = |text: &str| {
                let found = parse(text).into_iter().rfind(|it| it.name == "A");
                words::split(&found.unwrap().value)
            };
            let added = ["--a=1", "--b=x<1"];

            let edited = with_added_words(text, "A", &added);

            let expected = [value(text), added.map(String::from).to_vec()].concat();
            assert_eq!(value(&edited), expected, "{edited}");
            assert_eq!(without_added_words(&edited, "A").unwrap(), text);
        }
    }

    #[test]
    fn what_someone_else_adds_after_them_stays() {
        let edited = with_added_words("A=\"--v=2\"\n", "A", &["--a=1"]);
        let by_hand = edited.replace("--a=1\"", "--a=1 --a=10\"");

        let original = without_added_words(&by_hand, "A").unwrap();

        assert_eq!(original, "A=\"--v=2 --a=10\"\n");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn dropping_an_absent_flag_keeps_every_word(text in "A=[ab \"'\\\\\n\r#é$]{0,20}") {
            prop_assume!(!parse(&text)[0].value.contains('\r'));

            let edited = without_flag(&text, "A", |_| None);

            prop_assert_eq!(first_words(&edited), first_words(&text));
        }
    }
}
