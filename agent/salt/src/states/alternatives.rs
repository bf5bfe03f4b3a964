//! `alternatives.install`, `remove`, `set` and `auto`.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3007.1/salt/states/alternatives.py>. Salt 3008
//! has only the execution module that it calls.

use std::path::Path;

use plimsoll_core::machine::{FileKind, Machine};
use plimsoll_core::{Failure, Reason};

use super::plan::unchanged;
use super::tool::{one_word, run, tool, tool_resource};
use super::{BuildResult, DeclaredState, RunResult};

/// Red Hat's `alternatives` answers to this name too.
const PROGRAM: &str = "update-alternatives";

/// How it exits for a name that it does not know.
const UNKNOWN_NAME: i32 = 2;

/// Builds `alternatives.install`. As in Salt, a path that is registered keeps its priority.
pub fn install(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let name = one_word(&state.name, "name")?;
    let link = state.params.required("link")?;
    let path = state.params.required("path")?;
    let priority = state.params.required("priority")?;

    tool_resource(move |context| {
        if is_registered(context.machine, &name, &path)? {
            return Ok(unchanged(&name));
        }
        let command = tool(PROGRAM, &["--install", &link, &name, &path, &priority]);
        Ok(run(command, "register", &path))
    })
}

/// Builds `alternatives.remove`.
pub fn remove(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let name = one_word(&state.name, "name")?;
    let path = state.params.required("path")?;

    tool_resource(move |context| {
        if !is_registered(context.machine, &name, &path)? {
            return Ok(unchanged(&name));
        }
        let command = tool(PROGRAM, &["--remove", &name, &path]);
        Ok(run(command, "unregister", &path))
    })
}

/// Builds `alternatives.set`.
pub fn set(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let name = one_word(&state.name, "name")?;
    let path = state.params.required("path")?;

    tool_resource(move |context| {
        let link = Path::new("/etc/alternatives").join(&name);
        let found = context.machine.inspect(&link)?;
        if found.is_some_and(|entry| entry.kind == FileKind::Link((&path).into())) {
            return Ok(unchanged(&name));
        }

        if !is_registered(context.machine, &name, &path)? {
            let cause = format!("it is no alternative for {name}; use `alternatives.install`");
            return Err(Failure::cannot(
                Reason::FileNotFound,
                "choose",
                &path,
                cause,
            ));
        }
        Ok(run(
            tool(PROGRAM, &["--set", &name, &path]),
            "choose",
            &path,
        ))
    })
}

/// Builds `alternatives.auto`.
pub fn auto(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let name = one_word(&state.name, "name")?;

    tool_resource(move |context| {
        let description = describe(context.machine, &name)?;
        let heading = description.lines().next().unwrap_or_default();
        if heading.ends_with(" auto mode") || heading.ends_with(" is auto.") {
            return Ok(unchanged(&name));
        }
        let command = tool(PROGRAM, &["--auto", &name]);
        Ok(run(command, "let priority choose", &name))
    })
}

fn is_registered(machine: &dyn Machine, name: &str, path: &str) -> RunResult<bool> {
    let start = format!("{path} - ");
    let description = describe(machine, name)?;
    Ok(description.lines().any(|line| line.starts_with(&start)))
}

/// Empty for a name that has no alternatives.
fn describe(machine: &dyn Machine, name: &str) -> RunResult<String> {
    let output = machine.query(&tool(PROGRAM, &["--display", name]))?;

    // Red Hat's says nothing, and Debian's has the same exit code for every error.
    let complaint = output.stderr.trim();
    if output.code == UNKNOWN_NAME
        && (complaint.is_empty() || complaint.contains("no alternatives"))
    {
        return Ok(String::new());
    }
    output.or_failure(Reason::ToolFailed, "ask", PROGRAM)
}
