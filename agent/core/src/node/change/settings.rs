//! Says which setting a step changed, from what and to what, for the history and the log.

use serde_json::Value;

use crate::engine::StepReport;
use crate::node::Key;

/// More are counted, and not listed.
const MAX_SETTINGS: usize = 40;

/// A line such as `maxPods: 110 -> 200` for each key or flag that a step of the profile changed.
/// Secrets are hidden.
pub fn changed_settings(step: &StepReport) -> Vec<String> {
    let Some(diff) = step.changes.get("diff").and_then(Value::as_str) else {
        return Vec::new();
    };

    // A program's main file has a diff by keys. Of the others, only units say anything of use.
    let is_by_lines = diff.lines().any(|line| line.starts_with("@@"));
    let read = if is_by_lines { flags_on } else { keys_on };
    let old = read(diff, '-');
    let new = read(diff, '+');

    let mut lines = Vec::new();
    for (name, value) in &new {
        let before = value_in(&old, name);
        if before != Some(value) {
            lines.push(format!("{name}: {} -> {value}", before.unwrap_or("unset")));
        } else if !is_by_lines {
            // Both values are hidden.
            lines.push(format!("{name}: changed"));
        }
    }
    for (name, value) in &old {
        if value_in(&new, name).is_none() {
            lines.push(format!("{name}: {value} -> unset"));
        }
    }

    let more = lines.len().saturating_sub(MAX_SETTINGS);
    if more > 0 {
        lines.truncate(MAX_SETTINGS);
        lines.push(format!("and {more} more"));
    }
    lines
}

fn value_in<'a>(settings: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let (_, value) = settings.iter().find(|(found, _)| found == name)?;
    Some(value)
}

/// Each `key: value` on one side of a diff by keys, which has hidden its secrets already.
fn keys_on(diff: &str, sign: char) -> Vec<(String, String)> {
    let lines = diff.lines().filter_map(|line| line.strip_prefix(sign));
    let pairs = lines.filter_map(|line| line.split_once(": "));
    pairs
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

/// Each `--flag=value` on one side of a unified diff.
fn flags_on(diff: &str, sign: char) -> Vec<(String, String)> {
    let lines = diff.lines().filter_map(|line| line.strip_prefix(sign));

    let mut flags = Vec::new();
    for word in lines.flat_map(str::split_whitespace) {
        if let Some((flag, value)) = word.trim_matches('"').split_once('=')
            && let Some(name) = flag.strip_prefix("--")
        {
            let shown = Key::of(&[name]).redacted(&value.into());
            flags.push((flag.into(), shown.to_string()));
        }
    }
    flags
}
