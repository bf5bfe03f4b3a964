//! Python's [`str.format`](<https://docs.python.org/3/library/string.html#formatstrings>).

use super::repr::repr;
use super::spec::FormatSpec;
use crate::error::{Result, bail};
use crate::python::{CallArgs, Value, ops, within_text_limit};

/// `template.format(...)`.
pub fn braces(template: &str, args: &CallArgs) -> Result<String> {
    expand(template, args, &mut 0, false)
}

/// `next` is the argument that an empty `{}` takes. A field's spec may hold fields, one level deep.
fn expand(template: &str, args: &CallArgs, next: &mut usize, nested: bool) -> Result<String> {
    let mut chars = template.chars().peekable();
    let mut out = String::new();
    while let Some(c) = chars.next() {
        if !matches!(c, '{' | '}') || chars.next_if_eq(&c).is_some() {
            out.push(c);
            continue;
        }

        let mut open = i32::from(c == '{');
        let inside = |c: &char| {
            open += i32::from(*c == '{') - i32::from(*c == '}');
            open > 0
        };
        let field: String = chars.by_ref().take_while(inside).collect();
        if c == '}' || open > 0 || (nested && field.contains('{')) {
            bail!("the format has an unmatched `{c}`; write `{c}{c}` for a brace");
        }

        // A field is `path[!conversion][:spec]`.
        let (field, spec) = field.split_once(':').unwrap_or((&field, ""));
        let (path, conversion) = field.split_once('!').unwrap_or((field, ""));
        let value = field_value(path, args, next)?;
        let value = match conversion {
            "" => value,
            "s" => value.text()?.into(),
            _ => repr(&value).into(),
        };

        let spec = FormatSpec::parse(&expand(spec, args, next, true)?)?;
        out += &spec.apply(&value)?;
        within_text_limit(out.len())?;
    }
    Ok(out)
}

/// Follows a path such as `0.name[2]` from the arguments.
fn field_value(path: &str, args: &CallArgs, next: &mut usize) -> Result<Value> {
    let mut parts = path
        .split(['.', '['])
        .map(|part| part.trim_end_matches(']'));
    let first = parts.next().unwrap_or_default();
    let found = match first.parse::<usize>() {
        Ok(index) => args.positional.get(index).cloned(),
        Err(_) if first.is_empty() => args
            .positional
            .get(std::mem::replace(next, *next + 1))
            .cloned(),
        Err(_) => args.named.get(first),
    };

    let found = parts.fold(found, |value, part| {
        let key = part.parse().map_or_else(|_| part.into(), Value::Int);
        ops::index(&value?, &key)
    });
    Ok(found.ok_or_else(|| format!("the format has no value for `{{{path}}}`"))?)
}
