//! What the profile wants of one program, before any file is looked at for editing.
//!
//! The first to set a key or a flag wins. What the user gave comes first, so nothing that plimsoll
//! adds can replace it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::edit::FileEdit;
use super::spec::ProgramSpec;
use crate::node::effective::kubelet_fields::{FieldType, KubeletField};
use crate::node::effective::{Program, kubelet};
use crate::node::key::leaves;
use crate::node::{Component, Finding, Key};

/// The keys, flags and files that one program is to have.
pub(super) struct DesiredProgram<'a> {
    /// The program as it would be with nothing of plimsoll's.
    pub baseline: &'a Program,
    /// The file to start, in the place of the one that its unit names.
    pub executable: Option<PathBuf>,
    /// In the order in which new ones are written.
    pub keys: Vec<(Key, Value)>,
    /// Names without dashes, and values.
    pub flags: Vec<(String, String)>,
    pub remove_flags: Vec<String>,
    /// Whole files that it needs beside its configuration.
    pub files: Vec<FileEdit>,
    /// The same, but each goes back to what it was once it is desired no more.
    pub whole_files: Vec<FileEdit>,
    /// What its main file is to gain, where that is not simply those of `keys` that it lacks.
    pub written: Option<Vec<(Key, Value)>>,
    /// Variables for plimsoll's drop-in to set.
    pub environment: Vec<(&'static str, String)>,
    /// Variables that it must be started with, whichever file sets them.
    pub expected_variables: Vec<(&'static str, String)>,
    /// What cannot be had as it was asked for.
    pub findings: Vec<Finding>,
}

impl<'a> DesiredProgram<'a> {
    /// Only what the user gave.
    pub fn new(baseline: &'a Program, spec: ProgramSpec) -> Self {
        let mut keys = Vec::new();
        for (key, value) in leaves(&Value::Object(spec.config)) {
            keys.push((key, value.clone()));
        }

        let mut flags = Vec::new();
        for (name, value) in spec.flags {
            flags.push((name.as_str().to_owned(), value.0));
        }

        Self {
            baseline,
            executable: None,
            keys,
            flags,
            remove_flags: spec.remove_flags.iter().map(ToString::to_string).collect(),
            files: Vec::new(),
            whole_files: Vec::new(),
            written: None,
            environment: Vec::new(),
            expected_variables: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Which program this is.
    pub fn component(&self) -> Component {
        self.baseline.component
    }

    /// Sets the key whatever the node has there.
    pub fn set(&mut self, key: Key, value: impl Into<Value>) {
        if !self.is_decided(&key) {
            self.keys.push((key, value.into()));
        }
    }

    /// Sets the key only if the node has nothing there.
    pub fn set_default(&mut self, key: Key, value: impl Into<Value>) {
        if self.baseline_value(&key).is_none() && !self.is_in_map_from_flag(&key) {
            self.set(key, value);
        }
    }

    /// Passes the flag whatever the node's unit has.
    pub fn set_flag(&mut self, name: &str, value: impl Into<String>) {
        if self.desired_flag(name).is_none() {
            self.flags.push((name.into(), value.into()));
        }
    }

    /// The value that the key is to be set to.
    pub fn desired_value(&self, key: &Key) -> Option<&Value> {
        let (_, value) = self.keys.iter().find(|(desired, _)| desired == key)?;
        Some(value)
    }

    /// The value that the flag is to be passed with.
    pub fn desired_flag(&self, name: &str) -> Option<&str> {
        let (_, value) = self.flags.iter().find(|(desired, _)| desired == name)?;
        Some(value)
    }

    /// Whether the flag is to be taken out of the node's own unit and environment files.
    pub fn removes_flag(&self, name: &str) -> bool {
        self.remove_flags.iter().any(|removed| removed == name)
    }

    /// The desired flags that the node's own unit and environment files do not pass.
    pub fn lacking_flags(&self) -> Vec<(&str, &str)> {
        let mut lacking = Vec::new();
        for (name, value) in &self.flags {
            if self.removes_flag(name) || !self.baseline.passes(name, value) {
                lacking.push((name.as_str(), value.as_str()));
            }
        }
        lacking
    }

    /// The value that the key will have, not counting the program's own default.
    pub fn final_value(&self, key: &Key) -> Option<&Value> {
        self.desired_value(key).or(self.baseline_value(key))
    }

    /// The value that the flag will have.
    pub fn final_flag(&self, name: &str) -> Option<&str> {
        match self.desired_flag(name) {
            None if !self.removes_flag(name) => self.baseline.flag_value(name),
            desired => desired,
        }
    }

    /// The whole configuration as it will be.
    pub fn final_config(&self) -> Value {
        let mut config = self.baseline.settings.value.clone();
        for (key, value) in &self.keys {
            key.set(&mut config, value.clone());
        }
        config
    }

    /// The main file that it will read. The kubelet may be about to get its first.
    pub fn config_path(&self) -> Option<PathBuf> {
        match (self.component(), self.final_flag("config")) {
            (Component::Kubelet, Some(path)) => Some(Path::new("/").join(path)),
            _ => self.baseline.config_path.clone(),
        }
    }

    /// Empty text is the same as none.
    fn baseline_value(&self, key: &Key) -> Option<&Value> {
        let value = key.find(&self.baseline.settings.value);
        value.filter(|value| **value != "")
    }

    /// Whether the key is desired already, in whole or in part, or as the kubelet's flag for it.
    fn is_decided(&self, key: &Key) -> bool {
        if self.keys.iter().any(|(desired, _)| desired.overlaps(key)) {
            return true;
        }
        self.component() == Component::Kubelet
            && KubeletField::holding(key).is_some_and(|it| self.desired_flag(it.flag).is_some())
    }

    /// A flag replaces a file's whole map, so an entry added to the file would have no effect.
    fn is_in_map_from_flag(&self, key: &Key) -> bool {
        let flag = self.baseline.settings.flag_setting(&key.prefix(1));
        flag.is_some() && KubeletField::holding(key).is_some_and(|it| it.kind == FieldType::TextMap)
    }
}

/// Whether the value in force means the same as `wanted`. Any table satisfies an empty one.
pub(super) fn has_value(program: &Program, key: &Key, wanted: &Value) -> bool {
    let found = key.find(&program.settings.value);
    if let Some(found) = found
        && wanted.as_object().is_some_and(|table| table.is_empty())
    {
        return found.is_object();
    }

    if program.component == Component::Kubelet {
        let in_force = kubelet::value_of(program, key);
        return in_force.is_some_and(|found| kubelet::means_the_same(key, &found, wanted));
    }
    found == Some(wanted)
}
