//! Another program's configuration file: its meaning, the line of each key, and a way to change
//! some keys while the rest of the text, comments included, stays as it was.

#[cfg(test)]
mod tests;
mod toml;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Finding;
use super::effective::Origin;
use super::key::{Key, differences};
use crate::{Failure, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Yaml,
    Json,
    Toml,
}

type Lines = BTreeMap<Key, usize>;

/// A line, and what is wrong there.
type Malformed = (usize, String);

#[derive(Clone, Debug)]
pub(super) struct Document {
    pub path: PathBuf,
    /// Always a table; an empty one for an empty file.
    pub value: Value,
    pub text: String,
    pub format: Format,
    lines: Lines,
}

impl Document {
    pub fn parse(path: &Path, format: Format, text: &str) -> Result<Self, Box<Finding>> {
        // The kubelet takes such a file for JSON, and does not try again as YAML.
        let read_as = if format == Format::Yaml && text.trim_start().starts_with('{') {
            Format::Json
        } else {
            format
        };
        let hinted = |(line, problem): (usize, String)| {
            (line, crate::text::with_hidden_cause(&problem, text, line))
        };
        let read = match read_as {
            Format::Yaml => yaml::read(text),
            Format::Json => read_json(text).map_err(hinted),
            Format::Toml => toml::read(text).map_err(hinted),
        };
        let table = read.and_then(|(value, lines)| match value {
            Value::Null => Ok((Value::Object(Map::new()), lines)),
            Value::Object(_) => Ok((value, lines)),
            _ => Err((1, "the file must hold keys with values".into())),
        });
        let (value, lines) = table.map_err(|(line, problem)| {
            let at = Origin {
                file: path.to_owned(),
                line: Some(line),
                flag: None,
            };
            let name = ["YAML", "JSON", "TOML"][read_as as usize];
            Finding::error(
                Reason::MalformedFile,
                &at,
                format!("not valid {name}: {problem}"),
                "correct the syntax there",
            )
        })?;
        Ok(Self {
            path: path.to_owned(),
            value,
            text: text.to_owned(),
            format,
            lines,
        })
    }

    pub fn origin(&self, key: &Key) -> Origin {
        let line = (1..=key.0.len())
            .rev()
            .find_map(|length| self.lines.get(&key.prefix(length)).copied());
        Origin {
            file: self.path.clone(),
            line,
            flag: None,
        }
    }

    /// The text with as few changes as make it mean `wanted`. It is read back before it is trusted.
    pub fn rewritten(&self, wanted: &Value) -> Result<String, Failure> {
        let changes = differences(&self.value, wanted);
        let edited = match self.format {
            _ if changes.is_empty() => return Ok(self.text.clone()),
            Format::Toml => toml::edit(&self.text, &changes),
            Format::Yaml if !self.text.trim_start().starts_with('{') => {
                yaml::edit(&self.text, wanted, &changes)
            }
            Format::Yaml | Format::Json => serde_json::to_string_pretty(wanted)
                .ok()
                .map(|text| text + "\n"),
        };
        let line_end = if self.text.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let edited = edited.map(|text| text.replace("\r\n", "\n").replace('\n', line_end));
        let faithful = |text: &String| {
            Self::parse(&self.path, self.format, text).is_ok_and(|read| read.value == *wanted)
        };
        edited.filter(faithful).ok_or_else(|| {
            let keys: Vec<String> = changes.iter().map(|(key, _)| key.to_string()).collect();
            let cause = "the edit would change other keys too; write these out there without anchors or repeats";
            Failure::cannot(Reason::EditUnsafe, "set", format!("{} in {}", keys.join(", "), self.path.display()), cause)
        })
    }
}

fn read_json(text: &str) -> Result<(Value, Lines), Malformed> {
    if text.trim().is_empty() {
        return Ok((Value::Null, Lines::new()));
    }
    let value = serde_json::from_str(text).map_err(|error| (error.line(), error.to_string()))?;
    // JSON is YAML too, and that parser knows positions.
    Ok((
        value,
        yaml::read(text).map(|(_, lines)| lines).unwrap_or_default(),
    ))
}
