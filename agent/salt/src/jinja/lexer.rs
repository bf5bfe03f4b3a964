//! Cuts a template into text and tokens, and applies whitespace control, as
//! [Jinja's lexer](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/lexer.py>) does.

use std::rc::Rc;

use crate::error::{Error, Result, SourceLocation};
use crate::python::{Value, regex};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// What stands outside the tags.
    Text(Rc<str>),
    Name(Rc<str>),
    Literal(Value),
    /// An operator, a bracket, or one of `{{`, `}}`, `{%`, `%}`.
    Symbol(&'static str),
    End,
}

/// Jinja's options of the same names.
#[derive(Clone, Copy, Default)]
pub struct Whitespace {
    /// Drops the newline after a block tag.
    pub trim_blocks: bool,
    /// Drops the indentation before a block tag.
    pub lstrip_blocks: bool,
}

/// The longer come first, so that `**` is not read as two `*`.
const SYMBOLS: [&str; 26] = [
    "**", "//", "==", "!=", "<=", ">=", "+", "-", "*", "/", "%", "~", "<", ">", "=", ".", ",", ":",
    "|", ";", "(", ")", "[", "]", "{", "}",
];

/// Each token with its line. The last is always [`Token::End`].
pub fn tokenize(
    source: &str,
    start: SourceLocation,
    whitespace: Whitespace,
) -> Result<Vec<(Token, usize)>> {
    let mut lexer = Lexer {
        rest: source,
        at: start,
        at_line_start: true,
        whitespace,
        tokens: Vec::new(),
    };

    while let Some(offset) = next_tag(lexer.rest) {
        lexer.text_before_tag(offset);
        lexer.tag()?;
    }

    lexer.text(lexer.rest.len(), lexer.rest.len());
    lexer.push(Token::End);
    Ok(lexer.tokens)
}

fn next_tag(text: &str) -> Option<usize> {
    text.match_indices('{')
        .map(|(at, _)| at)
        .find(|at| text[at + 1..].starts_with(['{', '%', '#']))
}

/// The length of `{% word %}` at the start of the text, up to its closing symbol.
fn bare_tag(text: &str, word: &str) -> Option<usize> {
    let inside = text.strip_prefix("{%")?;
    let rest = without_sign(inside)
        .trim_start()
        .strip_prefix(word)?
        .trim_start();
    without_sign(rest)
        .starts_with("%}")
        .then_some(text.len() - rest.len())
}

/// Passes the `-` or `+` that controls the whitespace beside a tag.
fn without_sign(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

fn unclosed(opened: &SourceLocation, closing: &str) -> Error {
    opened.error(format!("this tag is never closed; add `{closing}`"))
}

struct Lexer<'a> {
    rest: &'a str,
    at: SourceLocation,
    at_line_start: bool,
    whitespace: Whitespace,
    tokens: Vec<(Token, usize)>,
}

impl<'a> Lexer<'a> {
    fn push(&mut self, token: Token) {
        self.tokens.push((token, self.at.line));
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (passed, rest) = self.rest.split_at(bytes);
        self.at.line += passed.bytes().filter(|byte| *byte == b'\n').count();
        if !passed.is_empty() {
            self.at_line_start = passed.ends_with('\n');
        }
        self.rest = rest;
        passed
    }

    fn skip_whitespace(&mut self) {
        self.advance(self.rest.len() - self.rest.trim_start().len());
    }

    /// Passes `passed` bytes, of which the first `kept` are printed.
    fn text(&mut self, kept: usize, passed: usize) {
        if kept > 0 {
            self.push(Token::Text(self.rest[..kept].into()));
        }
        self.advance(passed);
    }

    fn text_before_tag(&mut self, offset: usize) {
        let (text, tag) = self.rest.split_at(offset);
        let unindented = text.trim_end_matches([' ', '\t']);
        let alone = unindented.ends_with('\n') || (unindented.is_empty() && self.at_line_start);

        let kept = match tag.as_bytes() {
            [_, _, b'-', ..] => text.trim_end(),
            [_, _, b'+', ..] | [_, b'{', ..] => text,
            _ if self.whitespace.lstrip_blocks && alone => unindented,
            _ => text,
        };
        self.text(kept.len(), offset);
    }

    fn tag(&mut self) -> Result<()> {
        let opened = self.at.clone();
        if let Some(length) = bare_tag(self.rest, "raw") {
            return self.raw_block(length, &opened);
        }

        let opening = self.advance(2);
        self.advance(usize::from(self.rest.starts_with(['-', '+'])));
        match opening {
            "{#" => self.comment(&opened),
            "{{" => self.code("{{", "}}", &opened),
            _ => self.code("{%", "%}", &opened),
        }
    }

    fn raw_block(&mut self, tag_length: usize, opened: &SourceLocation) -> Result<()> {
        self.advance(tag_length);
        self.close("%}", false);

        let end = self
            .rest
            .match_indices("{%")
            .find_map(|(at, _)| Some((at, bare_tag(&self.rest[at..], "endraw")?)));
        let (offset, length) = end.ok_or_else(|| unclosed(opened, "{% endraw %}"))?;

        self.text_before_tag(offset);
        self.advance(length);
        self.close("%}", true);
        Ok(())
    }

    fn comment(&mut self, opened: &SourceLocation) -> Result<()> {
        let end = self.rest.find("#}").ok_or_else(|| unclosed(opened, "#}"))?;
        self.advance(end - usize::from(self.rest[..end].ends_with(['-', '+'])));
        self.close("#}", true);
        Ok(())
    }

    /// The tokens of one tag. Inside brackets, `}}` is two braces and does not close it.
    fn code(
        &mut self,
        opening: &'static str,
        closing: &'static str,
        opened: &SourceLocation,
    ) -> Result<()> {
        self.push(Token::Symbol(opening));

        let mut open_brackets = 0;
        loop {
            self.skip_whitespace();
            let line = self.at.line;
            if open_brackets <= 0 && self.close(closing, closing == "%}") {
                self.tokens.push((Token::Symbol(closing), line));
                return Ok(());
            }
            if self.rest.is_empty() {
                return Err(unclosed(opened, closing));
            }

            let token = self.token()?;
            open_brackets += i32::from(matches!(token, Token::Symbol("(" | "[" | "{")));
            open_brackets -= i32::from(matches!(token, Token::Symbol(")" | "]" | "}")));
            self.tokens.push((token, line));
        }
    }

    /// Passes the closing symbol, if it is next, and the whitespace that it removes.
    fn close(&mut self, symbol: &str, is_block: bool) -> bool {
        let Some(rest) = without_sign(self.rest).strip_prefix(symbol) else {
            return false;
        };

        match self.advance(self.rest.len() - rest.len()).as_bytes()[0] {
            b'-' => self.skip_whitespace(),
            b'+' => {}
            _ if is_block && self.whitespace.trim_blocks && rest.starts_with('\n') => {
                self.advance(1);
            }
            _ => {}
        }
        true
    }

    fn token(&mut self) -> Result<Token> {
        let in_name = |c: char| c.is_alphanumeric() || c == '_';
        match self.rest.chars().next().unwrap_or_default() {
            quote @ ('\'' | '"') => self.string(quote),
            '0'..='9' => self.number(),
            c if in_name(c) => {
                let length = self.rest.find(|c| !in_name(c)).unwrap_or(self.rest.len());
                Ok(Token::Name(self.advance(length).into()))
            }
            c => {
                let symbol = SYMBOLS
                    .into_iter()
                    .find(|symbol| self.rest.starts_with(symbol));
                let symbol = symbol.ok_or_else(|| {
                    self.at
                        .error(format!("unexpected character `{c}` in a template tag"))
                })?;
                self.advance(symbol.len());
                Ok(Token::Symbol(symbol))
            }
        }
    }

    fn number(&mut self) -> Result<Token> {
        let text = self.rest;
        let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
            .into_iter()
            .find(|(prefix, _)| text.starts_with(prefix));
        let (start, radix) = radix.map_or((0, 10), |(_, radix)| (2, radix));
        let whole = digits_end(text, start, radix);

        // In `rows.0.1` each number is an index.
        let is_index = matches!(self.tokens.last(), Some((Token::Symbol("."), _)));
        let end = if is_index {
            whole
        } else {
            let fraction = part_end(text, whole, &["."]);
            part_end(text, fraction, &["e", "E", "e-", "e+", "E-", "E+"])
        };

        let digits = self.advance(end)[start..].replace('_', "");
        let value = if end == whole {
            i64::from_str_radix(&digits, radix).ok().map(Value::Int)
        } else {
            digits.parse().ok().map(Value::Float)
        };
        value
            .map(Token::Literal)
            .ok_or_else(|| self.at.error("this number does not fit in 64 bits"))
    }

    fn string(&mut self, quote: char) -> Result<Token> {
        let mut chars = self.rest[1..].chars();
        let mut text = String::new();
        loop {
            let Some(next) = chars.next() else {
                return Err(self
                    .at
                    .error(format!("this text is never closed; add {quote}")));
            };
            match next {
                c if c == quote => break,
                '\\' => unescape(&mut chars, &mut text)
                    .ok_or_else(|| self.at.error("this text has a broken escape"))?,
                c => text.push(c),
            }
        }

        self.advance(self.rest.len() - chars.as_str().len());
        Ok(Token::Literal(text.into()))
    }
}

/// Where the run of digits that begins at `from` ends.
fn digits_end(text: &str, from: usize, radix: u32) -> usize {
    from + text[from..]
        .chars()
        .take_while(|c| c.is_digit(radix) || *c == '_')
        .count()
}

/// Where a fraction or an exponent ends: one of `leads`, then digits. `from` if there is none.
fn part_end(text: &str, from: usize, leads: &[&str]) -> usize {
    for lead in leads {
        if let Some(rest) = text[from..].strip_prefix(*lead)
            && rest.starts_with(|c: char| c.is_ascii_digit())
        {
            return digits_end(text, from + lead.len(), 10);
        }
    }
    from
}

/// Takes what follows a backslash, as a Python literal does. `None` if it is broken.
fn unescape(chars: &mut std::str::Chars<'_>, text: &mut String) -> Option<()> {
    let ahead = chars.as_str();
    let (digits, radix) = match chars.next()? {
        'x' => (ahead.get(1..3)?, 16),
        'u' => (ahead.get(1..5)?, 16),
        'U' => (ahead.get(1..9)?, 16),
        '0'..='7' => (
            &ahead[..ahead.chars().take(3).take_while(|c| c.is_digit(8)).count()],
            8,
        ),
        '\n' => return Some(()),
        c @ ('\'' | '"') => {
            text.push(c);
            return Some(());
        }
        c => {
            match regex::escaped(c) {
                Some(meant) => text.push(meant),
                None => text.extend(['\\', c]),
            }
            return Some(());
        }
    };

    text.push(char::from_u32(u32::from_str_radix(digits, radix).ok()?)?);
    *chars = ahead[digits.len() + usize::from(radix == 16)..].chars();
    Some(())
}
