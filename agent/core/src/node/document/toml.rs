//! Reads TOML, and edits it so that what is not changed keeps its comments and spelling.

use std::ops::Range;

use serde_json::Value;
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike};

use super::{KeyLines, SyntaxError};
use crate::node::key::{Difference, Key};
use crate::text::line_at;

/// The file's meaning, and the line of each key.
pub(super) fn read(text: &str) -> Result<(Value, KeyLines), SyntaxError> {
    let document = toml_edit::Document::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        SyntaxError::in_text(text, line_at(text, offset), error.message())
    })?;

    let mut lines = KeyLines::new();
    note_lines(text, document.as_table(), &Key::default(), &mut lines);
    Ok((table_to_json(document.as_table()), lines))
}

/// The line and the name of the first thing that only TOML 1.1 allows. Line breaks in an inline
/// table are left out, since containerd's parsers have always taken them.
pub(super) fn newer_syntax(text: &str) -> Option<(usize, &'static str)> {
    let document = toml_edit::Document::parse(text).ok()?;
    let mut finder = NewerSyntax { text, found: None };
    finder.visit_table(document.as_table());

    let (offset, what) = finder.found?;
    Some((line_at(text, offset), what))
}

struct NewerSyntax<'a> {
    text: &'a str,
    /// Its offset and its name.
    found: Option<(usize, &'static str)>,
}

impl NewerSyntax<'_> {
    fn visit_table(&mut self, table: &dyn TableLike) {
        for (name, item) in table.iter() {
            self.check_escapes(table.key(name).and_then(toml_edit::Key::span));
            match item {
                Item::Table(inner) => self.visit_table(inner),
                Item::ArrayOfTables(tables) => tables.iter().for_each(|it| self.visit_table(it)),
                Item::Value(value) => self.visit_value(value),
                Item::None => {}
            }
        }
    }

    fn visit_value(&mut self, value: &toml_edit::Value) {
        match value {
            toml_edit::Value::String(_) => self.check_escapes(value.span()),
            toml_edit::Value::Array(items) => items.iter().for_each(|it| self.visit_value(it)),
            toml_edit::Value::InlineTable(table) => {
                if table.trailing_comma() {
                    self.note(value.span(), "a comma at the end of an inline table");
                }
                self.visit_table(table);
            }
            toml_edit::Value::Datetime(stamp)
                if stamp.value().time.is_some_and(|time| time.second.is_none()) =>
            {
                self.note(value.span(), "a time without seconds");
            }
            _ => {}
        }
    }

    /// Only text in double quotes has escapes.
    fn check_escapes(&mut self, span: Option<Range<usize>>) {
        let written = span.clone().and_then(|span| self.text.get(span));
        let Some(quoted) = written.filter(|it| it.starts_with('"')) else {
            return;
        };

        let escapes = quoted.replace("\\\\", "");
        if escapes.contains("\\x") || escapes.contains("\\e") {
            self.note(span, "the escape \\x or \\e");
        }
    }

    fn note(&mut self, span: Option<Range<usize>>, what: &'static str) {
        self.found
            .get_or_insert((span.map_or(0, |it| it.start), what));
    }
}

fn note_lines(text: &str, table: &dyn TableLike, at: &Key, lines: &mut KeyLines) {
    for (name, item) in table.iter() {
        let key = at.join(&[name]);
        if let Some(inner) = item.as_table_like() {
            note_lines(text, inner, &key, lines);
        }
        if let Some(span) = table.key(name).and_then(toml_edit::Key::span) {
            lines.insert(key, line_at(text, span.start));
        }
    }
}

fn table_to_json(table: &dyn TableLike) -> Value {
    let entries = table.iter().map(|(name, item)| (name, item_to_json(item)));
    entries.collect()
}

fn item_to_json(item: &Item) -> Value {
    match item {
        Item::Table(table) => table_to_json(table),
        Item::ArrayOfTables(tables) => tables.iter().map(|table| table_to_json(table)).collect(),
        Item::Value(value) => value_to_json(value),
        Item::None => Value::Null,
    }
}

fn value_to_json(value: &toml_edit::Value) -> Value {
    match value {
        toml_edit::Value::String(text) => text.value().as_str().into(),
        toml_edit::Value::Integer(number) => (*number.value()).into(),
        toml_edit::Value::Float(number) => (*number.value()).into(),
        toml_edit::Value::Boolean(on) => (*on.value()).into(),
        toml_edit::Value::Datetime(time) => time.value().to_string().into(),
        toml_edit::Value::Array(items) => items.iter().map(value_to_json).collect(),
        toml_edit::Value::InlineTable(table) => table_to_json(table),
    }
}

/// `None` if a change cannot be written as TOML.
pub(super) fn edit(text: &str, changes: &[Difference<'_>]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;

    // The parser gives the comments of a file with no keys to its end; they should stay at the top.
    let mut head = String::new();
    if document.is_empty() {
        let comments = std::mem::take(&mut document).to_string();
        if !comments.trim().is_empty() {
            head = format!("{}\n\n", comments.trim_end());
        }
    }

    for (key, value) in changes {
        let (name, parents) = key.0.split_last()?;
        let mut parent = document.as_item_mut();
        for part in parents {
            parent = parent.get_mut(part)?;
        }

        match value {
            Some(value) => set(parent, name, value)?,
            None => remove(parent, name)?,
        }
    }
    Some(head + &document.to_string())
}

fn set(parent: &mut Item, name: &str, value: &Value) -> Option<()> {
    let is_inline = parent.is_inline_table();
    let table = parent.as_table_like_mut()?;

    if let Some(Item::Value(old)) = table.get_mut(name) {
        let comments = old.decor().clone();
        *old = to_value(value)?;
        *old.decor_mut() = comments;
    } else if is_inline {
        table.insert(name, Item::Value(to_value(value)?));
    } else {
        table.insert(name, to_item(value)?);
    }
    Some(())
}

fn remove(parent: &mut Item, name: &str) -> Option<()> {
    // A header that is left with only other tables under it goes too.
    if let Some(table) = parent.as_table_mut()
        && table.len() > 1
    {
        table.set_implicit(true);
    }

    parent.as_table_like_mut()?.remove(name);
    Some(())
}

/// Writes a table under a header of its own.
fn to_item(value: &Value) -> Option<Item> {
    let Value::Object(entries) = value else {
        return to_value(value).map(Item::Value);
    };

    let mut table = Table::new();
    for (name, inner) in entries {
        table.insert(name, to_item(inner)?);
    }
    table.set_implicit(!entries.is_empty());
    Some(Item::Table(table))
}

/// Writes a table inline. TOML has no null.
fn to_value(value: &Value) -> Option<toml_edit::Value> {
    match value {
        Value::Null => None,
        Value::Bool(on) => Some((*on).into()),
        Value::Number(number) => number
            .as_i64()
            .map(Into::into)
            .or(number.as_f64().map(Into::into)),
        Value::String(text) => Some(text.into()),
        Value::Array(items) => items.iter().map(to_value).collect(),
        Value::Object(entries) => {
            let inner = entries
                .iter()
                .map(|(name, inner)| Some((name.as_str(), to_value(inner)?)));
            inner.collect::<Option<InlineTable>>().map(Into::into)
        }
    }
}
