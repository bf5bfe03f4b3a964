//! Turns `use` and the `_in` requisites into the extensions that they stand for.
//!
//! `requisite_in` in <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>

use std::rc::Rc;

use super::high::{Declaration, HighData, StateBlock};
use crate::lowstate::{Diagnostics, StateArg, split_single_key};
use crate::python::{Dict, Value};

const MAX_IMPLIED: usize = 100_000;
const REVERSED: [&str; 5] = [
    "require_in",
    "watch_in",
    "onfail_in",
    "onchanges_in",
    "prereq_in",
];
const NEVER_INHERITED: [&str; 9] = [
    "name",
    "names",
    "use",
    "use_in",
    "require",
    "watch",
    "prereq",
    "onfail",
    "onchanges",
];

/// Each extension, with the place of the declaration that it extends. `None` if there are too many.
pub fn implied_extensions(
    high: &HighData,
    diagnostics: &mut Diagnostics,
) -> Option<Vec<(usize, StateBlock)>> {
    let mut collector = ExtensionCollector {
        high,
        diagnostics,
        extensions: Vec::new(),
    };

    for (index, declaration) in high.declarations.values().enumerate() {
        for block in &declaration.blocks {
            for arg in &block.args {
                collector.add_argument(index, block, arg);
            }

            if collector.extensions.len() > MAX_IMPLIED {
                let limit = format!(
                    "`use` and the `_in` requisites match more than the limit of {MAX_IMPLIED} states"
                );
                collector.diagnostics.error(block.origin.error(limit));
                return None;
            }
        }
    }
    Some(collector.extensions)
}

/// A state that a requisite refers to.
struct Target {
    module: Rc<str>,
    /// Its ID or its name.
    name: Rc<str>,
}

/// In its methods, `own` is the place of the declaration that holds `block`, which holds `arg`.
struct ExtensionCollector<'a> {
    high: &'a HighData,
    diagnostics: &'a mut Diagnostics,
    extensions: Vec<(usize, StateBlock)>,
}

impl ExtensionCollector<'_> {
    fn add_argument(&mut self, own: usize, block: &StateBlock, arg: &StateArg) {
        let is_use = matches!(&*arg.key, "use" | "use_in");
        if !is_use && !REVERSED.contains(&&*arg.key) {
            return;
        }

        for item in requisite_items(&arg.value) {
            let targets = targets(self.high, &item);
            if targets.is_empty()
                || (is_use && targets.iter().any(|target| self.is_missing(target)))
            {
                let (_, name) = split_single_key(&item);
                let message = format!("`{}: {name}` matches no state, so Salt ignores it", arg.key);
                self.diagnostics.warn(arg.origin.error(message));
            }

            for target in targets {
                if is_use {
                    self.add_use(own, block, arg, &target);
                } else {
                    self.add_reversed(own, block, arg, target);
                }
            }
        }
    }

    fn is_missing(&self, target: &Target) -> bool {
        self.high.find(&target.module, &target.name).is_empty()
    }

    /// `use` takes the target's arguments, and `use_in` gives it ours.
    fn add_use(&mut self, own: usize, block: &StateBlock, arg: &StateArg, target: &Target) {
        for index in self.high.find(&target.module, &target.name) {
            let Some(other) = self.high.declarations[index].block(&target.module) else {
                continue;
            };
            self.extensions.push(if *arg.key == *"use" {
                (own, inherited(other, block))
            } else {
                (index, inherited(block, other))
            });
        }
    }

    /// `require_in` becomes a `require` of the target, and so on.
    fn add_reversed(&mut self, own: usize, block: &StateBlock, arg: &StateArg, target: Target) {
        let Target { module, name } = target;
        let Some(index) = self
            .high
            .find_one(&module, &name, &arg.origin, self.diagnostics)
        else {
            return;
        };
        let declaration = &self.high.declarations[own];
        if self.high.excludes_by_name(&declaration.sls) {
            return;
        }

        let reference = Dict::from_iter([(block.module.clone(), declaration.id.clone())]);
        let requisite = StateArg {
            key: arg.key.trim_end_matches("_in").into(),
            value: vec![Value::from(reference)].into(),
            origin: arg.origin.clone(),
        };
        let extension = StateBlock {
            module,
            function: None,
            args: vec![requisite],
            origin: arg.origin.clone(),
        };
        self.extensions.push((index, extension));
    }
}

/// These requisites may be written as a mapping as well as a list.
fn requisite_items(value: &Value) -> Vec<Value> {
    match value {
        Value::Dict(entries) => entries
            .entries()
            .into_iter()
            .map(|entry| Dict::from_iter([entry]).into())
            .collect(),
        other => other.as_sequence().unwrap_or_default(),
    }
}

/// Each state that one item of a requisite means.
fn targets(high: &HighData, item: &Value) -> Vec<Target> {
    let (module, name) = split_single_key(item);
    let name = name.to_string();

    match module.as_deref() {
        Some("sls") => all_blocks(high)
            .filter(|(declaration, _)| *declaration.sls == *name)
            .map(to_target)
            .collect(),
        Some(module) => vec![Target {
            module: module.into(),
            name: name.into(),
        }],
        None => {
            let by_id = all_blocks(high).find(|(declaration, _)| *declaration.id == *name);
            let found =
                by_id.or_else(|| all_blocks(high).find(|(_, block)| is_named(block, &name)));
            found.map(to_target).into_iter().collect()
        }
    }
}

fn all_blocks(high: &HighData) -> impl Iterator<Item = (&Declaration, &StateBlock)> {
    high.declarations.values().flat_map(|declaration| {
        declaration
            .blocks
            .iter()
            .map(move |block| (declaration, block))
    })
}

fn to_target((declaration, block): (&Declaration, &StateBlock)) -> Target {
    Target {
        module: block.module.clone(),
        name: declaration.id.clone(),
    }
}

fn is_named(block: &StateBlock, name: &str) -> bool {
    block
        .args
        .iter()
        .any(|arg| *arg.key == *"name" && arg.value.as_str() == Some(name))
}

/// The extension that gives `heir` the arguments that it lacks.
fn inherited(from: &StateBlock, heir: &StateBlock) -> StateBlock {
    let args = from
        .args
        .iter()
        .filter(|arg| !heir.has(&arg.key) && is_heritable(&arg.key));
    StateBlock {
        module: heir.module.clone(),
        function: None,
        args: args.cloned().collect(),
        origin: heir.origin.clone(),
    }
}

fn is_heritable(key: &str) -> bool {
    !NEVER_INHERITED.contains(&key) && !REVERSED.contains(&key)
}
