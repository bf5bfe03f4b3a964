//! From YAML's nodes to values, as [PyYAML's
//! constructor](<https://github.com/yaml/pyyaml/blob/6.0.2/lib/yaml/constructor.py>) makes them.

use plimsoll_core::yaml::{self, NodeWatch, YamlKind, YamlNode};

use super::scalar::{all_digits, resolve_plain_scalar};
use crate::error::Result;
use crate::python::{Dict, KeyOrder, MAX_ITEMS, Value, work};

/// Its error has a line, but no file yet.
type Read<T> = std::result::Result<T, yaml::YamlError>;

/// The value of a text's one document; `None` if it is empty.
pub fn load(text: &str) -> Result<Value> {
    loaded(document(text))
}

/// Another program's file, where `0644` is octal.
pub fn load_foreign(text: &str) -> Result<Value> {
    let mut node = document(text);
    node.iter_mut().flatten().for_each(sign_octals);
    loaded(node)
}

/// Puts `+` before each octal number, which keeps [`resolve_plain_scalar`] from reading it as
/// decimal.
fn sign_octals(node: &mut YamlNode) {
    match &mut node.kind {
        YamlKind::Sequence { items, .. } => items.iter_mut().for_each(sign_octals),
        YamlKind::Mapping { entries, .. } => {
            entries.iter_mut().for_each(|(_, value)| sign_octals(value))
        }
        YamlKind::Scalar { text, plain: true }
            if node.tag.is_none() && text.starts_with('0') && all_digits(text, 8) =>
        {
            text.insert(0, '+')
        }
        YamlKind::Scalar { .. } => {}
    }
}

fn loaded(node: Read<Option<YamlNode>>) -> Result<Value> {
    let value = node.and_then(|node| node.as_ref().map_or(Ok(Value::None), to_plain_value));
    Ok(value.map_err(|error| format!("not valid YAML at its {error}"))?)
}

/// The root node of a text that is one value, for callers that need lines.
pub fn document(text: &str) -> Read<Option<YamlNode>> {
    watched_document(text, &|nodes| {
        if nodes > MAX_ITEMS {
            return Err(format!("it grows past the limit of {MAX_ITEMS} items"));
        }
        work::spend(work::YAML_NODE).map_err(|error| error.to_string())
    })
}

/// As [`document`], of any size that `watch` allows.
pub fn watched_document(text: &str, watch: NodeWatch<'_>) -> Read<Option<YamlNode>> {
    let mut documents = yaml::parse_with_tight_comments(text, watch)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(yaml::YamlError::new(
            second.line,
            "a second document begins here; remove the `---`",
        )),
        (first, None) => Ok(first),
    }
}

/// A value in an SLS or pillar file. `watch` hears of each node, as a count of 1.
pub fn to_value(node: &YamlNode, watch: NodeWatch<'_>) -> Read<Value> {
    convert(node, KeyOrder::AsWritten, watch)
}

/// A value in any other file, as [`load`] gives it.
pub fn to_plain_value(node: &YamlNode) -> Read<Value> {
    convert(node, KeyOrder::Sorted, &|_| Ok(()))
}

fn convert(node: &YamlNode, order: KeyOrder, watch: NodeWatch<'_>) -> Read<Value> {
    watch(1).map_err(|problem| yaml::YamlError::new(node.line, problem))?;

    match &node.kind {
        YamlKind::Sequence { items, .. } => items
            .iter()
            .map(|item| convert(item, order, watch))
            .collect(),
        YamlKind::Mapping { .. } => {
            let entries = entries(node)?
                .into_iter()
                .map(|entry| Ok((entry.key, convert(entry.value, order, watch)?)));
            entries
                .collect::<Read<Dict>>()
                .map(|dict| dict.with_order(order).into())
        }
        YamlKind::Scalar { text, plain } => match node.tag.as_deref() {
            None if *plain => Ok(resolve_plain_scalar(text)),
            None | Some("str" | "python/unicode" | "timestamp" | "" | "!") => {
                Ok(text.as_str().into())
            }
            Some("int" | "bool" | "null") => Ok(resolve_plain_scalar(text)),
            Some("float") => Ok(text
                .parse()
                .map_or_else(|_| resolve_plain_scalar(text), Value::Float)),
            Some(tag) => Err(yaml::YamlError::new(
                node.line,
                format!("the tag `{tag}` is not supported"),
            )),
        },
    }
}

/// One key of a mapping, with the line that it is on.
pub struct MappingEntry<'a> {
    pub key: Value,
    pub line: usize,
    pub value: &'a YamlNode,
}

/// A mapping's entries, with those that `<<` brings in first. Any other node has none.
pub fn entries(node: &YamlNode) -> Read<Vec<MappingEntry<'_>>> {
    let YamlKind::Mapping {
        entries: written, ..
    } = &node.kind
    else {
        return Ok(Vec::new());
    };

    let mut merged = Vec::new();
    let mut own = Vec::new();
    let seen = Dict::default();
    for (name, value) in written {
        let fault = |problem: String| Err(yaml::YamlError::new(name.line, problem));
        match (&name.kind, &value.kind) {
            (YamlKind::Scalar { text, plain: true }, _) if text == "<<" => {
                merged.extend(merge_sources(value)?)
            }
            (YamlKind::Scalar { plain: true, .. }, _) if name.bytes.is_empty() => {
                return fault(
                    "a key is missing before the `:`; look for a variable that is empty".into(),
                );
            }
            (YamlKind::Scalar { .. }, _) => {
                let key = to_plain_value(name)?;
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

    // A key that is written out wins over a merged one.
    merged.retain(|entry: &MappingEntry<'_>| seen.lookup(&entry.key).is_none());
    own.splice(..0, merged);
    Ok(own)
}

/// What a `<<` brings in. A list is reversed, so that its earlier mappings win.
fn merge_sources(node: &YamlNode) -> Read<Vec<MappingEntry<'_>>> {
    match &node.kind {
        YamlKind::Mapping { .. } => entries(node),
        YamlKind::Sequence { items, .. } => {
            let mut merged = Vec::new();
            for item in items.iter().rev() {
                merged.extend(merge_sources(item)?);
            }
            Ok(merged)
        }
        YamlKind::Scalar { .. } => Err(yaml::YamlError::new(
            node.line,
            "`<<` takes a mapping or a list of mappings",
        )),
    }
}
