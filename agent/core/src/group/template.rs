//! The node that the autoscaler imagines when it asks whether a pod would fit a new member.
//! It copies a real member where there has been one, and otherwise guesses from the flavor.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::Notes;
use super::{Driver, Group, Policy, Record, State, Taint};
use crate::capacity::{
    Hardware, Reservations, Resource, Resources, allocate, default_reservations, spell_bytes,
};

const PER_HOST_LABELS: [&str; 1] = ["kubernetes.io/hostname"];
/// Set and cleared as a node lives; a new one would not keep them.
const PASSING_TAINTS: [&str; 4] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedBy",
    "DeletionCandidateOf",
];
const DEFAULT_PODS: u64 = 110;
const MAX_CPUS: i64 = 8192;

/// Resources are Kubernetes quantities.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub capacity: BTreeMap<String, String>,
    pub allocatable: BTreeMap<String, String>,
}

impl Template {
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

    fn from_flavor(group: &Group) -> Option<Self> {
        let flavor = group.flavor.as_ref()?;
        let arm = flavor
            .extra_specs
            .iter()
            .any(|(key, value)| key.contains("arch") && value.contains("aarch64"));
        let (arch, role) = (
            if arm { "arm64" } else { "amd64" },
            format!("node-role.kubernetes.io/{}", group.role),
        );
        let mut labels = vec![
            ("kubernetes.io/os", "linux"),
            ("beta.kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", arch),
            ("beta.kubernetes.io/arch", arch),
            ("node.kubernetes.io/instance-type", &flavor.name),
            ("beta.kubernetes.io/instance-type", &flavor.name),
        ];
        labels.push((group.driver.group_label(), &group.name));
        match group.driver {
            Driver::Heat => labels.push(("magnum.openstack.org/role", &group.role)),
            Driver::ClusterApi => labels.push((&role, "")),
            Driver::CapiHelm => {}
        }
        let labels = labels
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        let mut template = Self {
            labels,
            ..Self::default()
        };
        let bytes = |mib: i64| u64::try_from(mib).unwrap_or(0).saturating_mul(1 << 20);
        let hardware = Hardware::sized(
            flavor.vcpus.clamp(1, MAX_CPUS) as u32,
            bytes(flavor.ram_mib),
        );
        let Reservations { kube, system } = default_reservations(&hardware, DEFAULT_PODS);
        let mut sized = allocate(
            &hardware,
            &json!({"kubeReserved": kube, "systemReserved": system}),
        )
        .ok()?;
        let disk = Some(bytes(flavor.disk_gib.saturating_mul(1024))).filter(|disk| *disk > 0);
        // The filesystem is smaller than the disk, and the kubelet keeps a tenth of it.
        (
            sized.capacity.ephemeral_storage_bytes,
            sized.allocatable.ephemeral_storage_bytes,
        ) = (disk, disk.map(|disk| disk / 5 * 4));
        template.set_resources(&sized.capacity, &sized.allocatable);
        Some(template)
    }

    pub fn set_resources(&mut self, capacity: &Resources, allocatable: &Resources) {
        for (table, resources) in [
            (&mut self.capacity, capacity),
            (&mut self.allocatable, allocatable),
        ] {
            let spelt =
                |kind: Resource| Some((kind.name().to_owned(), kind.spell(resources.of(kind)?)));
            table.extend(Resource::ALL.into_iter().filter_map(spelt));
            table.extend(
                resources
                    .huge_pages_bytes
                    .iter()
                    .map(|(name, bytes)| (name.clone(), spell_bytes(*bytes))),
            );
            table.insert("pods".into(), resources.pods.to_string());
        }
    }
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

impl Notes {
    /// Prefers a member that an agent has measured and found whole.
    pub(super) fn remember_template(&mut self, group: &Group) {
        let nodes = group
            .members
            .iter()
            .filter(|member| member.state == State::Running)
            .filter_map(|member| member.node.as_ref());
        let best = nodes
            .filter(|node| node.template.is_some())
            .min_by_key(|node| node.verdict.is_none());
        if let Some(template) = best.and_then(|node| node.template.as_deref()) {
            self.template = Some(template.clone());
        }
    }
}

impl Record {
    pub fn template(&self, group: &Group, policy: &Policy) -> Option<Template> {
        let remembered = self
            .groups
            .get(&group.name)
            .and_then(|notes| notes.template.clone());
        let mut template = remembered.or_else(|| Template::from_flavor(group))?;
        if let Some(configured) = policy.nodegroups.get(&group.name) {
            template.labels.extend(configured.labels.clone());
            template
                .taints
                .retain(|taint| !configured.taints.iter().any(|ours| ours.key == taint.key));
            template.taints.extend(configured.taints.clone());
        }
        Some(template)
    }
}
