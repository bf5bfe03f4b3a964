//! One rendering of a template, and what the template can reach from it.

use std::rc::Rc;

use plimsoll_core::machine::{FileKind, Machine};

use crate::error::{Error, Result, SourceLocation, bail};
use crate::functions;
use crate::jinja::{self, RenderedText, Template, TemplateHost};
use crate::python::{CallArgs, Dict, Value, os_path, work};
use crate::tree::{RootKind, Tree};

const MAX_RENDERERS: usize = 8;
/// Once one template has run away the pass has failed, and many others may import the same fault.
const STEPS_AFTER_RUNAWAY: usize = work::MAX_STEPS / 100;
/// What a scan passes over is still refused when it is rendered.
const MAX_SCANNED: usize = 500;

/// Gives a template its imports, grains, pillar and functions, and gathers what was refused.
pub struct RenderSession<'a> {
    pub tree: &'a Tree,
    pub root: RootKind,
    machine: Option<&'a dyn Machine>,
    /// The template asked about the machine, and there was none to ask.
    pub needs_machine: bool,
    /// What the template asked for that Salt has and plimsoll lacks.
    pub refusals: Vec<Error>,
    /// The last command that a function ran did not exit with 0.
    pub command_failed: bool,
    /// How many random choices it has made from each set of arguments.
    pub draws: Dict,
    depth: usize,
}

impl<'a> RenderSession<'a> {
    /// Without a machine, a function that needs one fails and sets `needs_machine`.
    pub fn new(tree: &'a Tree, root: RootKind, machine: Option<&'a dyn Machine>) -> Self {
        Self {
            tree,
            root,
            machine,
            needs_machine: false,
            refusals: Vec::new(),
            command_failed: false,
            draws: Dict::default(),
            depth: 0,
        }
    }

    /// The machine, or an error if it cannot be asked yet.
    pub fn machine(&mut self) -> Result<&'a dyn Machine> {
        self.needs_machine |= self.machine.is_none();
        Ok(self.machine.ok_or("the machine cannot be asked yet")?)
    }

    /// After a refusal the rest ran on a placeholder, so the first refusal is the error.
    pub fn render(&mut self, template: &Template, variables: Dict) -> Result<RenderedText> {
        self.depth += 1;
        if self.depth > MAX_RENDERERS {
            bail!(
                "templates render one another past the limit of {MAX_RENDERERS} levels; look for one that renders itself"
            );
        }

        let budget = work::Budget::open(if self.tree.has_runaway.get() {
            STEPS_AFTER_RUNAWAY
        } else {
            work::MAX_STEPS
        });
        let rendered = jinja::render(template, variables, self);
        if budget.is_overdrawn() {
            self.tree.has_runaway.set(true);
        }

        self.depth -= 1;
        self.refusals.extend(self.tree.notes.check().err());

        match self.refusals.first() {
            Some(refusal) => Err(refusal.clone()),
            None => rendered,
        }
    }

    /// Refuses what a template spells out and plimsoll lacks, on every branch.
    pub fn scan(&mut self, template: &Template, seen: &mut Vec<Rc<str>>) {
        for (name, line) in &template.functions {
            if let Err(refusal) = functions::check_supported(self.tree, name) {
                self.refuse_at(refusal, template, *line);
            }
        }
        for (name, line) in &template.filters {
            if jinja::is_unsupported_filter(name) {
                let refusal = Error::unsupported(format!("filter `{name}`: not supported"));
                self.refuse_at(refusal, template, *line);
            }
        }

        if seen.len() >= MAX_SCANNED {
            return;
        }
        for name in &template.imports {
            // An import that does not load may be on a branch that is never taken. If it is taken,
            // rendering reports it.
            if let Ok(Some(imported)) = self.template(name)
                && !seen.contains(name)
            {
                seen.push(name.clone());
                self.scan(&imported, seen);
            }
        }
    }

    fn refuse_at(&mut self, refusal: Error, template: &Template, line: usize) {
        let file = template.file.clone();
        self.refusals
            .push(refusal.at(&SourceLocation { file, line }));
    }
}

impl TemplateHost for RenderSession<'_> {
    fn template(&mut self, path: &str) -> Result<Option<Rc<Template>>> {
        let key = (self.root, os_path::normalize(path));
        if let Some(template) = self.tree.imported.borrow().get(&key) {
            return Ok(Some(template.clone()));
        }

        let Some(place) = self.tree.locate(self.root, path, &FileKind::File)? else {
            return Ok(None);
        };
        let text = self.tree.read(&place)?;
        let template = Rc::new(jinja::parse(place.to_string_lossy().into(), &text)?);

        self.tree
            .imported
            .borrow_mut()
            .insert(key, template.clone());
        Ok(Some(template))
    }

    fn variable(&mut self, name: &str) -> Option<Value> {
        match name {
            "grains" => Some(self.tree.grains().clone().into()),
            "pillar" => Some(self.tree.read_pillar().clone().into()),
            "opts" => Some(self.tree.options().clone().into()),
            "saltenv" => Some("base".into()),
            _ => None,
        }
    }

    fn has_function(&self, name: &str) -> bool {
        functions::is_defined(self.tree, name)
    }

    fn call(&mut self, name: &str, args: CallArgs) -> Result<Value> {
        functions::call(self, name, &args)
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.tree.memory.spend(steps)
    }

    fn move_to(&mut self, place: &SourceLocation) {
        self.tree.notes.move_to(place);
    }

    fn refuse(&mut self, refusal: Error) {
        self.refusals.push(refusal);
    }
}
