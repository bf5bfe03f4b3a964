//! Magnum's labels, which are settings. Each driver looks for them in its own places:
//! - Heat, and magnum-cluster-api in `resources.py`, in the group's or the cluster's;
//! - capi-helm, in `_label` of its `driver.py`, in the cluster's over the template's, and never in
//!   the group's.

use plimsoll_core::group::{Driver, GroupSettings, NodeNeeds, Volume};
use plimsoll_core::kubernetes::Taint;
use serde_json::Value;

use super::ClusterOverview;
use crate::openstack::fields::{JsonTable, LooseInt, as_text, is_true};
use crate::openstack::magnum::{ClusterBody, NodeGroupBody};

/// The labels of one group, as its driver sees them.
pub(super) struct Labels<'a> {
    driver: Driver,
    cluster: &'a ClusterBody,
    group: &'a NodeGroupBody,
}

impl<'a> Labels<'a> {
    pub fn new(overview: &'a ClusterOverview, group: &'a NodeGroupBody) -> Self {
        Self {
            driver: overview.driver,
            cluster: &overview.cluster,
            group,
        }
    }

    /// One that holds for the whole cluster.
    fn of_cluster(&self, name: &str) -> Option<&'a Value> {
        let own = self.cluster.label(name);
        match self.driver {
            Driver::CapiHelm => own.or(self.cluster.template_label(name)),
            Driver::Heat | Driver::ClusterApi => own,
        }
    }

    /// One that a group may set for itself.
    fn of_group(&self, name: &str) -> Option<&'a Value> {
        match self.driver {
            Driver::CapiHelm => self.of_cluster(name),
            Driver::ClusterApi if self.group.has_labels() => self.group.label(name),
            Driver::Heat | Driver::ClusterApi => self.group.label(name).or(self.of_cluster(name)),
        }
    }

    /// Whether Magnum's own autoscaler drives the group.
    pub fn is_autoscaled(&self) -> bool {
        let name = "auto_scaling_enabled";
        let says_so_itself = self.driver == Driver::Heat && is_true(self.group.label(name));
        says_so_itself || is_true(self.of_cluster(name))
    }

    /// The least and the most nodes. A maximum of zero is none.
    pub fn bounds(&self) -> (u32, Option<u32>) {
        let own_min = self.group.min_node_count.count();
        let own_max = self.group.max_node_count.count();
        let labelled_min = self.bound("min_node_count");
        let labelled_max = self.bound("max_node_count");

        let (min, max) = if self.labels_win() {
            (labelled_min.or(own_min), labelled_max.or(own_max))
        } else {
            (own_min.max(labelled_min), own_max.or(labelled_max))
        };
        (min.unwrap_or(0), max.filter(|max| *max > 0))
    }

    /// capi-helm gives its autoscaler the labels in place of the group's own bounds.
    fn labels_win(&self) -> bool {
        self.driver == Driver::CapiHelm && self.is_autoscaled()
    }

    /// Other groups inherit the cluster's two bound labels, but they describe only the default one.
    fn bound(&self, name: &str) -> Option<u32> {
        let label = match self.group.is_default {
            Some(true) if self.labels_win() => self.of_cluster(name),
            Some(true) => self.cluster.label(name),
            _ => None,
        };
        LooseInt::of(label).count()
    }

    /// The volumes, ports and addresses that the driver gives each node.
    pub fn needs(&self) -> NodeNeeds {
        let boot_volume = Volume {
            gib: LooseInt::of(self.of_group("boot_volume_size"))
                .0
                .unwrap_or(0),
            volume_type: text(self.of_group("boot_volume_type")),
        };
        let mut needs = NodeNeeds {
            boot_volume,
            ..NodeNeeds::default()
        };
        needs.docker_volume.volume_type = text(self.of_cluster("docker_volume_type"));

        match self.driver {
            Driver::Heat => {
                needs.docker_volume.gib = self.group.docker_volume_size.0.unwrap_or(0);
                needs.floating_ip = is_true(self.cluster.floating_ip_enabled.as_ref());
            }
            Driver::ClusterApi => {
                needs.docker_volume.gib = self.cluster.docker_volume_size.0.unwrap_or(0);
            }
            Driver::CapiHelm => {
                let names = text(self.of_cluster("extra_network_names"))
                    .or(text(self.of_cluster("extra_network_name")));
                needs.extra_ports = names.map_or(0, |names| names.split(' ').count() as i64);
            }
        }
        needs
    }

    pub fn settings(&self) -> GroupSettings {
        // capi-helm passes no zone to its chart.
        let zone = text(self.of_group("availability_zone"));
        let auto_healing = self.of_cluster("auto_healing_enabled");

        GroupSettings {
            zone: zone.filter(|_| self.driver != Driver::CapiHelm),
            node_labels: as_text(self.group.node_labels.clone().unwrap_or_default()),
            node_taints: self
                .group
                .node_taints
                .iter()
                .flatten()
                .filter_map(taint)
                .collect(),
            max_is_label: self.labels_win() && self.bound("max_node_count").is_some(),
            has_health_check: auto_healing.is_none() || is_true(auto_healing),
        }
    }
}

/// `None` also for an empty one.
fn text(value: Option<&Value>) -> Option<String> {
    let text = value?.as_str().filter(|text| !text.is_empty())?;
    Some(text.to_owned())
}

fn taint(fields: &JsonTable) -> Option<Taint> {
    Some(Taint {
        key: text(fields.get("key"))?,
        value: text(fields.get("value")).unwrap_or_default(),
        effect: text(fields.get("effect"))?,
    })
}
