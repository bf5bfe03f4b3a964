//! The `pillar`, `grains` and `config` functions. A missing key gives `''`, not `None`, as in Salt.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/pillar.py>
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/grains.py>
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/config.py>

use crate::error::Result;
use crate::python::{CallArgs, Dict, Value, nested};
use crate::tree::Tree;

/// Calls a function of `pillar` or `grains` on that data. `noun` is `pillar` or `grain`.
pub fn call(data: &Dict, noun: &'static str, function: &str, args: &CallArgs) -> Result<Value> {
    Ok(match function {
        "get" | "fetch" if noun == "grain" => {
            let [key, default, delimiter, _] =
                args.bind(["key", "default", "delimiter", "ordered"])?;
            find_by(data, &key, delimiter)?.unwrap_or_else(|| default.or(""))
        }
        "get" | "fetch" => pillar_get(data, args)?,
        "filter_by" => {
            let [table, key, overrides, default, base] =
                args.bind(["lookup_dict", noun, "merge", "default", "base"])?;
            let table = table.dict()?;
            let selector = find(data, &key.or("os_family"))?;
            nested::filter_by(table, selector, &overrides, &default.or("default"), &base)?
        }
        "has_value" => {
            let [key, _] = args.bind(["key", "value"])?;
            find(data, &key)?.is_some().into()
        }
        "equals" => {
            let [key, wanted] = args.bind(["key", "value"])?;
            let found = find(data, &key)?.unwrap_or("".into());
            (found.to_string() == wanted.to_string()).into()
        }
        "keys" => {
            let [key] = args.bind(["key"])?;
            let found = find(data, &key)?.ok_or("there is no such key")?;
            found.dict()?.keys().into()
        }
        "ls" => data.keys().into(),
        _ if args.positional.is_empty() => data.clone().into(),
        "raw" => data
            .lookup(&args.positional[0])
            .unwrap_or_else(|| Dict::default().into()),
        _ => items(data, args)?.into(),
    })
}

/// The value at a path such as `a:b:c`.
fn find(data: &Dict, key: &Value) -> Result<Option<Value>> {
    find_by(data, key, ":".into())
}

fn find_by(data: &Dict, key: &Value, delimiter: Value) -> Result<Option<Value>> {
    Ok(nested::traverse(
        &data.clone().into(),
        key.defined()?,
        delimiter.or(":").str()?,
    ))
}

fn pillar_get(pillar: &Dict, args: &CallArgs) -> Result<Value> {
    let [key, default, merge, merge_lists, delimiter, ..] = args.bind([
        "key",
        "default",
        "merge",
        "merge_nested_lists",
        "delimiter",
        "pillarenv",
        "saltenv",
        "unmask",
    ])?;
    let found = find_by(pillar, &key, delimiter)?;
    let default = default.or("");
    if !merge.is_true() {
        return Ok(found.unwrap_or(default));
    }

    Ok(match (found, default) {
        (Some(Value::Dict(found)), Value::Dict(default)) => {
            let merged = default.deep_copy();
            nested::merge(&merged, &found, merge_lists.is_true())?;
            merged.into()
        }
        (Some(found @ Value::List(_)), default @ Value::List(_)) => {
            nested::union(&default, &found)?
        }
        (Some(found), _) => found,
        (None, default) => default.deep_copy(),
    })
}

/// Each key that is asked for, with its value.
fn items(data: &Dict, args: &CallArgs) -> Result<Dict> {
    let default = args.named.get("default").unwrap_or("".into());

    let mut entries = Vec::new();
    for key in &args.positional {
        let value = find(data, key)?.unwrap_or_else(|| default.clone());
        entries.push((key.clone(), value));
    }
    Ok(entries.into_iter().collect())
}

/// The first of the options, the grains and the pillar to have the key, or all three merged.
pub fn config(tree: &Tree, follows_path: bool, args: &CallArgs) -> Result<Value> {
    let [
        key,
        default,
        delimiter,
        merge,
        omit_options,
        omit_pillar,
        _,
        omit_grains,
    ] = args.bind([
        "key",
        "default",
        "delimiter",
        "merge",
        "omit_opts",
        "omit_pillar",
        "omit_master",
        "omit_grains",
    ])?;
    let delimiter = delimiter.or(":").text()?;
    let layers = [
        (tree.options(), omit_options),
        (tree.grains().clone(), omit_grains),
        (tree.read_pillar().clone(), omit_pillar),
    ];

    let mut merged = None;
    for (layer, omitted) in layers {
        if omitted.is_true() && !merge.is_true() {
            continue;
        }

        let found = if follows_path {
            nested::traverse(&layer.into(), &key, &delimiter)
        } else {
            layer.lookup(&key)
        };
        let Some(found) = found else { continue };
        if !merge.is_true() {
            return Ok(found);
        }

        merged = Some(match merged {
            Some(above) => merge_over(above, &found)?,
            None => found,
        });
    }

    match merged {
        Some(value) => Ok(value),
        None => key.defined().map(|_| default.or("")),
    }
}

/// Two mappings are merged; of anything else, the upper one wins.
fn merge_over(above: Value, below: &Value) -> Result<Value> {
    if let (Value::Dict(above), Value::Dict(below)) = (&above, below.deep_copy()) {
        nested::merge(&below, above, false)?;
        return Ok(below.into());
    }
    Ok(above)
}
