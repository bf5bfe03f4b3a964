//! Puts a node back as it was before a change. Each step can be repeated, so a crash only delays
//! it.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::health::{Liveness, is_stopped};
use super::options::ConvergeOptions;
use super::record::{SavedFile, UndoLog};
use crate::engine::PendingRestarts;
use crate::machine::{Action, Machine, Verb};
use crate::node::Component;
use crate::systemd::is_unit_path;
use crate::{Failure, Reason};

/// Puts back the files, the sysctls, the programs and the restarts that were pending, in that
/// order.
pub(super) fn restore(
    machine: &mut dyn Machine,
    log: &UndoLog,
    options: &ConvergeOptions<'_>,
) -> Result<(), Failure> {
    // A kubelet that was stopped for its checkpoints must not rewrite them while they are put back.
    for component in Component::ALL {
        if log.verbs_sent_to(component).contains(&Verb::Stop) {
            control(machine, Verb::Stop, component)?;
        }
    }

    for (path, saved) in &log.files {
        restore_file(machine, path, saved.as_ref())?;
    }
    for (name, value) in &log.sysctls {
        machine.perform(&Action::SetSysctl {
            name: name.clone(),
            value: value.clone(),
        })?;
    }
    if machine.is_live() && log.files.keys().any(|path| is_unit_path(path)) {
        machine.perform(&Action::ReloadUnits)?;
    }

    for component in Component::ALL {
        let Some(verb) = verb_to_restore(machine, log, component, options)? else {
            continue;
        };

        // A program that will not come back is the verification's to report, with its log.
        let _ = control(machine, verb, component);
        if let Some(probe) = log.passed.get(&component) {
            let _ = options.health_checker().wait_for(machine, component, probe);
        }
    }

    if PendingRestarts::load(machine)? != log.owed {
        log.owed.save(machine)?;
    }
    Ok(())
}

fn restore_file(
    machine: &mut dyn Machine,
    path: &Path,
    saved: Option<&SavedFile>,
) -> Result<(), Failure> {
    let path = path.to_owned();
    let action = match saved {
        None => Action::Remove { path },
        Some(saved) => Action::Write {
            contents: STANDARD.decode(&saved.base64).map_err(|error| {
                Failure::cannot(Reason::StateCorrupt, "restore", path.display(), error)
            })?,
            attributes: saved.attributes,
            path,
        },
    };
    machine.perform(&action).map(drop)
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
