//! YAML as Kubernetes reads it: by YAML 1.1, where `yes` is true and `0644` is octal.
//!
//! The rules are those of <https://github.com/go-yaml/yaml/blob/v2.4.0/resolve.go>.

use serde_json::{Map, Number, Value};

use super::{YamlError, YamlKind, YamlNode};

/// In the order that they are tried.
const RADIX_PREFIXES: [(&str, u32); 4] = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)];

impl YamlNode {
    /// Types scalars as Kubernetes does, follows `<<`, and lets the last of two equal keys win.
    pub fn to_json(&self) -> Result<Value, YamlError> {
        match &self.kind {
            YamlKind::Scalar { text, plain: true } if self.tag.as_deref() != Some("str") => {
                Ok(plain_scalar(text))
            }
            YamlKind::Scalar { text, .. } => Ok(Value::String(text.clone())),
            YamlKind::Sequence { items, .. } => items.iter().map(Self::to_json).collect(),
            YamlKind::Mapping { entries, .. } => mapping(entries).map(Value::Object),
        }
    }
}

fn mapping(entries: &[(YamlNode, YamlNode)]) -> Result<Map<String, Value>, YamlError> {
    let mut object = Map::new();
    for (key, value) in entries {
        let value = value.to_json()?;
        let Some(name) = key.text() else {
            let problem = "a key must be text, not a list or a mapping";
            return Err(YamlError::new(key.line, problem));
        };

        if name == "<<" {
            merge_into(&mut object, value, key.line)?;
        } else {
            object.insert(name.to_owned(), value);
        }
    }
    Ok(object)
}

/// A merged key yields to one that is there already.
fn merge_into(
    object: &mut Map<String, Value>,
    merged: Value,
    line: usize,
) -> Result<(), YamlError> {
    match merged {
        Value::Object(entries) => {
            for (key, value) in entries {
                object.entry(key).or_insert(value);
            }
        }
        Value::Array(items) => {
            for item in items {
                merge_into(object, item, line)?;
            }
        }
        _ => {
            let problem = "`<<` takes a mapping or a list of mappings";
            return Err(YamlError::new(line, problem));
        }
    }
    Ok(())
}

fn plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Value::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Value::Bool(false)
        }
        _ => number(text).map_or_else(|| Value::String(text.to_owned()), Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return None;
    }

    let text = text.replace('_', "");
    // `0` and `09` look octal and are not, so they are read again as decimal.
    match prefixed_integer(&text).or_else(|| text.parse().ok()) {
        Some(integer) => Some(integer.into()),
        None => Number::from_f64(text.parse().ok()?),
    }
}

/// Such as `-0x1f` or `0644`.
fn prefixed_integer(text: &str) -> Option<i64> {
    let sign_length = usize::from(text.starts_with(['+', '-']));
    let (sign, unsigned) = text.split_at(sign_length);

    for (prefix, radix) in RADIX_PREFIXES {
        if let Some(digits) = unsigned.strip_prefix(prefix) {
            return i64::from_str_radix(&format!("{sign}{digits}"), radix).ok();
        }
    }
    None
}
