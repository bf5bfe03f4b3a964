//! A state's `template`, rendered while the tree compiles unless it asks about the machine.
//!
//! The variables are layered as by `get_managed` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/file.py>

use std::rc::Rc;

use plimsoll_core::machine::Machine;
use plimsoll_core::{Failure, Reason};

use super::{DeclaredState, RunResult};
use crate::error::{Error, Result};
use crate::functions::RenderSession;
use crate::jinja;
use crate::lowstate::StateParams;
use crate::python::Dict;
use crate::tree::{RootKind, Tree};

/// A template's variables, and its output if that does not depend on the machine.
pub struct StateTemplate {
    tree: Rc<Tree>,
    variables: Dict,
    prerendered: Option<Result<String>>,
}

/// A template sees each argument that its state does not know. Ask once all others are taken.
pub fn extra_arguments(params: &StateParams) -> Dict {
    params.accept("context defaults");
    if params.take("template").is_true() {
        params.rest()
    } else {
        Dict::default()
    }
}

impl StateTemplate {
    /// `None` if the state asks for no template. `defaults` overrides `variables`, and `context`
    /// overrides both.
    pub fn read(
        state: &DeclaredState<'_, '_>,
        default_engine: Option<&str>,
        variables: Dict,
    ) -> Result<Option<Self>> {
        let params = state.params;
        let engine = if params.has("template") {
            params.nonempty("template")
        } else {
            default_engine.map(str::to_owned)
        };
        let layers = [params.take("defaults"), params.take("context")];

        let Some(engine) = engine else {
            return Ok(None);
        };
        if engine != "jinja" {
            return Err(Error::unsupported(format!(
                "the template engine `{engine}` is not supported; only jinja is"
            )));
        }

        for layer in layers.iter().filter(|layer| layer.is_true()) {
            let layer = layer
                .dict()
                .map_err(|error| error.context("`context` and `defaults`"))?;
            variables.update(layer);
        }
        Ok(Some(Self {
            tree: state.tree.clone(),
            variables,
            prerendered: None,
        }))
    }

    /// Renders now if it can, so that what is unsupported is refused before anything changes.
    pub fn prerender(&mut self, state: &mut DeclaredState<'_, '_>, file: &str, text: &str) {
        let mut session = RenderSession::new(&self.tree, RootKind::States, None);
        let rendered = jinja::parse(file.into(), text).and_then(|template| {
            let rendered = session.render(&template, self.variables.deep_copy());
            if session.needs_machine {
                // What the rendering did not reach may be unsupported too.
                session.scan(&template, &mut Vec::new());
            }
            Ok(rendered?.text)
        });

        for refusal in session.refusals {
            state.builder.diagnostics.error(refusal);
        }
        if let Err(error) = &rendered
            && error.is_unsupported()
        {
            state.builder.diagnostics.error(error.clone());
        }

        state.add_to_generation(rendered.as_deref().unwrap_or(text));
        self.prerendered = (!session.needs_machine).then_some(rendered);
    }

    /// `load` gives the template's text, and is called only if it has yet to be rendered.
    pub fn output(
        &self,
        machine: &dyn Machine,
        file: &str,
        load: impl FnOnce() -> RunResult<String>,
    ) -> RunResult<String> {
        let rendered = match &self.prerendered {
            Some(prerendered) => prerendered.clone(),
            None => self.render(machine, file, &load()?),
        };
        rendered.map_err(|error| Failure::new(Reason::TemplateFailed, error.to_string()))
    }

    fn render(&self, machine: &dyn Machine, file: &str, text: &str) -> Result<String> {
        self.tree.note_late_rendering();
        let template = jinja::parse(file.into(), text)?;
        let mut session = RenderSession::new(&self.tree, RootKind::States, Some(machine));
        Ok(session.render(&template, self.variables.deep_copy())?.text)
    }
}
