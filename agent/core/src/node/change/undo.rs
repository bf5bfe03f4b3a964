//! Puts a node back as it was before a change. Each step can be repeated, so a crash only delays
//! it.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::health::{Liveness, is_stopped};
use super::options::ConvergeOptions;
use super::record::{SavedFile, UndoLog};
use crate::engine::PendingRestarts;
use crate::machine::{Action, Attributes, FileKind, Machine, Verb};
use crate::node::Component;
use crate::systemd::is_unit_path;
use crate::{Failure, Reason};

/// What an undo has done.
#[derive(Default)]
pub(super) struct Undone {
    /// Those that it wrote or removed.
    pub files: Vec<PathBuf>,
    /// Each of its actions, in words.
    actions: Vec<String>,
}

impl Undone {
    /// `None` if there was nothing to undo.
    pub fn summary(&self) -> Option<String> {
        (!self.actions.is_empty()).then(|| self.actions.join(", "))
    }
}

/// Puts back the files, the sysctls, the programs and the restarts that were pending, in that
/// order. A step that fails does not stop the others; the result names each such step.
pub(super) fn restore(
    machine: &mut dyn Machine,
    log: &UndoLog,
    options: &ConvergeOptions<'_>,
    undone: &mut Undone,
) -> Result<(), Failure> {
    let mut failures = Vec::new();

    // An undo that is stuck touches no program again until it can write the rest of its files.
    if log.is_stuck {
        restore_files(machine, log, undone, &mut failures);
        incomplete(&failures, undone)?;
    }

    // A kubelet that was stopped for its checkpoints must not rewrite them while they are put back.
    for component in Component::ALL {
        if log.verbs_sent_to(component).contains(&Verb::Stop) {
            failures.extend(control(machine, Verb::Stop, component).err());
        }
    }

    restore_files(machine, log, undone, &mut failures);
    for (name, value) in &log.sysctls {
        let action = Action::SetSysctl {
            name: name.clone(),
            value: value.clone(),
        };
        match machine.perform(&action) {
            Ok(_) => undone.actions.push(format!("set {name} to {value}")),
            Err(failure) => failures.push(failure),
        }
    }
    if machine.is_live() && log.files.keys().any(|path| is_unit_path(path)) {
        failures.extend(machine.perform(&Action::ReloadUnits).err());
    }

    for component in Component::ALL {
        failures.extend(restore_program(machine, log, component, options, undone).err());
    }
    incomplete(&failures, undone)?;

    if PendingRestarts::load(machine)? != log.owed {
        log.owed.save(machine)?;
    }
    Ok(())
}

/// Fails with all of `failures`, if there are any.
fn incomplete(failures: &[Failure], undone: &Undone) -> Result<(), Failure> {
    let Some(first) = failures.first() else {
        return Ok(());
    };

    let mut message = "the undo is incomplete, and the next pass goes on with it".to_owned();
    for failure in failures {
        message += &format!("; {failure}");
    }
    if let Some(summary) = undone.summary() {
        message += &format!("; so far: {summary}");
    }
    Err(Failure::new(first.reason.clone(), message))
}

fn restore_files(
    machine: &mut dyn Machine,
    log: &UndoLog,
    undone: &mut Undone,
    failures: &mut Vec<Failure>,
) {
    // On a full disk, the room that one file gives back may be what another needs.
    for is_last_round in [false, true] {
        for path in log.files.keys().chain(log.links.keys()) {
            let restored = match log.links.get(path) {
                Some(Some(target)) => restore_link(machine, path, target),
                _ => restore_file(machine, path, log.files.get(path).and_then(Option::as_ref)),
            };
            match restored {
                Ok(None) => {}
                Ok(Some(verb)) => {
                    undone.files.push(path.clone());
                    undone.actions.push(format!("{verb} {}", path.display()));
                }
                Err(failure) if is_last_round => failures.push(failure),
                Err(_) => {}
            }
        }
    }
}

/// Says what it did. A file that is as it was needs no write, which is likely to fail if the
/// change's own did.
fn restore_file(
    machine: &mut dyn Machine,
    path: &Path,
    saved: Option<&SavedFile>,
) -> Result<Option<&'static str>, Failure> {
    let found = machine.inspect(path)?;
    let path = path.to_owned();

    let Some(saved) = saved else {
        if found.is_none() {
            return Ok(None);
        }
        machine.perform(&Action::Remove { path })?;
        return Ok(Some("remove"));
    };

    let contents = STANDARD
        .decode(&saved.base64)
        .map_err(|error| Failure::cannot(Reason::StateCorrupt, "restore", path.display(), error))?;
    if found.is_some_and(|entry| Attributes::of(&entry) == saved.attributes)
        && machine
            .read(&path)
            .is_ok_and(|it| it.as_ref() == Some(&contents))
    {
        return Ok(None);
    }

    machine.perform(&Action::Write {
        path,
        contents,
        attributes: saved.attributes,
    })?;
    Ok(Some("put back"))
}

fn restore_link(
    machine: &mut dyn Machine,
    path: &Path,
    target: &Path,
) -> Result<Option<&'static str>, Failure> {
    let (path, target) = (path.to_owned(), target.to_owned());
    let found = machine.inspect(&path)?.map(|entry| entry.kind);
    if found == Some(FileKind::Link(target.clone())) {
        return Ok(None);
    }

    machine.perform(&Action::Link { path, target })?;
    Ok(Some("put back"))
}

fn restore_program(
    machine: &mut dyn Machine,
    log: &UndoLog,
    component: Component,
    options: &ConvergeOptions<'_>,
    undone: &mut Undone,
) -> Result<(), Failure> {
    let Some(verb) = verb_to_restore(machine, log, component, options)? else {
        return Ok(());
    };
    undone.actions.push(format!("{verb} {}", component.unit()));

    // A program that will not come back is the verification's to report, with its log.
    let _ = control(machine, verb, component);
    if let Some(probe) = log.passed.get(&component) {
        let _ = options.health_checker().wait_for(machine, component, probe);
    }
    Ok(())
}

/// What makes a program run on its old files again; `None` if it is to be left alone.
fn verb_to_restore(
    machine: &dyn Machine,
    log: &UndoLog,
    component: Component,
    options: &ConvergeOptions<'_>,
) -> Result<Option<Verb>, Failure> {
    let sent = log.verbs_sent_to(component).iter().copied();
    let strongest = sent.filter(|verb| *verb >= Verb::Stop).max();
    let kept_its_process = matches!(strongest, None | Some(Verb::Reload));

    // Only a change that restarts dockerd has made sure that its containers outlive a restart.
    let must_not_restart = component == Component::Docker && kept_its_process && !options.drained;

    let Some(probe) = log.passed.get(&component) else {
        // It did not work before either, so only what the change did to it is taken back.
        if strongest.is_none() {
            return Ok(None);
        }
        let state = machine.unit(&component.unit())?;
        return Ok(if !state.found {
            Some(Verb::Stop)
        } else if must_not_restart && !is_stopped(&state) {
            strongest
        } else {
            Some(Verb::Restart)
        });
    };

    if !kept_its_process {
        return Ok(Some(Verb::Restart));
    }
    let checker = options.health_checker();
    Ok(match checker.liveness(machine, component, probe)? {
        Liveness::Answers => strongest,
        Liveness::Silent if must_not_restart => strongest,
        Liveness::Silent | Liveness::Stopped => Some(Verb::Restart),
    })
}

fn control(machine: &mut dyn Machine, verb: Verb, component: Component) -> Result<(), Failure> {
    let unit = component.unit();
    machine.perform(&Action::Control { verb, unit }).map(drop)
}
