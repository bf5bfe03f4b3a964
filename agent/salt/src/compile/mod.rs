//! From SLS files to steps: render, merge into Salt's high data, flatten to its low state, order.

mod extend;
mod high;
mod low;
mod order;
mod pillar;
mod sls;
mod steps;
mod top;

use std::rc::Rc;

use plimsoll_core::engine::Graph;
use plimsoll_core::machine::Machine;
use serde_json::Value as Json;

pub use high::Arg;
pub use low::Chunk;
pub use sls::render_text;
pub use top::is_target;

use self::sls::Loader;
use crate::error::Error;
use crate::tree::{Input, Root, Tree};

/// Salt loads Python from these folders of a tree.
const MODULE_FOLDERS: [&str; 9] = [
    "_modules",
    "_states",
    "_grains",
    "_renderers",
    "_pillar",
    "_utils",
    "_serializers",
    "_matchers",
    "_executors",
];

pub struct Compiled {
    pub graph: Graph,
    /// About what Salt itself would ignore.
    pub warnings: Vec<String>,
    /// A short hash of the states and what they would write.
    pub generation: String,
}

/// What stops a tree, and what is only worth saying.
#[derive(Default)]
pub struct Findings {
    errors: Vec<Error>,
    warnings: Vec<Error>,
    /// A file did not load, so a state that seems to be missing may well be in it.
    incomplete: bool,
}

impl Findings {
    pub fn error(&mut self, error: Error) {
        self.errors.push(error);
    }

    /// For a reference to a state that was not found.
    fn dangling(&mut self, error: Error) {
        if !self.incomplete {
            self.error(error);
        }
    }

    pub fn warn(&mut self, warning: Error) {
        self.warnings.push(warning);
    }

    pub fn keep<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.error(error)).ok()
    }

    fn check(&self) -> Result<(), Vec<String>> {
        if self.errors.is_empty() {
            Ok(())
        } else {
            Err(messages(&self.errors))
        }
    }
}

fn messages(errors: &[Error]) -> Vec<String> {
    errors
        .iter()
        .map(Error::to_string)
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect()
}

/// Compiles the named SLS files, or with none named, those that the top file gives this machine.
/// Templates may look at the machine. The error is every reason why the tree cannot be applied.
pub fn compile(
    input: Input,
    names: &[String],
    machine: &dyn Machine,
) -> Result<Compiled, Vec<String>> {
    let mut findings = Findings::default();
    let (tree, chunks) = lower(input, names, machine, &mut findings)?;
    let turns = order::sort(&chunks, &mut findings);
    let (graph, generation) = steps::build(&tree, &chunks, &turns, names.is_empty(), &mut findings);
    findings.check()?;
    tree.has_held.set((tree.input.has_held)(&generation));
    Ok(Compiled {
        graph,
        warnings: messages(&findings.warnings),
        generation,
    })
}

/// The states in run order, as `state.show_lowstate` gives them, whether or not they are supported.
pub fn low_state(
    input: Input,
    names: &[String],
    machine: &dyn Machine,
) -> Result<Vec<Json>, Vec<String>> {
    let mut findings = Findings::default();
    let (_, chunks) = lower(input, names, machine, &mut findings)?;
    let turns = order::sort(&chunks, &mut findings);
    findings.check()?;
    Ok(turns
        .iter()
        .filter(|turn| !turn.is_trial)
        .map(|turn| chunks[turn.chunk].to_json(turn.order))
        .collect())
}

fn lower(
    input: Input,
    names: &[String],
    machine: &dyn Machine,
    findings: &mut Findings,
) -> Result<(Rc<Tree>, Vec<Chunk>), Vec<String>> {
    let tree = Rc::new(Tree::new(input).map_err(|error| vec![error.to_string()])?);
    pillar::load(&mut Loader::new(&tree, Root::Pillar, machine, findings));
    // States rendered from half a pillar would only add misleading errors.
    findings.check()?;
    refuse_python(&tree, findings);
    let mut loader = Loader::new(&tree, Root::States, machine, findings);
    let wanted = match names {
        [] => top::matches(&mut loader),
        _ => names
            .iter()
            .flat_map(|names| names.split(','))
            .map(|name| top::Wanted::named(name.trim()))
            .collect(),
    };
    let mut high = high::load(&mut loader, &wanted);
    findings.incomplete = !findings.errors.is_empty();
    extend::reconcile(&mut high, findings);
    let chunks = low::flatten(high, findings);
    Ok((tree, chunks))
}

fn refuse_python(tree: &Tree, findings: &mut Findings) {
    for folder in MODULE_FOLDERS {
        let files = findings
            .keep(tree.walk(Root::States, folder))
            .unwrap_or_default();
        for (file, _) in files.iter().filter(|(file, _)| file.ends_with(".py")) {
            findings.error(Error::unsupported(format!(
                "{folder}/{file}:1: a tree's own Python modules are not supported; remove it and what uses it"
            )));
        }
    }
}
