//! The functions of `defaults` and `slsutil` that merge mappings.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/defaults.py>
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/slsutil.py>

use crate::error::{Error, Result};
use crate::python::{CallArgs, Dict, Value, nested};

/// Calls `name`. Unless it says to copy, the first mapping is changed in place, as in Salt.
pub fn call(name: &str, args: &CallArgs) -> Result<Value> {
    Ok(Value::Dict(match name {
        "defaults.deepcopy" => return Ok(args.bind(["source"])?[0].deep_copy()),
        "defaults.merge" => {
            let [into, from, merge_lists, in_place, _] =
                args.bind(["dest", "src", "merge_lists", "in_place", "convert_none"])?;
            merge_deeply(destination(&into, in_place)?, &from, merge_lists.is_true())?
        }
        "defaults.update" => defaults_update(args)?,
        "slsutil.update" => {
            let [into, from, recursive, merge_lists] =
                args.bind(["dest", "upd", "recursive_update", "merge_lists"])?;
            let strategy = if recursive.or(true).is_true() {
                "smart"
            } else {
                "overwrite"
            };
            merge_by(into.dict()?.clone(), &from, &strategy.into(), &merge_lists)?
        }
        "slsutil.merge" => {
            let [first, second, strategy, _, merge_lists] =
                args.bind(["obj_a", "obj_b", "strategy", "renderer", "merge_lists"])?;
            merge_by(first.dict()?.deep_copy(), &second, &strategy, &merge_lists)?
        }
        _ => {
            let [all, strategy, _, merge_lists] =
                args.bind(["lst", "strategy", "renderer", "merge_lists"])?;
            let mut merged = Dict::default();
            for from in all.items()? {
                merged = merge_by(merged.deep_copy(), &from, &strategy, &merge_lists)?;
            }
            merged
        }
    }))
}

/// Lays each value of a mapping over its own copy of the defaults.
fn defaults_update(args: &CallArgs) -> Result<Dict> {
    let [nodes, defaults, merge_lists, in_place, _] = args.bind([
        "dest",
        "defaults",
        "merge_lists",
        "in_place",
        "convert_none",
    ])?;
    let nodes = destination(&nodes, in_place)?;
    let merge_lists = merge_lists.or(true).is_true();

    for (node, own) in nodes.entries() {
        let defaults = dict_or_empty(&defaults)?.deep_copy();
        nodes.set(node, merge_deeply(defaults, &own, merge_lists)?);
    }
    Ok(nodes)
}

fn dict_or_empty(value: &Value) -> Result<Dict> {
    match value.given() {
        Some(value) => value.dict().cloned(),
        None => Ok(Dict::default()),
    }
}

/// The mapping itself, or a copy of it.
fn destination(value: &Value, in_place: Value) -> Result<Dict> {
    if in_place.or(true).is_true() {
        value.dict().cloned()
    } else {
        Ok(dict_or_empty(value)?.deep_copy())
    }
}

fn merge_deeply(into: Dict, from: &Value, merge_lists: bool) -> Result<Dict> {
    nested::merge(&into, &dict_or_empty(from)?, merge_lists)?;
    Ok(into)
}

/// `merge` in <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/dictupdate.py>
fn merge_by(into: Dict, from: &Value, strategy: &Value, merge_lists: &Value) -> Result<Dict> {
    match strategy.as_str().unwrap_or("smart") {
        "overwrite" => into.update(from.dict()?),
        "list" => return Ok(pair_up(&into, from.dict()?)),
        "smart" | "recurse" | "none" => {}
        other => {
            return Err(Error::unsupported(format!(
                "the strategy `{other}` is not supported"
            )));
        }
    }
    merge_deeply(into, from, merge_lists.is_true())
}

/// The keys of `first`, with a list of both values where `second` has the key too.
fn pair_up(first: &Dict, second: &Dict) -> Dict {
    let paired = Dict::default();
    for (key, ours) in first.entries() {
        let value: Value = match second.lookup(&key) {
            Some(theirs) => vec![ours, theirs].into(),
            None => ours,
        };
        paired.set(key, value);
    }
    paired
}
