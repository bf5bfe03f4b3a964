//! `plimsoll pause` and `plimsoll resume`: keep the agent's hands off the node for a while.
//! The pause is a record, so it also binds an agent that starts later.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use jiff::{Span, SpanRelativeTo, Timestamp};
use plimsoll_core::{Failure, Reason};
use serde_json::{Value, json};

use crate::commands::status;
use crate::config::GlobalArgs;
use crate::daemon::holds::{PAUSE, Pause};
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};

const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);
/// For the pass that is running.
const WAIT_LIMIT: Duration = Duration::from_secs(600);

#[derive(Args, Debug)]
pub struct PauseArguments {
    /// How long, such as 30m or 1h30m; at most 7d
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    length: Duration,
    #[command(flatten)]
    agent: ResumeArguments,
}

#[derive(Args, Debug)]
pub struct ResumeArguments {
    /// The offline root that the agent manages
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub fn pause(arguments: &PauseArguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    set(
        Some(Timestamp::now() + arguments.length),
        &arguments.agent,
        global,
    )
}

pub fn resume(arguments: &ResumeArguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    set(None, arguments, global)
}

fn set(
    until: Option<Timestamp>,
    arguments: &ResumeArguments,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let state = global.state(arguments.root.as_deref());
    until
        .map_or_else(
            || state.remove(PAUSE),
            |until| state.save(PAUSE, &Pause { until }),
        )
        .map_err(CommandError::failed)?;
    let shown = until.map(|until| format!("{until:.0}"));
    let is_over = || until.is_some_and(|until| until <= Timestamp::now());
    let heeded = status::follow(&state, |status| {
        status.paused_until == shown.as_deref().unwrap_or("") || is_over()
    });
    // With no agent to ask there is no pass to wait for.
    let waited = block_on(async { tokio::time::timeout(WAIT_LIMIT, heeded).await })?;
    if waited.is_err() {
        let message = format!(
            "recorded, but the agent's pass is still running after {} s",
            WAIT_LIMIT.as_secs()
        );
        return Err(CommandError {
            exit: Exit::Progressing,
            failure: Failure::new(Reason::PassRunning, message),
        });
    }
    let table = |_: &Value| {
        shown
            .as_ref()
            .map_or("Not paused".into(), |until| format!("Paused until {until}"))
    };
    global.output.print(&json!({"paused_until": shown}), table);
    Ok(Exit::Holds)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let length = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let length = length
        .ok()
        .and_then(|length| Duration::try_from(length).ok());
    let allowed = length.filter(|length| !length.is_zero() && *length <= LONGEST);
    allowed.ok_or("give a number with a unit, such as 90s, 30m or 1h30m, of at most 7d")
}
