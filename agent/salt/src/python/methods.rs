//! The methods of lists and dicts.

use std::cell::RefCell;

use super::{CallArgs, Dict, Value, list_contains, ops, strings, within_item_limit};
use crate::error::{Result, bail};

const DICT: &str = "clear copy fromkeys get items keys pop popitem setdefault update values";
const LIST: &str = "append clear copy count extend index insert pop remove reverse sort";

pub fn exists(value: &Value, name: &str) -> bool {
    let names = match value {
        Value::Dict(_) => DICT,
        Value::List(_) => LIST,
        Value::Tuple(_) => "count index",
        Value::Str(_) => strings::METHODS,
        _ => return false,
    };
    list_contains(names, name)
}

pub fn call(value: &Value, name: &str, args: &CallArgs) -> Result<Value> {
    match (value, name) {
        (Value::Str(text), _) => strings::call(text, name, args),
        (Value::Dict(dict), _) => dict_method(dict, name, args),
        (_, "count" | "index") => {
            let ([wanted], items) = (args.bind(["value"])?, value.items()?);
            let mut found = (0..items.len()).filter(|at| items[*at] == wanted);
            Ok(if name == "count" {
                found.count()
            } else {
                found.next().ok_or("the item is not in the list")?
            }
            .into())
        }
        (Value::List(items), _) => list_method(value, items, name, args),
        _ => bail!("{} has no method `{name}`", value.kind()),
    }
}

/// Stores a value in a dict that a template can already reach.
pub fn store(dict: &Dict, key: Value, value: Value) -> Result<()> {
    key.hashable()?;
    value.fits_in(&dict.clone().into())?;
    dict.set(key, value);
    Ok(())
}

/// Python's `dict(...)`.
pub fn make_dict(args: &CallArgs) -> Result<Dict> {
    let dict = Dict::default();
    for source in &args.positional {
        if let Value::Dict(other) = source {
            dict.update(other);
            continue;
        }
        for pair in source.items()? {
            let [key, value] = <[Value; 2]>::try_from(pair.items()?)
                .map_err(|_| "expected pairs of key and value")?;
            dict.set(key.hashable()?.clone(), value);
        }
    }
    dict.update(&args.named);
    Ok(dict)
}

pub fn pairs(entries: Vec<(Value, Value)>) -> Vec<Value> {
    entries
        .into_iter()
        .map(|(key, value)| Value::tuple([key, value]))
        .collect()
}

fn dict_method(dict: &Dict, name: &str, args: &CallArgs) -> Result<Value> {
    if name == "update" {
        make_dict(args)?
            .entries()
            .into_iter()
            .try_for_each(|(key, value)| store(dict, key, value))?;
        return Ok(Value::None);
    }
    let [key, default] = args.bind(["key", "default"])?;
    Ok(match name {
        "fromkeys" => {
            let entry =
                |key: &Value| Ok((key.hashable()?.clone(), default.clone().or(Value::None)));
            key.items()?
                .iter()
                .map(entry)
                .collect::<Result<Dict>>()?
                .into()
        }
        "get" => dict
            .lookup(key.hashable()?)
            .unwrap_or_else(|| default.or(Value::None)),
        "keys" => dict.keys().into(),
        "values" => dict.entries().into_iter().map(|(_, value)| value).collect(),
        "items" => pairs(dict.entries()).into(),
        "copy" => dict.copy().into(),
        "pop" => match dict.remove(key.hashable()?) {
            None if default.is_undefined() => bail!("there is no key `{key}`"),
            removed => removed.unwrap_or(default),
        },
        "popitem" => {
            let (key, value) = dict.entries().pop().ok_or("the mapping is empty")?;
            dict.remove(&key);
            Value::tuple([key, value])
        }
        "setdefault" => {
            let value = dict.lookup(&key).unwrap_or_else(|| default.or(Value::None));
            store(dict, key, value.clone())?;
            value
        }
        _ => {
            dict.clear();
            Value::None
        }
    })
}

fn list_method(
    list: &Value,
    items: &RefCell<Vec<Value>>,
    name: &str,
    args: &CallArgs,
) -> Result<Value> {
    let len = items.borrow().len();
    let splice = |at: usize, added: Vec<Value>| {
        within_item_limit(len + added.len())?;
        added.iter().try_for_each(|item| item.fits_in(list))?;
        items.borrow_mut().splice(at..at, added);
        Ok::<_, crate::error::Error>(())
    };
    match name {
        "append" => splice(len, args.bind(["object"])?.into())?,
        "extend" => splice(len, args.bind(["iterable"])?[0].items()?)?,
        "insert" => {
            let [at, item] = args.bind(["index", "object"])?;
            let at = at.int()?;
            splice(
                ops::position(at, len).unwrap_or(if at < 0 { 0 } else { len }),
                vec![item],
            )?;
        }
        "pop" => {
            let [at] = args.bind(["index"])?;
            let at =
                ops::position(at.or(-1_i64).int()?, len).ok_or("the list has no such index")?;
            return Ok(items.borrow_mut().remove(at));
        }
        "remove" => {
            let at = call(list, "index", args)?.int()?;
            items.borrow_mut().remove(at as usize);
        }
        "sort" => {
            let [reverse] = list.size().and(args.bind(["reverse"]))?;
            items.replace(ops::sorted(list.items()?, reverse.is_true(), &|item| {
                Ok(item.clone())
            })?);
        }
        "reverse" => items.borrow_mut().reverse(),
        "copy" => return Ok(list.items()?.into()),
        _ => items.borrow_mut().clear(),
    }
    Ok(Value::None)
}
