//! `plimsoll pause` and `plimsoll resume`: keep the agent's hands off the node for a while.
//! The pause is a record, so it also binds an agent that starts later.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use jiff::{Span, SpanRelativeTo, Timestamp};
use plimsoll_core::agent::PauseRecord;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::StateDir;
use serde_json::json;

use crate::config::GlobalArgs;
use crate::daemon::{records, socket};
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};

/// For the pass that is running.
const WAIT_LIMIT: Duration = Duration::from_secs(600);

#[derive(Args, Debug)]
pub struct PauseArguments {
    /// How long, such as 30m or 1h30m; at most 7d
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_length)]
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

/// Returns once the agent has nothing running.
pub fn pause(arguments: &PauseArguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let pause = PauseRecord::lasting(arguments.length, Timestamp::now());
    set(Some(pause), &arguments.agent, global)
}

/// Returns once the agent has seen that the pause is over.
pub fn resume(arguments: &ResumeArguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    set(None, arguments, global)
}

fn set(
    pause: Option<PauseRecord>,
    arguments: &ResumeArguments,
    global: &GlobalArgs,
) -> Result<Exit, CommandError> {
    let state = global.state(arguments.root.as_deref());
    records::set_pause(&state, pause).map_err(CommandError::failed)?;

    let until = pause.map(|pause| pause.until);
    block_on(wait_until_heeded(&state, until))??;

    let until = until.map(|until| format!("{until:.0}"));
    global
        .output
        .print(&json!({"paused_until": until}), |_| match &until {
            Some(until) => format!("Paused until {until}"),
            None => "Not paused".into(),
        });
    Ok(Exit::Holds)
}

async fn wait_until_heeded(state: &StateDir, until: Option<Timestamp>) -> Result<(), CommandError> {
    let heeded = socket::follow_status(state, |status| {
        // The agent moves the end if the clock is set back.
        let until = match records::load_pause(state) {
            Ok(Some(stored)) if until.is_some() => Some(stored.until),
            _ => until,
        };
        let expected = until.map_or(String::new(), |until| format!("{until:.0}"));
        status.paused_until == expected || until.is_some_and(|until| until <= Timestamp::now())
    });

    // With no agent to ask there is no pass to wait for.
    if tokio::time::timeout(WAIT_LIMIT, heeded).await.is_ok() {
        return Ok(());
    }

    let message = format!(
        "recorded, but the agent's pass is still running after {} s",
        WAIT_LIMIT.as_secs()
    );
    Err(CommandError {
        exit: Exit::Progressing,
        failure: Failure::new(Reason::PassRunning, message),
    })
}

fn parse_length(text: &str) -> Result<Duration, &'static str> {
    match to_duration(text) {
        Ok(length) if !length.is_zero() && length <= PauseRecord::LONGEST => Ok(length),
        _ => Err("give a number with a unit, such as 90s, 30m or 1h30m, of at most 7d"),
    }
}

fn to_duration(text: &str) -> Result<Duration, jiff::Error> {
    let span: Span = text.parse()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours())?
        .try_into()
}
