//! What the profile wants of one program, before any file is looked at for editing.

use std::path::PathBuf;

use serde_json::Value;

use super::spec::ProgramSpec;
use crate::node::effective::{Program, kubelet};
use crate::node::key::leaves;
use crate::node::{Component, Key};

pub(super) struct Wishes<'a> {
    /// The program as it would be with nothing of plimsoll's.
    pub base: &'a Program,
    pub keys: Vec<(Key, Value)>,
    pub flags: Vec<(String, String)>,
    pub remove_flags: Vec<String>,
    /// Whole files that it needs beside its configuration.
    pub files: Vec<WholeFile>,
}

pub(super) struct WholeFile {
    pub path: PathBuf,
    pub contents: String,
    pub secret: bool,
    pub restarts: bool,
}

impl<'a> Wishes<'a> {
    /// What the user gave comes first, so nothing wished later can replace it.
    pub fn given(base: &'a Program, spec: ProgramSpec) -> Self {
        let config = Value::Object(spec.config);
        Self {
            base,
            keys: leaves(&config)
                .into_iter()
                .map(|(key, value)| (key, value.clone()))
                .collect(),
            flags: spec
                .flags
                .into_iter()
                .map(|(name, value)| (name.as_str().to_owned(), value.0))
                .collect(),
            remove_flags: spec.remove_flags.iter().map(ToString::to_string).collect(),
            files: Vec::new(),
        }
    }

    /// Sets the key whatever the node has there.
    pub fn need(&mut self, key: Key, value: impl Into<Value>) {
        let given_as_flag = || {
            kubelet::Field::of(&key)
                .is_some_and(|field| self.flags.iter().any(|(name, _)| name == field.flag))
        };
        let is_taken = self
            .keys
            .iter()
            .any(|(taken, _)| key.is_under(taken) || taken.is_under(&key));
        if !(is_taken || (self.base.component == Component::Kubelet && given_as_flag())) {
            self.keys.push((key, value.into()));
        }
    }

    /// Sets the key only if the node has nothing there.
    pub fn default(&mut self, key: Key, value: impl Into<Value>) {
        let set_by_flag = self
            .base
            .settings
            .origin(&key.prefix(1))
            .is_some_and(|origin| origin.flag.is_some());
        let flag_replaces_it =
            set_by_flag && kubelet::Field::of(&key).is_some_and(|field| field.kind == "map");
        if key
            .find(&self.base.settings.value)
            .is_none_or(|found| *found == "")
            && !flag_replaces_it
        {
            self.need(key, value);
        }
    }

    pub fn need_flag(&mut self, name: &str, value: impl Into<String>) {
        if self.flags.iter().all(|(taken, _)| taken != name) {
            self.flags.push((name.into(), value.into()));
        }
    }

    /// The value that the key will have, not counting the program's own default.
    pub fn outcome(&self, key: &Key) -> Option<&Value> {
        self.wished(key).or_else(|| {
            key.find(&self.base.settings.value)
                .filter(|found| **found != "")
        })
    }

    pub fn wished(&self, key: &Key) -> Option<&Value> {
        self.keys
            .iter()
            .find(|(wished, _)| wished == key)
            .map(|(_, value)| value)
    }

    pub fn flag_outcome(&self, name: &str) -> Option<&str> {
        let wished = self
            .flags
            .iter()
            .find(|(wished, _)| wished == name)
            .map(|(_, value)| value.as_str());
        wished.or_else(|| {
            self.base
                .flag_value(name)
                .filter(|_| self.remove_flags.iter().all(|removed| removed != name))
        })
    }

    /// The whole configuration as it will be.
    pub fn merged(&self) -> Value {
        let mut merged = self.base.settings.value.clone();
        self.keys
            .iter()
            .for_each(|(key, value)| key.set(&mut merged, value.clone()));
        merged
    }
}

impl Program {
    /// Whether the value in force means the same as this one.
    pub(super) fn has(&self, key: &Key, wanted: &Value) -> bool {
        match key.find(&self.settings.value) {
            Some(found) if wanted.as_object().is_some_and(|table| table.is_empty()) => {
                found.is_object()
            }
            _ if self.component == Component::Kubelet => kubelet::value_of(self, key)
                .is_some_and(|found| kubelet::means_the_same(key, &found, wanted)),
            found => found == Some(wanted),
        }
    }
}
