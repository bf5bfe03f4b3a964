//! Turns ordered chunks into the engine's graph, with the listeners at its end.

use std::collections::HashMap;
use std::rc::Rc;

use plimsoll_core::digest::Algorithm;
use plimsoll_core::engine::{Graph, GraphStep, Requisite, StepId, StepRole};
use plimsoll_core::machine::StepLabel;
use plimsoll_core::{Failure, Reason};

use super::builder::StepBuilder;
use super::conflicts::ConflictingStates;
use super::listeners::{BuiltState, add_listeners};
use super::resource::FailingResource;
use crate::lowstate::{Diagnostics, LowChunk, ScheduledChunk};
use crate::tree::Tree;

const GENERATION_DIGITS: usize = 12;

/// The graph and its generation. The graph may be run only if `diagnostics` gains no error.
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
        transaction: None,
    };
    let mut graph = Graph::default();

    let states = add_states(&mut builder, turns, &mut graph);
    add_listeners(&mut builder, &states, &mut graph);
    if is_highstate && chunks.is_empty() {
        graph.add(no_states());
    }

    let generation = builder.generation.hex()[..GENERATION_DIGITS].to_owned();
    (graph, generation)
}

/// Adds a step for each turn. Returns all but the trials, which are the dry runs of a `prereq`.
fn add_states<'a>(
    builder: &mut StepBuilder<'a>,
    turns: &[ScheduledChunk],
    graph: &mut Graph,
) -> Vec<BuiltState<'a>> {
    let chunks = builder.chunks;
    let watched = watched_turns(turns);
    let mut ids: Vec<StepId> = Vec::new();
    let mut trials: HashMap<usize, StepId> = HashMap::new();
    let mut states = Vec::new();
    let mut transaction_start = 0;

    for (place, turn) in turns.iter().enumerate() {
        let chunk = &chunks[turn.chunk];
        let trial = trials.get(&turn.chunk).copied();

        let may_share = !turn.is_trial && trial.is_none() && *chunk.module == *"pkg";
        if !may_share || watched[place] || !needs_no_more_than(turn, turns, transaction_start) {
            builder.transaction = None;
        }
        let offered = builder.transaction.clone();

        let mut step = builder.step(chunk, false);

        match (&offered, &builder.transaction) {
            (Some(offered), Some(open)) if Rc::ptr_eq(offered, open) => {}
            _ => transaction_start = place,
        }
        if !may_share {
            builder.transaction = None;
        }

        step.requisites = turn
            .requisites
            .iter()
            .filter_map(|(relation, need)| Some((*relation, *ids.get(*need)?)))
            .collect();
        step.role = match trial {
            _ if turn.is_trial => StepRole::Trial,
            Some(trial) => StepRole::AfterTrial(trial),
            None => StepRole::Ordinary,
        };

        let id = graph.add(step);
        ids.push(id);
        if turn.is_trial {
            trials.insert(turn.chunk, id);
        } else {
            states.push(BuiltState { chunk, id, trial });
        }
    }
    states
}

/// For each turn, whether a change there notifies another state.
fn watched_turns(turns: &[ScheduledChunk]) -> Vec<bool> {
    let mut watched = vec![false; turns.len()];
    for (relation, place) in turns.iter().flat_map(|turn| &turn.requisites) {
        if relation.notifies() {
            watched[*place] = true;
        }
    }
    watched
}

/// A state joins a package transaction only if nothing could stop it that did not stop the first.
fn needs_no_more_than(turn: &ScheduledChunk, turns: &[ScheduledChunk], first: usize) -> bool {
    turn.requisites.iter().all(|requisite @ (relation, place)| {
        *relation == Requisite::Require
            && (*place >= first || turns[first].requisites.contains(requisite))
    })
}

/// The failed state that Salt reports for an empty highstate.
fn no_states() -> GraphStep {
    let failure = Failure::new(
        Reason::NoStates,
        "the top file gives this machine no states; check its targets and the SLS files \
         that they name",
    );
    let label = StepLabel::new("", "states", "no.None", "states");
    GraphStep::new(label, FailingResource(failure))
}
