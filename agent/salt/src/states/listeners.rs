//! `listen` and `listen_in`: reactions that run after every other state.
//!
//! Copies `State.call_listen` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>

use plimsoll_core::engine::{Graph, GraphStep, Requisite, StepId, StepRole};
use plimsoll_core::machine::StepLabel;
use plimsoll_core::{Failure, Reason};

use super::builder::StepBuilder;
use super::resource::FailingResource;
use crate::error::did_you_mean;
use crate::lowstate::{LowChunk, StateArg, split_single_key};
use crate::python::Value;

/// A state that is in the graph.
pub struct BuiltState<'a> {
    pub chunk: &'a LowChunk,
    pub id: StepId,
    /// Its dry run, if another state has it as a `prereq`.
    pub trial: Option<StepId>,
}

/// One side of a `listen`.
struct StateReference {
    module: String,
    /// An ID or a name.
    name: String,
}

impl StateReference {
    fn to(chunk: &LowChunk) -> Self {
        Self {
            module: chunk.module.to_string(),
            name: chunk.id.to_string(),
        }
    }

    /// A bare name takes the module of the first state that has it.
    fn read(item: &Value, states: &[BuiltState<'_>]) -> Self {
        let (module, name) = split_single_key(item);
        let module = module.unwrap_or_else(|| {
            let first = name
                .as_str()
                .and_then(|name| states.iter().find(|state| is_called(state.chunk, name)));
            first.map_or("id", |state| &state.chunk.module).to_owned()
        });

        Self {
            module,
            name: name.to_string(),
        }
    }

    fn matches(&self, state: &BuiltState<'_>) -> bool {
        *state.chunk.module == self.module && is_called(state.chunk, &self.name)
    }
}

fn is_called(chunk: &LowChunk, name: &str) -> bool {
    *chunk.id == *name || *chunk.name == *name
}

/// Adds a step for each listener, and then one that fails for each reference to no state.
pub fn add_listeners(builder: &mut StepBuilder<'_>, states: &[BuiltState<'_>], graph: &mut Graph) {
    let mut dangling = Vec::new();

    for BuiltState { chunk, .. } in states {
        for key in ["listen", "listen_in"] {
            let Some(arg) = chunk.arg(key) else {
                continue;
            };

            let own = StateReference::to(chunk);
            for item in arg.value.one_or_many() {
                let other = StateReference::read(&item, states);
                if !states.iter().any(|state| other.matches(state)) {
                    dangling.push(listen_error(&other, arg, states));
                }

                if key == "listen" {
                    add_listener(builder, states, &own, &other, graph);
                } else {
                    add_listener(builder, states, &other, &own, graph);
                }
            }
        }
    }

    // Salt finds these only once everything else has run.
    for step in dangling {
        graph.add(step);
    }
}

fn add_listener(
    builder: &mut StepBuilder<'_>,
    states: &[BuiltState<'_>],
    listener: &StateReference,
    target: &StateReference,
    graph: &mut Graph,
) {
    for state in states.iter().filter(|state| listener.matches(state)) {
        let mut step = builder.step(state.chunk, true);
        step.role = StepRole::Listener;

        let targets = states.iter().filter(|state| target.matches(state));
        let step = step
            .after(Requisite::Prereq, state.trial)
            .after(Requisite::Listen, targets.map(|state| state.id));
        graph.add(step);
    }
}

fn listen_error(missing: &StateReference, arg: &StateArg, states: &[BuiltState<'_>]) -> GraphStep {
    let StateReference { module, name } = missing;
    let hint = did_you_mean(name, states.iter().map(|state| &*state.chunk.id));
    let message = format!("{}: no state matches `{module}: {name}`{hint}", arg.origin);

    let label = StepLabel::new(
        "",
        &format!("listen_{name}"),
        "Listen_Error.Listen_Error",
        &format!("listen_{module}"),
    );
    let failure = Failure::new(Reason::InvalidState, message);
    GraphStep::new(label, FailingResource(failure))
}
