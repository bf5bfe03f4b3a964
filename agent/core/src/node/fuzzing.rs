//! The editors of other programs' files, for `crate::fuzzing`.

use std::path::Path;

use serde_json::Value;

use super::document::{Document, Format};
use super::key::leaves;
use crate::fuzzing::SEPARATOR;

/// A file, then the keys to set in it as JSON, where null removes one. An edit may be refused, but never be wrong.
pub fn editors(text: &str) {
    let (text, changes) = text.split_once(SEPARATOR).unwrap_or((text, "{}"));
    let changes: Value = serde_json::from_str(changes)
        .ok()
        .filter(Value::is_object)
        .unwrap_or(serde_json::json!({"a": 1}));
    for format in [Format::Yaml, Format::Json, Format::Toml] {
        let Ok(document) = Document::parse(Path::new("file"), format, text) else {
            continue;
        };
        let mut wanted = document.value.clone();
        for (key, value) in leaves(&changes)
            .into_iter()
            .filter(|(key, _)| !key.0.is_empty())
        {
            if value.is_null() {
                key.remove(&mut wanted)
            } else {
                key.set(&mut wanted, value.clone())
            }
        }
        if let Ok(edited) = document.rewritten(&wanted) {
            assert_eq!(
                Document::parse(Path::new("file"), format, &edited)
                    .ok()
                    .map(|read| read.value),
                Some(wanted)
            );
        }
    }
}
