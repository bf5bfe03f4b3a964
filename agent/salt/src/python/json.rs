//! [`json.dumps`](<https://docs.python.org/3/library/json.html#json.dumps>) to the byte,
//! and the bridge to `serde_json`.

use std::fmt::Write;

use serde_json::Value as Json;

use super::{Dict, Value, checked_width, format, within_item_limit, within_text_limit, work};
use crate::error::{Error, Result};

const MAX_INDENT: i64 = 1000;

/// The keyword arguments of `json.dumps`.
pub struct JsonStyle {
    pub sort_keys: bool,
    pub indent: Option<usize>,
    /// Whether to escape everything past ASCII.
    pub ascii: bool,
    /// After an item and after a key.
    pub separators: Option<(String, String)>,
}

impl JsonStyle {
    /// On one line, with sorted keys.
    pub const fn sorted() -> Self {
        Self {
            sort_keys: true,
            indent: None,
            ascii: false,
            separators: None,
        }
    }

    /// Takes one keyword argument of `json.dumps`.
    pub fn set(&mut self, option: &str, value: &Value) -> Result<()> {
        match (option, value.as_sequence().as_deref()) {
            ("sort_keys", _) => self.sort_keys = value.is_true(),
            ("ensure_ascii", _) => self.ascii = value.is_true(),
            ("indent", _) => {
                self.indent = value
                    .given()
                    .map(|indent| checked_width(indent.int()?.min(MAX_INDENT)))
                    .transpose()?
            }
            ("separators", Some([item, key])) => {
                self.separators = Some((item.text()?, key.text()?))
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "the JSON option `{option}` is not supported"
                )));
            }
        }
        Ok(())
    }

    /// Fails on an undefined value or an object, and past the limit on text.
    pub fn dump(&self, value: &Value) -> Result<String> {
        let mut out = String::new();
        self.write(value, 0, &mut out).map(|()| out)
    }

    fn write(&self, value: &Value, depth: usize, out: &mut String) -> Result<()> {
        match value {
            Value::None => out.push_str("null"),
            Value::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
            Value::Float(number) => out.push_str(
                &format::float(*number)
                    .replace("inf", "Infinity")
                    .replace("nan", "NaN"),
            ),
            Value::Int(number) => out.push_str(&number.to_string()),
            Value::Str(text) => self.quote(text, out),
            Value::Dict(dict) => {
                let entries = if self.sort_keys {
                    dict.sorted_entries()
                } else {
                    dict.entries()
                };
                let members = entries.into_iter().map(|(key, value)| (Some(key), value));
                self.write_members(['{', '}'], members.collect(), depth, out)?;
            }
            _ => {
                let items = value.as_sequence().ok_or_else(|| value.expected("data"))?;
                let members = items.into_iter().map(|item| (None, item));
                self.write_members(['[', ']'], members.collect(), depth, out)?;
            }
        }
        Ok(())
    }

    /// An object's members have keys, and an array's have none.
    fn write_members(
        &self,
        [open, close]: [char; 2],
        members: Vec<(Option<Value>, Value)>,
        depth: usize,
        out: &mut String,
    ) -> Result<()> {
        let (comma, colon) = match &self.separators {
            Some((comma, colon)) => (comma.as_str(), colon.as_str()),
            None if self.indent.is_some() => (",", ": "),
            None => (", ", ": "),
        };

        out.push(open);
        for (at, (key, value)) in members.iter().enumerate() {
            within_text_limit(out.len())?;
            out.push_str(if at > 0 { comma } else { "" });
            self.break_line(depth + 1, out);
            if let Some(key) = key {
                match key.as_str() {
                    Some(text) => self.quote(text, out),
                    None => self.quote(&self.dump(key)?, out),
                }
                out.push_str(colon);
            }
            self.write(value, depth + 1, out)?;
        }

        if !members.is_empty() {
            self.break_line(depth, out);
        }
        out.push(close);
        Ok(())
    }

    fn break_line(&self, depth: usize, out: &mut String) {
        if let Some(indent) = self.indent {
            out.push('\n');
            out.push_str(&" ".repeat(indent * depth));
        }
    }

    fn quote(&self, text: &str, out: &mut String) {
        for c in Json::from(text).to_string().chars() {
            if self.ascii && c > '~' {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(out, "\\u{unit:04x}");
                }
            } else {
                out.push(c);
            }
        }
    }
}

/// `json.loads`. A byte order mark is passed over.
pub fn load(text: &str) -> Result<Value> {
    work::spend(within_item_limit(count_items(text))?)?;

    let parsed = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    let parsed = parsed.map_err(|error| format!("not JSON: {error}"))?;
    Ok(from_json(&parsed))
}

/// About how many items and keys a text holds, found without building any.
fn count_items(text: &str) -> usize {
    let mut count = 0;
    let mut is_quoted = false;

    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => drop(bytes.next()),
            b',' | b':' | b'[' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

/// The value that Python would read from this JSON.
pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::None,
        Json::Bool(flag) => Value::Bool(*flag),
        // As in YAML, text keeps every digit of an integer that is too large.
        Json::Number(number) if number.is_u64() && !number.is_i64() => number.to_string().into(),
        Json::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().into(), Value::Int),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(entries) => from_object(entries).into(),
    }
}

/// [`from_json`], for what is known to be an object.
pub fn from_object(entries: &serde_json::Map<String, Json>) -> Dict {
    entries
        .iter()
        .map(|(key, value)| (key.as_str(), from_json(value)))
        .collect()
}

/// Keys become text, and what JSON cannot hold becomes `null`.
pub fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(flag) => Json::from(*flag),
        Value::Int(number) => Json::from(*number),
        Value::Float(number) => Json::from(*number),
        Value::Str(text) => Json::from(&**text),
        Value::Dict(dict) => dict
            .entries()
            .iter()
            .map(|(key, value)| (key.to_string(), to_json(value)))
            .collect(),
        _ => value
            .as_sequence()
            .map_or(Json::Null, |items| items.iter().map(to_json).collect()),
    }
}
