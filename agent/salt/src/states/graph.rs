//! Turns ordered chunks into the engine's graph, with the listeners at its end.

use std::collections::HashMap;
use std::rc::Rc;

use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::{Graph, Label, Relation, Role, Step, StepId};
use plimsoll_core::{Failure, Reason};

use super::conflicts::ConflictingStates;
use super::{FailingResource, StepBuilder};
use crate::error::did_you_mean;
use crate::lowstate::{Diagnostics, LowChunk, ScheduledChunk, split_single_key};
use crate::python::Value;
use crate::tree::Tree;

/// The graph and its generation.
pub fn build_graph(
    tree: &Rc<Tree>,
    chunks: &[LowChunk],
    turns: &[ScheduledChunk],
    is_highstate: bool,
    diagnostics: &mut Diagnostics,
) -> (Graph, String) {
    let mut builder = StepBuilder {
        tree,
        chunks,
        conflicts: ConflictingStates::among(chunks),
        diagnostics,
        generation: Algorithm::Sha256.hasher(),
        batch: None,
    };
    let (mut graph, mut ids, mut trials) = (Graph::default(), Vec::new(), HashMap::new());
    let mut watched = vec![false; turns.len()];
    for (_, place) in turns
        .iter()
        .flat_map(|turn| &turn.requisites)
        .filter(|(relation, _)| relation.notifies())
    {
        watched[*place] = true;
    }
    let mut batch_start = 0;
    for (place, turn) in turns.iter().enumerate() {
        // A state joins a package transaction only if nothing could stop it that did not stop the first.
        let is_implied = |need: &(Relation, usize)| {
            need.0 == Relation::Require
                && (need.1 >= batch_start || turns[batch_start].requisites.contains(need))
        };
        let is_plain = !turn.is_trial
            && !trials.contains_key(&turn.chunk)
            && *chunks[turn.chunk].module == *"pkg";
        if !is_plain || watched[place] || !turn.requisites.iter().all(is_implied) {
            builder.batch = None;
        }
        let before = builder.batch.clone();
        let mut step = builder.step(&chunks[turn.chunk], false);
        if !before
            .zip(builder.batch.as_ref())
            .is_some_and(|(before, now)| Rc::ptr_eq(&before, now))
        {
            batch_start = place;
        }
        builder.batch = builder.batch.take().filter(|_| is_plain);
        step.requisites = turn
            .requisites
            .iter()
            .filter_map(|(relation, need)| Some((*relation, *ids.get(*need)?)))
            .collect();
        step.role = if turn.is_trial {
            Role::Trial
        } else {
            trials
                .get(&turn.chunk)
                .copied()
                .map_or(Role::Ordinary, Role::AfterTrial)
        };
        ids.push(graph.add(step));
        if turn.is_trial {
            trials.insert(turn.chunk, ids[place]);
        }
    }
    let real: Vec<(&LowChunk, StepId)> = turns
        .iter()
        .zip(ids)
        .filter(|(turn, _)| !turn.is_trial)
        .map(|(turn, id)| (&chunks[turn.chunk], id))
        .collect();
    let trial_of = |chunk: &LowChunk| {
        trials
            .iter()
            .find(|(at, _)| std::ptr::eq(&chunks[**at], chunk))
            .map(|(_, id)| *id)
    };
    add_listeners(&mut builder, &real, &trial_of, &mut graph);
    if is_highstate && chunks.is_empty() {
        let failure = Failure::new(
            Reason::NoStates,
            "the top file gives this machine no states; check its targets and the SLS files that they name",
        );
        graph.add(Step::new(
            Label::new("", "states", "no.None", "states"),
            FailingResource(failure),
        ));
    }
    (graph, builder.generation.hex()[..12].to_owned())
}

/// A module, and an ID or a name.
type Reference = (String, String);

fn add_listeners(
    builder: &mut StepBuilder<'_>,
    steps: &[(&LowChunk, StepId)],
    trial_of: &dyn Fn(&LowChunk) -> Option<StepId>,
    graph: &mut Graph,
) {
    let named = |(module, name): Reference| {
        steps.iter().filter(move |(chunk, _)| {
            *chunk.module == module && (*chunk.id == name || *chunk.name == name)
        })
    };
    let reference = |item: &Value| match split_single_key(item) {
        (Some(module), name) => (module, name.to_string()),
        (None, name) => {
            let found = steps.iter().find(|(chunk, _)| {
                [&chunk.id, &chunk.name]
                    .iter()
                    .any(|own| name.as_str() == Some(own))
            });
            (
                found.map_or("id", |(chunk, _)| &chunk.module).to_owned(),
                name.to_string(),
            )
        }
    };
    let mut dangling = Vec::new();
    for (chunk, _) in steps {
        for arg in ["listen", "listen_in"]
            .into_iter()
            .filter_map(|key| chunk.arg(key))
        {
            for other in arg.value.one_or_many().iter().map(reference) {
                if named(other.clone()).next().is_none() {
                    let hint = did_you_mean(&other.1, steps.iter().map(|(chunk, _)| &*chunk.id));
                    dangling.push((
                        other.clone(),
                        format!(
                            "{}: no state matches `{}: {}`{hint}",
                            arg.origin, other.0, other.1
                        ),
                    ));
                }
                let own = (chunk.module.to_string(), chunk.id.to_string());
                let (listener, heard) = if *arg.key == *"listen" {
                    (own, other)
                } else {
                    (other, own)
                };
                for (listener, _) in named(listener) {
                    let step = Step {
                        role: Role::Listener,
                        ..builder.step(listener, true)
                    }
                    .after(Relation::Prereq, trial_of(listener));
                    graph
                        .add(step.after(Relation::Listen, named(heard.clone()).map(|(_, id)| *id)));
                }
            }
        }
    }
    // Salt finds these only once everything else has run.
    for ((module, name), message) in dangling {
        let label = Label::new(
            "",
            &format!("listen_{name}"),
            "Listen_Error.Listen_Error",
            &format!("listen_{module}"),
        );
        graph.add(Step::new(
            label,
            FailingResource(Failure::new(Reason::InvalidState, message)),
        ));
    }
}
