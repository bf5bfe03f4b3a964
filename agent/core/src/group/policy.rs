//! The `[group]` section of the configuration.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// By limit name, in the limit's own unit: how much to leave for others.
    pub spare: BTreeMap<String, u32>,
    /// By flavor name: how many machines the project can have, where Placement will not say.
    pub pools: BTreeMap<String, u32>,
    pub nodegroups: BTreeMap<String, GroupPolicy>,
    refresh_seconds: Option<NonZeroU16>,
    leave_seconds: Option<u16>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupPolicy {
    /// Keep Magnum's `max_node_count` at the lesser of this and what fits.
    pub manage_max: Option<NonZeroU32>,
    pub provision_minutes: Option<NonZeroU16>,
    /// Added to the node that the autoscaler imagines for an empty group.
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: String,
}

impl Policy {
    pub fn refresh_seconds(&self) -> u64 {
        self.refresh_seconds.map_or(10, NonZeroU16::get).into()
    }

    /// A live agent answers its leave deployment within 120 s.
    pub fn leave_seconds(&self) -> u64 {
        self.leave_seconds.unwrap_or(150).into()
    }
}
