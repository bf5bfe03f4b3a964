//! containerd's file and its imports. The same CRI setting has a different path in each layout, and
//! before 2.0 an import replaces a plugin's whole table.
//!
//! The rules are those of `LoadConfig`, `resolveImports` and `mergeConfig`, in
//! <https://github.com/containerd/containerd/blob/v1.7.27/services/server/config/config.go> and
//! <https://github.com/containerd/containerd/blob/v2.0.0/cmd/containerd/server/config/config.go>.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::endpoint::socket_path;
use super::flags::Flag;
use super::program::Program;
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::key::{names_in, texts_in};
use crate::node::{Component, Key, Origin, Version};
use crate::{Failure, Reason, glob};

/// Holds every CRI setting in layout 2.
pub(in crate::node) const CRI_PLUGIN: &str = "io.containerd.grpc.v1.cri";
/// Holds the CRI settings for containers from layout 3 on.
pub(in crate::node) const RUNTIME_PLUGIN: &str = "io.containerd.cri.v1.runtime";
/// Holds the CRI settings for images from layout 3 on.
pub(in crate::node) const IMAGES_PLUGIN: &str = "io.containerd.cri.v1.images";
/// Where containerd listens, and the kubelet looks for it, unless they are told otherwise.
pub(in crate::node) const DEFAULT_SOCKET: &str = "/run/containerd/containerd.sock";
/// The shim that containerd 2 no longer has.
pub(in crate::node) const LEGACY_SHIM: &str = "io.containerd.runtime.v1.linux";

/// What moved to the images plugin under its old name: see `migrateConfig` in
/// <https://github.com/containerd/containerd/blob/v2.0.0/plugins/cri/images/plugin.go>.
const IMAGE_SETTINGS: [&str; 6] = [
    "registry",
    "image_decryption",
    "image_pull_progress_timeout",
    "image_pull_with_sync_fs",
    "max_concurrent_downloads",
    "stats_collect_period",
];
/// What moved there out of the CRI plugin's `containerd` table.
const SNAPSHOT_SETTINGS: [&str; 3] = [
    "snapshotter",
    "discard_unpacked_layers",
    "disable_snapshot_annotations",
];
const MAX_IMPORTS: usize = 1000;

/// The `version` key of a file; 1 if it has none. It is not containerd's own version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::node) struct Layout(pub u64);

impl Layout {
    /// Of one file, or of the merged configuration.
    pub fn of(config: &Value) -> Self {
        Self(config["version"].as_u64().unwrap_or(1).max(1))
    }

    /// Where this layout keeps a setting that layout 2 has at `path` under the CRI plugin.
    pub fn cri_key(self, path: &[&str]) -> Key {
        match (self.0, path) {
            (1, _) => plugin_key("cri", path),
            (2, _) => plugin_key(CRI_PLUGIN, path),
            (_, ["sandbox_image"]) => plugin_key(IMAGES_PLUGIN, &["pinned_images", "sandbox"]),
            (_, ["containerd", name]) if SNAPSHOT_SETTINGS.contains(name) => {
                plugin_key(IMAGES_PLUGIN, &[name])
            }
            (_, [name, ..]) if IMAGE_SETTINGS.contains(name) => plugin_key(IMAGES_PLUGIN, path),
            (_, [name, ..]) if is_server_setting(name) => plugin_key(CRI_PLUGIN, path),
            _ => plugin_key(RUNTIME_PLUGIN, path),
        }
    }

    /// A key from a file of another layout, as this layout has it. Only CRI's keys move.
    pub fn migrate(self, key: &Key, from: Self) -> Key {
        let parts: Vec<&str> = key.0.iter().map(String::as_str).collect();
        match parts.as_slice() {
            ["plugins", RUNTIME_PLUGIN, rest @ ..] => self.cri_key(rest),
            ["plugins", CRI_PLUGIN, rest @ ..] if from.0 < 3 => self.cri_key(rest),
            ["plugins", "cri", rest @ ..] if from.0 < 2 => self.cri_key(rest),
            _ => key.clone(),
        }
    }
}

fn plugin_key(plugin: &str, path: &[&str]) -> Key {
    Key::of(&["plugins", plugin]).join(path)
}

/// These stayed under the old plugin's name when 2.0 split it.
pub(in crate::node) fn is_server_setting(name: &str) -> bool {
    name.contains("stream") || name == "disable_tcp_service"
}

/// Of the merged configuration.
pub(in crate::node) fn layout(containerd: &Program) -> Layout {
    Layout::of(&containerd.settings.value)
}

/// The table of the runtime that pods get unless they name another.
pub(in crate::node) fn default_runtime(config: &Value) -> Key {
    let layout = Layout::of(config);
    let name_key = layout.cri_key(&["containerd", "default_runtime_name"]);
    let name = name_key.find(config).and_then(Value::as_str);
    layout.cri_key(&["containerd", "runtimes", name.unwrap_or("runc")])
}

/// The default runtime's `runtime_type`, unless that is missing or empty.
pub(in crate::node) fn default_shim(config: &Value) -> Option<&str> {
    let key = default_runtime(config).join(&["runtime_type"]);
    key.find(config)?.as_str().filter(|shim| !shim.is_empty())
}

/// The default runtime's `SystemdCgroup`, as the configuration spells it.
pub(in crate::node) fn systemd_cgroup_key(config: &Value) -> Key {
    let options = default_runtime(config).join(&["options"]);

    // containerd's TOML libraries take all of these.
    for spelling in ["SystemdCgroup", "systemdCgroup", "systemdcgroup"] {
        let key = options.join(&[spelling]);
        if key.find(config).is_some() {
            return key;
        }
    }
    options.join(&["SystemdCgroup"])
}

/// The cgroup driver that a value of `SystemdCgroup` stands for.
pub(in crate::node) fn cgroup_driver_name(systemd_cgroup: bool) -> &'static str {
    if systemd_cgroup {
        "systemd"
    } else {
        "cgroupfs"
    }
}

/// Only runc's shim has the option `SystemdCgroup`. Others, such as Kata's and gVisor's, manage
/// cgroups their own way.
pub(in crate::node) fn runs_runc(config: &Value) -> bool {
    if let Some(shim) = default_shim(config) {
        return shim.contains("runc") || shim == LEGACY_SHIM;
    }
    let runtime = default_runtime(config);
    runtime.last() == "runc" || runtime.find(config).is_some()
}

/// Whether this names CRI, or a part of it, in any layout.
pub(in crate::node) fn is_cri_plugin(name: &str) -> bool {
    ["cri", CRI_PLUGIN, RUNTIME_PLUGIN, IMAGES_PLUGIN].contains(&name)
}

/// The item of `disabled_plugins` that switches CRI off, if there is one.
pub(in crate::node) fn disabled_cri_plugin(containerd: &Program) -> Option<&str> {
    let disabled = containerd.settings.list(&["disabled_plugins"]);
    disabled.into_iter().find(|name| is_cri_plugin(name))
}

/// Where it serves its API, CRI included.
pub(in crate::node) fn socket(containerd: &Program) -> PathBuf {
    let settings = &containerd.settings;
    let named = containerd
        .flag_value("address")
        .or(settings.text(&["plugins", "io.containerd.server.v1.grpc", "address"]))
        .or(settings.text(&["grpc", "address"]));
    socket_path(named.unwrap_or(DEFAULT_SOCKET))
}

/// A file that is still to be read.
struct Import {
    path: PathBuf,
    /// Set if the file must exist.
    named_by: Option<Origin>,
}

/// containerd with its files merged. If `version` is unknown, tables merge by key as they do in
/// 2.x.
pub(super) fn read(files: &dyn Files, version: Option<Version>) -> Result<Program, Failure> {
    let mut containerd = Program::read(files, Component::Containerd)?;

    let named = containerd.flag_value("config");
    let main = Path::new("/").join(named.unwrap_or("/etc/containerd/config.toml"));
    containerd.config_path = Some(main.clone());

    let mut seen = Vec::new();
    let mut waiting = VecDeque::from([Import {
        path: main,
        named_by: containerd.flag("config").map(Flag::origin),
    }]);
    while let Some(Import { path, named_by }) = waiting.pop_front() {
        let resolved = files.resolve(&path)?;
        if seen.contains(&resolved) {
            continue;
        }
        if seen.len() == MAX_IMPORTS {
            return Err(too_many_imports(&path));
        }
        seen.push(resolved);

        if let Some(document) = containerd.load(files, &path, named_by)? {
            waiting.extend(imports(files, &document)?);
            merge(&mut containerd, &document, version);
        }
    }

    if let Some(flag) = containerd.flag("root") {
        let origin = flag.origin();
        let root = flag.value.clone().into();
        containerd.settings.set(Key::of(&["root"]), root, origin);
    }
    Ok(containerd)
}

fn too_many_imports(path: &Path) -> Failure {
    let cause = format!("the limit is {MAX_IMPORTS} files");
    Failure::cannot(Reason::TooManyImports, "import", path.display(), cause)
}

/// A pattern that matches nothing is fine; a plain name must exist.
fn imports(files: &dyn Files, document: &Document) -> Result<Vec<Import>, Failure> {
    let directory = document.path.parent().unwrap_or(Path::new("/"));

    let mut found = Vec::new();
    for pattern in texts_in(&document.value["imports"]) {
        let must_exist = !pattern.contains('*');
        for path in glob::paths(files, &directory.join(pattern))? {
            let named_by = must_exist.then(|| document.origin_of(&["imports"]));
            found.push(Import { path, named_by });
        }
    }
    Ok(found)
}

fn merge(containerd: &mut Program, document: &Document, version: Option<Version>) {
    let disabled_at = containerd.place_of(&["disabled_plugins"]);
    let disabled = containerd.settings.list(&["disabled_plugins"]);
    let mut disabled: Vec<Value> = disabled.into_iter().map(Value::from).collect();

    if version.is_some_and(|version| version.0 < 2) {
        merge_as_1x(containerd, document);
    } else {
        merge_as_2x(containerd, document, version.is_some());
    }

    // This list adds up across files.
    if !disabled.is_empty() && document.value.get("disabled_plugins").is_some() {
        let settings = &mut containerd.settings;
        let added = settings.list(&["disabled_plugins"]);
        disabled.extend(added.into_iter().map(Value::from));
        settings.set(Key::of(&["disabled_plugins"]), disabled.into(), disabled_at);
    }
}

/// Each plugin's table replaces the one from earlier files.
fn merge_as_1x(containerd: &mut Program, document: &Document) {
    let settings = &mut containerd.settings;
    for plugin in names_in(&document.value["plugins"]) {
        let table = plugin_key(plugin, &[]);
        settings.clear(&table, &document.origin(&table));
    }
    settings.merge(document);

    // 1.x takes any later number for 2.
    if Layout::of(&settings.value) > Layout(2) {
        let origin = document.origin_of(&["version"]);
        settings.set(Key::of(&["version"]), 2.into(), origin);
    }
}

/// Tables merge by key, and the whole has the latest layout of any file.
fn merge_as_2x(containerd: &mut Program, document: &Document, is_known_2x: bool) {
    let so_far = layout(containerd);
    let so_far_at = containerd.place_of(&["version"]);
    let from = Layout::of(&document.value);
    let into = so_far.max(from);

    // From 2.0 a plugin's name alone says which layout its table has.
    let settings = &mut containerd.settings;
    if is_known_2x || into > Layout(2) {
        settings.merge_renamed(document, &|key| into.migrate(key, from));
    } else {
        settings.merge(document);
    }

    if Layout::of(&settings.value) < so_far {
        settings.set(Key::of(&["version"]), so_far.0.into(), so_far_at);
    }
}
