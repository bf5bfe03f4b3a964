//! Puts what the autoscaler is offered into the messages of its `externalgrpc` protocol.
//! Release 1.35 moved some fields, so those are written in both their old and their new form.

use std::collections::BTreeMap;

use plimsoll_core::group::{
    GroupOffer, InstancePhase, MemberProblem, NodeTemplate, OfferedInstance,
};
use plimsoll_proto::externalgrpc::instance_status::State as InstanceState;
use plimsoll_proto::externalgrpc::{
    Duration, Instance, InstanceError, InstanceStatus, Node, NodeGroup, NodeReference, OldDuration,
    Options, node,
};

// The autoscaler's `InstanceErrorClass`:
// https://github.com/kubernetes/autoscaler/blob/a9c720dc4b81a93a0ab5a372ce7c644d4db0ba38/cluster-autoscaler/cloudprovider/cloud_provider.go
const OUT_OF_RESOURCES: i32 = 1;
const OTHER_ERROR: i32 = 99;

/// Its annotation on a Node that it made up.
const MADE_UP: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

/// In nanoseconds.
const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
/// The autoscaler's own, for a client that sends none.
const USUAL_UNNEEDED: i64 = 10 * MINUTE;
const USUAL_UNREADY: i64 = 20 * MINUTE;

/// A group without any limit is offered the largest size that the protocol has.
pub fn size(size: u32) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}

/// The autoscaler makes up a Node for an instance that failed or never registered, and drains
/// nothing.
pub fn is_made_up(node: &NodeReference) -> bool {
    node.annotations.contains_key(MADE_UP)
}

/// A group's name is its id.
pub fn node_group(offer: &GroupOffer) -> NodeGroup {
    NodeGroup {
        id: offer.name.clone(),
        min_size: size(offer.min_size),
        max_size: size(offer.max_size),
        debug: offer.explanation.clone(),
    }
}

/// One entry of `NodeGroupNodes`.
pub fn instance(offered: OfferedInstance<'_>) -> Instance {
    let state = match offered.phase {
        InstancePhase::Creating => InstanceState::Creating,
        InstancePhase::Running => InstanceState::Running,
        InstancePhase::Deleting => InstanceState::Deleting,
    };

    let status = InstanceStatus {
        state: state.into(),
        error: offered.problem.map(instance_error),
    };
    Instance {
        id: offered.id,
        status: Some(status),
    }
}

fn instance_error(problem: &MemberProblem) -> InstanceError {
    let class = if problem.cause.is_shortage() {
        OUT_OF_RESOURCES
    } else {
        OTHER_ERROR
    };
    InstanceError {
        code: problem.cause.code().to_string(),
        message: problem.message.clone(),
        class,
    }
}

/// A ready Node, as a new member of the group would be.
pub fn template_node(group: &str, template: NodeTemplate) -> Node {
    let name = format!("{group}-template");
    let mut labels = template.labels;
    labels.insert("kubernetes.io/hostname".into(), name.clone());

    let mut taints = Vec::new();
    for taint in template.taints {
        taints.push(node::Taint {
            key: taint.key,
            value: taint.value,
            effect: taint.effect,
        });
    }

    let ready = node::Condition {
        r#type: "Ready".into(),
        status: "True".into(),
    };
    let status = node::Status {
        capacity: quantities(template.capacity),
        allocatable: quantities(template.allocatable),
        conditions: vec![ready],
    };

    Node {
        metadata: Some(node::Metadata { name, labels }),
        spec: Some(node::Spec { taints }),
        status: Some(status),
    }
}

fn quantities(table: BTreeMap<String, String>) -> BTreeMap<String, node::Quantity> {
    table
        .into_iter()
        .map(|(name, text)| (name, node::Quantity { text }))
        .collect()
}

/// The autoscaler's `defaults` with another provisioning time. An older autoscaler crashes on a
/// missing old duration, so every one is filled in.
pub fn options(defaults: Options, provision_minutes: u16) -> Options {
    let provision = i64::from(provision_minutes) * MINUTE;
    let unneeded = nanoseconds_in(
        defaults.scale_down_unneeded,
        defaults.old_scale_down_unneeded,
    )
    .unwrap_or(USUAL_UNNEEDED);
    let unready = nanoseconds_in(defaults.scale_down_unready, defaults.old_scale_down_unready)
        .unwrap_or(USUAL_UNREADY);

    Options {
        max_node_provision: Some(new_duration(provision)),
        old_max_node_provision: Some(old_duration(provision)),
        scale_down_unneeded: Some(new_duration(unneeded)),
        old_scale_down_unneeded: Some(old_duration(unneeded)),
        scale_down_unready: Some(new_duration(unready)),
        old_scale_down_unready: Some(old_duration(unready)),
        ..defaults
    }
}

fn nanoseconds_in(new: Option<Duration>, old: Option<OldDuration>) -> Option<i64> {
    let Some(new) = new else {
        return Some(old?.nanoseconds);
    };

    let whole = new.seconds.saturating_mul(SECOND);
    Some(whole.saturating_add(new.nanos.into()))
}

fn new_duration(nanoseconds: i64) -> Duration {
    Duration {
        seconds: nanoseconds / SECOND,
        nanos: (nanoseconds % SECOND) as i32,
    }
}

fn old_duration(nanoseconds: i64) -> OldDuration {
    OldDuration { nanoseconds }
}
