//! Flattens high data to Salt's low state: one chunk for each function and name.
//!
//! `compile_high_data` in <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>

use super::high::{Declaration, HighData, StateBlock};
use crate::error::{Result, bail};
use crate::lowstate::{Diagnostics, LowChunk, StateArg, split_single_key};
use crate::python::{Value, ops};

const MAX_STATES: usize = 100_000;

/// A state with a fault is reported and left out.
pub fn flatten(high: HighData, diagnostics: &mut Diagnostics) -> Vec<LowChunk> {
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
    block: &StateBlock,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<LowChunk>> {
    let id = &declaration.id;
    let Some(function) = block.function.clone() else {
        bail!("`{id}` names no function of `{}`", block.module)
    };

    let mut chunk = LowChunk {
        module: block.module.clone(),
        function,
        id: id.clone(),
        name: id.clone(),
        sls: declaration.sls.clone(),
        included_from: declaration.included_from.clone(),
        args: Vec::new(),
        position: 0,
        origin: block.origin.clone(),
    };
    let names = set_arguments(&mut chunk, &block.args, diagnostics)?;
    if names.is_empty() {
        return Ok(vec![watch_as_require(chunk)]);
    }

    // One more than the limit is enough for the caller to refuse the tree.
    let names = ops::unique(names).into_iter().take(MAX_STATES + 1);
    names
        .enumerate()
        .map(|(index, entry)| chunk_for_name(&chunk, index + 1, &entry))
        .collect()
}

/// Sets all but `names`, whose items it gives back.
fn set_arguments(
    chunk: &mut LowChunk,
    args: &[StateArg],
    diagnostics: &mut Diagnostics,
) -> Result<Vec<Value>> {
    let mut names = Vec::new();
    for arg in args {
        if *arg.key == *"names" {
            let Some(items) = arg.value.as_sequence() else {
                return Err(arg.origin.error("`names` must be a list"));
            };
            names.extend(items);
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
    Ok(names)
}

/// An item of `names` is a name, or a name with arguments of its own.
fn chunk_for_name(shared: &LowChunk, position: usize, entry: &Value) -> Result<LowChunk> {
    let (name, overrides) = match split_single_key(entry) {
        (Some(name), overrides) => (name, overrides.one_or_many()),
        (None, name) => (name.to_string(), Vec::new()),
    };

    let mut chunk = LowChunk {
        name: name.into(),
        position,
        ..shared.clone()
    };
    for arguments in &overrides {
        for (key, value) in arguments.dict()?.entries() {
            chunk.set(StateArg {
                key: key.to_string().into(),
                value,
                origin: shared.origin.clone(),
            });
        }
    }
    Ok(watch_as_require(chunk))
}

/// To a module with no `mod_watch`, `watch` is only `require`.
fn watch_as_require(mut chunk: LowChunk) -> LowChunk {
    if chunk.has_mod_watch() {
        return chunk;
    }

    for (watch, require) in [("watch", "require"), ("watch_any", "require_any")] {
        let Some(at) = chunk
            .args
            .iter()
            .position(|arg| *arg.key == *watch && arg.value.as_sequence().is_some())
        else {
            continue;
        };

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
    chunk
}
