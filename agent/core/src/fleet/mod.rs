//! Lets a change reach a fleet a few nodes at a time. All of the state is on the Nodes: each agent
//! writes its [`Standing`], and the controller a [`Grant`], so any controller can carry on from any other.

mod plan;

use jiff::Timestamp;
pub use plan::{Policy, Step, halts, plan};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Failure, Reason};

/// The annotation that names the generation that last held.
pub const GENERATION: &str = "plimsoll/generation";
pub const STANDING: &str = "plimsoll/rollout";
pub const GRANT: &str = "plimsoll/grant";
const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// Tells an agent that came back from one that stayed dead.
    pub started: Timestamp,
    /// The serial of the bundle in use.
    pub bundle: Option<u64>,
    /// Stays set until the change has been made, or has failed.
    pub wants: Option<Change>,
    pub last: Option<Attempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// `bundle-SERIAL`, which is the same on every node; else the generation.
    pub name: String,
    pub generation: Option<String>,
    pub drain: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub change: String,
    /// [`Grant::at`] of the grant that allowed it.
    pub grant: Timestamp,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub change: String,
    pub phase: Phase,
    /// When the drain began, and then when the change was allowed.
    pub at: Timestamp,
    pub agent_started: Timestamp,
    pub drain: bool,
    /// By the controller, which therefore may undo it.
    pub cordoned: bool,
    /// A node that was not Ready before is not expected to be after.
    pub was_ready: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Draining,
    Granted,
    Halted(Failure),
    /// Left out of this change, so that the rest can go on.
    Excused,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    /// The Node's `resourceVersion`.
    pub version: String,
    pub standing: Option<Standing>,
    pub grant: Option<Grant>,
    pub unschedulable: bool,
    pub ready: bool,
}

impl Member {
    pub fn of(node: &Value) -> Self {
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        Self {
            name: node["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            version: node["metadata"]["resourceVersion"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            standing: decode(&node["metadata"]["annotations"][STANDING]),
            grant: decode(&node["metadata"]["annotations"][GRANT]),
            unschedulable: node["spec"]["unschedulable"] == true,
            ready: conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
        }
    }

    pub fn wants(&self) -> Option<&Change> {
        self.standing.as_ref()?.wants.as_ref()
    }
}

impl Grant {
    /// What `fleet resume` leaves of it. A drain that timed out is tried afresh.
    pub fn resumed(self) -> Option<Self> {
        match &self.phase {
            Phase::Halted(failure) if failure.reason == Reason::DrainTimedOut => None,
            Phase::Halted(_) => Some(Self {
                phase: Phase::Excused,
                ..self
            }),
            _ => Some(self),
        }
    }

    pub fn allows(&self, change: &Change) -> bool {
        self.phase == Phase::Granted && self.change == change.name && (self.drain || !change.drain)
    }
}

/// The text of an annotation.
pub fn encode(annotation: &impl Serialize) -> String {
    let mut value = serde_json::json!(annotation);
    value["format"] = FORMAT.into();
    value.to_string()
}

/// An annotation that is damaged, or of another format, grants and asks for nothing.
fn decode<T: DeserializeOwned>(annotation: &Value) -> Option<T> {
    let value: Value = serde_json::from_str(annotation.as_str()?).ok()?;
    (value["format"] == FORMAT).then(|| serde_json::from_value(value).ok())?
}
