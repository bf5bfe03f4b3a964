//! What Magnum's description of a node group means. Much of it is inherited from the cluster, and
//! each driver reads it in its own way.

use plimsoll_core::group::{Driver, Group, GroupStatus, NodeNeeds};
use plimsoll_core::{Failure, Reason};

use super::ClusterOverview;
use super::labels::Labels;
use super::stack::MemberStack;
use crate::openstack::magnum::{NodeGroupBody, NodeGroups, WorkerGroup};

const DEFAULT_GROUP: &str = "default-worker";

/// A group while it is being read, with what later steps of the reading need.
#[derive(Default)]
pub(super) struct GroupDraft {
    pub group: Group,
    /// Empty if the group has none yet.
    pub stack_id: String,
    /// An id or a name.
    pub flavor: String,
    /// An id or a name.
    pub image: Option<String>,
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

        let labels = Labels::new(overview, body);
        group.autoscaled = labels.is_autoscaled();
        (group.min, group.max) = labels.bounds();
        group.settings = labels.settings();

        self.stack_id = stack_id(overview, body).unwrap_or_default();
        self.flavor = own_or_inherited(&body.flavor_id, &cluster.flavor_id);
        self.image = image(overview, body);
        self.needs = labels.needs();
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

    let cluster = overview.cluster.status();
    GroupStatus::of_group(overview.driver, &cluster, &body.status(), &others)
}

fn own_or_inherited(own: &Option<String>, inherited: &Option<String>) -> String {
    own.as_ref()
        .or(inherited.as_ref())
        .cloned()
        .unwrap_or_default()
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

/// capi-helm builds every group from the template's image, which is the default group's.
fn image(overview: &ClusterOverview, body: &NodeGroupBody) -> Option<String> {
    let mut workers = overview.workers.iter().map(|worker| &worker.body);
    let source = match overview.driver {
        Driver::CapiHelm => workers.find(|it| it.is_default == Some(true))?,
        Driver::Heat | Driver::ClusterApi => body,
    };
    source.image_id.clone().filter(|image| !image.is_empty())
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
