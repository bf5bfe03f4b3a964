//! Flattens high data to Salt's low state: one chunk for each function and name.

use super::high::{Block, Declaration, High};
use crate::error::{Result, bail};
use crate::lowstate::{Diagnostics, LowChunk, StateArg, split_single_key};
use crate::python::{Value, ops};

const MAX_STATES: usize = 100_000;

pub fn flatten(high: High, diagnostics: &mut Diagnostics) -> Vec<LowChunk> {
    let mut chunks = Vec::new();
    for declaration in high.declarations.into_values() {
        for block in &declaration.blocks {
            let made = chunks_of(&declaration, block, diagnostics)
                .map_err(|error| error.at(&block.origin));
            chunks.extend(diagnostics.ok_or_report(made).unwrap_or_default());
            if chunks.len() > MAX_STATES {
                diagnostics.error(block.origin.error(format!(
                    "the tree has more than the limit of {MAX_STATES} states"
                )));
                return Vec::new();
            }
        }
    }
    chunks
}

fn chunks_of(
    declaration: &Declaration,
    block: &Block,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<LowChunk>> {
    let Declaration {
        id,
        sls,
        included_from,
        ..
    } = declaration;
    let Some(function) = block.function.clone() else {
        bail!("`{id}` names no function of `{}`", block.module)
    };
    let (module, origin, included_from) = (
        block.module.clone(),
        block.origin.clone(),
        included_from.clone(),
    );
    let mut chunk = LowChunk {
        module,
        function,
        id: id.clone(),
        name: id.clone(),
        sls: sls.clone(),
        included_from,
        args: Vec::new(),
        position: 0,
        origin,
    };
    let mut names = Vec::new();
    for arg in &block.args {
        if *arg.key == *"names" {
            names.extend(
                arg.value
                    .as_sequence()
                    .ok_or_else(|| arg.origin.error("`names` must be a list"))?,
            );
        } else if *arg.key == *"name" && arg.value.as_str().is_none() {
            diagnostics.warn(arg.origin.error(format!(
                "`name` is {}, so Salt uses the ID instead; put it in quotes",
                arg.value.kind()
            )));
        } else if let Some(lost) = chunk.set(arg.clone()) {
            diagnostics.warn(lost.origin.error(format!(
                "`{}` is given again at {}, so Salt ignores this one",
                lost.key, arg.origin
            )));
        }
    }
    if names.is_empty() {
        return Ok(vec![watch_as_require(chunk)]);
    }
    let named = |(index, entry): (usize, Value)| {
        let (name, overrides) = match split_single_key(&entry) {
            (Some(name), overrides) => (name, overrides.one_or_many()),
            (None, name) => (name.to_string(), Vec::new()),
        };
        let mut chunk = LowChunk {
            name: name.into(),
            position: index + 1,
            ..chunk.clone()
        };
        for overrides in &overrides {
            for (key, value) in overrides.dict()?.entries() {
                chunk.set(StateArg {
                    key: key.to_string().into(),
                    value,
                    origin: block.origin.clone(),
                });
            }
        }
        Ok(watch_as_require(chunk))
    };
    ops::unique(names)
        .into_iter()
        .take(MAX_STATES + 1)
        .enumerate()
        .map(named)
        .collect()
}

fn watch_as_require(mut chunk: LowChunk) -> LowChunk {
    for (watch, require) in [("watch", "require"), ("watch_any", "require_any")] {
        if let Some(at) = chunk
            .args
            .iter()
            .position(|arg| *arg.key == *watch && arg.value.as_sequence().is_some())
            .filter(|_| !chunk.has_mod_watch())
        {
            let watched = chunk.args.remove(at);
            let required = chunk
                .arg(require)
                .map(|arg| arg.value.one_or_many())
                .unwrap_or_default();
            chunk.set(StateArg {
                key: require.into(),
                value: [required, watched.value.one_or_many()].concat().into(),
                ..watched
            });
        }
    }
    chunk
}
