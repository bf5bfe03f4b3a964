//! What the agent itself tells and asks systemd. Passes have their own way to it.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

const QUERY_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    StoppedCleanly,
    /// Failed, or unknown.
    Other,
}

/// Never blocks: a status line is not worth stalling the agent for.
pub fn notify(message: &str) {
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else {
        return;
    };
    let address = name.strip_prefix('@').map_or_else(
        || SocketAddr::from_pathname(&name),
        SocketAddr::from_abstract_name,
    );
    let sent = address.and_then(|address| {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to_addr(message.as_bytes(), &address)
    });
    if let Err(error) = sent {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// How often systemd wants to hear that the agent is alive.
pub fn watchdog_interval() -> Option<Duration> {
    let limit: u64 = std::env::var("WATCHDOG_USEC").ok()?.parse().ok()?;
    (limit > 0).then(|| Duration::from_micros(limit / 3))
}

pub async fn is_shutting_down() -> bool {
    let asked = systemctl(&["is-system-running"], &[], QUERY_LIMIT).await;
    asked.is_ok_and(|output| output.stdout.trim_ascii() == b"stopping")
}

/// Those of the units that are in this state.
pub async fn units_that_are(wanted: Activity, units: &[String]) -> Vec<String> {
    if units.is_empty() {
        return Vec::new();
    }
    let Ok(output) = systemctl(
        &["show", "--property=ActiveState,Result"],
        units,
        QUERY_LIMIT,
    )
    .await
    else {
        return Vec::new();
    };
    let shown = String::from_utf8_lossy(&output.stdout);
    let found = units.iter().zip(shown.split("\n\n").map(activity));
    found
        .filter(|(_, found)| *found == wanted)
        .map(|(unit, _)| unit.clone())
        .collect()
}

pub async fn control(verb: &[&str], units: &[String], limit: Duration) -> Result<(), String> {
    let output = systemctl(verb, units, limit).await?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(output.stderr.trim_ascii()).into())
    }
}

fn activity(shown: &str) -> Activity {
    let value = |key: &str| shown.lines().find_map(|line| line.strip_prefix(key));
    match (value("ActiveState="), value("Result=")) {
        (Some("active" | "activating" | "reloading"), _) => Activity::Running,
        (Some("inactive" | "deactivating"), Some("success")) => Activity::StoppedCleanly,
        _ => Activity::Other,
    }
}

async fn systemctl(
    verb: &[&str],
    units: &[String],
    limit: Duration,
) -> Result<std::process::Output, String> {
    let mut command = Command::new("systemctl");
    command
        .args(verb)
        .args(units)
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let ended = tokio::time::timeout(limit, command.output()).await;
    ended
        .map_err(|_| format!("not done after {} s", limit.as_secs()))?
        .map_err(|error| format!("systemctl: {error}"))
}
