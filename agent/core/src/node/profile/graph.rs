//! A plan as steps for the engine. Every file is written before any program is touched, so that
//! systemd is reloaded once, and the runtime comes before the kubelet.

use std::path::Path;

use super::edit::FileEdit;
use super::plan::ProfilePlan;
use super::releases::LinkEdit;
use crate::Failure;
use crate::engine::{Graph, GraphStep, Requisite, StepId};
use crate::machine::{Attributes, Files, StepLabel, Verb};
use crate::node::Component;
use crate::resource::{Absent, Directory, Module, Service, Sysctl};
use crate::systemd::Unit;

/// Names a step as if it were a Salt state in an SLS file called `profile`.
pub(in crate::node) fn label(id: &str, state: &str, name: &str) -> StepLabel {
    StepLabel::new("profile", id, state, name)
}

impl ProfilePlan {
    /// `after` is the node's files as they will be.
    pub fn graph(&self, after: &dyn Files, live: bool) -> Result<Graph, Failure> {
        let mut graph = Graph::default();

        // A running kubelet would write its checkpoints again.
        if !self.checkpoints.is_empty() {
            graph.add(stop_kubelet());
        }
        self.add_kernel(&mut graph);

        // What each later step requires, and which program watches which step.
        let mut required = Vec::new();
        let mut watched: Vec<(Component, StepId)> = Vec::new();

        for path in &self.directories {
            required.push(graph.add(make_directory(path)));
        }

        // At no moment may a unit name a link that is not there.
        let (made, removed): (Vec<_>, _) = self.links.iter().partition(|it| it.target.is_some());
        for link in made {
            let step = graph.add(keep_link(link));
            required.push(step);
            watched.extend(link.reader.map(|reader| (reader, step)));
        }
        for edit in &self.edits {
            let id = edit.reader.map_or("files".into(), |it| it.to_string());
            let step = graph.add(write_file(&id, edit));
            required.push(step);
            watched.extend(edit.reader.map(|reader| (reader, step)));
        }
        for link in removed {
            let step = graph.add(keep_link(link).after(Requisite::Require, required.clone()));
            required.push(step);
            watched.extend(link.reader.map(|reader| (reader, step)));
        }
        for path in &self.checkpoints {
            let step = delete_checkpoint(path).after(Requisite::Require, required.clone());
            watched.push((Component::Kubelet, graph.add(step)));
        }

        if let Some(stale) = self.stale_kubelet.clone() {
            let step = GraphStep::new(label("kubelet", "node.current", "kubelet"), stale);
            watched.push((Component::Kubelet, graph.add(step)));
        }

        for &component in &self.components {
            // In an image, a runtime that is still to be installed is enabled by its package.
            if !live && Unit::load(after, &component.unit())?.is_none() {
                continue;
            }

            let its_own = watched
                .iter()
                .filter(|(reader, _)| self.takes_up(component, *reader));
            let step = self
                .run_service(component)
                .after(Requisite::Require, required.clone())
                .after(Requisite::Watch, its_own.map(|(_, step)| *step));
            let step = graph.add(step);

            // A kubelet that talks to containerd has no need of dockerd.
            if component != Component::Docker || !self.components.contains(&Component::Containerd) {
                required.push(step);
            }
        }

        if let Some(image) = self.pinned_image.clone() {
            let label = label("containerd", "image.pinned", &image.name);
            graph.add(GraphStep::new(label, image).after(Requisite::Require, required));
        }
        Ok(graph)
    }

    fn add_kernel(&self, graph: &mut Graph) {
        for edit in &self.kernel.files {
            graph.add(write_file("kernel", edit));
        }

        let mut br_netfilter = None;
        for name in &self.kernel.modules {
            let label = label("kernel", "kmod.present", name.as_str());
            let step = graph.add(GraphStep::new(label, Module { name: name.clone() }));
            if name.as_str() == "br_netfilter" {
                br_netfilter = Some(step);
            }
        }

        for (name, value) in &self.kernel.sysctls {
            let label = label("kernel", "sysctl.present", name.as_str());
            let sysctl = Sysctl {
                name: name.clone(),
                value: value.clone(),
            };
            // These exist only once that module is loaded.
            let module = br_netfilter.filter(|_| name.as_str().starts_with("net.bridge."));
            graph.add(GraphStep::new(label, sysctl).after(Requisite::Require, module));
        }
    }

    fn run_service(&self, component: Component) -> GraphStep {
        let unit = component.unit();
        let label = label(&component.to_string(), "service.running", unit.as_str());
        let service = Service {
            unit,
            running: Some(true),
            enabled: Some(true),
            on_change: self.verb_for(component).unwrap_or(Verb::Restart),
        };
        GraphStep::new(label, service)
    }
}

fn stop_kubelet() -> GraphStep {
    let unit = Component::Kubelet.unit();
    let label = label("kubelet", "service.dead", unit.as_str());
    let service = Service {
        unit,
        running: Some(false),
        enabled: None,
        on_change: Verb::Restart,
    };
    GraphStep::new(label, service)
}

fn make_directory(path: &Path) -> GraphStep {
    let label = label("kubelet", "file.directory", &path.to_string_lossy());
    let directory = Directory {
        path: path.to_owned(),
        attributes: Attributes::default(),
        parents: Some(Attributes::mode(0o755)),
    };
    GraphStep::new(label, directory)
}

pub(super) fn keep_link(link: &LinkEdit) -> GraphStep {
    let state = match link.target {
        Some(_) => "file.symlink",
        None => "file.absent",
    };
    let label = label(link.program.as_str(), state, &link.path.to_string_lossy());
    GraphStep::new(label, link.clone())
}

pub(super) fn write_file(id: &str, edit: &FileEdit) -> GraphStep {
    let state = match edit.contents {
        Some(_) => "file.managed",
        None => "file.absent",
    };
    GraphStep::new(label(id, state, &edit.path.to_string_lossy()), edit.clone())
}

fn delete_checkpoint(path: &Path) -> GraphStep {
    let label = label("kubelet", "file.absent", &path.to_string_lossy());
    let path = path.to_owned();
    GraphStep::new(label, Absent { path })
}
