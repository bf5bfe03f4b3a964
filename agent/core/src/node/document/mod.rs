//! Another program's configuration file: its meaning, the line of each key, and a way to change
//! some keys while the rest of the text, comments included, stays as it was.

#[cfg(test)]
mod tests;
mod toml;
mod yaml;
mod yaml_flow;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::finding::Finding;
use super::key::{Key, differences};
use super::origin::Origin;
use crate::machine::Files;
use crate::{Failure, Reason};

/// The syntax that a program expects of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Yaml,
    Json,
    Toml,
}

impl Format {
    /// The kubelet takes a file that starts with `{` for JSON, and does not try again as YAML.
    fn as_read(self, text: &str) -> Self {
        if self == Self::Yaml && text.trim_start().starts_with('{') {
            Self::Json
        } else {
            self
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Yaml => "YAML",
            Self::Json => "JSON",
            Self::Toml => "TOML",
        }
    }
}

/// The line on which each key is written.
type KeyLines = BTreeMap<Key, usize>;

/// Why a file does not parse.
struct SyntaxError {
    line: usize,
    problem: String,
}

impl SyntaxError {
    /// Also names a character on that line that an editor would not show.
    fn in_text(text: &str, line: usize, problem: &str) -> Self {
        let problem = crate::text::with_hidden_cause(problem, text, line);
        Self { line, problem }
    }
}

/// A file that has been parsed.
#[derive(Clone, Debug)]
pub(super) struct Document {
    pub path: PathBuf,
    /// Always a table; an empty one for an empty file.
    pub value: Value,
    pub text: String,
    pub format: Format,
    lines: KeyLines,
}

impl Document {
    /// `path` only names the file in findings; nothing is read.
    pub fn parse(path: &Path, format: Format, text: &str) -> Result<Self, Box<Finding>> {
        let read_as = format.as_read(text);
        let (value, lines) = read_table(read_as, text).map_err(|error| {
            let at = Origin::line(path, error.line);
            let message = format!("not valid {}: {}", read_as.name(), error.problem);
            let fix = "correct the syntax there";
            Finding::error(Reason::MalformedFile, &at, message, fix)
        })?;

        Ok(Self {
            path: path.to_owned(),
            value,
            text: text.to_owned(),
            format,
            lines,
        })
    }

    /// A file that does not exist has no keys. One that cannot be read or parsed is an `Err`.
    pub fn read_or_empty(files: &dyn Files, path: &Path, format: Format) -> Result<Self, Failure> {
        let text = files.read_text(path)?.unwrap_or_default();
        Self::parse(path, format, &text).map_err(|finding| Failure::from(*finding))
    }

    /// The line of the key, or else of the nearest table above it that is written.
    pub fn origin(&self, key: &Key) -> Origin {
        let line = (1..=key.0.len())
            .rev()
            .find_map(|length| self.lines.get(&key.prefix(length)).copied());
        Origin {
            line,
            ..Origin::file(&self.path)
        }
    }

    /// [`Self::origin`], for a key that is spelt out.
    pub fn origin_of(&self, key: &[&str]) -> Origin {
        self.origin(&Key::of(key))
    }

    /// Where a TOML file first uses what only TOML 1.1 allows, and what that is.
    pub fn newer_toml_syntax(&self) -> Option<(Origin, &'static str)> {
        let (line, what) = toml::newer_syntax(&self.text)?;
        Some((Origin::line(&self.path, line), what))
    }

    /// The text with as few changes as make it mean `wanted`. It is read back before it is trusted.
    pub fn rewritten(&self, wanted: &Value) -> Result<String, Failure> {
        let changes = differences(&self.value, wanted);
        if changes.is_empty() {
            return Ok(self.text.clone());
        }

        let edited = match self.format.as_read(&self.text) {
            Format::Toml => toml::edit(&self.text, &changes),
            Format::Yaml => yaml::edit(&self.text, wanted, &changes),
            Format::Json => write_json(wanted),
        };
        if let Some(text) = edited.map(|text| self.with_own_line_ends(&text))
            && Self::parse(&self.path, self.format, &text).is_ok_and(|read| read.value == *wanted)
        {
            return Ok(text);
        }

        let keys: Vec<String> = changes.iter().map(|(key, _)| key.to_string()).collect();
        let object = format!("{} in {}", keys.join(", "), self.path.display());
        let cause = "the edit would change other keys too; \
                     write these out there without anchors or repeats";
        Err(Failure::cannot(Reason::EditUnsafe, "set", object, cause))
    }

    fn with_own_line_ends(&self, edited: &str) -> String {
        let edited = edited.replace("\r\n", "\n");
        if self.text.contains("\r\n") {
            edited.replace('\n', "\r\n")
        } else {
            edited
        }
    }
}

fn read_table(format: Format, text: &str) -> Result<(Value, KeyLines), SyntaxError> {
    let (value, lines) = match format {
        Format::Yaml => yaml::read(text)?,
        Format::Json => read_json(text)?,
        Format::Toml => toml::read(text)?,
    };

    match value {
        Value::Null => Ok((Value::Object(Map::new()), lines)),
        Value::Object(_) => Ok((value, lines)),
        _ => Err(SyntaxError {
            line: 1,
            problem: "the file must hold keys with values".into(),
        }),
    }
}

fn read_json(text: &str) -> Result<(Value, KeyLines), SyntaxError> {
    if text.trim().is_empty() {
        return Ok((Value::Null, KeyLines::new()));
    }

    let value = serde_json::from_str(text)
        .map_err(|error| SyntaxError::in_text(text, error.line(), &error.to_string()))?;

    // JSON is YAML too, and that parser knows positions. Where it balks, findings name no line.
    let lines = yaml::read(text).map(|(_, lines)| lines).unwrap_or_default();
    Ok((value, lines))
}

/// JSON has no comments to keep, so the whole file is written anew.
fn write_json(value: &Value) -> Option<String> {
    let text = serde_json::to_string_pretty(value).ok()?;
    Some(text + "\n")
}
