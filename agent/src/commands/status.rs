//! `plimsoll status`: asks the agent how it is doing.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::StateDir;
use plimsoll_proto::agent::{Condition, Status, WatchStatusRequest};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::config::GlobalArgs;
use crate::daemon::socket;
use crate::event_loop::block_on;
use crate::exit::{CommandError, Exit};
use crate::output::progress;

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

pub fn run(arguments: &Arguments, global: &GlobalArgs) -> Result<Exit, CommandError> {
    let state = global.state(arguments.root.as_deref());
    let found = block_on(wait_until_settled(&state, arguments.wait))?;
    let exit = found.as_ref().map_or(Exit::Progressing, exit_for);
    if arguments.wait > 0 && exit != Exit::Holds {
        let how = match (&found, exit) {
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
    global.output.print(
        &found.map_or_else(|failure| unanswered(&failure), |status| document(&status)),
        table,
    );
    Ok(exit)
}

async fn wait_until_settled(state: &StateDir, seconds: u32) -> Result<Status, Failure> {
    if seconds == 0 {
        return timeout(ANSWER_LIMIT, follow(state, |_| true))
            .await
            .unwrap_or_else(|_| Err(silent(state)));
    }
    let (mut latest, mut line) = (Err(silent(state)), progress::Line::default());
    let waiting = async {
        loop {
            let is_settled = |status: &Status| {
                latest = Ok(status.clone());
                if let Some(condition) =
                    holding(status, "Failing").or(holding(status, "Progressing"))
                {
                    line.show(&condition.message);
                }
                exit_for(status) == Exit::Holds
            };
            let Err(failure) = follow(state, is_settled).await else {
                return;
            };
            latest = Err(failure);
            sleep(RECONNECT_DELAY).await;
        }
    };
    let _ = timeout(Duration::from_secs(seconds.into()), waiting).await;
    latest
}

/// Gives the first status that `is_wanted` accepts.
pub async fn follow(
    state: &StateDir,
    mut is_wanted: impl FnMut(&Status) -> bool,
) -> Result<Status, Failure> {
    let lost = |status: tonic::Status| unreachable(state, status.message());
    let mut client = socket::connect(state)
        .await
        .map_err(|error| match error.kind() {
            std::io::ErrorKind::PermissionDenied => {
                unreachable(state, "permission denied; run as root")
            }
            _ => unreachable(state, &format!("{error}; is plimsoll.service running?")),
        })?;
    let mut statuses = client
        .watch_status(WatchStatusRequest {})
        .await
        .map_err(lost)?
        .into_inner();
    while let Some(status) = statuses.message().await.map_err(lost)? {
        if is_wanted(&status) {
            return Ok(status);
        }
    }
    Err(unreachable(state, "it stopped"))
}

fn unreachable(state: &StateDir, cause: &str) -> Failure {
    Failure::cannot(
        Reason::AgentUnreachable,
        "ask the agent at",
        socket::path(state).display(),
        cause,
    )
}

fn silent(state: &StateDir) -> Failure {
    unreachable(state, "it does not answer")
}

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
    let condition = |it: &Condition| json!({"type": it.r#type, "status": it.status, "reason": it.reason, "message": it.message, "since": it.since});
    let set = |text: &str| {
        if text.is_empty() {
            Value::Null
        } else {
            text.into()
        }
    };
    json!({
        "conditions": status.conditions.iter().map(condition).collect::<Value>(),
        "generation": set(&status.generation),
        "paused_until": set(&status.paused_until),
    })
}

fn unanswered(failure: &Failure) -> Value {
    let unknown = |name: &str| Condition {
        r#type: name.into(),
        status: "Unknown".into(),
        reason: failure.reason.to_string(),
        message: failure.message.clone(),
        since: format!("{:.0}", jiff::Timestamp::now()),
    };
    let conditions = ["Available", "Progressing", "Failing"].map(unknown).into();
    let mut document = document(&Status {
        conditions,
        ..Status::default()
    });
    document["error"] = json!(failure);
    document
}

fn table(document: &Value) -> String {
    if let Some(message) = document["error"]["message"].as_str() {
        return format!("Unknown: {message}");
    }
    let row = |condition: &Value| {
        let [name, status, since, reason, message] =
            ["type", "status", "since", "reason", "message"]
                .map(|key| condition[key].as_str().unwrap_or_default());
        format!("{name:<12} {status:<8} since {since}  {reason}: {message}\n")
    };
    document["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .map(row)
        .collect()
}
