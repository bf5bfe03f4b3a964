//! From values to YAML, as PyYAML's [representer] and [emitter] write it.
//!
//! [representer]: <https://github.com/yaml/pyyaml/blob/6.0.2/lib/yaml/representer.py>
//! [emitter]: <https://github.com/yaml/pyyaml/blob/6.0.2/lib/yaml/emitter.py>

use std::fmt::Write;

use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};

use super::scalar::resolve_plain_scalar;
use crate::error::Result;
use crate::python::{KeyOrder, Value, format};

/// The keyword arguments of `yaml.dump`.
#[derive(Clone, Copy)]
pub struct YamlStyle {
    /// With `None`, only collections of scalars are written inline.
    pub flow: Option<bool>,
    /// With `None`, each mapping's own.
    pub order: Option<KeyOrder>,
    pub unicode: bool,
    pub indent: i32,
    pub width: i32,
    pub explicit_start: bool,
}

impl YamlStyle {
    /// What Salt's `yaml` filter starts from.
    pub const FILTER: Self = Self {
        flow: None,
        order: None,
        unicode: true,
        indent: 2,
        width: 80,
        explicit_start: false,
    };

    /// One whole document. Fails on an undefined value or an object.
    pub fn dump(self, value: &Value) -> Result<String> {
        let mut events = vec![
            Event::stream_start(Encoding::Utf8),
            Event::document_start(None, &[], !self.explicit_start),
        ];
        represent(value, self, &mut events)?;
        events.extend([Event::document_end(true), Event::stream_end()]);

        let mut bytes = Vec::new();
        let mut emitter = Emitter::new();
        emitter.set_unicode(self.unicode);
        emitter.set_indent(self.indent);
        emitter.set_width(self.width);
        emitter.set_output_string(&mut bytes);
        events
            .into_iter()
            .try_for_each(|event| emitter.emit(event))
            .map_err(|error| format!("cannot write YAML: {error}"))?;
        drop(emitter);

        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn is_scalar(value: &Value) -> bool {
    !matches!(value, Value::List(_) | Value::Tuple(_) | Value::Dict(_))
}

/// Appends the emitter's events for a value.
fn represent(value: &Value, style: YamlStyle, events: &mut Vec<Event>) -> Result<()> {
    if is_scalar(value) {
        // A text that would be read back as another type must be quoted.
        let reads_back = value
            .as_str()
            .is_none_or(|text| resolve_plain_scalar(text).as_str().is_some() && !is_reserved(text));
        events.push(Event::scalar(
            None,
            None,
            &scalar_text(value)?,
            reads_back,
            true,
            ScalarStyle::Any,
        ));
        return Ok(());
    }

    let children = match value {
        Value::Dict(dict) => match style.order.unwrap_or(dict.order()) {
            KeyOrder::Sorted => dict.sorted_entries(),
            KeyOrder::AsWritten => dict.entries(),
        }
        .into_iter()
        .flat_map(<[Value; 2]>::from)
        .collect(),
        _ => value.items()?,
    };
    let is_flow = style.flow.unwrap_or_else(|| children.iter().all(is_scalar));
    let (start, end) = collection_events(value, is_flow);

    events.push(start);
    for child in &children {
        represent(child, style, events)?;
    }
    events.push(end);
    Ok(())
}

/// The events that open and close a mapping or a sequence.
fn collection_events(collection: &Value, is_flow: bool) -> (Event, Event) {
    if matches!(collection, Value::Dict(_)) {
        let style = if is_flow {
            MappingStyle::Flow
        } else {
            MappingStyle::Block
        };
        (
            Event::mapping_start(None, None, true, style),
            Event::mapping_end(),
        )
    } else {
        let style = if is_flow {
            SequenceStyle::Flow
        } else {
            SequenceStyle::Block
        };
        (
            Event::sequence_start(None, None, true, style),
            Event::sequence_end(),
        )
    }
}

/// Text to Salt, but something else to other readers of YAML 1.1.
fn is_reserved(text: &str) -> bool {
    let shape: String = text
        .chars()
        .take(11)
        .map(|c| if c.is_ascii_digit() { '9' } else { c })
        .collect();
    let is_time = matches!(
        shape.as_str(),
        "9999-99-99T" | "9999-99-99t" | "9999-99-99 "
    ) && text.matches(':').count() >= 2;
    let is_huge =
        text.len() > 18 && !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit());

    matches!(text, "<<" | "=") || shape == "9999-99-99" || is_time || is_huge
}

/// A scalar as YAML spells it, without quotes.
pub fn scalar_text(value: &Value) -> Result<String> {
    Ok(match value {
        Value::None => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Float(real) if !real.is_finite() => format::float(*real)
            .replace("inf", ".inf")
            .replace("nan", ".nan"),
        Value::Float(real) if !format::float(*real).contains('.') => {
            format::float(*real).replace('e', ".0e")
        }
        Value::Int(_) | Value::Float(_) | Value::Str(_) => value.to_string(),
        _ => return Err(value.expected("text, a number, a boolean or None")),
    })
}

/// On one line, and in ASCII.
pub fn double_quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        let _ = match (escape_letter(c), u32::from(c)) {
            (Some(letter), _) => write!(out, "\\{letter}"),
            (_, 0x20..=0x7e) => write!(out, "{c}"),
            (_, code @ ..=0xff) => write!(out, "\\x{code:02X}"),
            (_, code @ ..=0xffff) => write!(out, "\\u{code:04X}"),
            (_, code) => write!(out, "\\U{code:08X}"),
        };
    }
    out + "\""
}

/// The letter that stands for this character after a backslash.
fn escape_letter(c: char) -> Option<char> {
    Some(match c {
        '\0' => '0',
        '\x07' => 'a',
        '\x08' => 'b',
        '\t' => 't',
        '\n' => 'n',
        '\x0b' => 'v',
        '\x0c' => 'f',
        '\r' => 'r',
        '\x1b' => 'e',
        '"' | '\\' => c,
        '\u{85}' => 'N',
        '\u{a0}' => '_',
        '\u{2028}' => 'L',
        '\u{2029}' => 'P',
        _ => return None,
    })
}

/// Each run of line breaks gains one, because a lone break would be read back as a space.
pub fn single_quoted(text: &str) -> String {
    let mut out = String::from('\'');
    for c in text.chars() {
        if c == '\'' || (c == '\n' && !out.ends_with('\n')) {
            out.push(c);
        }
        out.push(c);
    }
    out + "'"
}
