//! `agent.sock` in the state directory.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use plimsoll_core::{Failure, Reason};
use plimsoll_host::state::StateDir;
use plimsoll_proto::agent::agent_client::AgentClient;
use plimsoll_remote::grpc::Channel;
use tokio::net::UnixListener;

const NAME: &str = "agent.sock";
const MAX_ADDRESS_BYTES: usize = 107;

/// Removes the socket when dropped.
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub fn path(state: &StateDir) -> PathBuf {
    state.path().join(NAME)
}

/// The caller holds the agent's lock, so a socket that is already there is a dead agent's.
pub(super) fn listen(state: &StateDir) -> Result<(UnixListener, SocketFile), Failure> {
    let _ = fs::remove_file(path(state));
    let listener = address(state).and_then(|(address, _directory)| UnixListener::bind(address));
    let listener = listener.and_then(|it| {
        fs::set_permissions(path(state), Permissions::from_mode(0o600)).map(|()| it)
    });
    let listener = listener.map_err(|error| {
        Failure::cannot(
            Reason::ListenFailed,
            "listen on",
            path(state).display(),
            error,
        )
    })?;
    Ok((listener, SocketFile(path(state))))
}

pub async fn connect(state: &StateDir) -> io::Result<AgentClient<Channel>> {
    let (address, _directory) = address(state)?;
    Ok(AgentClient::new(Channel::unix(&address).await?))
}

/// A path too long for a socket address is reached through its open directory.
fn address(state: &StateDir) -> io::Result<(PathBuf, Option<File>)> {
    if path(state).as_os_str().len() <= MAX_ADDRESS_BYTES {
        return Ok((path(state), None));
    }
    let directory = File::open(state.path())?;
    Ok((
        format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd()).into(),
        Some(directory),
    ))
}
