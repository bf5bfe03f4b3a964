//! [Jinja's filters](<https://github.com/pallets/jinja/blob/3.1.6/src/jinja2/filters.py>) that
//! read, round and show numbers.

use crate::error::{Result, bail};
use crate::python::{CallArgs, Value, ops};

/// Python's `float(value)`, or `None` where that would raise an error.
pub fn to_float(value: &Value) -> Option<f64> {
    value
        .as_float()
        .or_else(|| value.as_str()?.trim().replace('_', "").parse().ok())
}

/// `None` for what is no number, and an error for one that does not fit.
pub fn to_int(value: &Value, base: i64) -> Result<Option<i64>> {
    if let Ok(whole) = value.int() {
        return Ok(Some(whole));
    }
    if let Some(whole) = value.as_str().and_then(|text| parse_int(text, base)) {
        return Ok(Some(whole));
    }

    // So `"4.2"|int` is 4.
    to_float(value)
        .filter(|real| real.is_finite())
        .map(ops::truncated)
        .transpose()
}

fn parse_int(text: &str, base: i64) -> Option<i64> {
    let (radix, prefix) = match base {
        16 => (16, "0x"),
        8 => (8, "0o"),
        2 => (2, "0b"),
        3..=36 => (base as u32, "+"),
        _ => return None,
    };
    i64::from_str_radix(text.trim().trim_start_matches(prefix), radix).ok()
}

/// The method `common` is Python's `round`, which takes a tie to the even neighbour.
pub fn round(value: &Value, args: &CallArgs) -> Result<Value> {
    let [places, method] = args.bind(["precision", "method"])?;
    let real = value.float()?;
    let places = places.or(0_i64).int()?.clamp(-300, 300);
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

/// In the largest unit of which there is at least one.
pub fn file_size(bytes: f64, binary: bool) -> String {
    let (base, units) = if binary {
        (1024_f64, ["KiB", "MiB", "GiB", "TiB", "PiB"])
    } else {
        (1000.0, ["kB", "MB", "GB", "TB", "PB"])
    };

    let largest = (1..=5)
        .zip(units)
        .take_while(|(power, _)| bytes >= base.powi(*power))
        .last();
    match largest {
        Some((power, unit)) => format!("{:.1} {unit}", bytes / base.powi(power)),
        None if bytes == 1.0 => "1 Byte".to_owned(),
        None => format!("{} Bytes", bytes as i64),
    }
}
