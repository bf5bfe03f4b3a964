//! `plimsoll status`: asks the agent how it is doing.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_host::state::StateDir;
use plimsoll_proto::agent::{Condition, Status};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::config::GlobalArgs;
use crate::daemon::socket;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};
use crate::output::progress::ProgressLine;

/// An agent that is alive answers at once, whatever its pass is doing.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const RECONNECT_DELAY: Duration = Duration::from_millis(100);

#[derive(Args, Debug)]
pub struct Arguments {
    /// Wait this long for the agent to be neither progressing nor failing
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    wait: u32,
    /// Ask the agent that manages this offline root
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

/// An agent that does not answer is no error of this command: its conditions are unknown.
pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let state = global.state(arguments.root.as_deref());
    let answer = block_on(ask(&state, arguments.wait))?;
    let exit = answer.as_ref().map_or(Exit::Progressing, exit_for);

    if arguments.wait > 0 && exit != Exit::Holds {
        let how = match (&answer, exit) {
            (Err(_), _) => "no agent answers",
            (_, Exit::Failed) => "the agent is failing",
            _ => "the agent is still progressing, and may yet finish",
        };
        let _ = writeln!(
            std::io::stderr(),
            "plimsoll: stopped waiting after {} s: {how}",
            arguments.wait
        );
    }

    match &answer {
        Ok(status) => global.output.print(&document(status), |_| table(status)),
        Err(failure) => global
            .output
            .print(&unanswered(failure), |_| format!("Unknown: {failure}")),
    }
    Ok(exit)
}

async fn ask(state: &StateDir, wait_seconds: u32) -> Result<Status, Failure> {
    let mut latest = Err(socket::unreachable(state, "it does not answer"));

    if wait_seconds == 0 {
        let first = socket::follow_status(state, |_| true);
        return timeout(ANSWER_LIMIT, first).await.unwrap_or(latest);
    }

    let limit = Duration::from_secs(wait_seconds.into());
    let _ = timeout(limit, follow_until_settled(state, &mut latest)).await;
    latest
}

/// Keeps `latest` up to date, through restarts of the agent too.
async fn follow_until_settled(state: &StateDir, latest: &mut Result<Status, Failure>) {
    let mut line = ProgressLine::default();
    loop {
        let followed = socket::follow_status(state, |status| {
            *latest = Ok(status.clone());
            show_progress(status, &mut line);
            exit_for(status) == Exit::Holds
        });
        let Err(failure) = followed.await else {
            return;
        };

        *latest = Err(failure);
        sleep(RECONNECT_DELAY).await;
    }
}

fn show_progress(status: &Status, line: &mut ProgressLine) {
    if let Some(condition) = holding(status, "Failing").or(holding(status, "Progressing")) {
        line.show(&condition.message);
    }
}

/// The condition of this type, if it is true.
fn holding<'a>(status: &'a Status, name: &str) -> Option<&'a Condition> {
    status
        .conditions
        .iter()
        .find(|condition| condition.r#type == name && condition.status == "True")
}

fn exit_for(status: &Status) -> Exit {
    match (holding(status, "Failing"), holding(status, "Progressing")) {
        (Some(_), _) => Exit::Failed,
        (None, Some(_)) => Exit::Progressing,
        (None, None) => Exit::Holds,
    }
}

fn document(status: &Status) -> Value {
    json!({
        "conditions": status.conditions.iter().map(condition_json).collect::<Value>(),
        "generation": null_if_empty(&status.generation),
        "paused_until": null_if_empty(&status.paused_until),
    })
}

fn condition_json(condition: &Condition) -> Value {
    json!({
        "type": condition.r#type,
        "status": condition.status,
        "reason": condition.reason,
        "message": condition.message,
        "since": condition.since,
    })
}

/// Protocol buffers have no null.
fn null_if_empty(text: &str) -> Value {
    if text.is_empty() {
        Value::Null
    } else {
        text.into()
    }
}

fn unanswered(failure: &Failure) -> Value {
    let mut status = Status::default();
    for name in ["Available", "Progressing", "Failing"] {
        status.conditions.push(Condition {
            r#type: name.into(),
            status: "Unknown".into(),
            reason: failure.reason.to_string(),
            message: failure.message.clone(),
            since: format!("{:.0}", Timestamp::now()),
        });
    }

    let mut document = document(&status);
    document["error"] = json!(failure);
    document
}

fn table(status: &Status) -> String {
    status.conditions.iter().map(row).collect()
}

fn row(condition: &Condition) -> String {
    let Condition {
        r#type: name,
        status,
        reason,
        message,
        since,
    } = condition;
    format!("{name:<12} {status:<8} since {since}  {reason}: {message}\n")
}
