//! A state's `template`, rendered while the tree compiles unless it asks about the machine.

use std::rc::Rc;

use plimsoll_core::machine::Machine;
use plimsoll_core::{Failure, Reason};

use super::Declared;
use crate::error::{Error, Result};
use crate::jinja;
use crate::python::Dict;
use crate::session::Session;
use crate::tree::{Root, Tree};

type Outcome<T> = std::result::Result<T, Failure>;

/// A template's variables, and its output if that does not depend on the machine.
pub struct Rendering {
    tree: Rc<Tree>,
    variables: Dict,
    early: Option<Result<String>>,
}

impl Rendering {
    /// `None` if the state asks for no template.
    pub(super) fn read(
        state: &Declared<'_, '_>,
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
                    .map_err(|error| error.about("`context` and `defaults`"))?,
            );
        }
        Ok(Some(Self {
            tree: state.tree.clone(),
            variables,
            early: None,
        }))
    }

    /// Renders now if it can, so that what is unsupported is refused before anything changes.
    pub(super) fn rehearse(&mut self, state: &mut Declared<'_, '_>, file: &str, text: &str) {
        let mut session = Session::new(&self.tree, Root::States, None);
        let rendered = jinja::parse(file.into(), text).and_then(|template| {
            let rendered = session.render(&template, self.variables.deep_copy());
            if session.wanted_machine {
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
        refusals.for_each(|refusal| state.builder.findings.error(refusal));
        state
            .builder
            .generation
            .update(rendered.as_deref().unwrap_or(text).as_bytes());
        self.early = (!session.wanted_machine).then_some(rendered);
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
                Ok(Session::new(&self.tree, Root::States, Some(machine))
                    .render(&template, self.variables.deep_copy())?
                    .text)
            }),
        };
        rendered.map_err(|error| Failure::new(Reason::TemplateFailed, error.to_string()))
    }
}
