//! Edits a YAML file that is written all in braces, as `kubectl -o kyaml` prints it. What is not
//! changed keeps its spelling and its comments.

use serde_json::Value;

use super::yaml::{Entries, Replacement, render_inline, render_json};
use crate::node::key::Key;
use crate::yaml::{YamlKind, YamlNode};

/// `None` unless the node is a mapping in braces.
pub(super) fn entries(node: &YamlNode) -> Option<&Entries> {
    match &node.kind {
        YamlKind::Mapping { entries, flow } if *flow => Some(entries),
        _ => None,
    }
}

/// Follows `key` down from its part `depth`. The replacements come last in the text first.
pub(super) fn replacements(
    text: &str,
    mapping: &YamlNode,
    key: &Key,
    depth: usize,
    wanted: &Value,
) -> Option<Vec<Replacement>> {
    let name = key.0.get(depth)?;
    let value = key.prefix(depth + 1).find(wanted);
    let siblings = entries(mapping)?;

    let Some((old_name, old_value)) = siblings.iter().rfind(|(it, _)| it.text() == Some(name))
    else {
        return addition(text, mapping, &render_entry(name, value?));
    };
    if entries(old_value).is_some() && depth + 1 < key.0.len() {
        return replacements(text, old_value, key, depth + 1, wanted);
    }

    let start = old_name.bytes.start;
    let end = entry_end(text, start)?;
    let replacement = match value {
        Some(value) => Replacement {
            bytes: start..end.of_value,
            text: render_entry(name, value),
        },
        None => removal(text, start, end.after_comma.unwrap_or(end.of_value)),
    };
    Some(vec![replacement])
}

/// Text is always quoted in this style.
fn render_entry(name: &str, value: &Value) -> String {
    format!("{}: {}", render_inline(&name.into()), render_json(value))
}

/// A new entry goes after the last, and on a line of its own if that has one.
fn addition(text: &str, mapping: &YamlNode, entry: &str) -> Option<Vec<Replacement>> {
    let Some((last_name, _)) = entries(mapping)?.last() else {
        let brace = mapping.bytes.start + text.get(mapping.bytes.start..)?.find('{')?;
        return Some(vec![Replacement::insertion(brace + 1, entry.into())]);
    };

    let end = entry_end(text, last_name.bytes.start)?;
    let after = end.after_comma.unwrap_or(end.of_value);
    let rest = rest_of_line(text, after);
    let ends_line = rest.trim().is_empty() || rest.trim().starts_with('#');

    let mut found = vec![match margin_before(text, last_name.bytes.start) {
        Some(margin) if ends_line => {
            Replacement::insertion(after + rest.len(), format!("\n{margin}{entry},"))
        }
        _ => Replacement::insertion(after, format!(" {entry}")),
    }];
    if end.after_comma.is_none() {
        found.push(Replacement::insertion(end.of_value, ",".into()));
    }
    Some(found)
}

/// An entry that has its lines to itself takes them with it.
fn removal(text: &str, start: usize, end: usize) -> Replacement {
    let rest = rest_of_line(text, end);
    let bytes = match margin_before(text, start) {
        Some(margin) if rest.trim().is_empty() => start - margin.len()..end + rest.len() + 1,
        _ => start..end,
    };
    let text = String::new();
    Replacement { bytes, text }
}

/// `None` unless only spaces stand before `at` on its line.
fn margin_before(text: &str, at: usize) -> Option<&str> {
    let before = text[..at].rsplit('\n').next()?;
    before.trim().is_empty().then_some(before)
}

fn rest_of_line(text: &str, at: usize) -> &str {
    text[at..].split('\n').next().unwrap_or_default()
}

/// Where an entry stops.
struct EntryEnd {
    of_value: usize,
    /// `None` if the closing brace comes next.
    after_comma: Option<usize>,
}

/// The parser gives only a node's first token, so this walks to the comma or the brace after it.
fn entry_end(text: &str, start: usize) -> Option<EntryEnd> {
    let mut of_value = start;
    let mut depth = 0;
    let mut at = start;
    let mut previous = ' ';

    loop {
        let rest = text.get(at..)?;
        let c = rest.chars().next()?;
        let starts_token = previous.is_whitespace() || "{[,:".contains(previous);
        let is_comment = c == '#' && previous.is_whitespace();

        at += match c {
            ',' | '}' if depth == 0 => {
                let after_comma = (c == ',').then_some(at + 1);
                return Some(EntryEnd {
                    of_value,
                    after_comma,
                });
            }
            '"' | '\'' if starts_token => quoted_length(rest, c)?,
            _ if is_comment => rest.find('\n')?,
            _ => c.len_utf8(),
        };

        depth += i32::from("{[".contains(c)) - i32::from("}]".contains(c));
        if !c.is_whitespace() && !is_comment {
            of_value = at;
        }
        previous = c;
    }
}

/// Of the quoted text at the start, with both of its quotes.
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        let is_escape = match quote {
            '"' => c == '\\',
            _ => text[at..].starts_with("''"),
        };

        if is_escape {
            chars.next();
        } else if c == quote {
            return Some(at + 1);
        }
    }
    None
}
