//! The keys that plimsoll has set in other programs' files, and what each was before.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Failure;
use crate::machine::Files;
use crate::node::Key;
use crate::node::document::{Document, Format};
use crate::resource::SysctlName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::node) struct Owned {
    pub files: BTreeMap<PathBuf, OwnedFile>,
    /// The value that each had in the running kernel.
    pub sysctls: BTreeMap<SysctlName, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::node) struct OwnedFile {
    format: Format,
    keys: Vec<(Key, Before)>,
    /// The whole text as plimsoll left it, to fall back on if the file is deleted or mangled.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Before {
    Value(Value),
    /// Only this many parts of the key's path existed.
    Absent(usize),
}

impl Owned {
    /// What to remember while a change is under way, so that a crash forgets neither side's keys.
    pub fn joined_with(&self, next: &Self) -> Self {
        let mut both = self.clone();
        for (path, file) in &next.files {
            let kept = both
                .files
                .entry(path.clone())
                .or_insert_with(|| file.clone());
            let added: Vec<_> = file
                .keys
                .iter()
                .filter(|(key, _)| kept.keys.iter().all(|(old, _)| old != key))
                .cloned()
                .collect();
            kept.keys.extend(added);
        }
        both.sysctls.extend(next.sysctls.clone());
        both
    }
}

impl OwnedFile {
    /// `base` is the file without any key of plimsoll's.
    pub fn new(base: &Document, keys: impl Iterator<Item = Key>, text: String) -> Self {
        let before = |key: Key| {
            let found = (0..=key.0.len())
                .rev()
                .find_map(|length| Some((length, key.prefix(length).find(&base.value)?)));
            match found {
                Some((length, value)) if length == key.0.len() || !value.is_object() => {
                    (key.prefix(length), Before::Value(value.clone()))
                }
                found => (key, Before::Absent(found.map_or(0, |(length, _)| length))),
            }
        };
        Self {
            format: base.format,
            keys: keys.map(before).collect(),
            text,
        }
    }

    /// The file to edit: the one on disk, or the one last left there if that is gone or does not parse.
    pub fn current(&self, files: &dyn Files, path: &Path) -> Result<Document, Failure> {
        let bytes = files.read(path)?;
        let text = bytes
            .as_deref()
            .and_then(|bytes| crate::text::decode(path, bytes).ok())
            .filter(|text| !text.trim().is_empty());
        let found = text.and_then(|text| Document::parse(path, self.format, text).ok());
        found.map_or_else(
            || Document::parse(path, self.format, &self.text).map_err(|finding| (*finding).into()),
            Ok,
        )
    }

    pub fn reverted(&self, current: &Value) -> Value {
        let mut value = current.clone();
        for (key, before) in &self.keys {
            match before {
                Before::Value(old) => key.set(&mut value, old.clone()),
                Before::Absent(existed) => {
                    key.remove(&mut value);
                    for table in (existed + 1..key.0.len())
                        .rev()
                        .map(|length| key.prefix(length))
                    {
                        if table
                            .find(&value)
                            .and_then(Value::as_object)
                            .is_some_and(|table| table.is_empty())
                        {
                            table.remove(&mut value);
                        }
                    }
                }
            }
        }
        value
    }
}
