//! Salt's ways of finding, matching and merging nested data.
//!
//! They follow `traverse_dict_and_list`, `subdict_match` and `filter_by` in [`salt.utils.data`],
//! and `update` in [`salt.utils.dictupdate`].
//!
//! [`salt.utils.data`]: <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/data.py>
//! [`salt.utils.dictupdate`]:
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/dictupdate.py>

use super::regex::{Regex, RegexFlags};
use super::{Dict, Value, glob, methods, ops, work, yaml};
use crate::error::Result;

/// Follows `a:b:0` through mappings and lists.
pub fn traverse(root: &Value, path: &Value, delimiter: &str) -> Option<Value> {
    let keys = match path.as_str() {
        Some(path) => path.split(delimiter).map(Value::from).collect(),
        None => path.one_or_many(),
    };
    keys.iter()
        .try_fold(root.clone(), |here, key| descend(&here, key))
}

/// One step of a path. A key that is not there as text is tried as YAML would read it.
fn descend(here: &Value, key: &Value) -> Option<Value> {
    let typed = key
        .as_str()
        .map_or_else(|| key.clone(), yaml::resolve_plain_scalar);
    if let Value::Dict(dict) = here {
        return dict.lookup(key).or_else(|| dict.lookup(&typed));
    }

    // In a list, a mapping that has the key comes before the item at that index.
    let items = here.as_sequence()?;
    let key = if matches!(typed, Value::Int(_)) {
        &typed
    } else {
        key
    };
    items
        .iter()
        .find_map(|item| item.dict().ok()?.lookup(key))
        .or_else(|| ops::index(here, key))
}

/// [`traverse`], with `:` between the keys.
pub fn get(root: &Dict, path: &str) -> Option<Value> {
    traverse(&root.clone().into(), &path.into(), ":")
}

/// Merges mappings deeply, in place. Lists are replaced unless `join_lists`.
pub fn merge(into: &Dict, from: &Dict, join_lists: bool) -> Result<()> {
    work::spend(work::CALL * from.len())?;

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
    work::spend(work::length(first) * work::length(second) / 8)?;

    let first = first.items()?;
    let added = second
        .items()?
        .into_iter()
        .filter(|item| !first.contains(item));
    Ok(first.iter().cloned().chain(added).collect())
}

/// How the pattern of [`subdict_match`] is read.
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
    // The pattern may hold the delimiter too, so each cut is tried, longest path first.
    for (at, _) in expression.rmatch_indices(delimiter) {
        let path = &expression[..at];
        let pattern = if path == "*" {
            expression
        } else {
            &expression[at + delimiter.len()..]
        };
        let found = match path {
            "*" => Some(data.clone().into()),
            _ => traverse(&data.clone().into(), &path.into(), delimiter),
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
        return text_fits(
            &member.to_string().to_lowercase(),
            &pattern.to_lowercase(),
            kind,
        );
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

fn text_fits(text: &str, pattern: &str, kind: MatchKind) -> Result<bool> {
    Ok(match kind {
        MatchKind::Glob => glob::matches(pattern, text),
        MatchKind::Regex => Regex::new(pattern, RegexFlags::NONE)?
            .match_start(text)?
            .is_some(),
        MatchKind::Exact => text == pattern,
    })
}

/// The entry of a lookup table whose key matches `subject`, on top of `base` and under `overrides`.
pub fn filter_by(
    table: &Dict,
    subject: Option<Value>,
    overrides: &Value,
    default: &Value,
    base: &Value,
) -> Result<Value> {
    let subjects = subject.as_ref().map(Value::one_or_many).unwrap_or_default();
    let mut chosen = subjects
        .iter()
        .find_map(|subject| first_matching_entry(table, subject))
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

/// The value under the first key that, read as a glob, matches `subject`; unless that is `None`.
fn first_matching_entry(table: &Dict, subject: &Value) -> Option<Value> {
    let (_, value) = table
        .entries()
        .into_iter()
        .find(|(key, _)| glob::matches(&key.to_string(), &subject.to_string()))?;
    value.given().cloned()
}
