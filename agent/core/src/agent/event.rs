//! What the shell tells the agent. A read that failed arrives as an error, never as an empty value.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{AgentPolicy, Contact, OwnNode, PauseRecord, RecordName, StoredRollout};
use crate::Failure;
use crate::heat::{Deployment, Ledger};
use crate::status::{PassSummary, Progress};
use crate::systemd::Activity;

/// When an event is handed over.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The time of day. It can step either way, so only what people and other programs read uses
    /// it.
    pub wall: Timestamp,
    /// Since the agent started, on a clock that never steps.
    pub uptime: Duration,
    /// Random, from 0 to 1, for jitter.
    pub chance: f64,
}

/// Something that happened, or the result of an [`Effect`](super::Effect).
pub enum Event {
    /// Time has passed.
    Tick,
    /// SIGHUP, with the configuration as it now reads.
    Reload(AgentPolicy),
    /// SIGTERM or SIGINT.
    Stop,
    /// A caller of the API wants a pass.
    PassRequested,
    /// Something happened to this managed file or unit. It is only a hint.
    Touched(String),
    /// Something happened to the record of the pause. It is only a hint.
    PauseTouched,
    /// A file or unit is now watched that was not before.
    WatchesAdded,

    Inspected(Box<Inspection>),
    Prepared(Result<(), Failure>),
    Stored(RecordName, Result<(), Failure>),
    /// The running pass is about to take a step.
    PassProgressed(Progress),
    PassEnded {
        summary: Box<PassSummary>,
        /// The units that it manages, as it left them. `None` where there is no systemd to ask.
        units: Option<Result<UnitActivities, Failure>>,
    },
    TrialEnded {
        serial: u64,
        summary: Box<PassSummary>,
    },
    UnitsStopped(Result<(), Failure>),

    /// A poll of the bundle server has ended, and has staged whatever new bundle it found.
    BundlePolled(Contact),
    /// The node's own Node has been read. `None` if it has none, or does not publish on it.
    NodeRead(Result<Option<OwnNode>, Failure>),
    LedgerLoaded(Result<Ledger, Failure>),
    HeatPolled(HeatPoll),
    /// Whether Heat accepted the answer to each deployment.
    HeatSignalled(Vec<(Deployment, Result<(), Failure>)>),
}

/// What each unit is doing, by its name.
pub type UnitActivities = BTreeMap<String, Activity>;

/// A fresh reading of all that can forbid or call for work.
pub struct Inspection {
    /// The old one, if the configuration no longer parses; the next pass reports that.
    pub policy: AgentPolicy,
    pub pause: Result<Option<PauseRecord>, Failure>,
    pub rollout: Result<StoredRollout, Failure>,
    /// `None` unless the agent asked for it.
    pub systemd: Option<SystemdState>,
}

/// What systemd said.
pub struct SystemdState {
    pub is_shutting_down: Result<bool, Failure>,
    /// Those that the agent asked about.
    pub units: Result<UnitActivities, Failure>,
}

/// What a poll of Heat found.
pub enum HeatPoll {
    /// Heat did not make this node, or is switched off in the configuration.
    NoHeat,
    /// The settings on the node cannot be used.
    BadSettings(Failure),
    Unreachable(Failure),
    Listed {
        /// Those of our group, oldest first.
        deployments: Vec<Deployment>,
        /// Set if Heat announces a transport that plimsoll cannot follow.
        unsupported_transport: Option<Failure>,
    },
}
