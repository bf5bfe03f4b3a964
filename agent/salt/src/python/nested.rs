//! Salt's ways of finding, matching and merging nested data.

use super::regex::{Regex, RegexFlags};
use super::{Dict, Value, glob, methods, ops, yaml};
use crate::error::Result;

/// Follows `a:b:0` through mappings and lists.
pub fn traverse(root: &Value, path: &Value, delimiter: &str) -> Option<Value> {
    let keys = path.as_str().map_or_else(
        || path.one_or_many(),
        |path| path.split(delimiter).map(Value::from).collect(),
    );
    keys.iter().try_fold(root.clone(), |here, key| {
        let typed = key.as_str().map_or_else(|| key.clone(), yaml::typed);
        match (&here, here.as_sequence()) {
            (Value::Dict(dict), _) => dict.lookup(key).or_else(|| dict.lookup(&typed)),
            (_, Some(items)) => {
                let key = if matches!(typed, Value::Int(_)) {
                    &typed
                } else {
                    key
                };
                items
                    .iter()
                    .find_map(|item| item.dict().ok()?.lookup(key))
                    .or_else(|| ops::index(&here, key))
            }
            _ => None,
        }
    })
}

pub fn get(root: &Dict, path: &str) -> Option<Value> {
    traverse(&root.clone().into(), &path.into(), ":")
}

/// Merges mappings deeply, in place. Lists are replaced unless `join_lists`.
pub fn merge(into: &Dict, from: &Dict, join_lists: bool) -> Result<()> {
    for (key, value) in from.entries() {
        match (into.lookup(&key), &value) {
            (Some(Value::Dict(ours)), Value::Dict(theirs)) => merge(&ours, theirs, join_lists)?,
            (Some(ours @ Value::List(_)), Value::List(_)) if join_lists => {
                into.set(key, union(&ours, &value)?)
            }
            _ => methods::store(into, key, value)?,
        }
    }
    Ok(())
}

/// The first list, then what the second adds to it.
pub fn union(first: &Value, second: &Value) -> Result<Value> {
    let first = first.items()?;
    Ok(first
        .iter()
        .cloned()
        .chain(
            second
                .items()?
                .into_iter()
                .filter(|item| !first.contains(item)),
        )
        .collect())
}

#[derive(Clone, Copy)]
pub enum MatchKind {
    Glob,
    Regex,
    Exact,
}

/// Whether `key:subkey:pattern` describes the data. Case is ignored in the pattern.
pub fn subdict_match(
    data: &Dict,
    expression: &str,
    delimiter: &str,
    kind: MatchKind,
) -> Result<bool> {
    for (at, _) in expression.rmatch_indices(delimiter) {
        let (path, pattern) = (&expression[..at], &expression[at + delimiter.len()..]);
        let (found, pattern) = match path {
            "*" => (Some(data.clone().into()), expression),
            _ => (
                traverse(&data.clone().into(), &path.into(), delimiter),
                pattern,
            ),
        };
        for member in found.iter().flat_map(Value::one_or_many) {
            if member_fits(&member, pattern, kind)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn member_fits(member: &Value, pattern: &str, kind: MatchKind) -> Result<bool> {
    let Value::Dict(dict) = member else {
        let (text, pattern) = (member.to_string().to_lowercase(), pattern.to_lowercase());
        return match kind {
            MatchKind::Glob => Ok(glob::matches(&pattern, &text)),
            MatchKind::Regex => Ok(Regex::new(&pattern, RegexFlags::NONE)?
                .match_start(&text)?
                .is_some()),
            MatchKind::Exact => Ok(text == pattern),
        };
    };
    let (any_key, pattern) = pattern
        .strip_prefix("*:")
        .map_or((false, pattern), |rest| (true, rest));
    let values = dict
        .entries()
        .into_iter()
        .filter(|_| any_key)
        .flat_map(|(_, value)| value.one_or_many());
    for candidate in dict.keys().into_iter().chain(values) {
        if member_fits(&candidate, pattern, kind)? {
            return Ok(true);
        }
    }
    subdict_match(dict, pattern, ":", kind)
}

/// The entry of a lookup table whose key matches `subject`, on top of `base` and under `overrides`.
pub fn filter_by(
    table: &Dict,
    subject: Option<Value>,
    overrides: &Value,
    default: &Value,
    base: &Value,
) -> Result<Value> {
    let entry_for = |subject: &Value| {
        let mut entries = table.entries().into_iter();
        entries
            .find(|(key, _)| glob::matches(&key.to_string(), &subject.to_string()))?
            .1
            .given()
            .cloned()
    };
    let subjects = subject.as_ref().map(Value::one_or_many).unwrap_or_default();
    let mut chosen = subjects
        .iter()
        .find_map(entry_for)
        .or_else(|| table.lookup(default)?.given().cloned());
    match (base.given().and_then(|base| table.lookup(base)), &chosen) {
        (Some(Value::Dict(base)), Some(specific)) => {
            let merged = base.deep_copy();
            merge(&merged, specific.dict()?, false)?;
            chosen = Some(merged.into());
        }
        (base, None) => chosen = base.filter(|base| base.given().is_some()),
        _ => {}
    }
    match chosen {
        Some(chosen) if overrides.is_true() => {
            merge(chosen.dict()?, &overrides.dict()?.deep_copy(), false).map(|()| chosen)
        }
        None if overrides.is_true() => overrides.dict().cloned().map(Value::Dict),
        _ => Ok(chosen.unwrap_or_default()),
    }
}
