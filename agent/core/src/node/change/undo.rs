//! Puts a node back as it was before a change. Each step can be repeated, so a crash only delays it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::health::Doctor;
use super::record::Pending;
use crate::engine::Owed;
use crate::machine::{Action, Machine, Verb};
use crate::node::Component;
use crate::systemd::is_unit_path;
use crate::{Failure, Reason};

pub(super) fn restore(
    machine: &mut dyn Machine,
    pending: &Pending,
    doctor: Doctor<'_>,
) -> Result<(), Failure> {
    let told = |component| pending.told.get(&component).map_or(&[][..], Vec::as_slice);
    let control = |machine: &mut dyn Machine, verb, component: Component| {
        machine.perform(&Action::Control {
            verb,
            unit: component.unit(),
        })
    };
    // A kubelet that was stopped for its checkpoints must not rewrite them while they are put back.
    for component in Component::ALL
        .into_iter()
        .filter(|component| told(*component).contains(&Verb::Stop))
    {
        control(machine, Verb::Stop, component)?;
    }
    for (path, saved) in &pending.files {
        let path = path.clone();
        machine.perform(&match saved {
            Some(saved) => {
                let contents = STANDARD.decode(&saved.base64).map_err(|error| {
                    Failure::cannot(Reason::StateCorrupt, "restore", path.display(), error)
                })?;
                Action::Write {
                    path,
                    contents,
                    attributes: saved.attributes,
                }
            }
            None => Action::Remove { path },
        })?;
    }
    for (name, value) in &pending.sysctls {
        machine.perform(&Action::SetSysctl {
            name: name.clone(),
            value: value.clone(),
        })?;
    }
    if machine.is_live() && pending.files.keys().any(|path| is_unit_path(path)) {
        machine.perform(&Action::ReloadUnits)?;
    }
    for component in Component::ALL {
        let last = told(component)
            .iter()
            .copied()
            .filter(|verb| *verb >= Verb::Stop)
            .max();
        // A program that will not come back is the verification's to report, with its log.
        let _ = match (pending.passed.get(&component), last) {
            (Some(probe), Some(Verb::Reload)) if doctor.look(machine, component, probe).is_ok() => {
                control(machine, Verb::Reload, component)
            }
            (Some(probe), None) if doctor.look(machine, component, probe).is_ok() => continue,
            (Some(_), _) => control(machine, Verb::Restart, component),
            (None, Some(_)) if machine.unit(&component.unit())?.found => {
                control(machine, Verb::Restart, component)
            }
            (None, Some(_)) => control(machine, Verb::Stop, component),
            (None, None) => continue,
        };
        if let Some(probe) = pending.passed.get(&component) {
            let _ = doctor.wait(machine, component, probe);
        }
    }
    if Owed::load(machine)? == pending.owed {
        Ok(())
    } else {
        pending.owed.save(machine)
    }
}
