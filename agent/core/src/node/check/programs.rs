//! Asks the installed programs themselves. Under an offline root none is run.

use std::time::Duration;

use crate::machine::{Command, CommandOutput, Machine};
use crate::node::effective::{NodeConfig, Program};
use crate::node::{Component, Finding, Origin, Version, Versions};
use crate::{Failure, Reason};

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// An installed program whose `--version` could not be run to its end.
pub(in crate::node) struct UnansweredVersion {
    pub component: Component,
    pub failure: Failure,
}

/// Fills in the versions that were not given. One that cannot be had stays unknown, and `check`
/// then warns of the rules that it skipped.
pub fn ask_versions(machine: &dyn Machine, given: Versions) -> Result<Versions, Failure> {
    ask_each_version(machine, given).map(|(versions, _)| versions)
}

/// [`ask_versions`], and the programs that failed to answer.
pub(in crate::node) fn ask_each_version(
    machine: &dyn Machine,
    mut versions: Versions,
) -> Result<(Versions, Vec<UnansweredVersion>), Failure> {
    let mut unanswered = Vec::new();
    for (component, version) in [
        (Component::Kubelet, &mut versions.kubelet),
        (Component::Containerd, &mut versions.containerd),
        (Component::Docker, &mut versions.docker),
    ] {
        if version.is_some() || !machine.is_live() {
            continue;
        }

        match run(machine, &Program::read(machine, component)?, &["--version"]) {
            Ok(Some(finished)) => *version = finished.stdout.parse().ok(),
            Ok(None) => {}
            Err(failure) => unanswered.push(UnansweredVersion { component, failure }),
        }
    }
    Ok((versions, unanswered))
}

/// The program's own verdict on its file as it is on disk, or a warning that it gave none. The
/// kubelet has no way to give one.
pub fn validate(machine: &dyn Machine, node: &NodeConfig, component: Component) -> Option<Finding> {
    let failure = match run_validator(machine, node, component) {
        Ok(refusal) => return refusal,
        Err(failure) => failure,
    };

    let at = Origin::file(node.program(component).config_path.as_ref()?);
    let message = format!("this file was not validated: {failure}");
    let fix = "check again once the program can be run";
    Some(Finding::warning(Reason::RulesSkipped, &at, message, fix))
}

/// `None` if the program accepts its file, or has no file or no validator. An `Err` if the
/// validator did not finish.
pub(in crate::node) fn run_validator(
    machine: &dyn Machine,
    node: &NodeConfig,
    component: Component,
) -> Result<Option<Finding>, Failure> {
    let program = node.program(component);
    let path = program.main_document().and_then(|it| it.path.to_str());
    let Some(path) = path.filter(|_| machine.is_live()) else {
        return Ok(None);
    };

    let arguments: &[&str] = match component {
        Component::Containerd => &["--config", path, "config", "dump"],
        Component::Docker if node.versions.docker >= Some(Version(23, 0)) => {
            &["--validate", "--config-file", path]
        }
        _ => return Ok(None),
    };
    let Some(refused) = run(machine, program, arguments)?.filter(|it| it.code != 0) else {
        return Ok(None);
    };

    let at = Origin::file(path);
    let last_words = refused.stderr.lines().last().unwrap_or_default();
    let message = format!("{component} refuses this file: {last_words}");
    let fix = "correct what it names";
    let refusal = Finding::error(Reason::RefusedByProgram, &at, message, fix);
    Ok(Some(refusal))
}

/// `None` if the program is not installed. An `Err` if it cannot be started, is late, or is killed.
fn run(
    machine: &dyn Machine,
    program: &Program,
    arguments: &[&str],
) -> Result<Option<CommandOutput>, Failure> {
    let Some(binary) = program.binary.as_ref().and_then(|path| path.to_str()) else {
        return Ok(None);
    };
    let command = Command {
        time_limit: TIME_LIMIT,
        ..Command::new(binary, arguments.iter().copied())
    };

    let finished = machine.query(&command)?;
    if finished.code < 0 {
        let cause = format!("signal {} ended it", finished.code.unsigned_abs());
        return Err(Failure::cannot(Reason::Unhealthy, "run", binary, cause));
    }
    Ok(Some(finished))
}
