//! Reads YAML, and edits it line by line so that what is not changed keeps its spelling.

use std::ops::Range;

use serde_json::Value;

use super::{KeyLines, SyntaxError, yaml_flow};
use crate::node::key::{Difference, Key};
use crate::yaml::{self, YamlKind, YamlNode};

/// The names and values of a mapping.
pub(super) type Entries = [(YamlNode, YamlNode)];

/// Some bytes of the file, and the text to put in their place.
pub(super) struct Replacement {
    pub bytes: Range<usize>,
    pub text: String,
}

impl Replacement {
    /// One that takes nothing away.
    pub fn insertion(at: usize, text: String) -> Self {
        let bytes = at..at;
        Self { bytes, text }
    }
}

/// The meaning of the file's first document, and the line of each key.
pub(super) fn read(text: &str) -> Result<(Value, KeyLines), SyntaxError> {
    let mut lines = KeyLines::new();
    let documents = yaml::parse(text).map_err(syntax_error)?;
    let Some(root) = documents.first() else {
        return Ok((Value::Null, lines));
    };

    note_lines(root, &Key::default(), &mut lines);
    Ok((root.to_json().map_err(syntax_error)?, lines))
}

fn syntax_error(error: yaml::YamlError) -> SyntaxError {
    SyntaxError {
        line: error.line,
        problem: error.problem,
    }
}

fn note_lines(node: &YamlNode, at: &Key, lines: &mut KeyLines) {
    let YamlKind::Mapping { entries, .. } = &node.kind else {
        return;
    };
    for (name, value) in entries {
        let key = at.join(&[name.text().unwrap_or_default()]);
        note_lines(value, &key, lines);
        lines.insert(key, name.line);
    }
}

/// `wanted` is the whole file as it is to be. `None` if a change cannot be placed.
pub(super) fn edit(text: &str, wanted: &Value, changes: &[Difference<'_>]) -> Option<String> {
    let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }

    // Each change moves the bytes after it, so the text is parsed again for the next.
    for (key, _) in changes {
        let documents = yaml::parse(&text).ok()?;
        if let Some(root) = documents.first()
            && yaml_flow::entries(root).is_some()
        {
            for replacement in yaml_flow::replacements(&text, root, key, 0, wanted)? {
                text.replace_range(replacement.bytes, &replacement.text);
            }
            continue;
        }

        let replacement = match documents.first().and_then(block_entries) {
            Some(entries) => replacement_for(&text, entries, key, 0, wanted)?,
            None => {
                let entry = render_entry(key.first(), wanted.get(key.first())?, 0);
                Replacement::insertion(text.len(), entry)
            }
        };
        text.replace_range(replacement.bytes, &replacement.text);
    }
    Some(text)
}

fn block_entries(node: &YamlNode) -> Option<&Entries> {
    match &node.kind {
        YamlKind::Mapping { entries, flow } if !flow => Some(entries),
        _ => None,
    }
}

/// Follows `key` down block mappings from its part `depth`; anything else is written anew.
fn replacement_for(
    text: &str,
    entries: &Entries,
    key: &Key,
    depth: usize,
    wanted: &Value,
) -> Option<Replacement> {
    let name = key.0.get(depth)?;
    let (last_name, _) = entries.last()?;
    let indent = indent_of(&text[line_start(text, last_name)?..]);

    let value = key.prefix(depth + 1).find(wanted);
    let new_entry = match value {
        Some(value) => render_entry(name, value, indent),
        None => String::new(),
    };

    // A new key goes after the last.
    let Some((old_name, old_value)) = entries.iter().rfind(|(it, _)| it.text() == Some(name))
    else {
        let end = entry_bytes(text, last_name, indent)?.end;
        return Some(Replacement::insertion(end, new_entry));
    };

    if let Some(inner) = block_entries(old_value)
        && depth + 1 < key.0.len()
    {
        return replacement_for(text, inner, key, depth + 1, wanted);
    }

    // Replacing only the value keeps a comment after it.
    let old_entry = entry_bytes(text, old_name, indent)?;
    let is_one_line =
        text[old_entry.clone()].lines().count() == 1 && old_value.line == old_name.line;
    if let Some(value) = value.filter(|value| !value.is_object() && !value.is_array())
        && is_one_line
        && is_written_scalar(old_value)
    {
        let bytes = old_value.bytes.clone();
        text.get(bytes.clone())?;
        let text = render_inline(value);
        return Some(Replacement { bytes, text });
    }

    Some(Replacement {
        bytes: old_entry,
        text: new_entry,
    })
}

/// A null may be written as nothing at all, which leaves no bytes to replace.
fn is_written_scalar(node: &YamlNode) -> bool {
    node.text().is_some() && node.to_json().is_ok_and(|value| !value.is_null())
}

fn line_start(text: &str, node: &YamlNode) -> Option<usize> {
    let before = text.get(..node.bytes.start)?;
    Some(before.rfind('\n').map_or(0, |at| at + 1))
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// From the key's line to the last line of its value. Comments after that belong to the next key.
fn entry_bytes(text: &str, name: &YamlNode, indent: usize) -> Option<Range<usize>> {
    let start = line_start(text, name)?;
    let mut lines = text[start..].split_inclusive('\n');
    let mut end = start + lines.next()?.len();

    let mut line_end = end;
    for line in lines {
        line_end += line.len();
        let content = line.trim_start_matches(' ');
        if content.trim().is_empty() || content.starts_with('#') {
            continue;
        }

        // A list's items, and a closing bracket, may stand right under their key.
        let may_be_unindented = content.starts_with("- ")
            || content.starts_with("-\n")
            || content.starts_with([']', '}']);
        let depth = indent_of(line);
        if depth < indent || (depth == indent && !may_be_unindented) {
            break;
        }
        end = line_end;
    }
    Some(start..end)
}

/// A key and its value in block style, as whole lines.
fn render_entry(name: &str, value: &Value, indent: usize) -> String {
    let margin = " ".repeat(indent);
    let name = render_inline(&name.into());

    let below: String = match value {
        Value::Object(entries) => entries
            .iter()
            .map(|(name, inner)| render_entry(name, inner, indent + 2))
            .collect(),
        Value::Array(items) => items
            .iter()
            .map(|item| format!("{margin}  - {}\n", render_inline(item)))
            .collect(),
        _ => String::new(),
    };

    if below.is_empty() {
        format!("{margin}{name}: {}\n", render_inline(value))
    } else {
        format!("{margin}{name}:\n{below}")
    }
}

/// As JSON, which is YAML too, except for text that needs no quotes.
pub(super) fn render_inline(value: &Value) -> String {
    match value.as_str() {
        Some(text) if needs_no_quotes(text) => text.to_owned(),
        _ => render_json(value),
    }
}

/// JSON that YAML 1.1 reads alike. That takes three more characters for line breaks than JSON does,
/// and refuses some others.
pub(super) fn render_json(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(c));
            }
            _ => text.push(c),
        }
    }
    text
}

/// Whether no reader could take the text for anything else, such as a date, a switch or a number.
fn needs_no_quotes(text: &str) -> bool {
    let has_plain_letters = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-%:".contains(c));
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        || (text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(['-', ':']));

    has_plain_letters && starts_well && yaml::to_json(text).is_ok_and(|read| read == text)
}
