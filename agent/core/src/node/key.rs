//! A path into a configuration, and the few things done with one.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub Vec<String>);

impl Key {
    pub fn of(parts: &[&str]) -> Self {
        Self::default().join(parts)
    }

    pub fn join(&self, parts: &[&str]) -> Self {
        Self(
            self.0
                .iter()
                .cloned()
                .chain(parts.iter().map(|part| (*part).to_owned()))
                .collect(),
        )
    }

    pub fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    pub fn prefix(&self, length: usize) -> Self {
        Self(self.0.iter().take(length).cloned().collect())
    }

    pub fn is_under(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    pub fn find<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, part| value.get(part))
    }

    /// Whatever stands where a table is needed gives way to one.
    pub fn set(&self, root: &mut Value, value: Value) {
        let place = self.0.iter().fold(root, |place, part| {
            if !place.is_object() {
                *place = Value::Object(Map::new());
            }
            &mut place[part]
        });
        *place = value;
    }

    pub fn remove(&self, root: &mut Value) {
        let Some((last, parents)) = self.0.split_last() else {
            return;
        };
        if let Some(Value::Object(table)) = parents
            .iter()
            .try_fold(root, |value, part| value.get_mut(part))
        {
            table.shift_remove(last);
        }
    }

    /// The value as it may be shown: passwords and tokens, also inside URLs, are left out.
    pub fn shown(&self, value: &Value) -> Value {
        let is_secret = |part: &String| {
            let part = part.to_lowercase();
            part == "auth"
                || ["password", "secret", "token", "header"]
                    .iter()
                    .any(|word| part.contains(word))
        };
        match value {
            Value::Object(table) => table
                .iter()
                .map(|(name, inner)| (name.clone(), self.join(&[name]).shown(inner)))
                .collect(),
            Value::Array(items) => items.iter().map(|item| self.shown(item)).collect(),
            Value::String(_) | Value::Number(_) if self.0.iter().any(is_secret) => {
                "<hidden>".into()
            }
            Value::String(text) => {
                match text
                    .split_once("://")
                    .and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)))
                {
                    Some((scheme, host)) => format!("{scheme}://<hidden>@{host}").into(),
                    None => value.clone(),
                }
            }
            _ => value.clone(),
        }
    }
}

/// As TOML spells it: `plugins."io.containerd.grpc.v1.cri".sandbox_image`.
impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |part: &String| {
            if part.contains('.') {
                format!("\"{part}\"")
            } else {
                part.clone()
            }
        };
        out.write_str(&self.0.iter().map(spell).collect::<Vec<_>>().join("."))
    }
}

/// Every value that is not a table with keys of its own. A list is one value.
pub fn leaves(root: &Value) -> Vec<(Key, &Value)> {
    fn collect<'a>(at: Key, value: &'a Value, found: &mut Vec<(Key, &'a Value)>) {
        match value.as_object().filter(|table| !table.is_empty()) {
            Some(table) => table
                .iter()
                .for_each(|(name, inner)| collect(at.join(&[name]), inner, found)),
            None if at.0.is_empty() => {}
            None => found.push((at, value)),
        }
    }
    let mut found = Vec::new();
    collect(Key::default(), root, &mut found);
    found
}

/// The shallowest keys at which two values differ, each with its new value.
pub fn differences<'a>(old: &Value, new: &'a Value) -> Vec<(Key, Option<&'a Value>)> {
    fn collect<'a>(
        at: Key,
        old: Option<&Value>,
        new: Option<&'a Value>,
        found: &mut Vec<(Key, Option<&'a Value>)>,
    ) {
        match (old, new) {
            _ if old == new => {}
            (Some(Value::Object(old)), Some(Value::Object(new)))
                if at.0.is_empty() || !new.is_empty() =>
            {
                for name in new
                    .keys()
                    .chain(old.keys().filter(|name| !new.contains_key(*name)))
                {
                    collect(at.join(&[name]), old.get(name), new.get(name), found);
                }
            }
            _ => found.push((at, new)),
        }
    }
    let mut found = Vec::new();
    collect(Key::default(), Some(old), Some(new), &mut found);
    found
}
