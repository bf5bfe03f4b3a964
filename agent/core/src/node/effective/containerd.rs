//! containerd's file and its imports. The same CRI setting has a different path in each layout, and
//! before 2.0 an import replaces a plugin's whole table.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Flag, Origin, Program, socket_path};
use crate::machine::Files;
use crate::node::document::Document;
use crate::node::{Component, Key, Version};
use crate::{Failure, Reason, glob};

pub(in crate::node) const CRI_PLUGIN: &str = "io.containerd.grpc.v1.cri";
pub(in crate::node) const RUNTIME_PLUGIN: &str = "io.containerd.cri.v1.runtime";
pub(in crate::node) const IMAGES_PLUGIN: &str = "io.containerd.cri.v1.images";
const IMAGE_SETTINGS: [&str; 6] = [
    "registry",
    "image_decryption",
    "image_pull_progress_timeout",
    "image_pull_with_sync_fs",
    "max_concurrent_downloads",
    "stats_collect_period",
];
const MAX_IMPORTS: usize = 1000;

/// The `version` key of a file; 1 if it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::node) struct Layout(pub u64);

impl Layout {
    pub fn of(config: &Value) -> Self {
        Self(config["version"].as_u64().unwrap_or(1).max(1))
    }

    /// Where this layout keeps a setting that layout 2 has at `path` under the CRI plugin.
    pub fn cri_key(self, path: &[&str]) -> Key {
        let under = |plugin| Key::of(&["plugins", plugin]);
        match (self.0, path) {
            (1, _) => under("cri").join(path),
            (2, _) => under(CRI_PLUGIN).join(path),
            (_, ["sandbox_image"]) => under(IMAGES_PLUGIN).join(&["pinned_images", "sandbox"]),
            (
                _,
                [
                    "containerd",
                    name @ ("snapshotter"
                    | "discard_unpacked_layers"
                    | "disable_snapshot_annotations"),
                ],
            ) => under(IMAGES_PLUGIN).join(&[name]),
            (_, [name, ..]) if IMAGE_SETTINGS.contains(name) => under(IMAGES_PLUGIN).join(path),
            (_, [name, ..]) if is_server_setting(name) => under(CRI_PLUGIN).join(path),
            _ => under(RUNTIME_PLUGIN).join(path),
        }
    }

    /// A key that a user wrote for layout 2, as this layout has it, so that one profile fits 1.x and 2.x.
    pub fn adapt(self, key: &Key) -> Key {
        self.rehome(key, Self(2))
    }

    /// A CRI key from a file of another layout, as this layout has it.
    fn rehome(self, key: &Key, from: Self) -> Key {
        let parts: Vec<&str> = key.0.iter().map(String::as_str).collect();
        match parts.as_slice() {
            ["plugins", RUNTIME_PLUGIN, rest @ ..] => self.cri_key(rest),
            ["plugins", CRI_PLUGIN, rest @ ..] if from.0 < 3 => self.cri_key(rest),
            ["plugins", "cri", rest @ ..] if from.0 < 2 => self.cri_key(rest),
            _ => key.clone(),
        }
    }
}

/// These stayed under the old plugin's name when 2.0 split it.
pub(in crate::node) fn is_server_setting(name: &str) -> bool {
    name.contains("stream") || name == "disable_tcp_service"
}

pub(in crate::node) fn layout(program: &Program) -> Layout {
    Layout::of(&program.settings.value)
}

/// The table of the runtime that pods get unless they name another.
pub(in crate::node) fn default_runtime(config: &Value) -> Key {
    let layout = Layout::of(config);
    let name = layout
        .cri_key(&["containerd", "default_runtime_name"])
        .find(config)
        .and_then(Value::as_str);
    layout.cri_key(&["containerd", "runtimes", name.unwrap_or("runc")])
}

pub(in crate::node) fn systemd_cgroup_key(config: &Value) -> Key {
    // containerd's TOML libraries take all of these.
    let spellings = ["SystemdCgroup", "systemdCgroup", "systemdcgroup"];
    let [usual, others @ ..] =
        spellings.map(|name| default_runtime(config).join(&["options", name]));
    others
        .into_iter()
        .find(|key| usual.find(config).is_none() && key.find(config).is_some())
        .unwrap_or(usual)
}

/// Only runc's shim has the option `SystemdCgroup`. Others, such as Kata's and gVisor's, manage cgroups their own way.
pub(in crate::node) fn runs_runc(config: &Value) -> bool {
    let runtime = default_runtime(config);
    match runtime
        .join(&["runtime_type"])
        .find(config)
        .and_then(Value::as_str)
    {
        Some(shim) if !shim.is_empty() => {
            shim.contains("runc") || shim == "io.containerd.runtime.v1.linux"
        }
        _ => runtime.last() == "runc" || runtime.find(config).is_some(),
    }
}

pub(in crate::node) fn names_cri(plugin: &str) -> bool {
    ["cri", CRI_PLUGIN, RUNTIME_PLUGIN, IMAGES_PLUGIN].contains(&plugin)
}

pub(in crate::node) fn socket(program: &Program) -> PathBuf {
    let listed = program
        .settings
        .text(&["plugins", "io.containerd.server.v1.grpc", "address"]);
    let named = program
        .flag_value("address")
        .or(listed)
        .or(program.settings.text(&["grpc", "address"]));
    socket_path(named.unwrap_or("/run/containerd/containerd.sock"))
}

pub(super) fn read(files: &dyn Files, version: Option<Version>) -> Result<Program, Failure> {
    let mut program = Program::read(files, Component::Containerd)?;
    let main = Path::new("/").join(
        program
            .flag_value("config")
            .unwrap_or("/etc/containerd/config.toml"),
    );
    program.config_path = Some(main.clone());
    let mut seen = Vec::new();
    let mut waiting = VecDeque::from([(main, program.flag("config").map(Flag::origin))]);
    while let Some((path, named_by)) = waiting.pop_front() {
        let resolved = files.resolve(&path)?;
        if seen.contains(&resolved) {
            continue;
        }
        if seen.len() == MAX_IMPORTS {
            return Err(Failure::cannot(
                Reason::TooManyImports,
                "import",
                path.display(),
                format!("the limit is {MAX_IMPORTS} files"),
            ));
        }
        seen.push(resolved);
        if let Some(document) = program.load(files, &path, named_by)? {
            waiting.extend(imports(files, &document)?);
            merge(&mut program, &document, version);
        }
    }
    if let Some(flag) = program.flag("root").cloned() {
        program
            .settings
            .set(Key::of(&["root"]), flag.value.clone().into(), flag.origin());
    }
    Ok(program)
}

fn merge(program: &mut Program, document: &Document, version: Option<Version>) {
    let disabled = Key::of(&["disabled_plugins"]);
    let before: Vec<String> = program
        .settings
        .list(&["disabled_plugins"])
        .into_iter()
        .map(str::to_owned)
        .collect();
    let (disabled_at, main_layout) = (program.place(&disabled), layout(program));
    let version_at = program.place(&Key::of(&["version"]));
    if version.is_some_and(|version| version.0 < 2) {
        for plugin in document.value["plugins"]
            .as_object()
            .into_iter()
            .flat_map(|plugins| plugins.keys())
        {
            let table = Key::of(&["plugins", plugin]);
            program.settings.clear(&table, &document.origin(&table));
        }
        program.settings.merge(document, Key::clone);
        // 1.x takes any later number for 2.
        if layout(program).0 > 2 {
            program.settings.set(
                Key::of(&["version"]),
                2.into(),
                document.origin(&Key::of(&["version"])),
            );
        }
    } else {
        // From 2.0 a plugin's name alone says which layout its table has.
        let into = main_layout.max(Layout::of(&document.value));
        let is_new = version.is_some() || into.0 > 2;
        program.settings.merge(document, |key| {
            if is_new {
                into.rehome(key, Layout::of(&document.value))
            } else {
                key.clone()
            }
        });
        if layout(program) < main_layout {
            program
                .settings
                .set(Key::of(&["version"]), main_layout.0.into(), version_at);
        }
    }
    // This list adds up across files.
    if !before.is_empty() && document.value.get("disabled_plugins").is_some() {
        let added = program.settings.list(&["disabled_plugins"]);
        let all = before.iter().map(String::as_str).chain(added).collect();
        program.settings.set(disabled, all, disabled_at);
    }
}

/// A pattern that matches nothing is fine; a plain name must exist.
fn imports(
    files: &dyn Files,
    document: &Document,
) -> Result<Vec<(PathBuf, Option<Origin>)>, Failure> {
    let mut found = Vec::new();
    let beside = document.path.parent().unwrap_or(Path::new("/"));
    for named in document.value["imports"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
    {
        let paths = glob::paths(files, &beside.join(named))?;
        let named_by = (!named.contains('*')).then(|| document.origin(&Key::of(&["imports"])));
        found.extend(paths.into_iter().map(|path| (path, named_by.clone())));
    }
    Ok(found)
}
