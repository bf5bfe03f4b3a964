//! Starts tokio for the commands that talk to other programs. A pass over local files never needs
//! it.

use plimsoll_core::{Failure, Reason};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::CommandError;

/// Runs network code on the process's one thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T, CommandError> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::cannot(Reason::Internal, "start", "the event loop", error))
        .map_err(CommandError::failed)?;

    let result = runtime.block_on(work);

    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}

/// From now on this signal does not end the process. Only for code under [`block_on`].
pub fn listen_for(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::cannot(Reason::Internal, "listen for", "signals", error))
}
