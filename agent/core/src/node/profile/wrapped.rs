//! Flags for a kubelet that a shell or a container starts, as under Magnum's Heat driver. Its unit's
//! line cannot be added to, but it ends in a variable from an environment file, and that can.
//!
//! The last of two flags wins, so nothing of the node's own is taken out.

use std::path::Path;

use super::desired::{DesiredProgram, has_value};
use crate::Reason;
use crate::node::effective::{Program, exec_start_origin};
use crate::node::{Component, Finding};
use crate::systemd::LastVariable;

/// Besides letters and digits, what is left as it is by an environment file and by a shell that
/// splits a variable: no space, quote or wildcard.
const PLAIN_MARKS: &str = "-_=.,:/+@%";

/// The variable that takes the program's flags, if a drop-in cannot.
pub(super) fn flag_variable(program: &Program) -> Option<&LastVariable> {
    let invocation = program.invocation.as_ref()?;
    let variable = invocation.last_variable.as_ref();
    variable.filter(|_| program.component == Component::Kubelet)
}

/// An error for each flag that would not arrive whole, and each path that the container lacks.
pub(super) fn obstacles(desired: &DesiredProgram<'_>, just_upgraded: bool) -> Vec<Finding> {
    let program = desired.baseline;
    let (Some(variable), Some(invocation)) = (flag_variable(program), &program.invocation) else {
        return Vec::new();
    };
    let at = exec_start_origin(invocation);
    let refusal = |message: String, fix| Finding::error(Reason::CannotPassFlag, &at, message, fix);

    let mut obstacles = Vec::new();
    let mut new_values = Vec::new();
    for (name, value) in desired.lacking_flags() {
        if !arrives_whole(value, variable) {
            let message = format!(
                "--{name} would pass through ${}, where a space, a quote or a wildcard \
                 in its value would not stay as it is",
                variable.name
            );
            obstacles.push(refusal(message, "set its key in [kubelet.config] instead"));
        }
        new_values.push((name, value));
    }
    for (key, value) in &desired.keys {
        if let Some(text) = value.as_str().filter(|_| !has_value(program, key, value)) {
            new_values.push((key.last(), text));
        }
    }

    // An earlier release refused such flags, and an upgrade alone restarts nothing.
    if just_upgraded && !desired.lacking_flags().is_empty() {
        let message = "this plimsoll can give the kubelet flags that the one before could not";
        let fix = "run `plimsoll apply`, or let the controller grant it";
        obstacles.push(Finding::error(Reason::NeedsDrain, &at, message, fix));
    }

    let Some(volumes) = &invocation.volumes else {
        return obstacles;
    };
    for (name, value) in new_values {
        if let Some(path) = path_in(name, value)
            && !volumes.iter().any(|volume| path.starts_with(volume))
        {
            let path = path.display();
            let message = format!("`{name}` names {path}, which the kubelet's container lacks");
            obstacles.push(refusal(
                message,
                "use a path under one of that line's volumes",
            ));
        }
    }
    obstacles
}

/// Eviction thresholds need a `<`, which is harmless unless the shell reads it as a part of its
/// script.
fn arrives_whole(value: &str, variable: &LastVariable) -> bool {
    value.chars().all(|c| {
        c.is_ascii_alphanumeric() || PLAIN_MARKS.contains(c) || (c == '<' && !variable.is_in_script)
    })
}

/// A cgroup's name only looks like a path, and every container is given a `resolv.conf`.
fn path_in<'a>(name: &str, value: &'a str) -> Option<&'a Path> {
    let path = Path::new(value.trim_start_matches("unix://"));
    let is_cgroup = name.to_lowercase().contains("cgroup");
    (path.is_absolute() && !is_cgroup && value != "/etc/resolv.conf").then_some(path)
}
