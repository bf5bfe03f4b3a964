//! `group replace`: an operator's word takes the place of a lasting fault. The rest is the
//! controller's own replacement, in the same record, so a second run carries on from the first.

use serde::Serialize;

use super::start::keeps_no_data;
use super::{Replacement, Turn};
use crate::group::controller::ControllerStep;
use crate::group::{ClusterRecord, ControllerAction, ControllerPolicy, Group, NodeReading};
use crate::{Failure, Reason};

/// What the operator asked for.
#[derive(Clone, Debug, Default)]
pub struct ReplaceOptions {
    /// A stack index, server UUID, provider ID or node name.
    pub member: String,
    pub remove_first: bool,
    pub local_volumes: bool,
    pub dry_run: bool,
}

/// One run of `group replace`.
#[derive(Clone)]
pub struct ReplaceOrder {
    group: String,
    options: ReplaceOptions,
    policy: ControllerPolicy,
    /// The id of the member, once its replacement is under way.
    old: Option<String>,
    /// What it waits for, or how it ended.
    pub status: Failure,
    pub outcome: ReplaceOutcome,
}

/// Where an order stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReplaceOutcome {
    Replaced,
    /// Nothing was changed.
    Refused,
    Progressing,
    Failed,
}

impl ReplaceOrder {
    /// Of the configuration's `[group.repair]`, only what counts as a fault applies.
    pub fn new(group: String, options: ReplaceOptions, mut policy: ControllerPolicy) -> Self {
        policy.repair.remove_first = options.remove_first;
        policy.repair.local_volumes = options.local_volumes;
        Self {
            group,
            options,
            policy,
            old: None,
            status: Failure::new(Reason::ClusterBusy, "waiting for an earlier request"),
            outcome: ReplaceOutcome::Progressing,
        }
    }

    /// The name of its group.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// Whether it has changed anything, or has taken up an earlier run's changes.
    pub fn has_begun(&self) -> bool {
        self.old.is_some()
    }

    /// Whether the next step must know which Nodes have local volumes.
    pub fn needs_volumes(&self) -> bool {
        !self.has_begun() && !self.options.local_volumes
    }

    /// Whether the request in flight is its replacement's.
    pub(in crate::group) fn owns_intent_of(&self, record: &ClusterRecord) -> bool {
        record.repairs.has_sent(record.serial) && !self.options.dry_run
    }

    fn end(&mut self, outcome: ReplaceOutcome, status: Failure) {
        (self.outcome, self.status) = (outcome, status);
    }

    fn end_as(&mut self, ending: Failure) {
        match ending.reason {
            Reason::Replaced => self.end(ReplaceOutcome::Replaced, ending),
            _ => self.end(ReplaceOutcome::Failed, ending),
        }
    }
}

impl ControllerStep<'_> {
    pub(in crate::group) fn replace_by_hand(
        &mut self,
        order: &mut ReplaceOrder,
    ) -> Option<ControllerAction> {
        let group = match self.cluster.readable_group(&order.group) {
            Ok(group) if group.nodes != NodeReading::Failed => group,
            Ok(_) => return None,
            Err(failure) => {
                order.status = failure;
                return None;
            }
        };

        if let Some(ending) = self.end_abandoned_replacement(&order.policy)
            && order.has_begun()
        {
            order.end_as(ending);
            return None;
        }

        let in_hand = self.record.repairs.in_hand.as_ref();
        let is_ours = |job: &Replacement| job.is_by_hand && order.old.as_ref() == Some(&job.old.id);
        if order.has_begun() && !in_hand.is_some_and(is_ours) {
            // To begin again would remove a member whose replacement has been called off.
            order.end_as(ended_by_another(&order.options.member));
            return None;
        }

        if !order.has_begun() {
            match self.take_up(order, group) {
                Ok(()) if order.outcome == ReplaceOutcome::Progressing => {}
                Ok(()) => return None,
                Err(awaited) if awaited.reason == Reason::ClusterBusy => {
                    order.status = awaited;
                    return None;
                }
                Err(refusal) => {
                    let name = &order.options.member;
                    let refusal = Failure::cannot(refusal.reason.clone(), "replace", name, refusal);
                    order.end(ReplaceOutcome::Refused, refusal);
                    return None;
                }
            }
        }

        match self.advance_replacement(&order.policy)? {
            Turn::Act(action) => {
                let job = self.record.repairs.in_hand.as_ref()?;
                let begun = || Failure::new(Reason::Replacing, format!("replacing {}", job.name));
                order.status = job.status.clone().unwrap_or_else(begun);
                return Some(action);
            }
            Turn::Wait(awaited) => order.status = awaited,
            Turn::End(ending) => order.end_as(ending),
        }
        None
    }

    /// Begins the member's replacement, or takes over the one that is under way.
    fn take_up(&mut self, order: &mut ReplaceOrder, group: &Group) -> Result<(), Failure> {
        let named = &order.options.member;
        let member = group.find(named)?;

        let is_meant = |old: &&mut Replacement| match member {
            Some(member) => old.old.is(member),
            None => {
                old.old.id == *named
                    || old.name == *named
                    || old.old.server_id.as_ref() == Some(named)
            }
        };
        let in_hand = self.record.repairs.in_hand.as_mut();
        if let Some(job) = in_hand.filter(|it| it.group == group.name).filter(is_meant) {
            if let Some(member) = member.filter(|_| !job.is_by_hand) {
                keeps_no_data(member, &order.policy.repair)?;
            }
            if order.options.dry_run {
                let message = format!("would go on replacing {}", job.name);
                order.end(
                    ReplaceOutcome::Replaced,
                    Failure::new(Reason::DryRun, message),
                );
            } else {
                job.is_by_hand = true;
                order.old = Some(job.old.id.clone());
            }
            return Ok(());
        }

        let Some(member) = member.filter(|it| group.staying().any(|other| other.id == it.id))
        else {
            let message = format!("it is no member of {}", group.name);
            return Err(Failure::new(Reason::NotAMember, message));
        };
        keeps_no_data(member, &order.policy.repair)?;
        let mut job = self.new_replacement(group, member, &order.policy.repair)?;

        if order.options.dry_run {
            let message = format!("{}: {}", member.name, job.outline());
            order.end(
                ReplaceOutcome::Replaced,
                Failure::new(Reason::DryRun, message),
            );
        } else {
            job.is_by_hand = true;
            order.old = Some(member.id.clone());
            self.begin_replacement(job);
        }
        Ok(())
    }
}

/// The controller, or a second run, was the first to see the replacement's end.
fn ended_by_another(member: &str) -> Failure {
    let cause = "another plimsoll has ended the replacement, as the controller does once the Node \
                 is uncordoned; `plimsoll group show` lists the members";
    Failure::cannot(Reason::ReplacementFailed, "replace", member, cause)
}
