//! The methods of Python's [lists] and [dicts], and the way in to those of text.
//!
//! [lists]: <https://docs.python.org/3/library/stdtypes.html#mutable-sequence-types>
//! [dicts]: <https://docs.python.org/3/library/stdtypes.html#mapping-types-dict>

use std::cell::RefCell;

use super::{CallArgs, Dict, Value, has_word, ops, strings, within_item_limit};
use crate::error::{Result, bail};

const DICT: &str = "clear copy fromkeys get items keys pop popitem setdefault update values";
const LIST: &str = "append clear copy count extend index insert pop remove reverse sort";

/// Whether `value.name` is a method.
pub fn exists(value: &Value, name: &str) -> bool {
    let names = match value {
        Value::Dict(_) => DICT,
        Value::List(_) => LIST,
        Value::Tuple(_) => "count index",
        Value::Str(_) => strings::METHODS,
        _ => return false,
    };
    has_word(names, name)
}

/// `value.name(...)`. Ask [`exists`] first: an unknown name is taken for another method.
pub fn call(value: &Value, name: &str, args: &CallArgs) -> Result<Value> {
    match (value, name) {
        (Value::Str(text), _) => strings::call(text, name, args),
        (Value::Dict(dict), _) => dict_method(dict, name, args),
        (_, "count" | "index") => search_sequence(value, name, args),
        (Value::List(items), _) => list_method(value, items, name, args),
        _ => bail!("{} has no method `{name}`", value.kind()),
    }
}

/// `count` and `index`, which lists and tuples share.
fn search_sequence(sequence: &Value, name: &str, args: &CallArgs) -> Result<Value> {
    let [wanted] = args.bind(["value"])?;
    let items = sequence.items()?;

    let mut found = (0..items.len()).filter(|at| items[*at] == wanted);
    if name == "count" {
        return Ok(found.count().into());
    }
    Ok(found.next().ok_or("the item is not in the list")?.into())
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

/// Entries as `dict.items` gives them: a tuple each.
pub fn pairs(entries: Vec<(Value, Value)>) -> Vec<Value> {
    entries
        .into_iter()
        .map(|(key, value)| Value::tuple([key, value]))
        .collect()
}

fn dict_method(dict: &Dict, name: &str, args: &CallArgs) -> Result<Value> {
    if name == "update" {
        for (key, value) in make_dict(args)?.entries() {
            store(dict, key, value)?;
        }
        return Ok(Value::None);
    }

    let [key, default] = args.bind(["key", "default"])?;
    Ok(match name {
        "fromkeys" => {
            let made = Dict::default();
            for key in key.items()? {
                key.hashable()?;
                made.set(key, default.clone().or(Value::None));
            }
            made.into()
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
        // `clear`.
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

    match name {
        "append" => insert_items(list, items, len, args.bind(["object"])?.into())?,
        "extend" => insert_items(list, items, len, args.bind(["iterable"])?[0].items()?)?,
        "insert" => {
            let [at, item] = args.bind(["index", "object"])?;
            let at = at.int()?;
            let nearest_end = if at < 0 { 0 } else { len };
            let at = ops::position(at, len).unwrap_or(nearest_end);
            insert_items(list, items, at, vec![item])?;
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
            let sorted = ops::sorted(list.items()?, reverse.is_true(), &|item| Ok(item.clone()))?;
            items.replace(sorted);
        }
        "reverse" => items.borrow_mut().reverse(),
        "copy" => return Ok(list.items()?.into()),
        // `clear`.
        _ => items.borrow_mut().clear(),
    }
    Ok(Value::None)
}

/// Adds all of `added` to `items`, the inside of `list`, or none if that would pass a limit.
fn insert_items(
    list: &Value,
    items: &RefCell<Vec<Value>>,
    at: usize,
    added: Vec<Value>,
) -> Result<()> {
    within_item_limit(items.borrow().len() + added.len())?;
    for item in &added {
        item.fits_in(list)?;
    }

    items.borrow_mut().splice(at..at, added);
    Ok(())
}
