//! SIGINT and SIGTERM, after which a controller still has a Lease to release or Nodes to uncordon.

use plimsoll_core::Failure;
use tokio::signal::unix::{Signal, SignalKind};

use crate::event_loop::listen_for;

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
