//! How a member leaves in a replacement: a dead one is switched off and loses its volumes, its Node
//! is drained, and only then is its removal sent.

use super::Replacement;
use crate::group::controller::ControllerStep;
use crate::group::plan::{ResizeRequest, plan_resize};
use crate::group::repair::start::mark;
use crate::group::repair::{NodeMark, RemovedMachine, RepairPolicy, Turn};
use crate::group::{ControllerAction, ControllerPolicy, Group, Member, NodeReading, is_due};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

const MAX_REMOVALS: u32 = 4;
/// A Node that was found empty longer ago is looked at again.
const DRAINED_SECONDS: u64 = 60;
const STOP_EVERY_SECONDS: u64 = 60;
/// Without the controller's clocks, how long a Node must be silent before its server is stopped.
const SILENT_SECONDS: u64 = 120;
const MAX_REMOVED_MACHINES: usize = 200;

impl ControllerStep<'_> {
    /// Whether a lost request may be sent again. A replacement's is given up once its Node is back
    /// in service: an uncordon calls a replacement off, and pods may have come back since.
    pub(in crate::group) fn repair_allows_repeat(&mut self) -> bool {
        let is_for_repair = self.record.repairs.has_sent(self.record.serial);
        let Some(intent) = self.record.intent.as_mut().filter(|_| is_for_repair) else {
            return true;
        };
        let group = self.cluster.group(&intent.group);
        let Some(group) = group.filter(|it| it.nodes != NodeReading::Failed) else {
            return false;
        };

        let is_called_off = group.staying().any(|member| {
            let is_open = member.health().is_some_and(|it| it.cordon.is_open());
            intent.resize.names(member) && member.is_alive() && is_open
        });
        if is_called_off {
            intent.give_up();
        }
        !is_called_off
    }

    pub(super) fn remove(
        &mut self,
        job: &mut Replacement,
        group: &Group,
        going: &[&Member],
        policy: &ControllerPolicy,
    ) -> Turn {
        if job.removals >= MAX_REMOVALS {
            return Turn::End(job.failed("Magnum does not carry out the removal"));
        }
        let mut nodes = self.cluster.workers().filter_map(|(_, it)| it.health());
        if nodes.any(|health| health.is_in_rollout) {
            return job.waiting("waiting until a rollout has no node out of service");
        }

        let request = ResizeRequest {
            remove: Some(going.iter().map(|member| member.id.clone()).collect()),
            ..ResizeRequest::default()
        };
        let plan = plan_resize(self.cluster, group, &request);
        let resize = match self.sendable(job, group, plan, policy) {
            Ok(resize) => resize,
            Err(turn) => return turn,
        };

        for member in going {
            if let Some(turn) = self.release_volumes(job, group, member, &policy.repair) {
                return turn;
            }
        }
        if let Some(drain) = self.drain(job, group, going) {
            return Turn::Act(drain);
        }

        job.removals += 1;
        job.owes_member |= job.removes_first && !job.uses_spare;
        self.remember_machines(going, &policy.repair);
        self.send_for(job, group, resize)
    }

    /// A silent node may still be writing to its volumes, so they are released only once Nova says
    /// that its server is off.
    fn release_volumes(
        &mut self,
        job: &mut Replacement,
        group: &Group,
        member: &Member,
        policy: &RepairPolicy,
    ) -> Option<Turn> {
        let node = member.node.as_ref().filter(|node| !node.is_ready)?;
        if member.is_off || !Safeguard::OffBeforeRelease.is_on() {
            let taint = mark(group, member, NodeMark::OutOfService)?;
            return (!node.health.is_out_of_service).then_some(Turn::Act(taint));
        }

        let suspect = self.record.repairs.suspect(group, member);
        let is_dead = match job.is_by_hand {
            true => is_due(job.silent_since, SILENT_SECONDS, self.now),
            false => suspect.is_some_and(|it| it.is_dead(policy, self.now)),
        };
        if !is_dead {
            return Some(job.waiting(format!("waiting for {} to be ready again", node.name)));
        }

        let server_id = member.server_id.clone()?;
        if !is_due(job.stopped_at, STOP_EVERY_SECONDS, self.now) {
            return Some(job.waiting(format!("waiting for Nova to show {server_id} as off")));
        }
        job.stopped_at = Some(self.now);

        let message = format!("replacing {}: switching off {server_id}", job.name);
        self.say(group, Reason::Replacing, message);
        Some(Turn::Act(ControllerAction::StopServer {
            group: group.name.clone(),
            server_id,
        }))
    }

    /// `None` once the Nodes have lately been found empty.
    fn drain(
        &mut self,
        job: &mut Replacement,
        group: &Group,
        going: &[&Member],
    ) -> Option<ControllerAction> {
        let nodes = going.iter().filter_map(|member| member.node.as_ref());
        let are_cordoned = nodes.clone().all(|node| !node.health.cordon.is_open());
        let nodes: Vec<_> = nodes.map(|node| node.name.clone()).collect();

        let is_fresh = !is_due(job.drained_at, DRAINED_SECONDS, self.now);
        if nodes.is_empty() || (nodes == job.draining && are_cordoned && is_fresh) {
            return None;
        }

        let mut message = format!("replacing {}: draining {}", job.name, nodes.join(", "));
        if let Some(obstacle) = &job.obstacle {
            message += &format!("; {obstacle}");
        }
        self.set_status(job, group, Failure::new(Reason::Replacing, message));

        job.draining = nodes.clone();
        job.drained_at = None;
        Some(ControllerAction::Drain {
            group: group.name.clone(),
            nodes,
        })
    }

    fn remember_machines(&mut self, going: &[&Member], policy: &RepairPolicy) {
        let removed = &mut self.record.repairs.removed_machines;
        for member in going {
            let was_faulty = member.fault(policy).is_some() || !member.has_ready_node();
            let Some(machine) = RemovedMachine::of(member, self.now).filter(|_| was_faulty) else {
                continue;
            };

            // Some makers give every board the same UUID.
            if !self
                .cluster
                .workers()
                .any(|(_, other)| machine.is_back_as(other))
            {
                removed.retain(|it| it.server_id != machine.server_id);
                removed.push_back(machine);
            }
        }

        let excess = removed.len().saturating_sub(MAX_REMOVED_MACHINES);
        removed.drain(..excess);
    }
}
