//! How one template uses another: `import`, `include`, `extends` and `block`.
//!
//! Names are resolved, and `tpldir` is set, as by `SaltCacheLoader` in
//! [`salt.utils.jinja`](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/jinja.py>).

use std::rc::Rc;

use super::Renderer;
use crate::error::{Result, bail};
use crate::jinja::objects::Object;
use crate::jinja::output::RenderedText;
use crate::jinja::scope::Scope;
use crate::jinja::syntax::{Expr, Macro, Statement, StatementKind, Template};
use crate::python::{Value, work};

impl Renderer<'_> {
    /// Runs a whole template, and then the one that it extends.
    pub fn template(
        &mut self,
        template: &Template,
        scope: &Rc<Scope>,
        out: &mut RenderedText,
    ) -> Result<()> {
        let extends = |statement: &Statement| matches!(statement.kind, StatementKind::Extends(_));
        let Some(split) = template.body.iter().position(extends) else {
            return self.run_in_file(&template.file, &template.body, scope, out);
        };
        self.run_in_file(&template.file, &template.body[..split], scope, out)?;

        // After `extends`, blocks are kept for the parent to place, and nothing else prints.
        let mut parent = None;
        for statement in &template.body[split..] {
            match &statement.kind {
                StatementKind::Extends(name) => {
                    parent = self
                        .operand(name, scope)
                        .and_then(|name| self.load(&name, false))?
                }
                StatementKind::Block(block) => self
                    .blocks
                    .entry(block.name.clone())
                    .or_default()
                    .push(block.clone()),
                _ => self.run_in_file(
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

    /// Runs the most derived definition, with each one above it as its `super`.
    pub fn block(
        &mut self,
        base: &Rc<Macro>,
        scope: &Rc<Scope>,
        out: &mut RenderedText,
    ) -> Result<()> {
        let mut chosen = base.clone();
        let mut inner = scope.child();
        for derived in self.blocks.get(&base.name).into_iter().flatten().rev() {
            let above = Object::Macro(chosen, inner);
            chosen = derived.clone();
            inner = scope.child();
            inner.variables.set("super", above);
        }

        self.run_in_file(&chosen.file, &chosen.body, &inner, out)
    }

    /// Runs a template, and gives it as a module. One that is optional and missing is empty text.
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
            let outer = self.globals.child();
            outer.variables.update(&self.location_variables);
            outer
        };

        let inner = outer.child();
        let mut out = RenderedText::default();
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
            self.spend(work::IMPORT)?;
            let relative = name.starts_with("./") || name.starts_with("../");
            let here = self
                .location_variables
                .get("tpldir")
                .or_else(|| self.globals.get("tpldir"))
                .unwrap_or(".".into());
            let path = if relative {
                format!("{here}/{name}")
            } else {
                name.to_owned()
            };
            let Some(template) = self.host.template(&path)? else {
                // Only a template that exists is remembered.
                self.spend(work::MACHINE_FUNCTION)?;
                continue;
            };

            let folder = if relative {
                here.to_string()
            } else {
                name.rsplit_once('/')
                    .map_or("", |(folder, _)| folder)
                    .to_owned()
            };
            self.location_variables.set("tplfile", name);
            self.location_variables
                .set("tpldot", folder.replace('/', "."));
            self.location_variables
                .set("tpldir", if folder.is_empty() { "." } else { &folder });
            return Ok(Some(template));
        }

        if !optional {
            bail!("there is no template `{names}`");
        }
        Ok(None)
    }
}
