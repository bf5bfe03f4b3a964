//! The two pipes between the agent and a pass that it starts.
//!
//! The pass reads one [`PassOrder`] from its stdin, and takes the end of its stdin as a request to
//! stop before the next step. It writes [`PassMessage`]s on its stdout, one a line. Nothing travels
//! in the environment, which every command that a state runs would inherit. Both ends are the same
//! binary, so the format is free to change.

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use plimsoll_core::agent::PassMode;
use plimsoll_core::status::{PassReport, Progress};
use plimsoll_core::{Failure, Reason};
use serde::{Deserialize, Serialize};

/// The whole command line of such a pass, after the program's name.
pub const ARGUMENTS: [&str; 2] = ["run", "--for-agent"];

/// The record of the last generation that held, which the agent writes and a pass reads too.
pub const HELD_GENERATION: &str = "held-generation";

/// What the agent wants of a pass.
#[derive(Serialize, Deserialize)]
pub struct PassOrder {
    /// The agent's own command line, which names the root, the configuration and the tree.
    pub agent_arguments: Vec<OsString>,
    pub mode: PassMode,
    /// A staged bundle to look through, in place of the one in use.
    pub bundle_on_trial: Option<u64>,
    /// The states that change on every run have already run for these.
    pub held_generations: Vec<String>,
    /// The kubelet has failed to start some pod since the last pass.
    pub doubts_pods: bool,
    /// The agent's `PLIMSOLL_LOG`.
    pub log_level: Option<String>,
}

/// What a pass tells the agent.
#[derive(Serialize, Deserialize)]
pub enum PassMessage {
    Progress(Progress),
    /// The last message.
    Report(Box<PassReport>),
}

impl PassOrder {
    /// Reads the order, if the agent started this process.
    pub fn receive() -> Result<Option<Self>, Failure> {
        if !std::env::args_os().skip(1).eq(ARGUMENTS) {
            return Ok(None);
        }

        let mut line = String::new();
        let read = std::io::stdin().read_line(&mut line);
        let order = read.and_then(|_| Ok(serde_json::from_slice(line.as_bytes())?));
        order.map(Some).map_err(|error| {
            Failure::cannot(Reason::PassNotRun, "read", "the agent's order", error)
        })
    }
}

/// If the agent has gone, nobody is left to tell.
pub fn send(message: &PassMessage) {
    let mut pipe = BufWriter::new(std::io::stdout().lock());
    let _ = serde_json::to_writer(&mut pipe, message);
    let _ = writeln!(pipe);
    let _ = pipe.flush();
}

pub(super) fn is_asked_to_stop() -> bool {
    let stdin = std::io::stdin();
    let mut descriptors = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    poll(&mut descriptors, PollTimeout::ZERO) == Ok(1)
}
