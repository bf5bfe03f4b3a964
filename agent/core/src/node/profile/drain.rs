//! The changes that lose what is on a node, and so wait until it is drained.

use std::path::Path;

use serde_json::Value;

use crate::machine::Files;
use crate::node::check::{announced_driver, hidden_images};
use crate::node::effective::{NodeConfig, Program, containerd, docker, kubelet};
use crate::node::{Component, Finding, Key, Origin, Version};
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
    let differs = |key: &[&str]| old.settings.get(key) != new.settings.get(key);
    let key: &[&str] = if docker::data_root(old) != docker::data_root(new) {
        &["data-root"]
    } else if differs(&["storage-driver"]) {
        &["storage-driver"]
    } else if differs(docker::IMAGE_STORE_FEATURE) {
        docker::IMAGE_STORE_FEATURE
    } else {
        return None;
    };

    let failure = hidden_images(files, new, after.versions.docker).err()?;
    let why = format!(
        "another {} may hide docker's images: {failure}",
        key.join(".")
    );
    Some(needs_drain(&new.place_of(key), why))
}

/// The runtime whose change gives the kubelet another cgroup driver. The kubelet asks only when it
/// starts, and until then would make pods that the runtime cannot run.
pub(super) fn driver_source(before: &NodeConfig, after: &NodeConfig) -> Option<Component> {
    if announced_driver(before) != announced_driver(after) {
        return Some(Component::Containerd);
    }
    (dockers_driver(before) != dockers_driver(after)).then_some(Component::Docker)
}

/// Recent releases of cri-dockerd pass it on to a kubelet that asks. It is empty for other nodes.
fn dockers_driver(node: &NodeConfig) -> &str {
    if node.cri() != Some(Component::CriDockerd) || node.versions.kubelet < Some(Version(1, 31)) {
        return "";
    }
    docker::cgroup_driver(node.program(Component::Docker)).unwrap_or("systemd")
}

/// Changes after which the programs would no longer find the pods that are running.
pub(super) fn stranded_pods(before: &NodeConfig, after: &NodeConfig) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (old, new) in pod_settings(before).into_iter().zip(pod_settings(after)) {
        // An empty one does not apply to that runtime, and the change of runtime is named.
        if old.value != new.value && !old.value.is_empty() && !new.value.is_empty() {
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
            value: value
                .filter(|it| !it.is_empty())
                .unwrap_or(default)
                .to_owned(),
            at: containerd.place(key),
        }
    }
}

/// The driver that the kubelet will use, which may be containerd's and not its own.
fn cgroup_driver(node: &NodeConfig) -> PodSetting {
    let what = "the cgroup driver";
    if let Some(announced) = announced_driver(node) {
        let containerd = node.program(Component::Containerd);
        let key = containerd::systemd_cgroup_key(&containerd.settings.value);
        return PodSetting {
            what,
            value: Value::from(announced).to_string(),
            at: containerd.place(&key),
        };
    }

    let kubelet = node.program(Component::Kubelet);
    let key = Key::of(&["cgroupDriver"]);
    PodSetting {
        what,
        value: kubelet::value_of(kubelet, &key)
            .unwrap_or_default()
            .to_string(),
        at: kubelet.place(&key),
    }
}

fn pod_settings(node: &NodeConfig) -> [PodSetting; 8] {
    let kubelet = node.program(Component::Kubelet);
    let containerd = node.program(Component::Containerd);
    let docker = node.program(Component::Docker);

    let docker_root = match node.cri() {
        Some(Component::CriDockerd) => docker::data_root(docker).display().to_string(),
        _ => String::new(),
    };

    [
        cgroup_driver(node),
        PodSetting {
            what: "docker's cgroup driver",
            value: dockers_driver(node).to_owned(),
            at: docker.place_of(&["exec-opts"]),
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
