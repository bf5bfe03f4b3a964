//! Joins each member with its Kubernetes Node, by provider ID. The machine id is never used: it
//! equals the server's UUID only on some hypervisors.

use std::collections::HashMap;

use plimsoll_core::Failure;
use plimsoll_core::capacity::{CapacityAnnotation, HardwareOutcome};
use plimsoll_core::group::{
    Driver, Group, JoinVerdict, Member, MemberNode, MemberState, NodeTemplate,
};
use plimsoll_core::kubernetes::NodeObject;

use super::cluster_api::kubernetes_name;
use super::node_group::GroupDraft;
use crate::kube::{Kube, NamedNode};
use crate::openstack::nova::ServerIndex;

/// Where a member is among the drafts.
#[derive(Clone, Copy)]
struct MemberPosition {
    group: usize,
    member: usize,
}

/// Lists the Nodes once, and keeps of each only what its member needs.
pub(super) async fn join_nodes(
    kube: &Kube,
    drafts: &mut [GroupDraft],
    servers: Option<&ServerIndex>,
) -> Result<(), Failure> {
    let positions = index_members(drafts);

    kube.for_each("/api/v1/nodes", &[], &mut |NamedNode(node)| {
        join_node(drafts, &positions, servers, &node)
    })
    .await
    .map_err(|error| error.cannot("list", "the Nodes"))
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

fn join_node(
    drafts: &mut [GroupDraft],
    positions: &HashMap<String, MemberPosition>,
    servers: Option<&ServerIndex>,
    node: &NodeObject,
) {
    // A Node has no provider ID until the cloud controller has seen it.
    let server_id = Member::server_in(&node.spec.provider_id);
    let key = server_id
        .unwrap_or(&node.metadata.name)
        .to_ascii_lowercase();

    let position = match positions.get(&key) {
        Some(position) => Some(*position),
        None => adopt(drafts, node, servers),
    };
    if let Some(position) = position {
        attach(&mut drafts[position.group].group, position.member, node);
    }
}

/// Under Cluster API a label finds the members that a custom naming scheme hides.
fn adopt(
    drafts: &mut [GroupDraft],
    node: &NodeObject,
    servers: Option<&ServerIndex>,
) -> Option<MemberPosition> {
    let server = servers?.by_id(Member::server_in(&node.spec.provider_id)?)?;
    let group = drafts
        .iter()
        .position(|draft| is_labelled_for(node, &draft.group))?;

    let members = &mut drafts[group].group.members;
    let member = members.len();
    members.push(Member::of_server(server));
    Some(MemberPosition { group, member })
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

    let member = &mut group.members[position];
    member.attach(MemberNode {
        name: object.metadata.name.clone(),
        is_ready: object.may_be_ready(),
        verdict: published.as_ref().map(verdict),
        template: None,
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
