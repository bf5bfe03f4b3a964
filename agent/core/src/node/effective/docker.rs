//! dockerd's flags and `daemon.json`. Neither wins: dockerd refuses to start with an option in both.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Flag, Program, kubelet, socket_path};
use crate::Failure;
use crate::machine::Files;
use crate::node::{Component, Key};

pub(in crate::node) const DRIVER_OPTION: &str = "native.cgroupdriver=";

/// Flags that may repeat, and the key that each has in the file.
pub(in crate::node) const PLURALS: [(&str, &str); 15] = [
    ("add-runtime", "runtimes"),
    ("authorization-plugin", "authorization-plugins"),
    ("cdi-spec-dir", "cdi-spec-dirs"),
    ("default-address-pool", "default-address-pools"),
    ("default-network-opt", "default-network-opts"),
    ("default-ulimit", "default-ulimits"),
    ("dns-opt", "dns-opts"),
    ("exec-opt", "exec-opts"),
    ("host", "hosts"),
    ("insecure-registry", "insecure-registries"),
    ("label", "labels"),
    ("log-opt", "log-opts"),
    ("node-generic-resource", "node-generic-resources"),
    ("registry-mirror", "registry-mirrors"),
    ("storage-opt", "storage-opts"),
];

/// Whether SIGHUP applies a new value of this key. It never takes one back to its default.
pub(in crate::node) fn is_reloadable(key: &Key) -> bool {
    const RELOADED: &str = "debug labels live-restore max-concurrent-downloads max-concurrent-uploads \
        max-download-attempts default-runtime runtimes authorization-plugins insecure-registries registry-mirrors \
        shutdown-timeout";
    RELOADED.split_whitespace().any(|name| name == key.first())
}

pub(in crate::node) fn key_of(flag: &Flag) -> &str {
    PLURALS
        .iter()
        .find(|(name, _)| *name == flag.name)
        .map_or(&flag.name, |(_, key)| key)
}

/// `None` if it is left to dockerd.
pub(in crate::node) fn cgroup_driver(program: &Program) -> Option<&str> {
    program
        .settings
        .list(&["exec-opts"])
        .into_iter()
        .rev()
        .find_map(|option| option.trim().strip_prefix(DRIVER_OPTION))
}

/// `None` if dockerd listens on no Unix socket.
pub(in crate::node) fn socket(program: &Program) -> Option<PathBuf> {
    let hosts = program.settings.list(&["hosts"]);
    let named = hosts
        .iter()
        .find(|host| host.starts_with("unix:///"))
        .map(|host| socket_path(host));
    let usual = hosts.is_empty()
        || hosts
            .iter()
            .any(|host| host.starts_with("fd://") || *host == "unix://");
    named.or_else(|| usual.then(|| "/run/docker.sock".into()))
}

pub(in crate::node) fn data_root(program: &Program) -> PathBuf {
    program
        .settings
        .text(&["data-root"])
        .or(program.settings.text(&["graph"]))
        .unwrap_or("/var/lib/docker")
        .into()
}

pub(super) fn read(files: &dyn Files) -> Result<Program, Failure> {
    let mut program = Program::read(files, Component::Docker)?;
    let path = Path::new("/").join(
        program
            .flag_value("config-file")
            .unwrap_or("/etc/docker/daemon.json"),
    );
    if let Some(document) =
        program.load(files, &path, program.flag("config-file").map(Flag::origin))?
    {
        program.settings.merge(&document, Key::clone);
    }
    program.config_path = Some(path);
    for flag in &program.flags {
        let same = program.flags.iter().filter(|other| other.name == flag.name);
        let value = match flag.value.as_deref() {
            _ if key_of(flag) != flag.name || flag.name.starts_with("dns") => {
                same.filter_map(|other| other.value.clone()).collect()
            }
            Some(text) => text
                .parse::<i64>()
                .map_or_else(|_| kubelet::parse_switch(text), Value::from),
            None => true.into(),
        };
        program
            .settings
            .set(Key::of(&[key_of(flag)]), value, flag.origin());
    }
    Ok(program)
}
