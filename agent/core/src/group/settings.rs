//! What Magnum's labels and fields say of a group's nodes, once its driver has read them.

use std::collections::BTreeMap;

use super::{Driver, Flavor, Group};
use crate::kubernetes::Taint;

/// A group's settings that bear on neither its members nor its quota.
#[derive(Clone, Debug, Default)]
pub struct GroupSettings {
    /// Nova's availability zone.
    pub zone: Option<String>,
    /// Magnum's `node_labels`.
    pub node_labels: BTreeMap<String, String>,
    /// Magnum's `node_taints`.
    pub node_taints: Vec<Taint>,
    /// The driver takes the maximum from a label, which hides the group's own `max_node_count`.
    pub max_is_label: bool,
    /// Cluster API replaces a machine that is slow to become a Node.
    pub has_health_check: bool,
}

impl Group {
    /// Why setting this group's `max_node_count` would do nothing.
    pub(super) fn maximum_is_ignored(&self) -> Option<String> {
        self.settings.max_is_label.then(|| {
            format!(
                "the driver takes the maximum of {} from the label max_node_count, so neither the \
                 group's own maximum nor manage_max has any effect",
                self.name
            )
        })
    }

    /// Bare metal can take longer to deploy than the driver's health check allows.
    pub(super) fn health_check_warning(&self) -> Option<String> {
        let class = self.flavor.as_ref().and_then(Flavor::custom_class)?;
        let minutes = match self.driver {
            _ if !self.settings.has_health_check => return None,
            Driver::Heat => return None,
            Driver::ClusterApi => 10,
            Driver::CapiHelm => 30,
        };

        Some(format!(
            "the machine health check deletes a machine that is no Node after {minutes} minutes, \
             and bare metal ({class}) can take longer; if it does, the cluster needs the label \
             auto_healing_enabled=false"
        ))
    }
}
