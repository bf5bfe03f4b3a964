//! Asks the installed programs themselves. Under an offline root none is run.

use std::time::Duration;

use super::containerd_dump;
use crate::machine::{Command, CommandOutput, Machine};
use crate::node::effective::{NodeConfig, Program};
use crate::node::{Component, Finding, Key, Origin, Version, Versions};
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

        match ask_version(machine, &Program::read(machine, component)?) {
            Ok(answer) => *version = answer,
            Err(failure) => unanswered.push(UnansweredVersion { component, failure }),
        }
    }
    Ok((versions, unanswered))
}

/// `None` if it is not installed or names no version, and under an offline root.
pub(in crate::node) fn ask_version(
    machine: &dyn Machine,
    program: &Program,
) -> Result<Option<Version>, Failure> {
    if !machine.is_live() {
        return Ok(None);
    }
    let finished = run(machine, program, &["--version"])?;
    Ok(finished.and_then(|it| it.stdout.parse().ok()))
}

/// The program's own verdict on its file as it is on disk, or a warning that it gave none. The
/// kubelet has no way to give one.
pub fn validate(machine: &dyn Machine, node: &NodeConfig, component: Component) -> Option<Finding> {
    let program = node.program(component);
    let failure = match ask_validator(machine, node, component) {
        Ok(Verdict::NotAsked) => return None,
        Ok(Verdict::Refuses(refusal)) => return Some(refusal),
        Ok(Verdict::Accepts { output }) => return containerd_dump::ignored_keys(program, &output),
        Err(failure) => failure,
    };

    let at = Origin::file(program.config_path.as_ref()?);
    let message = format!("this file was not validated: {failure}");
    let fix = "check again once the program can be run";
    Some(Finding::warning(Reason::RulesSkipped, &at, message, fix))
}

/// An error if the program refuses its file, or if containerd would start without one of
/// `new_keys`. An `Err` if the validator did not finish.
pub(in crate::node) fn run_validator(
    machine: &dyn Machine,
    node: &NodeConfig,
    component: Component,
    new_keys: &[Key],
) -> Result<Option<Finding>, Failure> {
    Ok(match ask_validator(machine, node, component)? {
        Verdict::NotAsked => None,
        Verdict::Refuses(refusal) => Some(refusal),
        Verdict::Accepts { output } => {
            containerd_dump::not_in_force(node.program(component), &output, new_keys)
        }
    })
}

enum Verdict {
    /// The program has no validator, or nothing to validate.
    NotAsked,
    Accepts {
        output: String,
    },
    Refuses(Finding),
}

fn ask_validator(
    machine: &dyn Machine,
    node: &NodeConfig,
    component: Component,
) -> Result<Verdict, Failure> {
    let program = node.program(component);
    let path = program.main_document().and_then(|it| it.path.to_str());

    let arguments = match (component, path) {
        _ if !machine.is_live() => None,
        (Component::Containerd, Some(path)) => Some(vec!["--config", path, "config", "dump"]),
        (Component::Docker, _) if node.versions.docker >= Some(Version(23, 0)) => {
            docker_arguments(program, path)
        }
        _ => None,
    };
    let Some(arguments) = arguments else {
        return Ok(Verdict::NotAsked);
    };

    Ok(match run(machine, program, &arguments)? {
        None => Verdict::NotAsked,
        Some(finished) if finished.code == 0 => Verdict::Accepts {
            output: finished.stdout,
        },
        Some(refused) => Verdict::Refuses(refusal(program, &refused.stderr)),
    })
}

/// With the unit's flags, which dockerd holds against its file. `--validate` comes first, where no
/// flag can take it for its value, and so start a daemon.
fn docker_arguments<'a>(docker: &'a Program, path: Option<&'a str>) -> Option<Vec<&'a str>> {
    let written = docker.invocation.iter().flat_map(|it| &it.arguments);
    let flags: Vec<&str> = written.map(|argument| argument.text.as_str()).collect();

    // A `%` may be one of systemd's specifiers, which are not expanded.
    let are_usable = !flags.is_empty()
        && !docker.is_wrapped()
        && docker.flag("validate").is_none()
        && !flags.iter().any(|flag| flag.contains('%'));
    if are_usable {
        return Some([vec!["--validate"], flags].concat());
    }
    Some(vec!["--validate", "--config-file", path?])
}

fn refusal(program: &Program, stderr: &str) -> Finding {
    // After a bad flag, dockerd goes on to explain its usage.
    let mut lines = stderr.lines().filter(|line| !line.trim().is_empty());
    let about_flag = lines.clone().find(|line| line.contains(" flag"));
    let words = about_flag.or(lines.next_back()).unwrap_or_default();
    let words = Key::default().redacted(&words.into());

    let at = program.place_of(&[""]);
    let message = format!(
        "{} refuses this file: {}",
        program.component,
        words.as_str().unwrap_or_default()
    );
    Finding::error(
        Reason::RefusedByProgram,
        &at,
        message,
        "correct what it names",
    )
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
