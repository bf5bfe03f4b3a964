//! Puts the releases of `[programs]` in use: the links that name them, and what makes each unit
//! follow those links. The agent's own release is `agent`'s.

use std::path::{Path, PathBuf};

use super::desired::DesiredProgram;
use super::plan::ProfilePlan;
use crate::engine::{PlanContext, Resource, ResourcePlan};
use crate::machine::{Action, Attributes, FileKind, Files, missing_parents};
use crate::node::effective::{NodeConfig, Program, containerd, exec_start_origin};
use crate::node::programs::{Build, ProgramName, Programs, STORE, Slot, executables_in};
use crate::node::{Component, Finding, Origin};
use crate::resource::Absent;
use crate::systemd::{SERVICE_PATH, variable};
use crate::{Failure, Reason};

/// A symbolic link that the profile keeps.
#[derive(Clone)]
pub(in crate::node) struct LinkEdit {
    pub program: ProgramName,
    pub path: PathBuf,
    /// `None` removes it.
    pub target: Option<PathBuf>,
    /// The daemon to restart when it changes.
    pub reader: Option<Component>,
}

impl LinkEdit {
    fn new(program: ProgramName, path: PathBuf, target: Option<PathBuf>) -> Self {
        Self {
            program,
            path,
            target,
            reader: None,
        }
    }

    /// Those that make `build` the current release, or with `None` leave the program without one.
    pub(super) fn switch(
        files: &dyn Files,
        name: ProgramName,
        build: Option<&Build>,
    ) -> Result<Vec<Self>, Failure> {
        let found = Slot::Current.read(files, name)?;
        let wanted = build.map(Build::id);

        let mut links = Vec::new();
        if found.is_some() && found != wanted {
            links.push(Self::new(name, Slot::Previous.path(name), found.clone()));
        }
        if found.is_some() || wanted.is_some() {
            links.push(Self {
                reader: name.daemon(),
                ..Self::new(name, Slot::Current.path(name), wanted)
            });
        }
        Ok(links)
    }

    pub(super) fn holds(&self, files: &dyn Files) -> Result<bool, Failure> {
        let found = files.inspect(&self.path)?.map(|entry| entry.kind);
        Ok(found == self.target.clone().map(FileKind::Link))
    }

    pub(super) fn action(&self) -> Action {
        let path = self.path.clone();
        match self.target.clone() {
            Some(target) => Action::Link { path, target },
            None => Action::Remove { path },
        }
    }
}

impl Resource for LinkEdit {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let path = self.path.clone();
        let Some(target) = &self.target else {
            return Absent { path }.plan(context);
        };

        let link = format!("{} to {}", path.display(), target.display());
        if self.holds(context.machine)? {
            return Ok(ResourcePlan::Holds(format!("linked: {link}")));
        }

        let mut actions = missing_parents(context.machine, &path, Attributes::mode(0o755))?;
        actions.push(self.action());
        let changes = [("new", target.to_string_lossy().into())];
        Ok(ResourcePlan::change(
            format!("link {link}"),
            changes,
            actions,
        ))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

/// Has one daemon's unit start the declared release, and containerd find its shim and runc.
pub(super) fn configure(
    desired: &mut DesiredProgram<'_>,
    programs: &Programs,
    files: &dyn Files,
) -> Result<(), Failure> {
    let component = desired.component();
    let mut declared = ProgramName::ALL.into_iter().filter(|it| programs.has(*it));

    if let Some(name) = declared.find(|it| it.daemon() == Some(component)) {
        match &desired.baseline.invocation {
            Some(wrapped) if desired.baseline.is_wrapped() => {
                let message = format!(
                    "{name} is started through a shell or a container, \
                     so [programs.{name}] would have no effect"
                );
                let fix = "upgrade it where that unit gets it";
                let at = exec_start_origin(wrapped);
                let obstacle = Finding::error(Reason::CannotPassFlag, &at, message, fix);
                desired.findings.push(obstacle);
            }
            _ => desired.executable = Some(name.current_executable()),
        }
    }

    let has_helpers = programs.has(ProgramName::Containerd) || programs.has(ProgramName::Runc);
    if component == Component::Containerd && has_helpers {
        let path = search_path(files, desired.baseline)?;
        desired.environment.push(("PATH", path));
    }
    Ok(())
}

/// containerd looks for a shim in its `PATH` before it looks beside itself, and each shim looks
/// there for runc at every call. Both directories are named whichever is declared, so that declaring
/// the other restarts nothing.
fn search_path(files: &dyn Files, containerd: &Program) -> Result<String, Failure> {
    let own = match &containerd.unit {
        Some(unit) => variable(files, unit, "PATH")?.map(|it| it.text),
        None => None,
    };
    let own = own.filter(|it| !it.contains(['"', '\\', '\n']));

    Ok(format!(
        "{}:{}:{}",
        ProgramName::Containerd.current_bin().display(),
        ProgramName::Runc.current_bin().display(),
        own.as_deref().unwrap_or(SERVICE_PATH)
    ))
}

impl ProfilePlan {
    /// Plans every link, once the files are planned. `before` is the node as it is.
    pub(super) fn add_links(
        &mut self,
        files: &dyn Files,
        builds: &[Build],
        before: &NodeConfig,
        after: &NodeConfig,
    ) -> Result<(), Failure> {
        for name in ProgramName::ALL {
            let build = builds.iter().find(|it| it.name == name);
            let Some(user) = name.user() else {
                continue;
            };

            if build.is_some() {
                self.obstacles.extend(without_effect(name, after));
            }
            if self.components.contains(&user) {
                self.links.extend(LinkEdit::switch(files, name, build)?);
            }
        }

        if self.components.contains(&Component::Containerd) {
            let plugins = builds.iter().find(|it| it.name == ProgramName::CniPlugins);
            self.add_plugin_links(files, plugins, before, after)?;
        }
        Ok(())
    }

    /// The network's own pods put their plugins in containerd's CNI directory, so that stays where
    /// it is. A file there that is not one of these links is never replaced.
    fn add_plugin_links(
        &mut self,
        files: &dyn Files,
        build: Option<&Build>,
        before: &NodeConfig,
        after: &NodeConfig,
    ) -> Result<(), Failure> {
        let name = ProgramName::CniPlugins;
        let [old, new] = [before, after].map(|node| {
            let program = node.program(Component::Containerd);
            PathBuf::from(containerd::cni_bin_directory(program))
        });

        self.plugin_directory = build.map(|_| new.clone());

        let mut linked = Vec::new();
        let mut foreign = Vec::new();
        for plugin in plugins_of(files, build)? {
            let path = new.join(&plugin);
            if files.inspect(&path)?.is_some() && !is_link_into_store(files, &path)? {
                foreign.push(plugin);
                continue;
            }

            linked.push(path.clone());
            let target = name.current_bin().join(plugin);
            self.links.push(LinkEdit::new(name, path, Some(target)));
        }

        if !foreign.is_empty() {
            let message = format!(
                "these files are not plimsoll's, and stay in the place of [programs.{name}]: {}",
                foreign.join(", ")
            );
            let fix = "remove them or their package, or give containerd another `cni.bin_dir`";
            let finding = Finding::error(Reason::Overridden, &Origin::file(&new), message, fix);
            self.note(Some(finding.error_if(linked.is_empty())));
        }

        for directory in [old, new] {
            for entry in files.list(&directory)? {
                let path = directory.join(entry);
                if !linked.contains(&path) && is_link_into_store(files, &path)? {
                    linked.push(path.clone());
                    self.links.push(LinkEdit::new(name, path, None));
                }
            }
        }
        Ok(())
    }

    /// Whether another release of this program is to be current, or none.
    pub fn switches(&self, name: ProgramName) -> bool {
        self.changing.contains(&Slot::Current.path(name))
    }

    /// Whether any program is to be another file than it is.
    pub fn changes_programs(&self) -> bool {
        self.links.iter().any(|it| self.changing.contains(&it.path))
    }
}

/// None while the release has yet to be fetched, as in a dry run.
fn plugins_of(files: &dyn Files, build: Option<&Build>) -> Result<Vec<String>, Failure> {
    match build {
        Some(build) => executables_in(files, &build.directory()),
        None => Ok(Vec::new()),
    }
}

fn is_link_into_store(files: &dyn Files, path: &Path) -> Result<bool, Failure> {
    let kind = files.inspect(path)?.map(|entry| entry.kind);
    Ok(matches!(kind, Some(FileKind::Link(target)) if target.starts_with(STORE)))
}

/// Why the node would not use a declared release.
fn without_effect(name: ProgramName, node: &NodeConfig) -> Option<Finding> {
    if name.user() != Some(Component::Containerd) {
        return None;
    }

    if node.cri() != Some(Component::Containerd) {
        let kubelet = node.program(Component::Kubelet);
        let at = kubelet.place_of(&["containerRuntimeEndpoint"]);
        let message = format!("[programs.{name}] is only for a kubelet that talks to containerd");
        let fix = "upgrade this runtime by its packages";
        return Some(Finding::error(Reason::NotForThisRuntime, &at, message, fix));
    }

    let program = node.program(Component::Containerd);
    let runtime = containerd::default_runtime(&program.settings.value);
    let key = match name {
        ProgramName::Runc => runtime.join(&["options", "BinaryName"]),
        ProgramName::Containerd => runtime.join(&["runtime_path"]),
        _ => return None,
    };
    let named = key.find(&program.settings.value)?.as_str()?;
    if ["", "runc"].contains(&named) || Path::new(named).starts_with(name.current_bin()) {
        return None;
    }

    let message = format!("pods would not use [programs.{name}], because `{key}` names {named}");
    let at = program.place(&key);
    Some(Finding::error(
        Reason::Overridden,
        &at,
        message,
        "set it to \"\"",
    ))
}
