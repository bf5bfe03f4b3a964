//! Chooses the runtime, and what the profile wants of dockerd.

use std::path::PathBuf;

use serde_json::Value;

use super::desired::{DesiredProgram, has_value};
use super::spec::{Profile, ProgramSpec, RuntimeName};
use crate::Reason;
use crate::node::effective::containerd;
use crate::node::effective::{CRIO_SOCKET, NodeConfig, docker, socket_path};
use crate::node::key::texts_in;
use crate::node::{Component, Finding, Key};

/// Which runtime the kubelet is to use.
pub(super) struct RuntimeChoice {
    /// What serves the kubelet; `None` for a runtime that plimsoll does not manage.
    pub cri: Option<Component>,
    /// dockerd may be kept running beside the containerd that the kubelet talks to.
    pub manages_docker: bool,
    /// Whether the kubelet has to be pointed at it.
    pub sets_endpoint: bool,
}

impl RuntimeChoice {
    /// Strongest first: an endpoint in the profile, `runtime.name`, the endpoint that the kubelet
    /// has, and what is installed.
    pub fn new(node: &NodeConfig, profile: &Profile, adopted: bool) -> Self {
        let spec = &profile.runtime;
        let has_docker = node.has(Component::Docker);
        let has_endpoint = adopted || node.cri_socket().is_some();

        // Without cri-dockerd, the kubelet uses the containerd that comes with docker.
        let for_docker = if node.program(Component::CriDockerd).is_installed() {
            Component::CriDockerd
        } else {
            Component::Containerd
        };

        let given = profile.kubelet.config.get("containerRuntimeEndpoint");
        let given = given.and_then(Value::as_str);
        let cri = match (given, spec.name) {
            (Some(endpoint), _) => node.server_of(&socket_path(endpoint)),
            (None, Some(RuntimeName::Containerd)) => Some(Component::Containerd),
            (None, Some(RuntimeName::Docker)) => Some(for_docker),
            (None, None) if has_endpoint => node.cri(),
            (None, None) if node.has_only_crio() => None,
            (None, None) if has_docker => Some(for_docker),
            (None, None) => Some(Component::Containerd),
        };

        let chose_docker = match spec.name {
            Some(name) => name == RuntimeName::Docker,
            None => has_docker && !adopted && cri.is_some(),
        };
        let manages_docker = chose_docker
            || spec.docker != ProgramSpec::default()
            || matches!(cri, Some(Component::Docker | Component::CriDockerd));

        let points_there = given.is_some() || (has_endpoint && node.cri() == cri);
        Self {
            cri,
            manages_docker,
            sets_endpoint: !points_there,
        }
    }
}

/// What the profile asks of a runtime that plimsoll does not manage, and so cannot have.
pub(super) fn unmanaged_runtime(
    node: &NodeConfig,
    profile: &Profile,
    choice: &RuntimeChoice,
) -> Option<Finding> {
    if choice.cri.is_some() {
        return None;
    }

    let runtime = if node.has_crio {
        "CRI-O"
    } else {
        "the kubelet's runtime"
    };
    let (problem, refuses) = if !profile.registries.is_empty() {
        ("[registries] would have no effect", true)
    } else if !profile.proxy.is_empty() {
        ("[proxy] reaches only the kubelet", false)
    } else if profile.runtime.sandbox_image.is_some() {
        ("`sandbox_image` has no effect", false)
    } else if choice.sets_endpoint {
        (
            "the kubelet is pointed at it, and containerd is not set up",
            false,
        )
    } else {
        return None;
    };

    let at = node
        .program(Component::Kubelet)
        .place_of(&["containerRuntimeEndpoint"]);
    let message = format!("plimsoll does not configure {runtime}, so {problem}");
    let fix = "configure it in its own files, or set `name = \"containerd\"` in [runtime]";
    Some(Finding::error(Reason::NotForThisRuntime, &at, message, fix).error_if(refuses))
}

/// Where the kubelet's runtime will listen once the profile is applied. The only one that a kubelet
/// is pointed at without being managed is CRI-O.
pub(super) fn cri_socket(cri: Option<Component>, containerd: &DesiredProgram<'_>) -> PathBuf {
    match cri {
        None => return CRIO_SOCKET.into(),
        Some(Component::Containerd) => {}
        Some(_) => return "/run/cri-dockerd.sock".into(),
    }

    let by_flag = containerd.final_flag("address");
    let by_key = containerd.desired_value(&Key::of(&["grpc", "address"]));
    match by_flag.or(by_key.and_then(Value::as_str)) {
        Some(address) => socket_path(address),
        None => containerd::socket(containerd.baseline),
    }
}

/// The first of: what was given for the kubelet, what was given for its runtime, what the kubelet
/// has, what dockerd's flags fix; and otherwise systemd, which is what manages cgroups here.
pub(super) fn cgroup_driver(kubelet: &DesiredProgram<'_>, runtime: &DesiredProgram<'_>) -> String {
    let key = Key::of(&["cgroupDriver"]);
    kubelet
        .desired_flag("cgroup-driver")
        .or(kubelet.desired_value(&key).and_then(Value::as_str))
        .or(driver_given_for(runtime))
        .or(kubelet.final_value(&key).and_then(Value::as_str))
        .or(driver_fixed_by_flag(runtime))
        .unwrap_or("systemd")
        .to_owned()
}

fn driver_given_for<'a>(runtime: &'a DesiredProgram<'_>) -> Option<&'a str> {
    if runtime.component() == Component::Docker {
        let options = runtime.desired_value(&Key::of(&["exec-opts"]))?;
        return texts_in(options).find_map(|option| option.strip_prefix(docker::DRIVER_OPTION));
    }

    let mut keys = runtime.keys.iter();
    let (_, on) = keys.find(|(key, _)| key.last() == "SystemdCgroup")?;
    Some(containerd::cgroup_driver_name(on.as_bool()?))
}

/// With `--exec-opt`, dockerd's file may not hold `exec-opts`, so its driver cannot be changed
/// there.
fn driver_fixed_by_flag<'a>(runtime: &DesiredProgram<'a>) -> Option<&'a str> {
    if runtime.component() != Component::Docker || runtime.final_flag("exec-opt").is_none() {
        return None;
    }
    docker::cgroup_driver(runtime.baseline)
}

/// `driver` is `None` where dockerd is to get only what was given. On a node that is taken
/// `as_found`, a flag that it has already counts as no change.
pub(super) fn configure_docker(
    desired: &mut DesiredProgram<'_>,
    driver: Option<&str>,
    as_found: bool,
) {
    let baseline = desired.baseline;

    if let Some(driver) = driver
        && desired.final_flag("exec-opt").is_none()
        && docker::cgroup_driver(baseline) != Some(driver)
    {
        let ours = format!("{}{driver}", docker::DRIVER_OPTION);
        let mut options = baseline.settings.list(&["exec-opts"]);
        options.retain(|option| !option.starts_with(docker::DRIVER_OPTION));
        options.push(&ours);
        desired.set(Key::of(&["exec-opts"]), options);
    }

    // With live-restore, containers outlive a restart of dockerd.
    let key_needs_restart = (desired.keys.iter())
        .any(|(key, value)| !has_value(baseline, key, value) && !docker::is_reloadable(key));
    let flags_change =
        (desired.flags.iter()).any(|(name, value)| !as_found || !baseline.passes(name, value));
    let unit_changes = flags_change || !desired.expected_variables.is_empty();
    if driver.is_some() || unit_changes || key_needs_restart {
        desired.set_default(Key::of(&["live-restore"]), true);
    }
}
