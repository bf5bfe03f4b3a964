//! Keeps docker's containers alive through a restart. dockerd stops them both when it exits and when
//! it starts without `live-restore`, so that is switched on first, by SIGHUP, and is never rolled back.

use std::time::Duration;

use super::health::{Doctor, Probe, probes, unhealthy};
use crate::Failure;
use crate::machine::{Action, Attributes, Machine, Verb};
use crate::node::document::Document;
use crate::node::effective::Node;
use crate::node::profile::{Plan, is_tied_to_containerd, needs_drain};
use crate::node::{Component, Finding, Key};
use crate::resource::missing_parents;

pub(super) enum Need {
    Nothing,
    /// To be switched on before the change.
    SwitchOn,
    Drain(Box<Finding>),
}

pub(super) fn need(
    machine: &dyn Machine,
    plan: &Plan,
    (before, after): (&Node, &Node),
    doctor: Doctor<'_>,
) -> Result<Need, Failure> {
    let (old, new) = (
        before.program(Component::Docker),
        after.program(Component::Docker),
    );
    let with_containerd = plan.restarts(Component::Containerd)
        && old.unit.as_ref().is_some_and(is_tied_to_containerd);
    if !(plan.restarts(Component::Docker) || with_containerd)
        || !machine.unit(&Component::Docker.unit())?.active
    {
        return Ok(Need::Nothing);
    }
    let Some(Probe::Docker(socket)) =
        probes(before, &[Component::Docker]).remove(&Component::Docker)
    else {
        return Ok(Need::Nothing);
    };
    let Ok(status) = doctor.prober.docker(&socket) else {
        return Ok(Need::Nothing);
    };
    let is_on = |program: &crate::node::effective::Program| {
        program.settings.switch(&["live-restore"]) == Some(true)
    };
    Ok(match status.running_containers {
        0 => Need::Nothing,
        count if !is_on(new) => {
            let why = format!(
                "this change restarts dockerd, which without live-restore stops its running containers ({count})"
            );
            Need::Drain(needs_drain(&new.place(&Key::of(&["live-restore"])), why).into())
        }
        _ if status.live_restore && is_on(old) => Need::Nothing,
        _ => Need::SwitchOn,
    })
}

pub(super) fn switch_on(
    machine: &mut dyn Machine,
    before: &Node,
    doctor: Doctor<'_>,
) -> Result<(), Failure> {
    let (docker, began) = (before.program(Component::Docker), machine.elapsed());
    let (Some(path), Some(socket)) = (
        &docker.config_path,
        crate::node::effective::docker::socket(docker),
    ) else {
        return Ok(());
    };
    let document = Document::parse(
        path,
        docker.format(),
        &machine.read_text(path)?.unwrap_or_default(),
    )
    .map_err(|finding| *finding)?;
    let mut wanted = document.value.clone();
    wanted["live-restore"] = true.into();
    let path = machine.resolve(path)?;
    let mut actions = missing_parents(machine, &path, Attributes::mode(0o755))?;
    actions.push(Action::Write {
        path,
        contents: document.rewritten(&wanted)?.into_bytes(),
        attributes: Attributes::default(),
    });
    actions.push(Action::Control {
        verb: Verb::Reload,
        unit: Component::Docker.unit(),
    });
    actions
        .iter()
        .try_for_each(|action| machine.perform(action).map(drop))?;
    let is_on = || {
        doctor
            .prober
            .docker(&socket)
            .is_ok_and(|status| status.live_restore)
    };
    match doctor.until(machine, Duration::from_secs(30), is_on) {
        true => Ok(()),
        false => Err(unhealthy(
            machine,
            Component::Docker,
            "it did not switch live-restore on, so it was not restarted",
            began,
        )),
    }
}
