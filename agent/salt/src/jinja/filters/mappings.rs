//! Salt's filters that compare, build and change mappings.

use crate::error::{Result, bail};
use crate::python::{CallArgs, Dict, Value, methods, ops};

/// `compare_dicts` of
/// [`salt.utils.data`](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/data.py>): the
/// `old` and `new` of each key that differs, with empty text for a side that lacks it.
pub fn compare(value: &Value, args: &CallArgs) -> Result<Dict> {
    let [new] = args.bind(["new"])?;
    let old = value.dict()?;
    let new = new.dict()?;

    let changes = Dict::default();
    for key in ops::unique([new.keys(), old.keys()].concat()) {
        if old.lookup(&key) != new.lookup(&key) {
            let sides = [("old", old), ("new", new)]
                .map(|(side, all)| (side, all.lookup(&key).unwrap_or("".into())));
            changes.set(key, Dict::from_iter(sides));
        }
    }
    Ok(changes)
}

/// A list of `{key, value}`. The keys of a list are its indices.
pub fn to_entries(value: &Value) -> Result<Value> {
    let entry = |(key, value)| Dict::from_iter([("key", key), ("value", value)]);
    Ok(match value.as_sequence() {
        Some(items) => (0_i64..).map(Value::Int).zip(items).map(entry).collect(),
        None => value.dict()?.entries().into_iter().map(entry).collect(),
    })
}

/// The reverse of [`to_entries`]. The fields may be in any case, and `name` stands for `key`.
pub fn from_entries(entries: &[Value]) -> Result<Dict> {
    let made = Dict::default();
    for entry in entries {
        let fields = entry
            .dict()?
            .entries()
            .into_iter()
            .map(|(name, value)| (name.to_string().to_lowercase(), value));
        let fields: Dict = fields.collect();

        let key = ["key", "name"]
            .into_iter()
            .filter_map(|name| fields.get(name))
            .find(Value::is_true);
        if let Some(key) = key {
            methods::store(&made, key, fields.get("value").into())?;
        }
    }
    Ok(made)
}

/// `set_dict_key_value` and its kin in
/// [`salt.utils.dictupdate`](<https://github.com/saltstack/salt/blob/v3008.4/salt/utils/dictupdate.py>).
/// `action` is `set`, `update`, `append` or `extend`. Changes `root` in place.
pub fn change_nested(action: &str, root: &Value, args: &CallArgs) -> Result<Value> {
    let [path, value, delimiter, _] = args.bind(["keys", "value", "delimiter", "ordered_dict"])?;
    let delimiter = delimiter.or(":");
    let mut keys: Vec<&str> = path.str()?.split(delimiter.str()?).collect();
    let last = keys.pop().unwrap_or_default();

    // Whatever is on the way and is no mapping is replaced by one.
    let mut parent = root.clone();
    for key in keys {
        if !matches!(parent.dict()?.get(key), Some(Value::Dict(_))) {
            methods::store(parent.dict()?, key.into(), Dict::default().into())?;
        }
        parent = set_default(&parent, key, Value::None)?;
    }

    match action {
        "set" => methods::store(parent.dict()?, last.into(), value)?,
        _ => {
            let empty = if action == "update" {
                Dict::default().into()
            } else {
                Vec::new().into()
            };
            let target = set_default(&parent, last, empty)?;
            if !methods::exists(&target, action) {
                bail!("cannot {action} {}", target.kind());
            }
            methods::call(&target, action, &CallArgs::of(vec![value]))?;
        }
    }

    root.size().map(|_| root.clone())
}

fn set_default(dict: &Value, key: &str, empty: Value) -> Result<Value> {
    methods::call(dict, "setdefault", &CallArgs::of(vec![key.into(), empty]))
}
