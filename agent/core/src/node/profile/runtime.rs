//! Chooses the runtime, and what the profile wants of containerd and dockerd.

use std::path::PathBuf;

use serde_json::Value;

use super::spec::{ProgramSpec, RuntimeName, RuntimeSpec};
use super::wishes::Wishes;
use crate::node::effective::containerd::{self, Layout};
use crate::node::effective::{Node, docker, socket_path};
use crate::node::key::leaves;
use crate::node::{Component, Key};

pub(super) struct Choice {
    /// What serves the kubelet; `None` for a runtime that plimsoll does not manage.
    pub cri: Option<Component>,
    pub manages_docker: bool,
    /// Whether the kubelet has to be pointed at it.
    pub sets_endpoint: bool,
}

/// An endpoint that the kubelet already has wins over detection, and `name` wins over both.
pub(super) fn choose(
    node: &Node,
    spec: &RuntimeSpec,
    given_endpoint: Option<&str>,
    adopted: bool,
) -> Choice {
    let has_docker = node.program(Component::Docker).is_present();
    let with_docker = if node.program(Component::CriDockerd).is_installed() {
        Component::CriDockerd
    } else {
        Component::Containerd
    };
    let in_use = match given_endpoint {
        Some(endpoint) => Some(node.server_of(&socket_path(endpoint))),
        None => (adopted || node.cri_socket().is_some()).then(|| node.cri()),
    };
    let cri = match (spec.name.filter(|_| given_endpoint.is_none()), in_use) {
        (Some(RuntimeName::Containerd), _) => Some(Component::Containerd),
        (Some(RuntimeName::Docker), _) => Some(with_docker),
        (None, Some(in_use)) => in_use,
        (None, None) => Some(if has_docker {
            with_docker
        } else {
            Component::Containerd
        }),
    };
    let manages_docker = spec.docker != ProgramSpec::default()
        || matches!(cri, Some(Component::Docker | Component::CriDockerd))
        || spec
            .name
            .map_or(has_docker && !adopted && cri.is_some(), |name| {
                name == RuntimeName::Docker
            });
    Choice {
        cri,
        manages_docker,
        sets_endpoint: in_use != Some(cri),
    }
}

pub(super) fn cri_socket(cri: Component, containerd: &Wishes<'_>) -> PathBuf {
    let given = containerd.flag_outcome("address").or(containerd
        .wished(&Key::of(&["grpc", "address"]))
        .and_then(Value::as_str));
    match cri {
        Component::Containerd => {
            given.map_or_else(|| containerd::socket(containerd.base), socket_path)
        }
        _ => "/run/cri-dockerd.sock".into(),
    }
}

/// The first of: what was given for the kubelet, what was given for its runtime, what the kubelet
/// has, what dockerd's flags fix; and otherwise systemd, which is what manages cgroups here.
pub(super) fn cgroup_driver(kubelet: &Wishes<'_>, runtime: &Wishes<'_>) -> String {
    let key = Key::of(&["cgroupDriver"]);
    let (given, fixed) = if runtime.base.component == Component::Docker {
        let options = runtime
            .wished(&Key::of(&["exec-opts"]))
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let given = options
            .filter_map(Value::as_str)
            .find_map(|option| option.strip_prefix(docker::DRIVER_OPTION));
        (
            given,
            runtime
                .flag_outcome("exec-opt")
                .and_then(|_| docker::cgroup_driver(runtime.base)),
        )
    } else {
        let given = runtime
            .keys
            .iter()
            .find(|(key, _)| key.last() == "SystemdCgroup")
            .and_then(|(_, on)| on.as_bool());
        (
            given.map(|on| if on { "systemd" } else { "cgroupfs" }),
            None,
        )
    };
    let for_kubelet = kubelet
        .flags
        .iter()
        .find(|(name, _)| name == "cgroup-driver")
        .map(|(_, value)| value.as_str());
    let for_kubelet = for_kubelet.or(kubelet.wished(&key).and_then(Value::as_str));
    for_kubelet
        .or(given)
        .or(kubelet.outcome(&key).and_then(Value::as_str))
        .or(fixed)
        .unwrap_or("systemd")
        .to_owned()
}

/// `driver` is `None` where containerd is to get only what was given.
pub(super) fn wish_containerd(wishes: &mut Wishes<'_>, spec: &RuntimeSpec, driver: Option<&str>) {
    let disabled = wishes.base.settings.list(&["disabled_plugins"]);
    let left: Vec<&str> = disabled
        .iter()
        .copied()
        .filter(|plugin| driver.is_none() || !containerd::names_cri(plugin))
        .collect();
    if left != disabled {
        wishes.need(Key::of(&["disabled_plugins"]), left.clone());
    }
    if driver.is_none() && spec.sandbox_image.is_none() && wishes.keys.is_empty() {
        return;
    }
    // Every containerd since 1.3 reads layout 2. A file that names plugins the old way stays as it is.
    let tables = wishes
        .base
        .settings
        .get(&["plugins"])
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(|plugins| plugins.keys());
    if tables
        .map(String::as_str)
        .chain(left)
        .all(|plugin| plugin.contains('.'))
    {
        wishes.default(Key::of(&["version"]), 2);
    }
    let layout = Layout::of(&wishes.merged());
    wishes
        .keys
        .iter_mut()
        .for_each(|(key, _)| *key = layout.adapt(key));
    if let Some(image) = &spec.sandbox_image {
        wishes.need(layout.cri_key(&["sandbox_image"]), image.as_str());
    }
    let merged = wishes.merged();
    if let Some(driver) = driver.filter(|_| containerd::runs_runc(&merged)) {
        wishes.need(containerd::systemd_cgroup_key(&merged), driver == "systemd");
    }
    let runtime = containerd::default_runtime(&merged);
    if leaves(&wishes.merged())
        .iter()
        .any(|(key, _)| key.is_under(&runtime))
        && runtime.last() == "runc"
    {
        wishes.default(runtime.join(&["runtime_type"]), "io.containerd.runc.v2");
    }
}

pub(super) fn wish_docker(wishes: &mut Wishes<'_>, driver: Option<&str>) {
    let options = wishes.base.settings.list(&["exec-opts"]);
    if let Some(driver) = driver.filter(|_| wishes.flag_outcome("exec-opt").is_none()) {
        let others = options
            .iter()
            .filter(|option| !option.starts_with(docker::DRIVER_OPTION))
            .map(|option| (*option).to_owned());
        let wanted: Vec<String> = others
            .chain([format!("{}{driver}", docker::DRIVER_OPTION)])
            .collect();
        if docker::cgroup_driver(wishes.base) != Some(driver) {
            wishes.need(Key::of(&["exec-opts"]), wanted);
        }
    }
    // With it, containers outlive a restart of dockerd.
    if driver.is_some()
        || !wishes.flags.is_empty()
        || wishes
            .keys
            .iter()
            .any(|(key, value)| !wishes.base.has(key, value) && !docker::is_reloadable(key))
    {
        wishes.default(Key::of(&["live-restore"]), true);
    }
}
