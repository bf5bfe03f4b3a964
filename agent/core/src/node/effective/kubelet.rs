//! The kubelet's order, weakest first: the `--config` file, the `--config-dir` drop-ins, the flags.
//!
//! See <https://kubernetes.io/docs/tasks/administer-cluster/kubelet-config-file/>.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::endpoint::socket_path;
use super::flags::Flag;
use super::go::parse_duration;
use super::kubelet_fields::{FieldType, KubeletField, default_of};
use super::kubelet_flags::KubeletFlag;
use super::program::Program;
use crate::capacity::{MAX_PODS_FLAG, Quantity};
use crate::machine::{FileKind, Files};
use crate::node::{Component, Finding, Key, Origin, Version};
use crate::{Failure, Reason};

/// Where kubeadm puts the file.
pub(in crate::node) const USUAL_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// The `apiVersion` of every file that the kubelet reads.
pub(in crate::node) const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
/// The `kind` of every file that the kubelet reads.
pub(in crate::node) const KIND: &str = "KubeletConfiguration";

/// The hard thresholds of a kubelet that is given none.
pub(in crate::node) const DEFAULT_EVICTION: [(&str, &str); 5] = [
    ("memory.available", "100Mi"),
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];

const MERGE_EVICTION: &str = "mergeDefaultEvictionSettings";

/// Whether callers with no credentials are let in.
pub(in crate::node) const ANONYMOUS_AUTH: &[&str] = &["authentication", "anonymous", "enabled"];
/// Whether the API server is asked who a token belongs to.
pub(in crate::node) const WEBHOOK_AUTH: &[&str] = &["authentication", "webhook", "enabled"];
/// Whether the API server is asked what a caller may do.
pub(in crate::node) const AUTHORIZATION_MODE: &[&str] = &["authorization", "mode"];

/// A kubelet with no `--config` keeps the open defaults that it had before there was a file.
pub(in crate::node) fn flags_only_defaults() -> [(Key, Value); 4] {
    [
        (Key::of(ANONYMOUS_AUTH), true.into()),
        (Key::of(WEBHOOK_AUTH), false.into()),
        (Key::of(AUTHORIZATION_MODE), "AlwaysAllow".into()),
        (Key::of(&["readOnlyPort"]), 10255.into()),
    ]
}

/// Whether a kubelet with no `--config` has the default hard thresholds. From 1.26 they come only
/// with a file: see `loadConfigFile` in the kubelet's `cmd/kubelet/app/server.go`.
pub(in crate::node) fn has_thresholds_without_file(version: Option<Version>) -> bool {
    version.is_some_and(|version| version < Version(1, 26))
}

/// Whether the hard thresholds that are left out keep their defaults. Only the main file can ask for
/// that, and `--eviction-hard` replaces the result.
pub(in crate::node) fn merges_default_eviction(kubelet: &Program) -> bool {
    let main = kubelet.main_document();
    main.is_some_and(|main| main.value[MERGE_EVICTION] == true)
        && kubelet.flag("eviction-hard").is_none()
}

/// The settings as one file that gives the same allocatable, which also depends on where each is set.
pub(in crate::node) fn config_for_sizing(kubelet: &Program, version: Option<Version>) -> Value {
    let mut config = kubelet.settings.value.clone();

    let can_merge = version.is_none_or(|version| version >= Version(1, 33));
    let ignores_eviction = kubelet.switch_flag("experimental-allocatable-ignore-eviction");
    if can_merge && merges_default_eviction(kubelet) && !ignores_eviction {
        config[MERGE_EVICTION] = true.into();
    } else {
        Key::of(&[MERGE_EVICTION]).remove(&mut config);
    }

    let has_defaults = kubelet.config_path.is_some() || has_thresholds_without_file(version);
    if ignores_eviction || (!has_defaults && config["evictionHard"].is_null()) {
        config["evictionHard"] = json!({});
    }

    if kubelet
        .settings
        .flag_setting(&Key::of(&["maxPods"]))
        .is_some()
    {
        config[MAX_PODS_FLAG] = true.into();
    }
    config
}

/// The value in force, defaults included.
pub(in crate::node) fn value_of(kubelet: &Program, key: &Key) -> Option<Value> {
    if let Some(value) = key.find(&kubelet.settings.value)
        && !is_zero_duration(key, value)
    {
        return Some(value.clone());
    }

    if kubelet.config_path.is_none()
        && let Some((_, value)) = flags_only_defaults().into_iter().find(|(it, _)| it == key)
    {
        return Some(value);
    }
    default_of(key)
}

/// kubeadm writes `0s` for every duration that it leaves to the kubelet.
fn is_zero_duration(key: &Key, value: &Value) -> bool {
    *value == "0s" && KubeletField::holding(key).is_some_and(|it| it.kind == FieldType::Duration)
}

/// Whether the kubelet would treat two spellings alike: `1Gi` and `1024Mi`, `1m` and `60s`.
pub(in crate::node) fn means_the_same(key: &Key, one: &Value, other: &Value) -> bool {
    if one == other {
        return true;
    }
    let (Value::String(one), Value::String(other)) = (one, other) else {
        return false;
    };
    let Some(field) = KubeletField::holding(key) else {
        return false;
    };

    match field.kind {
        FieldType::Duration => {
            let duration = parse_duration(one);
            duration.is_some() && duration == parse_duration(other)
        }
        FieldType::TextMap => {
            let quantity = one.parse::<Quantity>().ok();
            quantity.is_some() && quantity == other.parse().ok()
        }
        _ => field.name.ends_with("Endpoint") && socket_path(one) == socket_path(other),
    }
}

/// Where it keeps its pods and checkpoints.
pub(in crate::node) fn root_directory(kubelet: &Program) -> PathBuf {
    let named = kubelet.flag_value("root-dir");
    named.unwrap_or("/var/lib/kubelet").into()
}

/// The kubelet with its files and flags merged.
pub(in crate::node) fn read(files: &dyn Files) -> Result<Program, Failure> {
    let mut kubelet = Program::read(files, Component::Kubelet)?;

    // With no unit, or flags that a script hides, the usual file is the best guess.
    let guess = (!kubelet.flags_are_known()).then_some(USUAL_CONFIG);
    if let Some(path) = kubelet.flag_value("config").or(guess) {
        let path = Path::new("/").join(path);
        let named_by = kubelet.flag("config").map(Flag::origin);
        if let Some(main) = kubelet.load(files, &path, named_by)? {
            kubelet.settings.merge(&main);
        }
        kubelet.config_path = Some(path);
    }

    merge_drop_ins(files, &mut kubelet)?;
    merge_flags(&mut kubelet);
    Ok(kubelet)
}

/// As `mergeKubeletConfigurations` in the kubelet's `cmd/kubelet/app/server.go`.
fn merge_drop_ins(files: &dyn Files, kubelet: &mut Program) -> Result<(), Failure> {
    let Some(directory) = kubelet.flag_value("config-dir").map(PathBuf::from) else {
        return Ok(());
    };

    // A directory that only a planned file implies has entries, but does not exist yet.
    if !files.exists(&directory)?
        && files.list(&directory)?.is_empty()
        && let Some(flag) = kubelet.flag("config-dir")
    {
        let message = format!(
            "the kubelet is told to read the directory {}, which does not exist",
            directory.display()
        );
        let fix = "create it, or correct the path";
        let missing = Finding::error(Reason::MissingFile, &flag.origin(), message, fix);
        let certain = kubelet.is_literal(&flag.origin());
        kubelet.unreadable.push(missing.error_if(certain));
    }

    for path in drop_in_paths(files, &directory)? {
        let Some(drop_in) = kubelet.load(files, &path, None)? else {
            continue;
        };

        // The main file gets its defaults first, so one threshold in a drop-in keeps the others.
        let settings = &mut kubelet.settings;
        if drop_in.value["evictionHard"].is_object()
            && kubelet.config_path.is_some()
            && settings.get(&["evictionHard"]).is_none()
        {
            let defaults = DEFAULT_EVICTION.into_iter().collect();
            settings.set(Key::of(&["evictionHard"]), defaults, Origin::file(&path));
        }
        settings.merge(&drop_in);
    }
    Ok(())
}

/// Every `*.conf` at any depth, in the order of their names.
fn drop_in_paths(files: &dyn Files, directory: &Path) -> Result<Vec<PathBuf>, Failure> {
    let mut found = Vec::new();
    for name in files.list(directory)? {
        let path = directory.join(name);
        let entry = files.inspect(&path)?;

        if entry.is_some_and(|entry| entry.kind == FileKind::Directory) {
            found.extend(drop_in_paths(files, &path)?);
        } else if path.extension().is_some_and(|it| it == "conf") {
            found.push(path);
        }
    }
    Ok(found)
}

fn merge_flags(kubelet: &mut Program) {
    let settings = &mut kubelet.settings;
    let mut seen = Vec::new();

    for flag in &kubelet.flags {
        let Some(field) = KubeletField::for_flag(&flag.name) else {
            continue;
        };

        // A flag replaces a file's whole map or list, but a repeated flag may add to the first.
        let accumulates = KubeletFlag::named(field.flag).is_some_and(KubeletFlag::accumulates);
        let adds =
            field.kind == FieldType::FeatureGates || (accumulates && seen.contains(&field.flag));
        seen.push(field.flag);

        match field.parse_flag(flag.value.as_deref()) {
            Value::Object(entries) if adds => {
                for (name, value) in entries {
                    settings.set(field.key().join(&[&name]), value, flag.origin());
                }
            }
            Value::Array(items) if adds => settings.append(field.key(), items, flag.origin()),
            value => settings.set(field.key(), value, flag.origin()),
        }
    }
}
