//! [Jinja's filters](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/filters.py>) that lay
//! out and escape text.

use crate::error::{Result, bail};
use crate::python::textwrap::wrap;
use crate::python::{
    CallArgs, Value, checked_width, methods, split_at_line_boundaries, within_item_limit,
    within_text_limit,
};

/// Unless asked, neither the first line nor an empty one is indented.
pub fn indent(text: &str, args: &CallArgs) -> Result<String> {
    let [by, first, blank] = args.bind(["width", "first", "blank"])?;
    let margin = match by.or(4_i64) {
        Value::Str(margin) => margin.to_string(),
        count => " ".repeat(checked_width(count.int()?)?),
    };

    // The added newline keeps a last line that is empty.
    let text = format!("{text}\n");
    let lines = split_at_line_boundaries(&text, false);
    within_text_limit(margin.len().saturating_mul(lines.len()))?;

    let indented = lines.iter().enumerate().map(|(at, line)| {
        let wanted = if at == 0 {
            first.is_true()
        } else {
            blank.is_true() || !line.is_empty()
        };
        [if wanted { &margin } else { "" }, line].concat()
    });
    Ok(indented.collect::<Vec<_>>().join("\n"))
}

/// A text that is too long by no more than the leeway is left whole.
pub fn truncate(text: &str, args: &CallArgs) -> Result<String> {
    let [length, mid_word, end, leeway] = args.bind(["length", "killwords", "end", "leeway"])?;
    let length = checked_width(length.or(255_i64).int()?)?;
    let end = end.or("...").text()?;
    if text.chars().count() <= length + checked_width(leeway.or(5_i64).int()?)? {
        return Ok(text.to_owned());
    }

    let kept: String = text
        .chars()
        .take(length.saturating_sub(end.chars().count()))
        .collect();
    let kept = kept
        .rsplit_once(' ')
        .filter(|_| !mid_word.is_true())
        .map_or(&*kept, |(words, _)| words);
    Ok(format!("{kept}{end}"))
}

/// Each line is wrapped by itself.
pub fn word_wrap(value: &Value, args: &CallArgs) -> Result<Value> {
    let [width, cuts_long_words, separator, at_hyphens] = args.bind([
        "width",
        "break_long_words",
        "wrapstring",
        "break_on_hyphens",
    ])?;
    let width = checked_width(width.or(79_i64).int()?)?;
    let cuts_long_words = cuts_long_words.or(true).is_true();
    let at_hyphens = at_hyphens.or(true).is_true();
    within_item_limit(value.len()?)?;

    let mut lines = Vec::new();
    for line in split_at_line_boundaries(value.str()?, false) {
        let wrapped = wrap(line, width, cuts_long_words, at_hyphens);
        if wrapped.is_empty() {
            lines.push(Value::from(""));
        }
        lines.extend(wrapped.into_iter().map(Value::from));
    }

    let separator = separator.given().cloned().unwrap_or("\n".into());
    methods::call(&separator, "join", &CallArgs::of(vec![lines.into()]))
}

pub fn word_count(text: &str) -> usize {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .count()
}

/// A mapping as ` key="value"`, without the entries that are `None` or undefined.
pub fn xml_attributes(value: &Value, args: &CallArgs) -> Result<Value> {
    let mut text = String::new();
    for (key, value) in value.dict()?.entries() {
        if value.given().is_some() && !value.is_undefined() {
            text += &format!(" {}=\"{}\"", escape_html(&key), escape_html(&value));
        }
    }

    let [leading_space] = args.bind(["autospace"])?;
    Ok(if leading_space.or(true).is_true() {
        text.into()
    } else {
        text.trim_start().into()
    })
}

pub fn escape_html(value: &Value) -> String {
    let entities = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("'", "&#39;"),
        ("\"", "&#34;"),
    ];
    entities
        .iter()
        .fold(value.to_string(), |text, (raw, entity)| {
            text.replace(raw, entity)
        })
}

/// A mapping or a list of pairs becomes a query, and anything else a path.
pub fn url_encode(value: &Value) -> Result<String> {
    let pairs = match value {
        Value::Dict(query) => methods::pairs(query.entries()),
        Value::List(_) | Value::Tuple(_) => value.items()?,
        _ => return Ok(percent_encode(value, false)),
    };

    let mut fields = Vec::new();
    for pair in pairs {
        let [key, value] = &pair.items()?[..] else {
            bail!("expected pairs of key and value");
        };
        fields.push(format!(
            "{}={}",
            percent_encode(key, true),
            percent_encode(value, true)
        ));
    }
    Ok(fields.join("&"))
}

fn percent_encode(value: &Value, in_query: bool) -> String {
    let mut out = String::new();
    for byte in value.to_string().bytes() {
        match byte {
            b' ' if in_query => out.push('+'),
            b'/' if !in_query => out.push('/'),
            _ if byte.is_ascii_alphanumeric() || b"_.-~".contains(&byte) => out.push(byte.into()),
            _ => out += &format!("%{byte:02X}"),
        }
    }
    out
}
