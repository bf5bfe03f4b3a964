//! dockerd's flags and `daemon.json`. Neither wins: dockerd refuses to start with an option in
//! both.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::endpoint::socket_path;
use super::flags::Flag;
use super::go;
use super::program::Program;
use crate::Failure;
use crate::machine::Files;
use crate::node::{Component, Key};

/// The start of the item of `exec-opts` that names the cgroup driver.
pub(in crate::node) const DRIVER_OPTION: &str = "native.cgroupdriver=";
/// Where dockerd keeps its images and containers unless it is told otherwise.
pub(in crate::node) const DEFAULT_DATA_ROOT: &str = "/var/lib/docker";

/// Flags that may repeat, and the key that each has in the file. They are the `NewNamed…` options
/// of
/// <https://github.com/moby/moby/blob/v27.3.1/cmd/dockerd/config.go> and the files beside it.
pub(in crate::node) const REPEATABLE_FLAGS: [(&str, &str); 17] = [
    ("add-runtime", "runtimes"),
    ("authorization-plugin", "authorization-plugins"),
    ("cdi-spec-dir", "cdi-spec-dirs"),
    ("default-address-pool", "default-address-pools"),
    ("default-network-opt", "default-network-opts"),
    ("default-ulimit", "default-ulimits"),
    ("dns-opt", "dns-opts"),
    ("exec-opt", "exec-opts"),
    ("extension-dir", "extension-dirs"),
    ("feature", "features"),
    ("host", "hosts"),
    ("insecure-registry", "insecure-registries"),
    ("label", "labels"),
    ("log-opt", "log-opts"),
    ("node-generic-resource", "node-generic-resources"),
    ("registry-mirror", "registry-mirrors"),
    ("storage-opt", "storage-opts"),
];

/// See `Reload` in <https://github.com/moby/moby/blob/v27.3.1/daemon/reload.go>.
const RELOADABLE_KEYS: &str = "debug labels live-restore max-concurrent-downloads \
    max-concurrent-uploads max-download-attempts default-runtime runtimes authorization-plugins \
    insecure-registries registry-mirrors shutdown-timeout";

/// Whether SIGHUP applies a new value of this key. It never takes one back to its default.
pub(in crate::node) fn is_reloadable(key: &Key) -> bool {
    let mut reloadable = RELOADABLE_KEYS.split_whitespace();
    reloadable.any(|name| name == key.first())
}

/// The key in the file that means the same as this flag.
pub(in crate::node) fn key_of(flag: &Flag) -> &str {
    let repeatable = REPEATABLE_FLAGS.iter().find(|(name, _)| *name == flag.name);
    repeatable.map_or(&flag.name, |(_, key)| key)
}

/// `None` if it is left to dockerd: see `cgroupDriver` in
/// <https://github.com/moby/moby/blob/v27.3.1/daemon/daemon_unix.go>.
pub(in crate::node) fn cgroup_driver(docker: &Program) -> Option<&str> {
    let mut last_first = docker.settings.list(&["exec-opts"]).into_iter().rev();
    last_first.find_map(|option| option.trim().strip_prefix(DRIVER_OPTION))
}

/// `None` if dockerd listens on no Unix socket.
pub(in crate::node) fn socket(docker: &Program) -> Option<PathBuf> {
    let hosts = docker.settings.list(&["hosts"]);
    if let Some(named) = hosts.iter().find(|host| host.starts_with("unix:///")) {
        return Some(socket_path(named));
    }

    // With `fd://` it is handed the socket of docker.socket, which is at the usual path.
    let has_usual = hosts.is_empty()
        || hosts.contains(&"unix://")
        || hosts.iter().any(|host| host.starts_with("fd://"));
    has_usual.then(|| "/run/docker.sock".into())
}

/// `data-root`, or its old name `graph`.
pub(in crate::node) fn data_root(docker: &Program) -> PathBuf {
    let settings = &docker.settings;
    let named = settings.text(&["data-root"]).or(settings.text(&["graph"]));
    named.unwrap_or(DEFAULT_DATA_ROOT).into()
}

/// The feature that moves images between dockerd's own store and containerd's.
pub(in crate::node) const IMAGE_STORE_FEATURE: &[&str] = &["features", "containerd-snapshotter"];

/// Whether restarting containerd restarts dockerd too, as it does under Docker's own packages.
pub(in crate::node) fn restarts_with_containerd(docker: &Program) -> bool {
    let Some(unit) = &docker.unit else {
        return false;
    };
    ["Requires", "BindsTo", "PartOf"]
        .iter()
        .flat_map(|key| unit.values("Unit", key))
        .any(|units| units.value.contains("containerd"))
}

/// dockerd with its file and flags merged. An option in both is for `check` to find.
pub(super) fn read(files: &dyn Files) -> Result<Program, Failure> {
    let mut docker = Program::read(files, Component::Docker)?;

    let named = docker.flag_value("config-file");
    let path = Path::new("/").join(named.unwrap_or("/etc/docker/daemon.json"));
    let named_by = docker.flag("config-file").map(Flag::origin);
    if let Some(document) = docker.load(files, &path, named_by)? {
        docker.settings.merge(&document);
    }
    docker.config_path = Some(path);

    for flag in &docker.flags {
        let key = Key::of(&[key_of(flag)]);
        let value = value_of_flag(flag, &docker.flags);
        docker.settings.set(key, value, flag.origin());
    }
    Ok(docker)
}

/// As the file would hold it. A flag that may repeat gives the list of all its values.
fn value_of_flag(flag: &Flag, all: &[Flag]) -> Value {
    if flag.name == "feature" {
        let repeats = all.iter().filter(|other| other.name == flag.name);
        return repeats.filter_map(feature_of).collect();
    }
    if key_of(flag) != flag.name || flag.name.starts_with("dns") {
        let repeats = all.iter().filter(|other| other.name == flag.name);
        return repeats.filter_map(|other| other.value.clone()).collect();
    }

    let Some(text) = &flag.value else {
        return true.into();
    };
    match text.parse::<i64>() {
        Ok(number) => number.into(),
        Err(_) => go::bool_or_text(text),
    }
}

/// From `--feature=NAME=false`; a name alone is switched on.
fn feature_of(flag: &Flag) -> Option<(&str, Value)> {
    let text = flag.value.as_deref()?;
    let (name, switch) = text.split_once('=').unwrap_or((text, "true"));
    Some((name, go::bool_or_text(switch)))
}
