//! Compiles a Salt tree to the engine's graph, following Salt 3008. Start with [`compile`].
//!
//! What Salt could do and plimsoll cannot is refused here, all at once. A state that Salt would
//! fail, such as one with a relative path, compiles to a step that fails.
//!
//! Each module imports only from those above it, and `compile` and `states` never from each other:
//!
//! | Module | Holds |
//! |---|---|
//! | `error` | A fault in a tree, and its file and line |
//! | `python` | Python's values, and the libraries that show through Salt: `re`, `json`, PyYAML |
//! | `jinja` | The template engine, with Salt's filters |
//! | `tree` | The files, grains and pillar of one run |
//! | `lowstate` | Chunks and their arguments: what `compile` hands to `states` |
//! | `functions` | The execution functions, `salt[...]`, that templates and guards call |
//! | `compile` | From top files and SLS files to chunks in run order |
//! | `states` | From chunks to the engine's resources |

mod compile;
mod error;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod jinja;
mod lowstate;
mod python;
mod states;
mod tree;

use std::rc::Rc;

use plimsoll_core::engine::Graph;
use plimsoll_core::machine::Machine;
use serde_json::Value as Json;

pub use self::tree::{
    InterfaceAddress, NodeConfigurator, SystemFacts, TreeInput, TreeNotes, TreeRules,
};
use crate::lowstate::Diagnostics;
use crate::tree::Tree;

/// A tree that can be applied.
pub struct CompiledTree {
    pub graph: Graph,
    /// About what Salt itself would ignore, and what it has and plimsoll lacks.
    pub warnings: Vec<String>,
    /// Gathers more of those while the states run.
    pub notes: Rc<TreeNotes>,
    /// A short hash of the states and what they would write.
    pub generation: String,
}

/// A tree's states in run order, as `state.show_lowstate` gives them.
pub struct LowState {
    pub states: Vec<Json>,
    pub warnings: Vec<String>,
}

/// Compiles the named SLS files, or with none named, those that the top file gives this machine.
/// Templates may look at the machine. The error is every reason why the tree cannot be applied.
pub fn compile(
    input: TreeInput,
    names: &[String],
    machine: &dyn Machine,
) -> Result<CompiledTree, Vec<String>> {
    let mut diagnostics = Diagnostics::default();
    let tree = open(input)?;
    let chunks = compile::load_chunks(&tree, names, machine, &mut diagnostics)
        .map_err(|errors| with_notes(errors, &tree))?;
    let turns = compile::run_order(&chunks, &mut diagnostics);

    let (graph, generation) =
        states::build_graph(&tree, &chunks, &turns, names.is_empty(), &mut diagnostics);
    let warnings = conclude(diagnostics, &tree)?;

    let is_held = tree.input.held_generations.contains(&generation);
    tree.is_generation_held.set(is_held);
    Ok(CompiledTree {
        graph,
        warnings,
        notes: tree.notes.clone(),
        generation,
    })
}

/// Lists the states, whether or not they are supported.
pub fn low_state(
    input: TreeInput,
    names: &[String],
    machine: &dyn Machine,
) -> Result<LowState, Vec<String>> {
    let mut diagnostics = Diagnostics::default();
    let tree = open(input)?;
    let chunks = compile::load_chunks(&tree, names, machine, &mut diagnostics)
        .map_err(|errors| with_notes(errors, &tree))?;
    let turns = compile::run_order(&chunks, &mut diagnostics);
    let warnings = conclude(diagnostics, &tree)?;

    let states = turns
        .iter()
        .filter(|turn| !turn.is_trial)
        .map(|turn| chunks[turn.chunk].to_json(turn.order))
        .collect();
    Ok(LowState { states, warnings })
}

fn open(input: TreeInput) -> Result<Rc<Tree>, Vec<String>> {
    let tree = Tree::new(input).map_err(|error| vec![error.to_string()])?;
    Ok(Rc::new(tree))
}

/// All the warnings, or else all the errors.
fn conclude(mut diagnostics: Diagnostics, tree: &Tree) -> Result<Vec<String>, Vec<String>> {
    diagnostics.ok_or_report(tree.notes.check());
    diagnostics.ok_or_report(tree.memory.check());
    diagnostics
        .check()
        .map_err(|errors| with_notes(errors, tree))?;
    Ok([tree.notes.take_warnings(), diagnostics.warnings()].concat())
}

/// A grain or an option that is missing is often why a template fails.
fn with_notes(mut errors: Vec<String>, tree: &Tree) -> Vec<String> {
    let notes = tree.notes.take_warnings();
    errors.extend(notes.iter().map(|note| format!("warning: {note}")));
    errors
}
