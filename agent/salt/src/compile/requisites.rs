//! Resolves each requisite to the chunks that it means, and links them in a graph.
//!
//! `add_requisites` in <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/requisite.py>

use std::collections::HashMap;

use indexmap::IndexMap;
use plimsoll_core::engine::Requisite;

use crate::error::{Result, bail, did_you_mean};
use crate::lowstate::{Diagnostics, LowChunk, StateArg, split_single_key};
use crate::python::{Value, glob};

/// In the order that Salt links them.
pub const REQUISITES: [(&str, Requisite); 10] = [
    ("require", Requisite::Require),
    ("require_any", Requisite::RequireAny),
    ("watch", Requisite::Watch),
    ("watch_any", Requisite::WatchAny),
    ("prereq", Requisite::Prereq),
    ("onfail", Requisite::OnFail),
    ("onfail_any", Requisite::OnFailAny),
    ("onfail_all", Requisite::OnFailAll),
    ("onchanges", Requisite::OnChanges),
    ("onchanges_any", Requisite::OnChangesAny),
];
const MAX_LINKS: usize = 1_000_000;

/// A chunk, or the trial of one that others `prereq`.
pub struct GraphNode {
    pub chunk: usize,
    /// The nodes that it waits for.
    pub needs: Vec<(Requisite, usize)>,
    /// The nodes that wait for it.
    pub dependents: IndexMap<usize, Vec<Requisite>>,
}

impl GraphNode {
    fn new(chunk: usize) -> Self {
        Self {
            chunk,
            needs: Vec::new(),
            dependents: IndexMap::new(),
        }
    }
}

/// YamlNode `n` is chunk `n`; trials follow.
pub struct RequisiteGraph<'a> {
    pub nodes: Vec<GraphNode>,
    chunks: &'a [LowChunk],
    /// The node of each chunk's trial.
    trials: HashMap<usize, usize>,
    /// By the kind of reference (a module, `id` or `sls`) and its text.
    index: IndexMap<(&'a str, &'a str), Vec<usize>>,
    links: usize,
}

/// What one item of a requisite means.
enum Resolution {
    Chunks(Vec<usize>),
    /// Says what was looked for, with a hint.
    NotFound(String),
}

impl<'a> RequisiteGraph<'a> {
    /// A requisite with a fault is reported and left out. `None` if there are too many links.
    pub fn build(chunks: &'a [LowChunk], diagnostics: &mut Diagnostics) -> Option<Self> {
        let mut graph = Self::unlinked(chunks);
        for (node, chunk) in chunks.iter().enumerate() {
            for (key, requisite) in REQUISITES {
                let Some(arg) = chunk.arg(key) else { continue };
                let linked = graph.add_requisite(node, requisite, arg, diagnostics);
                diagnostics.ok_or_report(linked)?;
            }
        }
        Some(graph)
    }

    /// The chunk that a node runs, or tries.
    pub fn chunk(&self, node: usize) -> &'a LowChunk {
        &self.chunks[self.nodes[node].chunk]
    }

    fn unlinked(chunks: &'a [LowChunk]) -> Self {
        let mut index: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (at, chunk) in chunks.iter().enumerate() {
            for kind in [&*chunk.module, "id"] {
                index.entry((kind, &*chunk.id)).or_default().push(at);
                index.entry((kind, &*chunk.name)).or_default().push(at);
            }
            for sls in chunk.included_from.iter().chain([&chunk.sls]) {
                index.entry(("sls", &**sls)).or_default().push(at);
            }
        }

        Self {
            nodes: (0..chunks.len()).map(GraphNode::new).collect(),
            chunks,
            trials: HashMap::new(),
            index,
            links: 0,
        }
    }

    /// Fails only past the limit of links; any other fault goes to `diagnostics`.
    fn add_requisite(
        &mut self,
        node: usize,
        requisite: Requisite,
        arg: &StateArg,
        diagnostics: &mut Diagnostics,
    ) -> Result<()> {
        let StateArg { key, value, origin } = arg;
        let Some(items) = value.as_sequence() else {
            diagnostics.error(origin.error(format!("`{key}` must be a list")));
            return Ok(());
        };

        for item in items {
            match self.resolve(&item) {
                Ok(Resolution::Chunks(targets)) => {
                    self.links += targets.len();
                    if self.links > MAX_LINKS {
                        return Err(origin.error(format!("the requisites match more than the limit of {MAX_LINKS} pairs of states")));
                    }
                    for target in targets {
                        self.link(node, requisite, target);
                    }
                }
                Ok(Resolution::NotFound(why)) => {
                    let message = format!("`{key}` of `{}`: {why}", self.chunks[node].id);
                    diagnostics.unresolved_reference(origin.error(message));
                }
                Err(error) => diagnostics.error(error.context(format!("`{key}`")).at(origin)),
            }
        }
        Ok(())
    }

    fn resolve(&self, item: &Value) -> Result<Resolution> {
        let (kind, name) = split_single_key(item);
        let kind = kind.as_deref().unwrap_or("id");
        let name = match &name {
            Value::None => return Ok(Resolution::Chunks(Vec::new())),
            _ if kind.contains('.') => bail!("write the module alone, not `{kind}`"),
            Value::Str(name) => &**name,
            other => bail!("expected `- module: ID`, found {}", other.kind()),
        };

        let of_kind = self.index.iter().filter(|((known, _), _)| *known == kind);
        let found: Vec<usize> = if glob::is_pattern(name) {
            of_kind
                .clone()
                .filter(|((_, known), _)| glob::matches(name, known))
                .flat_map(|(_, at)| at.clone())
                .collect()
        } else {
            self.index.get(&(kind, name)).cloned().unwrap_or_default()
        };
        if !found.is_empty() || (kind == "sls" && glob::is_pattern(name)) {
            return Ok(Resolution::Chunks(found));
        }

        let hint = match self.index.get(&("id", name)) {
            Some(others) => format!(
                "; did you mean `{}: {name}`?",
                self.chunks[others[0]].module
            ),
            None => did_you_mean(name, of_kind.map(|((_, known), _)| *known)),
        };
        Ok(Resolution::NotFound(format!(
            "no state in this run matches `{kind}: {name}`{hint}"
        )))
    }

    /// Makes a node, and its trial if it has one, wait for a target. With `prereq` they wait for
    /// the target's trial instead, and the target itself waits for the node.
    fn link(&mut self, node: usize, requisite: Requisite, target: usize) {
        let mut awaited = target;
        if requisite == Requisite::Prereq {
            awaited = self.trial_of(target);
            self.add_edge(awaited, requisite, node);
            self.add_edge(node, Requisite::Require, target);
        }

        if let Some(&own_trial) = self.trials.get(&node) {
            self.add_edge(awaited, requisite, own_trial);
        }
        self.add_edge(awaited, requisite, node);
    }

    fn add_edge(&mut self, from: usize, requisite: Requisite, to: usize) {
        let requisites = self.nodes[from].dependents.entry(to).or_default();
        if !requisites.contains(&requisite) {
            requisites.push(requisite);
            self.nodes[to].needs.push((requisite, from));
        }
    }

    /// A new trial takes on the needs that its chunk has so far, but for those of `prereq`.
    fn trial_of(&mut self, chunk: usize) -> usize {
        if let Some(trial) = self.trials.get(&chunk) {
            return *trial;
        }

        let trial = self.nodes.len();
        self.nodes.push(GraphNode::new(chunk));
        self.trials.insert(chunk, trial);

        for (requisite, need) in self.nodes[chunk].needs.clone() {
            if requisite != Requisite::Prereq {
                self.add_edge(need, requisite, trial);
            }
        }
        trial
    }
}
