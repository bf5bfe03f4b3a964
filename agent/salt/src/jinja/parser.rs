//! Jinja's statements, and Salt's `import_yaml` and `load_yaml` families.

use std::rc::Rc;

use super::lexer::{self, Token, Whitespace};
use super::syntax::{Action, Argument, Body, Expr, For, Macro, Name, Statement, Target, Template};
use crate::error::{Error, Result, SourceLocation};
use crate::python::{Value, json};

const MAX_NESTING: usize = 200;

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
    let (functions, filters, imports) = Default::default();
    let ends_in_newline = source.ends_with('\n');
    let template = Template {
        file,
        body: Vec::new(),
        ends_in_newline,
        functions,
        filters,
        imports,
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

/// Reads a first line such as `#jinja2: {"trim_blocks": true}`.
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

pub(super) struct Parser {
    tokens: Vec<(Token, usize)>,
    pub next: usize,
    pub depth: usize,
    /// Whether `break` would have a loop to leave.
    in_loop: bool,
    pub template: Template,
}

impl Parser {
    pub fn ahead(&self, by: usize) -> &Token {
        self.tokens
            .get(self.next + by)
            .map_or(&Token::End, |(token, _)| token)
    }

    pub fn line(&self) -> usize {
        self.tokens
            .get(self.next)
            .or(self.tokens.last())
            .map_or(1, |(_, line)| *line)
    }

    /// Whether the next token is this mark or keyword.
    pub fn sees(&self, word: &str) -> bool {
        match self.ahead(0) {
            Token::Mark(mark) => *mark == word,
            Token::Name(name) => **name == *word,
            _ => false,
        }
    }

    pub fn eat(&mut self, word: &str) -> bool {
        let seen = self.sees(word);
        self.next += usize::from(seen);
        seen
    }

    pub fn expect(&mut self, word: &str) -> Result<()> {
        if self.eat(word) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{word}`")))
        }
    }

    pub fn name(&mut self) -> Result<Name> {
        let Token::Name(name) = self.ahead(0).clone() else {
            return Err(self.unexpected("a name"));
        };
        self.next += 1;
        Ok(name)
    }

    pub fn unexpected(&self, wanted: &str) -> Error {
        let found = match self.ahead(0) {
            Token::Mark(mark) => format!("`{mark}`"),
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
    pub fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(self.error(format!(
                "nested or chained past the limit of {MAX_NESTING} levels"
            )));
        }
        Ok(())
    }

    /// Statements up to one of the tags in `ends`, and the name of that tag.
    fn body(&mut self, ends: &[&'static str]) -> Result<(Body, &'static str)> {
        let (depth, opened) = (self.depth, self.line());
        let mut body = Vec::new();
        loop {
            self.depth = depth;
            self.deepen()?;
            let (line, token) = (self.line(), self.ahead(0).clone());
            self.next += 1;
            let action = match token {
                Token::Text(text) => Action::Text(text),
                Token::Mark("{{") => Action::Print(
                    self.tuple(true)
                        .and_then(|value| self.expect("}}").map(|()| value))?,
                ),
                Token::Mark("{%") => match ends.iter().find(|end| self.eat(end)) {
                    Some(end) => return Ok((body, end)),
                    None => self
                        .tag()
                        .and_then(|action| self.expect("%}").map(|()| action))?,
                },
                _ => {
                    let Some(end) = ends.last() else {
                        return Ok((body, ""));
                    };
                    let origin = SourceLocation {
                        file: self.template.file.clone(),
                        line: opened,
                    };
                    return Err(
                        origin.error(format!("this block is never closed; add `{{% {end} %}}`"))
                    );
                }
            };
            body.push(Statement { line, action });
        }
    }

    fn block(&mut self, ends: &[&'static str]) -> Result<(Body, &'static str)> {
        let depth = self.depth;
        self.eat(":");
        self.expect("%}")?;
        let block = self.body(ends);
        self.depth = depth;
        block
    }

    /// A block that `break` cannot pass through: a loop's own body, or one whose output becomes a value.
    fn enclosed_block(
        &mut self,
        ends: &[&'static str],
        is_loop: bool,
    ) -> Result<(Body, &'static str)> {
        let outside = std::mem::replace(&mut self.in_loop, is_loop);
        let block = self.block(ends);
        self.in_loop = outside;
        block
    }

    fn tag(&mut self) -> Result<Action> {
        let tag = self.name()?;
        Ok(match &*tag {
            "if" => self.conditional()?,
            "for" => self.for_loop()?,
            "set" => self.assignment()?,
            "do" => Action::Do(self.tuple(true)?),
            "print" => Action::Print(self.tuple(true)?),
            "break" | "continue" if !self.in_loop => {
                return Err(self.error(format!(
                    "`{tag}` must be in a `for`, with no macro, `set` or `filter` between"
                )));
            }
            "break" => Action::Break,
            "continue" => Action::Continue,
            "with" => self.with()?,
            "profile" => {
                self.expect("as").and_then(|()| self.expression())?;
                Action::If(Vec::new(), self.block(&["endprofile"])?.0)
            }
            "autoescape" if self.eat("false") || self.eat("False") => {
                Action::With(Vec::new(), self.block(&["endautoescape"])?.0)
            }
            "filter" => Action::Print(self.filtered_block("endfilter", true)?),
            "macro" => {
                let name = self.name()?;
                Action::Set(Target::Name(name.clone()), self.macro_definition(name)?)
            }
            "call" => self.call_block()?,
            "include" => {
                let name = self.template_name()?;
                let optional = self.eat("ignore") && self.eat("missing");
                Action::Include {
                    name,
                    optional,
                    with_context: self.context().unwrap_or(true),
                }
            }
            "import" | "import_yaml" | "import_json" | "import_text" => self.import(&tag)?,
            "from" => self.import_names()?,
            "load_yaml" | "load_json" | "load_text" => {
                self.expect("as")?;
                let target = self.target()?;
                let text = Expr::Capture(self.enclosed_block(&["endload"], false)?.0);
                Action::Set(target, Expr::Filter(text.into(), tag, Vec::new()))
            }
            "extends" => Action::Extends(self.template_name()?),
            "block" => {
                let name = self.name()?;
                self.eat("scoped");
                let block = self.macro_body(name.clone(), Vec::new(), "endblock")?;
                self.eat(&name);
                Action::Block(block)
            }
            _ => {
                return Err(self.error(format!("the tag `{tag}` is unknown, or out of place here")));
            }
        })
    }

    fn conditional(&mut self) -> Result<Action> {
        let mut branches = Vec::new();
        loop {
            let condition = self.tuple(false)?;
            let (body, end) = self.block(&["elif", "else", "endif"])?;
            branches.push((condition, body));
            match end {
                "elif" => {}
                "else" => return Ok(Action::If(branches, self.block(&["endif"])?.0)),
                _ => return Ok(Action::If(branches, Vec::new())),
            }
        }
    }

    fn for_loop(&mut self) -> Result<Action> {
        let target = self.target()?;
        self.expect("in")?;
        let items = self.tuple(false)?;
        let condition = self.eat("if").then(|| self.expression()).transpose()?;
        self.eat("recursive");
        let (body, end) = self.enclosed_block(&["else", "endfor"], true)?;
        let otherwise = if end == "else" {
            self.block(&["endfor"])?.0
        } else {
            Vec::new()
        };
        Ok(Action::For(Rc::new(For {
            target,
            items,
            condition,
            body,
            otherwise,
        })))
    }

    fn assignment(&mut self) -> Result<Action> {
        let target = self.target()?;
        let value = if self.eat("=") {
            self.tuple(true)?
        } else {
            self.filtered_block("endset", false)?
        };
        Ok(Action::Set(target, value))
    }

    /// The filters come first in the source, but apply to the body after them.
    fn filtered_block(&mut self, end: &'static str, mut more: bool) -> Result<Expr> {
        let mut filters = Vec::new();
        while std::mem::take(&mut more) || self.eat("|") {
            self.deepen()?;
            filters.push(self.filter()?);
        }
        let text = Expr::Capture(self.enclosed_block(&[end], false)?.0);
        Ok(filters.into_iter().fold(text, |value, (name, arguments)| {
            Expr::Filter(value.into(), name, arguments)
        }))
    }

    fn with(&mut self) -> Result<Action> {
        let mut bindings = Vec::new();
        while !self.sees("%}") {
            let target = self.target()?;
            self.expect("=")?;
            bindings.push((target, self.expression()?));
            self.eat(",");
        }
        Ok(Action::With(bindings, self.block(&["endwith"])?.0))
    }

    fn target(&mut self) -> Result<Target> {
        let first = self.single_target()?;
        if !self.sees(",") {
            return Ok(first);
        }
        let mut targets = vec![first];
        while self.eat(",") && !["in", "=", ")"].iter().any(|end| self.sees(end)) {
            targets.push(self.single_target()?);
        }
        Ok(Target::Tuple(targets))
    }

    fn single_target(&mut self) -> Result<Target> {
        if self.eat("(") {
            self.deepen()?;
            return self
                .target()
                .and_then(|target| self.expect(")").map(|()| target));
        }
        let name = self.name()?;
        Ok(if self.eat(".") {
            Target::Attribute(name, self.name()?)
        } else {
            Target::Name(name)
        })
    }

    fn parameters(&mut self) -> Result<Vec<(Name, Option<Expr>)>> {
        self.expect("(")?;
        self.separated(")", |parser| {
            Ok((
                parser.name()?,
                parser.eat("=").then(|| parser.expression()).transpose()?,
            ))
        })
    }

    fn macro_definition(&mut self, name: Name) -> Result<Expr> {
        let parameters = self.parameters()?;
        self.macro_body(name, parameters, "endmacro")
            .map(Expr::Macro)
    }

    fn macro_body(
        &mut self,
        name: Name,
        parameters: Vec<(Name, Option<Expr>)>,
        end: &'static str,
    ) -> Result<Rc<Macro>> {
        let start = self.next;
        let body = self.enclosed_block(&[end], false)?.0;
        let mut tokens = self.tokens[start..self.next].iter();
        let takes_more =
            tokens.any(|(token, _)| matches!(token, Token::Name(name) if matches!(&**name, "varargs" | "kwargs")));
        Ok(Rc::new(Macro {
            name,
            file: self.template.file.clone(),
            parameters,
            takes_more,
            body,
        }))
    }

    fn call_block(&mut self) -> Result<Action> {
        let parameters = if self.sees("(") {
            self.parameters()?
        } else {
            Vec::new()
        };
        let Expr::Call(callee, mut arguments) = self.expression()? else {
            return Err(self.unexpected("a call"));
        };
        let caller = self.macro_body("caller".into(), parameters, "endcall")?;
        arguments.push(Argument::Named("caller".into(), Expr::Macro(caller)));
        Ok(Action::Print(Expr::Call(callee, arguments)))
    }

    fn template_name(&mut self) -> Result<Expr> {
        let name = self.expression()?;
        if let Expr::Literal(Value::Str(path)) = &name {
            self.template.imports.push(path.clone());
        }
        Ok(name)
    }

    /// `with context` or `without context`.
    fn context(&mut self) -> Option<bool> {
        let with = self.sees("with");
        let is_clause =
            (with || self.sees("without")) && *self.ahead(1) == Token::Name("context".into());
        is_clause.then(|| self.next += 2).map(|()| with)
    }

    fn import(&mut self, tag: &str) -> Result<Action> {
        let name = self.template_name()?.into();
        self.expect("as")?;
        let target = Target::Name(self.name()?);
        let module = Expr::Import {
            name,
            with_context: self.context().unwrap_or(false),
        };
        Ok(match tag.strip_prefix("import_") {
            Some(format) => Action::Set(
                target,
                Expr::Filter(module.into(), format!("load_{format}").into(), Vec::new()),
            ),
            None => Action::Set(target, module),
        })
    }

    fn import_names(&mut self) -> Result<Action> {
        let name = self.template_name()?.into();
        self.expect("import")?;
        let mut names = Vec::new();
        let with_context = loop {
            if let Some(with_context) = self.context() {
                break with_context;
            }
            let exported = self.name()?;
            names.push((
                exported.clone(),
                if self.eat("as") {
                    self.name()?
                } else {
                    exported
                },
            ));
            if !self.eat(",") {
                break self.context().unwrap_or(false);
            }
        };
        Ok(Action::From(Expr::Import { name, with_context }, names))
    }
}
