//! From tokens to a [`Template`], by the grammar of [Jinja's
//! parser](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/parser.py>).
//!
//! It descends by recursion, and refuses a template that would nest deeply enough to overflow the
//! stack, whether in parsing it, rendering it or freeing it.

mod expression;
mod statement;

use std::rc::Rc;

use super::lexer::{self, Token, Whitespace};
use super::syntax::{Name, Template};
use crate::error::{Error, Result, SourceLocation};
use crate::python::{Value, json};

const MAX_NESTING: usize = 200;

/// `file` is for messages only. Every kind of line ending is read as `\n`.
pub fn parse(file: Rc<str>, source: &str) -> Result<Template> {
    let unified = source
        .contains('\r')
        .then(|| source.replace("\r\n", "\n").replace('\r', "\n"));

    let mut start = SourceLocation {
        file: file.clone(),
        line: 1,
    };
    let (whitespace, source) = header(unified.as_deref().unwrap_or(source), &mut start)?;
    let tokens = lexer::tokenize(
        source.strip_suffix('\n').unwrap_or(source),
        start,
        whitespace,
    )?;

    let template = Template {
        file,
        body: Vec::new(),
        ends_in_newline: source.ends_with('\n'),
        functions: Vec::new(),
        filters: Vec::new(),
        imports: Vec::new(),
    };
    let mut parser = Parser {
        tokens,
        next: 0,
        depth: 0,
        in_loop: false,
        template,
    };
    parser.template.body = parser.body(&[])?.0;
    Ok(parser.template)
}

/// Reads a first line such as `#jinja2: {"trim_blocks": true}`, as
/// [Salt](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/templates.py>) does.
fn header<'a>(source: &'a str, start: &mut SourceLocation) -> Result<(Whitespace, &'a str)> {
    let mut whitespace = Whitespace::default();
    let (first, rest) = source.split_once('\n').unwrap_or((source, ""));
    let Some(Ok(Value::Dict(options))) = first.strip_prefix("#jinja2:").map(json::load) else {
        return Ok((whitespace, source));
    };

    for (option, value) in options.entries() {
        match option.to_string().to_lowercase().as_str() {
            "trim_blocks" => whitespace.trim_blocks = value.is_true(),
            "lstrip_blocks" => whitespace.lstrip_blocks = value.is_true(),
            _ => {
                return Err(Error::unsupported(format!(
                    "the Jinja option `{option}` is not supported"
                ))
                .at(start));
            }
        }
    }

    start.line += 1;
    Ok((whitespace, rest))
}

struct Parser {
    /// Each with its line.
    tokens: Vec<(Token, usize)>,
    /// The index of the first token that has not been taken.
    next: usize,
    /// How deep the tree is here; see [`Parser::deepen`].
    depth: usize,
    /// Whether `break` would have a loop to leave.
    in_loop: bool,
    template: Template,
}

impl Parser {
    fn peek(&self, by: usize) -> &Token {
        self.tokens
            .get(self.next + by)
            .map_or(&Token::End, |(token, _)| token)
    }

    fn line(&self) -> usize {
        self.tokens
            .get(self.next)
            .or(self.tokens.last())
            .map_or(1, |(_, line)| *line)
    }

    /// Whether the next token is this symbol or keyword.
    fn next_is(&self, word: &str) -> bool {
        match self.peek(0) {
            Token::Symbol(symbol) => *symbol == word,
            Token::Name(name) => **name == *word,
            _ => false,
        }
    }

    /// Takes the next token if it is this symbol or keyword.
    fn eat(&mut self, word: &str) -> bool {
        let seen = self.next_is(word);
        self.next += usize::from(seen);
        seen
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        if self.eat(word) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{word}`")))
        }
    }

    fn name(&mut self) -> Result<Name> {
        let Token::Name(name) = self.peek(0).clone() else {
            return Err(self.unexpected("a name"));
        };
        self.next += 1;
        Ok(name)
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let found = match self.peek(0) {
            Token::Symbol(symbol) => format!("`{symbol}`"),
            Token::Name(name) => format!("`{name}`"),
            Token::Literal(value) => value.kind().to_owned(),
            Token::Text(_) | Token::End => "the end of the template".to_owned(),
        };
        self.error(format!("expected {wanted}, found {found}"))
    }

    fn error(&self, message: String) -> Error {
        SourceLocation {
            file: self.template.file.clone(),
            line: self.line(),
        }
        .error(message)
    }

    /// Counts one more level of the tree that is being built.
    fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(self.error(format!(
                "nested or chained past the limit of {MAX_NESTING} levels"
            )));
        }
        Ok(())
    }
}
