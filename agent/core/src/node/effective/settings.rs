//! Values laid over one another, with a note of each layer.

use serde_json::{Value, json};

use crate::node::Origin;
use crate::node::document::Document;
use crate::node::key::{Key, leaves, texts_in};

/// One assignment to one key, by a file or a flag.
#[derive(Clone, Debug)]
pub struct SettingSource {
    pub key: Key,
    pub value: Value,
    pub origin: Origin,
    /// The later layer that replaced it.
    pub overridden_by: Option<Origin>,
}

/// A program's merged configuration, without its built-in defaults.
#[derive(Clone, Debug)]
pub(in crate::node) struct Settings {
    /// Always a table.
    pub value: Value,
    /// Weakest first.
    pub sources: Vec<SettingSource>,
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
    pub fn merge(&mut self, document: &Document) {
        for (key, value) in leaves(&document.value) {
            // A table that is a leaf is empty, and adds nothing to one that is there.
            let has_table = key.find(&self.value).is_some_and(Value::is_object);
            if !(value.is_object() && has_table) {
                let origin = document.origin(&key);
                self.set(key, value.clone(), origin);
            }
        }
    }

    /// Replaces the key and all that is under it. A null only clears it.
    pub fn set(&mut self, key: Key, value: Value, origin: Origin) {
        self.clear(&key, &origin);
        if value.is_null() {
            return;
        }

        key.set(&mut self.value, value.clone());
        self.sources.push(SettingSource {
            key,
            value,
            origin,
            overridden_by: None,
        });
    }

    /// Adds to the list at the key, and overrides nothing.
    pub fn append(&mut self, key: Key, items: Vec<Value>, origin: Origin) {
        let earlier = key.find(&self.value).and_then(Value::as_array);
        let whole = earlier
            .into_iter()
            .flatten()
            .chain(&items)
            .cloned()
            .collect();
        key.set(&mut self.value, whole);

        self.sources.push(SettingSource {
            key,
            value: items.into(),
            origin,
            overridden_by: None,
        });
    }

    /// Removes the key, and marks what had set it as overridden.
    pub fn clear(&mut self, key: &Key, by: &Origin) {
        key.remove(&mut self.value);
        for source in &mut self.sources {
            if source.key.is_under(key) && source.overridden_by.is_none() {
                source.overridden_by = Some(by.clone());
            }
        }
    }

    /// `None` if nothing sets it.
    pub fn get(&self, key: &[&str]) -> Option<&Value> {
        Key::of(key).find(&self.value)
    }

    /// To all three programs, empty text is the same as none.
    pub fn text(&self, key: &[&str]) -> Option<&str> {
        self.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    /// `None` unless it is set to true or false.
    pub fn switch(&self, key: &[&str]) -> Option<bool> {
        self.get(key)?.as_bool()
    }

    /// The items that are text. A value of the wrong type is for `check` to find.
    pub fn list(&self, key: &[&str]) -> Vec<&str> {
        self.get(key).into_iter().flat_map(texts_in).collect()
    }

    /// Of the value in force at, above or below the key.
    pub fn origin(&self, key: &Key) -> Option<&Origin> {
        key.find(&self.value)?;

        let mut sources = self.sources.iter();
        let in_force = sources.rfind(|it| it.overridden_by.is_none() && it.key.overlaps(key))?;
        Some(&in_force.origin)
    }

    /// The flag that sets the key, if the value in force comes from one.
    pub fn flag_setting(&self, key: &Key) -> Option<&str> {
        self.origin(key)?.flag.as_deref()
    }
}
