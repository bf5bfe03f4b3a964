//! Reads YAML, and edits it line by line so that what is not changed keeps its spelling.

use std::ops::Range;

use serde_json::Value;

use super::{Key, Lines, Malformed};
use crate::yaml::{self, Kind, Node};

pub(super) fn read(text: &str) -> Result<(Value, Lines), Malformed> {
    let malformed = |error: yaml::Error| (error.line, error.problem);
    let mut lines = Lines::new();
    let Some(root) = yaml::parse(text).map_err(malformed)?.into_iter().next() else {
        return Ok((Value::Null, lines));
    };
    note_lines(&root, &Key::default(), &mut lines);
    Ok((root.to_json().map_err(malformed)?, lines))
}

fn note_lines(node: &Node, at: &Key, lines: &mut Lines) {
    let Kind::Mapping { entries, .. } = &node.kind else {
        return;
    };
    for (name, value) in entries {
        let key = at.join(&[name.text().unwrap_or_default()]);
        note_lines(value, &key, lines);
        lines.insert(key, name.line);
    }
}

pub(super) fn edit(
    text: &str,
    wanted: &Value,
    changes: &[(Key, Option<&Value>)],
) -> Option<String> {
    let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    for (key, _) in changes {
        let root = yaml::parse(&text).ok()?.into_iter().next();
        let (bytes, replacement) = match root.as_ref().and_then(block_entries) {
            Some(entries) => change(&text, entries, key, 0, wanted)?,
            None => (
                text.len()..text.len(),
                render(key.first(), wanted.get(key.first())?, 0),
            ),
        };
        text.replace_range(bytes, &replacement);
    }
    Some(text)
}

fn block_entries(node: &Node) -> Option<&[(Node, Node)]> {
    match &node.kind {
        Kind::Mapping {
            entries,
            flow: false,
        } => Some(entries),
        _ => None,
    }
}

/// The bytes to replace, and with what. Goes down block mappings; anything else is written anew.
fn change(
    text: &str,
    entries: &[(Node, Node)],
    key: &Key,
    depth: usize,
    wanted: &Value,
) -> Option<(Range<usize>, String)> {
    let name = key.0.get(depth)?;
    let value = key.prefix(depth + 1).find(wanted);
    let (last, _) = entries.last()?;
    let indent = text[line_start(text, last)?..]
        .chars()
        .take_while(|c| *c == ' ')
        .count();
    let rendered = value
        .map(|value| render(name, value, indent))
        .unwrap_or_default();
    let Some((found, old)) = entries
        .iter()
        .rfind(|(found, _)| found.text() == Some(name))
    else {
        let end = entry_bytes(text, last, indent)?.end;
        return Some((end..end, rendered));
    };
    if let Some(inner) = block_entries(old).filter(|_| depth + 1 < key.0.len()) {
        return change(text, inner, key, depth + 1, wanted);
    }
    let whole = entry_bytes(text, found, indent)?;
    let on_one_line = text[whole.clone()].lines().count() == 1 && old.line == found.line;
    let has_scalar = old.text().is_some() && old.to_json().is_ok_and(|old| !old.is_null());
    match value {
        // Replacing only the value keeps a comment after it.
        Some(value) if on_one_line && !value.is_object() && !value.is_array() && has_scalar => text
            .get(old.bytes.clone())
            .map(|_| (old.bytes.clone(), spell(value))),
        _ => Some((whole, rendered)),
    }
}

fn line_start(text: &str, node: &Node) -> Option<usize> {
    Some(
        text.get(..node.bytes.start)?
            .rfind('\n')
            .map_or(0, |at| at + 1),
    )
}

/// From the key's line to the last line of its value. Comments after that belong to the next key.
fn entry_bytes(text: &str, name: &Node, indent: usize) -> Option<Range<usize>> {
    let start = line_start(text, name)?;
    let mut lines = text[start..].split_inclusive('\n');
    let mut end = start + lines.next()?.len();
    let mut at = end;
    for line in lines {
        at += line.len();
        let content = line.trim_start_matches(' ');
        let depth = line.len() - content.len();
        if content.trim().is_empty() || content.starts_with('#') {
            continue;
        }
        let continues = content.starts_with("- ")
            || content.starts_with("-\n")
            || content.starts_with([']', '}']);
        if depth < indent || (depth == indent && !continues) {
            break;
        }
        end = at;
    }
    Some(start..end)
}

fn render(name: &str, value: &Value, indent: usize) -> String {
    let (margin, name) = (" ".repeat(indent), spell(&name.into()));
    let below: String = match value {
        Value::Object(entries) => entries
            .iter()
            .map(|(name, inner)| render(name, inner, indent + 2))
            .collect(),
        Value::Array(items) => items
            .iter()
            .map(|item| format!("{margin}  - {}\n", spell(item)))
            .collect(),
        _ => String::new(),
    };
    if below.is_empty() {
        format!("{margin}{name}: {}\n", spell(value))
    } else {
        format!("{margin}{name}:\n{below}")
    }
}

/// Text goes without quotes only where no reader could take it for anything else.
fn spell(value: &Value) -> String {
    let is_plain = |text: &&str| {
        let allowed = text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-%:".contains(c));
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
            || (text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(['-', ':']));
        allowed && starts_well && yaml::to_json(text).is_ok_and(|read| read == *value)
    };
    value
        .as_str()
        .filter(is_plain)
        .map_or_else(|| value.to_string(), str::to_owned)
}
