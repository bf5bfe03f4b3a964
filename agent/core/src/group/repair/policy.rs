//! The `[group.repair]` section of the configuration. The comments on its fields become the
//! manual's.

use std::num::{NonZeroU16, NonZeroU32};

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RepairPolicy {
    /// Let the controller replace faulty members.
    #[schemars(example = true)]
    pub enabled: bool,
    /// Only say what would be done.
    #[schemars(example = false)]
    pub dry_run: bool,
    /// How long a fault must last. A node that has only gone silent gets three times as long.
    #[schemars(example = 600)]
    pub(in crate::group) after_seconds: Option<NonZeroU32>,
    /// How many replacements may begin in 24 hours.
    #[schemars(example = 3)]
    pub(in crate::group) max_per_day: Option<NonZeroU16>,
    /// With more of the cluster's workers faulty at once, nothing is repaired.
    #[schemars(example = 2)]
    pub(in crate::group) max_faulty: Option<NonZeroU16>,
    /// Also replace a member that still works, and has lost a mirror or a second link.
    #[schemars(example = false)]
    pub lost_redundancy: bool,
    /// Also replace a member whose only fault is that pods do not start.
    #[schemars(example = false)]
    pub failing_pods: bool,
    /// Also replace a member that has local PersistentVolumes, whose data is then lost.
    #[schemars(example = false)]
    pub local_volumes: bool,
    /// Where no new member fits, remove the faulty one first.
    #[schemars(example = false)]
    pub remove_first: bool,
}

impl RepairPolicy {
    /// Whether the controller looks for members to replace, if only to name them.
    pub fn is_watching(&self) -> bool {
        self.enabled || self.dry_run
    }

    pub(super) fn may_act(&self) -> bool {
        self.enabled && !self.dry_run
    }

    pub(in crate::group) fn fault_seconds(&self) -> u64 {
        self.after_seconds.map_or(600, NonZeroU32::get).into()
    }

    /// A bare-metal reboot alone can take a quarter of an hour.
    pub(in crate::group) fn silence_seconds(&self) -> u64 {
        3 * self.fault_seconds()
    }

    /// How long a new member's agent has to publish what it found.
    pub(super) fn report_seconds(&self) -> u64 {
        self.fault_seconds() / 5
    }

    pub(in crate::group) fn max_per_day(&self) -> usize {
        self.max_per_day.map_or(3, NonZeroU16::get).into()
    }

    pub(in crate::group) fn max_faulty(&self) -> usize {
        self.max_faulty.map_or(2, NonZeroU16::get).into()
    }
}
