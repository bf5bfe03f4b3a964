//! `agent.sock` in the state directory: the agent's end, and its callers'.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::StateDir;
use plimsoll_proto::agent::agent_client::AgentClient;
use plimsoll_proto::agent::{Status, WatchStatusRequest};
use plimsoll_remote::server::grpc::Channel;
use tokio::net::UnixListener;

const NAME: &str = "agent.sock";
/// `sun_path` in unix(7), less its terminating null.
const MAX_ADDRESS_BYTES: usize = 107;

/// Removes the socket when dropped.
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The caller holds the agent's lock, so a socket that is already there is a dead agent's.
pub(super) fn listen(state: &StateDir) -> Result<(UnixListener, SocketFile), Failure> {
    let path = path(state);
    let _ = fs::remove_file(&path);

    match bind(state) {
        Ok(listener) => Ok((listener, SocketFile(path))),
        Err(error) => Err(Failure::cannot(
            Reason::ListenFailed,
            "listen on",
            path.display(),
            error,
        )),
    }
}

fn bind(state: &StateDir) -> io::Result<UnixListener> {
    let (address, _directory) = address(state)?;
    let listener = UnixListener::bind(address)?;
    fs::set_permissions(path(state), Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Watches the agent's status, and gives the first that `is_wanted` accepts.
pub async fn follow_status(
    state: &StateDir,
    mut is_wanted: impl FnMut(&Status) -> bool,
) -> Result<Status, Failure> {
    let mut client = connect(state).await.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => unreachable(state, "permission denied; run as root"),
        _ => unreachable(state, &format!("{error}; is plimsoll.service running?")),
    })?;

    let reply = client.watch_status(WatchStatusRequest {}).await;
    let mut statuses = reply
        .map_err(|error| unreachable(state, error.message()))?
        .into_inner();
    loop {
        match statuses.message().await {
            Ok(Some(status)) if is_wanted(&status) => return Ok(status),
            Ok(Some(_)) => {}
            Ok(None) => return Err(unreachable(state, "it stopped")),
            Err(error) => return Err(unreachable(state, error.message())),
        }
    }
}

/// The failure to get an answer from the agent that uses this state directory.
pub fn unreachable(state: &StateDir, cause: &str) -> Failure {
    Failure::cannot(
        Reason::AgentUnreachable,
        "ask the agent at",
        path(state).display(),
        cause,
    )
}

async fn connect(state: &StateDir) -> io::Result<AgentClient<Channel>> {
    let (address, _directory) = address(state)?;
    Ok(AgentClient::new(Channel::unix(&address).await?))
}

fn path(state: &StateDir) -> PathBuf {
    state.path().join(NAME)
}

/// A path too long for a socket address is reached through its open directory.
fn address(state: &StateDir) -> io::Result<(PathBuf, Option<File>)> {
    if path(state).as_os_str().len() <= MAX_ADDRESS_BYTES {
        return Ok((path(state), None));
    }

    let directory = File::open(state.path())?;
    let address = format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd());
    Ok((address.into(), Some(directory)))
}
