//! Builds the tree from the parser's events, within limits on its depth and on what aliases copy.

use std::collections::HashMap;

use granit_parser::{Event, ScalarStyle, Span, StructureStyle};

use super::{MAX_ALIAS_WEIGHT, MAX_DEPTH, YamlError, YamlKind, YamlNode};

/// The parser's ID for a node that has no anchor.
const NO_ANCHOR: usize = 0;

#[derive(Default)]
pub(super) struct TreeBuilder {
    /// Those that are complete.
    pub documents: Vec<YamlNode>,
    /// How many are complete, with an alias as one.
    pub nodes: usize,
    /// From the outermost inwards.
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, YamlNode>,
    copied_weight: usize,
}

/// A list or a mapping whose end has not come yet.
struct OpenCollection {
    node: YamlNode,
    anchor: usize,
    /// A mapping's key that waits for its value.
    key: Option<YamlNode>,
}

impl TreeBuilder {
    pub fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), YamlError> {
        let line = span.start.line();
        let tag = event.tag().map(|tag| tag.suffix().to_owned());

        let (kind, anchor) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let text = value.into_owned();
                let plain = matches!(style, ScalarStyle::Plain { .. });
                (YamlKind::Scalar { text, plain }, anchor_id)
            }
            Event::SequenceStart {
                style, anchor_id, ..
            } => {
                let items = Vec::new();
                let flow = style == StructureStyle::Flow;
                (YamlKind::Sequence { items, flow }, anchor_id)
            }
            Event::MappingStart {
                style, anchor_id, ..
            } => {
                let entries = Vec::new();
                let flow = style == StructureStyle::Flow;
                (YamlKind::Mapping { entries, flow }, anchor_id)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return self.end_collection(),
            Event::Alias { anchor_id, .. } => return self.add_alias(anchor_id, line),
            _ => return Ok(()),
        };

        let node = YamlNode {
            line,
            bytes: span.byte_range().unwrap_or_default(),
            tag,
            kind,
        };
        match node.kind {
            YamlKind::Scalar { .. } => self.add(node, anchor),
            _ => self.begin_collection(node, anchor),
        }
    }

    fn begin_collection(&mut self, node: YamlNode, anchor: usize) -> Result<(), YamlError> {
        check_depth(self.open.len() + 1, node.line)?;
        self.open.push(OpenCollection {
            node,
            anchor,
            key: None,
        });
        Ok(())
    }

    fn end_collection(&mut self) -> Result<(), YamlError> {
        let Some(mut ended) = self.open.pop() else {
            return Ok(());
        };

        // Most are short, and their spare room would be most of the tree.
        match &mut ended.node.kind {
            YamlKind::Sequence { items, .. } => items.shrink_to_fit(),
            YamlKind::Mapping { entries, .. } => entries.shrink_to_fit(),
            YamlKind::Scalar { .. } => {}
        }
        self.add(ended.node, ended.anchor)
    }

    fn add_alias(&mut self, anchor: usize, line: usize) -> Result<(), YamlError> {
        // An anchor is known only once its node is complete.
        let Some(copy) = self.anchors.get(&anchor).cloned() else {
            let problem = "an alias refers to a node that contains it";
            return Err(YamlError::new(line, problem));
        };

        self.count_copy(&copy, line)?;
        check_depth(self.open.len() + depth(&copy), line)?;
        self.add(copy, NO_ANCHOR)
    }

    /// Puts a complete node into the innermost open collection, or makes it a document.
    fn add(&mut self, node: YamlNode, anchor: usize) -> Result<(), YamlError> {
        self.nodes += 1;
        if anchor != NO_ANCHOR {
            self.count_copy(&node, node.line)?;
            self.anchors.insert(anchor, node.clone());
        }

        let Some(parent) = self.open.last_mut() else {
            self.documents.push(node);
            return Ok(());
        };
        match (&mut parent.node.kind, parent.key.take()) {
            (YamlKind::Mapping { entries, .. }, Some(key)) => entries.push((key, node)),
            (YamlKind::Sequence { items, .. }, _) => items.push(node),
            _ => parent.key = Some(node),
        }
        Ok(())
    }

    fn count_copy(&mut self, copy: &YamlNode, line: usize) -> Result<(), YamlError> {
        self.copied_weight += weight(copy);

        if self.copied_weight > MAX_ALIAS_WEIGHT {
            let problem = format!(
                "anchors and aliases expand past the limit of {MAX_ALIAS_WEIGHT} nodes and bytes"
            );
            return Err(YamlError::new(line, problem));
        }
        Ok(())
    }
}

fn check_depth(depth: usize, line: usize) -> Result<(), YamlError> {
    if depth > MAX_DEPTH {
        let problem = format!("nested deeper than the limit of {MAX_DEPTH} levels");
        return Err(YamlError::new(line, problem));
    }
    Ok(())
}

fn children(node: &YamlNode) -> Vec<&YamlNode> {
    match &node.kind {
        YamlKind::Scalar { .. } => Vec::new(),
        YamlKind::Sequence { items, .. } => items.iter().collect(),
        YamlKind::Mapping { entries, .. } => entries
            .iter()
            .flat_map(|(key, value)| [key, value])
            .collect(),
    }
}

/// Its nodes and its bytes of text.
fn weight(node: &YamlNode) -> usize {
    let own = 1 + node.text().map_or(0, str::len);
    own + children(node).into_iter().map(weight).sum::<usize>()
}

fn depth(node: &YamlNode) -> usize {
    let deepest_child = children(node).into_iter().map(depth).max();
    deepest_child.map_or(0, |depth| depth + 1)
}
