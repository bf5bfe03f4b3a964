//! Puts the chunks in Salt 3008's run order.
//!
//! Of the states that are ready, the one with the lowest `order` runs next, and a state borrows
//! the `order` of a state that waits directly on it. A state that others `prereq` takes two turns:
//! a trial before them, and the real one after.
//!
//! `aggregate_and_order_chunks` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/requisite.py>

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use plimsoll_core::engine::Requisite;

use super::requisites::{GraphNode, RequisiteGraph};
use crate::error::Error;
use crate::lowstate::{Diagnostics, LowChunk, ScheduledChunk};
use crate::python::Value;

/// How far past every other order `last` is.
const LAST: f64 = 1_000_000.0;

/// After an error the turns are in no useful order.
pub fn run_order(chunks: &[LowChunk], diagnostics: &mut Diagnostics) -> Vec<ScheduledChunk> {
    let Some(graph) = RequisiteGraph::build(chunks, diagnostics) else {
        return Vec::new();
    };
    let mut orders = Orders::new(chunks);
    let mut sequence = sequence(&graph, &mut orders);

    let mut places = vec![None; graph.nodes.len()];
    for (place, node) in sequence.iter().enumerate() {
        places[*node] = Some(place);
    }
    if let Some(stuck) = places.iter().position(Option::is_none) {
        diagnostics.error(describe_cycle(&graph, stuck, &places));
        // The states that are held up are still built, so that their own faults are reported.
        sequence.extend((0..chunks.len()).filter(|node| places[*node].is_none()));
    }

    let mut turns = Vec::with_capacity(sequence.len());
    for node in sequence {
        let GraphNode { chunk, needs, .. } = &graph.nodes[node];
        let requisites = needs
            .iter()
            .filter_map(|(requisite, need)| Some((*requisite, places[*need]?)))
            .collect();
        turns.push(ScheduledChunk {
            chunk: *chunk,
            is_trial: node >= chunks.len(),
            order: orders.values[*chunk],
            requisites,
        });
    }
    turns
}

/// Of the nodes that are ready, the one with the least key runs next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortKey {
    /// Its own order, or that of a dependent if it is lower.
    borrowed_order: i128,
    own_order: i128,
    /// The module, the name and the function, run together.
    label: String,
    tag: String,
    node: usize,
}

/// The nodes in run order, but for those that a cycle holds up.
fn sequence(graph: &RequisiteGraph<'_>, orders: &mut Orders) -> Vec<usize> {
    let mut unmet: Vec<usize> = graph.nodes.iter().map(|node| node.needs.len()).collect();
    let mut ready: BinaryHeap<_> = (0..unmet.len())
        .filter(|node| unmet[*node] == 0)
        .map(|node| Reverse(sort_key(graph, node, orders)))
        .collect();

    let mut sequence = Vec::new();
    while let Some(Reverse(SortKey { node, .. })) = ready.pop() {
        sequence.push(node);
        for (dependent, requisites) in &graph.nodes[node].dependents {
            unmet[*dependent] -= requisites.len();
            if unmet[*dependent] == 0 {
                ready.push(Reverse(sort_key(graph, *dependent, orders)));
            }
        }
    }
    sequence
}

/// For a node that has just become ready, which settles its order.
fn sort_key(graph: &RequisiteGraph<'_>, node: usize, orders: &mut Orders) -> SortKey {
    let chunk = graph.chunk(node);
    let own = orders.settle(graph.nodes[node].chunk);
    let borrowed = own.min(lowest_dependent_order(graph, node, &orders.values));

    SortKey {
        borrowed_order: sortable(borrowed),
        own_order: sortable(own),
        label: format!("{}{}{}", chunk.module, chunk.name, chunk.function),
        tag: chunk.label().key(),
        node,
    }
}

/// Salt passes over a dependent whose requisite weighs less than one that it has already met.
fn lowest_dependent_order(graph: &RequisiteGraph<'_>, node: usize, orders: &[f64]) -> f64 {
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

    let mut heaviest = None;
    let mut lowest = f64::INFINITY;
    for (dependent, requisites) in &graph.nodes[node].dependents {
        let weight = requisites
            .iter()
            .filter_map(|requisite| BY_WEIGHT.iter().position(|known| known == requisite))
            .max();
        if weight >= heaviest {
            heaviest = weight;
            lowest = lowest.min(orders[graph.nodes[*dependent].chunk]);
        }
    }
    lowest
}

/// Follows unmet needs from a node that has no place, until one comes round again.
fn describe_cycle(graph: &RequisiteGraph<'_>, mut node: usize, places: &[Option<usize>]) -> Error {
    let mut path = Vec::new();
    while !path.contains(&node) {
        path.push(node);
        let mut needs = graph.nodes[node].needs.iter().map(|(_, need)| *need);
        node = needs.find(|need| places[*need].is_none()).unwrap_or(node);
    }

    let cycle = path.iter().skip_while(|step| **step != node).chain([&node]);
    let names: Vec<String> = cycle
        .map(|step| graph.chunk(*step))
        .map(|chunk| format!("`{}: {}`", chunk.module, chunk.id))
        .collect();
    graph.chunk(node).origin.error(format!(
        "these requisites form a cycle; remove one: {}",
        names.join(" needs ")
    ))
}

/// Orders differ by no less than a ten-thousandth.
fn sortable(order: f64) -> i128 {
    (order * 1e6).round() as i128
}

/// The `order` of each chunk, as a number.
///
/// `order_chunks` in <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>
struct Orders {
    values: Vec<f64>,
    /// Added when a chunk first becomes ready, which is after its requisites have looked at its
    /// order.
    fractions: Vec<f64>,
    /// Past every written order; that of a chunk which has none.
    cap: f64,
}

impl Orders {
    fn new(chunks: &[LowChunk]) -> Self {
        let mut cap = 1;
        for chunk in chunks {
            if let Ok(order) = written_order(chunk).int()
                && order >= cap
            {
                cap = order.saturating_add(100);
            }
        }
        let cap = cap as f64;

        Self {
            values: chunks
                .iter()
                .map(|chunk| numeric_order(&written_order(chunk), cap))
                .collect(),
            fractions: chunks
                .iter()
                .map(|chunk| chunk.position as f64 / 10_000.0)
                .collect(),
            cap,
        }
    }

    /// The final order of a chunk. A negative one counts back from `last`.
    fn settle(&mut self, chunk: usize) -> f64 {
        self.values[chunk] += std::mem::take(&mut self.fractions[chunk]);
        if self.values[chunk] < 0.0 {
            self.values[chunk] += self.cap + LAST;
        }
        self.values[chunk]
    }
}

fn written_order(chunk: &LowChunk) -> Value {
    chunk
        .arg("order")
        .map(|arg| arg.value.clone())
        .unwrap_or_default()
}

fn numeric_order(order: &Value, cap: f64) -> f64 {
    match order.as_str() {
        Some("first") => 0.0,
        Some("last") => cap + LAST,
        _ => order.as_float().unwrap_or(cap),
    }
}
