//! The keys that plimsoll has set in other programs' files, and what each was before. All of this
//! is stored in the node's record, under the names of these fields.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spec::KernelSpec;
use crate::Failure;
use crate::machine::{Files, Machine, SysctlName};
use crate::node::document::{Document, Format};
use crate::node::effective::kubelet::means_the_same;
use crate::node::{Component, Key};

/// All that plimsoll would have to put back to leave the node as it found it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::node) struct OwnedSettings {
    pub files: BTreeMap<PathBuf, OwnedFile>,
    /// The value that each had in the running kernel.
    pub sysctls: BTreeMap<SysctlName, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub whole_files: BTreeMap<PathBuf, ReplacedFile>,
    /// The [`REVISION`] of the rules that the files were written by.
    #[serde(default, skip_serializing_if = "is_first_revision")]
    pub revision: u32,
    /// The huge pages for which the kubelet was last restarted, until it is seen to have them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted_for: Option<String>,
}

/// Goes up with each release that writes some unchanged profile otherwise than the one before.
pub(super) const REVISION: u32 = 1;

fn is_first_revision(revision: &u32) -> bool {
    *revision == 0
}

/// A file that is wholly plimsoll's for as long as the profile calls for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::node) struct ReplacedFile {
    /// `None` if there was no such file.
    pub original: Option<String>,
    /// The program to restart when it is put back.
    pub reader: Option<Component>,
}

/// A file in which plimsoll has set keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::node) struct OwnedFile {
    format: Format,
    keys: Vec<(Key, OriginalValue)>,
    /// The whole text as plimsoll left it, to fall back on if the file is deleted or mangled.
    pub text: String,
    /// What a change that is still open is writing, and `text` does not have yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unfinished: Vec<(Key, Value)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OriginalValue {
    Value(Value),
    /// Only this many parts of the key's path existed.
    Absent(usize),
}

impl OwnedSettings {
    /// Whether an earlier release wrote the files, which this one may write otherwise.
    pub fn is_of_earlier_release(&self) -> bool {
        self.revision < REVISION
    }

    /// What to remember while a change is under way, so that a crash forgets neither side's keys.
    pub fn joined_with(&self, next: &Self) -> Self {
        let mut both = self.clone();
        both.sysctls.extend(next.sysctls.clone());
        both.whole_files.extend(next.whole_files.clone());
        both.revision = next.revision;

        for (path, file) in &next.files {
            let kept = both.files.entry(path.clone()).or_insert(file.clone());
            let mut added = file.keys.clone();
            added.retain(|(key, _)| kept.keys.iter().all(|(old, _)| old != key));
            kept.keys.extend(added);

            let left = kept.settings(path);
            for setting in file.settings(path) {
                if !left.contains(&setting) && !kept.unfinished.contains(&setting) {
                    kept.unfinished.push(setting);
                }
            }
        }
        both
    }

    /// Without the keys that someone else has changed, and that `next` is not about to set back.
    /// What such a key was before plimsoll is stale. `None` if there is no such key.
    pub(super) fn without_keys_taken_over(
        &self,
        files: &dyn Files,
        next: &Self,
    ) -> Result<Option<Self>, Failure> {
        let mut rest = self.clone();

        for (path, file) in &mut rest.files {
            let current = file.current(files, path)?.value;
            let wanted = next.files.get(path).map(|it| it.settings(path));
            let wanted = wanted.unwrap_or_default();

            let mut changed = file.keys_changed_in(path, &current);
            changed.retain(|key| {
                let mut its_own = wanted.iter().filter(|(other, _)| other.overlaps(key));
                its_own.all(|(key, value)| file.has(&current, key, value))
            });
            file.keys.retain(|(key, _)| !changed.contains(key));
        }
        Ok((rest != *self).then_some(rest))
    }

    /// Goes on owning what `so_far` has of the kubelet's, for a pass that leaves the kubelet alone.
    pub(super) fn keep_kubelets(&mut self, so_far: &Self) {
        for (path, file) in &so_far.files {
            if file.is_kubelets() {
                self.files.insert(path.clone(), file.clone());
            }
        }
        for (path, file) in &so_far.whole_files {
            if file.reader == Some(Component::Kubelet) {
                self.whole_files.insert(path.clone(), file.clone());
            }
        }
    }

    /// Notes what each sysctl of `spec` was before plimsoll first set it.
    pub(super) fn own_sysctls(
        &mut self,
        machine: &dyn Machine,
        spec: &KernelSpec,
        so_far: &Self,
    ) -> Result<(), Failure> {
        if !machine.is_live() {
            return Ok(());
        }

        for name in spec.sysctl.0.keys() {
            let noted = so_far.sysctls.get(name).cloned();
            if let Some(original) = noted.or(name.read(machine)?) {
                self.sysctls.insert(name.clone(), original);
            }
        }
        Ok(())
    }
}

impl OwnedFile {
    /// `original` is the file without any key of plimsoll's, and `text` the file with `keys` set.
    pub fn new(original: &Document, keys: impl Iterator<Item = Key>, text: String) -> Self {
        Self {
            format: original.format,
            keys: keys.map(|key| look_up(key, &original.value)).collect(),
            text,
            unfinished: Vec::new(),
        }
    }

    /// No other program reads YAML.
    pub fn is_kubelets(&self) -> bool {
        self.format == Format::Yaml
    }

    /// The file to edit: the one on disk, or the one last left there if that is gone, is empty or
    /// does not parse.
    pub fn current(&self, files: &dyn Files, path: &Path) -> Result<Document, Failure> {
        if let Some(bytes) = files.read(path)?
            && let Ok(text) = crate::text::decode(path, &bytes)
            && !text.trim().is_empty()
            && let Ok(document) = Document::parse(path, self.format, text)
        {
            return Ok(document);
        }
        Document::parse(path, self.format, &self.text).map_err(|finding| Failure::from(*finding))
    }

    /// plimsoll's keys, with the values that it left them at.
    pub fn settings(&self, path: &Path) -> Vec<(Key, Value)> {
        let left = Document::parse(path, self.format, &self.text);
        let left = left.map(|document| document.value).unwrap_or_default();

        let keys = self.keys.iter();
        keys.filter_map(|(key, _)| Some((key.clone(), key.find(&left)?.clone())))
            .collect()
    }

    /// Those of plimsoll's keys that no longer have a value that it gave them.
    fn keys_changed_in(&self, path: &Path, current: &Value) -> Vec<Key> {
        let mut written = self.settings(path);
        written.extend(self.unfinished.iter().cloned());

        let mut changed = Vec::new();
        for (key, _) in &self.keys {
            let mut its_own = written.iter().filter(|(other, _)| other == key);
            if !its_own.any(|(_, value)| self.has(current, key, value)) {
                changed.push(key.clone());
            }
        }
        changed
    }

    /// kubeadm may spell the same value otherwise when it writes the file again.
    fn has(&self, config: &Value, key: &Key, value: &Value) -> bool {
        key.find(config).is_some_and(|found| {
            found == value || (self.is_kubelets() && means_the_same(key, found, value))
        })
    }

    /// `current` with each of plimsoll's keys as it was. Other people's keys stay.
    pub fn reverted(&self, current: &Value) -> Value {
        let mut config = current.clone();
        for (key, original) in &self.keys {
            match original {
                OriginalValue::Value(value) => key.set(&mut config, value.clone()),
                OriginalValue::Absent(existed) => remove_with_tables(key, *existed, &mut config),
            }
        }
        config
    }
}

/// What setting `key` replaces. That is a shorter key if a value stands where a table is needed.
fn look_up(key: Key, config: &Value) -> (Key, OriginalValue) {
    for length in (0..=key.0.len()).rev() {
        let prefix = key.prefix(length);
        match prefix.find(config) {
            None => {}
            Some(Value::Object(_)) if prefix != key => return (key, OriginalValue::Absent(length)),
            Some(value) => return (prefix, OriginalValue::Value(value.clone())),
        }
    }
    (key, OriginalValue::Absent(0))
}

/// Also removes the tables that were made for the key, unless something else is in them now.
fn remove_with_tables(key: &Key, parts_that_existed: usize, config: &mut Value) {
    key.remove(config);

    for length in (parts_that_existed + 1..key.0.len()).rev() {
        let table = key.prefix(length);
        if matches!(table.find(config), Some(Value::Object(entries)) if entries.is_empty()) {
            table.remove(config);
        }
    }
}
