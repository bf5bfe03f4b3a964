//! One file that the profile keeps, and how a program's wishes become such files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::owned::{Owned, OwnedFile};
use super::wishes::Wishes;
use crate::Failure;
use crate::machine::{Attributes, Files, Verb};
use crate::node::document::Document;
use crate::node::effective::{docker, kubelet};
use crate::node::key::{differences, leaves};
use crate::node::{Component, Key};
use crate::resource::{Absent, Context, File, Plan, Resource};
use crate::systemd::without_flag;

#[derive(Clone)]
pub(super) struct Edit {
    pub path: PathBuf,
    /// `None` removes the file.
    pub contents: Option<Vec<u8>>,
    pub mode: Option<u32>,
    pub shown: Shown,
    /// What a change to it calls for.
    pub affects: Option<(Component, Verb)>,
}

#[derive(Clone)]
pub(super) enum Shown {
    Lines,
    /// Another program's file may hold a password next to the key that changes.
    Keys(String),
    Nothing,
}

impl Edit {
    pub fn new(
        path: impl Into<PathBuf>,
        contents: Option<String>,
        restarts: Option<Component>,
    ) -> Self {
        let affects = restarts.map(|component| (component, Verb::Restart));
        Self {
            path: path.into(),
            contents: contents.map(String::into_bytes),
            mode: None,
            shown: Shown::Lines,
            affects,
        }
    }

    pub fn secret(self) -> Self {
        Self {
            mode: Some(0o600),
            shown: Shown::Nothing,
            ..self
        }
    }
}

impl Resource for Edit {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let path = self.path.clone();
        let Some(contents) = self.contents.clone() else {
            return Absent { path }.plan(context);
        };
        let attributes = Attributes {
            mode: self.mode,
            ..Attributes::default()
        };
        let (parents, secret) = (
            Some(Attributes::mode(0o755)),
            !matches!(self.shown, Shown::Lines),
        );
        let mut plan = File {
            path,
            contents,
            attributes,
            parents,
            secret,
        }
        .plan(context)?;
        if let (Plan::Change(change), Shown::Keys(diff)) = (&mut plan, &self.shown) {
            change.changes.insert("diff".into(), diff.as_str().into());
        }
        Ok(plan)
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

/// Sets the wished keys in the program's main file, and puts back those that are wished no more.
/// `base` is the node without plimsoll's keys. Notes the keys in `next`.
pub(super) fn configuration(
    files: &dyn Files,
    base: &dyn Files,
    wishes: &Wishes<'_>,
    path: &Path,
    adopted: bool,
    (owned, next): (&Owned, &mut Owned),
) -> Result<Vec<Edit>, Failure> {
    let program = wishes.base;
    let parse = |files: &dyn Files| -> Result<Document, Failure> {
        Document::parse(
            path,
            program.format(),
            &files.read_text(path)?.unwrap_or_default(),
        )
        .map_err(|finding| (*finding).into())
    };
    // A value that is in force already is not written again, unless only a default gives it and the file is ours to fill.
    let same_file = program.config_path.as_deref() == Some(path);
    let flag_stays = |key: &Key| {
        program
            .settings
            .origin(key)
            .and_then(|origin| origin.flag.as_ref())
            .is_none_or(|flag| !wishes.remove_flags.contains(flag))
    };
    let holds = |key: &Key, value: &Value| {
        let is_set = key.find(&program.settings.value).is_some();
        program.has(key, value)
            && flag_stays(key)
            && (is_set || (adopted && (same_file || wishes.flag_outcome("config").is_none())))
    };
    let to_set: Vec<&(Key, Value)> = wishes
        .keys
        .iter()
        .filter(|(key, value)| !holds(key, value))
        .collect();
    let ledger = owned.files.get(path);
    if to_set.is_empty() && ledger.is_none() {
        return Ok(Vec::new());
    }
    let current = ledger.map_or_else(|| parse(files), |ledger| ledger.current(files, path))?;
    let original = parse(base)?;
    let mut wanted = original.value.clone();
    for (key, value) in &to_set {
        let is_same = |found: &&Value| {
            program.component == Component::Kubelet && kubelet::means_the_same(key, found, value)
        };
        key.set(
            &mut wanted,
            key.find(&current.value)
                .filter(is_same)
                .unwrap_or(value)
                .clone(),
        );
    }
    let text = current.rewritten(&wanted)?;
    if !to_set.is_empty() {
        next.files.insert(
            path.to_owned(),
            OwnedFile::new(
                &original,
                to_set.iter().map(|(key, _)| key.clone()),
                text.clone(),
            ),
        );
    }
    let (on_disk, found) = (files.read(path)?, parse(files));
    let before = found.as_ref().map_or_else(
        |_| Value::Object(Default::default()),
        |found| found.value.clone(),
    );
    let changes = differences(&before, &wanted);
    let reloads = program.component == Component::Docker
        && changes
            .iter()
            .all(|(key, value)| value.is_some() && docker::is_reloadable(key));
    let edit = Edit {
        contents: on_disk
            .clone()
            .filter(|_| changes.is_empty() && found.is_ok())
            .or(Some(text.into_bytes())),
        shown: Shown::Keys(key_diff(&before, &wanted)),
        affects: Some((
            program.component,
            if reloads { Verb::Reload } else { Verb::Restart },
        )),
        ..Edit::new(path, None, None)
    };
    let mangled = found.is_err().then(|| Edit {
        contents: on_disk,
        ..Edit::new(path.with_added_extension("plimsoll-broken"), None, None).secret()
    });
    Ok(mangled.into_iter().chain([edit]).collect())
}

fn key_diff(old: &Value, new: &Value) -> String {
    let lacking = |sign: char, these: &Value, there: &Value| {
        let lines = leaves(these)
            .into_iter()
            .filter(|(key, value)| key.find(there) != Some(value));
        lines
            .map(|(key, value)| format!("{sign}{key}: {}\n", key.shown(value)))
            .collect::<String>()
    };
    lacking('-', old, new) + &lacking('+', new, old)
}

/// Takes the unwanted flags out of the environment files that supply them.
pub(super) fn environment(files: &dyn Files, wishes: &Wishes<'_>) -> Result<Vec<Edit>, Failure> {
    let mut texts = std::collections::BTreeMap::new();
    for flag in wishes
        .base
        .flags
        .iter()
        .filter(|flag| wishes.remove_flags.contains(&flag.name))
    {
        let Some(variable) = &flag.written.variable else {
            continue;
        };
        let path = &flag.written.file;
        let (text, diff) = texts
            .remove(path)
            .unwrap_or((files.read_text(path)?.unwrap_or_default(), String::new()));
        let is_unwanted = |word: &str| {
            wishes
                .base
                .component
                .split_flag(word)
                .filter(|(name, _)| *name == flag.name)
                .map(|(_, value)| value.is_some())
        };
        texts.insert(
            path,
            (
                without_flag(&text, variable, is_unwanted),
                format!("{diff}-{variable}: --{}\n", flag.name),
            ),
        );
    }
    let edit = |(path, (text, diff)): (&PathBuf, _)| Edit {
        shown: Shown::Keys(diff),
        ..Edit::new(path, Some(text), Some(wishes.base.component))
    };
    Ok(texts.into_iter().map(edit).collect())
}
