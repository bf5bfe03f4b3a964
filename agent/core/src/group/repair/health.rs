//! What one read says of a member's health, and who else has a hand on its Node.

use jiff::Timestamp;

use super::RepairPolicy;
use crate::Reason;
use crate::capacity::{FAULT_CONDITION, Fault, FaultEffect};
use crate::fleet::is_out_for_rollout;
use crate::group::{
    Cluster, Driver, FailureCause, Group, JoinVerdict, Member, MemberState, NodeReading,
};
use crate::kubernetes::NodeObject;

/// The annotation that marks a cordon as plimsoll's. Its value is one of the next three.
pub const CORDONED_FOR: &str = "plimsoll/cordoned-for";
/// The cordon of `group resize`.
pub const FOR_RESIZE: &str = "resize";
/// The cordon of a repair, or of `group replace`.
pub const FOR_REPAIR: &str = "repair";
/// Takes the place of `repair` once an operator has lifted that cordon, so that their next one is
/// known to be their own.
pub const CALLED_OFF: &str = "nothing";
/// The key and the value of the taint that has Kubernetes release a node's volumes: see
/// <https://kubernetes.io/docs/concepts/cluster-administration/node-shutdown/#non-graceful-node-shutdown>.
pub const OUT_OF_SERVICE: (&str, &str) = ("node.kubernetes.io/out-of-service", "plimsoll");
/// cluster-autoscaler puts this taint on a Node that it is removing.
const BEING_SCALED_DOWN: &str = "ToBeDeletedByClusterAutoscaler";

/// What a repair needs to know of a Node.
#[derive(Clone, Debug, Default)]
pub struct NodeHealth {
    pub faults: Vec<Fault>,
    /// When its fault condition last changed, by its own clock. It tells one fault from the next.
    pub faulty_since: Option<Timestamp>,
    /// Likewise for its Ready condition.
    pub unready_since: Option<Timestamp>,
    /// The firmware's, which on bare metal stays with the machine from one server to the next.
    pub system_uuid: String,
    pub cordon: Cordon,
    pub is_out_of_service: bool,
    pub is_in_rollout: bool,
    pub is_being_scaled_down: bool,
    pub local_volume: LocalVolume,
}

/// Who has cordoned a Node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cordon {
    #[default]
    Nobody,
    ForRepair,
    /// A repair did, and an operator has uncordoned it since.
    Lifted,
    /// The same, once the controller has taken note of it.
    CalledOff,
    ByOther,
}

/// Whether a PersistentVolume lives on a Node's own disks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LocalVolume {
    #[default]
    Unknown,
    None,
    /// The name of one that does.
    Named(String),
}

/// What a repair writes on a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeMark {
    Cordoned,
    OutOfService,
    CalledOff,
    /// Takes all of those off again.
    Cleared,
}

impl Cordon {
    /// Whether pods may come.
    pub fn is_open(self) -> bool {
        !matches!(self, Self::ForRepair | Self::ByOther)
    }

    /// Whether a repair has left its annotation, and may take that off.
    pub fn is_a_repair_s(self) -> bool {
        !matches!(self, Self::Nobody | Self::ByOther)
    }
}

impl NodeHealth {
    /// All but its volumes, which a Node does not list.
    pub fn of(node: &NodeObject) -> Self {
        let has_taint = |key| node.spec.taints.iter().any(|taint| taint.key == key);
        let changed_at = |kind| {
            let condition = node.status.conditions.iter().find(|it| it.kind == kind)?;
            condition.last_transition_time.as_ref()?.parse().ok()
        };

        Self {
            faults: Fault::published_on(node),
            faulty_since: changed_at(FAULT_CONDITION),
            unready_since: changed_at("Ready"),
            system_uuid: node.status.node_info.system_uuid.to_ascii_lowercase(),
            cordon: match (node.spec.unschedulable, node.annotation(CORDONED_FOR)) {
                (true, Some(FOR_REPAIR)) => Cordon::ForRepair,
                (true, _) => Cordon::ByOther,
                (false, Some(FOR_REPAIR)) => Cordon::Lifted,
                (false, Some(CALLED_OFF)) => Cordon::CalledOff,
                (false, _) => Cordon::Nobody,
            },
            is_out_of_service: has_taint(OUT_OF_SERVICE.0),
            is_in_rollout: is_out_for_rollout(node),
            is_being_scaled_down: has_taint(BEING_SCALED_DOWN),
            local_volume: LocalVolume::Unknown,
        }
    }
}

impl Member {
    /// Its Node's, if it has one.
    pub fn health(&self) -> Option<&NodeHealth> {
        self.node.as_ref().map(|node| &node.health)
    }

    /// What its agent has published.
    pub fn faults(&self) -> &[Fault] {
        self.health().map_or(&[], |health| &health.faults)
    }

    pub(super) fn cordon(&self) -> Cordon {
        self.health().map_or(Cordon::Nobody, |health| health.cordon)
    }

    pub(super) fn has_ready_node(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_ready)
    }

    /// The fault for which the policy would have it replaced, in a few words that do not change.
    pub(super) fn fault(&self, policy: &RepairPolicy) -> Option<String> {
        let counts = |fault: &&Fault| match fault.effect {
            FaultEffect::LostRedundancy => policy.lost_redundancy,
            FaultEffect::CannotWork => fault.kind != Reason::PodDoesNotStart || policy.failing_pods,
        };
        if let Some(fault) = self.faults().iter().find(counts) {
            return Some(format!("{} on {}", fault.kind, fault.part));
        }

        // Heat also calls a join failed whose answer only came late.
        let has_refused = matches!(self.verdict(), Some(JoinVerdict::Failed(_)));
        let never_joined = self.cause() == Some(FailureCause::JoinFailed) && !self.has_ready_node();
        (has_refused || never_joined).then(|| "a failed join".to_owned())
    }

    /// Somebody else has taken it out of service, and may well have switched it off.
    pub(super) fn is_in_other_hands(&self) -> bool {
        self.health().is_some_and(|health| {
            health.cordon == Cordon::ByOther || health.is_in_rollout || health.is_being_scaled_down
        })
    }
}

impl Group {
    /// Why a member that once ran seems to be dead.
    pub(super) fn silence(&self, member: &Member) -> Option<&'static str> {
        match &member.node {
            Some(node) => (!node.is_ready).then_some("a Node that is not ready"),
            None if !member.is_alive() || member.has_never_run() => None,
            None if member.is_down => Some("a server that is down"),
            // Under Heat a Node may lack its provider ID, and so only not have been found.
            None if self.driver != Driver::Heat && self.is_stranded(member) => Some("no Node"),
            None => None,
        }
    }

    /// What is wrong with a member just now, if it is something to replace it for.
    pub(super) fn ailment(&self, member: &Member, policy: &RepairPolicy) -> Option<String> {
        if member.is_moving() || member.is_vacant() {
            return None;
        }
        let silence = || self.silence(member).map(str::to_owned);
        member.fault(policy).or_else(silence)
    }

    /// Whether a member can take the pods of another. Pods that do not start count here, whatever
    /// the policy says.
    pub(super) fn is_sound(&self, member: &Member, policy: &RepairPolicy) -> bool {
        let mut faults = member.faults().iter();
        let works = faults.all(|fault| fault.effect != FaultEffect::CannotWork);
        let is_open = member.cordon().is_open();
        let is_up = match self.nodes {
            NodeReading::Unasked => member.state == MemberState::Running,
            _ => member.is_alive() && !member.is_down && member.has_ready_node(),
        };

        is_up && works && is_open && !member.is_in_other_hands() && member.fault(policy).is_none()
    }
}

impl Cluster {
    /// Whether any member may be replaced soon, so that it is worth listing the volumes.
    pub fn has_ailing_members(&self, policy: &RepairPolicy) -> bool {
        self.workers()
            .any(|(group, member)| group.ailment(member, policy).is_some())
    }

    /// Every member that stays, with its group.
    pub(super) fn workers(&self) -> impl Iterator<Item = (&Group, &Member)> {
        let groups = self.groups.iter();
        groups.flat_map(|group| group.staying().map(move |member| (group, member)))
    }
}
