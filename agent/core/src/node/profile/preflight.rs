//! Holds a plan against `check`, and against the pods that are running, before anything is written.

use std::path::Path;

use serde_json::Value;

use super::{Plan, Situation};
use crate::machine::{Files, Machine, Overlay};
use crate::node::check::{check_one, checkpoints};
use crate::node::effective::{Node, Origin, containerd, docker, kubelet};
use crate::node::{Component, Finding, Key};
use crate::systemd::Invocation;
use crate::{Failure, Reason};

/// The warnings that are errors when it is the profile that would bring them about.
const NEVER_INTENDED: [Reason; 3] = [
    Reason::MisspelledKey,
    Reason::MisplacedKey,
    Reason::KeyTooNew,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::node) enum Consent {
    None,
    /// The operator says that nothing runs here that may not be stopped.
    Drained,
}

pub(in crate::node) fn needs_drain(at: &Origin, why: impl Into<String>) -> Finding {
    Finding::error(
        Reason::NeedsDrain,
        at,
        why,
        "drain the node, then run `plimsoll apply --drained`",
    )
}

impl Plan {
    /// Adds to the plan the checkpoints that may be deleted. Any error in the result refuses the whole plan.
    pub(in crate::node) fn preflight(
        &mut self,
        machine: &dyn Machine,
        after: &Node,
        situation: &Situation<'_>,
        consent: Consent,
    ) -> Result<Vec<Finding>, Failure> {
        if !self.obstacles.is_empty() {
            return Ok(self.obstacles.clone());
        }
        let has_pods = machine.is_live() && has_pods(machine)?;
        let mut findings = self.settle_checkpoints(machine, after, situation, consent, has_pods)?;
        let files = self.outcome(machine)?;
        let running = as_last_left(machine, situation)?;
        let before = Node::read(&running, situation.versions)?;
        for component in Component::ALL {
            let known = check_one(&running, &before, situation.facts, component)?;
            for finding in check_one(&files, after, situation.facts, component)? {
                let is_new = known
                    .iter()
                    .all(|old| (&old.code, &old.message) != (&finding.code, &finding.message));
                match &finding.code {
                    Reason::CpuCheckpointInvalid | Reason::MemoryCheckpointInvalid => {}
                    Reason::ImagesHidden if is_new && consent == Consent::None => {
                        findings.push(needs_drain(&Origin::file(&finding.file), finding.message))
                    }
                    code if is_new && NEVER_INTENDED.contains(code) => {
                        findings.push(finding.only_if(true))
                    }
                    _ if is_new || self.components.contains(&component) => findings.push(finding),
                    _ => {}
                }
            }
        }
        if !findings.iter().any(Finding::is_error) {
            findings.extend(self.overridden(after));
        }
        if consent == Consent::None && has_pods {
            findings.extend(strands_pods(&before, after));
        }
        Ok(findings)
    }

    fn settle_checkpoints(
        &mut self,
        machine: &dyn Machine,
        after: &Node,
        situation: &Situation<'_>,
        consent: Consent,
        has_pods: bool,
    ) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        let invalid =
            checkpoints::invalid(machine, after.program(Component::Kubelet), situation.facts)?;
        for invalid in invalid.into_iter().filter(|invalid| {
            invalid.finding.is_error() && self.components.contains(&Component::Kubelet)
        }) {
            let is_idle = match machine.is_live() {
                true => !has_pods && !machine.unit(&Component::Kubelet.unit())?.active,
                false => invalid.by_hardware,
            };
            if consent == Consent::None && !is_idle {
                findings.push(needs_drain(
                    &Origin::file(&invalid.finding.file),
                    invalid.finding.message,
                ));
            } else if !self.checkpoints.contains(&invalid.finding.file) {
                self.checkpoints.push(invalid.finding.file);
            }
        }
        Ok(findings)
    }

    /// Writing a key is no use if something stronger sets it too.
    fn overridden(&self, after: &Node) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (component, key, value) in &self.keys {
            let program = after.program(*component);
            if !program.has(key, value) && !value.is_null() {
                let ours = program
                    .settings
                    .sources
                    .iter()
                    .rfind(|source| source.key == *key && source.overridden_by.is_some());
                let at = ours
                    .and_then(|source| source.overridden_by.clone())
                    .unwrap_or_else(|| program.place(key));
                let fix = at.flag.as_ref().map_or_else(
                    || "change it there".into(),
                    |flag| format!("add \"{flag}\" to `remove_flags`, or change it there"),
                );
                findings.push(Finding::error(
                    Reason::Overridden,
                    &at,
                    format!(
                        "`{key}` would not be {}, because {at} wins",
                        key.shown(value)
                    ),
                    fix,
                ));
            }
        }
        for (component, name, value) in &self.flags {
            let program = after.program(*component);
            if let Some(Invocation { start, .. }) = program
                .invocation
                .as_ref()
                .filter(|_| !program.passes(name, value))
            {
                let at = Origin {
                    line: Some(start.line),
                    ..Origin::file(&start.file)
                };
                let fix = "give that drop-in a name that sorts before 90-plimsoll.conf, or pass the flag there";
                findings.push(Finding::error(
                    Reason::Overridden,
                    &at,
                    format!("--{name} would not be passed, because {at} wins"),
                    fix,
                ));
            }
        }
        for flag in self
            .removed_flags
            .iter()
            .filter_map(|(component, name)| after.program(*component).flag(name))
        {
            findings.push(Finding::error(
                Reason::Overridden,
                &flag.origin(),
                format!("--{} cannot be removed from this unit file", flag.name),
                "remove it there",
            ));
        }
        findings
    }
}

/// The files that the programs were last started with, as far as plimsoll knows: an edit by hand is not in force yet.
fn as_last_left<'a>(
    files: &'a dyn Files,
    situation: &Situation<'_>,
) -> Result<Overlay<'a>, Failure> {
    let mut last = Overlay::new(files);
    for (path, file) in &situation.owned.files {
        last.put(path, Some(file.text.as_bytes()))?;
    }
    Ok(last)
}

/// Read from the cgroup tree, which is right even while the kubelet and the runtime are down.
pub(in crate::node) fn has_pods(files: &dyn Files) -> Result<bool, Failure> {
    for group in ["kubepods.slice", "kubepods"] {
        let read = |path: String| files.read_text(&Path::new("/sys/fs/cgroup").join(path));
        let populated = read(format!("{group}/cgroup.events"))?
            .is_some_and(|events| events.contains("populated 1"));
        if populated
            || read(format!("pids/{group}/pids.current"))?.is_some_and(|count| count.trim() != "0")
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Changes after which the programs would no longer find the pods that are running.
fn strands_pods(before: &Node, after: &Node) -> Vec<Finding> {
    let traits = |node: &Node| {
        let [containerd, docker, _, kubelet] =
            Component::ALL.map(|component| node.program(component));
        let (driver, snapshotter) = (
            Key::of(&["cgroupDriver"]),
            containerd::layout(containerd).cri_key(&["containerd", "snapshotter"]),
        );
        let text = |key: &Key, usual: &str| {
            key.find(&containerd.settings.value)
                .and_then(Value::as_str)
                .unwrap_or(usual)
                .to_owned()
        };
        let docker_root = if node.cri() == Some(Component::CriDockerd) {
            docker::data_root(docker)
        } else {
            Default::default()
        };
        [
            (
                "the cgroup driver",
                kubelet::value_of(kubelet, &driver)
                    .unwrap_or_default()
                    .to_string(),
                kubelet.place(&driver),
            ),
            (
                "the runtime",
                node.cri()
                    .map_or_else(|| "another".into(), |cri| cri.to_string()),
                kubelet.place(&Key::of(&["containerRuntimeEndpoint"])),
            ),
            (
                "the kubelet's directory",
                kubelet::root_directory(kubelet).display().to_string(),
                kubelet.place(&Key::default()),
            ),
            (
                "containerd's root",
                text(&Key::of(&["root"]), "/var/lib/containerd"),
                containerd.place(&Key::of(&["root"])),
            ),
            (
                "containerd's state directory",
                text(&Key::of(&["state"]), "/run/containerd"),
                containerd.place(&Key::of(&["state"])),
            ),
            (
                "containerd's snapshotter",
                text(&snapshotter, "overlayfs"),
                containerd.place(&snapshotter),
            ),
            (
                "docker's data root",
                docker_root.display().to_string(),
                docker.place(&Key::of(&["data-root"])),
            ),
        ]
    };
    let changed = traits(before)
        .into_iter()
        .zip(traits(after))
        .filter(|(old, new)| old.1 != new.1);
    changed
        .map(|((what, old, _), (_, new, at))| {
            needs_drain(
                &at,
                format!("changing {what} from {old} to {new} would strand the running pods"),
            )
        })
        .collect()
}
