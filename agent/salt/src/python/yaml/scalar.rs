//! The type of an unquoted scalar, by the patterns of
//! [PyYAML's resolver](<https://github.com/yaml/pyyaml/blob/6.0.2/lib/yaml/resolver.py>).

use crate::python::Value;

/// The value of an unquoted scalar.
pub fn resolve_plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::None,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Value::Bool(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Value::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN),
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    let negative = text.starts_with('-');
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let signed = unsigned.len() < text.len();

    if let Some(whole) = integer(unsigned, signed) {
        return Some(Value::Int(if negative { -whole } else { whole }));
    }
    let real = real(unsigned, signed)?;
    Some(Value::Float(if negative { -real } else { real }))
}

/// YAML 1.1 allows `_` among a number's digits.
pub(super) fn all_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c.is_digit(radix) || c == '_')
}

fn integer(text: &str, signed: bool) -> Option<i64> {
    match text.as_bytes() {
        [b'0', b'x', ..] => in_radix(&text[2..], 16),
        [b'0', b'b', ..] => in_radix(&text[2..], 2),
        // Salt strips leading zeros, which a sign hides from it.
        [b'0', ..] if all_digits(text, 8) => in_radix(text, if signed { 8 } else { 10 }),
        [b'1'..=b'9', ..] => base_sixty(text),
        _ => None,
    }
}

fn in_radix(text: &str, radix: u32) -> Option<i64> {
    if !all_digits(text, radix) {
        return None;
    }
    i64::from_str_radix(&text.replace('_', ""), radix).ok()
}

/// A decimal integer, or one such as `1:30`, which is 90.
fn base_sixty(text: &str) -> Option<i64> {
    let mut parts = text.split(':');
    let mut total = in_radix(parts.next()?, 10)?;
    for part in parts {
        let sixtieths: i64 = part.parse().ok()?;
        if sixtieths >= 60 || part.len() > 2 || !all_digits(part, 10) {
            return None;
        }
        total = total.checked_mul(60)?.checked_add(sixtieths)?;
    }
    Some(total)
}

/// A float needs a point, and its exponent a sign: `1e3` and `1.0e3` are text.
fn real(text: &str, signed: bool) -> Option<f64> {
    if matches!(text, ".inf" | ".Inf" | ".INF") {
        return Some(f64::INFINITY);
    }

    let (whole, rest) = text.split_once('.')?;
    let (fraction, power) = rest.split_once(['e', 'E']).unwrap_or((rest, "+0"));
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let opens_well =
        starts_with_digit(whole) || (whole.is_empty() && !signed && starts_with_digit(fraction));
    if !opens_well || !all_digits(fraction, 10) || !power.starts_with(['+', '-']) {
        return None;
    }

    let whole = if all_digits(whole, 10) {
        whole.to_owned()
    } else {
        base_sixty(whole)?.to_string()
    };
    format!("0{whole}.{fraction}0e{power}")
        .replace('_', "")
        .parse()
        .ok()
}
