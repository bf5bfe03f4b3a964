//! What may follow `|`. [`apply`] tries [Jinja's
//! filters](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/filters.py>) for texts and
//! numbers, then those for sequences, and then Salt's.

mod itertools;
mod mappings;
mod numbers;
mod salt;
mod sequences;
mod text;

pub use self::salt::{
    MACHINE_FILTERS, RANDOM_FILTERS, apply as salt_filter, is_unsupported as is_unsupported_filter,
};
use super::objects::{self, object};
use super::output::printed;
use crate::error::Result;
use crate::python::{CallArgs, Value, format, methods, title_case, work};

/// `value | name(args)`. Only `default` takes an undefined value.
pub fn apply(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    if matches!(name, "default" | "d") {
        return or_default(value, args);
    }

    let arguments: usize = args.positional.iter().map(work::length).sum();
    work::spend(work::CALL + arguments)?;

    let result = apply_to_defined(name, value, args)?;
    if !matches!(name, "length" | "count" | "first" | "last" | "traverse") {
        work::spend_on_making(&result, value)?;
    }
    Ok(result)
}

fn apply_to_defined(name: &str, value: &Value, args: &CallArgs) -> Result<Value> {
    // Filters see an imported file as the text that it prints.
    let value = &if object(value).is_some() && name != "attr" {
        printed(value)?.into()
    } else {
        value.defined()?.clone()
    };

    Ok(match name {
        "lower" | "upper" | "capitalize" => text_method(value, name, args)?,
        "trim" => text_method(value, "strip", args)?,
        "center" => {
            let [width] = args.bind(["width"])?;
            text_method(value, name, &CallArgs::of(vec![width.or(80_i64)]))?
        }
        "title" => title_case(&value.to_string(), |c| {
            c.is_whitespace() || "-([{<".contains(c)
        })
        .into(),
        "replace" => {
            let [old, new, count] = args.bind(["old", "new", "count"])?;
            let args = CallArgs::of(vec![old.text()?.into(), new.text()?.into(), count]);
            text_method(value, name, &args)?
        }
        "string" | "safe" => value.to_string().into(),
        "pprint" | "python" => format::repr(&sorted_deeply(value)).into(),
        "format" if args.named.is_empty() => {
            format::percent(&value.to_string(), &Value::tuple(args.positional.clone()))?.into()
        }
        "format" => format::percent(&value.to_string(), &args.named.clone().into())?.into(),

        "indent" => text::indent(value.str()?, args)?.into(),
        "truncate" => text::truncate(value.str()?, args)?.into(),
        "wordwrap" => text::word_wrap(value, args)?,
        "wordcount" => text::word_count(&value.to_string()).into(),
        "xmlattr" => text::xml_attributes(value, args)?,
        "escape" | "e" | "forceescape" => text::escape_html(value).into(),
        "urlencode" => text::url_encode(value)?.into(),
        "attr" => objects::attribute(value, &args.bind(["name"])?[0].str()?.into())?,

        "int" => {
            let [default, base] = args.bind(["default", "base"])?;
            let whole = numbers::to_int(value, base.or(10_i64).int()?)?;
            whole.map_or_else(|| default.or(0_i64), Value::Int)
        }
        "float" => {
            let [default] = args.bind(["default"])?;
            numbers::to_float(value).map_or(default.or(0.0), Value::Float)
        }
        "abs" => match value.int() {
            Ok(whole) => whole.saturating_abs().into(),
            Err(_) => value.float()?.abs().into(),
        },
        "round" => numbers::round(value, args)?,
        "filesizeformat" => {
            let bytes = numbers::to_float(value).ok_or("expected a number")?;
            let [binary] = args.bind(["binary"])?;
            numbers::file_size(bytes, binary.is_true()).into()
        }

        _ => match sequences::apply(name, value, args)? {
            Some(result) => result,
            None => salt::apply(name, value, args)?,
        },
    })
}

fn or_default(value: &Value, args: &CallArgs) -> Result<Value> {
    let [default, also_if_false] = args.bind(["default_value", "boolean"])?;
    let replaced = value.is_undefined() || (also_if_false.is_true() && !value.is_true());
    Ok(if replaced {
        default.or("")
    } else {
        value.clone()
    })
}

/// Calls a method on the value's text.
fn text_method(value: &Value, method: &str, args: &CallArgs) -> Result<Value> {
    methods::call(&value.to_string().into(), method, args)
}

/// `pprint` sorts the keys of every mapping.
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
