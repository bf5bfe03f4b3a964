//! The `[group]` section of the configuration. The comments on its fields become the manual's.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::kubernetes::Taint;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ControllerPolicy {
    /// By limit name, in the limit's own unit: how much to leave for others.
    #[schemars(example = json!({"cores": 16}))]
    pub spare: BTreeMap<String, u32>,
    /// By flavor name: how many machines the project can have, where Placement will not say.
    #[schemars(example = json!({"bm.large": 12}))]
    pub pools: BTreeMap<String, u32>,
    /// By the name of the node group.
    #[schemars(example = json!({"batch": {"labels": {"tier": "batch"}, "provision_minutes": 45}}))]
    pub nodegroups: BTreeMap<String, NodeGroupPolicy>,
    /// Between reads of the cloud.
    #[schemars(example = 10)]
    refresh_seconds: Option<NonZeroU16>,
    /// How long a member may take to answer its leave deployment.
    #[schemars(example = 150)]
    leave_seconds: Option<u16>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeGroupPolicy {
    /// With `false`, the autoscaler is not told of the group, and the controller does not resize it.
    pub autoscale: Option<bool>,
    /// The least size that the autoscaler may choose.
    pub min: u32,
    /// Keep Magnum's `max_node_count` at the lesser of this and what fits.
    pub manage_max: Option<NonZeroU32>,
    /// Overrides the autoscaler's provisioning time.
    pub provision_minutes: Option<NonZeroU16>,
    /// Added to the node that the autoscaler imagines for an empty group.
    pub labels: BTreeMap<String, String>,
    /// Added to that node too.
    pub taints: Vec<Taint>,
}

impl ControllerPolicy {
    /// How long an idle controller waits between reads of the cloud.
    pub fn refresh_seconds(&self) -> u64 {
        self.refresh_seconds.map_or(10, NonZeroU16::get).into()
    }

    /// How long a leaving member is waited for. A live agent answers its leave deployment within 120 s.
    pub fn leave_seconds(&self) -> u64 {
        self.leave_seconds.unwrap_or(150).into()
    }
}
