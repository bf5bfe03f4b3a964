//! Reads and edits TOML.

use serde_json::Value;
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike};

use super::{Key, Lines, Malformed};
use crate::text::line_at;

pub(super) fn read(text: &str) -> Result<(Value, Lines), Malformed> {
    let document = toml_edit::Document::parse(text).map_err(|error| {
        (
            line_at(text, error.span().map_or(0, |span| span.start)),
            error.message().to_owned(),
        )
    })?;
    let mut lines = Lines::new();
    note_lines(text, document.as_table(), &Key::default(), &mut lines);
    Ok((table_to_json(document.as_table()), lines))
}

fn note_lines(text: &str, table: &dyn TableLike, at: &Key, lines: &mut Lines) {
    for (name, item) in table.iter() {
        let key = at.join(&[name]);
        if let Some(inner) = item.as_table_like() {
            note_lines(text, inner, &key, lines);
        }
        lines.extend(
            table
                .key(name)
                .and_then(|written| written.span())
                .map(|span| (key, line_at(text, span.start))),
        );
    }
}

fn table_to_json(table: &dyn TableLike) -> Value {
    let to_json = |item: &Item| match item {
        Item::Table(inner) => table_to_json(inner),
        Item::ArrayOfTables(tables) => tables.iter().map(|inner| table_to_json(inner)).collect(),
        Item::Value(value) => value_to_json(value),
        Item::None => Value::Null,
    };
    table
        .iter()
        .map(|(name, item)| (name, to_json(item)))
        .collect()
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

pub(super) fn edit(text: &str, changes: &[(Key, Option<&Value>)]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    // The parser gives the comments of a file with no keys to its end; they should stay at the top.
    let only_comments = document
        .is_empty()
        .then(|| std::mem::take(&mut document).to_string());
    for (key, value) in changes {
        let (name, parents) = key.0.split_last()?;
        let parent = parents
            .iter()
            .try_fold(document.as_item_mut(), |item, part| item.get_mut(part))?;
        let inline = parent.is_inline_table();
        // A header that is left with only other tables under it goes too.
        if let Some(table) = parent
            .as_table_mut()
            .filter(|table| value.is_none() && table.len() > 1)
        {
            table.set_implicit(true);
        }
        let parent = parent.as_table_like_mut()?;
        match (value, parent.get_mut(name)) {
            (None, _) => drop(parent.remove(name)),
            (Some(value), Some(Item::Value(old))) => {
                let comments = old.decor().clone();
                *old = to_value(value)?;
                *old.decor_mut() = comments;
            }
            (Some(value), _) if inline => drop(parent.insert(name, Item::Value(to_value(value)?))),
            (Some(value), _) => drop(parent.insert(name, to_item(value)?)),
        }
    }
    let head = only_comments
        .filter(|head| !head.trim().is_empty())
        .map(|head| format!("{}\n\n", head.trim_end()));
    Some(head.unwrap_or_default() + &document.to_string())
}

fn to_item(value: &Value) -> Option<Item> {
    let Value::Object(entries) = value else {
        return to_value(value).map(Item::Value);
    };
    let mut table = entries
        .iter()
        .map(|(name, inner)| Some((name.as_str(), to_item(inner)?)))
        .collect::<Option<Table>>()?;
    table.set_implicit(!entries.is_empty());
    Some(Item::Table(table))
}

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
