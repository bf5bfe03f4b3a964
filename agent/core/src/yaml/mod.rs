//! YAML as a tree with positions. Scalars stay text, because each program that owns a file types
//! them by its own rules; [`YamlNode::to_json`] applies those of Kubernetes.

mod builder;
mod json;

use std::borrow::Cow;
use std::ops::Range;

use granit_parser::{ErrorKind, Parser};
use serde_json::Value;

use self::builder::TreeBuilder;
use crate::text::with_hidden_cause;
use crate::{Failure, Reason};

/// How deep lists and mappings may nest, so that no walk of the tree overflows the stack.
pub const MAX_DEPTH: usize = 100;
/// Counted in nodes and bytes of text copied, so that aliases of aliases cannot fill memory.
pub const MAX_ALIAS_WEIGHT: usize = 1_000_000;
/// Past this, a comment with no space before it is an error again.
const MAX_BYTES_READ_AGAIN: usize = 4 << 20;

/// A scalar, a list or a mapping, and where it was written. An alias is a copy of what it names.
#[derive(Clone, Debug, PartialEq)]
pub struct YamlNode {
    /// Counted from 1.
    pub line: usize,
    /// Where the node's first token is in the text, after any byte order mark.
    pub bytes: Range<usize>,
    /// The last part of an explicit tag: `str` for `!!str`.
    pub tag: Option<String>,
    pub kind: YamlKind,
}

/// What a node holds. `flow` means that it is written in `[]` or `{}`.
#[derive(Clone, Debug, PartialEq)]
pub enum YamlKind {
    Scalar {
        text: String,
        /// Written without quotes, `|` or `>`, so it may stand for a number, a boolean or null.
        plain: bool,
    },
    Sequence {
        items: Vec<YamlNode>,
        flow: bool,
    },
    /// In file order, with repeated and `<<` keys left in.
    Mapping {
        entries: Vec<(YamlNode, YamlNode)>,
        flow: bool,
    },
}

/// A fault in YAML text, which does not know its file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct YamlError {
    pub line: usize,
    pub problem: String,
}

impl YamlError {
    pub fn new(line: usize, problem: impl Into<String>) -> Self {
        Self {
            line,
            problem: problem.into(),
        }
    }

    /// As a failure that names the file and the line.
    pub fn in_file(&self, file: impl std::fmt::Display) -> Failure {
        Failure::new(
            Reason::InvalidYaml,
            format!("{file}:{}: {}", self.line, self.problem),
        )
    }
}

/// Hears how many nodes there are so far, about once for each. An `Err` is why the reading must stop.
pub type NodeWatch<'a> = &'a dyn Fn(usize) -> Result<(), String>;

/// Every document in the text; none for an empty file.
pub fn parse(text: &str) -> Result<Vec<YamlNode>, YamlError> {
    parse_noting_comment(text, &|_| Ok(()), &mut None)
}

/// As [`parse`], but as in libyaml a comment may touch a closing quote or bracket: `"x"#c`. Not for
/// a file that is to be edited, where a new value could run into the comment.
pub fn parse_with_tight_comments(
    text: &str,
    watch: NodeWatch<'_>,
) -> Result<Vec<YamlNode>, YamlError> {
    let mut text = Cow::from(text.trim_start_matches('\u{feff}'));
    let mut bytes_read = 0;

    loop {
        let mut comment = None;
        let parsed = parse_noting_comment(&text, watch, &mut comment);

        // Only the parser can tell such a comment from text, and it stops at each one.
        match comment {
            Some(at) if bytes_read < MAX_BYTES_READ_AGAIN && text.get(at..=at) == Some("#") => {
                bytes_read += at;
                text.to_mut().insert(at, ' ');
            }
            _ => return parsed,
        }
    }
}

/// `tight_comment` is set to where a comment begins, if the fault is that no space comes before it.
fn parse_noting_comment(
    text: &str,
    watch: NodeWatch<'_>,
    tight_comment: &mut Option<usize>,
) -> Result<Vec<YamlNode>, YamlError> {
    // As libyaml reads it, and so both Salt and Kubernetes.
    let options = granit_parser::options! { block_scalar_eof_without_line_feed: true };
    let events = Parser::new_from_str_with_options(text.trim_start_matches('\u{feff}'), options);

    let mut tree = TreeBuilder::default();
    for event in events {
        let (event, span) = event.map_err(|error| {
            if matches!(error.kind(), ErrorKind::CommentNotSeparated) {
                *tight_comment = error.marker().byte_offset();
            }

            let line = error.marker().line();
            YamlError::new(line, with_hidden_cause(&error.info(), text, line))
        })?;

        let line = span.start.line();
        tree.take(event, span)?;
        watch(tree.nodes).map_err(|problem| YamlError::new(line, problem))?;
    }
    Ok(tree.documents)
}

/// The first document as Kubernetes would read it; null for an empty file.
pub fn to_json(text: &str) -> Result<Value, YamlError> {
    parse(text)?
        .first()
        .map_or(Ok(Value::Null), YamlNode::to_json)
}

impl YamlNode {
    /// A scalar's text; `None` for a list or a mapping.
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            YamlKind::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The value of a mapping's key; the last one where the key is repeated, and else one that `<<`
    /// brings in.
    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Some(value) = self.get_without_merging(key) {
            return Some(value);
        }

        let merged = self.get_without_merging("<<")?;
        match &merged.kind {
            YamlKind::Sequence { items, .. } => items.iter().find_map(|base| base.get(key)),
            _ => merged.get(key),
        }
    }

    fn get_without_merging(&self, key: &str) -> Option<&Self> {
        let YamlKind::Mapping { entries, .. } = &self.kind else {
            return None;
        };

        let (_, value) = entries.iter().rfind(|(name, _)| name.text() == Some(key))?;
        Some(value)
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
        let problem = parse(&bomb).unwrap_err().problem;
        assert!(problem.contains("aliases expand past"), "{problem}");

        let deep = "- ".repeat(MAX_DEPTH + 1);
        let problem = parse(&deep).unwrap_err().problem;
        assert!(problem.contains("nested deeper"), "{problem}");
    }
}
