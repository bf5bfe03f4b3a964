//! Lets a change reach a fleet a few nodes at a time. All of the state is on the Nodes: each agent
//! writes its [`RolloutStatus`], and the controller a [`Grant`], so any controller can carry on
//! from any other.

mod pacing;
mod plan;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::pacing::{DownBudget, MaintenanceWindow, RolloutPolicy};
pub use self::plan::{FleetStep, halts, plan_round, waits};
use crate::capacity::{CapacityAnnotation, HEARTBEAT_CONDITION, HEARTBEAT_INTERVAL, HardwarePart};
use crate::kubernetes::{NodeObject, StoredCondition};
use crate::{Failure, Reason};

/// The annotation that names the generation that last held.
pub const GENERATION: &str = "plimsoll/generation";
/// The annotation that holds the agent's [`RolloutStatus`].
pub const ROLLOUT_STATUS: &str = "plimsoll/rollout";
/// The annotation that holds the controller's [`Grant`].
pub const GRANT: &str = "plimsoll/grant";
const FORMAT: u64 = 1;

/// What an agent asks of the controller, and how its last change went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutStatus {
    /// Tells an agent that came back from one that stayed dead.
    pub started: Timestamp,
    /// The agent's own. One that leaves it out sends no heartbeat either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// That of the boot in which the agent runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// The serial of the bundle in use.
    pub bundle: Option<u64>,
    /// Stays set until the change has been made, or has failed.
    pub wants: Option<RolloutChange>,
    pub last: Option<ChangeAttempt>,
}

/// A change that a node makes only with a grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutChange {
    /// `bundle-SERIAL`, which is the same on every node; else the generation.
    pub name: String,
    pub generation: Option<String>,
    /// Its pods must leave first.
    pub drain: bool,
    /// It reboots the machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reboot: bool,
    /// Why the node's checks would refuse it. It is then not granted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Failure>,
}

/// An agent's report on a change that it was granted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeAttempt {
    pub change: String,
    /// [`Grant::at`] of the grant that allowed it.
    pub grant: Timestamp,
    pub failure: Option<Failure>,
}

/// The controller's leave for one node to make one change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub change: String,
    pub phase: GrantPhase,
    /// When the drain began, and then when the change was allowed.
    pub at: Timestamp,
    /// [`RolloutStatus::started`] of the agent that asked.
    pub agent_started: Timestamp,
    pub drain: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reboot: bool,
    /// By the controller, which therefore may undo it.
    pub cordoned: bool,
    /// A node that was not Ready before is not expected to be after.
    pub was_ready: bool,
}

/// How far a grant has come. Only `Granted` lets the agent act.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantPhase {
    Draining,
    Granted,
    /// A canary has made the change, and has been back in service since this time.
    Soaking(Timestamp),
    /// No other node is granted anything until `fleet resume`.
    Halted(Failure),
    /// Left out of this change, so that the rest can go on.
    Excused,
}

/// What a rollout needs to know of a Node.
#[derive(Clone, Debug)]
pub struct FleetNode {
    pub name: String,
    /// The Node's `resourceVersion`.
    pub version: String,
    pub status: Option<RolloutStatus>,
    pub grant: Option<Grant>,
    pub unschedulable: bool,
    pub ready: bool,
    /// That of the boot in which the kubelet last reported.
    pub boot_id: String,
    /// It is a Machine of Cluster API's, whose health check may delete it.
    pub is_cluster_apis: bool,
    /// Nodes with the same are taken for the same kind of machine.
    pub hardware_kind: String,
    /// Why its agent says that it is failing, if it does.
    pub failure: Option<Failure>,
    /// When its agent last renewed its conditions.
    pub heard_at: Option<Timestamp>,
}

/// Whether a rollout is draining the Node, or has let its agent make a change.
pub fn is_out_for_rollout(node: &NodeObject) -> bool {
    let grant: Option<Grant> = node.annotation(GRANT).and_then(decode);
    grant.is_some_and(|it| matches!(it.phase, GrantPhase::Draining | GrantPhase::Granted))
}

impl FleetNode {
    /// Keeps little of the Node, so that a list of the whole fleet stays small.
    pub fn of(node: &NodeObject) -> Self {
        let failing = node.true_condition("PlimsollFailing");
        let mut conditions = node.status.conditions.iter();
        let heartbeat = conditions.find(|it| it.kind == HEARTBEAT_CONDITION);

        Self {
            name: node.metadata.name.clone(),
            version: node.metadata.resource_version.clone(),
            status: node.annotation(ROLLOUT_STATUS).and_then(decode),
            grant: node.annotation(GRANT).and_then(decode),
            unschedulable: node.spec.unschedulable,
            ready: node.is_ready(),
            boot_id: node.status.node_info.boot_id.clone(),
            is_cluster_apis: node.is_cluster_apis(),
            hardware_kind: hardware_kind(node).unwrap_or_default(),
            failure: failing.map(|it| Failure::new(it.reason.as_str().into(), &it.message)),
            heard_at: heartbeat.and_then(StoredCondition::heard_at),
        }
    }

    /// When its agent was last heard of, if it has missed two heartbeats since.
    pub fn silent_since(&self, now: Timestamp) -> Option<Timestamp> {
        self.status.as_ref()?.version.as_ref()?;
        let patience = HEARTBEAT_INTERVAL * 5 / 2;
        self.heard_at
            .filter(|at| now.duration_since(*at) > patience)
    }

    /// A Node can say Ready all through a reboot. Only a kubelet of the agent's own boot shows that
    /// it is back.
    fn is_ready_after(&self, grant: &Grant) -> bool {
        let agents = self.status.as_ref().and_then(|it| it.boot_id.as_ref());
        self.ready && (!grant.reboot || agents == Some(&self.boot_id))
    }

    /// The change that its agent asks for.
    pub fn wants(&self) -> Option<&RolloutChange> {
        self.status.as_ref()?.wants.as_ref()
    }

    /// Why it halts the rollout, if it does.
    pub fn halt(&self) -> Option<&Failure> {
        self.grant.as_ref()?.halt()
    }

    /// Its agent may be making a change.
    pub fn is_granted(&self) -> bool {
        self.grant
            .as_ref()
            .is_some_and(|grant| grant.phase == GrantPhase::Granted)
    }

    /// It is a canary, and must stay well for a while.
    pub fn is_soaking(&self) -> bool {
        self.grant
            .as_ref()
            .is_some_and(|grant| matches!(grant.phase, GrantPhase::Soaking(_)))
    }
}

/// Machines of one model differ a little in memory and in the size of their disks.
fn hardware_kind(node: &NodeObject) -> Option<String> {
    let published = CapacityAnnotation::of(node).ok()??;

    let mut kind = published.architecture.unwrap_or_default();
    for part in HardwarePart::ALL {
        let amount = published.measured.get(part.name()).copied().unwrap_or(0);
        match part {
            HardwarePart::DiskSize => {}
            HardwarePart::Memory => kind += &format!(" {}", amount.div_ceil(8 << 30)),
            _ => kind += &format!(" {amount}"),
        }
    }
    Some(kind)
}

impl Grant {
    /// What `fleet resume` leaves of it. A drain that timed out is tried afresh.
    pub fn resumed(self) -> Option<Self> {
        match &self.phase {
            GrantPhase::Halted(failure) if failure.reason == Reason::DrainTimedOut => None,
            GrantPhase::Halted(_) => Some(Self {
                phase: GrantPhase::Excused,
                ..self
            }),
            _ => Some(self),
        }
    }

    fn halt(&self) -> Option<&Failure> {
        match &self.phase {
            GrantPhase::Halted(failure) => Some(failure),
            _ => None,
        }
    }

    /// Whether the agent may make this change now.
    pub fn allows(&self, change: &RolloutChange) -> bool {
        self.phase == GrantPhase::Granted && self.covers(change)
    }

    /// It is for this change, with a drain and a reboot if that needs them.
    fn covers(&self, change: &RolloutChange) -> bool {
        self.change == change.name
            && (self.drain || !change.drain)
            && (self.reboot || !change.reboot)
    }
}

/// The text of an annotation.
pub fn encode(annotation: &impl Serialize) -> String {
    let mut value = serde_json::json!(annotation);
    value["format"] = FORMAT.into();
    value.to_string()
}

/// An annotation that is damaged, or of another format, grants and asks for nothing.
fn decode<T: DeserializeOwned>(annotation: &str) -> Option<T> {
    let value: Value = serde_json::from_str(annotation).ok()?;
    if value["format"] != FORMAT {
        return None;
    }

    serde_json::from_value(value).ok()
}
