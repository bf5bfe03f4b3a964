//! What a step makes of an operator's order. Each step starts from a fresh read, so an order is
//! planned again and again until it is sent, and from then on only followed.

use jiff::Timestamp;

use super::{OrderStage, OrderStatus, ResizeOrder, ResizeOutcome, SentRequest, progressing};
use crate::group::intent::{IntentProgress, ResizeIntent};
use crate::group::plan::{ResizeRequest, plan_resize};
use crate::group::removal::Leeway;
use crate::group::{Cluster, ClusterRecord, Group, GroupStatus, Member, Resize, Route};
use crate::{Failure, Reason};

impl ResizeOrder {
    /// Whether the request in flight is the one that this order sent or took over.
    pub(in crate::group) fn owns_intent_of(&self, record: &ClusterRecord) -> bool {
        let OrderStage::Sent(sent) = &self.stage else {
            return false;
        };

        // A retraction puts the earlier request back, and leaves the serial as it is.
        let is_ours = |intent: &ResizeIntent| intent.is_copy_of(&sent.intent);
        sent.serial == record.serial && record.intent.as_ref().is_none_or(is_ours)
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
        self.is_first_step = plan.is_first_step;

        if let Some(refusal) = self.objection_to_input() {
            self.refuse(refusal);
            return Ok(());
        }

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

    /// What makes the order unsound whatever the plan: another cluster's Nodes, or a wrong name.
    fn objection_to_input(&self) -> Option<Failure> {
        if let Some(failure) = &self.nodes_unread
            && matches!(failure.reason, Reason::WrongCluster | Reason::NoNodes)
        {
            return Some(failure.clone());
        }

        let is_misnamed = self.options.strict && !self.not_members.is_empty();
        is_misnamed.then(|| {
            let cause = "with --strict, every name must be a member's";
            Failure::cannot(Reason::NotAMember, "resize", &self.group, cause)
        })
    }

    /// Turns what was typed into member ids, and notes what names nobody.
    fn resolve_names(&mut self, group: &Group) -> Result<ResizeRequest, Failure> {
        let mut ids = Vec::new();
        let mut strangers = Vec::new();
        for text in &self.options.remove {
            match group.find(text)? {
                Some(member) => ids.push(member.id.clone()),
                None => strangers.push(text.clone()),
            }
        }

        // Those that a first step has removed were members.
        if self.removed_earlier.is_none() {
            self.not_members = strangers;
        }

        let names_nobody = self.options.remove.is_empty();
        Ok(ResizeRequest {
            to: self.options.to,
            remove: (!names_nobody).then_some(ids),
            partial: self.options.partial,
            leeway: if names_nobody {
                Leeway::Anyone
            } else {
                Leeway::Nobody
            },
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

    /// Ends the order with nothing more sent.
    pub(in crate::group) fn refuse(&mut self, refusal: Failure) {
        let outcome = match self.removed_earlier {
            Some(_) => ResizeOutcome::Failed,
            None => ResizeOutcome::Refused,
        };
        self.end(outcome, refusal);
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
            (Err(why), _) if why.reason == Reason::RemovalWaiting => {
                match self.nodes_unread.clone() {
                    Some(failure) => self.failed(failure),
                    None => self.wait(why),
                }
            }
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

        if self.removed_earlier.is_some() {
            let message = format!("{} has {} members", group.name, group.size());
            let done = Failure::new(Reason::Resized, message);
            return OrderStatus::Ended(ResizeOutcome::Resized, done);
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
            let mut prediction = format!("{}: would {}", self.group, resize.describe());
            if self.is_first_step {
                self.granted = self.requested;
                prediction += &format!(", and then to {}", self.requested);
            }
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
        let nodes = resize.nodes_at_stake(group);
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
        let is_on_record = self.owns_intent_of(record);
        let OrderStage::Sent(sent) = &mut self.stage else {
            return;
        };

        let progress = match (&record.intent, recorded) {
            (Some(intent), Some(progress)) if is_on_record => {
                sent.intent = intent.clone();
                progress
            }
            _ if record.serial == sent.serial => sent.intent.advance(cluster, now),
            // A later request has taken the record's place, so ours is only watched.
            _ => sent.intent.advance_behind_later_request(cluster, now),
        };

        let name = &self.group;
        let resize = &sent.intent.resize;
        let has_failed = matches!(progress, IntentProgress::Failed(_) | IntentProgress::Repeat);
        sent.has_spared_all = has_failed
            && cluster.group(name).is_some_and(|group| {
                all_stay(group, resize)
                    && !may_be_marked(group, resize)
                    && !is_taken_up_by_another(record, group, resize)
            });

        if progress == IntentProgress::Done && self.is_first_step {
            let message = format!(
                "{name}: \"{}\" is done; the rest follows",
                resize.describe()
            );
            self.removed_earlier = Some(gone_after(cluster.group(name), resize, &self.removed));
            self.stage = OrderStage::Unplanned;
            return self.wait(progressing(message));
        }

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
            IntentProgress::Failed(mut failure) => {
                if let Some(group) = cluster.group(name) {
                    failure.message += &marks_left(group, resize);
                }
                OrderStatus::Ended(ResizeOutcome::Failed, failure)
            }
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

/// Those of the `expected` that have really gone, and any that went in their place.
fn gone_after(group: Option<&Group>, resize: &Resize, expected: &[String]) -> Vec<String> {
    let stays = |id: &String| group.is_some_and(|it| it.staying().any(|member| member.id == *id));
    let at_risk = resize.at_risk.iter().map(|victim| &victim.id);

    let gone = expected.iter().chain(at_risk).filter(|id| !stays(id));
    gone.cloned().collect()
}

/// None of the members that the resize names is on its way out.
fn all_stay(group: &Group, resize: &Resize) -> bool {
    let named = group.staying().filter(|member| resize.names(member));
    named.count() == resize.remove.len()
}

/// Whether a later request is on its way for a member that the failed `resize` was to take.
fn is_taken_up_by_another(record: &ClusterRecord, group: &Group, resize: &Resize) -> bool {
    let later = record.open_intent().filter(|it| it.group == group.name);
    let mut victims = group.members.iter().filter(|it| resize.may_take(it));
    later.is_some_and(|later| victims.any(|member| later.resize.may_take(member)))
}

/// Whether a member that the resize could take may carry a delete mark. Such a member keeps its
/// cordon, which is all that a run without this record and without the management cluster sees.
fn may_be_marked(group: &Group, resize: &Resize) -> bool {
    sets_marks(group, resize) || group.marked().any(|member| resize.may_take(member))
}

/// Whether the driver, or plimsoll itself, marks the members that the resize names.
fn sets_marks(group: &Group, resize: &Resize) -> bool {
    resize.leaves_marks(group) || resize.route == Route::Marks
}

/// What the operator must know of the members that a failed removal has left in place.
fn marks_left(group: &Group, resize: &Resize) -> String {
    let spared = group.staying().filter(|member| resize.names(member));
    let names: Vec<_> = spared.map(|member| member.name.as_str()).collect();
    if names.is_empty() || !sets_marks(group, resize) {
        return String::new();
    }

    format!(
        "; {} may now carry a delete mark, and must be among the next to go",
        names.join(", ")
    )
}
