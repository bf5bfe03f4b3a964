//! The changes that lose what is on a node, and so wait until it is drained.

use std::path::Path;

use serde_json::Value;

use crate::machine::Files;
use crate::node::check::hidden_images;
use crate::node::effective::{NodeConfig, Program, containerd, docker, kubelet};
use crate::node::{Component, Finding, Key, Origin};
use crate::{Failure, Reason};

/// The error that `--drained` lifts.
pub(in crate::node) fn needs_drain(at: &Origin, why: impl Into<String>) -> Finding {
    let fix = "drain the node, then run `plimsoll apply --drained`";
    Finding::error(Reason::NeedsDrain, at, why, fix)
}

/// Read from the cgroup tree, which is right even while the kubelet and the runtime are down.
pub(in crate::node) fn has_pods(files: &dyn Files) -> Result<bool, Failure> {
    let cgroups = Path::new("/sys/fs/cgroup");

    // The group's name under the systemd driver, and under cgroupfs.
    for group in ["kubepods.slice", "kubepods"] {
        let v2_events = files.read_text(&cgroups.join(group).join("cgroup.events"))?;
        if v2_events.is_some_and(|events| events.contains("populated 1")) {
            return Ok(true);
        }

        let v1_count = files.read_text(&cgroups.join("pids").join(group).join("pids.current"))?;
        if v1_count.is_some_and(|count| count.trim() != "0") {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Refuses another data root or storage driver if docker's images cannot be looked for. Those that
/// can be, and would be hidden, are `check`'s to find.
pub(super) fn unlisted_images(
    files: &dyn Files,
    before: &NodeConfig,
    after: &NodeConfig,
) -> Option<Finding> {
    let old = before.program(Component::Docker);
    let new = after.program(Component::Docker);
    let key = if docker::data_root(old) != docker::data_root(new) {
        "data-root"
    } else if old.settings.text(&["storage-driver"]) != new.settings.text(&["storage-driver"]) {
        "storage-driver"
    } else {
        return None;
    };

    let failure = hidden_images(files, new).err()?;
    let why = format!("another {key} may hide docker's images: {failure}");
    Some(needs_drain(&new.place_of(&[key]), why))
}

/// Changes after which the programs would no longer find the pods that are running.
pub(super) fn stranded_pods(before: &NodeConfig, after: &NodeConfig) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (old, new) in pod_settings(before).into_iter().zip(pod_settings(after)) {
        if old.value != new.value {
            let why = format!(
                "changing {} from {} to {} would strand the running pods",
                new.what, old.value, new.value
            );
            findings.push(needs_drain(&new.at, why));
        }
    }
    findings
}

/// A setting by which the programs find their pods again after a restart.
struct PodSetting {
    what: &'static str,
    value: String,
    at: Origin,
}

impl PodSetting {
    fn of_containerd(what: &'static str, containerd: &Program, key: &Key, default: &str) -> Self {
        let value = key.find(&containerd.settings.value).and_then(Value::as_str);
        Self {
            what,
            value: value.unwrap_or(default).to_owned(),
            at: containerd.place(key),
        }
    }
}

fn pod_settings(node: &NodeConfig) -> [PodSetting; 7] {
    let kubelet = node.program(Component::Kubelet);
    let containerd = node.program(Component::Containerd);
    let docker = node.program(Component::Docker);

    let driver_key = Key::of(&["cgroupDriver"]);
    let driver = kubelet::value_of(kubelet, &driver_key).unwrap_or_default();
    let docker_root = match node.cri() {
        Some(Component::CriDockerd) => docker::data_root(docker).display().to_string(),
        _ => String::new(),
    };

    [
        PodSetting {
            what: "the cgroup driver",
            value: driver.to_string(),
            at: kubelet.place(&driver_key),
        },
        PodSetting {
            what: "the runtime",
            value: node.cri().map_or("another".into(), |cri| cri.to_string()),
            at: kubelet.place_of(&["containerRuntimeEndpoint"]),
        },
        PodSetting {
            what: "the kubelet's directory",
            value: kubelet::root_directory(kubelet).display().to_string(),
            at: kubelet.place(&Key::default()),
        },
        PodSetting::of_containerd(
            "containerd's root",
            containerd,
            &Key::of(&["root"]),
            "/var/lib/containerd",
        ),
        PodSetting::of_containerd(
            "containerd's state directory",
            containerd,
            &Key::of(&["state"]),
            "/run/containerd",
        ),
        PodSetting::of_containerd(
            "containerd's snapshotter",
            containerd,
            &containerd::layout(containerd).cri_key(&["containerd", "snapshotter"]),
            "overlayfs",
        ),
        PodSetting {
            what: "docker's data root",
            value: docker_root,
            at: docker.place_of(&["data-root"]),
        },
    ]
}
