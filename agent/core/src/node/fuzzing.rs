//! The editors of other programs' files, for `crate::fuzzing`.

use std::path::Path;

use serde_json::Value;

use super::document::{Document, Format};
use super::key::leaves;
use crate::text::FUZZ_SEPARATOR;

/// Takes a file, then the keys to set in it as JSON, where null removes one. An edit may be
/// refused, but never be wrong.
pub fn editors(text: &str) {
    let (text, changes) = text.split_once(FUZZ_SEPARATOR).unwrap_or((text, "{}"));
    let changes = match serde_json::from_str(changes) {
        Ok(changes @ Value::Object(_)) => changes,
        _ => serde_json::json!({"a": 1}),
    };

    let path = Path::new("file");
    for format in [Format::Yaml, Format::Json, Format::Toml] {
        let Ok(document) = Document::parse(path, format, text) else {
            continue;
        };
        let wanted = with_changes(document.value.clone(), &changes);

        if let Ok(edited) = document.rewritten(&wanted) {
            let read_back = Document::parse(path, format, &edited).ok();
            assert_eq!(read_back.map(|read| read.value), Some(wanted));
        }
    }
}

fn with_changes(mut config: Value, changes: &Value) -> Value {
    for (key, value) in leaves(changes) {
        if value.is_null() {
            key.remove(&mut config);
        } else {
            key.set(&mut config, value.clone());
        }
    }
    config
}
