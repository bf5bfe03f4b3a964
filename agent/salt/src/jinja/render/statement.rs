//! Runs statements.

use std::rc::Rc;

use super::Renderer;
use crate::error::{Result, SourceLocation, bail};
use crate::jinja::objects::{self, Loop, Object};
use crate::jinja::output::{RenderedText, printed};
use crate::jinja::scope::Scope;
use crate::jinja::syntax::{For, Statement, StatementKind, Target};
use crate::python::{Value, work};

/// How a body ended.
#[derive(PartialEq)]
pub(super) enum Flow {
    Next,
    Break,
    Continue,
}

impl Renderer<'_> {
    /// Runs a body whose errors belong to `file`.
    pub fn run_in_file(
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
        self.host.move_to(&self.at);
        Ok(())
    }

    /// What a body prints, as a value.
    pub fn capture(&mut self, body: &[Statement], scope: &Rc<Scope>) -> Result<Value> {
        let mut out = RenderedText::default();
        self.run_in_file(&self.at.file.clone(), body, &scope.child(), &mut out)?;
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
            work::spend(1)?;
            self.at.line = statement.line;
            self.host.move_to(&self.at);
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
        match &statement.kind {
            StatementKind::Text(text) => out.write(text, statement.line, true)?,
            StatementKind::Print(value) => out.write(
                &printed(&self.operand(value, scope)?)?,
                statement.line,
                false,
            )?,
            StatementKind::Do(value) => drop(self.evaluate(value, scope)?),
            StatementKind::Set(target, value) => {
                assign(target, self.operand(value, scope)?, scope)?
            }
            StatementKind::If(branches, otherwise) => {
                for (condition, body) in branches {
                    if self.condition_holds(condition, scope)? {
                        return self.run(body, scope, out);
                    }
                }
                return self.run(otherwise, scope, out);
            }
            StatementKind::For(each) => {
                return self
                    .operand(&each.items, scope)
                    .and_then(|items| self.run_loop(each, &items, 0, scope, out));
            }
            StatementKind::With(bindings, body) => {
                let inner = scope.child();
                for (target, value) in bindings {
                    assign(target, self.operand(value, scope)?, &inner)?;
                }
                return self.run(body, &inner, out);
            }
            StatementKind::Include {
                name,
                optional,
                with_context,
            } => {
                let module = self.import(name, *optional, *with_context, scope)?;
                out.write(&printed(&module)?, statement.line, false)?;
            }
            StatementKind::From(module, names) => {
                let module = self.evaluate(module, scope)?;
                for (name, alias) in names {
                    scope
                        .variables
                        .set(alias.clone(), objects::attribute(&module, name)?);
                }
            }
            StatementKind::Block(block) => self.block(block, scope, out)?,
            StatementKind::Extends(_) => bail!("`extends` must be at the top level of a template"),
            StatementKind::Break => return Ok(Flow::Break),
            StatementKind::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    /// Runs a `for` over `items`. `depth` counts the calls of a recursive loop.
    pub fn run_loop(
        &mut self,
        each: &Rc<For>,
        items: &Value,
        depth: usize,
        scope: &Rc<Scope>,
        out: &mut RenderedText,
    ) -> Result<Flow> {
        // The condition comes first, as `loop.length` and `loop.last` count only what passes it.
        let all = items.items()?;
        self.spend(work::SCOPE + all.len() / 2)?;

        let mut chosen = Vec::new();
        for item in all {
            let is_chosen = match &each.condition {
                Some(condition) => {
                    self.spend(work::SCOPE)?;
                    self.condition_holds(condition, &iteration_scope(each, &item, scope)?)?
                }
                None => true,
            };
            if is_chosen {
                chosen.push(item);
            }
        }

        let items: Rc<[Value]> = chosen.into();
        let last_changed = Rc::default();
        let mut finished_a_turn = false;
        for (index, item) in items.iter().enumerate() {
            self.spend(work::SCOPE)?;
            let inner = iteration_scope(each, item, scope)?;
            let state = Loop {
                items: items.clone(),
                index,
                depth,
                statement: each.clone(),
                scope: scope.clone(),
                last_changed: Rc::clone(&last_changed),
            };
            inner.variables.set("loop", Object::Loop(state));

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
}

/// A new scope in which the loop's target is `item`.
fn iteration_scope(each: &For, item: &Value, outer: &Rc<Scope>) -> Result<Rc<Scope>> {
    let inner = outer.child();
    assign(&each.target, item.clone(), &inner)?;
    Ok(inner)
}

fn assign(target: &Target, value: Value, scope: &Scope) -> Result<()> {
    match target {
        Target::Name(name) => scope.variables.set(name.clone(), value),
        Target::Attribute(name, field) => {
            if let Some(holder) = scope.get(name)
                && let Some(Object::Namespace(fields)) = objects::object(&holder)
            {
                value.fits_in(&holder)?;
                fields.set(field.clone(), value);
            } else {
                bail!(
                    "`{name}` is not a namespace; to change a mapping, use `do {name}.update(...)`"
                );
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

            for (target, item) in targets.iter().zip(items) {
                assign(target, item, scope)?;
            }
        }
    }
    Ok(())
}
