//! Resolves requisites and puts the chunks in Salt 3008's run order.
//!
//! Of the states that are ready, the one with the lowest `order` runs next, and a state borrows
//! the `order` of a state that waits directly on it. A state that others `prereq` takes two turns:
//! a trial before them, and the real one after.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use indexmap::IndexMap;
use plimsoll_core::engine::Requisite;

use crate::error::{Result, bail, did_you_mean};
use crate::lowstate::{Diagnostics, LowChunk, ScheduledChunk, split_single_key};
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
const LAST: f64 = 1_000_000.0;

struct Node {
    chunk: usize,
    needs: Vec<(Requisite, usize)>,
    dependents: IndexMap<usize, Vec<Requisite>>,
}

/// Node `n` is chunk `n`; trials follow.
struct Dependencies<'a> {
    chunks: &'a [LowChunk],
    nodes: Vec<Node>,
    trials: HashMap<usize, usize>,
    /// By the kind of reference (a module, `id` or `sls`) and its text.
    index: IndexMap<(&'a str, &'a str), Vec<usize>>,
}

/// After an error the turns are in no useful order.
pub fn run_order(chunks: &[LowChunk], diagnostics: &mut Diagnostics) -> Vec<ScheduledChunk> {
    let (mut graph, mut links) = (Dependencies::new(chunks), 0);
    for (node, chunk) in chunks.iter().enumerate() {
        for (key, relation) in REQUISITES {
            let Some(arg) = chunk.arg(key) else { continue };
            let items = arg
                .value
                .as_sequence()
                .ok_or_else(|| arg.origin.error(format!("`{key}` must be a list")));
            for item in diagnostics.ok_or_report(items).unwrap_or_default() {
                match graph
                    .resolve(&item)
                    .map_err(|error| error.context(format!("`{key}`")).at(&arg.origin))
                {
                    Ok(Ok(targets)) if links + targets.len() > MAX_LINKS => {
                        diagnostics.error(
                            arg.origin.error(format!(
                                "the requisites match more than the limit of {MAX_LINKS} pairs of states"
                            )),
                        );
                        return Vec::new();
                    }
                    Ok(Ok(targets)) => {
                        links += targets.len();
                        targets
                            .into_iter()
                            .for_each(|target| graph.link(node, relation, target));
                    }
                    Ok(Err(missing)) => diagnostics.unresolved_reference(
                        arg.origin
                            .error(format!("`{key}` of `{}`: {missing}", chunk.id)),
                    ),
                    Err(error) => diagnostics.error(error),
                }
            }
        }
    }
    let mut orders = Orders::new(chunks);
    let mut sequence = graph.sequence(&mut orders);
    let mut places = vec![None; graph.nodes.len()];
    sequence
        .iter()
        .enumerate()
        .for_each(|(place, node)| places[*node] = Some(place));
    if let Some(stuck) = places.iter().position(Option::is_none) {
        diagnostics.error(graph.describe_cycle(stuck, &places));
        sequence.extend((0..chunks.len()).filter(|node| places[*node].is_none()));
    }
    let turn = |node: usize| {
        let Node { chunk, needs, .. } = &graph.nodes[node];
        let requisites = needs
            .iter()
            .filter_map(|(relation, need)| Some((*relation, places[*need]?)))
            .collect();
        ScheduledChunk {
            chunk: *chunk,
            is_trial: node >= chunks.len(),
            order: orders.values[*chunk],
            requisites,
        }
    };
    sequence.into_iter().map(turn).collect()
}

impl<'a> Dependencies<'a> {
    fn new(chunks: &'a [LowChunk]) -> Self {
        let mut index: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (at, chunk) in chunks.iter().enumerate() {
            let names = [&*chunk.module, "id"]
                .into_iter()
                .flat_map(|kind| [(kind, &*chunk.id), (kind, &*chunk.name)]);
            for key in names.chain(
                chunk
                    .included_from
                    .iter()
                    .chain([&chunk.sls])
                    .map(|sls| ("sls", &**sls)),
            ) {
                index.entry(key).or_default().push(at);
            }
        }
        let nodes = (0..chunks.len())
            .map(|chunk| Node {
                chunk,
                needs: Vec::new(),
                dependents: IndexMap::new(),
            })
            .collect();
        Self {
            chunks,
            nodes,
            trials: HashMap::new(),
            index,
        }
    }

    /// The chunks that one item of a requisite means, or why there are none.
    fn resolve(&self, item: &Value) -> Result<std::result::Result<Vec<usize>, String>> {
        let (kind, name) = split_single_key(item);
        let kind = kind.as_deref().unwrap_or("id");
        let name = match &name {
            Value::None => return Ok(Ok(Vec::new())),
            _ if kind.contains('.') => bail!("write the module alone, not `{kind}`"),
            Value::Str(name) => &**name,
            other => bail!("expected `- module: ID`, found {}", other.kind()),
        };
        let of_kind = || self.index.iter().filter(|((known, _), _)| *known == kind);
        let found: Vec<usize> = match glob::is_pattern(name) {
            true => of_kind()
                .filter(|((_, known), _)| glob::matches(name, known))
                .flat_map(|(_, at)| at.clone())
                .collect(),
            false => self.index.get(&(kind, name)).cloned().unwrap_or_default(),
        };
        if !found.is_empty() || (kind == "sls" && glob::is_pattern(name)) {
            return Ok(Ok(found));
        }
        let hint = match self.index.get(&("id", name)) {
            Some(others) => format!(
                "; did you mean `{}: {name}`?",
                self.chunks[others[0]].module
            ),
            None => did_you_mean(name, of_kind().map(|((_, known), _)| *known)),
        };
        Ok(Err(format!(
            "no state in this run matches `{kind}: {name}`{hint}"
        )))
    }

    fn edge(&mut self, from: usize, relation: Requisite, to: usize) {
        let relations = self.nodes[from].dependents.entry(to).or_default();
        if !relations.contains(&relation) {
            relations.push(relation);
            self.nodes[to].needs.push((relation, from));
        }
    }

    fn link(&mut self, node: usize, relation: Requisite, target: usize) {
        let source = if relation == Requisite::Prereq {
            self.trial_of(target)
        } else {
            target
        };
        let own_trial = self.trials.get(&node).copied();
        if relation == Requisite::Prereq {
            self.edge(source, relation, node);
            self.edge(node, Requisite::Require, target);
        }
        own_trial
            .into_iter()
            .chain([node])
            .for_each(|dependent| self.edge(source, relation, dependent));
    }

    fn trial_of(&mut self, chunk: usize) -> usize {
        if let Some(trial) = self.trials.get(&chunk) {
            return *trial;
        }
        let trial = self.nodes.len();
        self.nodes.push(Node {
            chunk,
            needs: Vec::new(),
            dependents: IndexMap::new(),
        });
        self.trials.insert(chunk, trial);
        for (relation, need) in self.nodes[chunk]
            .needs
            .clone()
            .into_iter()
            .filter(|(relation, _)| *relation != Requisite::Prereq)
        {
            self.edge(need, relation, trial);
        }
        trial
    }

    /// Leaves out the nodes that a cycle holds up.
    fn sequence(&self, orders: &mut Orders) -> Vec<usize> {
        let mut ticket = |node: usize| {
            let chunk = &self.chunks[self.nodes[node].chunk];
            let own = orders.settle(self.nodes[node].chunk);
            let urgency = own.min(self.most_urgent_dependent(node, &orders.values));
            let label = format!("{}{}{}", chunk.module, chunk.name, chunk.function);
            Reverse((
                sortable(urgency),
                sortable(own),
                label,
                chunk.label().key(),
                node,
            ))
        };
        let mut waiting: Vec<usize> = self.nodes.iter().map(|node| node.needs.len()).collect();
        let mut ready: BinaryHeap<_> = (0..waiting.len())
            .filter(|node| waiting[*node] == 0)
            .map(&mut ticket)
            .collect();
        let mut sequence = Vec::new();
        while let Some(Reverse((.., node))) = ready.pop() {
            sequence.push(node);
            for (dependent, relations) in &self.nodes[node].dependents {
                waiting[*dependent] -= relations.len();
                ready.extend((waiting[*dependent] == 0).then(|| ticket(*dependent)));
            }
        }
        sequence
    }

    /// Salt passes over a dependent whose relation weighs less than one that it has already met.
    fn most_urgent_dependent(&self, node: usize, orders: &[f64]) -> f64 {
        use Requisite::*;
        const BY_WEIGHT: [Requisite; 10] = [
            OnFail,
            OnFailAny,
            OnFailAll,
            Require,
            RequireAny,
            OnChanges,
            OnChangesAny,
            Watch,
            WatchAny,
            Prereq,
        ];
        let (mut heaviest, mut lowest) = (None, f64::INFINITY);
        for (dependent, relations) in &self.nodes[node].dependents {
            let weight = relations
                .iter()
                .filter_map(|relation| BY_WEIGHT.iter().position(|known| known == relation))
                .max();
            if weight >= heaviest {
                (heaviest, lowest) = (weight, lowest.min(orders[self.nodes[*dependent].chunk]));
            }
        }
        lowest
    }

    fn describe_cycle(&self, mut node: usize, places: &[Option<usize>]) -> crate::error::Error {
        let mut path = Vec::new();
        while !path.contains(&node) {
            path.push(node);
            node = self.nodes[node]
                .needs
                .iter()
                .map(|(_, need)| *need)
                .find(|need| places[*need].is_none())
                .unwrap_or(node);
        }
        let chunk = |node: &usize| &self.chunks[self.nodes[*node].chunk];
        let circle = path.iter().skip_while(|step| **step != node).chain([&node]);
        let names: Vec<String> = circle
            .map(|node| format!("`{}: {}`", chunk(node).module, chunk(node).id))
            .collect();
        chunk(&node).origin.error(format!(
            "these requisites form a cycle; remove one: {}",
            names.join(" needs ")
        ))
    }
}

/// Orders differ by no less than a ten-thousandth.
fn sortable(order: f64) -> i128 {
    (order * 1e6).round() as i128
}

struct Orders {
    values: Vec<f64>,
    /// Added when a chunk first becomes ready, which is after its requisites have looked at its order.
    fractions: Vec<f64>,
    cap: f64,
}

impl Orders {
    fn new(chunks: &[LowChunk]) -> Self {
        let written = || {
            chunks.iter().map(|chunk| {
                chunk
                    .arg("order")
                    .map(|arg| arg.value.clone())
                    .unwrap_or_default()
            })
        };
        let cap = written()
            .filter_map(|order| order.int().ok())
            .fold(1, |cap, order| {
                if order >= cap {
                    order.saturating_add(100)
                } else {
                    cap
                }
            }) as f64;
        let value = |order: Value| match order.as_str() {
            Some("first") => 0.0,
            Some("last") => cap + LAST,
            _ => order.as_float().unwrap_or(cap),
        };
        Self {
            values: written().map(value).collect(),
            fractions: chunks
                .iter()
                .map(|chunk| chunk.position as f64 / 10_000.0)
                .collect(),
            cap,
        }
    }

    fn settle(&mut self, chunk: usize) -> f64 {
        self.values[chunk] += std::mem::take(&mut self.fractions[chunk]);
        if self.values[chunk] < 0.0 {
            self.values[chunk] += self.cap + LAST;
        }
        self.values[chunk]
    }
}
