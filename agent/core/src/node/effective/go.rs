//! Values as Go's standard library reads them, since every program of a node is written in Go.

use jiff::SignedDuration;
use serde_json::Value;

/// As `strconv.ParseBool`. Anything else stays text, for `check` to find.
pub(super) fn bool_or_text(text: &str) -> Value {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => true.into(),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => false.into(),
        _ => text.into(),
    }
}

/// As `time.ParseDuration`: `1h30m`, `1.5s`, `0`.
pub(in crate::node) fn parse_duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text.trim_start_matches(['+', '-']);
    let mut seconds = 0.0;

    while rest != "0" {
        let (number, after) = rest.split_at(rest.find(|c| !is_in_number(c))?);
        let (unit, after) = after.split_at(after.find(is_in_number).unwrap_or(after.len()));
        seconds += number.parse::<f64>().ok()? * seconds_in(unit)?;

        rest = after;
        if rest.is_empty() {
            break;
        }
    }

    if text.starts_with('-') {
        seconds = -seconds;
    }
    SignedDuration::try_from_secs_f64(seconds).ok()
}

fn is_in_number(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ns" => Some(1e-9),
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "s" => Some(1.0),
        "m" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    }
}
