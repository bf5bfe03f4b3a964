//! Jinja's statements, and the `import_yaml` and `load_yaml` families of
//! [Salt's
//! `SerializerExtension`](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/jinja.py>).

use std::rc::Rc;

use super::Parser;
use crate::error::{Error, Result, SourceLocation};
use crate::jinja::lexer::Token;
use crate::jinja::syntax::{
    Body, CallArgument, Expr, For, Macro, Name, Statement, StatementKind, Target,
};
use crate::python::Value;

impl Parser {
    /// Statements up to one of the tags in `ends`, and the name of that tag.
    pub fn body(&mut self, ends: &[&'static str]) -> Result<(Body, &'static str)> {
        let depth = self.depth;
        let opened = self.line();

        let mut body = Vec::new();
        loop {
            self.depth = depth;
            self.deepen()?;

            let line = self.line();
            let token = self.peek(0).clone();
            self.next += 1;
            let kind = match token {
                Token::Text(text) => StatementKind::Text(text),
                Token::Symbol("{{") => StatementKind::Print(
                    self.tuple(true)
                        .and_then(|value| self.expect("}}").map(|()| value))?,
                ),
                Token::Symbol("{%") => match ends.iter().find(|end| self.eat(end)) {
                    Some(end) => return Ok((body, end)),
                    None => self
                        .tag()
                        .and_then(|kind| self.expect("%}").map(|()| kind))?,
                },
                _ => {
                    return match ends.last() {
                        Some(end) => Err(self.unclosed_block(opened, end)),
                        None => Ok((body, "")),
                    };
                }
            };
            body.push(Statement { line, kind });
        }
    }

    fn unclosed_block(&self, opened: usize, end: &str) -> Error {
        let origin = SourceLocation {
            file: self.template.file.clone(),
            line: opened,
        };
        origin.error(format!("this block is never closed; add `{{% {end} %}}`"))
    }

    /// The rest of the opening tag, then the body.
    fn block(&mut self, ends: &[&'static str]) -> Result<(Body, &'static str)> {
        let depth = self.depth;
        self.eat(":");
        self.expect("%}")?;
        let block = self.body(ends);
        self.depth = depth;
        block
    }

    /// A block that `break` cannot pass through: a loop's own body, or one whose output becomes a
    /// value.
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

    /// What follows `{%`, up to the last `%}` of the statement.
    fn tag(&mut self) -> Result<StatementKind> {
        let tag = self.name()?;
        Ok(match &*tag {
            "if" => self.conditional()?,
            "for" => self.for_loop()?,
            "set" => self.assignment()?,
            "do" => StatementKind::Do(self.tuple(true)?),
            "print" => StatementKind::Print(self.tuple(true)?),
            "break" | "continue" if !self.in_loop => {
                return Err(self.error(format!(
                    "`{tag}` must be in a `for`, with no macro, `set` or `filter` between"
                )));
            }
            "break" => StatementKind::Break,
            "continue" => StatementKind::Continue,
            "with" => self.with()?,
            // Salt would log how long the body takes.
            "profile" => {
                self.expect("as").and_then(|()| self.expression())?;
                StatementKind::If(Vec::new(), self.block(&["endprofile"])?.0)
            }
            "autoescape" if self.eat("false") || self.eat("False") => {
                StatementKind::With(Vec::new(), self.block(&["endautoescape"])?.0)
            }
            "filter" => StatementKind::Print(self.filtered_block("endfilter", true)?),
            "macro" => {
                let name = self.name()?;
                StatementKind::Set(Target::Name(name.clone()), self.macro_definition(name)?)
            }
            "call" => self.call_block()?,
            "include" => self.include()?,
            "import" | "import_yaml" | "import_json" | "import_text" => self.import(&tag)?,
            "from" => self.import_names()?,
            "load_yaml" | "load_json" | "load_text" => {
                self.expect("as")?;
                let target = self.target()?;
                let text = Expr::Capture(self.enclosed_block(&["endload"], false)?.0);
                StatementKind::Set(target, Expr::Filter(text.into(), tag, Vec::new()))
            }
            "extends" => StatementKind::Extends(self.template_name()?),
            "block" => {
                let name = self.name()?;
                self.eat("scoped");
                let block = self.macro_body(name.clone(), Vec::new(), "endblock")?;
                self.eat(&name);
                StatementKind::Block(block)
            }
            _ => {
                return Err(self.error(format!("the tag `{tag}` is unknown, or out of place here")));
            }
        })
    }

    fn include(&mut self) -> Result<StatementKind> {
        let name = self.template_name()?;
        let optional = self.eat("ignore") && self.eat("missing");
        Ok(StatementKind::Include {
            name,
            optional,
            with_context: self.context().unwrap_or(true),
        })
    }

    fn conditional(&mut self) -> Result<StatementKind> {
        let mut branches = Vec::new();
        loop {
            let condition = self.tuple(false)?;
            let (body, end) = self.block(&["elif", "else", "endif"])?;
            branches.push((condition, body));

            match end {
                "elif" => {}
                "else" => return Ok(StatementKind::If(branches, self.block(&["endif"])?.0)),
                _ => return Ok(StatementKind::If(branches, Vec::new())),
            }
        }
    }

    fn for_loop(&mut self) -> Result<StatementKind> {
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

        Ok(StatementKind::For(Rc::new(For {
            target,
            items,
            condition,
            body,
            otherwise,
        })))
    }

    fn assignment(&mut self) -> Result<StatementKind> {
        let target = self.target()?;
        let value = if self.eat("=") {
            self.tuple(true)?
        } else {
            self.filtered_block("endset", false)?
        };
        Ok(StatementKind::Set(target, value))
    }

    /// The filters come first in the source, but apply to the body after them.
    /// With `more`, the first of them has no `|` before it.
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

    fn with(&mut self) -> Result<StatementKind> {
        let mut bindings = Vec::new();
        while !self.next_is("%}") {
            let target = self.target()?;
            self.expect("=")?;
            bindings.push((target, self.expression()?));
            self.eat(",");
        }
        Ok(StatementKind::With(bindings, self.block(&["endwith"])?.0))
    }

    fn target(&mut self) -> Result<Target> {
        let first = self.single_target()?;
        if !self.next_is(",") {
            return Ok(first);
        }

        let mut targets = vec![first];
        while self.eat(",") && !["in", "=", ")"].iter().any(|end| self.next_is(end)) {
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
            let name = parser.name()?;
            let default = parser.eat("=").then(|| parser.expression()).transpose()?;
            Ok((name, default))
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

        // As in Jinja, a macro takes extra arguments only if it mentions them.
        let takes_varargs = self.tokens[start..self.next]
            .iter()
            .any(|(token, _)| match token {
                Token::Name(name) => matches!(&**name, "varargs" | "kwargs"),
                _ => false,
            });
        Ok(Rc::new(Macro {
            name,
            file: self.template.file.clone(),
            parameters,
            takes_varargs,
            body,
        }))
    }

    /// `{% call f() %}` is `{{ f(caller=...) }}`, with its body as that macro.
    fn call_block(&mut self) -> Result<StatementKind> {
        let parameters = if self.next_is("(") {
            self.parameters()?
        } else {
            Vec::new()
        };
        let Expr::Call(callee, mut arguments) = self.expression()? else {
            return Err(self.unexpected("a call"));
        };

        let caller = self.macro_body("caller".into(), parameters, "endcall")?;
        arguments.push(CallArgument::Named("caller".into(), Expr::Macro(caller)));
        Ok(StatementKind::Print(Expr::Call(callee, arguments)))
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
        let with = self.next_is("with");
        let is_clause =
            (with || self.next_is("without")) && *self.peek(1) == Token::Name("context".into());
        if !is_clause {
            return None;
        }

        self.next += 2;
        Some(with)
    }

    fn import(&mut self, tag: &str) -> Result<StatementKind> {
        let name = self.template_name()?.into();
        self.expect("as")?;
        let target = Target::Name(self.name()?);
        let module = Expr::Import {
            name,
            with_context: self.context().unwrap_or(false),
        };

        // `import_yaml` is `import`, then the filter `load_yaml`.
        Ok(match tag.strip_prefix("import_") {
            Some(format) => StatementKind::Set(
                target,
                Expr::Filter(module.into(), format!("load_{format}").into(), Vec::new()),
            ),
            None => StatementKind::Set(target, module),
        })
    }

    /// `{% from name import a, b as c %}`.
    fn import_names(&mut self) -> Result<StatementKind> {
        let name = self.template_name()?.into();
        self.expect("import")?;

        let mut names = Vec::new();
        let with_context = loop {
            if let Some(with_context) = self.context() {
                break with_context;
            }

            let exported = self.name()?;
            let alias = if self.eat("as") {
                self.name()?
            } else {
                exported.clone()
            };
            names.push((exported, alias));

            if !self.eat(",") {
                break self.context().unwrap_or(false);
            }
        };
        Ok(StatementKind::From(
            Expr::Import { name, with_context },
            names,
        ))
    }
}
