//! YAML as Salt reads and writes it: version 1.1, except that `0644` is the number 644, a date is
//! text, and a repeated key is an error.

use std::fmt::Write;

use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use plimsoll_core::yaml::{self, Kind, Node};

use super::{Dict, KeyOrder, Value, format};
use crate::error::Result;

type Read<T> = std::result::Result<T, yaml::Error>;

pub fn load(text: &str) -> Result<Value> {
    loaded(document(text))
}

/// Another program's file, where `0644` is octal.
pub fn load_foreign(text: &str) -> Result<Value> {
    fn sign_octals(node: &mut Node) {
        match &mut node.kind {
            Kind::Sequence { items, .. } => items.iter_mut().for_each(sign_octals),
            Kind::Mapping { entries, .. } => {
                entries.iter_mut().for_each(|(_, value)| sign_octals(value))
            }
            Kind::Scalar { text, plain: true }
                if node.tag.is_none() && text.starts_with('0') && digits(text, 8) =>
            {
                text.insert(0, '+')
            }
            Kind::Scalar { .. } => {}
        }
    }
    let mut node = document(text);
    node.iter_mut().flatten().for_each(sign_octals);
    loaded(node)
}

fn loaded(node: Read<Option<Node>>) -> Result<Value> {
    let value = node.and_then(|node| {
        node.as_ref()
            .map_or(Ok(Value::None), |node| convert(node, KeyOrder::Sorted))
    });
    Ok(value.map_err(|error| format!("not valid YAML at its {error}"))?)
}

pub fn document(text: &str) -> Read<Option<Node>> {
    let mut documents = yaml::parse(text)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(yaml::Error::new(
            second.line,
            "a second document begins here; remove the `---`",
        )),
        (first, None) => Ok(first),
    }
}

/// A value in an SLS or pillar file.
pub fn to_value(node: &Node) -> Read<Value> {
    convert(node, KeyOrder::AsWritten)
}

fn convert(node: &Node, order: KeyOrder) -> Read<Value> {
    match &node.kind {
        Kind::Sequence { items, .. } => items.iter().map(|item| convert(item, order)).collect(),
        Kind::Mapping { .. } => {
            let entries = entries(node)?
                .into_iter()
                .map(|entry| Ok((entry.key, convert(entry.value, order)?)));
            entries
                .collect::<Read<Dict>>()
                .map(|dict| dict.with_order(order).into())
        }
        Kind::Scalar { text, plain } => match node.tag.as_deref() {
            None if *plain => Ok(typed(text)),
            None | Some("str" | "python/unicode" | "timestamp" | "" | "!") => {
                Ok(text.as_str().into())
            }
            Some("int" | "bool" | "null") => Ok(typed(text)),
            Some("float") => Ok(text.parse().map_or_else(|_| typed(text), Value::Float)),
            Some(tag) => Err(yaml::Error::new(
                node.line,
                format!("the tag `{tag}` is not supported"),
            )),
        },
    }
}

pub struct MappingEntry<'a> {
    pub key: Value,
    pub line: usize,
    pub value: &'a Node,
}

/// A mapping's entries, with those that `<<` brings in first. Any other node has none.
pub fn entries(node: &Node) -> Read<Vec<MappingEntry<'_>>> {
    let Kind::Mapping {
        entries: written, ..
    } = &node.kind
    else {
        return Ok(Vec::new());
    };
    let (mut merged, mut own, seen) = (Vec::new(), Vec::new(), Dict::default());
    for (name, value) in written {
        let fault = |problem: String| Err(yaml::Error::new(name.line, problem));
        match (&name.kind, &value.kind) {
            (Kind::Scalar { text, plain: true }, _) if text == "<<" => {
                merged.extend(merge_sources(value)?)
            }
            (Kind::Scalar { plain: true, .. }, _) if name.bytes.is_empty() => {
                return fault(
                    "a key is missing before the `:`; look for a variable that is empty".into(),
                );
            }
            (Kind::Scalar { .. }, _) => {
                let key = to_value(name)?;
                if seen.lookup(&key).is_some() {
                    return fault(format!("the key `{key}` is repeated; remove or rename one"));
                }
                // Each argument of a state is a mapping of its own.
                if written.len() > 1 {
                    seen.set(key.clone(), true);
                }
                own.push(MappingEntry {
                    key,
                    line: name.line,
                    value,
                });
            }
            _ => {
                return fault(
                    "a key must be text; look for `{{ }}` that no template expanded".into(),
                );
            }
        }
    }
    merged.retain(|entry: &MappingEntry<'_>| seen.lookup(&entry.key).is_none());
    own.splice(..0, merged);
    Ok(own)
}

fn merge_sources(node: &Node) -> Read<Vec<MappingEntry<'_>>> {
    match &node.kind {
        Kind::Mapping { .. } => entries(node),
        Kind::Sequence { items, .. } => Ok(items
            .iter()
            .rev()
            .map(merge_sources)
            .collect::<Read<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect()),
        Kind::Scalar { .. } => Err(yaml::Error::new(
            node.line,
            "`<<` takes a mapping or a list of mappings",
        )),
    }
}

/// The value of an unquoted scalar.
pub fn typed(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::None,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Value::Bool(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Value::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN),
        _ => {
            let (negative, unsigned) = (
                text.starts_with('-'),
                text.strip_prefix(['-', '+']).unwrap_or(text),
            );
            let signed = unsigned.len() < text.len();
            let whole = integer(unsigned, signed)
                .map(|whole| Value::Int(if negative { -whole } else { whole }));
            let real = || {
                real(unsigned, signed).map(|real| Value::Float(if negative { -real } else { real }))
            };
            whole.or_else(real).unwrap_or_else(|| text.into())
        }
    }
}

fn digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c.is_digit(radix) || c == '_')
}

fn integer(text: &str, signed: bool) -> Option<i64> {
    let parse = |text: &str, radix| {
        digits(text, radix).then(|| i64::from_str_radix(&text.replace('_', ""), radix).ok())?
    };
    match text.as_bytes() {
        [b'0', b'x', ..] => parse(&text[2..], 16),
        [b'0', b'b', ..] => parse(&text[2..], 2),
        // Salt strips leading zeros, which a sign hides from it.
        [b'0', ..] if digits(text, 8) => parse(text, if signed { 8 } else { 10 }),
        [b'1'..=b'9', ..] => base_sixty(text),
        _ => None,
    }
}

fn base_sixty(text: &str) -> Option<i64> {
    let mut parts = text.split(':');
    let first = parts
        .next()
        .filter(|first| digits(first, 10))?
        .replace('_', "")
        .parse()
        .ok()?;
    parts.try_fold(first, |total: i64, part| {
        let sixtieths = part
            .parse()
            .ok()
            .filter(|value| *value < 60 && part.len() <= 2 && digits(part, 10))?;
        total.checked_mul(60)?.checked_add(sixtieths)
    })
}

fn real(text: &str, signed: bool) -> Option<f64> {
    if matches!(text, ".inf" | ".Inf" | ".INF") {
        return Some(f64::INFINITY);
    }
    let (whole, rest) = text.split_once('.')?;
    let (fraction, power) = rest.split_once(['e', 'E']).unwrap_or((rest, "+0"));
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let opens_well =
        starts_with_digit(whole) || (whole.is_empty() && !signed && starts_with_digit(fraction));
    if !opens_well || !digits(fraction, 10) || !power.starts_with(['+', '-']) {
        return None;
    }
    let whole = if digits(whole, 10) {
        whole.to_owned()
    } else {
        base_sixty(whole)?.to_string()
    };
    format!("0{whole}.{fraction}0e{power}")
        .replace('_', "")
        .parse()
        .ok()
}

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
    pub const FILTER: Self = Self {
        flow: None,
        order: None,
        unicode: true,
        indent: 2,
        width: 80,
        explicit_start: false,
    };

    pub fn dump(self, value: &Value) -> Result<String> {
        let mut events = vec![
            Event::stream_start(Encoding::Utf8),
            Event::document_start(None, &[], !self.explicit_start),
        ];
        describe(value, self, &mut events)?;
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

fn describe(value: &Value, style: YamlStyle, events: &mut Vec<Event>) -> Result<()> {
    let is_scalar =
        |value: &Value| !matches!(value, Value::List(_) | Value::Tuple(_) | Value::Dict(_));
    if is_scalar(value) {
        let reads_back = value
            .as_str()
            .is_none_or(|text| typed(text).as_str().is_some() && !is_reserved(text));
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
    let (start, end) = match (
        value,
        style.flow.unwrap_or_else(|| children.iter().all(is_scalar)),
    ) {
        (Value::Dict(_), true) => (
            Event::mapping_start(None, None, true, MappingStyle::Flow),
            Event::mapping_end(),
        ),
        (Value::Dict(_), false) => (
            Event::mapping_start(None, None, true, MappingStyle::Block),
            Event::mapping_end(),
        ),
        (_, true) => (
            Event::sequence_start(None, None, true, SequenceStyle::Flow),
            Event::sequence_end(),
        ),
        (_, false) => (
            Event::sequence_start(None, None, true, SequenceStyle::Block),
            Event::sequence_end(),
        ),
    };
    events.push(start);
    children
        .iter()
        .try_for_each(|child| describe(child, style, events))?;
    events.push(end);
    Ok(())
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

pub fn double_quoted(text: &str) -> String {
    const SHORT: (&str, &str) = (
        "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{a0}\u{2028}\u{2029}",
        "0abtnvfre\"\\N_LP",
    );
    let mut out = String::from('"');
    for c in text.chars() {
        let _ = match (
            SHORT
                .0
                .chars()
                .zip(SHORT.1.chars())
                .find(|(raw, _)| *raw == c),
            u32::from(c),
        ) {
            (Some((_, letter)), _) => write!(out, "\\{letter}"),
            (_, 0x20..=0x7e) => write!(out, "{c}"),
            (_, code @ ..=0xff) => write!(out, "\\x{code:02X}"),
            (_, code @ ..=0xffff) => write!(out, "\\u{code:04X}"),
            (_, code) => write!(out, "\\U{code:08X}"),
        };
    }
    out + "\""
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
