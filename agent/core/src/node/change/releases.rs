//! What a change of `[programs]` adds to a change: the downloads before it, the rules for a step
//! from one release to another, and the proof that the new file is the one that runs.

use std::path::Path;

use super::health::HealthResult;
use super::probe::NodeIdentity;
use super::report::ConvergeReport;
use super::transaction::Transaction;
use crate::engine::{Mode, StepOutcome, StepReport};
use crate::machine::Machine;
use crate::node::check::ask_version;
use crate::node::effective::{NodeConfig, Program, credentials, kubelet};
use crate::node::profile::{ProfilePlan, has_pods, label, needs_drain, without_plimsoll};
use crate::node::programs::{self, Build, ProgramName, Slot};
use crate::node::{Component, Finding, Origin, Profile, ProfileScope, Version, Versions};
use crate::{Failure, Reason};

const DAEMONS: [(ProgramName, Component); 2] = [
    (ProgramName::Containerd, Component::Containerd),
    (ProgramName::Kubelet, Component::Kubelet),
];

impl Transaction<'_> {
    /// Fetches and checks each declared release that the store lacks. A dry run only says so.
    pub fn stage_releases(
        &mut self,
        profile: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<Vec<Build>, Failure> {
        if profile.programs.is_empty() {
            return Ok(Vec::new());
        }
        let builds = profile.programs.builds(&self.architecture()?)?;

        for (number, build) in builds.iter().enumerate() {
            if programs::is_staged(self.machine, build)? {
                continue;
            }

            let release = format!("{} {}", build.name, build.version);
            let step = label(&format!("download {release}"), "program.staged", &release);
            let mut report = if self.options.mode == Mode::Apply || self.options.may_stage {
                self.machine.step_begins(number, builds.len(), &step);
                programs::stage(self.machine, build)?;
                StepReport::new(step, StepOutcome::Changed, format!("download {release}"))
            } else {
                let outcome = StepOutcome::Pending(Vec::new());
                StepReport::new(step, outcome, format!("would download {release}"))
            };

            report.changes.insert("new".into(), release.into());
            done.package_steps.push(report);
        }

        self.judge_new_agent(&builds)?;
        Ok(builds)
    }

    /// An image may be for another architecture than the machine that builds it.
    fn architecture(&self) -> Result<String, Failure> {
        let mut found = None;
        if !self.machine.is_live() {
            found = programs::architecture_of(self.machine, Path::new("/bin/sh"))?;
        }

        let measured = self.options.facts.hardware.architecture.as_deref();
        Ok(found.or(measured).unwrap_or(std::env::consts::ARCH).into())
    }

    /// The versions that the configuration is to be checked for. A daemon that the profile no longer
    /// declares goes back to the file that its own unit names.
    pub fn versions_after(&self, builds: &[Build]) -> Result<Versions, Failure> {
        let mut versions = self.options.versions;
        if self.options.scope != ProfileScope::Node {
            return Ok(versions);
        }

        for (name, component) in DAEMONS {
            let version = match builds.iter().find(|it| it.name == name) {
                Some(build) => build.minor(),
                None if Slot::Current.read(self.machine, name)?.is_none() => continue,
                None => {
                    let files =
                        without_plimsoll(self.machine, ProfileScope::Node, &self.record.owned)?;
                    ask_version(self.machine, &Program::read(&files, component)?)?
                }
            };

            match component {
                Component::Kubelet => versions.kubelet = version,
                _ => versions.containerd = version,
            }
        }
        Ok(versions)
    }

    /// What stands in the way of a step to another minor release. A patch release needs nothing.
    pub fn upgrade_obstacles(
        &self,
        plan: &ProfilePlan,
        before: &NodeConfig,
        after: &NodeConfig,
    ) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        for (name, component) in DAEMONS {
            let [old, new] = [before, after].map(|node| node.versions.of(component));
            if !self.machine.is_live() || !plan.switches(name) || (old == new && old.is_some()) {
                continue;
            }
            let at = Origin::file(Slot::Current.path(name));

            let objection = match (component, old, new) {
                (Component::Kubelet, _, Some(new)) => {
                    self.api_server_objection(before, old, new)?
                }
                (_, Some(old), Some(new)) if has_run_pods(self.machine, before)? => {
                    programs::containerd_jump(old, new)
                }
                _ => None,
            };

            // Nothing is to be drained for a step that is refused anyway.
            if let Some(message) = objection {
                let fix = format!("choose another `version` in [programs.{name}] for now");
                findings.push(Finding::error(Reason::VersionSkew, &at, message, fix));
            } else if !self.options.drained && has_pods(self.machine)? {
                let [old, new] =
                    [old, new].map(|it| it.map_or("unknown".into(), |it| it.to_string()));
                let why = format!("going from {name} {old} to {new} may restart every container");
                findings.push(needs_drain(&at, why));
            }
        }
        Ok(findings)
    }

    fn api_server_objection(
        &self,
        node: &NodeConfig,
        old: Option<Version>,
        new: Version,
    ) -> Result<Option<String>, Failure> {
        let has_joined = credentials::has_joined(self.machine, node.program(Component::Kubelet))?;
        let Some(identity) = NodeIdentity::of(self.machine, node).filter(|_| has_joined) else {
            return Ok(None);
        };

        Ok(match self.options.prober.api_server_version(&identity?) {
            Ok(api_server) => programs::kubelet_skew(new, api_server),
            // The way back must stay open while the API server is down.
            Err(_) if old > Some(new) => None,
            Err(failure) => Some(format!(
                "kubelet {new} may be newer than its API server, whose version is unknown: {failure}"
            )),
        })
    }

    /// Whether each daemon that the change has started runs the file of its declared release.
    pub fn confirm_releases(&self, profile: &Profile) -> HealthResult {
        let sent = self.record.pending.as_ref();
        for (name, component) in DAEMONS {
            let is_declared = profile.programs.has(name);
            if is_declared && sent.is_some_and(|log| !log.verbs_sent_to(component).is_empty()) {
                self.confirm_release(name, component)
                    .map_err(|failure| (component, failure))?;
            }
        }
        Ok(())
    }

    fn confirm_release(&self, name: ProgramName, component: Component) -> Result<(), Failure> {
        let file = name.current_executable();
        let pid = self.machine.unit(&component.unit())?.main_pid;

        // A script is never the file that runs.
        let is_script = programs::architecture_of(self.machine, &file)?.is_none();
        if is_script || programs::runs(self.machine, &pid.to_string(), &file)? {
            return Ok(());
        }

        let message = format!(
            "{name} answers, but its process does not run {}",
            file.display()
        );
        Err(Failure::new(Reason::WrongVersion, message))
    }
}

/// A runtime that has never had a pod has no data to carry over.
fn has_run_pods(machine: &dyn Machine, node: &NodeConfig) -> Result<bool, Failure> {
    let directory = kubelet::root_directory(node.program(Component::Kubelet));
    Ok(machine.exists(&directory.join("cpu_manager_state"))? || has_pods(machine)?)
}
