//! containerd's file and its imports, and where each layout keeps a setting. The merged settings
//! hold only what is in force, all in one layout, whichever spelling each file uses.
//!
//! Files are found as in `LoadConfig` and `resolveImports` of
//! <https://github.com/containerd/containerd/blob/v2.1.4/cmd/containerd/server/config/config.go>.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::containerd_merge::{Assignment, Fate, MergedFiles};
use super::endpoint::socket_path;
use super::flags::Flag;
use super::program::Program;
use super::settings::{SettingSource, Settings};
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
/// The usual `config_path`, which holds a directory for each registry.
pub(in crate::node) const HOSTS_DIRECTORY: &str = "/etc/containerd/certs.d";
/// The shim of the built-in runtime, which comes with containerd.
pub(in crate::node) const RUNC_SHIM: &str = "io.containerd.runc.v2";
/// The shim that containerd 2 no longer has.
pub(in crate::node) const LEGACY_SHIM: &str = "io.containerd.runtime.v1.linux";

/// What moved to the images plugin under its old name: see `migrateConfig` in
/// <https://github.com/containerd/containerd/blob/v2.0.0/plugins/cri/images/plugin.go>.
pub(super) const IMAGE_SETTINGS: [&str; 6] = [
    "registry",
    "image_decryption",
    "image_pull_progress_timeout",
    "image_pull_with_sync_fs",
    "max_concurrent_downloads",
    "stats_collect_period",
];
/// What moved there out of the CRI plugin's `containerd` table.
pub(super) const SNAPSHOT_SETTINGS: [&str; 3] = [
    "snapshotter",
    "discard_unpacked_layers",
    "disable_snapshot_annotations",
];
/// Where containerd looks for CNI plugins unless it is told otherwise.
pub(in crate::node) const DEFAULT_CNI_BIN_DIR: &str = "/opt/cni/bin";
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

    /// A key in any layout's spelling, as this layout has it.
    pub fn spell(self, key: &Key) -> Key {
        if let Some(path) = cri_path(key) {
            return self.cri_key(&path);
        }
        match server_key(key) {
            Some(moved) if self >= Self(4) => moved,
            _ => key.clone(),
        }
    }
}

/// The path that a CRI setting has under the CRI plugin in layout 2. `None` for any other key, and
/// for the settings that only the later layouts have a place for.
pub(in crate::node) fn cri_path(key: &Key) -> Option<Vec<&str>> {
    let parts: Vec<&str> = key.0.iter().map(String::as_str).collect();
    match parts.as_slice() {
        // From 2.2 each of the two plugins has a setting of this name.
        ["plugins", RUNTIME_PLUGIN, "stats_collect_period"] => None,
        ["plugins", "cri" | CRI_PLUGIN | RUNTIME_PLUGIN, path @ ..] => Some(path.to_vec()),

        ["plugins", IMAGES_PLUGIN, path @ ..] => match path {
            ["pinned_images", "sandbox"] | ["sandbox_image"] => Some(vec!["sandbox_image"]),
            [name] if SNAPSHOT_SETTINGS.contains(name) => Some(vec!["containerd", name]),
            [name, ..] if IMAGE_SETTINGS.contains(name) => Some(path.to_vec()),
            _ => None,
        },
        _ => None,
    }
}

/// Where layout 4 has a setting of one of containerd's servers: see `serviceMigrate` in
/// <https://github.com/containerd/containerd/blob/v2.3.0/cmd/containerd/server/config/config.go>.
pub(super) fn server_key(key: &Key) -> Option<Key> {
    let [table, name] = key.0.as_slice() else {
        return None;
    };

    let (plugin, name) = match (table.as_str(), name.as_str()) {
        ("metrics", "grpc_histogram") => {
            return Some(plugin_key(
                "io.containerd.metrics.v1.grpc-prometheus",
                &[name],
            ));
        }
        ("grpc", name) if name.starts_with("tcp_") => ("grpc-tcp", name.strip_prefix("tcp_")?),
        moved @ (("grpc" | "ttrpc" | "metrics", _) | ("debug", "address" | "uid" | "gid")) => moved,
        _ => return None,
    };
    Some(plugin_key(
        &format!("io.containerd.server.v1.{plugin}"),
        &[name],
    ))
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

/// The CRI setting that layout 2 has at `path`, in a merged configuration of any layout.
pub(in crate::node) fn cri_value<'a>(config: &'a Value, path: &[&str]) -> Option<&'a Value> {
    Layout::of(config).cri_key(path).find(config)
}

/// [`cri_value`], unless that is not text, or is empty.
pub(in crate::node) fn cri_text<'a>(config: &'a Value, path: &[&str]) -> Option<&'a str> {
    let text = cri_value(config, path)?.as_str();
    text.filter(|text| !text.is_empty())
}

/// The first place in which it looks for CNI plugins.
pub(in crate::node) fn cni_bin_directory(containerd: &Program) -> &str {
    let config = &containerd.settings.value;
    let listed = cri_value(config, &["cni", "bin_dirs"]).and_then(|list| list[0].as_str());

    let named = cri_text(config, &["cni", "bin_dir"]).or(listed);
    named
        .filter(|it| !it.is_empty())
        .unwrap_or(DEFAULT_CNI_BIN_DIR)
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
    systemd_cgroup_key_of(&default_runtime(config), config)
}

fn systemd_cgroup_key_of(runtime: &Key, config: &Value) -> Key {
    let options = runtime.join(&["options"]);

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

/// The driver that containerd 2 names when the kubelet asks. The first runtime that has runc's
/// options decides, the default one first: see `getCgroupDriver` in
/// <https://github.com/containerd/containerd/blob/v2.1.4/internal/cri/server/runtime_config_linux.go>.
pub(in crate::node) fn announced_cgroup_driver(config: &Value) -> &'static str {
    let runtimes = Layout::of(config).cri_key(&["containerd", "runtimes"]);
    let default = default_runtime(config);

    let mut names = vec!["runc"];
    names.extend(runtimes.find(config).into_iter().flat_map(names_in));
    names.sort_by_key(|name| (*name != default.last(), *name));

    for name in names {
        let runtime = runtimes.join(&[name]);
        let table = runtime.find(config).unwrap_or(&Value::Null);
        let is_built_in = name == "runc";

        let shim = table["runtime_type"].as_str();
        let uses_runc = shim.map_or(is_built_in, |shim| shim == RUNC_SHIM);
        if uses_runc && (is_built_in || table["options"].is_object()) {
            let switch = systemd_cgroup_key_of(&runtime, config).find(config);
            return cgroup_driver_name(switch == Some(&Value::Bool(true)));
        }
    }
    "systemd"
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

/// containerd with its files merged, as this release does it.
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
        }
    }
    containerd.settings = settings_of(&containerd.documents, version);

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

/// What is in force, and a source for every key that any file has.
fn settings_of(documents: &[Document], version: Option<Version>) -> Settings {
    let merged = MergedFiles::of_documents(documents, version);
    let origin_of = |it: &Assignment<'_>| documents[it.file].origin(&it.written);

    let mut settings = Settings::default();
    for assignment in &merged.assignments {
        let origin = origin_of(assignment);
        let key = merged.layout.spell(&assignment.written);

        let (key, overridden_by) = match assignment.fate {
            Fate::InForce => {
                put_in_force(&mut settings, key, assignment.value, origin);
                continue;
            }
            Fate::Empty => continue,
            Fate::TableReplaced { by } | Fate::Hidden { by } => {
                (key, origin_of(&merged.assignments[by]))
            }
            Fate::NotRead(_) => {
                let layout_at = documents[assignment.file].origin_of(&["version"]);
                (assignment.written.clone(), layout_at)
            }
        };
        settings.sources.push(SettingSource {
            key,
            value: assignment.value.clone(),
            origin,
            overridden_by: Some(overridden_by),
        });
    }

    // The version says which layout the settings are spelt in.
    if Layout::of(&settings.value) != merged.layout {
        let key = Key::of(&["version"]);
        let in_layout = documents
            .iter()
            .rfind(|it| Layout::of(&it.value) >= merged.layout);
        if let Some(document) = in_layout {
            let origin = document.origin(&key);
            settings.set(key, merged.layout.0.into(), origin);
        }
    }
    settings
}

fn put_in_force(settings: &mut Settings, key: Key, value: &Value, origin: Origin) {
    let adds_up = matches!(key.first(), "disabled_plugins" | "required_plugins");

    match (key.find(&settings.value), value) {
        // A table that is a leaf is empty, and adds nothing to one that is there.
        (Some(Value::Object(_)), Value::Object(_)) => {}
        (Some(Value::Array(earlier)), Value::Array(added)) if adds_up && !earlier.is_empty() => {
            let all = earlier.iter().chain(added).cloned().collect();
            let first_at = settings.origin(&key).cloned().unwrap_or(origin);
            settings.set(key, all, first_at);
        }
        _ => settings.set(key, value.clone(), origin),
    }
}
