//! A Node that a controller acts on. The API server leaves out whatever is empty, so only the name
//! must be there.

use plimsoll_core::kubernetes::NodeObject;
use serde::Deserialize;

pub(super) const NODES: &str = "/api/v1/nodes";

/// Refuses a reply without a name, which would otherwise pass for a Node with nothing on it.
#[derive(Deserialize)]
#[serde(try_from = "NodeObject")]
pub(super) struct NamedNode(pub NodeObject);

impl TryFrom<NodeObject> for NamedNode {
    type Error = &'static str;

    fn try_from(node: NodeObject) -> Result<Self, Self::Error> {
        if node.metadata.name.is_empty() {
            return Err("missing field `name`");
        }
        Ok(Self(node))
    }
}
