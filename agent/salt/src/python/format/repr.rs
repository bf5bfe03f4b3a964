//! Python's [`repr`](<https://docs.python.org/3/library/functions.html#repr>).

use std::fmt::Write;

use crate::python::Value;

/// The value as Python source.
pub fn repr(value: &Value) -> String {
    repr_with(value, &quote)
}

/// `repr`, with another way to quote the texts that are a dict's values.
pub fn repr_with(value: &Value, dict_text: &dyn Fn(&str) -> String) -> String {
    match value {
        Value::Undefined(_) => "Undefined".into(),
        Value::None => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => float(*number),
        Value::Str(text) => quote(text),
        Value::List(items) => format!("[{}]", join_items(&items.borrow(), dict_text)),
        Value::Tuple(items) => {
            let trailing_comma = if items.len() == 1 { "," } else { "" };
            format!("({}{trailing_comma})", join_items(items, dict_text))
        }
        Value::Dict(dict) => {
            let entries = dict.entries().into_iter().map(|(key, value)| {
                let shown = match value.as_str() {
                    Some(text) => dict_text(text),
                    None => repr_with(&value, dict_text),
                };
                format!("{}: {shown}", repr(&key))
            });
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        Value::Object(_) => "<object>".into(),
    }
}

fn join_items(items: &[Value], dict_text: &dyn Fn(&str) -> String) -> String {
    items
        .iter()
        .map(|item| repr_with(item, dict_text))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The `repr` of a text: in single quotes, unless double quotes save an escape.
pub fn quote(text: &str) -> String {
    let mark = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };

    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push(mark);
    for c in text.chars() {
        match c {
            '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            _ if c == mark => quoted.extend(['\\', c]),
            '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2028}' | '\u{2029}' => {
                let _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            _ if c.is_control() || c == '\u{a0}' => {
                let _ = write!(quoted, "\\x{:02x}", u32::from(c));
            }
            _ => quoted.push(c),
        }
    }
    quoted.push(mark);
    quoted
}

/// The shortest text that reads back as the same number.
pub fn float(number: f64) -> String {
    two_digit_exponent(format!("{number:?}").to_lowercase())
}

/// Rust writes `1e5` where Python writes `1e+05`.
pub(super) fn two_digit_exponent(text: String) -> String {
    if let Some((digits, power)) = text.split_once('e')
        && let Ok(power) = power.parse::<i32>()
    {
        return format!("{digits}e{power:+03}");
    }
    text
}
