//! Whether the kubelet can use the runtime that it points at, and can authenticate its callers.

use serde_json::Value;

use super::Facts;
use crate::machine::Files;
use crate::node::effective::{Node, Program, containerd, docker, kubelet};
use crate::node::{Component, Finding, Key, Version};
use crate::systemd::{Unit, UnitName};
use crate::{Failure, Reason};

pub(super) fn findings(
    files: &dyn Files,
    node: &Node,
    facts: Facts<'_>,
) -> Result<Vec<Finding>, Failure> {
    let runtime = node.cri().map(|cri| {
        if cri == Component::CriDockerd {
            Component::Docker
        } else {
            cri
        }
    });
    let runtime = runtime
        .map(|runtime| node.program(runtime))
        .filter(|found| found.is_present() && found.unreadable.is_empty());
    let findings = [
        unserved(files, node, facts)?,
        runtime.and_then(cri_disabled),
        runtime.and_then(|runtime| drivers(node, runtime, facts)),
        webhook_without_server(node.program(Component::Kubelet), facts),
    ];
    Ok(findings.into_iter().flatten().collect())
}

fn unserved(files: &dyn Files, node: &Node, facts: Facts<'_>) -> Result<Option<Finding>, Failure> {
    let has = |component| node.program(component).is_present();
    let served = containerd::socket(node.program(Component::Containerd));
    let named = node.cri_socket();
    let socket = named
        .clone()
        .unwrap_or_else(|| "/run/containerd/containerd.sock".into());
    let has_runtime = has(Component::Containerd) || has(Component::Docker);
    let (problem, certain) = match node.cri() {
        // A socket file that exists may be what containerd is about to stop serving.
        Some(Component::Containerd) if has(Component::Containerd) && socket != served => {
            (format!("containerd listens on {}", served.display()), true)
        }
        Some(Component::Containerd) if has(Component::Containerd) => return Ok(None),
        Some(Component::CriDockerd) if has(Component::CriDockerd) => return Ok(None),
        _ if files.exists(&socket)? => return Ok(None),
        Some(Component::Docker)
            if named.is_none()
                || node
                    .versions
                    .kubelet
                    .is_some_and(|found| found < Version(1, 24)) =>
        {
            return Ok(None);
        }
        Some(Component::Docker) => (
            "Kubernetes 1.24 removed dockershim".into(),
            node.versions.kubelet.is_some(),
        ),
        Some(Component::CriDockerd) => (
            "cri-dockerd is not installed".into(),
            facts.live
                || (has_runtime && !has(Component::Docker))
                || node.program(Component::Docker).unit.is_some(),
        ),
        Some(_) => ("containerd is not installed".into(), facts.live),
        None if socket.to_string_lossy().contains("crio")
            && Unit::load(files, &UnitName::known("crio.service"))?.is_some() =>
        {
            return Ok(None);
        }
        None => (
            "no runtime here is set to listen there".into(),
            facts.live || has_runtime,
        ),
    };
    let at = node
        .program(Component::Kubelet)
        .place(&Key::of(&["containerRuntimeEndpoint"]));
    let message = format!(
        "the kubelet's runtime endpoint is {}, but {problem}",
        socket.display()
    );
    let fix = "point containerRuntimeEndpoint at the runtime's socket, or install that runtime";
    Ok(Some(
        Finding::error(Reason::SocketNotServed, &at, message, fix).only_if(certain),
    ))
}

fn cri_disabled(runtime: &Program) -> Option<Finding> {
    let plugin = runtime
        .settings
        .list(&["disabled_plugins"])
        .into_iter()
        .find(|plugin| containerd::names_cri(plugin))?;
    let message = format!(
        "disabled_plugins holds \"{plugin}\", so containerd runs without the CRI service that the kubelet needs"
    );
    Some(Finding::error(
        Reason::CriDisabled,
        &runtime.place(&Key::of(&["disabled_plugins"])),
        message,
        "take it out of the list",
    ))
}

fn drivers(node: &Node, runtime: &Program, facts: Facts<'_>) -> Option<Finding> {
    let kubelet = node.program(Component::Kubelet);
    let (our_key, ours) = (
        Key::of(&["cgroupDriver"]),
        kubelet
            .settings
            .text(&["cgroupDriver"])
            .unwrap_or("cgroupfs"),
    );
    let mut certain = true;
    let (their_key, theirs) = if runtime.component == Component::Docker {
        let by_default = facts
            .hardware
            .cgroup_version
            .map(|version| if version == 2 { "systemd" } else { "cgroupfs" });
        certain = docker::cgroup_driver(runtime).is_some() || facts.hardware_is_the_nodes;
        // From 1.31 the kubelet asks the runtime, and recent releases of cri-dockerd answer.
        certain &= !(node.cri() == Some(Component::CriDockerd)
            && node.versions.kubelet >= Some(Version(1, 31)));
        (
            Key::of(&["exec-opts"]),
            docker::cgroup_driver(runtime).or(by_default)?,
        )
    } else if !containerd::runs_runc(&runtime.settings.value) {
        return None;
    } else {
        let key = containerd::systemd_cgroup_key(&runtime.settings.value);
        let on = key.find(&runtime.settings.value) == Some(&Value::Bool(true));
        // From these releases on, the kubelet asks the runtime and ignores its own setting.
        certain &= !(node.versions.kubelet >= Some(Version(1, 31))
            && node.versions.containerd >= Some(Version(2, 0)));
        (key, if on { "systemd" } else { "cgroupfs" })
    };
    if ours == theirs || !["systemd", "cgroupfs"].contains(&ours) {
        return None;
    }
    let wiped_by = runtime
        .settings
        .sources
        .iter()
        .rfind(|source| source.key == their_key)
        .and_then(|lost| lost.overridden_by.as_ref());
    let whence = wiped_by.map_or_else(
        || runtime.whence(&their_key),
        |import| format!("the default, since {import} replaces its table"),
    );
    let (name, setting) = (runtime.component, their_key.last());
    let message = format!(
        "the kubelet's cgroup driver is {ours} ({}), but {name}'s is {theirs} ({setting}: {whence})",
        kubelet.whence(&our_key)
    );
    let (at, fix) = match (
        ours,
        kubelet
            .settings
            .origin(&our_key)
            .and_then(|origin| origin.flag.as_ref()),
    ) {
        ("cgroupfs", Some(_)) => (
            kubelet.place(&our_key),
            "pass --cgroup-driver=systemd there, or drop the flag: it wins over the file".into(),
        ),
        ("cgroupfs", None) => (
            kubelet.place(&our_key),
            "set `cgroupDriver: systemd`".into(),
        ),
        _ if name == Component::Docker => (
            runtime.place(&their_key),
            "set exec-opts to [\"native.cgroupdriver=systemd\"]".into(),
        ),
        _ => (
            wiped_by
                .cloned()
                .unwrap_or_else(|| runtime.place(&their_key)),
            format!("set {their_key} = true there"),
        ),
    };
    Some(Finding::error(Reason::CgroupDriverMismatch, &at, message, fix).only_if(certain))
}

fn webhook_without_server(program: &Program, facts: Facts<'_>) -> Option<Finding> {
    let standalone = program.flags_are_known() && program.flag_value("kubeconfig").is_none();
    let settings = [
        (
            Key::of(&["authentication", "webhook", "enabled"]),
            Value::from(true),
        ),
        (Key::of(&["authorization", "mode"]), "Webhook".into()),
    ];
    let (key, value) = settings.into_iter().find(|(key, value)| {
        standalone && kubelet::value_of(program, key).as_ref() == Some(value)
    })?;
    let message = format!(
        "`{key}` is {value} ({}), which needs an API server, but the kubelet has no --kubeconfig",
        program.whence(&key)
    );
    let fix = "give it a kubeconfig, or set authentication.webhook.enabled to false and authorization.mode to AlwaysAllow";
    Some(
        Finding::error(
            Reason::WebhookWithoutServer,
            &program.place(&key),
            message,
            fix,
        )
        .only_if(facts.live),
    )
}
