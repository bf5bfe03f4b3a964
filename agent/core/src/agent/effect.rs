//! What the agent tells the shell to do. Where an effect has a result, its comment names the
//! [`Event`](super::Event) that must bring it back, exactly once.

use std::time::Duration;

use super::{AgentStatus, LeaveRecord, RolloutRecord};
use crate::fleet::RolloutStatus;
use crate::heat::{Deployment, HeatInputs, Ledger, OwedSignal};
use crate::{Failure, Reason};

/// One thing for the shell to do.
pub enum Effect {
    /// Ask systemd about these units, if given, and then read the configuration and the records:
    /// `Inspected`.
    Inspect {
        units: Option<Vec<String>>,
    },
    /// `Prepared`.
    Prepare(Preparation),
    /// Write it before any later effect is performed: `Stored`.
    Store(RecordWrite),

    /// `PassProgressed` before each step, then `PassEnded`. The pass answers the callers that are
    /// waiting.
    StartPass(PassMode),
    /// Let the running pass end the step in hand, and kill it after `grace`. Its `PassEnded` still
    /// comes.
    InterruptPass {
        grace: Duration,
    },
    /// Tell the callers of the API that no pass will answer them.
    DismissCallers,
    /// Make a dry run of this staged bundle: `TrialEnded`.
    StartTrial {
        serial: u64,
    },
    /// End the trial, if one is running. It gives no result.
    AbortTrial,
    /// `UnitsStopped`.
    StopUnits(Vec<String>),
    /// Watch these in place of the last: `WatchesAdded`, if any is new, and `Touched` from then on.
    Watch {
        files: Vec<String>,
        units: Vec<String>,
    },

    /// `BundlePolled`.
    PollBundleServer,
    /// `LedgerLoaded`.
    LoadLedger,
    /// `HeatPolled`. The settings are looked for again if there were none, or if they may be wrong.
    PollHeat {
        distrust_settings: bool,
    },
    /// Send each, in order: `HeatSignalled`.
    SignalHeat(Vec<OwedSignal>),

    /// Tell systemd, the API's callers and the Node.
    PublishStatus(Box<AgentStatus>),
    /// Write it on the Node, for the controller.
    PublishRollout(RolloutStatus),
    Log(Notice),
    Exit,
}

/// How far a pass may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum PassMode {
    DryRun,
    Apply,
    /// The controller has drained the node, so changes that stop its pods are allowed too.
    ApplyDrained,
    /// The same, and the pass may reboot it.
    ApplyWithReboot,
}

/// A change that has to be made before the next pass, and while no pass is running.
#[derive(Clone)]
pub enum Preparation {
    /// Store a deployment's inputs, and put the bundle among them in use: Heat paces its own
    /// updates.
    HeatInputs(HeatInputs),
    /// Put this staged bundle in use. It needs no grant.
    Bundle(u64),
    /// Store the record, and only then put the staged bundle in use, if the change has one.
    GrantedChange {
        record: RolloutRecord,
        bundle: Option<u64>,
    },
    /// Start these units, and only then remove the record of the leave.
    Rejoin { units: Vec<String> },
}

/// A record to replace in the state directory.
pub enum RecordWrite {
    /// An empty held generation, unless there is one already. It says that a pass has changed the
    /// node.
    FirstChange,
    /// The generation that last held.
    HeldGeneration(String),
    Leave(LeaveRecord),
    Ledger(Ledger),
    Rollout(RolloutRecord),
}

/// The records that the agent itself reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordName {
    HeldGeneration,
    Leave,
    Ledger,
    Pause,
    Rollout,
}

impl RecordWrite {
    /// Which record it replaces.
    pub fn name(&self) -> RecordName {
        match self {
            Self::FirstChange | Self::HeldGeneration(_) => RecordName::HeldGeneration,
            Self::Leave(_) => RecordName::Leave,
            Self::Ledger(_) => RecordName::Ledger,
            Self::Rollout(_) => RecordName::Rollout,
        }
    }
}

/// Something for the log that no other effect shows.
pub enum Notice {
    /// The pass that is starting looks into these files and units.
    Drift(Vec<String>),
    PassMadeChanges {
        generation: Option<String>,
        changed: usize,
    },
    /// `reason` is set if the answer is a failure.
    DeploymentFinished {
        deployment: Box<Deployment>,
        reason: Option<Reason>,
    },
    /// Heat could not be polled or signalled, for another cause than last time.
    HeatUnreachable(Failure),
}
