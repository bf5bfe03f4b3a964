//! A path into a configuration, and the few things done with one.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const HIDDEN: &str = "<hidden>";

/// The names that lead from the top of a configuration to one value. A name may hold dots.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub Vec<String>);

impl Key {
    /// From its names, outermost first.
    pub fn of(parts: &[&str]) -> Self {
        Self::default().join(parts)
    }

    /// From `a.b.c`. Only for keys whose names hold no dot, such as the kubelet's fields.
    pub(super) fn dotted(name: &str) -> Self {
        Self(name.split('.').map(str::to_owned).collect())
    }

    /// The key that lies under this one by these names.
    pub fn join(&self, parts: &[&str]) -> Self {
        let mut joined = self.clone();
        joined.0.extend(parts.iter().map(|part| (*part).to_owned()));
        joined
    }

    /// The outermost name; empty for the root.
    pub fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    /// The innermost name; empty for the root.
    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    /// The first `length` names, or all if there are fewer.
    pub fn prefix(&self, length: usize) -> Self {
        Self(self.0.iter().take(length).cloned().collect())
    }

    /// A key is under itself too.
    pub fn is_under(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    /// Whether setting one of the two would change the other.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.is_under(other) || other.is_under(self)
    }

    /// The value at this key, if there is one.
    pub fn find<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, part| value.get(part))
    }

    /// Whatever stands where a table is needed gives way to one.
    pub fn set(&self, root: &mut Value, value: Value) {
        let mut place = root;
        for part in &self.0 {
            if !place.is_object() {
                *place = Value::Object(Map::new());
            }
            place = &mut place[part];
        }
        *place = value;
    }

    /// The other keys keep their order, and a table that is left empty stays.
    pub fn remove(&self, root: &mut Value) {
        let Some((last, parents)) = self.0.split_last() else {
            return;
        };

        let parent = parents.iter().try_fold(root, |it, part| it.get_mut(part));
        if let Some(Value::Object(table)) = parent {
            table.shift_remove(last);
        }
    }

    /// The value as it may be shown: passwords and tokens, also inside URLs, are left out.
    pub fn redacted(&self, value: &Value) -> Value {
        match value {
            Value::Object(table) => table
                .iter()
                .map(|(name, inner)| (name.clone(), self.join(&[name]).redacted(inner)))
                .collect(),
            Value::Array(items) => items.iter().map(|item| self.redacted(item)).collect(),
            Value::String(_) | Value::Number(_) if self.holds_secret() => HIDDEN.into(),
            Value::String(text) => without_credentials(text).into(),
            _ => value.clone(),
        }
    }

    /// Whether [`Self::redacted`] would leave out some of the value.
    pub(super) fn is_secret(&self, value: &Value) -> bool {
        self.redacted(value) != *value
    }

    fn holds_secret(&self) -> bool {
        self.0.iter().any(|name| is_secret_name(name))
    }
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();

    // These are the kubelet's names for how it treats secrets and tokens.
    if name.ends_with("detectionstrategy") || name.starts_with("authentication-token-webhook") {
        return false;
    }

    let words = ["password", "secret", "token", "header"];
    name == "auth" || words.iter().any(|word| name.contains(word))
}

/// Hides the user and password of a URL, and leaves other text alone.
fn without_credentials(text: &str) -> String {
    if let Some((scheme, rest)) = text.split_once("://")
        && let Some((_, host)) = rest.rsplit_once('@')
    {
        return format!("{scheme}://{HIDDEN}@{host}");
    }
    text.to_owned()
}

/// As TOML spells it: `plugins."io.containerd.grpc.v1.cri".sandbox_image`.
impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, name) in self.0.iter().enumerate() {
            let dot = if index == 0 { "" } else { "." };
            let quote = if name.contains('.') { "\"" } else { "" };
            write!(out, "{dot}{quote}{name}{quote}")?;
        }
        Ok(())
    }
}

/// Every value that is not a table with keys of its own. A list is one value.
pub fn leaves(root: &Value) -> Vec<(Key, &Value)> {
    let mut found = Vec::new();
    collect_leaves(Key::default(), root, &mut found);
    found
}

fn collect_leaves<'a>(at: Key, value: &'a Value, found: &mut Vec<(Key, &'a Value)>) {
    match value {
        Value::Object(table) if !table.is_empty() => {
            for (name, inner) in table {
                collect_leaves(at.join(&[name]), inner, found);
            }
        }
        _ if at.0.is_empty() => {}
        _ => found.push((at, value)),
    }
}

/// A key and its new value; `None` if the key is removed.
pub type Difference<'a> = (Key, Option<&'a Value>);

/// The keys at which two values differ. A table that is new, gone or emptied is one difference.
pub fn differences<'a>(old: &Value, new: &'a Value) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    collect_differences(Key::default(), Some(old), Some(new), &mut found);
    found
}

fn collect_differences<'a>(
    at: Key,
    old: Option<&Value>,
    new: Option<&'a Value>,
    found: &mut Vec<Difference<'a>>,
) {
    if old == new {
        return;
    }

    if let (Some(Value::Object(old)), Some(Value::Object(new))) = (old, new)
        && (at.0.is_empty() || !new.is_empty())
    {
        let removed = old.keys().filter(|name| !new.contains_key(*name));
        for name in new.keys().chain(removed) {
            collect_differences(at.join(&[name]), old.get(name), new.get(name), found);
        }
    } else {
        found.push((at, new));
    }
}

/// The names in a table; none if the value is something else.
pub fn names_in(table: &Value) -> impl Iterator<Item = &str> {
    let entries = table.as_object().into_iter().flatten();
    entries.map(|(name, _)| name.as_str())
}

/// The items of a list that are text; none if the value is something else.
pub fn texts_in(list: &Value) -> impl Iterator<Item = &str> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str)
}
