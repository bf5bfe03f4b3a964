//! Environment files, as `EnvironmentFile=` reads them: not a shell, so no `export`, no expansion,
//! and a `#` after a value is part of it.

use std::ops::Range;

use super::words;
use crate::text::line_at;

pub(super) struct Variable {
    pub name: String,
    pub value: String,
    pub line: usize,
    /// Where the value is in the file, quotes included.
    written: Range<usize>,
}

pub(super) fn parse(text: &str) -> Vec<Variable> {
    let mut variables = Vec::new();
    let (mut at, mut line) = (0, 1);
    while let Some(first) = text[at..].split_inclusive(['\n', '\r']).next() {
        let mut end = at + first.len();
        if let Some((name, _)) = first
            .split_once('=')
            .filter(|_| !first.trim_start().starts_with(['#', ';']))
        {
            let start = at + name.len() + 1;
            let (value, length) = read_value(&text[start..]);
            end = start + length;
            variables.push(Variable {
                name: name.trim().to_owned(),
                value,
                line,
                written: start..end,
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
    // Quotes count only before the first bare character, and bare spaces at the end are dropped.
    let (mut quote, mut bare, mut kept) = (None, false, 0);
    let mut chars = text.char_indices();
    let mut length = text.len();
    while let Some((at, c)) = chars.next() {
        match (c, quote) {
            (c, Some(open)) if c == open => quote = None,
            ('\\', None | Some('"')) => {
                bare |= quote.is_none();
                match chars.next() {
                    Some((_, '\n')) | None => {}
                    Some((_, '\r')) if quote.is_none() => {}
                    Some((_, next)) if quote.is_none() || "\"\\`$".contains(next) => {
                        value.push(next)
                    }
                    Some((_, next)) => value.extend(['\\', next]),
                }
            }
            ('\n' | '\r', None) => {
                length = at;
                break;
            }
            ('"' | '\'', None) if !bare => quote = Some(c),
            (' ' | '\t', None) => {
                value.extend(bare.then_some(c));
                continue;
            }
            (c, _) => {
                bare |= quote.is_none();
                value.push(c);
            }
        }
        kept = value.len();
    }
    value.truncate(kept);
    (value, length)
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
            Some(false) => drop(words.next_if(|value| !value.starts_with('-'))),
            Some(true) => {}
            _ if word.contains([' ', '\t', '\n', '"', '\'', '\\']) => {
                kept.push(format!(
                    "'{}'",
                    word.replace('\\', "\\\\").replace('\'', "\\'")
                ));
            }
            _ => kept.push(word),
        }
    }
    let value = ["\\", "\"", "`", "$"]
        .iter()
        .fold(kept.join(" "), |value, c| {
            value.replace(c, &format!("\\{c}"))
        });
    format!(
        "{}\"{value}\"{}",
        &text[..found.written.start],
        &text[found.written.end..]
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Vec<(String, String, usize)> {
        parse(text)
            .into_iter()
            .map(|found| (found.name, found.value, found.line))
            .collect()
    }

    #[test]
    fn values_are_read_as_systemd_reads_them() {
        let text =
            "# a=b\r\nA = \"x \\\"y\\\"\"\r\nB='1\n2'\nC=p \\\nq # kept  \nD=--x=\"a b\"\nE=";
        let expected = [
            ("A", "x \"y\"", 2),
            ("B", "1\n2", 3),
            ("C", "p q # kept", 5),
            ("D", "--x=\"a b\"", 7),
            ("E", "", 8),
        ];
        assert_eq!(
            read(text),
            expected.map(|(name, value, line)| (name.to_owned(), value.to_owned(), line))
        );
    }

    #[test]
    fn one_flag_is_dropped_and_the_rest_stays() {
        let text = "# ours\nARGS=--network-plugin cni --network-plugin-mtu=1 --node-ip=192.0.2.10\nOTHER='x'\n";
        let expected = "# ours\nARGS=\"--network-plugin-mtu=1 --node-ip=192.0.2.10\"\nOTHER='x'\n";
        assert_eq!(
            without_flag(text, "ARGS", |word| (word == "--network-plugin")
                .then_some(false)),
            expected
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn dropping_an_absent_flag_keeps_every_word(text in "A=[ab \"'\\\\\n\r#é$]{0,20}") {
            let words = |text: &str| words::split(&parse(text)[0].value).into_iter().filter(|word| !word.is_empty() && !word.contains('\r')).collect::<Vec<_>>();
            prop_assume!(!parse(&text)[0].value.contains('\r'));
            prop_assert_eq!(words(&without_flag(&text, "A", |_| None)), words(&text));
        }
    }
}
