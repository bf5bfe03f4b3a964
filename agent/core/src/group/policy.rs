//! The `[group]` section of the configuration. The comments on its fields become the manual's.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::RepairPolicy;
use crate::capacity::ExtendedResourceName;
use crate::kubernetes::Taint;
use crate::{Failure, Reason};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ControllerPolicy {
    /// By limit name, in the limit's own unit: how much to leave for others.
    #[schemars(example = json!({"cores": 16}))]
    pub spare: BTreeMap<String, u32>,
    /// By resource class or flavor: how many machines the project can have, where Placement will not say.
    #[schemars(example = json!({"CUSTOM_GOLD": 12}))]
    pub pools: BTreeMap<String, u32>,
    /// By the name of the node group.
    #[schemars(example = json!({"batch": {"labels": {"tier": "batch"}, "provision_minutes": 45}}))]
    pub nodegroups: BTreeMap<String, NodeGroupPolicy>,
    /// Hold Magnum's `max_node_count` at the count around each resize, against other writers.
    #[schemars(example = true)]
    pub fence: bool,
    /// The replacement of faulty members.
    pub repair: RepairPolicy,
    /// Between reads of the cloud.
    #[schemars(example = 10)]
    refresh_seconds: Option<NonZeroU16>,
    /// How long a member may take to answer its leave deployment.
    #[schemars(example = 150)]
    leave_seconds: Option<u16>,
    /// How long a freed machine is not offered, where neither Placement nor Ironic can be read.
    #[schemars(example = 20)]
    cleaning_minutes: Option<u16>,
    /// The Node label that tells the autoscaler to wait for a new node's GPUs. Empty for none.
    #[schemars(example = &"magnum.openstack.org/gpu")]
    gpu_label: Option<String>,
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
    /// The extended resources of that node, such as its GPUs.
    #[schemars(with = "BTreeMap<String, u32>", example = json!({"nvidia.com/gpu": 4}))]
    pub(super) resources: BTreeMap<ExtendedResourceName, u32>,
}

impl ControllerPolicy {
    /// Refuses settings that contradict each other.
    pub fn check(&self) -> Result<(), Failure> {
        let mut groups = self.nodegroups.iter();
        match groups.find(|(_, own)| self.fence && own.manage_max.is_some()) {
            Some((name, _)) => Err(Failure::cannot(
                Reason::InvalidConfig,
                "use",
                format_args!("group.fence with group.nodegroups.{name}.manage_max"),
                "both set Magnum's max_node_count; remove one of the two",
            )),
            None => Ok(()),
        }
    }

    /// How long Ironic is taken to need for wiping a machine.
    pub(super) fn cleaning_seconds(&self) -> u64 {
        u64::from(self.cleaning_minutes.unwrap_or(20)) * 60
    }

    /// By default it is the one of the autoscaler's own Magnum provider.
    pub fn gpu_label(&self) -> &str {
        self.gpu_label
            .as_deref()
            .unwrap_or("magnum.openstack.org/gpu")
    }

    /// How long an idle controller waits between reads of the cloud.
    pub fn refresh_seconds(&self) -> u64 {
        self.refresh_seconds.map_or(10, NonZeroU16::get).into()
    }

    /// How long a leaving member is waited for. A live agent answers its leave deployment within 120 s.
    pub fn leave_seconds(&self) -> u64 {
        self.leave_seconds.unwrap_or(150).into()
    }
}
