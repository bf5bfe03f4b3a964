//! Walks a parsed template, and counts the cost, so that a template which would never end fails.
//!
//! Jinja compiles a template to Python instead; what that code does is in
//! [its compiler](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/compiler.py>).

mod call;
mod expression;
mod import;
mod statement;

use std::collections::HashMap;
use std::rc::Rc;

use super::scope::Scope;
use super::syntax::{Macro, Name, Template};
use super::{RenderedText, TemplateHost};
use crate::error::{Result, SourceLocation, bail};
use crate::python::{Dict, Value, work};

/// Of statements, expressions, macros and imports inside one another.
const MAX_DEPTH: usize = 600;

/// An error names the file and line. What is merely unsupported goes to [`TemplateHost::refuse`].
pub fn render(
    template: &Template,
    variables: Dict,
    host: &mut dyn TemplateHost,
) -> Result<RenderedText> {
    let _budget = work::Budget::open(work::MAX_STEPS);
    let globals = Scope::root(variables);
    let mut renderer = Renderer {
        host,
        at: SourceLocation {
            file: template.file.clone(),
            line: 1,
        },
        depth: 0,
        location_variables: Dict::default(),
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

struct Renderer<'a> {
    host: &'a mut dyn TemplateHost,
    /// The statement that is running.
    at: SourceLocation,
    depth: usize,
    globals: Rc<Scope>,
    /// `tpldir` and its kin for the template loaded last, which is what Salt shows one imported
    /// without context.
    location_variables: Dict,
    /// The definitions of each block, from the most derived template up.
    blocks: HashMap<Name, Vec<Rc<Macro>>>,
}

impl Renderer<'_> {
    /// Goes one level deeper, at the cost of a step.
    fn enter(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            bail!(
                "macros or imports nest past the limit of {MAX_DEPTH} levels; look for one that calls itself"
            );
        }
        self.spend(1)
    }

    fn leave(&mut self) {
        self.depth -= 1;
    }

    /// Charges for a value that is about to be printed, copied or compared.
    fn charge_for(&mut self, value: Value) -> Result<Value> {
        self.spend(value.size()?.steps()).map(|()| value)
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        work::spend(steps)?;
        self.host.spend(steps)
    }
}
