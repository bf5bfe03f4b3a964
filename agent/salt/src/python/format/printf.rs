//! Python's [`%` operator on
//! text](<https://docs.python.org/3/library/stdtypes.html#printf-style-string-formatting>).

use std::iter::Peekable;
use std::str::Chars;

use super::repr::repr;
use super::spec::{FormatSpec, digits};
use crate::error::{Result, bail};
use crate::python::{Value, checked_width, ops, within_text_limit};

const TOO_FEW_ARGUMENTS: &str = "not enough arguments for the format";

/// `template % operand`.
pub fn percent(template: &str, operand: &Value) -> Result<String> {
    let values = match operand {
        Value::Tuple(items) => items.to_vec(),
        _ => vec![operand.clone()],
    };
    let mut values = values.into_iter();

    let mut chars = template.chars().peekable();
    let mut out = String::new();
    while let Some(c) = chars.next() {
        if c != '%' || chars.next_if_eq(&'%').is_some() {
            out.push(c);
            continue;
        }

        // A field is `%[(key)][flags][width][.precision]type`.
        let key = chars
            .next_if_eq(&'(')
            .map(|_| chars.by_ref().take_while(|c| *c != ')').collect::<String>());
        let mut spec = read_flags(&mut chars);
        spec.width = if chars.next_if_eq(&'*').is_some() {
            checked_width(values.next().ok_or(TOO_FEW_ARGUMENTS)?.int()?)?
        } else {
            digits(&mut chars)
        };
        spec.precision = chars.next_if_eq(&'.').map(|_| digits(&mut chars));

        let value = match key {
            Some(key) => operand
                .dict()?
                .get(&key)
                .ok_or_else(|| format!("the format needs the key `{key}`"))?,
            None => values.next().ok_or(TOO_FEW_ARGUMENTS)?,
        };
        let conversion = chars.next().ok_or("the format ends in `%`")?;
        let (kind, value) = convert(conversion, value)?;
        spec.kind = Some(kind);
        spec.align = spec.align.or((kind == 's').then_some('>'));

        out += &spec.apply(&value)?;
        within_text_limit(out.len())?;
    }

    if !matches!(operand, Value::Dict(_) | Value::List(_)) && values.next().is_some() {
        bail!("more arguments than the format uses");
    }
    Ok(out)
}

fn read_flags(chars: &mut Peekable<Chars<'_>>) -> FormatSpec {
    let mut spec = FormatSpec::default();
    while let Some(flag) = chars.next_if(|c| "-+ #0".contains(*c)) {
        match flag {
            '-' => spec.align = Some('<'),
            '#' => spec.prefixed = true,
            '0' => spec.zero_padded = true,
            sign => spec.sign = Some(sign),
        }
    }

    // `-` overrides `0`.
    spec.zero_padded &= spec.align.is_none();
    spec
}

/// Restates a conversion that only `%` has as a presentation type, and the value to give it.
fn convert(conversion: char, value: Value) -> Result<(char, Value)> {
    Ok(match (conversion, value) {
        ('r' | 'a', value) => ('s', repr(value.defined()?).into()),
        ('d' | 'i' | 'u', Value::Float(real)) => ('d', ops::truncated(real)?.into()),
        ('i' | 'u', value) => ('d', value),
        ('c', value @ Value::Str(_)) => ('s', value),
        other => other,
    })
}
