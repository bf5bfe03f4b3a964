//! Values laid over one another, with a note of each layer.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use crate::node::document::Document;
use crate::node::key::{Key, leaves};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub file: PathBuf,
    pub line: Option<usize>,
    /// Set if the value comes from a flag that the file supplies.
    pub flag: Option<String>,
}

impl Origin {
    pub(in crate::node) fn file(path: impl AsRef<Path>) -> Self {
        Self {
            file: path.as_ref().to_owned(),
            line: None,
            flag: None,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(flag) = &self.flag {
            write!(out, "the flag --{flag} in ")?;
        }
        write!(out, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub key: Key,
    pub value: Value,
    pub origin: Origin,
    /// The later layer that replaced it.
    pub overridden_by: Option<Origin>,
}

#[derive(Clone, Debug)]
pub(in crate::node) struct Settings {
    pub value: Value,
    pub sources: Vec<Source>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            value: json!({}),
            sources: Vec::new(),
        }
    }
}

impl Settings {
    /// Tables merge by key; anything else is replaced.
    pub fn merge(&mut self, document: &Document, rename: impl Fn(&Key) -> Key) {
        for (written, value) in leaves(&document.value) {
            let key = rename(&written);
            if !(value.is_object() && key.find(&self.value).is_some_and(Value::is_object)) {
                self.set(key, value.clone(), document.origin(&written));
            }
        }
    }

    pub fn set(&mut self, key: Key, value: Value, origin: Origin) {
        self.clear(&key, &origin);
        if !value.is_null() {
            key.set(&mut self.value, value.clone());
            self.sources.push(Source {
                key,
                value,
                origin,
                overridden_by: None,
            });
        }
    }

    pub fn clear(&mut self, key: &Key, by: &Origin) {
        key.remove(&mut self.value);
        for source in self
            .sources
            .iter_mut()
            .filter(|source| source.key.is_under(key))
        {
            source.overridden_by.get_or_insert_with(|| by.clone());
        }
    }

    pub fn get(&self, key: &[&str]) -> Option<&Value> {
        Key::of(key).find(&self.value)
    }

    /// To all three programs, empty text is the same as none.
    pub fn text(&self, key: &[&str]) -> Option<&str> {
        self.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn switch(&self, key: &[&str]) -> Option<bool> {
        self.get(key)?.as_bool()
    }

    pub fn list(&self, key: &[&str]) -> Vec<&str> {
        self.get(key)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }

    /// Of the value in force at, above or below the key.
    pub fn origin(&self, key: &Key) -> Option<&Origin> {
        key.find(&self.value)?;
        let in_force = self
            .sources
            .iter()
            .rev()
            .filter(|source| source.overridden_by.is_none());
        in_force
            .into_iter()
            .find(|source| source.key.is_under(key) || key.is_under(&source.key))
            .map(|source| &source.origin)
    }
}
