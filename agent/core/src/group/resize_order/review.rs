//! What a step makes of an operator's order. Each step starts from a fresh read, so an order is
//! planned again and again until it is sent, and from then on only followed.

use jiff::Timestamp;

use super::{OrderStage, OrderStatus, ResizeOrder, ResizeOutcome, SentRequest, progressing};
use crate::group::intent::{IntentProgress, ResizeIntent};
use crate::group::plan::{ResizeRequest, plan_resize};
use crate::group::{Cluster, ClusterRecord, Group, GroupStatus, Member, Resize};
use crate::{Failure, Reason};

impl ResizeOrder {
    /// Whether the request in flight is the one that this order sent or took over.
    pub(in crate::group) fn owns_intent_of(&self, record: &ClusterRecord) -> bool {
        matches!(&self.stage, OrderStage::Sent(sent) if sent.serial == record.serial)
    }

    /// Whether it has a plan of its own, which nobody has sent.
    pub(in crate::group) fn is_unsent(&self) -> bool {
        matches!(self.stage, OrderStage::Planned(_))
    }

    /// Takes in a fresh read. `progress` is that of the record's request, if it has one.
    pub(in crate::group) fn review(
        &mut self,
        record: &ClusterRecord,
        cluster: &Cluster,
        progress: Option<IntentProgress>,
        now: Timestamp,
    ) {
        if self.is_sent() {
            return self.follow(record, cluster, progress, now);
        }

        self.stage = OrderStage::Unplanned;
        if let Err(failure) = self.plan(record, cluster) {
            self.failed(failure);
        }
    }

    fn plan(&mut self, record: &ClusterRecord, cluster: &Cluster) -> Result<(), Failure> {
        let group = cluster.readable_group(&self.group)?;
        let request = self.resolve_names(group)?;
        let plan = plan_resize(cluster, group, &request);

        self.requested = plan.requested;
        self.granted = group.size();
        self.limited_by = plan.limited_by;

        // Running the same command again goes on waiting for the request that it sent before.
        if let Some(intent) = record.open_intent()
            && intent.group == self.group
        {
            let is_same = matches!(&plan.resize, Ok(Some(resize)) if *resize == intent.resize);
            if is_same || intent.resize.meets(&request) {
                self.take_over(record.serial, intent);
                return Ok(());
            }
        }

        self.stage = OrderStage::Planned(plan.resize);
        Ok(())
    }

    /// Turns what was typed into member ids, and notes what names nobody.
    fn resolve_names(&mut self, group: &Group) -> Result<ResizeRequest, Failure> {
        let mut ids = Vec::new();
        self.not_members.clear();
        for text in &self.options.remove {
            match group.find(text)? {
                Some(member) => ids.push(member.id.clone()),
                None => self.not_members.push(text.clone()),
            }
        }

        Ok(ResizeRequest {
            to: self.options.to,
            remove: (!self.options.remove.is_empty()).then_some(ids),
            partial: self.options.partial,
        })
    }

    fn take_over(&mut self, serial: u64, intent: &ResizeIntent) {
        self.requested = self.options.to.unwrap_or(intent.resize.count);
        self.grant(&intent.resize);
        self.wait(progressing(waiting_for(intent)));

        if !self.options.dry_run {
            self.stage = OrderStage::Sent(SentRequest {
                serial,
                intent: intent.clone(),
                has_spared_all: false,
            });
        }
    }

    /// A different request is in flight.
    pub(in crate::group) fn wait_behind(&mut self, intent: &ResizeIntent) {
        self.wait(Failure::new(Reason::EarlierResize, waiting_for(intent)));
    }

    /// Ends the order with nothing sent.
    pub(in crate::group) fn refuse(&mut self, refusal: Failure) {
        self.end(ResizeOutcome::Refused, refusal);
    }

    /// The planned resize, if the group can take it now. If not, the status says why.
    pub(in crate::group) fn resize_to_send(&mut self, group: &Group) -> Option<Resize> {
        let OrderStage::Planned(planned) = &self.stage else {
            return None;
        };

        match (planned.clone(), group.unsettled()) {
            (Ok(Some(resize)), None) => return Some(resize),
            (Ok(Some(_)), Some(unsettled)) => self.wait(unsettled),
            (Ok(None), _) => self.status = self.status_when_met(group),
            (Err(refusal), _) => self.refuse(refusal),
        }
        None
    }

    /// The group has the size that was asked for, but may still be on its way there.
    fn status_when_met(&self, group: &Group) -> OrderStatus {
        let has_size = self.options.to.is_some();
        let names_a_member = self.not_members.len() < self.options.remove.len();
        if (has_size || names_a_member)
            && let Some(unsettled) = group.unsettled()
        {
            return OrderStatus::Waiting(unsettled);
        }

        let moving = group.unlisted + group.count(Member::is_moving);
        if has_size && moving > 0 && group.status == GroupStatus::Updating {
            let message = format!("{moving} members of {} are still changing", group.name);
            return OrderStatus::Waiting(progressing(message));
        }

        let message = format!("{} has {} members; nothing to do", group.name, group.size());
        OrderStatus::Ended(
            ResizeOutcome::Unchanged,
            Failure::new(Reason::Unchanged, message),
        )
    }

    /// Stops a sound resize whose Nodes are unknown, or that was only to be predicted.
    pub(in crate::group) fn ends_before_sending(&mut self, resize: &Resize) -> bool {
        if !resize.remove.is_empty()
            && let Some(failure) = self.nodes_unread.clone()
        {
            self.failed(failure);
            return true;
        }

        if self.options.dry_run {
            self.grant(resize);
            let prediction = format!("{}: would {}", self.group, resize.describe());
            self.end(
                ResizeOutcome::Resized,
                Failure::new(Reason::DryRun, prediction),
            );
        }
        self.options.dry_run
    }

    /// `None` once the members that go are empty. An empty list still undoes earlier cordons.
    pub(in crate::group) fn nodes_to_drain(
        &mut self,
        group: &Group,
        resize: &Resize,
    ) -> Option<Vec<String>> {
        let mut nodes = Vec::new();
        for member in &group.members {
            if resize.names(member)
                && let Some(node) = &member.node
            {
                nodes.push(node.name.clone());
            }
        }

        let are_empty = self.drained.take().is_some_and(|drained| drained == nodes);
        (self.options.drain && !are_empty).then_some(nodes)
    }

    fn follow(
        &mut self,
        record: &ClusterRecord,
        cluster: &Cluster,
        recorded: Option<IntentProgress>,
        now: Timestamp,
    ) {
        let OrderStage::Sent(sent) = &mut self.stage else {
            return;
        };

        let progress = match (&record.intent, recorded) {
            (Some(intent), Some(progress)) if record.serial == sent.serial => {
                sent.intent = intent.clone();
                progress
            }
            // A later request has taken the record's place, so ours is only watched.
            _ => sent.intent.advance(cluster, now),
        };

        let name = &self.group;
        let resize = &sent.intent.resize;
        sent.has_spared_all = matches!(progress, IntentProgress::Failed(_))
            && cluster
                .group(name)
                .is_some_and(|group| all_stay(group, resize));

        self.status = match progress {
            IntentProgress::Waiting(what) => {
                OrderStatus::Waiting(progressing(format!("{name} to {}: {what}", resize.count)))
            }
            IntentProgress::Done => {
                let message = format!("{name}: \"{}\" is done", resize.describe());
                OrderStatus::Ended(
                    ResizeOutcome::Resized,
                    Failure::new(Reason::Resized, message),
                )
            }
            IntentProgress::Failed(failure) => OrderStatus::Ended(ResizeOutcome::Failed, failure),
            IntentProgress::Repeat => {
                let cause = "another request replaced it";
                let failure = Failure::cannot(Reason::ChangedByOther, "resize", name, cause);
                OrderStatus::Ended(ResizeOutcome::Failed, failure)
            }
        };
    }
}

fn waiting_for(intent: &ResizeIntent) -> String {
    format!(
        "waiting for an earlier request, \"{}\" for {}",
        intent.resize.describe(),
        intent.group
    )
}

/// None of the members that the resize names is on its way out.
fn all_stay(group: &Group, resize: &Resize) -> bool {
    let named = group.staying().filter(|member| resize.names(member));
    named.count() == resize.remove.len()
}
