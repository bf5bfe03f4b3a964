//! Holds containerd's settings against what `containerd config dump` prints. That has every key
//! that the installed release knows, so it shows the ones that it would silently ignore.

use std::path::Path;

use serde_json::Value;

use super::spelling::near_miss;
use crate::Reason;
use crate::node::document::{Document, Format};
use crate::node::effective::containerd::{self, Layout};
use crate::node::effective::containerd_merge::is_zero;
use crate::node::effective::{Program, go};
use crate::node::key::{leaves, names_in};
use crate::node::{Component, Finding, Key};

/// How many keys a warning names.
const MAX_NAMED: usize = 5;

/// An error for the first of `keys` that the dump does not have as the settings do.
pub(super) fn not_in_force(program: &Program, output: &str, keys: &[Key]) -> Option<Finding> {
    let dump = Dump::parse(program, output)?;
    let key = keys.iter().find(|key| dump.lacks(key))?;

    let message =
        format!("`{key}` would have no effect: `containerd config dump` does not show it");
    let fix = dump.fix_for(key);
    Some(Finding::error(
        Reason::Overridden,
        &program.place(key),
        message,
        fix,
    ))
}

/// A warning that names the plugins' settings that the dump does not have.
pub(super) fn ignored_keys(program: &Program, output: &str) -> Option<Finding> {
    let dump = Dump::parse(program, output)?;

    // The dump leaves out a plugin that is disabled.
    let disabled = program.settings.list(&["disabled_plugins"]);
    let is_cri_disabled = containerd::disabled_cri_plugin(program).is_some();
    let mut ignored = Vec::new();
    for (key, _) in leaves(&program.settings.value) {
        let Some(plugin) = key.0.get(1).filter(|_| key.first() == "plugins") else {
            continue;
        };
        let is_off = disabled.contains(&plugin.as_str())
            || (is_cri_disabled && containerd::is_cri_plugin(plugin));
        if !is_off && dump.lacks(&key) {
            ignored.push(key);
        }
    }

    let first = ignored.first()?;
    let names: Vec<&str> = ignored.iter().take(MAX_NAMED).map(Key::last).collect();
    let message = format!(
        "`containerd config dump` does not show {} of the settings, so they have no effect: {}",
        ignored.len(),
        names.join(", ")
    );
    let fix = dump.fix_for(first);
    Some(Finding::warning(
        Reason::UnknownKey,
        &program.place(first),
        message,
        fix,
    ))
}

struct Dump<'a> {
    value: Value,
    /// The settings that the dump should show.
    settings: &'a Value,
}

impl<'a> Dump<'a> {
    /// `None` for output that is not a whole configuration.
    fn parse(program: &'a Program, output: &str) -> Option<Self> {
        if program.component != Component::Containerd {
            return None;
        }

        let value = Document::parse(Path::new("dump"), Format::Toml, output)
            .ok()?
            .value;
        let is_whole = value["version"].is_u64() && value["plugins"].is_object();
        is_whole.then_some(Self {
            value,
            settings: &program.settings.value,
        })
    }

    /// Whether the settings have a value at `key`, and the dump certainly has another, or none.
    fn lacks(&self, key: &Key) -> bool {
        let Some(wanted) = key.find(self.settings) else {
            return false;
        };

        // The dump rewrites these, and gives plugins their whole names.
        let spelt = Layout::of(&self.value).spell(key);
        let is_rewritten = match spelt.0.as_slice() {
            [name] => name == "version" || wanted.is_array(),
            [plugins, name, ..] => plugins == "plugins" && !name.contains('.'),
            [] => true,
        };
        if is_rewritten {
            return false;
        }

        let mut places = vec![spelt.clone(), key.clone()];
        places.extend(renamed(&spelt));
        let found: Vec<&Value> = places.iter().filter_map(|it| self.find(it)).collect();

        // A field that has its zero value may be left out.
        if found.is_empty() {
            return !is_zero(wanted);
        }
        !found.iter().any(|found| may_be_the_same(wanted, found))
    }

    /// containerd matches its keys in any case.
    fn find(&self, key: &Key) -> Option<&Value> {
        key.0.iter().try_fold(&self.value, |table, name| {
            let mut names = names_in(table);
            table
                .get(name)
                .or_else(|| table.get(names.find(|it| it.eq_ignore_ascii_case(name))?))
        })
    }

    fn fix_for(&self, key: &Key) -> String {
        let spelt = Layout::of(&self.value).spell(key);
        let table = self.find(&spelt.prefix(spelt.0.len().saturating_sub(1)));
        let known: Vec<&str> = table.into_iter().flat_map(names_in).collect();

        match near_miss(key.last(), known.into_iter()) {
            Some(meant) if meant != key.last() => format!("write `{meant}`"),
            _ => format!(
                "remove `{}`, or write it as `containerd config default` does",
                key.last()
            ),
        }
    }
}

/// The name that containerd 2 migrates a key to.
fn renamed(key: &Key) -> Option<Key> {
    let name = match key.last() {
        "bin_dir" => "bin_dirs",
        "sandbox_mode" => "sandboxer",
        _ => return None,
    };
    Some(key.prefix(key.0.len() - 1).join(&[name]))
}

/// The dump prints a value as the type of its field has it, which need not be how it was written.
fn may_be_the_same(wanted: &Value, found: &Value) -> bool {
    match (wanted, found) {
        (Value::String(wanted), Value::String(found)) => {
            let duration = go::parse_duration(wanted);
            wanted == found || (duration.is_some() && duration == go::parse_duration(found))
        }
        (Value::String(_), Value::Array(found)) => found.contains(wanted),
        (Value::Number(wanted), Value::Number(found)) => wanted.as_f64() == found.as_f64(),
        (Value::Bool(wanted), Value::Bool(found)) => wanted == found,
        (Value::Array(wanted), Value::Array(found)) => {
            let mut pairs = wanted.iter().zip(found);
            wanted.len() == found.len() && pairs.all(|(one, other)| may_be_the_same(one, other))
        }
        _ => true,
    }
}
