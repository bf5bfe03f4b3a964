//! What the autoscaler is told: the cluster as it will be once everything acknowledged is done.

use std::collections::HashMap;
use std::time::Instant;

use jiff::Timestamp;
use plimsoll_core::group::{
    Cause, Cluster, Group, Headroom, Member, Record, Sightings, State, Template, Verdict,
};
use plimsoll_proto::externalgrpc::instance_status::State as InstanceState;
use plimsoll_proto::externalgrpc::{
    Instance, InstanceError, InstanceStatus, Node, NodeGroup, node,
};

use crate::controller::group::show::warnings;

const OUT_OF_RESOURCES: i32 = 1;
const OTHER_ERROR: i32 = 99;

pub struct View {
    pub cluster: Cluster,
    pub record: Record,
    pub read_at: Instant,
    /// In the order of the cluster's groups.
    pub bounds: Vec<NodeGroup>,
    /// By server id: the autoscaler asks about every node in every loop.
    owners: HashMap<String, usize>,
}

impl View {
    pub fn new(read: &Cluster, record: &Record, read_at: Instant, now: Timestamp) -> Self {
        let cluster = record.foresee(read.clone());
        let mut owners = HashMap::new();
        for (at, group) in cluster.groups.iter().enumerate() {
            let servers = group
                .members
                .iter()
                .filter_map(|member| member.server_id.clone().or(member.lost_server_id.clone()));
            owners.extend(servers.map(|server| (server, at)));
        }
        let bound = |(group, as_read): (&Group, &Group)| {
            let headroom = Headroom::of(&cluster, group);
            let room = match headroom.nodes() {
                Some(nodes) => format!(
                    "headroom {nodes}, limited by {}",
                    headroom.limited_by().join(", ")
                ),
                None => headroom
                    .unread
                    .first()
                    .map_or("no limit applies".into(), |failure| failure.message.clone()),
            };
            let backoff = record
                .backoff_seconds(&group.name, now)
                .map(|_| "backing off after a failed join".to_owned());
            let said = [format!("size {}", group.size()), room]
                .into_iter()
                .chain(backoff)
                .chain(warnings(as_read, &Headroom::of(read, as_read)));
            NodeGroup {
                id: group.name.clone(),
                min_size: wire(cluster.floor(group)),
                max_size: wire(record.max_size(&cluster, group, now)),
                debug: said.collect::<Vec<_>>().join("; "),
            }
        };
        let bounds = cluster.groups.iter().zip(&read.groups).map(bound).collect();
        Self {
            cluster,
            record: record.clone(),
            read_at,
            bounds,
            owners,
        }
    }

    pub fn owner(&self, id: &str) -> Option<&NodeGroup> {
        match Member::server_in(id) {
            Some(server) => self
                .bounds
                .get(*self.owners.get(&server.to_ascii_lowercase())?),
            None => self
                .bounds
                .iter()
                .find(|bounds| Some(&*bounds.id) == plimsoll_core::group::group_of_placeholder(id)),
        }
    }
}

pub fn wire(size: u32) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}

pub fn instances(group: &Group, sightings: &Sightings) -> Vec<Instance> {
    fn verdict(member: &Member) -> Option<&Verdict> {
        member.node.as_ref()?.verdict.as_ref()
    }
    let has_agents = group.members.iter().any(|member| verdict(member).is_some());
    let instance = |member: &Member| {
        let is_delivered =
            !has_agents || matches!(verdict(member), Some(Verdict::Joined | Verdict::Short(_)));
        let state = match member.state {
            State::Deleting => InstanceState::Deleting,
            State::Running | State::Degraded if is_delivered => InstanceState::Running,
            _ => InstanceState::Creating,
        };
        let error = member
            .problem
            .as_ref()
            .filter(|_| member.state == State::Failed)
            .map(|problem| {
                let is_shortage = matches!(
                    problem.cause,
                    Cause::QuotaExceeded | Cause::NoValidHost | Cause::NeverStarted
                );
                let class = if is_shortage {
                    OUT_OF_RESOURCES
                } else {
                    OTHER_ERROR
                };
                InstanceError {
                    code: problem.cause.code().to_string(),
                    message: problem.message.clone(),
                    class,
                }
            });
        Instance {
            id: sightings.instance_id(group, member),
            status: Some(InstanceStatus {
                state: state.into(),
                error,
            }),
        }
    };
    group.members.iter().map(instance).collect()
}

pub fn template_node(group: &Group, template: Template) -> Node {
    let Template {
        mut labels,
        taints,
        capacity,
        allocatable,
    } = template;
    let name = format!("{}-template", group.name);
    labels.insert("kubernetes.io/hostname".into(), name.clone());
    let taints = taints.into_iter().map(|taint| node::Taint {
        key: taint.key,
        value: taint.value,
        effect: taint.effect,
    });
    let [capacity, allocatable] = [capacity, allocatable].map(|table| {
        table
            .into_iter()
            .map(|(name, text)| (name, node::Quantity { text }))
            .collect()
    });
    let conditions = vec![node::Condition {
        r#type: "Ready".into(),
        status: "True".into(),
    }];
    Node {
        metadata: Some(node::Metadata { name, labels }),
        spec: Some(node::Spec {
            taints: taints.collect(),
        }),
        status: Some(node::Status {
            capacity,
            allocatable,
            conditions,
        }),
    }
}
