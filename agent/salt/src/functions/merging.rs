//! The functions of `defaults` and `slsutil` that merge mappings.

use crate::error::{Error, Result};
use crate::python::{CallArgs, Dict, Value, nested};

pub fn call(name: &str, args: &CallArgs) -> Result<Value> {
    let or_empty = |value: &Value| {
        value
            .given()
            .map_or(Ok(Dict::default()), |value| value.dict().cloned())
    };
    let merged = |into: Dict, from: &Value, join_lists: bool| {
        nested::merge(&into, &or_empty(from)?, join_lists).map(|()| into)
    };
    let smart = |into: Dict, from: &Value, strategy: &Value, join_lists: &Value| {
        match strategy.as_str().unwrap_or("smart") {
            "overwrite" => into.update(from.dict()?),
            "list" => {
                let from = from.dict()?;
                let paired = |(key, ours): (Value, Value)| {
                    let value = from
                        .lookup(&key)
                        .map_or(ours.clone(), |theirs| vec![ours, theirs].into());
                    (key, value)
                };
                return Ok(into.entries().into_iter().map(paired).collect());
            }
            "smart" | "recurse" | "none" => {}
            other => {
                return Err(Error::unsupported(format!(
                    "the strategy `{other}` is not supported"
                )));
            }
        }
        merged(into, from, join_lists.is_true())
    };
    Ok(Value::Dict(match name {
        "defaults.deepcopy" => return Ok(args.bind(["source"])?[0].deep_copy()),
        "defaults.merge" => {
            let [into, from, join_lists, in_place, _] =
                args.bind(["dest", "src", "merge_lists", "in_place", "convert_none"])?;
            let into = if in_place.or(true).is_true() {
                into.dict()?.clone()
            } else {
                or_empty(&into)?.deep_copy()
            };
            merged(into, &from, join_lists.is_true())?
        }
        "defaults.update" => {
            let [nodes, defaults, join_lists, in_place, _] = args.bind([
                "dest",
                "defaults",
                "merge_lists",
                "in_place",
                "convert_none",
            ])?;
            let nodes = if in_place.or(true).is_true() {
                nodes.dict()?.clone()
            } else {
                or_empty(&nodes)?.deep_copy()
            };
            let join_lists = join_lists.or(true).is_true();
            for (node, own) in nodes.entries() {
                nodes.set(
                    node,
                    merged(or_empty(&defaults)?.deep_copy(), &own, join_lists)?,
                );
            }
            nodes
        }
        "slsutil.update" => {
            let [into, from, deep, join_lists] =
                args.bind(["dest", "upd", "recursive_update", "merge_lists"])?;
            smart(
                into.dict()?.clone(),
                &from,
                &(!deep.or(true).is_true()).then_some("overwrite").into(),
                &join_lists,
            )?
        }
        "slsutil.merge" => {
            let [first, second, strategy, _, join_lists] =
                args.bind(["obj_a", "obj_b", "strategy", "renderer", "merge_lists"])?;
            smart(first.dict()?.deep_copy(), &second, &strategy, &join_lists)?
        }
        _ => {
            let [all, strategy, _, join_lists] =
                args.bind(["lst", "strategy", "renderer", "merge_lists"])?;
            all.items()?
                .iter()
                .try_fold(Dict::default(), |into, from| {
                    smart(into.deep_copy(), from, &strategy, &join_lists)
                })?
        }
    }))
}
