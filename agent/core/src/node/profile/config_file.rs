//! Edits the files that belong to another program: its main file, and its environment files.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::desired::{DesiredProgram, has_value};
use super::edit::{DiffStyle, FileEdit};
use super::owned::{OwnedFile, OwnedSettings};
use super::wrapped::flag_variable;
use crate::machine::{Files, Verb};
use crate::node::document::{Document, Format};
use crate::node::effective::{docker, kubelet, split_flag};
use crate::node::key::{Difference, differences, leaves};
use crate::node::{Component, Key};
use crate::systemd::{added_words, with_added_words, without_flag};
use crate::{Failure, text};

/// Plans the edits to programs' main files.
pub(super) struct ConfigEditor<'a> {
    /// The node as it is.
    pub files: &'a dyn Files,
    /// The node without plimsoll's keys.
    pub baseline: &'a dyn Files,
    /// The keys that plimsoll has set so far.
    pub owned: &'a OwnedSettings,
    pub adopted: bool,
    /// See [`super::PlanInputs::only_upgraded`].
    pub only_upgraded: bool,
}

impl ConfigEditor<'_> {
    /// Sets the desired keys in the file, and puts back those that are desired no more. Notes the
    /// keys in `owned_after`.
    pub fn edits(
        &self,
        desired: &DesiredProgram<'_>,
        path: &Path,
        owned_after: &mut OwnedSettings,
    ) -> Result<Vec<FileEdit>, Failure> {
        let to_set = desired.written.clone().unwrap_or_else(|| {
            let mut lacking = desired.keys.clone();
            lacking.retain(|(key, value)| self.must_write(desired, path, key, value));
            lacking
        });
        let has_secret = to_set.iter().any(|(key, value)| key.is_secret(value));

        // A file that agrees already is kept too, so that it is watched, and restored if it is lost.
        let found = desired.baseline.main_document();
        let is_watched = !desired.keys.is_empty()
            && found.is_some_and(|it| it.path == path)
            && !is_distributions(self.files, path)?;
        let is_kept = !to_set.is_empty() || is_watched;

        let format = desired.baseline.format();
        let current = match self.owned.files.get(path) {
            Some(owned) => owned.current(self.files, path)?,
            None if !is_kept => return Ok(Vec::new()),
            None => Document::read_or_empty(self.files, path, format)?,
        };

        let original = Document::read_or_empty(self.baseline, path, format)?;
        let mut wanted = original.value.clone();
        for (key, value) in &to_set {
            let spelling = spelling_to_keep(desired.component(), key, value, &current.value);
            key.set(&mut wanted, spelling.clone());
        }
        let text = current.rewritten(&wanted)?;

        if is_kept {
            let declared = desired.keys.iter().map(|(key, _)| key.clone());
            let keys = declared.filter(|key| {
                let is_in_file = key.find(&original.value).is_some_and(|it| !it.is_object());
                is_in_file || to_set.iter().any(|(set, _)| set == key)
            });
            let owned = OwnedFile::new(&original, keys, text.clone());
            owned_after.files.insert(path.to_owned(), owned);
        }

        let mut edits = self.replacement(desired, path, &wanted, text)?;
        if let Some(edit) = edits.last_mut().filter(|_| has_secret) {
            self.make_private(edit)?;
        }
        Ok(edits)
    }

    /// Gives a file that gains a secret the mode 600. A new mode alone restarts nothing.
    pub fn make_private(&self, edit: &mut FileEdit) -> Result<(), Failure> {
        if self.files.read(&edit.path)? != edit.contents {
            edit.mode = Some(0o600);
            return Ok(());
        }

        let found = self.files.inspect(&self.files.resolve(&edit.path)?)?;
        if found.is_some_and(|entry| entry.mode & 0o077 != 0) && !self.only_upgraded {
            edit.mode = Some(0o600);
            edit.reader = None;
        }
        Ok(())
    }

    /// A value that is in force already is not written again, unless only a default gives it and
    /// the file is ours to fill.
    fn must_write(
        &self,
        desired: &DesiredProgram<'_>,
        path: &Path,
        key: &Key,
        value: &Value,
    ) -> bool {
        let program = desired.baseline;
        let flag = program.settings.flag_setting(key);
        if !has_value(program, key, value) || flag.is_some_and(|it| desired.removes_flag(it)) {
            return true;
        }

        let is_only_default = key.find(&program.settings.value).is_none();
        let gets_new_file =
            program.config_path.as_deref() != Some(path) && desired.final_flag("config").is_some();
        is_only_default && (!self.adopted || gets_new_file)
    }

    /// Makes the file on disk mean `wanted`. One that does not parse is kept aside first.
    fn replacement(
        &self,
        desired: &DesiredProgram<'_>,
        path: &Path,
        wanted: &Value,
        text: String,
    ) -> Result<Vec<FileEdit>, Failure> {
        let on_disk = self.files.read(path)?;
        let bytes = on_disk.as_deref().unwrap_or_default();
        let parsed = meaning_of(path, desired.baseline.format(), bytes);
        let is_broken = parsed.is_none();

        let before = parsed.unwrap_or_else(|| json!({}));
        let changes = differences(&before, wanted);
        let mut edit = FileEdit {
            diff: DiffStyle::Keys(key_diff(&before, wanted)),
            on_change: verb_for(desired.component(), &changes),
            ..FileEdit::new(path, Some(text), Some(desired.component()))
        };

        if is_broken {
            let mut copy = FileEdit::new(path.with_added_extension("plimsoll-broken"), None, None);
            copy.contents = on_disk;
            return Ok(vec![copy.secret(), edit]);
        }

        // A file that means the right thing keeps every byte, such as a byte order mark.
        if changes.is_empty() && on_disk.is_some() {
            edit.contents = on_disk;
        }
        Ok(vec![edit])
    }
}

/// Whether the file lies under `/usr`, which packages replace and which on Flatcar is read-only.
pub(super) fn is_distributions(files: &dyn Files, path: &Path) -> Result<bool, Failure> {
    let place = files.resolve(path)?;
    Ok(place.starts_with("/usr") && !place.starts_with("/usr/local"))
}

/// `None` if the bytes do not parse.
fn meaning_of(path: &Path, format: Format, bytes: &[u8]) -> Option<Value> {
    let text = text::decode(path, bytes).ok()?;
    Some(Document::parse(path, format, text).ok()?.value)
}

/// The file's own `1024Mi` stays where `1Gi` is desired.
fn spelling_to_keep<'a>(
    component: Component,
    key: &Key,
    desired: &'a Value,
    file: &'a Value,
) -> &'a Value {
    match (component, key.find(file)) {
        (Component::Kubelet, Some(found)) if kubelet::means_the_same(key, found, desired) => found,
        _ => desired,
    }
}

/// Only dockerd reloads, and only some keys, and none that is removed.
fn verb_for(component: Component, changes: &[Difference<'_>]) -> Verb {
    let all_reload = changes
        .iter()
        .all(|(key, value)| value.is_some() && docker::is_reloadable(key));

    if component == Component::Docker && all_reload {
        Verb::Reload
    } else {
        Verb::Restart
    }
}

/// A line for each value that goes, and then for each that comes. Secrets are hidden.
pub(super) fn key_diff(old: &Value, new: &Value) -> String {
    let mut diff = String::new();
    for (sign, this, other) in [('-', old, new), ('+', new, old)] {
        for (key, value) in leaves(this) {
            if key.find(other) != Some(value) {
                diff += &format!("{sign}{key}: {}\n", key.redacted(value));
            }
        }
    }
    diff
}

/// An environment file, as far as it has been edited.
struct EnvironmentFile {
    text: String,
    diff: String,
    has_secret: bool,
}

/// The files to edit, by path.
type EnvironmentFiles<'a> = BTreeMap<&'a Path, EnvironmentFile>;

/// Takes the unwanted flags out of the environment files that supply them, and adds those that no
/// drop-in can pass.
pub(super) fn environment_edits(
    editor: &ConfigEditor<'_>,
    desired: &DesiredProgram<'_>,
) -> Result<Vec<FileEdit>, Failure> {
    let mut edited = EnvironmentFiles::new();
    remove_flags(editor, desired, &mut edited)?;
    add_flags(editor, desired, &mut edited)?;

    let mut edits = Vec::new();
    for (path, file) in edited {
        let mut edit = FileEdit {
            diff: DiffStyle::Keys(file.diff),
            ..FileEdit::new(path, Some(file.text), Some(desired.component()))
        };
        if file.has_secret {
            editor.make_private(&mut edit)?;
        }
        edits.push(edit);
    }
    Ok(edits)
}

/// Its edit so far, which starts from the file without plimsoll's flags.
fn open<'a, 'b>(
    editor: &ConfigEditor<'_>,
    edited: &'b mut EnvironmentFiles<'a>,
    path: &'a Path,
) -> Result<&'b mut EnvironmentFile, Failure> {
    Ok(edited.entry(path).or_insert(EnvironmentFile {
        text: editor.baseline.read_text(path)?.unwrap_or_default(),
        diff: String::new(),
        has_secret: false,
    }))
}

fn remove_flags<'a>(
    editor: &ConfigEditor<'_>,
    desired: &DesiredProgram<'a>,
    edited: &mut EnvironmentFiles<'a>,
) -> Result<(), Failure> {
    for flag in &desired.baseline.flags {
        let Some(variable) = &flag.written.variable else {
            continue;
        };
        if !desired.removes_flag(&flag.name) {
            continue;
        }

        let file = open(editor, edited, &flag.written.file)?;
        file.text = without_flag(&file.text, variable, |word: &str| {
            let (name, value) = split_flag(desired.component(), word)?;
            (name == flag.name).then_some(value.is_some())
        });
        file.diff += &format!("-{variable}: --{}\n", flag.name);
    }
    Ok(())
}

fn add_flags<'a>(
    editor: &ConfigEditor<'_>,
    desired: &DesiredProgram<'a>,
    edited: &mut EnvironmentFiles<'a>,
) -> Result<(), Failure> {
    let Some(variable) = flag_variable(desired.baseline) else {
        return Ok(());
    };
    let bytes = editor.files.read(&variable.file)?.unwrap_or_default();
    let current = String::from_utf8_lossy(&bytes);
    let before = added_words(&current, &variable.name);

    let mut words = Vec::new();
    for (name, value) in desired.lacking_flags() {
        words.push(format!("--{name}={value}"));
    }
    let mut words: Vec<&str> = words.iter().map(String::as_str).collect();
    if words.len() == before.len() && words.iter().all(|word| before.contains(word)) {
        words.clone_from(&before);
    }
    if words.is_empty() && before.is_empty() {
        return Ok(());
    }

    let [old, new] = [&before, &words].map(|words| flags_as_table(words));
    let file = open(editor, edited, &variable.file)?;
    file.text = with_added_words(&file.text, &variable.name, &words);
    file.diff += &key_diff(&old, &new);
    file.has_secret = Key::default().is_secret(&new);
    Ok(())
}

fn flags_as_table(words: &[&str]) -> Value {
    let flags = words.iter().filter_map(|word| word.split_once('='));
    flags.collect()
}
