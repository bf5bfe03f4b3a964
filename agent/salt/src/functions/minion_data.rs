//! The `pillar`, `grains` and `config` functions. A missing key gives `''`, not `None`, as in Salt.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/pillar.py>
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/grains.py>
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/config.py>

use crate::error::{Error, Result, bail};
use crate::python::{CallArgs, Dict, Value, nested};
use crate::tree::Tree;

/// Calls a function of `pillar` or `grains` on that data. `noun` is `pillar` or `grain`.
pub fn call(data: &Dict, noun: &'static str, function: &str, args: &CallArgs) -> Result<Value> {
    Ok(match function {
        "get" | "fetch" => {
            let [key, default, delimiter, _] =
                args.bind(["key", "default", "delimiter", "ordered"])?;
            find_by(data, &key, delimiter)?.unwrap_or_else(|| default.or(""))
        }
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

/// `pillar.get`, which follows two of the minion's options.
pub fn pillar_get(tree: &Tree, args: &CallArgs) -> Result<Value> {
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
    let found = find_by(tree.read_pillar(), &key, delimiter)?;
    if found.is_none() && default.is_undefined() && tree.config.is_on("pillar_raise_on_missing") {
        bail!("the pillar has no key `{key}`");
    }

    let merge_lists = match merge_lists.given() {
        Some(given) => given.is_true(),
        None => tree.config.is_on("pillar_merge_lists"),
    };
    let default = default.or("");
    if !merge.is_true() {
        return Ok(found.unwrap_or(default));
    }

    Ok(match (found, default) {
        (Some(Value::Dict(found)), Value::Dict(default)) => {
            let merged = default.deep_copy();
            nested::merge(&merged, &found, merge_lists)?;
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

/// The first of the options, the grains and the pillar to have the key, or all of them merged.
pub fn config(tree: &Tree, follows_path: bool, args: &CallArgs) -> Result<Value> {
    let [
        key,
        default,
        delimiter,
        merge,
        omit_options,
        omit_pillar,
        omit_master,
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
        (tree.options().clone(), omit_options),
        (tree.grains().clone(), omit_grains),
        (tree.read_pillar().clone(), omit_pillar),
        (master_options(tree), omit_master),
    ];

    // With `overwrite`, a top-level key hides the same key in the layers below, whole.
    let top_key = key.text()?;
    let top_key = top_key.split(&delimiter).next().unwrap_or_default();
    let overwrites = merge.as_str() == Some("overwrite") && tree.notes.allows_newer_rule();

    let mut merged = None;
    for (layer, omitted) in layers {
        if omitted.is_true() && !merge.is_true() {
            continue;
        }

        let found = if follows_path {
            nested::traverse(&layer.clone().into(), &key, &delimiter)
        } else {
            layer.lookup(&key)
        };
        if overwrites && layer.get(top_key).is_some() {
            merged = found;
            break;
        }

        let Some(found) = found else { continue };
        if found
            .as_str()
            .is_some_and(|text| text.starts_with("sdb://"))
        {
            return Err(Error::unsupported(format!(
                "`{key}` is an `sdb://` address, and those are not supported"
            )));
        }
        if !merge.is_true() {
            return Ok(found);
        }

        merged = Some(match merged {
            Some(above) => merge_over(above, &found)?,
            None => found,
        });
    }

    let found = merged.or_else(|| module_default(tree, &key));
    Ok(found.unwrap_or_else(|| default.or("")))
}

/// Those of the `config` module's own `DEFAULTS` that name a file of the system.
fn module_default(tree: &Tree, key: &Value) -> Option<Value> {
    let path = match key.as_str()? {
        "hosts.file" => "/etc/hosts",
        "aliases.file" => "/etc/aliases",
        "ca.cert_base_path" => "/etc/pki",
        _ => return None,
    };
    tree.notes.allows_newer_rule().then(|| path.into())
}

/// Salt looks last in the pillar's `master`, where `pillar_opts` would put the master's options.
fn master_options(tree: &Tree) -> Dict {
    match tree.read_pillar().get("master") {
        Some(Value::Dict(options)) if tree.notes.allows_newer_rule() => options,
        _ => Dict::default(),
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
