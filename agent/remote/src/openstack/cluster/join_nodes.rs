//! Joins each member with its Kubernetes Node, by provider ID. The machine id is never used: it
//! equals the server's UUID only on some hypervisors. A kubeconfig whose Nodes show nothing of this
//! cluster is refused, since every drain would find nothing to do.

use std::collections::{HashMap, HashSet};

use plimsoll_core::capacity::{CapacityAnnotation, HardwareOutcome};
use plimsoll_core::group::{
    CORDONED_FOR, Driver, FOR_RESIZE, Group, JoinVerdict, Member, MemberNode, MemberState,
    NodeHealth, NodeTemplate,
};
use plimsoll_core::kubernetes::NodeObject;
use plimsoll_core::{Failure, Reason};

use super::cluster_api::{NO_SUCH_NAMES, Prefixes, kubernetes_name};
use super::node_group::GroupDraft;
use super::{ClusterOverview, MagnumCluster};
use crate::kube::NodeSource;
use crate::openstack::nova::ServerIndex;

/// Cluster API writes this on a Node once it has paired it with its Machine.
const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

const SERVER_NOT_FOUND: &str = "one of its Nodes has a server that Nova does not list";
const CONTESTED: &str = "a server that has not joined yet may be one of its own";

/// Where a member is among the drafts.
#[derive(Clone, Copy)]
struct MemberPosition {
    group: usize,
    member: usize,
}

/// One listing of the Nodes, while it is being joined with the members.
struct NodeJoin<'a> {
    drafts: &'a mut [GroupDraft],
    positions: HashMap<String, MemberPosition>,
    servers: Option<&'a ServerIndex>,
    stack_id: &'a str,
    /// Under Heat, how the names of the masters start.
    master_prefix: Option<String>,
    has_nodes: bool,
    /// Some Node is known to be this cluster's.
    is_this_cluster: bool,
    /// Cluster API has annotated some Node of this cluster.
    has_annotations: bool,
    /// The cluster that a Node says it belongs to instead.
    other_cluster: Option<String>,
}

impl MagnumCluster {
    /// Visits the Nodes once, and keeps of each only what its member needs.
    pub(super) async fn join_nodes(
        &self,
        nodes: NodeSource<'_>,
        overview: &ClusterOverview,
        drafts: &mut [GroupDraft],
        servers: Option<&ServerIndex>,
    ) -> Result<(), Failure> {
        let stack_id = overview.cluster.stack_id.as_deref().unwrap_or_default();
        let mut master_prefix = None;
        if overview.driver == Driver::Heat
            && !stack_id.is_empty()
            && let Ok(stack) = self.stacks.locate(&self.session, stack_id).await
        {
            master_prefix = Some(format!("{}-", stack.name.to_ascii_lowercase()));
        }

        let mut join = NodeJoin {
            positions: index_members(drafts),
            drafts,
            servers,
            stack_id,
            master_prefix,
            has_nodes: false,
            is_this_cluster: false,
            has_annotations: false,
            other_cluster: None,
        };
        nodes.for_each(&mut |node| join.add(node)).await?;

        join.check_cluster(overview.cluster.name.as_deref().unwrap_or(self.uuid()))?;
        join.finish(overview);
        Ok(())
    }
}

impl NodeJoin<'_> {
    fn add(&mut self, node: &NodeObject) {
        self.has_nodes = true;
        match node.annotation(CLUSTER_NAME) {
            Some(name) if name == self.stack_id => self.has_annotations = true,
            Some(name) if self.other_cluster.is_none() => {
                self.other_cluster = Some(name.to_owned())
            }
            _ => {}
        }

        // A Node has no provider ID until the cloud controller has seen it.
        let name = &node.metadata.name;
        let server_id = Member::server_in(&node.spec.provider_id);
        let key = server_id.unwrap_or(name).to_ascii_lowercase();

        let position = self.positions.get(&key).copied();
        let position = position.or_else(|| self.by_host_name(node));
        let position = position.or_else(|| self.adopt(node));
        if let Some(position) = position {
            attach(
                &mut self.drafts[position.group].group,
                position.member,
                node,
            );
        }

        let is_master = self
            .master_prefix
            .as_ref()
            .is_some_and(|it| name.starts_with(it));
        self.is_this_cluster |= position.is_some() || self.has_annotations || is_master;
    }

    /// A Node without a provider ID may have a domain that its server lacks, such as `.novalocal`.
    fn by_host_name(&self, node: &NodeObject) -> Option<MemberPosition> {
        if Member::server_in(&node.spec.provider_id).is_some() {
            return None;
        }

        let (host, _domain) = node.metadata.name.split_once('.')?;
        self.positions.get(&host.to_ascii_lowercase()).copied()
    }

    /// Under Cluster API a label finds the members that their names hide. Nearly every cluster has
    /// a `default-worker`, so the label alone proves nothing.
    fn adopt(&mut self, node: &NodeObject) -> Option<MemberPosition> {
        if node.annotation(CLUSTER_NAME) != Some(self.stack_id) {
            return None;
        }
        let mut drafts = self.drafts.iter();
        let position = drafts.position(|draft| is_labelled_for(node, &draft.group))?;
        let group = &mut self.drafts[position].group;
        if group.has_exact_members {
            return None;
        }

        let server_id = Member::server_in(&node.spec.provider_id);
        let Some(server) = server_id.and_then(|id| self.servers?.by_id(id)) else {
            group.may_hide_members = Some(SERVER_NOT_FOUND);
            return None;
        };

        group.members.push(Member::of_server(server));
        Some(MemberPosition {
            group: position,
            member: group.members.len() - 1,
        })
    }

    fn check_cluster(&self, name: &str) -> Result<(), Failure> {
        let mut members = self.drafts.iter().flat_map(|draft| &draft.group.members);
        let expects_nodes = members.any(Member::is_alive);

        let (reason, cause) = match &self.other_cluster {
            _ if self.is_this_cluster => return Ok(()),
            Some(other) => (Reason::WrongCluster, format!("its Nodes belong to {other}")),
            None if !expects_nodes => return Ok(()),
            None if self.has_nodes => {
                let cause = "no running member has a Node there";
                (Reason::WrongCluster, cause.to_owned())
            }
            None => (Reason::NoNodes, "it has no Nodes".to_owned()),
        };

        let cause = format!("{cause}; get the right one with `openstack coe cluster config`");
        Err(Failure::cannot(
            reason,
            "use the kubeconfig for",
            name,
            cause,
        ))
    }

    /// Settles what could be known only once every Node had been seen.
    fn finish(self, overview: &ClusterOverview) {
        if overview.driver == Driver::Heat {
            return;
        }

        let members = self.drafts.iter().flat_map(|draft| &draft.group.members);
        let claimed: HashSet<&str> = members.map(|member| member.id.as_str()).collect();
        let servers = self.servers.into_iter().flat_map(ServerIndex::oldest_first);
        let unclaimed: Vec<_> = servers
            .filter(|server| server.status != "ERROR" && !claimed.contains(server.id.as_str()))
            .collect();

        for draft in self.drafts {
            let prefixes = Prefixes::of(draft, &overview.workers);
            let group = &mut draft.group;
            if self.has_annotations && group.may_hide_members == Some(NO_SUCH_NAMES) {
                group.may_hide_members = None;
            }
            if unclaimed.iter().any(|it| prefixes.is_contested(&it.name)) {
                group.may_hide_members = Some(CONTESTED);
            }

            // Where no Node has the annotation, its absence says nothing.
            for member in &mut group.members {
                member.machine.is_unpaired &= self.has_annotations;
            }
        }
    }
}

/// By each server id and name that a Node may know its member by, in lower case.
fn index_members(drafts: &[GroupDraft]) -> HashMap<String, MemberPosition> {
    let mut positions = HashMap::new();

    for (group, draft) in drafts.iter().enumerate() {
        for (member, found) in draft.group.members.iter().enumerate() {
            let server_ids = found.server_id.iter().chain(&found.lost_server_id);
            for key in server_ids.chain([&found.name]) {
                positions.insert(key.to_ascii_lowercase(), MemberPosition { group, member });
            }
        }
    }
    positions
}

fn is_labelled_for(node: &NodeObject, group: &Group) -> bool {
    if group.driver == Driver::Heat {
        return false;
    }

    let label = node.metadata.labels.get(group.driver.group_label());
    label.is_some_and(|label| kubernetes_name(label) == kubernetes_name(&group.name))
}

fn attach(group: &mut Group, position: usize, object: &NodeObject) {
    // An annotation that this release cannot read counts as none.
    let published = CapacityAnnotation::of(object).ok().flatten();
    let wants_template = !has_template(group, published.is_some());
    let infers_marks = group.driver != Driver::Heat && !group.has_exact_members;

    let member = &mut group.members[position];
    // `group resize` leaves its cordon on a Node that may be marked.
    let is_cordoned =
        object.spec.unschedulable && object.annotation(CORDONED_FOR) == Some(FOR_RESIZE);
    member.machine.may_be_marked |= infers_marks && is_cordoned;
    member.machine.is_unpaired = object.annotation(CLUSTER_NAME).is_none();
    member.machine.is_under_pressure = PRESSURES
        .iter()
        .any(|kind| object.true_condition(kind).is_some());

    member.attach(MemberNode {
        name: object.metadata.name.clone(),
        is_ready: object.may_be_ready(),
        verdict: published.as_ref().map(verdict),
        template: None,
        health: NodeHealth::of(object),
    });

    if wants_template
        && member.state == MemberState::Running
        && let Some(node) = &mut member.node
    {
        node.template = template(object, published.as_ref()).map(Box::new);
    }
}

/// What another machine like this one would look like, if its main resources are known.
/// The agent's measurements win over the kubelet's.
fn template(node: &NodeObject, published: Option<&CapacityAnnotation>) -> Option<NodeTemplate> {
    let mut template = NodeTemplate {
        labels: node.metadata.labels.clone(),
        taints: node.spec.taints.clone(),
        capacity: node.status.capacity.clone(),
        allocatable: node.status.allocatable.clone(),
    };
    if let Some(published) = published {
        template.set_resources(&published.capacity, &published.allocatable);
    }

    let is_whole = ["cpu", "memory", "pods"]
        .iter()
        .all(|resource| template.allocatable.contains_key(*resource));
    is_whole.then(|| template.without_host_details())
}

/// Templates are large, so a group keeps only its first, and its first that an agent has measured.
fn has_template(group: &Group, must_be_measured: bool) -> bool {
    let mut nodes = group
        .members
        .iter()
        .filter_map(|member| member.node.as_ref());
    nodes.any(|node| node.template.is_some() && (node.verdict.is_some() || !must_be_measured))
}

fn verdict(published: &CapacityAnnotation) -> JoinVerdict {
    match published.verdict {
        HardwareOutcome::Complete => JoinVerdict::Joined,
        HardwareOutcome::Degraded => JoinVerdict::Short(published.message.clone()),
        HardwareOutcome::Refused => JoinVerdict::Failed(published.message.clone()),
    }
}
