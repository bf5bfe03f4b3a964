//! Values as Go's standard library reads them, since every program of a node is written in Go.

use std::net::IpAddr;

use jiff::SignedDuration;
use serde_json::Value;

/// As `strconv.ParseBool`.
pub(in crate::node) fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// [`parse_bool`]. Anything else stays text, for `check` to find.
pub(super) fn bool_or_text(text: &str) -> Value {
    parse_bool(text).map_or(text.into(), Value::from)
}

/// As `strconv.ParseInt` with no base, which is how flags are read: `32`, `0x20`, `040`, `1_000`.
pub(in crate::node) fn parse_integer(text: &str) -> Option<i64> {
    let (sign, digits) = split_sign(text);
    let digits = digits.to_ascii_lowercase();
    if digits.starts_with('_') || digits.ends_with('_') || digits.contains("__") {
        return None;
    }

    let (base, digits) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0o", rest)) => (8, rest),
        Some(("0b", rest)) => (2, rest),
        _ if digits.starts_with('0') => (8, digits.as_str()),
        _ => (10, digits.as_str()),
    };
    if digits.contains(['+', '-']) {
        return None;
    }
    i64::from_str_radix(&format!("{sign}{}", digits.replace('_', "")), base).ok()
}

fn split_sign(text: &str) -> (&str, &str) {
    text.split_at(usize::from(text.starts_with(['+', '-'])))
}

/// As Kubernetes' `ParseIPSloppy`, which lets the parts of an IPv4 address start with zeros.
pub(in crate::node) fn parse_ip(text: &str) -> Option<IpAddr> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical());
    }

    let parts: Option<Vec<u8>> = text.split('.').map(|part| part.parse().ok()).collect();
    let octets: [u8; 4] = parts?.try_into().ok()?;
    (!text.contains('+')).then(|| octets.into())
}

/// As `time.ParseDuration`: `1h30m`, `1.5s`, `0`.
pub(in crate::node) fn parse_duration(text: &str) -> Option<SignedDuration> {
    let (sign, mut rest) = split_sign(text);
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }

    let mut nanos = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_in_number(c))?);
        let (unit, after) = after.split_at(after.find(is_in_number).unwrap_or(after.len()));
        nanos += number.parse::<f64>().ok()? * nanos_in(unit)?;

        rest = after;
        if rest.is_empty() {
            break;
        }
    }

    let length = SignedDuration::from_nanos(nanos.round() as i64);
    (nanos <= i64::MAX as f64).then(|| if sign == "-" { -length } else { length })
}

fn is_in_number(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

fn nanos_in(unit: &str) -> Option<f64> {
    match unit {
        "ns" => Some(1.0),
        // The micro sign, and the Greek letter.
        "us" | "\u{b5}s" | "\u{3bc}s" => Some(1e3),
        "ms" => Some(1e6),
        "s" => Some(1e9),
        "m" => Some(60e9),
        "h" => Some(3600e9),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_may_name_its_base() {
        for text in [
            "32", "+32", "0x20", "0X_20", "040", "0o40", "0b100000", "3_2",
        ] {
            assert_eq!(parse_integer(text), Some(32), "{text}");
        }
        for text in ["", "-", "08", "0x", "_1", "1_", "--1", "0x-1", "1e2", "é"] {
            assert_eq!(parse_integer(text), None, "{text}");
        }
    }

    #[test]
    fn every_part_of_a_duration_needs_its_unit() {
        assert_eq!(parse_duration("-1m.5s"), parse_duration("-60500ms"));
        assert_eq!(parse_duration("1000\u{3bc}s"), parse_duration("1ms"));
        for text in ["", "1", "1h0", "--1s", "1d", "3000000h"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
