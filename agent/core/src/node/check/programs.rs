//! Asks the installed programs themselves. Under an offline root none is run.

use std::time::Duration;

use crate::machine::{Command, Finished, Machine};
use crate::node::effective::{Node, Origin, Program};
use crate::node::{Component, Finding, Version, Versions};
use crate::{Failure, Reason};

/// Fills in the versions that were not given.
pub fn ask_versions(machine: &dyn Machine, given: Versions) -> Result<Versions, Failure> {
    let ask = |given: Option<Version>, component| -> Result<_, Failure> {
        if given.is_some() || !machine.is_live() {
            return Ok(given);
        }
        let answer = run(machine, &Program::read(machine, component)?, &["--version"]);
        Ok(answer.and_then(|finished| finished.stdout.parse().ok()))
    };
    Ok(Versions {
        kubelet: ask(given.kubelet, Component::Kubelet)?,
        containerd: ask(given.containerd, Component::Containerd)?,
        docker: ask(given.docker, Component::Docker)?,
    })
}

/// The program's own verdict on the file as it is on disk. The kubelet has no way to give one.
pub fn validate(machine: &dyn Machine, node: &Node, component: Component) -> Option<Finding> {
    let program = node.program(component);
    let path = program
        .main_document()
        .filter(|_| machine.is_live())?
        .path
        .to_str()?;
    let finished = match component {
        Component::Containerd => run(machine, program, &["--config", path, "config", "dump"]),
        Component::Docker if node.versions.docker >= Some(Version(23, 0)) => {
            run(machine, program, &["--validate", "--config-file", path])
        }
        _ => None,
    };
    let said = finished.filter(|finished| finished.code > 0)?.stderr;
    let message = format!(
        "{component} refuses this file: {}",
        said.lines().last().unwrap_or_default()
    );
    Some(Finding::error(
        Reason::RefusedByProgram,
        &Origin::file(path),
        message,
        "correct what it names",
    ))
}

fn run(machine: &dyn Machine, program: &Program, arguments: &[&str]) -> Option<Finished> {
    let command = Command::new(
        program.binary.as_ref()?.to_str()?,
        arguments.iter().copied(),
    );
    machine
        .query(&Command {
            time_limit: Duration::from_secs(120),
            ..command
        })
        .ok()
}
