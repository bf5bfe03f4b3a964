//! Two calls of the Docker Engine API. A restart is decided on them, so a reply that does not count
//! the containers is an error, and never means that there are none.

use std::path::Path;

use bytes::Bytes;
use plimsoll_core::node::DockerStatus;
use plimsoll_core::{Failure, Reason};
use serde::Deserialize;
use tokio::net::UnixStream;

use super::local;
use crate::http::escape;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SystemInfo {
    containers_running: u64,
    /// An engine that does not mention live restore does not have it.
    live_restore_enabled: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    time_nano: u64,
}

/// What a restart of dockerd would do to its containers.
pub(super) fn status(socket: &Path) -> Result<DockerStatus, Failure> {
    let body = get(socket, "/info")?;
    let info: SystemInfo =
        serde_json::from_slice(&body).map_err(|error| bad_reply(socket, &error))?;

    Ok(DockerStatus {
        live_restore: info.live_restore_enabled == Some(true),
        running_containers: info.containers_running,
    })
}

/// The time of dockerd's newest `reload` event in nanoseconds, or zero if it remembers none.
pub(super) fn last_reload(socket: &Path) -> Result<u64, Failure> {
    // Without `until`, dockerd would keep the stream open.
    let now = jiff::Timestamp::now();
    let until = format!("{}.{:09}", now.as_second(), now.subsec_nanosecond());
    let filters = escape(r#"{"type":["daemon"],"event":["reload"]}"#);
    let body = get(
        socket,
        &format!("/events?since=1&until={until}&filters={filters}"),
    )?;

    let mut newest = 0;
    for event in serde_json::Deserializer::from_slice(&body).into_iter::<Event>() {
        let event = event.map_err(|error| bad_reply(socket, &error))?;
        newest = newest.max(event.time_nano);
    }
    Ok(newest)
}

fn get(socket: &Path, path: &str) -> Result<Bytes, Failure> {
    local::ask(&socket.display().to_string(), async {
        let stream = UnixStream::connect(socket).await?;
        local::get(Box::new(stream), path).await
    })
}

fn bad_reply(socket: &Path, error: &serde_json::Error) -> Failure {
    Failure::cannot(
        Reason::BadReply,
        "read the reply of",
        socket.display(),
        error,
    )
}
