//! What the states that drive one of the system's programs share.

use std::fmt::Display;

use plimsoll_core::engine::{PlanContext, PlannedChange, ResourcePlan};
use plimsoll_core::machine::{Action, Command, Machine};
use plimsoll_core::{Failure, Reason};

use super::plan::one_change;
use super::resource::live_resource;
use super::{BuildResult, PlanResult, RunResult};
use crate::error::{Result, bail};

/// Only the last 1 MiB of an output is kept, so one of about that size may have lost its start.
const MAX_ANSWER_BYTES: usize = 1_000_000;

/// The program and its arguments. It answers in English.
pub fn tool(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program, arguments.iter().copied());
    command.environment.push(("LC_ALL".into(), "C".into()));
    command
}

/// The whole output of a command that only looks, and must succeed.
pub fn ask(machine: &dyn Machine, command: &Command) -> RunResult<String> {
    let output = machine.query(command)?;
    whole(
        output.or_failure(Reason::ToolFailed, "ask", &command.program)?,
        &command.program,
    )
}

/// Fails on an output that may be cut short, so that it is never written back.
pub fn whole(answer: String, program: &str) -> RunResult<String> {
    if answer.len() > MAX_ANSWER_BYTES {
        let cause = "its answer is longer than 1 MB";
        return Err(Failure::cannot(Reason::ToolFailed, "ask", program, cause));
    }
    Ok(answer)
}

/// The plan of a state that runs one command. Its summary is the verb and then the object.
pub fn run(command: Command, verb: &str, object: &dyn Display) -> ResourcePlan {
    let changes = one_change(verb, object.to_string().into());
    ResourcePlan::Change(PlannedChange {
        summary: format!("{verb} {object}"),
        changes,
        actions: vec![Action::Tool(command)],
    })
}

/// The text, if a program would take it for one name, and not for an option.
pub fn one_word(text: &str, key: &str) -> Result<String> {
    let breaks_it = |c: char| c.is_whitespace() || c.is_control();
    if text.is_empty() || text.starts_with('-') || text.contains(breaks_it) {
        bail!("`{key}` must be one word that does not begin with `-`");
    }
    Ok(text.to_owned())
}

/// For a state that needs the running machine, and a program that an earlier state may install.
pub fn tool_resource(plan: impl Fn(&PlanContext<'_>) -> PlanResult + 'static) -> BuildResult {
    live_resource(move |context| allow_for_pending(context, plan(context)))
}

/// In a dry run, a missing program, file or user is no failure if an earlier state might supply it.
pub fn allow_for_pending(context: &PlanContext<'_>, plan: PlanResult) -> PlanResult {
    let is_missing = |reason: &Reason| {
        matches!(
            reason,
            Reason::CommandNotRun | Reason::FileNotFound | Reason::UnknownAccount
        )
    };

    match plan {
        Err(failure) if context.changes_pending && is_missing(&failure.reason) => {
            Ok(ResourcePlan::change(
                "try this once the earlier changes are made".to_owned(),
                [("lacks", failure.message.into())],
                Vec::new(),
            ))
        }
        other => other,
    }
}
