//! The packages of `runtime.packages`. They go first and alone, since what they bring changes the
//! rest of the plan. Their scripts may restart anything, and no undo takes them back.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drain::{has_pods, needs_drain};
use super::graph::label;
use super::spec::{Profile, ProfileScope, RuntimeName};
use crate::engine::{Graph, GraphStep, PlanContext, Resource, ResourcePlan};
use crate::machine::packages::{InstallOptions, PackageManager};
use crate::machine::{Action, Files, PackageName};
use crate::node::effective::NodeConfig;
use crate::node::{Component, Origin, Versions};
use crate::resource::Packages;
use crate::{Failure, name};

// `NAME` or `NAME=VERSION`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub(super) struct PackageSpec {
    name: PackageName,
    version: Option<String>,
}

impl TryFrom<String> for PackageSpec {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        let Some((package, version)) = text.split_once('=') else {
            let name = text.try_into()?;
            return Ok(Self {
                name,
                version: None,
            });
        };

        name::check(version, "package's version", "-+.:~")?;
        Ok(Self {
            name: package.try_into()?,
            version: Some(version.to_owned()),
        })
    }
}

impl From<PackageSpec> for String {
    fn from(spec: PackageSpec) -> Self {
        match spec.version {
            Some(version) => format!("{}={version}", spec.name),
            None => spec.name.to_string(),
        }
    }
}

/// Installs those that are named without a version.
pub(in crate::node) fn package_graph(
    files: &dyn Files,
    profile: &Profile,
    scope: ProfileScope,
) -> Result<Graph, Failure> {
    let node = NodeConfig::read(files, Versions::default())?;
    let has_runtime = node.program(Component::Containerd).is_installed()
        || node.program(Component::Docker).is_installed()
        || profile.declares_release_of(Component::Containerd);
    let wants_containerd = match profile.runtime.name {
        Some(name) => name == RuntimeName::Containerd,
        None => node.cri() == Some(Component::Containerd) && !node.has_crio,
    };

    let declared = &profile.runtime.packages;
    let unversioned = declared.iter().filter(|it| it.version.is_none());
    let mut names: Vec<PackageName> = unversioned.map(|it| it.name.clone()).collect();

    let sets_node_up = scope == ProfileScope::Node && !profile.takes_node_as_found();
    if sets_node_up && declared.is_empty() && wants_containerd && !has_runtime {
        names.push("containerd".try_into()?);
    }

    let mut graph = Graph::default();
    if !names.is_empty() {
        let label = label("packages", "pkg.installed", "packages");
        graph.add(GraphStep::new(label, Packages { names }));
    }
    Ok(graph)
}

/// Installs and holds those that have a version, and releases those that had one in `earlier`.
pub(in crate::node) fn held_package_graph(
    profile: &Profile,
    earlier: Option<&Profile>,
    drained: bool,
) -> Graph {
    let versions = versions_in(profile);
    let mut released: Vec<String> = earlier
        .into_iter()
        .flat_map(versions_in)
        .map(|it| it.0)
        .collect();
    released.retain(|name| versions.iter().all(|(held, _)| held != name));

    let mut graph = Graph::default();
    if !versions.is_empty() || !released.is_empty() {
        let packages = HeldPackages {
            versions,
            released,
            drained,
        };
        graph.add(GraphStep::new(
            label("packages", "pkg.held", "packages"),
            packages,
        ));
    }
    graph
}

fn versions_in(profile: &Profile) -> Vec<(String, String)> {
    let declared = profile.runtime.packages.iter();
    declared
        .filter_map(|it| Some((it.name.to_string(), it.version.clone()?)))
        .collect()
}

struct HeldPackages {
    /// Names and versions.
    versions: Vec<(String, String)>,
    released: Vec<String>,
    drained: bool,
}

impl Resource for HeldPackages {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let machine = context.machine;
        if !machine.is_live() {
            let why = "holding packages at their versions needs the running machine";
            return Ok(ResourcePlan::Deferred(why.into()));
        }

        let manager = PackageManager::of(machine)?;
        let installed = machine.packages()?;
        let held = manager.held(machine)?;

        let mut to_install = Vec::new();
        let mut to_hold = Vec::new();
        let mut to_release = self.released.clone();
        for (name, version) in &self.versions {
            let found = installed.get(name);
            let is_right = found.is_some_and(|it| is_version(manager, it, version));
            if let Some(found) = found.filter(|_| !is_right && !self.drained)
                && has_pods(machine)?
            {
                let why = format!(
                    "going from {found} to {version} runs its scripts, and cannot be undone"
                );
                return Err(needs_drain(&Origin::file(name), why).into());
            }

            // dnf locks a version, and not a name, so the old lock has to go.
            if !is_right {
                to_install.push(manager.pinned(name, version));
                to_release.push(name.clone());
            }
            if !is_right || !held.contains(name) {
                to_hold.push(name.clone());
            }
        }
        to_release.retain(|name| held.contains(name));

        Ok(change(manager, to_install, to_release, to_hold))
    }
}

/// dnf takes a version without its release too.
fn is_version(manager: PackageManager, installed: &str, wanted: &str) -> bool {
    let without_release = installed.rsplit_once('-').map(|(version, _)| version);
    installed == wanted || (manager == PackageManager::Dnf && without_release == Some(wanted))
}

/// An install that fails leaves the holds as they were.
fn change(
    manager: PackageManager,
    install: Vec<String>,
    release: Vec<String>,
    hold: Vec<String>,
) -> ResourcePlan {
    let mut summary = Vec::new();
    let mut actions = Vec::new();

    if !install.is_empty() {
        let options = InstallOptions {
            removes_nothing: true,
            moves_holds: true,
            ..InstallOptions::default()
        };
        summary.push(format!("install {}", install.join(", ")));
        actions.push(Action::RefreshPackageLists);
        actions.push(Action::Tool(manager.install(&options, install)));
    }
    for (verb, wanted, names) in [("release", false, release), ("hold", true, hold)] {
        if !names.is_empty() {
            summary.push(format!("{verb} {}", names.join(", ")));
            actions.push(Action::Tool(manager.hold(wanted, names)));
        }
    }

    if actions.is_empty() {
        return ResourcePlan::Holds("each package is held at its version".into());
    }
    let summary = summary.join("; ");
    ResourcePlan::change(summary.clone(), [("packages", summary.into())], actions)
}
