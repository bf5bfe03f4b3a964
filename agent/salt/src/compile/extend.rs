//! Applies `extend`, then `use` and the `_in` requisites, which Salt turns into extensions, then `exclude`.

use std::rc::Rc;

use super::high::{Block, Declaration, High};
use super::order::REQUISITES;
use crate::error::{SourceLocation, did_you_mean};
use crate::lowstate::{Diagnostics, StateArg, split_single_key};
use crate::python::{Dict, Value, glob};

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

pub fn reconcile(high: &mut High, diagnostics: &mut Diagnostics) {
    for extension in std::mem::take(&mut high.extensions) {
        let Some(first) = extension.blocks.first() else {
            continue;
        };
        let target = match high.declarations.get_index_of(&extension.id) {
            Some(index) => Some(index),
            None => only(
                high,
                &first.module,
                &extension.id,
                &extension.origin,
                diagnostics,
            ),
        };
        if let Some(index) = target.filter(|_| {
            !high
                .excluded_files
                .iter()
                .any(|name| **name == *extension.sls)
        }) {
            extension
                .blocks
                .into_iter()
                .for_each(|block| extend(&mut high.declarations[index], block));
        }
    }
    let mut implied = Vec::new();
    for (index, declaration) in high.declarations.values().enumerate() {
        for block in &declaration.blocks {
            block
                .args
                .iter()
                .for_each(|arg| imply(high, (index, block), arg, &mut implied, diagnostics));
            if implied.len() > MAX_IMPLIED {
                let limit = format!(
                    "`use` and the `_in` requisites match more than the limit of {MAX_IMPLIED} states"
                );
                return diagnostics.error(block.origin.error(limit));
            }
        }
    }
    implied
        .into_iter()
        .for_each(|(index, block)| extend(&mut high.declarations[index], block));
    let High {
        declarations,
        excluded_files,
        excluded_ids,
        ..
    } = high;
    declarations.retain(|id, declaration| {
        !excluded_ids.iter().any(|excluded| **excluded == **id)
            && !excluded_files
                .iter()
                .any(|name| glob::matches(name, &declaration.sls))
    });
}

fn extend(declaration: &mut Declaration, extension: Block) {
    let Some(block) = declaration
        .blocks
        .iter_mut()
        .find(|block| block.module == extension.module)
    else {
        return declaration.blocks.push(extension);
    };
    block.function = extension.function.or(block.function.take());
    for arg in extension.args {
        if *arg.key == *"name" {
            block.args.retain(|ours| *ours.key != *"names");
        }
        let is_requisite =
            *arg.key == *"listen" || REQUISITES.iter().any(|(name, _)| **name == *arg.key);
        match block.args.iter_mut().rfind(|ours| ours.key == arg.key) {
            Some(ours) if is_requisite => {
                ours.value = [ours.value.one_or_many(), arg.value.one_or_many()]
                    .concat()
                    .into()
            }
            Some(ours) => *ours = arg,
            None => block.args.push(arg),
        }
    }
}

/// The declarations with a state of this module that have this ID, or else any argument of this value.
fn find(high: &High, module: &str, name: &str) -> Vec<usize> {
    fn of<'a>(declaration: &'a Declaration, module: &str) -> Option<&'a Block> {
        declaration
            .blocks
            .iter()
            .find(|block| *block.module == *module)
    }
    if let Some((index, ..)) = high
        .declarations
        .get_full(name)
        .filter(|(.., declaration)| of(declaration, module).is_some())
    {
        return vec![index];
    }
    let mentions = |block: &Block| {
        block
            .args
            .iter()
            .any(|arg| arg.value.as_str() == Some(name))
    };
    (0..high.declarations.len())
        .filter(|index| of(&high.declarations[*index], module).is_some_and(mentions))
        .collect()
}

fn only(
    high: &High,
    module: &str,
    name: &str,
    origin: &SourceLocation,
    diagnostics: &mut Diagnostics,
) -> Option<usize> {
    match find(high, module, name)[..] {
        [index] => return Some(index),
        [] => {
            let hint = did_you_mean(name, high.declarations.keys().map(|id| &**id));
            diagnostics.unresolved_reference(origin.error(format!(
                "no `{module}` state has the ID or name `{name}`{hint}"
            )));
        }
        _ => diagnostics.error(origin.error(format!(
            "several `{module}` states mention `{name}`; refer to one by its ID"
        ))),
    }
    None
}

/// The module and the ID or name of each state that one item of a requisite means.
fn targets(high: &High, item: &Value) -> Vec<(Rc<str>, Rc<str>)> {
    let blocks = || {
        high.declarations.values().flat_map(|declaration| {
            declaration
                .blocks
                .iter()
                .map(move |block| (declaration, block))
        })
    };
    let pair = |(declaration, block): (&Declaration, &Block)| {
        (block.module.clone(), declaration.id.clone())
    };
    let (module, name) = split_single_key(item);
    let name = name.to_string();
    match module.as_deref() {
        Some("sls") => blocks()
            .filter(|(declaration, _)| *declaration.sls == *name)
            .map(pair)
            .collect(),
        Some(module) => vec![(module.into(), name.into())],
        None => {
            let is_named = |block: &Block| {
                block
                    .args
                    .iter()
                    .any(|arg| *arg.key == *"name" && arg.value.as_str() == Some(&name))
            };
            let by_id = blocks().find(|(declaration, _)| *declaration.id == *name);
            by_id
                .or_else(|| blocks().find(|(_, block)| is_named(block)))
                .map(pair)
                .into_iter()
                .collect()
        }
    }
}

fn imply(
    high: &High,
    (own, block): (usize, &Block),
    arg: &StateArg,
    implied: &mut Vec<(usize, Block)>,
    diagnostics: &mut Diagnostics,
) {
    let declaration = &high.declarations[own];
    let is_use = matches!(&*arg.key, "use" | "use_in");
    if !is_use && !REVERSED.contains(&&*arg.key) {
        return;
    }
    let items = match &arg.value {
        Value::Dict(entries) => entries
            .entries()
            .into_iter()
            .map(|entry| Dict::from_iter([entry]).into())
            .collect(),
        other => other.as_sequence().unwrap_or_default(),
    };
    for item in items {
        let targets = targets(high, &item);
        if targets.is_empty()
            || (is_use
                && targets
                    .iter()
                    .any(|(module, name)| find(high, module, name).is_empty()))
        {
            diagnostics.warn(arg.origin.error(format!(
                "`{}: {}` matches no state, so Salt ignores it",
                arg.key,
                split_single_key(&item).1
            )));
        }
        for (module, name) in targets {
            if is_use {
                for index in find(high, &module, &name) {
                    let Some(other) = high.declarations[index]
                        .blocks
                        .iter()
                        .find(|other| other.module == module)
                    else {
                        continue;
                    };
                    implied.push(if *arg.key == *"use" {
                        (own, inherited(other, block))
                    } else {
                        (index, inherited(block, other))
                    });
                }
            } else if let Some(index) = only(high, &module, &name, &arg.origin, diagnostics)
                && !high
                    .excluded_files
                    .iter()
                    .any(|excluded| **excluded == *declaration.sls)
            {
                let value =
                    vec![Dict::from_iter([(block.module.clone(), declaration.id.clone())]).into()]
                        .into();
                let args = vec![StateArg {
                    key: arg.key.trim_end_matches("_in").into(),
                    value,
                    origin: arg.origin.clone(),
                }];
                implied.push((
                    index,
                    Block {
                        module,
                        function: None,
                        args,
                        origin: arg.origin.clone(),
                    },
                ));
            }
        }
    }
}

/// The extension that gives `heir` the arguments that it lacks.
fn inherited(from: &Block, heir: &Block) -> Block {
    let passes = |arg: &&StateArg| {
        !heir.has(&arg.key)
            && !NEVER_INHERITED.contains(&&*arg.key)
            && !REVERSED.contains(&&*arg.key)
    };
    Block {
        module: heir.module.clone(),
        function: None,
        args: from.args.iter().filter(passes).cloned().collect(),
        origin: heir.origin.clone(),
    }
}
