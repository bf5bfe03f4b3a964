//! The annotation in which an agent tells the controller what its machine has.
//! It has a format number, and a newer one is refused rather than half understood.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CapacityPolicy, Hardware, HardwareOutcome, HardwarePart, HardwareVerdict, Resources};
use crate::kubernetes::NodeObject;
use crate::{Failure, Reason};

/// The annotation's key.
pub const CAPACITY_ANNOTATION: &str = "plimsoll/capacity";
const FORMAT: u64 = 1;

/// The annotation's value. It holds nothing that moves while the machine runs as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CapacityAnnotation {
    format: u64,
    pub verdict: HardwareOutcome,
    /// The shortfalls.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub architecture: Option<String>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// By [`HardwarePart::name`].
    #[serde(default)]
    pub measured: BTreeMap<String, u64>,
    /// Also the record of which of the Node's resources are the agent's to remove.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extended_resources: BTreeMap<String, u64>,
}

impl CapacityAnnotation {
    /// What an agent publishes of one measurement.
    pub fn new(
        hardware: &Hardware,
        capacity: &Resources,
        allocatable: &Resources,
        verdict: &HardwareVerdict,
        policy: &CapacityPolicy,
    ) -> Self {
        let measured = HardwarePart::ALL
            .iter()
            .map(|part| (part.name().to_owned(), part.measured(hardware)))
            .collect();

        Self {
            format: FORMAT,
            verdict: verdict.outcome,
            message: verdict.message.clone(),
            architecture: hardware.architecture.clone(),
            capacity: capacity.clone(),
            allocatable: allocatable.clone(),
            measured,
            extended_resources: policy.extended_resources(hardware),
        }
    }

    /// `None` if no agent has written to the Node.
    pub fn of(node: &NodeObject) -> Result<Option<Self>, Failure> {
        match node.annotation(CAPACITY_ANNOTATION) {
            Some(text) => Self::parse(text, &node.metadata.name).map(Some),
            None => Ok(None),
        }
    }

    /// From the annotation's text. The Node's name is for the error.
    pub fn parse(text: &str, node_name: &str) -> Result<Self, Failure> {
        let document: Value =
            serde_json::from_str(text).map_err(|error| unreadable(node_name, &error))?;

        // A newer format may have any shape, so its number is read first.
        if let Some(newer) = document["format"]
            .as_u64()
            .filter(|format| *format > FORMAT)
        {
            let cause =
                format!("it has format {newer} and this plimsoll reads {FORMAT}; upgrade plimsoll");
            return Err(unreadable(node_name, &cause));
        }

        serde_json::from_value(document).map_err(|error| unreadable(node_name, &error))
    }
}

fn unreadable(node_name: &str, cause: &dyn Display) -> Failure {
    let object = format!("{CAPACITY_ANNOTATION} on Node {node_name}");
    Failure::cannot(Reason::BadAnnotation, "read", object, cause)
}
