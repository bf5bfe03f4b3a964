//! YAML as a tree with positions. Scalars stay text, because each program that owns a file types
//! them by its own rules; [`Node::to_json`] applies those of Kubernetes.

use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};
use serde_json::{Map, Number, Value};

use crate::text::with_hidden_cause;
use crate::{Failure, Reason};

pub const MAX_DEPTH: usize = 100;
/// Counted in nodes and bytes of text copied, so that aliases of aliases cannot fill memory.
pub const MAX_ALIAS_WEIGHT: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// Counted from 1.
    pub line: usize,
    /// Where the node's first token is in the text, after any byte order mark.
    pub bytes: Range<usize>,
    /// The last part of an explicit tag: `str` for `!!str`.
    pub tag: Option<String>,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Scalar {
        text: String,
        plain: bool,
    },
    Sequence {
        items: Vec<Node>,
        flow: bool,
    },
    /// In file order, with repeated and `<<` keys left in.
    Mapping {
        entries: Vec<(Node, Node)>,
        flow: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Error {
    pub line: usize,
    pub problem: String,
}

impl Error {
    pub fn new(line: usize, problem: impl Into<String>) -> Self {
        Self {
            line,
            problem: problem.into(),
        }
    }

    pub fn in_file(&self, file: impl std::fmt::Display) -> Failure {
        Failure::new(
            Reason::InvalidYaml,
            format!("{file}:{}: {}", self.line, self.problem),
        )
    }
}

/// Every document in the text; none for an empty file.
pub fn parse(text: &str) -> Result<Vec<Node>, Error> {
    let mut tree = Builder::default();
    // As libyaml reads it, and so both Salt and Kubernetes.
    let options = granit_parser::options! { block_scalar_eof_without_line_feed: true };
    for event in Parser::new_from_str_with_options(text.trim_start_matches('\u{feff}'), options) {
        let (event, span) = event.map_err(|error| {
            let line = error.marker().line();
            Error::new(line, with_hidden_cause(&error.info(), text, line))
        })?;
        tree.take(event, span)?;
    }
    Ok(tree.documents)
}

/// The first document as Kubernetes would read it; null for an empty file.
pub fn to_json(text: &str) -> Result<Value, Error> {
    parse(text)?.first().map_or(Ok(Value::Null), Node::to_json)
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

struct Open {
    node: Node,
    anchor: usize,
    key: Option<Node>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), Error> {
        let line = span.start.line();
        let tag = event.tag().map(|tag| tag.suffix().to_owned());
        let node = |kind| Node {
            line,
            bytes: span.byte_range().unwrap_or_default(),
            tag,
            kind,
        };
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let plain = matches!(style, ScalarStyle::Plain { .. });
                self.close(
                    node(Kind::Scalar {
                        text: value.into_owned(),
                        plain,
                    }),
                    anchor_id,
                )
            }
            Event::SequenceStart {
                style, anchor_id, ..
            } => {
                let flow = style == StructureStyle::Flow;
                self.begin(
                    node(Kind::Sequence {
                        items: Vec::new(),
                        flow,
                    }),
                    anchor_id,
                )
            }
            Event::MappingStart {
                style, anchor_id, ..
            } => {
                let flow = style == StructureStyle::Flow;
                self.begin(
                    node(Kind::Mapping {
                        entries: Vec::new(),
                        flow,
                    }),
                    anchor_id,
                )
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some(open) => self.close(open.node, open.anchor),
                None => Ok(()),
            },
            Event::Alias { anchor_id, .. } => {
                let target = self.anchors.get(&anchor_id).cloned();
                let target = target.ok_or_else(|| {
                    Error::new(line, "an alias refers to a node that contains it")
                })?;
                self.charge(&target, line)?;
                within_depth(self.open.len() + target.depth(), line)?;
                self.close(target, 0)
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, node: Node, anchor: usize) -> Result<(), Error> {
        within_depth(self.open.len() + 1, node.line)?;
        self.open.push(Open {
            node,
            anchor,
            key: None,
        });
        Ok(())
    }

    fn charge(&mut self, copy: &Node, line: usize) -> Result<(), Error> {
        self.copied += copy.weight();
        if self.copied > MAX_ALIAS_WEIGHT {
            let problem = format!(
                "anchors and aliases expand past the limit of {MAX_ALIAS_WEIGHT} nodes and bytes"
            );
            return Err(Error::new(line, problem));
        }
        Ok(())
    }

    fn close(&mut self, node: Node, anchor: usize) -> Result<(), Error> {
        if anchor != 0 {
            self.charge(&node, node.line)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some(parent) = self.open.last_mut() else {
            self.documents.push(node);
            return Ok(());
        };
        match (&mut parent.node.kind, parent.key.take()) {
            (Kind::Mapping { entries, .. }, Some(key)) => entries.push((key, node)),
            (Kind::Sequence { items, .. }, _) => items.push(node),
            _ => parent.key = Some(node),
        }
        Ok(())
    }
}

fn within_depth(depth: usize, line: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::new(
            line,
            format!("nested deeper than the limit of {MAX_DEPTH} levels"),
        ));
    }
    Ok(())
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The value of a mapping's key; the last one where the key is repeated, and else one that `<<` brings in.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Kind::Mapping { entries, .. } = &self.kind else {
            return None;
        };
        let written = |key| {
            entries
                .iter()
                .rev()
                .find(|(name, _)| name.text() == Some(key))
                .map(|(_, value)| value)
        };
        written(key).or_else(|| match written("<<")? {
            Node {
                kind: Kind::Sequence { items, .. },
                ..
            } => items.iter().find_map(|base| base.get(key)),
            base => base.get(key),
        })
    }

    /// Types scalars by YAML 1.1 as Go's library does, follows `<<`, and lets the last of two equal keys win.
    pub fn to_json(&self) -> Result<Value, Error> {
        match &self.kind {
            Kind::Scalar { text, plain } if *plain && self.tag.as_deref() != Some("str") => {
                Ok(type_plain(text))
            }
            Kind::Scalar { text, .. } => Ok(Value::String(text.clone())),
            Kind::Sequence { items, .. } => items.iter().map(Node::to_json).collect(),
            Kind::Mapping { entries, .. } => {
                let mut object = Map::new();
                for (key, value) in entries {
                    match (key.text(), value.to_json()?) {
                        (Some("<<"), merged) => merge_into(&mut object, merged, key.line)?,
                        (Some(name), value) => drop(object.insert(name.to_owned(), value)),
                        (None, _) => {
                            return Err(Error::new(
                                key.line,
                                "a key must be text, not a list or a mapping",
                            ));
                        }
                    }
                }
                Ok(Value::Object(object))
            }
        }
    }

    fn children(&self) -> Vec<&Node> {
        match &self.kind {
            Kind::Scalar { .. } => Vec::new(),
            Kind::Sequence { items, .. } => items.iter().collect(),
            Kind::Mapping { entries, .. } => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .collect(),
        }
    }

    fn weight(&self) -> usize {
        1 + self.text().map_or(0, str::len)
            + self.children().into_iter().map(Node::weight).sum::<usize>()
    }

    fn depth(&self) -> usize {
        self.children()
            .into_iter()
            .map(|child| child.depth() + 1)
            .max()
            .unwrap_or(0)
    }
}

fn merge_into(object: &mut Map<String, Value>, merged: Value, line: usize) -> Result<(), Error> {
    match merged {
        Value::Object(entries) => {
            for (key, value) in entries {
                object.entry(key).or_insert(value);
            }
            Ok(())
        }
        Value::Array(items) => items
            .into_iter()
            .try_for_each(|item| merge_into(object, item, line)),
        _ => Err(Error::new(
            line,
            "`<<` takes a mapping or a list of mappings",
        )),
    }
}

fn type_plain(text: &str) -> Value {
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
    let bare = text.replace('_', "");
    let (sign, unsigned) = bare.split_at(usize::from(bare.starts_with(['+', '-'])));
    let prefixed = |(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix));
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(prefixed)
        .unwrap_or((unsigned, 10));
    match i64::from_str_radix(&format!("{sign}{digits}"), radix) {
        Ok(whole) => Some(whole.into()),
        Err(_) => bare
            .parse::<i64>()
            .map(Number::from)
            .ok()
            .or_else(|| Number::from_f64(bare.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_are_typed_as_kubernetes_types_them() {
        let read = to_json(
            "\u{feff}a: [yes, 'yes', 0644, 0, -3, 1e3, 1Gi, ~, !!str 1, 10.0.0.1]\r\nb:\r\n",
        );
        let expected = json!({"a": [true, "yes", 420, 0, -3, 1000.0, "1Gi", null, "1", "10.0.0.1"], "b": null});
        assert_eq!(read, Ok(expected));
    }

    #[test]
    fn a_merged_key_yields_to_a_written_one() {
        let read = to_json("base: &b {x: 1, z: 1}\nours: {x: 2, <<: *b}").unwrap();
        assert_eq!(read["ours"], json!({"x": 2, "z": 1}));
    }

    #[test]
    fn an_error_gives_its_line() {
        assert_eq!(parse("a: 1\nb: 2\nc: d: e").unwrap_err().line, 3);
    }

    #[test]
    fn alias_bombs_and_deep_nesting_are_refused() {
        let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
        let bomb = format!("a0: &a0 x\n{}", levels.collect::<String>());
        assert!(
            parse(&bomb)
                .unwrap_err()
                .problem
                .contains("aliases expand past")
        );
        assert!(
            parse(&"- ".repeat(MAX_DEPTH + 1))
                .unwrap_err()
                .problem
                .contains("nested deeper")
        );
    }
}
