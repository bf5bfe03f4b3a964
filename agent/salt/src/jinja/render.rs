//! Runs a template's statements, and counts their cost.

use std::collections::HashMap;
use std::rc::Rc;

use super::objects::{self, Loop, Object, Scope};
use super::syntax::{Action, Expr, For, Macro, Name, Statement, Target, Template};
use super::{RenderedText, TemplateHost};
use crate::error::{Result, SourceLocation, bail};
use crate::python::{Dict, Value, format, yaml};

/// Of statements, expressions, macros and imports inside one another.
const MAX_DEPTH: usize = 600;
const MAX_STEPS: usize = if cfg!(fuzzing) { 20_000 } else { 20_000_000 };

pub fn render(
    template: &Template,
    variables: Dict,
    host: &mut dyn TemplateHost,
) -> Result<RenderedText> {
    let globals = Scope::root(variables);
    let mut renderer = Renderer {
        host,
        at: SourceLocation {
            file: template.file.clone(),
            line: 1,
        },
        depth: 0,
        steps: 0,
        located: Dict::default(),
        globals: globals.clone(),
        blocks: HashMap::new(),
    };
    let mut out = RenderedText::default();
    renderer.template(template, &globals.child(), &mut out)?;
    renderer.spend(out.text.len() / 1024)?;
    if template.ends_in_newline {
        out.text.push('\n');
    }
    Ok(out)
}

#[derive(PartialEq)]
pub(super) enum Flow {
    Next,
    Break,
    Continue,
}

pub(super) struct Renderer<'a> {
    pub host: &'a mut dyn TemplateHost,
    pub at: SourceLocation,
    depth: usize,
    steps: usize,
    globals: Rc<Scope>,
    /// `tpldir` and its kin for the template loaded last, which is what Salt shows one imported without context.
    located: Dict,
    /// The definitions of each block, from the most derived template up.
    blocks: HashMap<Name, Vec<Rc<Macro>>>,
}

impl Renderer<'_> {
    pub fn enter(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            bail!(
                "macros or imports nest past the limit of {MAX_DEPTH} levels; look for one that calls itself"
            );
        }
        self.spend(1)
    }

    /// For a value that is about to be printed, copied or compared.
    pub fn weighed(&mut self, value: Value) -> Result<Value> {
        self.spend(value.size()?.steps()).map(|()| value)
    }

    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            bail!("the template takes more than the limit of {MAX_STEPS} steps");
        }
        self.host.spend(steps)
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }

    fn template(
        &mut self,
        template: &Template,
        scope: &Rc<Scope>,
        out: &mut RenderedText,
    ) -> Result<()> {
        let extends = |statement: &Statement| matches!(statement.action, Action::Extends(_));
        let Some(split) = template.body.iter().position(extends) else {
            return self.in_file(&template.file, &template.body, scope, out);
        };
        self.in_file(&template.file, &template.body[..split], scope, out)?;
        let mut parent = None;
        for statement in &template.body[split..] {
            match &statement.action {
                Action::Extends(name) => {
                    parent = self
                        .operand(name, scope)
                        .and_then(|name| self.load(&name, false))?
                }
                Action::Block(block) => self
                    .blocks
                    .entry(block.name.clone())
                    .or_default()
                    .push(block.clone()),
                _ => self.in_file(
                    &template.file,
                    std::slice::from_ref(statement),
                    scope,
                    &mut RenderedText::default(),
                )?,
            }
        }
        self.enter()?;
        parent.map_or(Ok(()), |parent| self.template(&parent, scope, out))?;
        self.leave();
        Ok(())
    }

    pub fn in_file(
        &mut self,
        file: &Rc<str>,
        body: &[Statement],
        scope: &Rc<Scope>,
        out: &mut RenderedText,
    ) -> Result<()> {
        let caller = std::mem::replace(
            &mut self.at,
            SourceLocation {
                file: file.clone(),
                line: 1,
            },
        );
        self.run(body, scope, out)?;
        self.at = caller;
        Ok(())
    }

    pub fn capture(&mut self, body: &[Statement], scope: &Rc<Scope>) -> Result<Value> {
        let mut out = RenderedText::default();
        self.in_file(&self.at.file.clone(), body, &scope.child(), &mut out)?;
        Ok(out.text.into())
    }

    fn run(
        &mut self,
        body: &[Statement],
        scope: &Rc<Scope>,
        out: &mut RenderedText,
    ) -> Result<Flow> {
        self.enter()?;
        let mut flow = Flow::Next;
        for statement in body {
            self.at.line = statement.line;
            flow = self
                .statement(statement, scope, out)
                .map_err(|error| error.at(&self.at))?;
            if flow != Flow::Next {
                break;
            }
        }
        self.leave();
        Ok(flow)
    }

    fn statement(
        &mut self,
        statement: &Statement,
        scope: &Rc<Scope>,
        out: &mut RenderedText,
    ) -> Result<Flow> {
        match &statement.action {
            Action::Text(text) => out.write(text, statement.line, true)?,
            Action::Print(value) => out.write(
                &printed(&self.operand(value, scope)?)?,
                statement.line,
                false,
            )?,
            Action::Do(value) => drop(self.evaluate(value, scope)?),
            Action::Set(target, value) => assign(target, self.operand(value, scope)?, scope)?,
            Action::If(branches, otherwise) => {
                for (condition, body) in branches {
                    if self.holds(condition, scope)? {
                        return self.run(body, scope, out);
                    }
                }
                return self.run(otherwise, scope, out);
            }
            Action::For(each) => {
                return self
                    .operand(&each.items, scope)
                    .and_then(|items| self.repeat(each, &items, 0, scope, out));
            }
            Action::With(bindings, body) => {
                let inner = scope.child();
                bindings.iter().try_for_each(|(target, value)| {
                    assign(target, self.operand(value, scope)?, &inner)
                })?;
                return self.run(body, &inner, out);
            }
            Action::Include {
                name,
                optional,
                with_context,
            } => {
                let module = self.import(name, *optional, *with_context, scope)?;
                out.write(&printed(&module)?, statement.line, false)?;
            }
            Action::From(module, names) => {
                let module = self.evaluate(module, scope)?;
                for (name, alias) in names {
                    scope
                        .variables
                        .set(alias.clone(), objects::attribute(&module, name)?);
                }
            }
            Action::Block(block) => self.block(block, scope, out)?,
            Action::Extends(_) => bail!("`extends` must be at the top level of a template"),
            Action::Break => return Ok(Flow::Break),
            Action::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    /// Runs the most derived definition, with each one above it as its `super`.
    fn block(&mut self, base: &Rc<Macro>, scope: &Rc<Scope>, out: &mut RenderedText) -> Result<()> {
        let (mut chosen, mut inner) = (base.clone(), scope.child());
        for derived in self.blocks.get(&base.name).into_iter().flatten().rev() {
            let above = Object::Macro(chosen, inner);
            (chosen, inner) = (derived.clone(), scope.child());
            inner.variables.set("super", above);
        }
        self.in_file(&chosen.file, &chosen.body, &inner, out)
    }

    pub fn repeat(
        &mut self,
        each: &Rc<For>,
        items: &Value,
        depth: usize,
        scope: &Rc<Scope>,
        out: &mut RenderedText,
    ) -> Result<Flow> {
        let bind = |item: &Value| {
            let inner = scope.child();
            assign(&each.target, item.clone(), &inner).map(|()| inner)
        };
        let mut chosen = Vec::new();
        for item in items.items()? {
            if each
                .condition
                .as_ref()
                .map_or(Ok(true), |condition| self.holds(condition, &bind(&item)?))?
            {
                chosen.push(item);
            }
        }
        let mut finished_a_turn = false;
        let (items, watched): (Rc<[Value]>, Rc<_>) = (chosen.into(), Rc::default());
        for (index, item) in items.iter().enumerate() {
            let inner = bind(item)?;
            let (items, statement, scope, watched) = (
                items.clone(),
                each.clone(),
                scope.clone(),
                Rc::clone(&watched),
            );
            inner.variables.set(
                "loop",
                Object::Loop(Loop {
                    items,
                    index,
                    depth,
                    statement,
                    scope,
                    watched,
                }),
            );
            match self.run(&each.body, &inner, out)? {
                Flow::Next => finished_a_turn = true,
                Flow::Continue => {}
                Flow::Break => break,
            }
        }
        // Jinja's `else` is for a loop whose body never ran to its end, not only for an empty one.
        if finished_a_turn {
            Ok(Flow::Next)
        } else {
            self.run(&each.otherwise, &scope.child(), out)
        }
    }

    pub fn import(
        &mut self,
        name: &Expr,
        optional: bool,
        with_context: bool,
        scope: &Rc<Scope>,
    ) -> Result<Value> {
        let name = self.operand(name, scope)?;
        let Some(template) = self.load(&name, optional)? else {
            return Ok("".into());
        };
        let outer = if with_context {
            scope.clone()
        } else {
            self.globals.child()
        };
        if !with_context {
            outer.variables.update(&self.located);
        }
        let (inner, mut out) = (outer.child(), RenderedText::default());
        self.template(&template, &inner, &mut out)?;
        self.spend(out.text.len() / 1024)?;
        Ok(Object::Module {
            file: template.file.clone(),
            exports: inner.variables.clone(),
            text: out.text,
        }
        .into())
    }

    /// The first of the named templates that exists.
    fn load(&mut self, names: &Value, optional: bool) -> Result<Option<Rc<Template>>> {
        for name in names.one_or_many() {
            let name = name.str()?;
            let relative = name.starts_with("./") || name.starts_with("../");
            let here = self
                .located
                .get("tpldir")
                .or_else(|| self.globals.get("tpldir"))
                .unwrap_or(".".into());
            let path = if relative {
                format!("{here}/{name}")
            } else {
                name.to_owned()
            };
            let Some(template) = self.host.template(&path)? else {
                continue;
            };
            let folder = if relative {
                here.to_string()
            } else {
                name.rsplit_once('/')
                    .map_or("", |(folder, _)| folder)
                    .to_owned()
            };
            self.located.set("tplfile", name);
            self.located.set("tpldot", folder.replace('/', "."));
            self.located
                .set("tpldir", if folder.is_empty() { "." } else { &folder });
            return Ok(Some(template));
        }
        if !optional {
            bail!("there is no template `{names}`");
        }
        Ok(None)
    }
}

fn assign(target: &Target, value: Value, scope: &Scope) -> Result<()> {
    match target {
        Target::Name(name) => scope.variables.set(name.clone(), value),
        Target::Attribute(name, field) => {
            match scope
                .get(name)
                .as_ref()
                .and_then(|holder| Some((holder, objects::object(holder)?)))
            {
                Some((holder, Object::Namespace(fields))) => value
                    .fits_in(holder)
                    .map(|()| fields.set(field.clone(), value))?,
                _ => bail!(
                    "`{name}` is not a namespace; to change a mapping, use `do {name}.update(...)`"
                ),
            }
        }
        Target::Tuple(targets) => {
            let items = value.items()?;
            if items.len() != targets.len() {
                bail!(
                    "cannot unpack {} values into {} names",
                    items.len(),
                    targets.len()
                );
            }
            targets
                .iter()
                .zip(items)
                .try_for_each(|(target, item)| assign(target, item, scope))?;
        }
    }
    Ok(())
}

/// As `{{ value }}` prints it. Salt quotes a mapping's multi-line texts so that YAML reads them back.
pub fn printed(value: &Value) -> Result<String> {
    let for_yaml = |text: &str| {
        if text.contains(['\n', '\r', '\t']) {
            yaml::double_quoted(text)
        } else {
            format::quote(text)
        }
    };
    Ok(match (objects::object(value), value.defined()?) {
        (Some(Object::Module { text, .. }), _) => text.clone(),
        (_, Value::List(_) | Value::Tuple(_) | Value::Dict(_)) => {
            format::repr_with(value, &for_yaml)
        }
        _ => value.to_string(),
    })
}
