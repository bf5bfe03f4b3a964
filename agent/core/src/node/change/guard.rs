//! Stands between the engine and the machine during a change. It saves how to undo each action
//! before it lets it through, and lets a start succeed only once the program answers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::health::{Doctor, Probe, Probes, unhealthy};
use super::record::{Pending, Record, SavedFile};
use crate::Failure;
use crate::engine::{Label, Owed};
use crate::machine::{Action, Attributes, Command, Entry, Files, Finished, Machine, Verb};
use crate::node::effective::Node;
use crate::node::profile::Owned;
use crate::node::{Component, Scope, validate};
use crate::systemd::{UnitName, UnitState};

pub(super) struct Guard<'a> {
    pub machine: &'a mut dyn Machine,
    pub record: &'a mut Record,
    pub scope: Scope,
    pub doctor: Doctor<'a>,
    /// The node as it will be, and the keys that plimsoll will then own.
    pub node: &'a Node,
    pub owned: &'a Owned,
    pub before: &'a Probes,
    pub after: &'a Probes,
    /// The programs that did not take the change.
    pub failed: Vec<Component>,
    pub write_failed: bool,
}

impl Guard<'_> {
    /// Opens the change, or goes on with the one that a crash left open.
    fn note(&mut self, add: impl FnOnce(&mut Pending)) -> Result<(), Failure> {
        let mut next = self.record.clone();
        let mut pending = match next.pending.take() {
            Some(pending) => pending,
            None => {
                let passes = |(component, probe): &(Component, Probe)| {
                    self.doctor.look(self.machine, *component, probe).is_ok()
                };
                let passed = self.before.clone().into_iter().filter(passes).collect();
                Pending {
                    passed,
                    owned: next.owned.clone(),
                    owed: Owed::load(self.machine)?,
                    ..Pending::default()
                }
            }
        };
        add(&mut pending);
        next.pending = Some(pending);
        next.owned = next.owned.joined_with(self.owned);
        next.save(self.machine, self.scope)?;
        *self.record = next;
        Ok(())
    }

    fn save_file(&mut self, path: &Path) -> Result<(), Failure> {
        let found = self.inspect(path)?.zip(self.read(path)?);
        let saved = found.map(|(entry, bytes)| SavedFile {
            base64: STANDARD.encode(bytes),
            attributes: Attributes::of(&entry),
        });
        self.note(|pending| {
            pending.files.entry(path.to_owned()).or_insert(saved);
        })
    }

    fn control(
        &mut self,
        action: &Action,
        verb: Verb,
        component: Component,
    ) -> Result<(), Failure> {
        if let Some(refusal) = (verb >= Verb::Start)
            .then(|| validate(self.machine, self.node, component))
            .flatten()
        {
            return Err(refusal.into());
        }
        self.note(|pending| {
            let told = pending.told.entry(component).or_default();
            told.extend(Some(verb).filter(|verb| !told.contains(verb)));
        })?;
        let (began, prober) = (self.machine.elapsed(), self.doctor.prober);
        let reloaded = match (verb, &self.after[&component]) {
            (Verb::Reload, Probe::Docker(socket)) => prober
                .docker_reloaded_at(socket)
                .ok()
                .map(|last| (socket, last)),
            _ => None,
        };
        if let Err(failure) = self.machine.perform(action) {
            return Err(unhealthy(
                self.machine,
                component,
                failure.message.lines().next().unwrap_or_default(),
                began,
            ));
        }
        // A reload that dockerd refuses still exits 0, and the file would then stop its next start.
        if let Some((socket, last)) = reloaded
            && !self
                .doctor
                .until(self.machine, Duration::from_secs(20), || {
                    prober
                        .docker_reloaded_at(socket)
                        .is_ok_and(|now| now > last)
                })
        {
            return Err(unhealthy(
                self.machine,
                component,
                "it did not accept its file on SIGHUP",
                began,
            ));
        }
        if verb == Verb::Stop {
            Ok(())
        } else {
            self.doctor
                .wait(self.machine, component, &self.after[&component])
        }
    }
}

impl Machine for Guard<'_> {
    fn perform(&mut self, action: &Action) -> Result<Option<Finished>, Failure> {
        match action {
            Action::Write { path, .. } | Action::Remove { path } => {
                return self
                    .save_file(path)
                    .and_then(|()| self.machine.perform(action))
                    .inspect_err(|_| self.write_failed = true);
            }
            Action::SetSysctl { name, .. } => {
                if let Some(before) = name.read(self.machine)? {
                    self.note(|pending| {
                        pending.sysctls.entry(name.clone()).or_insert(before);
                    })?;
                }
            }
            Action::Control { verb, unit } if *verb >= Verb::Stop => {
                if let Some(&component) = self
                    .after
                    .keys()
                    .find(|component| component.unit() == *unit)
                {
                    return self
                        .control(action, *verb, component)
                        .map(|()| None)
                        .inspect_err(|_| self.failed.push(component));
                }
            }
            _ => {}
        }
        self.machine.perform(action)
    }

    fn save_record(&mut self, name: &str, record: &Value) -> Result<(), Failure> {
        // The engine is about to owe a restart; an undo must know what was owed before.
        if self.record.pending.is_none() {
            self.note(|_| {})?;
        }
        self.machine.save_record(name, record)
    }

    fn step_begins(&mut self, done: usize, total: usize, label: &Label) -> bool {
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

    fn query(&self, command: &Command) -> Result<Finished, Failure> {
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

impl Files for Guard<'_> {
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
