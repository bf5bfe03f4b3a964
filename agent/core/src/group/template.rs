//! The node that the autoscaler imagines when it asks whether a pod would fit a new member.
//! It copies a real member where there has been one, and otherwise guesses from the flavor.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::flavor::MAX_CPUS;
use super::record::GroupNotes;
use super::{ClusterRecord, ControllerPolicy, Driver, Flavor, Group, MemberState};
use crate::capacity::{
    ExtendedResourceName, Hardware, Reservations, Resource, Resources, allocate,
    default_reservations, spell_bytes,
};
use crate::kubernetes::Taint;

const PER_HOST_LABELS: [&str; 1] = ["kubernetes.io/hostname"];
/// Set and cleared as a node lives; a new one would not keep them.
const PASSING_TAINTS: [&str; 4] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedBy",
    "DeletionCandidateOf",
];
const DEFAULT_PODS: u64 = 110;

/// What a new member's Node would look like. Resources are Kubernetes quantities.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeTemplate {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub capacity: BTreeMap<String, String>,
    pub allocatable: BTreeMap<String, String>,
}

impl NodeTemplate {
    /// Drops the labels and taints that another machine would not share.
    pub fn without_host_details(mut self) -> Self {
        self.labels
            .retain(|key, _| !PER_HOST_LABELS.contains(&key.as_str()));
        self.taints.retain(|taint| {
            !PASSING_TAINTS
                .iter()
                .any(|prefix| taint.key.starts_with(prefix))
        });
        self
    }

    /// A guess, for a group that has never had a healthy member.
    fn from_flavor(group: &Group) -> Option<Self> {
        let flavor = group.flavor.as_ref()?;
        let cpus = flavor.vcpus.clamp(1, MAX_CPUS) as u32;
        let hardware = Hardware::sized(cpus, bytes_in(flavor.ram_mib));

        let Reservations { kube, system } = default_reservations(&hardware, DEFAULT_PODS);
        let kubelet = json!({"kubeReserved": kube, "systemReserved": system});
        let mut sized = allocate(&hardware, &kubelet).ok()?;

        // The filesystem is smaller than the disk, and the kubelet keeps a tenth of it.
        let disk = Some(bytes_in(flavor.disk_gib.saturating_mul(1024))).filter(|disk| *disk > 0);
        sized.capacity.ephemeral_storage_bytes = disk;
        sized.allocatable.ephemeral_storage_bytes = disk.map(|disk| disk / 5 * 4);

        let mut template = Self {
            labels: usual_labels(group, flavor),
            taints: group.settings.node_taints.clone(),
            ..Self::default()
        };
        template.labels.extend(group.settings.node_labels.clone());
        template.set_resources(&sized.capacity, &sized.allocatable);
        Some(template)
    }

    /// Lays these figures over the ones that it has, and keeps any other resource.
    pub fn set_resources(&mut self, capacity: &Resources, allocatable: &Resources) {
        write_quantities(&mut self.capacity, capacity);
        write_quantities(&mut self.allocatable, allocatable);
    }
}

fn write_quantities(table: &mut BTreeMap<String, String>, resources: &Resources) {
    for kind in Resource::ALL {
        if let Some(amount) = resources.of(kind) {
            table.insert(kind.name().to_owned(), kind.spell(amount));
        }
    }

    for (name, bytes) in &resources.huge_pages_bytes {
        table.insert(name.clone(), spell_bytes(*bytes));
    }
    table.insert("pods".into(), resources.pods.to_string());
}

fn bytes_in(mib: i64) -> u64 {
    u64::try_from(mib).unwrap_or(0).saturating_mul(1 << 20)
}

/// The labels that the kubelet, the cloud controller and the driver give every member.
fn usual_labels(group: &Group, flavor: &Flavor) -> BTreeMap<String, String> {
    let mut specs = flavor.extra_specs.iter().flatten();
    let is_arm = specs.any(|(key, value)| key.contains("arch") && value.contains("aarch64"));
    let arch = if is_arm { "arm64" } else { "amd64" };

    let mut labels = vec![
        ("kubernetes.io/os", "linux"),
        ("beta.kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", arch),
        ("beta.kubernetes.io/arch", arch),
        ("node.kubernetes.io/instance-type", &flavor.name),
        ("beta.kubernetes.io/instance-type", &flavor.name),
        (group.driver.group_label(), &group.name),
    ];

    if let Some(zone) = &group.settings.zone {
        labels.push(("topology.kubernetes.io/zone", zone));
        labels.push(("failure-domain.beta.kubernetes.io/zone", zone));
    }

    let role = format!("node-role.kubernetes.io/{}", group.role);
    match group.driver {
        Driver::Heat => labels.push(("magnum.openstack.org/role", &group.role)),
        Driver::ClusterApi => labels.push((&role, "")),
        Driver::CapiHelm => {}
    }

    labels
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

impl Driver {
    /// The Node label that holds the group's name.
    pub fn group_label(self) -> &'static str {
        match self {
            Self::Heat => "magnum.openstack.org/nodegroup",
            Self::ClusterApi => "node.cluster.x-k8s.io/nodegroup",
            Self::CapiHelm => "capi.stackhpc.com/node-group",
        }
    }
}

impl GroupNotes {
    /// Prefers a member that an agent has measured and found whole.
    pub(super) fn remember_template(&mut self, group: &Group) {
        let nodes = group
            .members
            .iter()
            .filter(|member| member.state == MemberState::Running)
            .filter_map(|member| member.node.as_ref());
        let best = nodes
            .filter(|node| node.template.is_some())
            .min_by_key(|node| node.verdict.is_none());

        if let Some(template) = best.and_then(|node| node.template.as_deref()) {
            self.template = Some(template.clone());
        }
    }
}

impl ClusterRecord {
    /// The group's template, with the policy's labels, taints and resources. `None` if there is
    /// nothing to go by.
    pub fn template(&self, group: &Group, policy: &ControllerPolicy) -> Option<NodeTemplate> {
        let notes = self.groups.get(&group.name);
        let remembered = notes.and_then(|notes| notes.template.clone());
        let mut template = remembered.or_else(|| NodeTemplate::from_flavor(group))?;

        if let Some(configured) = policy.nodegroups.get(&group.name) {
            template.labels.extend(configured.labels.clone());
            template
                .taints
                .retain(|taint| !configured.taints.iter().any(|ours| ours.key == taint.key));
            template.taints.extend(configured.taints.clone());

            for (ExtendedResourceName(name), amount) in &configured.resources {
                template.capacity.insert(name.clone(), amount.to_string());
                template
                    .allocatable
                    .insert(name.clone(), amount.to_string());
            }
        }
        Some(template)
    }
}
