//! What the profile wants of containerd, and which of its files is to say so.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::config_file::{is_distributions, key_diff};
use super::containerd_spelling::{ContainerdFiles, KeyValue};
use super::desired::{DesiredProgram, has_value};
use super::edit::{DiffStyle, FileEdit};
use super::owned::OwnedSettings;
use super::spec::Profile;
use super::{registries, units};
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::effective::containerd::{self, Layout, RUNC_SHIM};
use crate::node::effective::containerd_merge::HAS_BIN_DIRS;
use crate::node::key::{leaves, names_in, texts_in};
use crate::node::{Finding, Key, Version};
use crate::{Failure, Reason};

/// Where the copy of a read-only file goes: the first of these that is free.
const COPIES: [&str; 2] = [
    "/etc/containerd/config.toml",
    "/etc/containerd/config.plimsoll.toml",
];
/// Flatcar's unit takes the file's path from this variable.
const CONFIG_VARIABLE: &str = "CONTAINERD_CONFIG";

/// What containerd's settings depend on.
pub(super) struct ContainerdContext<'a> {
    /// The node without plimsoll's keys.
    pub files: &'a dyn Files,
    pub version: Option<Version>,
    /// `None` where containerd is to get only what was given.
    pub driver: Option<&'a str>,
    /// Whether it runs the kubelet's pods, and so pulls their images.
    pub serves_kubelet: bool,
    /// Files that have every desired key in force are to gain nothing, not even a `version`.
    pub as_found: bool,
    pub owned: &'a OwnedSettings,
    /// See [`super::PlanInputs::only_upgraded`].
    pub only_upgraded: bool,
}

/// Adds to what the user gave all that the kubelet needs, and spells it for this release.
pub(super) fn configure(
    desired: &mut DesiredProgram<'_>,
    profile: &Profile,
    context: &ContainerdContext<'_>,
) -> Result<(), Failure> {
    enable_cri(desired, context.driver);

    let sandbox_image = &profile.runtime.sandbox_image;
    let has_registries = context.serves_kubelet && !profile.registries.is_empty();
    let wants_only_keys = context.driver.is_none() && sandbox_image.is_none() && !has_registries;
    if wants_only_keys && (desired.keys.is_empty() || (context.as_found && keep_as_is(desired))) {
        return Ok(());
    }

    let mut node_files = ContainerdFiles::of(desired.baseline, context.version);
    choose_layout(desired, &mut node_files);
    let base = node_files.in_force();

    // A profile may use any layout's spelling, so that one fits both 1.x and 2.x.
    let layout = Layout::of(&base);
    for (key, _) in &mut desired.keys {
        *key = layout.spell(key);
    }
    if node_files.release() >= Some(HAS_BIN_DIRS) && !context.only_upgraded {
        use_bin_dirs(desired, &base);
    }

    if let Some(image) = sandbox_image {
        desired.set(layout.cri_key(&["sandbox_image"]), image.as_str());
    }
    configure_runc(desired, &base, context.driver);
    if has_registries {
        let config = with_keys(&base, desired);
        registries::configure_containerd(desired, &profile.registries, &config, context)?;
    }

    spell_keys(desired, &node_files, context);
    copy_if_read_only(desired, context)
}

/// If every desired key is in force, has nothing written. Says whether that is so.
fn keep_as_is(desired: &mut DesiredProgram<'_>) -> bool {
    let baseline = desired.baseline;
    let layout = containerd::layout(baseline);

    let mut keys = desired.keys.clone();
    for (key, value) in &mut keys {
        *key = layout.spell(key);
        if !has_value(baseline, key, value) || baseline.settings.flag_setting(key).is_some() {
            return false;
        }
    }

    desired.keys = keys;
    desired.written = Some(Vec::new());
    true
}

/// Docker's packages come with CRI switched off.
fn enable_cri(desired: &mut DesiredProgram<'_>, driver: Option<&str>) {
    if driver.is_some() && containerd::disabled_cri_plugin(desired.baseline).is_some() {
        let mut disabled = desired.baseline.settings.list(&["disabled_plugins"]);
        disabled.retain(|plugin| !containerd::is_cri_plugin(plugin));
        desired.set(Key::of(&["disabled_plugins"]), disabled);
    }
}

/// Every containerd since 1.3 reads layout 2. Files that name plugins the old way stay as they are.
fn choose_layout(desired: &mut DesiredProgram<'_>, node_files: &mut ContainerdFiles<'_>) {
    let baseline = desired.baseline;
    let disabled = Key::of(&["disabled_plugins"]);
    let version = Key::of(&["version"]);

    let tables = baseline.documents.iter();
    let tables = tables.flat_map(|document| names_in(&document.value["plugins"]));
    let disabled = desired
        .final_value(&disabled)
        .into_iter()
        .flat_map(texts_in);
    if tables.chain(disabled).all(|name| name.contains('.')) {
        desired.set_default(version.clone(), 2);
    }

    if let Some(number) = desired.desired_value(&version) {
        node_files.set_version(number);
    }
}

/// From layout 3, `bin_dir` may not stand beside the list `bin_dirs`, and 2.4 ignores it.
fn use_bin_dirs(desired: &mut DesiredProgram<'_>, base: &Value) {
    let layout = Layout::of(base);
    if layout < Layout(3) || containerd::cri_text(base, &["cni", "bin_dir"]).is_some() {
        return;
    }

    let single = layout.cri_key(&["cni", "bin_dir"]);
    for (key, value) in &mut desired.keys {
        if *key == single && value.as_str().is_some_and(|path| !path.is_empty()) {
            *key = layout.cri_key(&["cni", "bin_dirs"]);
            *value = vec![value.take()].into();
        }
    }
}

fn with_keys(base: &Value, desired: &DesiredProgram<'_>) -> Value {
    let mut config = base.clone();
    for (key, value) in desired
        .keys
        .iter()
        .filter(|(key, _)| key.first() == "plugins")
    {
        key.set(&mut config, value.clone());
    }
    config
}

fn configure_runc(desired: &mut DesiredProgram<'_>, base: &Value, driver: Option<&str>) {
    let config = with_keys(base, desired);
    if let Some(driver) = driver
        && containerd::runs_runc(&config)
    {
        desired.set(containerd::systemd_cgroup_key(&config), driver == "systemd");
    }

    // On 1.x, a table for runc replaces the built-in one, and must name its shim again.
    let config = with_keys(base, desired);
    let runtime = containerd::default_runtime(&config);
    let has_table = runtime.find(&config).is_some();
    if has_table && runtime.last() == "runc" && containerd::default_shim(&config).is_none() {
        desired.set(runtime.join(&["runtime_type"]), RUNC_SHIM);
    }
}

/// Works out what the main file must gain for the desired keys to be in force.
fn spell_keys(
    desired: &mut DesiredProgram<'_>,
    node_files: &ContainerdFiles<'_>,
    context: &ContainerdContext<'_>,
) {
    let baseline = desired.baseline;
    let mut wanted = desired.keys.clone();
    wanted.retain(|(key, value)| {
        let flag = baseline.settings.flag_setting(key);
        containerd::cri_path(key).is_some()
            || !has_value(baseline, key, value)
            || flag.is_some_and(|flag| desired.removes_flag(flag))
    });
    let spelt = node_files.spell(&wanted);

    // 1.x has only ever had one spelling.
    let is_2x = context.version.is_some_and(|version| version.0 >= 2);
    if context.only_upgraded && is_2x {
        let kept = as_last_spelt(desired, node_files, context.owned);
        let is_same =
            kept.len() == spelt.keys.len() && kept.iter().all(|it| spelt.keys.contains(it));
        if !is_same {
            desired.keys.clear();
            desired.written = Some(kept);
            desired.findings.push(waits_for_apply(desired));
            return;
        }
    }

    desired.written = Some(spelt.keys);
    desired.findings.extend(spelt.findings);
}

/// The keys that an earlier plimsoll wrote, and those that someone has since changed in the files.
fn as_last_spelt(
    desired: &DesiredProgram<'_>,
    node_files: &ContainerdFiles<'_>,
    owned: &OwnedSettings,
) -> Vec<KeyValue> {
    let path = desired.config_path().unwrap_or_default();
    let file = owned.files.get(&path);
    let mut kept = file.map(|file| file.settings(&path)).unwrap_or_default();

    // A key may be owned only so that it is restored.
    let original = desired.baseline.main_document();
    kept.retain(|(key, value)| original.and_then(|it| key.find(&it.value)) != Some(value));

    for (key, value) in &desired.keys {
        let values = node_files.values_written(key, &kept);
        if key.first() != "version" && !values.is_empty() && !values.contains(value) {
            kept.push((key.clone(), value.clone()));
        }
    }
    kept
}

fn waits_for_apply(desired: &DesiredProgram<'_>) -> Finding {
    let at = desired.baseline.place_of(&[""]);
    let message = "this plimsoll would write containerd's keys otherwise than the one before, \
                   and leaves them as they are since that needs a restart";
    Finding::warning(Reason::MisplacedKey, &at, message, "run `plimsoll apply`")
}

/// A file of the distribution's is copied to `/etc` with the keys set, and containerd is pointed at
/// the copy.
fn copy_if_read_only(
    desired: &mut DesiredProgram<'_>,
    context: &ContainerdContext<'_>,
) -> Result<(), Failure> {
    let baseline = desired.baseline;
    let Some(original) = baseline.main_document() else {
        return Ok(());
    };
    let is_read_only = is_distributions(context.files, &original.path)?
        && !context.owned.files.contains_key(&original.path);
    let Some(keys) = desired
        .written
        .take_if(|keys| is_read_only && !keys.is_empty())
    else {
        return Ok(());
    };

    let mut wanted = with_absolute_imports(original);
    for (key, value) in &keys {
        key.set(&mut wanted, value.clone());
    }
    let text = format!("{}{}", units::HEADER, original.rewritten(&wanted)?);

    let path = free_path(context.files)?;
    let has_secret = leaves(&wanted)
        .iter()
        .any(|(key, value)| key.is_secret(value));
    desired.whole_files.push(FileEdit {
        diff: DiffStyle::Keys(key_diff(&original.value, &wanted)),
        mode: has_secret.then_some(0o600),
        ..FileEdit::new(&path, Some(text), Some(desired.component()))
    });
    desired.written = Some(Vec::new());

    let path = path.to_string_lossy().into_owned();
    let start = baseline
        .invocation
        .as_ref()
        .map(|it| it.start.value.as_str());
    if start.is_some_and(|start| start.contains(CONFIG_VARIABLE)) {
        desired.environment.push((CONFIG_VARIABLE, path));
    } else {
        desired.set_flag("config", path);
    }
    Ok(())
}

/// So that a copy in another directory imports the same files.
fn with_absolute_imports(document: &Document) -> Value {
    let directory = document.path.parent().unwrap_or(Path::new("/"));
    let mut config = document.value.clone();

    let imports = config.get_mut("imports").and_then(Value::as_array_mut);
    for import in imports.into_iter().flatten() {
        if let Value::String(path) = import {
            *path = directory.join(&path).to_string_lossy().into_owned();
        }
    }
    config
}

fn free_path(files: &dyn Files) -> Result<PathBuf, Failure> {
    let [usual, other] = COPIES.map(Path::new);
    let is_free = files.inspect(usual)?.is_none() || units::is_ours(files, usual)?;
    Ok(if is_free { usual } else { other }.to_owned())
}
