//! A state's `template`, rendered while the tree compiles unless it asks about the machine.

use std::rc::Rc;

use plimsoll_core::machine::Machine;
use plimsoll_core::{Failure, Reason};

use super::DeclaredState;
use crate::error::{Error, Result};
use crate::functions::RenderSession;
use crate::jinja;
use crate::python::Dict;
use crate::tree::{RootKind, Tree};

type Outcome<T> = std::result::Result<T, Failure>;

/// A template's variables, and its output if that does not depend on the machine.
pub struct StateTemplate {
    tree: Rc<Tree>,
    variables: Dict,
    early: Option<Result<String>>,
}

impl StateTemplate {
    /// `None` if the state asks for no template.
    pub(super) fn read(
        state: &DeclaredState<'_, '_>,
        default: Option<&str>,
        variables: Dict,
    ) -> Result<Option<Self>> {
        let engine = if state.params.has("template") {
            state.params.nonempty("template")
        } else {
            default.map(str::to_owned)
        };
        let given = [state.params.take("defaults"), state.params.take("context")];
        match engine.as_deref() {
            None => return Ok(None),
            Some("jinja") => {}
            Some(other) => {
                return Err(Error::unsupported(format!(
                    "the template engine `{other}` is not supported; only jinja is"
                )));
            }
        }
        for layer in given.iter().filter(|layer| layer.is_true()) {
            variables.update(
                layer
                    .dict()
                    .map_err(|error| error.context("`context` and `defaults`"))?,
            );
        }
        Ok(Some(Self {
            tree: state.tree.clone(),
            variables,
            early: None,
        }))
    }

    /// Renders now if it can, so that what is unsupported is refused before anything changes.
    pub(super) fn prerender(&mut self, state: &mut DeclaredState<'_, '_>, file: &str, text: &str) {
        let mut session = RenderSession::new(&self.tree, RootKind::States, None);
        let rendered = jinja::parse(file.into(), text).and_then(|template| {
            let rendered = session.render(&template, self.variables.deep_copy());
            if session.needs_machine {
                session.scan(&template, &mut Vec::new());
            }
            rendered.map(|rendered| rendered.text)
        });
        let refusals = session.refusals.into_iter().chain(
            rendered
                .as_ref()
                .err()
                .filter(|error| error.is_unsupported())
                .cloned(),
        );
        refusals.for_each(|refusal| state.builder.diagnostics.error(refusal));
        state
            .builder
            .generation
            .update(rendered.as_deref().unwrap_or(text).as_bytes());
        self.early = (!session.needs_machine).then_some(rendered);
    }

    pub fn output(
        &self,
        machine: &dyn Machine,
        file: &str,
        text: impl FnOnce() -> Outcome<String>,
    ) -> Outcome<String> {
        let rendered = match &self.early {
            Some(early) => early.clone(),
            None => jinja::parse(file.into(), &text()?).and_then(|template| {
                Ok(
                    RenderSession::new(&self.tree, RootKind::States, Some(machine))
                        .render(&template, self.variables.deep_copy())?
                        .text,
                )
            }),
        };
        rendered.map_err(|error| Failure::new(Reason::TemplateFailed, error.to_string()))
    }
}
