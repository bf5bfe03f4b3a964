//! Stands between the engine and the machine during a change. It saves how to undo each action
//! before it lets it through, and lets a start succeed only once the program answers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::health::{HealthChecker, Liveness};
use super::journal::unhealthy;
use super::probe::{Probe, Probes};
use super::proof::PodBaseline;
use super::record::{NodeRecord, SavedFile, UndoLog};
use crate::Failure;
use crate::engine::PendingRestarts;
use crate::machine::{
    Action, Attributes, Command, CommandOutput, Entry, FileKind, Files, Machine, StepLabel,
    SysctlName, Verb,
};
use crate::node::check::run_validator;
use crate::node::effective::NodeConfig;
use crate::node::profile::OwnedSettings;
use crate::node::{Component, Key, ProfileScope};
use crate::systemd::{UnitName, UnitState};

const RELOAD_TIMEOUT: Duration = Duration::from_secs(20);

/// What went wrong while the graph ran.
#[derive(Default)]
pub(super) struct ApplyFailures {
    /// The programs that did not take the change.
    pub programs: Vec<Component>,
    /// A pod started before the change, and none does now.
    pub broke_pods: bool,
    /// A write failed, or a read that the change depends on. That says nothing of the profile.
    pub machine_at_fault: bool,
    /// A program did not answer a question that had to come before its restart or reload.
    pub was_unanswered: bool,
}

/// A [`Machine`] that keeps an [`UndoLog`] in the node's record.
pub(super) struct UndoRecorder<'a> {
    pub machine: &'a mut dyn Machine,
    pub record: &'a mut NodeRecord,
    pub scope: ProfileScope,
    pub drained: bool,
    pub checker: HealthChecker<'a>,
    /// The node as it will be.
    pub node_after: &'a NodeConfig,
    /// The keys that plimsoll will then own.
    pub owned_after: &'a OwnedSettings,
    /// Those that containerd must show to be in force before it is restarted.
    pub new_containerd_keys: &'a [Key],
    pub probes_before: &'a Probes,
    pub probes_after: &'a Probes,
    /// Set if a pod has just started.
    pub pod_before: Option<PodBaseline>,
    /// See [`UndoLog::was_heard`].
    pub was_heard: bool,
    pub failures: ApplyFailures,
}

impl UndoRecorder<'_> {
    /// Adds to the log and saves it. Opens the change, or goes on with one that a crash left open.
    fn update_log(&mut self, add: impl FnOnce(&mut UndoLog)) -> Result<(), Failure> {
        let mut next = self.record.clone();
        let mut log = match next.pending.take() {
            Some(log) => log,
            None => self.new_log().inspect_err(|_| self.blame_machine())?,
        };
        add(&mut log);

        next.pending = Some(log);
        next.owned = next.owned.joined_with(self.owned_after);
        next.save(self.machine, self.scope)?;
        *self.record = next;
        Ok(())
    }

    /// Notes which programs work. One that was wrongly left out could be broken with no rollback,
    /// so the change does not begin if systemd cannot be asked.
    fn new_log(&self) -> Result<UndoLog, Failure> {
        let mut passed = Probes::new();
        for (&component, probe) in self.probes_before {
            if self.checker.liveness(self.machine, component, probe)? == Liveness::Answers {
                passed.insert(component, probe.clone());
            }
        }

        Ok(UndoLog {
            passed,
            pod: self.pod_before.clone(),
            was_heard: self.was_heard,
            owned: self.record.owned.clone(),
            owed: PendingRestarts::load(self.machine)?,
            ..UndoLog::default()
        })
    }

    fn blame_machine(&mut self) {
        self.failures.machine_at_fault = true;
    }

    fn note_unanswered(&mut self) {
        self.blame_machine();
        self.failures.was_unanswered = true;
    }

    fn save_file(&mut self, path: &Path) -> Result<(), Failure> {
        let found = self.inspect(path)?.zip(self.read(path)?);
        let saved = found.map(|(entry, bytes)| SavedFile {
            base64: STANDARD.encode(bytes),
            attributes: Attributes::of(&entry),
        });

        // Only the first copy is from before the change.
        self.update_log(|log| {
            log.files.entry(path.to_owned()).or_insert(saved);
        })
    }

    /// Saves what an action is about to replace or remove.
    fn save_path(&mut self, action: &Action, path: &Path) -> Result<(), Failure> {
        let target = match (self.inspect(path)?.map(|entry| entry.kind), action) {
            (Some(FileKind::Link(target)), Action::Link { .. } | Action::Remove { .. }) => {
                Some(target)
            }
            (None, Action::Link { .. }) => None,
            _ => return self.save_file(path),
        };

        self.update_log(|log| {
            log.links.entry(path.to_owned()).or_insert(target);
        })
    }

    fn save_sysctl(&mut self, name: &SysctlName) -> Result<(), Failure> {
        let Some(before) = name.read(self.machine)? else {
            return Ok(());
        };
        self.update_log(|log| {
            log.sysctls.entry(name.clone()).or_insert(before);
        })
    }

    /// Stops, starts, reloads or restarts a program, and waits until it answers.
    fn control(&mut self, verb: Verb, component: Component, probe: &Probe) -> Result<(), Failure> {
        if verb >= Verb::Start {
            self.validate_config(verb, component)?;
        }
        let last_reload = match (verb, probe) {
            (Verb::Reload, Probe::Docker(socket)) => {
                self.last_docker_reload(socket)?.map(|at| (socket, at))
            }
            _ => None,
        };

        self.update_log(|log| {
            let sent = log.verbs_sent.entry(component).or_default();
            if !sent.contains(&verb) {
                sent.push(verb);
            }
        })?;

        let began = self.machine.elapsed();
        let unit = component.unit();
        if let Err(failure) = self.machine.perform(&Action::Control { verb, unit }) {
            let why = failure.message.lines().next().unwrap_or_default();
            return Err(unhealthy(self.machine, component, why, began));
        }

        // A reload that dockerd refuses still exits 0, and the file would then stop its next start.
        if let Some((socket, last)) = last_reload
            && !self.docker_reloads_after(socket, last)
        {
            let why = "it did not accept its file on SIGHUP";
            return Err(unhealthy(self.machine, component, why, began));
        }

        if verb == Verb::Stop {
            return Ok(());
        }
        self.checker.wait_for(self.machine, component, probe)
    }

    /// Lets the program's own validator refuse its file.
    fn validate_config(&mut self, verb: Verb, component: Component) -> Result<(), Failure> {
        match run_validator(
            self.machine,
            self.node_after,
            component,
            self.new_containerd_keys,
        ) {
            Ok(None) => Ok(()),
            Ok(Some(refusal)) => Err(refusal.into()),
            // A program that is stopped has nothing to lose by a try.
            Err(_) if verb == Verb::Start => Ok(()),
            Err(failure) => {
                self.note_unanswered();
                Err(failure)
            }
        }
    }

    /// `None` if dockerd does not say, and the node is drained: then the reload goes unconfirmed.
    fn last_docker_reload(&mut self, socket: &Path) -> Result<Option<u64>, Failure> {
        match self.checker.prober.docker_reloaded_at(socket) {
            Ok(at) => Ok(Some(at)),
            Err(_) if self.drained => Ok(None),
            Err(failure) => {
                self.note_unanswered();
                Err(failure)
            }
        }
    }

    /// dockerd logs an event once it has applied its file: see `Reload` in
    /// <https://github.com/moby/moby/blob/v27.3.1/daemon/reload.go>.
    fn docker_reloads_after(&self, socket: &Path, last: u64) -> bool {
        let prober = self.checker.prober;
        self.checker.poll(self.machine, RELOAD_TIMEOUT, &|| {
            prober.docker_reloaded_at(socket).is_ok_and(|at| at > last)
        })
    }
}

impl Machine for UndoRecorder<'_> {
    fn perform(&mut self, action: &Action) -> Result<Option<CommandOutput>, Failure> {
        match action {
            Action::Write { path, .. } | Action::Link { path, .. } | Action::Remove { path } => {
                self.save_path(action, path)
                    .and_then(|()| self.machine.perform(action))
                    .inspect_err(|_| self.blame_machine())
            }

            Action::SetSysctl { name, .. } => {
                self.save_sysctl(name)?;
                self.machine.perform(action)
            }

            Action::Control { verb, unit } if *verb >= Verb::Stop => {
                let mut probes = self.probes_after.iter();
                let Some((&component, probe)) = probes.find(|(it, _)| it.unit() == *unit) else {
                    return self.machine.perform(action);
                };
                self.control(*verb, component, probe)
                    .inspect_err(|_| self.failures.programs.push(component))?;
                Ok(None)
            }

            _ => self.machine.perform(action),
        }
    }

    fn save_record(&mut self, name: &str, record: &Value) -> Result<(), Failure> {
        // The engine is about to note a restart; an undo must know which were pending before.
        if self.record.pending.is_none() {
            self.update_log(|_| {})?;
        }
        self.machine.save_record(name, record)
    }

    fn step_begins(&mut self, done: usize, total: usize, label: &StepLabel) -> bool {
        // A change that stopped half way would fail its verification, and be rejected for good.
        self.machine.step_begins(done, total, label);
        true
    }

    fn is_live(&self) -> bool {
        self.machine.is_live()
    }

    fn unit(&self, name: &UnitName) -> Result<UnitState, Failure> {
        self.machine.unit(name)
    }

    fn packages(&self) -> Result<BTreeMap<String, String>, Failure> {
        self.machine.packages()
    }

    fn query(&self, command: &Command) -> Result<CommandOutput, Failure> {
        self.machine.query(command)
    }

    fn record(&self, name: &str) -> Result<Option<Value>, Failure> {
        self.machine.record(name)
    }

    fn elapsed(&self) -> Duration {
        self.machine.elapsed()
    }

    fn sleep(&self, time: Duration) {
        self.machine.sleep(time);
    }
}

impl Files for UndoRecorder<'_> {
    fn inspect(&self, path: &Path) -> Result<Option<Entry>, Failure> {
        self.machine.inspect(path)
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        self.machine.read(path)
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>, Failure> {
        self.machine.list(directory)
    }

    fn resolve(&self, path: &Path) -> Result<PathBuf, Failure> {
        self.machine.resolve(path)
    }
}
