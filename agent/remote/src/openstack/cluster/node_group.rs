//! What Magnum's description of a node group means. Much of it is inherited from the cluster, and
//! each driver reads it in its own way.

use plimsoll_core::group::{Driver, Group, GroupStatus, NodeNeeds};
use plimsoll_core::{Failure, Reason};

use super::ClusterOverview;
use super::stack::MemberStack;
use crate::openstack::fields::{LooseInt, is_true};
use crate::openstack::magnum::{ClusterBody, NodeGroupBody, NodeGroups, WorkerGroup};

const DEFAULT_GROUP: &str = "default-worker";

/// A group while it is being read, with what later steps of the reading need.
#[derive(Default)]
pub(super) struct GroupDraft {
    pub group: Group,
    /// Empty if the group has none yet.
    pub stack_id: String,
    /// An id or a name.
    pub flavor: String,
    pub needs: NodeNeeds,
    /// Stays empty under the Cluster API drivers.
    pub stack: MemberStack,
}

impl GroupDraft {
    /// From the listing alone, which is all that is known if the group's own reading fails.
    pub fn new(listed: &WorkerGroup, driver: Driver) -> Self {
        let group = Group {
            name: listed.body.name.clone(),
            node_count: listed.node_count,
            status: listed.body.status(),
            driver,
            ..Group::default()
        };

        Self {
            group,
            ..Self::default()
        }
    }

    /// Takes in the group's own reading.
    pub fn apply_detail(&mut self, overview: &ClusterOverview, detail: &WorkerGroup) {
        let cluster = &overview.cluster;
        let body = &detail.body;
        let group = &mut self.group;

        group.node_count = detail.node_count;
        group.status = status_among_others(overview, &group.name, body);
        group.status_reason = own_or_inherited(&body.status_reason, &cluster.status_reason);
        group.revision = body.updated_at.as_ref().and_then(|time| time.parse().ok());
        group.role = body.role.as_deref().unwrap_or("worker").to_owned();
        group.autoscaled = is_true(body.label(cluster, "auto_scaling_enabled"))
            || is_true(cluster.label("auto_scaling_enabled"));

        // The greater of two minimums holds, but a group's own maximum wins. Zero is no maximum.
        let labelled_min = labelled_bound(cluster, body, "min_node_count");
        let labelled_max = labelled_bound(cluster, body, "max_node_count");
        group.min = body.min_node_count.count().max(labelled_min).unwrap_or(0);
        group.max = body
            .max_node_count
            .count()
            .or(labelled_max)
            .filter(|max| *max > 0);

        self.stack_id = stack_id(overview, body).unwrap_or_default();
        self.flavor = own_or_inherited(&body.flavor_id, &cluster.flavor_id);
        self.needs = needs(overview, body);
    }
}

fn status_among_others(
    overview: &ClusterOverview,
    name: &str,
    body: &NodeGroupBody,
) -> GroupStatus {
    let others: Vec<_> = overview
        .workers
        .iter()
        .filter(|other| other.body.name != name)
        .map(|other| other.body.status())
        .collect();

    GroupStatus::of_group(&overview.cluster.status(), &body.status(), &others)
}

fn own_or_inherited(own: &Option<String>, inherited: &Option<String>) -> String {
    own.as_ref()
        .or(inherited.as_ref())
        .cloned()
        .unwrap_or_default()
}

/// Other groups inherit the cluster's two bound labels, but they describe only the default one.
fn labelled_bound(cluster: &ClusterBody, body: &NodeGroupBody, label: &str) -> Option<u32> {
    if body.is_default != Some(true) {
        return None;
    }
    LooseInt::of(cluster.label(label)).count()
}

/// Under Heat each added group has a stack of its own, and must never be taken for the cluster's.
fn stack_id(overview: &ClusterOverview, body: &NodeGroupBody) -> Option<String> {
    if overview.driver == Driver::Heat
        && (body.stack_id.is_some() || body.is_default == Some(false))
    {
        return body.stack_id.clone();
    }
    overview.cluster.stack_id.clone()
}

fn needs(overview: &ClusterOverview, body: &NodeGroupBody) -> NodeNeeds {
    let cluster = &overview.cluster;
    let boot_volume = LooseInt::of(body.label(cluster, "boot_volume_size"));
    let mut needs = NodeNeeds {
        boot_volume_gib: boot_volume.0.unwrap_or(0),
        ..NodeNeeds::default()
    };

    if overview.driver == Driver::Heat {
        needs.docker_volume_gib = body.docker_volume_size.0.unwrap_or(0);
        needs.floating_ip = is_true(cluster.floating_ip_enabled.as_ref());
    }
    needs
}

/// The name of the worker group that a user means. A refusal lists those that there are.
pub(super) fn choose(groups: &NodeGroups, wanted: Option<&str>) -> Result<String, Failure> {
    let workers = groups.workers.iter().map(|worker| &worker.body);
    let found = match wanted {
        Some(wanted) => workers.clone().find(|body| body.is_called(wanted)),
        None => workers
            .clone()
            .min_by_key(|body| (body.is_default != Some(true), body.name != DEFAULT_GROUP)),
    };
    if let Some(body) = found {
        return Ok(body.name.clone());
    }

    let wanted = wanted.unwrap_or(DEFAULT_GROUP);
    let (reason, cause) = if groups.masters.iter().any(|body| body.is_called(wanted)) {
        (Reason::MasterGroup, "it holds the masters")
    } else {
        (Reason::UnknownNodeGroup, "the cluster has no such group")
    };

    let names: Vec<_> = workers.map(|body| body.name.as_str()).collect();
    let cause = format!("{cause}; the worker groups are: {}", names.join(", "));
    Err(Failure::cannot(reason, "use node group", wanted, cause))
}
