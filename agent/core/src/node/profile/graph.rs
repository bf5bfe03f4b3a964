//! A plan as steps for the engine. Every file is written before any program is touched, so that
//! systemd is reloaded once, and the runtime comes before the kubelet.

use super::spec::RuntimeName;
use super::{Plan, Profile, Scope};
use crate::Failure;
use crate::engine::{Graph, Label, Relation, Step, StepId};
use crate::machine::{Attributes, Files, Verb};
use crate::node::effective::Node;
use crate::node::{Component, Versions};
use crate::resource::{Absent, Directory, Module, Packages, Service, Sysctl};
use crate::systemd::Unit;

pub(in crate::node) fn label(id: &str, state: &str, name: &str) -> Label {
    Label::new("profile", id, state, name)
}

/// These go first and alone, since what they bring changes the rest of the plan.
pub(in crate::node) fn packages(
    files: &dyn Files,
    profile: &Profile,
    scope: Scope,
) -> Result<Graph, Failure> {
    let node = Node::read(files, Versions::default())?;
    let mut names = profile.runtime.packages.clone();
    let has_runtime = [Component::Containerd, Component::Docker]
        .iter()
        .any(|runtime| node.program(*runtime).is_installed());
    let wants_containerd = profile
        .runtime
        .name
        .map_or(node.cri() == Some(Component::Containerd), |name| {
            name == RuntimeName::Containerd
        });
    if scope == Scope::Node && names.is_empty() && wants_containerd && !has_runtime {
        names.push("containerd".try_into()?);
    }
    let mut graph = Graph::default();
    if !names.is_empty() {
        graph.add(Step::new(
            label("packages", "pkg.installed", "packages"),
            Packages { names },
        ));
    }
    Ok(graph)
}

impl Plan {
    /// `after` is the node as it will be.
    pub(in crate::node) fn graph(&self, after: &dyn Files, live: bool) -> Result<Graph, Failure> {
        let mut graph = Graph::default();
        let kubelet = Component::Kubelet.unit();
        if !self.checkpoints.is_empty() {
            let stop = Service {
                unit: kubelet.clone(),
                running: Some(false),
                enabled: None,
                on_change: Verb::Restart,
            };
            graph.add(Step::new(
                label("kubelet", "service.dead", kubelet.as_str()),
                stop,
            ));
        }
        self.add_kernel(&mut graph);
        let mut written = Vec::new();
        for path in &self.directories {
            let directory = Directory {
                path: path.clone(),
                attributes: Attributes::default(),
                parents: Some(Attributes::mode(0o755)),
            };
            written.push((
                graph.add(Step::new(
                    label("kubelet", "file.directory", &path.to_string_lossy()),
                    directory,
                )),
                None,
            ));
        }
        for edit in &self.edits {
            let id = edit
                .affects
                .map_or_else(|| "files".into(), |(component, _)| component.to_string());
            let state = if edit.contents.is_some() {
                "file.managed"
            } else {
                "file.absent"
            };
            written.push((
                graph.add(Step::new(
                    label(&id, state, &edit.path.to_string_lossy()),
                    edit.clone(),
                )),
                Some(edit),
            ));
        }
        let mut earlier: Vec<StepId> = written.iter().map(|(id, _)| *id).collect();
        let mut kubelet_watches = Vec::new();
        for path in &self.checkpoints {
            let absent = Step::new(
                label("kubelet", "file.absent", &path.to_string_lossy()),
                Absent { path: path.clone() },
            );
            kubelet_watches.push(graph.add(absent.after(Relation::Require, earlier.clone())));
        }
        for &component in &self.components {
            // In an image, a runtime that is still to be installed is enabled by its package.
            if !live && Unit::load(after, &component.unit())?.is_none() {
                continue;
            }
            let watched: Vec<_> = written
                .iter()
                .filter(|(_, edit)| {
                    edit.and_then(|edit| edit.affects)
                        .is_some_and(|(whose, _)| whose == component)
                })
                .collect();
            let changing = watched.iter().filter_map(|(_, edit)| {
                edit.filter(|edit| self.changing.contains(&edit.path))?
                    .affects
            });
            let on_change = changing
                .map(|(_, verb)| verb)
                .max()
                .unwrap_or(Verb::Restart);
            let service = Service {
                unit: component.unit(),
                running: Some(true),
                enabled: Some(true),
                on_change,
            };
            let step = Step::new(
                label(
                    &component.to_string(),
                    "service.running",
                    component.unit().as_str(),
                ),
                service,
            )
            .after(Relation::Require, earlier.clone())
            .after(Relation::Watch, watched.iter().map(|(id, _)| *id))
            .after(
                Relation::Watch,
                kubelet_watches
                    .iter()
                    .copied()
                    .filter(|_| component == Component::Kubelet),
            );
            let id = graph.add(step);
            // A kubelet that talks to containerd has no need of dockerd.
            if component != Component::Docker || !self.components.contains(&Component::Containerd) {
                earlier.push(id);
            }
        }
        Ok(graph)
    }

    fn add_kernel(&self, graph: &mut Graph) {
        for edit in self.kernel.files.iter() {
            let state = if edit.contents.is_some() {
                "file.managed"
            } else {
                "file.absent"
            };
            graph.add(Step::new(
                label("kernel", state, &edit.path.to_string_lossy()),
                edit.clone(),
            ));
        }
        let mut bridge = None;
        for name in &self.kernel.modules {
            let id = graph.add(Step::new(
                label("kernel", "kmod.present", name.as_str()),
                Module { name: name.clone() },
            ));
            bridge = bridge.or((name.as_str() == "br_netfilter").then_some(id));
        }
        for (name, value) in &self.kernel.sysctls {
            let step = Step::new(
                label("kernel", "sysctl.present", name.as_str()),
                Sysctl {
                    name: name.clone(),
                    value: value.clone(),
                },
            );
            graph.add(step.after(
                Relation::Require,
                bridge.filter(|_| name.as_str().starts_with("net.bridge.")),
            ));
        }
    }
}
