//! Reads TOML, and edits it so that what is not changed keeps its comments and spelling.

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
