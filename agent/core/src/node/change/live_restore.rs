//! Keeps docker's containers alive through a restart.
//!
//! dockerd stops them both when it exits and when it starts without `live-restore`. So that is
//! switched on first, by SIGHUP, and is never rolled back. A dockerd that cannot be asked is taken
//! to have containers.
//!
//! See <https://docs.docker.com/engine/daemon/live-restore/>, and the uses of `LiveRestoreEnabled`
//! in <https://github.com/moby/moby/blob/v27.3.1/daemon/daemon.go>.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::health::{HealthChecker, is_stopped};
use super::journal::unhealthy;
use super::probe::Prober;
use crate::Failure;
use crate::machine::{Action, Attributes, Machine, Verb, missing_parents};
use crate::node::document::Document;
use crate::node::effective::{NodeConfig, Program, docker};
use crate::node::profile::{ProfilePlan, needs_drain};
use crate::node::{Component, Finding, Key};

const KEY: &str = "live-restore";
const SWITCH_ON_TIMEOUT: Duration = Duration::from_secs(30);

/// What must come first, so that a plan stops none of docker's containers.
pub(super) enum DockerRestart {
    /// dockerd is not restarted, is stopped, has no containers, or keeps them alive already.
    Harmless,
    /// [`switch_on`] makes it harmless.
    NeedsLiveRestore { socket: PathBuf },
    /// It would stop containers, or nobody can tell.
    NeedsDrain(Box<Finding>),
}

/// Asks systemd and dockerd what the plan would do to the containers. Changes nothing.
pub(super) fn assess(
    machine: &dyn Machine,
    plan: &ProfilePlan,
    before: &NodeConfig,
    after: &NodeConfig,
    prober: &dyn Prober,
) -> Result<DockerRestart, Failure> {
    let old = before.program(Component::Docker);
    let new = after.program(Component::Docker);

    let is_restarted = plan.restarts(Component::Docker)
        || (plan.restarts(Component::Containerd) && docker::restarts_with_containerd(old));
    if !is_restarted {
        return assess_reload(machine, plan, old, prober);
    }

    // systemd is asked first, since a call to a stopped dockerd would start it.
    let state = machine.unit(&Component::Docker.unit())?;
    if is_stopped(&state) {
        return Ok(DockerRestart::Harmless);
    }
    if !state.active {
        return Ok(unknown_containers(new, "it is starting or stopping"));
    }
    let Some(socket) = docker::socket(old) else {
        return Ok(unknown_containers(new, "it listens on no Unix socket"));
    };
    let status = match prober.docker(&socket) {
        Ok(status) => status,
        Err(failure) => return Ok(unknown_containers(new, &failure.message)),
    };

    Ok(match status.running_containers {
        0 => DockerRestart::Harmless,
        count if !has_live_restore(new) => {
            let harm = format!("which without live-restore stops its running containers ({count})");
            refusal(new, &harm)
        }
        _ if status.live_restore && has_live_restore(old) => DockerRestart::Harmless,
        _ => DockerRestart::NeedsLiveRestore { socket },
    })
}

/// A file that dockerd refuses on SIGHUP would stop its next start, and only its events tell.
fn assess_reload(
    machine: &dyn Machine,
    plan: &ProfilePlan,
    docker: &Program,
    prober: &dyn Prober,
) -> Result<DockerRestart, Failure> {
    if plan.verb_for(Component::Docker) == Some(Verb::Reload)
        && machine.unit(&Component::Docker.unit())?.active
        && let Some(socket) = docker::socket(docker)
        && let Err(failure) = prober.docker_reloaded_at(&socket)
    {
        let harm = format!(
            "this change reloads dockerd, which cannot be asked whether it took its file: {failure}"
        );
        return Ok(DockerRestart::NeedsDrain(
            needs_drain(&docker.place_of(&[KEY]), harm).into(),
        ));
    }
    Ok(DockerRestart::Harmless)
}

fn has_live_restore(docker: &Program) -> bool {
    docker.settings.switch(&[KEY]) == Some(true)
}

fn unknown_containers(docker: &Program, cause: &str) -> DockerRestart {
    let harm = format!("which cannot be asked whether that would stop containers: {cause}");
    refusal(docker, &harm)
}

fn refusal(docker: &Program, harm: &str) -> DockerRestart {
    let at = docker.place_of(&[KEY]);
    let finding = needs_drain(&at, format!("this change restarts dockerd, {harm}"));
    DockerRestart::NeedsDrain(finding.into())
}

/// Sets `live-restore` in the running dockerd, and waits until it confirms that on `socket`.
pub(super) fn switch_on(
    machine: &mut dyn Machine,
    before: &NodeConfig,
    socket: &Path,
    checker: HealthChecker<'_>,
) -> Result<(), Failure> {
    let began = machine.elapsed();

    let docker = before.program(Component::Docker);
    if let Some(path) = &docker.config_path {
        write_key(machine, docker, path)?;
    }
    machine.perform(&Action::Control {
        verb: Verb::Reload,
        unit: Component::Docker.unit(),
    })?;

    let prober = checker.prober;
    let confirmed = checker.poll(machine, SWITCH_ON_TIMEOUT, &|| {
        prober.docker(socket).is_ok_and(|it| it.live_restore)
    });
    if !confirmed {
        let why = "it did not switch live-restore on, so it was not restarted";
        return Err(unhealthy(machine, Component::Docker, why, began));
    }
    Ok(())
}

fn write_key(machine: &mut dyn Machine, docker: &Program, path: &Path) -> Result<(), Failure> {
    let document = Document::read_or_empty(machine, path, docker.format())?;
    let mut wanted = document.value.clone();
    Key::of(&[KEY]).set(&mut wanted, true.into());

    let path = machine.resolve(path)?;
    let mut actions = missing_parents(machine, &path, Attributes::mode(0o755))?;
    actions.push(Action::Write {
        path,
        contents: document.rewritten(&wanted)?.into_bytes(),
        attributes: Attributes::default(),
    });

    for action in &actions {
        machine.perform(action)?;
    }
    Ok(())
}
