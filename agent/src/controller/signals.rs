//! SIGINT and SIGTERM, after which a controller still has a Lease to release or Nodes to uncordon.

use plimsoll_core::{Failure, Reason};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// From its making on, neither signal ends the process.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    /// Needs the event loop.
    pub fn listen() -> Result<Self, Failure> {
        Ok(Self {
            interrupt: listen_for(SignalKind::interrupt())?,
            terminate: listen_for(SignalKind::terminate())?,
        })
    }

    /// Returns when either has come.
    pub async fn received(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

fn listen_for(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::cannot(Reason::Internal, "listen for", "signals", error))
}
