//! Cuts a template into text and tokens, and applies whitespace control.

use std::rc::Rc;

use crate::error::{Result, SourceLocation};
use crate::python::{Value, regex};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Text(Rc<str>),
    Name(Rc<str>),
    Literal(Value),
    /// An operator, a bracket, or one of `{{`, `}}`, `{%`, `%}`.
    Mark(&'static str),
    End,
}

#[derive(Clone, Copy, Default)]
pub struct Whitespace {
    pub trim_blocks: bool,
    pub lstrip_blocks: bool,
}

const MARKS: [&str; 26] = [
    "**", "//", "==", "!=", "<=", ">=", "+", "-", "*", "/", "%", "~", "<", ">", "=", ".", ",", ":",
    "|", ";", "(", ")", "[", "]", "{", "}",
];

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

/// The length of `{% word %}` at the start of the text, up to its closing mark.
fn bare_tag(text: &str, word: &str) -> Option<usize> {
    let inside = text.strip_prefix("{%")?;
    let rest = inside
        .strip_prefix(['-', '+'])
        .unwrap_or(inside)
        .trim_start()
        .strip_prefix(word)?
        .trim_start();
    rest.strip_prefix(['-', '+'])
        .unwrap_or(rest)
        .starts_with("%}")
        .then_some(text.len() - rest.len())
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
        self.at_line_start = if passed.is_empty() {
            self.at_line_start
        } else {
            passed.ends_with('\n')
        };
        self.rest = rest;
        passed
    }

    fn skip_whitespace(&mut self) {
        self.advance(self.rest.len() - self.rest.trim_start().len());
    }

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
        let unclosed = |what: &str| opened.error(format!("this tag is never closed; add `{what}`"));
        if let Some(length) = bare_tag(self.rest, "raw") {
            self.advance(length);
            self.close("%}", false);
            let ends = self.rest.match_indices("{%");
            let mut ends =
                ends.filter_map(|(at, _)| Some((at, bare_tag(&self.rest[at..], "endraw")?)));
            let (offset, length) = ends.next().ok_or_else(|| unclosed("{% endraw %}"))?;
            self.text_before_tag(offset);
            self.advance(length);
            self.close("%}", true);
            return Ok(());
        }
        let opening = self.advance(2);
        self.advance(usize::from(self.rest.starts_with(['-', '+'])));
        if opening == "{#" {
            let end = self.rest.find("#}").ok_or_else(|| unclosed("#}"))?;
            self.advance(end - usize::from(self.rest[..end].ends_with(['-', '+'])));
            self.close("#}", true);
            return Ok(());
        }
        let (opening, closing) = if opening == "{{" {
            ("{{", "}}")
        } else {
            ("{%", "%}")
        };
        self.push(Token::Mark(opening));
        let mut open_brackets = 0;
        loop {
            self.skip_whitespace();
            let line = self.at.line;
            if open_brackets <= 0 && self.close(closing, closing == "%}") {
                self.tokens.push((Token::Mark(closing), line));
                return Ok(());
            }
            if self.rest.is_empty() {
                return Err(unclosed(closing));
            }
            let token = self.token()?;
            open_brackets += i32::from(matches!(token, Token::Mark("(" | "[" | "{")));
            open_brackets -= i32::from(matches!(token, Token::Mark(")" | "]" | "}")));
            self.tokens.push((token, line));
        }
    }

    /// Passes the closing mark, if it is next, and the whitespace that it removes.
    fn close(&mut self, mark: &str, is_block: bool) -> bool {
        let Some(rest) = self
            .rest
            .strip_prefix(['-', '+'])
            .unwrap_or(self.rest)
            .strip_prefix(mark)
        else {
            return false;
        };
        match self.advance(self.rest.len() - rest.len()).as_bytes()[0] {
            b'-' => self.skip_whitespace(),
            b'+' => {}
            _ => drop(self.advance(usize::from(
                is_block && self.whitespace.trim_blocks && rest.starts_with('\n'),
            ))),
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
                let mark = MARKS.into_iter().find(|mark| self.rest.starts_with(mark));
                let mark = mark.ok_or_else(|| {
                    self.at
                        .error(format!("unexpected character `{c}` in a template tag"))
                })?;
                self.advance(mark.len());
                Ok(Token::Mark(mark))
            }
        }
    }

    fn number(&mut self) -> Result<Token> {
        let text = self.rest;
        let run = |from: usize, radix| {
            from + text[from..]
                .chars()
                .take_while(|c| c.is_digit(radix) || *c == '_')
                .count()
        };
        let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
            .into_iter()
            .find(|(prefix, _)| text.starts_with(prefix));
        let (start, radix) = radix.map_or((0, 10), |(_, radix)| (2, radix));
        let whole = run(start, radix);
        let continued = |from: usize, leads: &[&str]| {
            let digit_after = |lead: &&&str| {
                text[from..]
                    .strip_prefix(**lead)
                    .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
            };
            leads
                .iter()
                .find(digit_after)
                .map_or(from, |lead| run(from + lead.len(), 10))
        };
        // In `rows.0.1` each number is an index.
        let is_index = matches!(self.tokens.last(), Some((Token::Mark("."), _)));
        let end = if is_index {
            whole
        } else {
            continued(
                continued(whole, &["."]),
                &["e", "E", "e-", "e+", "E-", "E+"],
            )
        };
        let digits = self.advance(end)[start..].replace('_', "");
        let value = match end == whole {
            true => i64::from_str_radix(&digits, radix).ok().map(Value::Int),
            false => digits.parse().ok().map(Value::Float),
        };
        value
            .map(Token::Literal)
            .ok_or_else(|| self.at.error("this number does not fit in 64 bits"))
    }

    fn string(&mut self, quote: char) -> Result<Token> {
        let mut chars = self.rest[1..].chars();
        let mut text = String::new();
        loop {
            match chars.next().ok_or_else(|| {
                self.at
                    .error(format!("this text is never closed; add {quote}"))
            })? {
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
            text.extend(regex::escaped(c).map_or(vec!['\\', c], |meant| vec![meant]));
            return Some(());
        }
    };
    text.push(char::from_u32(u32::from_str_radix(digits, radix).ok()?)?);
    *chars = ahead[digits.len() + usize::from(radix == 16)..].chars();
    Some(())
}
