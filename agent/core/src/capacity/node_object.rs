//! The fields of a Kubernetes Node that capacity is compared with and published in.
//! A Node that has only just been made lacks most of them, so each may be absent or null.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{Failure, Reason};

/// A Node, as the API server has it now.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    pub(super) metadata: NodeMetadata,
    pub(super) status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeMetadata {
    pub name: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeStatus {
    /// Quantities, by resource name.
    #[serde(deserialize_with = "null_as_empty")]
    pub capacity: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub allocatable: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    pub conditions: Vec<StoredCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StoredCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<String>,
}

impl NodeObject {
    /// From the API server's reply.
    pub fn parse(reply: &Value) -> Result<Self, Failure> {
        Self::deserialize(reply)
            .map_err(|error| Failure::cannot(Reason::BadReply, "read", "the Node", error))
    }
}

/// Go writes a map or a list that was never made as null.
fn null_as_empty<'de, D, T>(field: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(field).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_of_another_shape_is_not_taken_for_an_empty_node() {
        for reply in [json!("busy"), json!({"status": "Failure"})] {
            let failure = NodeObject::parse(&reply).err().unwrap();
            assert_eq!(failure.reason, Reason::BadReply);
        }
    }
}
