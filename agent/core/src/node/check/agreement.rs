//! Whether the kubelet can use the runtime that it points at, and can authenticate its callers.

use std::path::Path;

use serde_json::Value;

use super::facts::HostFacts;
use super::{cgroup_driver, skew};
use crate::machine::Files;
use crate::node::effective::{CRIO_SOCKET, NodeConfig, Program, containerd, kubelet};
use crate::node::{Component, Finding, Key};
use crate::{Failure, Reason};

/// A runtime whose files do not parse is left out: it has findings of its own.
pub(super) fn findings(
    files: &dyn Files,
    node: &NodeConfig,
    facts: HostFacts<'_>,
) -> Result<Vec<Finding>, Failure> {
    let mut findings = Vec::new();
    findings.extend(socket_not_served(files, node, facts)?);

    if let Some(runtime) = runtime_in_use(node)
        && runtime.is_present()
        && runtime.unreadable.is_empty()
    {
        findings.extend(cri_disabled(runtime));
        findings.extend(cgroup_driver::mismatch(node, runtime, facts));
        findings.extend(skew::finding(node, runtime));
        findings.extend(docker_mirror_unused(files, node, runtime));
    }

    let kubelet = node.program(Component::Kubelet);
    findings.extend(webhook_without_server(kubelet, facts));
    Ok(findings)
}

/// The program that runs the pods. cri-dockerd only passes them on.
fn runtime_in_use(node: &NodeConfig) -> Option<&Program> {
    Some(match node.cri()? {
        Component::CriDockerd => node.program(Component::Docker),
        runtime => node.program(runtime),
    })
}

fn socket_not_served(
    files: &dyn Files,
    node: &NodeConfig,
    facts: HostFacts<'_>,
) -> Result<Option<Finding>, Failure> {
    let socket = node.cri_socket();
    let socket = socket.unwrap_or_else(|| containerd::DEFAULT_SOCKET.into());
    let Some((problem, certain)) = why_not_served(files, node, &socket, facts.live)? else {
        return Ok(None);
    };

    let kubelet = node.program(Component::Kubelet);
    let at = kubelet.place_of(&["containerRuntimeEndpoint"]);
    let socket = socket.display();
    let message = format!("the kubelet's runtime endpoint is {socket}, but {problem}");
    let fix = if node.has_only_crio() {
        format!("this node has only CRI-O: point containerRuntimeEndpoint at unix://{CRIO_SOCKET}")
    } else {
        "point containerRuntimeEndpoint at the runtime's socket, or install that runtime".into()
    };
    let finding = Finding::error(Reason::SocketNotServed, &at, message, fix);
    Ok(Some(finding.error_if(certain)))
}

/// The problem, and whether it is certain. Unless the machine is `live`, a runtime may yet be
/// installed.
fn why_not_served(
    files: &dyn Files,
    node: &NodeConfig,
    socket: &Path,
    live: bool,
) -> Result<Option<(String, bool)>, Failure> {
    let cri = node.cri();
    let has_containerd = node.has(Component::Containerd);
    let has_docker = node.has(Component::Docker);

    // This goes before the socket file, which containerd may be about to stop serving.
    if cri == Some(Component::Containerd) && has_containerd {
        let containerd = node.program(Component::Containerd);
        let served = containerd::socket(containerd);
        let problem = format!("containerd listens on {}", served.display());
        let is_served = served == socket || is_link_to(files, containerd, socket, &served);
        return Ok((!is_served).then_some((problem, true)));
    }

    let has_cri_dockerd = cri == Some(Component::CriDockerd) && node.has(Component::CriDockerd);
    if has_cri_dockerd || files.exists(socket)? {
        return Ok(None);
    }

    let (problem, certain) = match cri {
        Some(Component::Docker) if node.cri_socket().is_none() || node.has_dockershim() => {
            return Ok(None);
        }
        Some(Component::Docker) => {
            let certain = node.versions.kubelet.is_some();
            ("Kubernetes 1.24 removed dockershim", certain)
        }
        Some(Component::CriDockerd) => {
            let has_docker_unit = node.program(Component::Docker).unit.is_some();
            let certain = live || has_docker_unit || (has_containerd && !has_docker);
            ("cri-dockerd is not installed", certain)
        }
        Some(_) => ("containerd is not installed", live),
        None if node.has_crio && socket.to_string_lossy().contains("crio") => return Ok(None),
        None if is_link_to_containerd(files, node, socket) => return Ok(None),
        None => {
            let certain = live || has_containerd || has_docker;
            ("no runtime here is set to listen there", certain)
        }
    };
    Ok(Some((problem.into(), certain)))
}

fn is_link_to_containerd(files: &dyn Files, node: &NodeConfig, socket: &Path) -> bool {
    let containerd = node.program(Component::Containerd);
    containerd.is_present()
        && is_link_to(files, containerd, socket, &containerd::socket(containerd))
}

/// Whether `socket` is a link to `served`, or containerd's unit makes it one, as Flatcar's does.
fn is_link_to(files: &dyn Files, containerd: &Program, socket: &Path, served: &Path) -> bool {
    // Only root may look into some of the directories that hold sockets.
    if let (Ok(one), Ok(other)) = (files.resolve(socket), files.resolve(served))
        && one == other
    {
        return true;
    }

    let Some(unit) = &containerd.unit else {
        return false;
    };
    let link = format!(" {} {}", served.display(), socket.display());
    ["ExecStartPre", "ExecStartPost"]
        .iter()
        .flat_map(|key| unit.values("Service", key))
        .any(|command| command.value.contains("ln ") && command.value.ends_with(&link))
}

/// Without cri-dockerd, pods are pulled by containerd, which does not read `daemon.json`.
fn docker_mirror_unused(
    files: &dyn Files,
    node: &NodeConfig,
    runtime: &Program,
) -> Option<Finding> {
    let docker = node.program(Component::Docker);
    let has_mirrors = !docker.settings.list(&["registry-mirrors"]).is_empty();
    if runtime.component != Component::Containerd || !has_mirrors {
        return None;
    }

    let config = &runtime.settings.value;
    let directories = containerd::cri_text(config, &["registry", "config_path"]);
    for host in ["docker.io", "_default", "*"] {
        if containerd::cri_value(config, &["registry", "mirrors", host]).is_some() {
            return None;
        }
        for directory in directories
            .unwrap_or(containerd::HOSTS_DIRECTORY)
            .split(':')
        {
            let hosts = Path::new(directory).join(host).join("hosts.toml");
            if files.exists(&hosts).ok()? {
                return None;
            }
        }
    }

    let at = docker.place_of(&["registry-mirrors"]);
    let message = "pods do not use `registry-mirrors`: the kubelet pulls through containerd, \
                   which does not read dockerd's settings";
    let fix = "name them as `mirrors` in [registries.\"docker.io\"], which serves both";
    Some(Finding::warning(Reason::MirrorUnused, &at, message, fix))
}

fn cri_disabled(runtime: &Program) -> Option<Finding> {
    let plugin = containerd::disabled_cri_plugin(runtime)?;

    let at = runtime.place_of(&["disabled_plugins"]);
    let message = format!(
        "disabled_plugins holds \"{plugin}\", \
         so containerd runs without the CRI service that the kubelet needs"
    );
    let fix = "take it out of the list";
    Some(Finding::error(Reason::CriDisabled, &at, message, fix))
}

fn webhook_without_server(kubelet: &Program, facts: HostFacts<'_>) -> Option<Finding> {
    let is_standalone = kubelet.flags_are_known() && kubelet.flag_value("kubeconfig").is_none();
    if !is_standalone {
        return None;
    }

    let need_server = [
        (Key::of(kubelet::WEBHOOK_AUTH), Value::from(true)),
        (Key::of(kubelet::AUTHORIZATION_MODE), "Webhook".into()),
    ];
    let (key, value) = need_server
        .into_iter()
        .find(|(key, value)| kubelet::value_of(kubelet, key).as_ref() == Some(value))?;

    let at = kubelet.place(&key);
    let message = format!(
        "`{key}` is {value} ({}), which needs an API server, but the kubelet has no --kubeconfig",
        kubelet.describe_origin(&key)
    );
    let fix = "give it a kubeconfig, or set authentication.webhook.enabled to false \
               and authorization.mode to AlwaysAllow";
    Some(Finding::error(Reason::WebhookWithoutServer, &at, message, fix).error_if(facts.live))
}
