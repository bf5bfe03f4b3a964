//! Jinja's own filters for texts and numbers.

use super::objects::{self, object};
use super::render::printed;
use super::{salt_filters, sequences};
use crate::error::{Result, bail};
use crate::python::textwrap::wrap;
use crate::python::{
    CallArgs, Value, checked_width, format, methods, ops, python_lines, title_case,
    within_item_limit, within_text_limit,
};

pub fn apply(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    if matches!(name, "default" | "d") {
        let [default, also_if_false] = args.bind(["default_value", "boolean"])?;
        let replaced = value.is_undefined() || (also_if_false.is_true() && !value.is_true());
        return Ok(if replaced {
            default.or("")
        } else {
            value.clone()
        });
    }
    // Filters see an imported file as the text that it prints.
    let value = &if object(value).is_some() && name != "attr" {
        printed(value)?.into()
    } else {
        value.defined()?.clone()
    };
    let as_text =
        |method: &str, args: &CallArgs| methods::call(&value.to_string().into(), method, args);
    Ok(match name {
        "lower" | "upper" | "capitalize" => as_text(name, args)?,
        "trim" => as_text("strip", args)?,
        "center" => as_text(
            name,
            &CallArgs::of(vec![args.bind(["width"])?[0].clone().or(80_i64)]),
        )?,
        "title" => title_case(&value.to_string(), |c| {
            c.is_whitespace() || "-([{<".contains(c)
        })
        .into(),
        "replace" => {
            let [old, new, count] = args.bind(["old", "new", "count"])?;
            as_text(
                name,
                &CallArgs::of(vec![old.text()?.into(), new.text()?.into(), count]),
            )?
        }
        "string" | "safe" => value.to_string().into(),
        "pprint" | "python" => format::repr(&sorted_deeply(value)).into(),
        "format" if args.named.is_empty() => {
            format::percent(&value.to_string(), &Value::tuple(args.positional.clone()))?.into()
        }
        "format" => format::percent(&value.to_string(), &args.named.clone().into())?.into(),
        "indent" => indent(value.str()?, args)?.into(),
        "truncate" => truncate(value.str()?, args)?.into(),
        "wordwrap" => {
            let [columns, cuts, joint, at_hyphens] = args.bind([
                "width",
                "break_long_words",
                "wrapstring",
                "break_on_hyphens",
            ])?;
            let (columns, cuts, at_hyphens) = (
                checked_width(columns.or(79_i64).int()?)?,
                cuts.or(true).is_true(),
                at_hyphens.or(true).is_true(),
            );
            let wrapped = |line| {
                Some(wrap(line, columns, cuts, at_hyphens))
                    .filter(|lines| !lines.is_empty())
                    .unwrap_or(vec![String::new()])
            };
            within_item_limit(value.len()?)?;
            let lines: Value = python_lines(value.str()?, false)
                .into_iter()
                .flat_map(wrapped)
                .collect();
            methods::call(
                &joint.given().cloned().unwrap_or("\n".into()),
                "join",
                &CallArgs::of(vec![lines]),
            )?
        }
        "xmlattr" => {
            let pairs = value
                .dict()?
                .entries()
                .into_iter()
                .filter(|(_, value)| value.given().is_some() && !value.is_undefined());
            let text: String = pairs
                .map(|(key, value)| format!(" {}=\"{}\"", escape(&key), escape(&value)))
                .collect();
            if args.bind(["autospace"])?[0].clone().or(true).is_true() {
                text.into()
            } else {
                text.trim_start().into()
            }
        }
        "wordcount" => value
            .to_string()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .count()
            .into(),
        "escape" | "e" | "forceescape" => escape(value).into(),
        "urlencode" => url_encode(value)?.into(),
        "attr" => objects::attribute(value, &args.bind(["name"])?[0].str()?.into())?,
        "int" => {
            let [default, base] = args.bind(["default", "base"])?;
            to_int(value, base.or(10_i64).int()?)?.map_or_else(|| default.or(0_i64), Value::Int)
        }
        "float" => to_float(value).map_or(args.bind(["default"])?[0].clone().or(0.0), Value::Float),
        "abs" => value.int().map_or(value.float()?.abs().into(), |whole| {
            whole.saturating_abs().into()
        }),
        "round" => round(value, args)?,
        "filesizeformat" => file_size(
            to_float(value).ok_or("expected a number")?,
            args.bind(["binary"])?[0].is_true(),
        )
        .into(),
        _ => match sequences::apply(name, value, args)? {
            Some(result) => result,
            None => salt_filters::apply(name, value, args)?,
        },
    })
}

fn escape(value: &Value) -> String {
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

fn sorted_deeply(value: &Value) -> Value {
    match value {
        Value::Dict(dict) => Value::Dict(
            dict.sorted_entries()
                .into_iter()
                .map(|(key, value)| (key, sorted_deeply(&value)))
                .collect(),
        ),
        Value::List(items) => items.borrow().iter().map(sorted_deeply).collect(),
        _ => value.clone(),
    }
}

fn indent(text: &str, args: &CallArgs) -> Result<String> {
    let [by, first, blank] = args.bind(["width", "first", "blank"])?;
    let margin = match by.or(4_i64) {
        Value::Str(margin) => margin.to_string(),
        count => " ".repeat(checked_width(count.int()?)?),
    };
    let text = format!("{text}\n");
    let lines = python_lines(&text, false);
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

fn truncate(text: &str, args: &CallArgs) -> Result<String> {
    let [length, mid_word, end, leeway] = args.bind(["length", "killwords", "end", "leeway"])?;
    let (length, end) = (
        checked_width(length.or(255_i64).int()?)?,
        end.or("...").text()?,
    );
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

fn url_encode(value: &Value) -> Result<String> {
    let encode = |value: &Value, in_query: bool| -> String {
        let byte = |byte: u8| match byte {
            b' ' if in_query => "+".to_owned(),
            b'/' if !in_query => "/".to_owned(),
            _ if byte.is_ascii_alphanumeric() || b"_.-~".contains(&byte) => {
                char::from(byte).to_string()
            }
            _ => format!("%{byte:02X}"),
        };
        value.to_string().bytes().map(byte).collect()
    };
    let pairs = match value {
        Value::Dict(query) => methods::pairs(query.entries()),
        Value::List(_) | Value::Tuple(_) => value.items()?,
        _ => return Ok(encode(value, false)),
    };
    let field = |pair: &Value| match &pair.items()?[..] {
        [key, value] => Ok(format!("{}={}", encode(key, true), encode(value, true))),
        _ => bail!("expected pairs of key and value"),
    };
    Ok(pairs
        .iter()
        .map(field)
        .collect::<Result<Vec<_>>>()?
        .join("&"))
}

pub fn to_float(value: &Value) -> Option<f64> {
    value
        .as_float()
        .or_else(|| value.as_str()?.trim().replace('_', "").parse().ok())
}

fn to_int(value: &Value, base: i64) -> Result<Option<i64>> {
    let parse = |text: &str| {
        let prefix = [(16, "0x"), (8, "0o"), (2, "0b")]
            .into_iter()
            .find(|(radix, _)| *radix == base);
        let digits = text
            .trim()
            .trim_start_matches(prefix.map_or("+", |(_, prefix)| prefix));
        i64::from_str_radix(
            digits,
            u32::try_from(base)
                .ok()
                .filter(|base| (2..=36).contains(base))?,
        )
        .ok()
    };
    let truncated = || {
        to_float(value)
            .filter(|real| real.is_finite())
            .map(ops::truncated)
    };
    value
        .int()
        .ok()
        .or_else(|| parse(value.as_str()?))
        .map(Ok)
        .or_else(truncated)
        .transpose()
}

fn round(value: &Value, args: &CallArgs) -> Result<Value> {
    let [places, method] = args.bind(["precision", "method"])?;
    let (real, places) = (value.float()?, places.or(0_i64).int()?.clamp(-300, 300));
    let scale = 10_f64.powi(places as i32);
    Ok(
        match (method.or("common").str()?, usize::try_from(places)) {
            ("ceil", _) => ((real * scale).ceil() / scale).into(),
            ("floor", _) => ((real * scale).floor() / scale).into(),
            ("common", Ok(_)) if value.int().is_ok() => value.clone(),
            // Through text, which rounds the exact binary value as Python does.
            ("common", Ok(places)) => format!("{real:.places$}").parse().unwrap_or(real).into(),
            ("common", Err(_)) => {
                let rounded = (real * scale).round_ties_even() / scale;
                if value.int().is_ok() {
                    ops::truncated(rounded.round())?.into()
                } else {
                    rounded.into()
                }
            }
            _ => bail!("the method must be common, ceil or floor"),
        },
    )
}

fn file_size(bytes: f64, binary: bool) -> String {
    let (base, units) = if binary {
        (1024_f64, ["KiB", "MiB", "GiB", "TiB", "PiB"])
    } else {
        (1000.0, ["kB", "MB", "GB", "TB", "PB"])
    };
    match (1..=5)
        .zip(units)
        .take_while(|(power, _)| bytes >= base.powi(*power))
        .last()
    {
        Some((power, unit)) => format!("{:.1} {unit}", bytes / base.powi(power)),
        None if bytes == 1.0 => "1 Byte".to_owned(),
        None => format!("{} Bytes", bytes as i64),
    }
}
