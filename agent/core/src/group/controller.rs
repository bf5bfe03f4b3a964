//! One step of the resize loop: follow the request in flight, and then choose the next write.
//! `group serve`, `resize` and `replace` all take it, and differ only in whose orders they carry out.
//! A step asks for at most one action, and the record must be stored before that is taken.

use jiff::Timestamp;

use super::check::check_resize;
use super::intent::{IntentProgress, ResizeIntent, SHOW_SECONDS};
use super::orders::{OrderKind, QueuedOrder};
use super::plan::{ResizePlan, ResizeRequest, plan_resize};
use super::removal::Leeway;
use super::repair::{NodeMark, ReplaceOrder};
use super::resize_order::ResizeOrder;
use super::{
    Cluster, ClusterRecord, ControllerPolicy, Decision, FenceStep, Group, Resize, Victim, is_due,
};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// Whose orders a step carries out.
pub enum Duty<'a> {
    /// The autoscaler's, which wait in the record; and then the repairs and bounds of every group.
    Serve(&'a ControllerPolicy),
    /// One operator's, and nothing else. The step leaves in the order what became of it.
    Resize(&'a mut ResizeOrder),
    /// Likewise, for the replacement of one member.
    Replace(&'a mut ReplaceOrder),
}

/// What the caller of a step must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControllerAction {
    /// Send this to Magnum.
    Resize { group: String, resize: Resize },
    /// Set Magnum's `max_node_count`.
    SetMax { group: String, max: u32 },
    /// Set it for the fence, or back to the owner's. `None` is no maximum.
    MoveFence { group: String, max: Option<u32> },
    /// Take the delete marks off the group's Machines, through the management cluster.
    ClearMarks { group: String },
    /// Evict the pods of these Nodes. For [`Duty::Resize`], uncordon any others and tell
    /// [`ResizeOrder::drained`]; otherwise tell [`ClusterRecord::note_answer`].
    Drain { group: String, nodes: Vec<String> },
    /// Write this on a Node, for a repair.
    MarkNode {
        group: String,
        member: Victim,
        node: String,
        mark: NodeMark,
    },
    /// Have Nova switch the server off.
    StopServer { group: String, server_id: String },
}

/// What a step decided, and why.
#[derive(Clone, Debug, Default)]
pub struct ControllerOutcome {
    pub action: Option<ControllerAction>,
    pub decisions: Vec<Decision>,
}

impl ControllerAction {
    /// The name of the group that it changes.
    pub fn group(&self) -> &str {
        match self {
            Self::Resize { group, .. }
            | Self::SetMax { group, .. }
            | Self::MoveFence { group, .. }
            | Self::ClearMarks { group }
            | Self::Drain { group, .. }
            | Self::MarkNode { group, .. }
            | Self::StopServer { group, .. } => group,
        }
    }
}

impl ClusterRecord {
    /// Takes one step. `cluster` is a fresh read that has been through [`ClusterRecord::inform`].
    /// It must hold the group of [`ClusterRecord::group_in_flight`], and to serve, every group.
    pub fn step(&mut self, cluster: &Cluster, duty: Duty<'_>, now: Timestamp) -> ControllerOutcome {
        let is_serving = matches!(duty, Duty::Serve(_));
        let mut step = ControllerStep {
            record: self,
            cluster,
            now,
            decisions: Vec::new(),
        };

        if let Duty::Serve(policy) = duty {
            step.watch_groups();
            step.watch_health(policy);
            step.drop_old_orders();
        }
        let action = step.choose_action(duty);
        let decisions = step.decisions;

        // An operator reads the outcome on the terminal.
        if is_serving {
            for decision in &decisions {
                self.note(decision.clone());
            }
        }
        ControllerOutcome { action, decisions }
    }
}

/// What one step works on, and what it has decided so far.
pub(super) struct ControllerStep<'a> {
    pub(super) record: &'a mut ClusterRecord,
    pub(super) cluster: &'a Cluster,
    pub(super) now: Timestamp,
    decisions: Vec<Decision>,
}

impl ControllerStep<'_> {
    fn choose_action(&mut self, mut duty: Duty<'_>) -> Option<ControllerAction> {
        let progress = self.follow_intent();
        let is_lost =
            progress == Some(IntentProgress::Repeat) && self.record.open_intent().is_some();

        match &mut duty {
            Duty::Serve(_) if is_lost => return self.repeat(),
            Duty::Serve(_) => {}
            Duty::Replace(order) if is_lost && order.owns_intent_of(self.record) => {
                return self.repeat();
            }
            Duty::Replace(_) if is_lost => self.abandon_if_unclaimed(),
            Duty::Replace(_) => {}
            Duty::Resize(order) if is_lost && order.owns_intent_of(self.record) => {
                return self.repeat();
            }
            Duty::Resize(order) => {
                order.review(self.record, self.cluster, progress, self.now);
                if !order.is_unsent() {
                    return None;
                }

                if is_lost {
                    self.abandon_if_unclaimed();
                }
            }
        }

        match (duty, self.record.holding_intent(self.cluster, self.now)) {
            (Duty::Serve(_) | Duty::Replace(_), Some(_)) => None,
            (Duty::Replace(order), None) => self.replace_by_hand(order),
            (Duty::Serve(policy), None) => self
                .next_queued_order(policy)
                .or_else(|| self.upkeep(policy)),
            (Duty::Resize(order), Some(intent)) => {
                order.wait_behind(intent);
                None
            }
            (Duty::Resize(order), None) => self.operator_order(order),
        }
    }

    /// Judges the request in flight, if there is one, and announces its end.
    fn follow_intent(&mut self) -> Option<IntentProgress> {
        let now = self.now;
        self.record.intent.take_if(|intent| intent.is_spent(now));

        let intent = self.record.intent.as_mut()?;
        let had_ended = intent.has_ended();
        let progress = intent.advance(self.cluster, now);

        if !had_ended && let Some(group) = self.cluster.group(&intent.group) {
            match &progress {
                IntentProgress::Done => {
                    let message = format!("{} has {} members", group.name, group.size());
                    self.say(group, Reason::Resized, message);
                }
                IntentProgress::Failed(failure) => {
                    self.warn(group, failure.clone());
                    self.queue_again(group);
                }
                IntentProgress::Waiting(_) | IntentProgress::Repeat => {}
            }
        }
        Some(progress)
    }

    /// A removal of the autoscaler's that failed may have left marks. Its Nodes are drained, and
    /// no other can go before them, so it is tried again until the order expires.
    fn queue_again(&mut self, group: &Group) {
        let Some(intent) = &self.record.intent else {
            return;
        };

        if let Some(placed_at) = intent.ordered_at {
            self.record.orders.push_front(QueuedOrder {
                group: group.name.clone(),
                kind: OrderKind::Remove(intent.resize.remove.clone()),
                placed_at,
            });
        }
    }

    /// Another's request is lost, and this operator wants something else. A controller that sent it
    /// would have repeated it within the time for which it holds up the next one anyway.
    fn abandon_if_unclaimed(&mut self) {
        let sent_at = self.record.intent.as_ref().map(ResizeIntent::sent_at);
        if is_due(sent_at, SHOW_SECONDS, self.now) {
            self.record.abandon_intent();
        }
    }

    /// Sends the request in flight once more.
    fn repeat(&mut self) -> Option<ControllerAction> {
        if !self.repair_allows_repeat() {
            return None;
        }

        let intent = self.record.intent.as_mut()?;
        let group = self.cluster.group(&intent.group)?;
        intent.repeated(self.now);
        let resize = intent.resize.clone();

        let message = format!(
            "{}: {} again, as it had no effect",
            group.name,
            resize.describe()
        );
        self.say(group, Reason::ResizeRepeated, message);
        Some(ControllerAction::Resize {
            group: group.name.clone(),
            resize,
        })
    }

    /// Sends the oldest order that its group can take now. Those that no longer fit are dropped.
    fn next_queued_order(&mut self, policy: &ControllerPolicy) -> Option<ControllerAction> {
        let cluster = self.cluster;
        let mut position = 0;
        let mut behind_fence = Vec::new();

        while let Some(order) = self.record.orders.get(position).cloned() {
            let group = cluster.group(&order.group);
            let is_ready = order.is_ready(cluster) && !behind_fence.contains(&order.group);
            let Some(group) = group.filter(|_| is_ready) else {
                position += 1;
                continue;
            };

            let plan = self.replan(group, &order);
            if matches!(&plan.resize, Err(why) if why.reason == Reason::RemovalWaiting) {
                position += 1;
                continue;
            }

            match self.fence_step(group, &plan, policy.fence) {
                FenceStep::Done => {}
                FenceStep::Move(max) => return Some(self.move_fence(group, max)),
                // A later order of the group would want the fence somewhere else.
                FenceStep::Wait(_) => {
                    behind_fence.push(order.group);
                    position += 1;
                    continue;
                }
            }

            let action = self.send_or_warn(group, plan.resize, Reason::ResizeSent);
            if let (None, OrderKind::Withdraw(nodes)) = (&action, &order.kind) {
                self.record
                    .write_off_unmet(group, group.unlisted.min(*nodes));
            }
            if action.is_none() || !plan.is_first_step {
                self.record.orders.remove(position);
            }
            if action.is_some() {
                self.note_order_time(group, &order);
                return action;
            }
        }
        None
    }

    /// What the fence needs before this plan may be sent.
    pub(super) fn fence_step(
        &mut self,
        group: &Group,
        plan: &ResizePlan,
        is_on: bool,
    ) -> FenceStep {
        match &plan.resize {
            Ok(Some(resize)) => self.fence_before(group, resize, is_on),
            Ok(None) | Err(_) => FenceStep::Done,
        }
    }

    /// A fence that stands is used even with the setting off, since Magnum would enforce it.
    pub(super) fn fence_before(
        &mut self,
        group: &Group,
        resize: &Resize,
        is_on: bool,
    ) -> FenceStep {
        if !is_on && !self.record.is_fenced(&group.name) {
            return FenceStep::Done;
        }
        self.record
            .fence_for(self.cluster, group, resize.count, self.now)
    }

    pub(super) fn move_fence(&mut self, group: &Group, max: Option<u32>) -> ControllerAction {
        let value = max.map_or("none".to_owned(), |max| max.to_string());
        let message = format!("{}: max_node_count {value}, for the fence", group.name);
        self.say(group, Reason::MaximumSet, message);

        ControllerAction::MoveFence {
            group: group.name.clone(),
            max,
        }
    }

    fn note_order_time(&mut self, group: &Group, order: &QueuedOrder) {
        if let Some(intent) = &mut self.record.intent
            && intent.resize.leaves_marks(group)
            && !intent.resize.remove.is_empty()
        {
            intent.ordered_at = Some(order.placed_at);
        }
    }

    /// Growth was acknowledged on an older read, so it is now trimmed to what still fits.
    fn replan(&self, group: &Group, order: &QueuedOrder) -> ResizePlan {
        let is_growth = matches!(order.kind, OrderKind::Add(_));
        let request = ResizeRequest {
            partial: is_growth,
            leeway: Leeway::Undelivered(self.record.queued_victims(group)),
            ..order.kind.request(group)
        };

        let mut plan = plan_resize(self.cluster, group, &request);
        if is_growth && !Safeguard::RecheckQuota.is_on() {
            plan.resize = Ok(Some(Resize::new(plan.requested, Vec::new())));
        }
        plan
    }

    /// Plans the operator's order afresh, has its members drained, and sends it.
    fn operator_order(&mut self, order: &mut ResizeOrder) -> Option<ControllerAction> {
        let group = self.cluster.group(order.group())?;
        let resize = order.resize_to_send(group)?;

        if let Err(objection) = check_resize(self.cluster, group, &resize) {
            order.refuse(objection);
            return None;
        }
        if order.ends_before_sending(&resize) {
            return None;
        }

        match self.fence_before(group, &resize, order.wants_fence()) {
            FenceStep::Done => {}
            FenceStep::Move(max) => {
                order.wait(Failure::new(
                    Reason::Fencing,
                    format!("fencing {}", group.name),
                ));
                return Some(self.move_fence(group, max));
            }
            FenceStep::Wait(awaited) => {
                order.wait(awaited);
                return None;
            }
        }
        if let Some(nodes) = order.nodes_to_drain(group, &resize) {
            return Some(ControllerAction::Drain {
                group: group.name.clone(),
                nodes,
            });
        }

        order.displaced = self.record.intent.take();
        Some(self.send(group, resize, Reason::ResizeSent))
    }

    /// Sends what was planned, if the second opinion agrees. A refusal becomes a warning.
    pub(super) fn send_or_warn(
        &mut self,
        group: &Group,
        planned: Result<Option<Resize>, Failure>,
        reason: Reason,
    ) -> Option<ControllerAction> {
        let refusal = match planned {
            Ok(None) => return None,
            Ok(Some(resize)) => match check_resize(self.cluster, group, &resize) {
                Ok(()) => return Some(self.send(group, resize, reason)),
                Err(objection) => objection,
            },
            Err(refusal) => refusal,
        };

        self.warn(group, refusal);
        None
    }

    pub(super) fn send(
        &mut self,
        group: &Group,
        resize: Resize,
        reason: Reason,
    ) -> ControllerAction {
        self.say(
            group,
            reason,
            format!("{}: {}", group.name, resize.describe()),
        );
        self.record.intend(group, resize.clone(), self.now);
        ControllerAction::Resize {
            group: group.name.clone(),
            resize,
        }
    }

    pub(super) fn say(&mut self, group: &Group, reason: Reason, message: String) {
        let decision = Decision::new(self.cluster, group, reason, message, self.now);
        self.decisions.push(decision);
    }

    pub(super) fn warn(&mut self, group: &Group, failure: Failure) {
        let decision = Decision::warning(self.cluster, group, failure, self.now);
        self.decisions.push(decision);
    }
}
