//! One replacement, from the order of a new member until the old one has gone. Each turn is worked
//! out afresh from the members, so the old one stays if it recovers or the new one fails meanwhile.
//! It always ends: it sends a bounded number of requests, and waits a bounded time after each.

mod removal;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::start::{can_be_chosen, is_shortage, mark, names_its_victims};
use super::{Cordon, NodeMark, RemovedMachine, RepairPolicy, Suspect, Turn};
use crate::group::check::check_resize;
use crate::group::controller::ControllerStep;
use crate::group::plan::{ResizeRequest, plan_resize};
use crate::group::{
    Cluster, ControllerPolicy, Driver, FailureCause, FenceStep, Group, Member, MemberState, Resize,
    ResizePlan, Victim, is_due,
};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// The second is sent while the first still holds its bad machine, and so gets another.
const MAX_ORDERS: u32 = 2;
/// After each request, beyond the group's `provision_minutes`.
const PATIENCE_SECONDS: u64 = 2 * 3600;
/// A new deployment wipes most signs of a fault, so for this long a machine that comes back is
/// taken to have it still.
const UNMENDED_SECONDS: u64 = 7 * 24 * 3600;

/// The replacement that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Replacement {
    pub group: String,
    pub old: Victim,
    /// The old member's.
    pub name: String,
    /// `group replace` drives it, and the old member need not be faulty.
    pub is_by_hand: bool,
    pub uses_spare: bool,
    pub status: Option<Failure>,
    /// The record's serial after its last request.
    pub serial: Option<u64>,
    /// The ids of the members that were there before. Any other is new.
    known: BTreeSet<String>,
    /// The size that the group is to have again.
    size: u32,
    removes_first: bool,
    /// The old member goes ahead of the new one, which must then be ordered whatever happens.
    owes_member: bool,
    orders: u32,
    removals: u32,
    /// When it began, and then when it last sent a request.
    sent_at: Timestamp,
    /// Since when a new member has looked sound.
    sound_since: Option<Timestamp>,
    /// The Nodes that were last drained, and when they were found empty.
    draining: Vec<String>,
    drained_at: Option<Timestamp>,
    obstacle: Option<String>,
    /// The old Node has had the cordon, so an open one has been called off.
    pub has_cordoned: bool,
    /// Since when the old Node has not been ready.
    silent_since: Option<Timestamp>,
    stopped_at: Option<Timestamp>,
}

/// What is to become of the old member.
#[derive(Clone, Copy, PartialEq)]
enum OldMember {
    MustGo,
    /// Its fault has begun anew, and has yet to last.
    InDoubt,
    Stays,
    Gone,
}

impl Replacement {
    pub(super) fn new(group: &Group, member: &Member, now: Timestamp) -> Self {
        Self {
            group: group.name.clone(),
            old: Victim::of(member),
            name: member.name.clone(),
            is_by_hand: false,
            uses_spare: false,
            status: None,
            serial: None,
            known: group.members.iter().map(|it| it.id.clone()).collect(),
            size: group.size(),
            removes_first: false,
            owes_member: false,
            orders: 0,
            removals: 0,
            sent_at: now,
            sound_since: None,
            draining: Vec::new(),
            drained_at: None,
            obstacle: None,
            has_cordoned: false,
            silent_since: None,
            stopped_at: None,
        }
    }

    /// Counts the spare as a member that it has ordered. If that is the faulty one itself, nothing
    /// need take its place.
    pub(super) fn use_spare(&mut self, spare: &Member) {
        self.uses_spare = true;
        self.size -= 1;
        if self.old.is(spare) {
            self.removes_first = true;
        } else {
            self.known.remove(&spare.id);
            self.orders += 1;
        }
    }

    pub(super) fn remove_first(&mut self) {
        self.removes_first = true;
    }

    pub(super) fn is_new(&self, group: &Group, member: &Member) -> bool {
        self.group == group.name && !self.known.contains(&member.id)
    }

    /// For a dry run.
    pub(super) fn outline(&self) -> &'static str {
        match (self.uses_spare, self.removes_first) {
            (true, _) => "would cordon, drain and remove it, as the group has a spare member",
            (_, true) => "would cordon, drain and remove it, and then add a member",
            (_, false) => "would cordon it, add a member, and then drain and remove it",
        }
    }

    pub(super) fn drained(&mut self, obstacles: &[String], now: Timestamp) {
        self.obstacle = obstacles.first().cloned();
        self.drained_at = obstacles.is_empty().then_some(now);
    }

    /// A cordon is about to change, so pods may have come back since the drain.
    pub(super) fn doubt_drain(&mut self) {
        self.drained_at = None;
    }

    fn old_member<'a>(&self, group: &'a Group) -> Option<&'a Member> {
        group.staying().find(|member| self.old.is(member))
    }

    fn new_members<'a>(&self, group: &'a Group) -> impl Iterator<Item = &'a Member> {
        group.staying().filter(|member| self.is_new(group, member))
    }

    fn waiting(&self, what: impl std::fmt::Display) -> Turn {
        self.held_up_by(Failure::new(Reason::Replacing, what.to_string()))
    }

    fn held_up_by(&self, Failure { reason, message }: Failure) -> Turn {
        let message = format!("replacing {}: {message}", self.name);
        Turn::Wait(Failure::new(reason, message))
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::cannot(Reason::ReplacementFailed, "replace", &self.name, cause)
    }
}

/// Plans one more member. Heat would try a failed one again with it, so that one goes in the same
/// request: it runs no pods.
pub(super) fn order_for(cluster: &Cluster, group: &Group, old: Option<&Member>) -> ResizePlan {
    let is_old = |member: &Member| old.is_some_and(|old| old.id == member.id);
    let goes = |member: &&Member| match is_old(member) {
        true => is_swapped(group, member),
        false => member.is_vacant() && member.cause() != Some(FailureCause::ServerMissing),
    };
    let going: Vec<_> = group
        .staying()
        .filter(goes)
        .map(|it| it.id.clone())
        .collect();

    let request = ResizeRequest {
        to: Some(group.size() + 1 - going.len() as u32),
        remove: Some(going),
        ..ResizeRequest::default()
    };
    plan_resize(cluster, group, &request)
}

fn is_swapped(group: &Group, old: &Member) -> bool {
    let never_served = old.is_vacant() || old.node.is_none();
    group.driver == Driver::Heat && old.state == MemberState::Failed && never_served
}

impl ControllerStep<'_> {
    /// Takes a turn of the replacement that is under way, and says what has changed.
    pub(super) fn advance_replacement(&mut self, policy: &ControllerPolicy) -> Option<Turn> {
        let mut job = self.record.repairs.in_hand.take()?;
        let group = self.cluster.group(&job.group)?;

        let turn = self.next_turn(&mut job, group, policy);
        match &turn {
            Turn::End(ending) => {
                return Some(Turn::End(self.close(
                    &job,
                    group,
                    &policy.repair,
                    ending.clone(),
                )));
            }
            Turn::Wait(status) => self.set_status(&mut job, group, status.clone()),
            Turn::Act(_) => {}
        }
        self.record.repairs.in_hand = Some(job);
        Some(turn)
    }

    /// Gives how it ended, if it has waited too long, or is a command's that has been called off.
    pub(super) fn end_abandoned_replacement(
        &mut self,
        policy: &ControllerPolicy,
    ) -> Option<Failure> {
        let name = &self.record.repairs.in_hand.as_ref()?.group;
        let own = policy.nodegroups.get(name);
        let minutes = own.and_then(|it| it.provision_minutes).map_or(0, u16::from);
        let patience = PATIENCE_SECONDS + 60 * u64::from(minutes);

        let group = self.cluster.group(name);
        let job = self.record.repairs.in_hand.as_ref()?;
        let node = group.and_then(|group| job.old_member(group)?.health());
        let ending =
            if job.is_by_hand && job.has_cordoned && node.is_some_and(|it| it.cordon.is_open()) {
                job.failed("somebody has uncordoned it")
            } else if is_due(Some(job.sent_at), patience, self.now) {
                let last = job.status.as_ref().map_or("", |status| &status.message);
                job.failed(format!(
                    "nothing came of {} minutes ({last})",
                    patience / 60
                ))
            } else {
                return None;
            };

        let job = self.record.repairs.in_hand.take()?;
        Some(self.close(&job, group?, &policy.repair, ending))
    }

    fn set_status(&mut self, job: &mut Replacement, group: &Group, status: Failure) {
        if job.status.replace(status.clone()).as_ref() != Some(&status) {
            self.report(group, status);
        }
    }

    /// Keeps what the next replacement must know, so that none is tried over and over.
    fn close(
        &mut self,
        job: &Replacement,
        group: &Group,
        policy: &RepairPolicy,
        mut ending: Failure,
    ) -> Failure {
        if job.owes_member && group.true_size() < job.size {
            ending.message += &format!(
                "; {} is a member short, until `plimsoll group resize --to {}`",
                group.name, job.size
            );
        }

        let notes = &mut self.record.repairs;
        let old = job.old_member(group);

        let surplus = group.true_size().saturating_sub(job.size) as usize;
        let old_spare = old.filter(|_| job.uses_spare && job.removes_first);
        let added = old_spare.into_iter().chain(job.new_members(group));
        let is_usable = |it: &&Member| !it.is_vacant() && !it.is_stillborn();
        let spares = added.filter(is_usable).take(surplus);
        let spares: Vec<_> = spares.map(|it| it.id.clone()).collect();
        if surplus > spares.len() && ending.reason == Reason::ReplacementFailed {
            ending.message += &format!(
                "; {} is too large, until `plimsoll group resize --to {}`",
                group.name, job.size
            );
        }
        if !spares.is_empty() {
            notes.spares.insert(group.name.clone(), spares);
        }

        let has_failed = ending.reason == Reason::ReplacementFailed;
        for member in old.into_iter().chain(job.new_members(group)) {
            let is_faulty = member.fault(policy).is_some() || group.silence(member).is_some();
            if let Some(suspect) = notes.suspect_mut(group, member)
                && has_failed
                && is_faulty
                && Safeguard::GiveUpOnce.is_on()
            {
                suspect.is_given_up = true;
                suspect.status = Some(ending.clone());
            }
        }
        self.report(group, ending.clone());
        ending
    }

    fn next_turn(
        &mut self,
        job: &mut Replacement,
        group: &Group,
        policy: &ControllerPolicy,
    ) -> Turn {
        if let Some(unsettled) = group.unsettled() {
            return job.waiting(unsettled);
        }

        let rules = &policy.repair;
        let old = job.old_member(group);
        let fate = self.fate_of(job, group, old, rules);
        let is_silent = old.is_some_and(|old| !old.has_ready_node());
        job.silent_since = is_silent.then(|| job.silent_since.unwrap_or(self.now));
        job.has_cordoned |= old.is_some_and(|old| old.cordon() == Cordon::ForRepair);
        if let Some(old) = old.filter(|it| fate == OldMember::MustGo && it.cordon().is_open())
            && let Some(cordon) = mark(group, old, NodeMark::Cordoned)
        {
            job.doubt_drain();
            return Turn::Act(cordon);
        }

        let (rejects, hopefuls): (Vec<_>, Vec<_>) = job
            .new_members(group)
            .partition(|member| self.is_reject(job, group, member, rules));
        let is_delivered = self.is_delivered(job, group, &hopefuls, rules);
        if !is_delivered && (!hopefuls.is_empty() || group.unlisted > 0) {
            return job.waiting("waiting for a new member that is sound");
        }
        if fate == OldMember::InDoubt {
            return job.waiting("waiting to see whether its fault lasts");
        }

        let must_go = old.filter(|_| fate == OldMember::MustGo);
        let needs_member = match must_go {
            Some(_) => !job.removes_first,
            None => job.owes_member && group.listed() - (rejects.len() as u32) < job.size,
        };
        if needs_member && !is_delivered && job.orders < MAX_ORDERS {
            // Beside a member that cannot be given back, another would only make the group grow.
            if let Err(refusal) = rejects.iter().try_for_each(|it| can_be_chosen(group, it)) {
                return job.held_up_by(refusal);
            }
            match self.order(job, group, must_go, policy) {
                // With no room for another try, the bad one gives its place back.
                Turn::Wait(refusal) if is_shortage(&refusal) && !rejects.is_empty() => {
                    job.orders = MAX_ORDERS
                }
                turn => return turn,
            }
        }

        let may_go = is_delivered || job.removes_first || !Safeguard::DeliverFirst.is_on();
        let mut going = Vec::from_iter(must_go.filter(|_| may_go));
        let surplus = group.size().saturating_sub(job.size + going.len() as u32);
        going.extend(rejects.iter().take(surplus as usize));

        if !going.is_empty() {
            return self.remove(job, group, &going, policy);
        }
        if job.serial.is_some() && group.count_in(MemberState::Deleting) > 0 {
            return job.waiting("waiting for the server to be deleted");
        }
        Turn::End(ending(job, fate, needs_member && !is_delivered, &hopefuls))
    }

    fn fate_of(
        &self,
        job: &Replacement,
        group: &Group,
        old: Option<&Member>,
        policy: &RepairPolicy,
    ) -> OldMember {
        let Some(old) = old else {
            return OldMember::Gone;
        };
        if job.is_by_hand {
            return OldMember::MustGo;
        }

        match self.record.repairs.suspect(group, old) {
            None => OldMember::Stays,
            Some(suspect) if !suspect.has_lasted(policy, self.now) => OldMember::InDoubt,
            Some(_) => match self.may_touch(group, old, policy) {
                Ok(()) => OldMember::MustGo,
                Err(why) if why.reason == Reason::LocalVolumes => OldMember::InDoubt,
                Err(_) => OldMember::Stays,
            },
        }
    }

    /// Whether a new member is of no use. One that has a Node is judged as any other would be.
    fn is_reject(
        &self,
        job: &Replacement,
        group: &Group,
        member: &Member,
        policy: &RepairPolicy,
    ) -> bool {
        if member.node.is_none() && member.state == MemberState::Failed {
            return true;
        }
        if member.awaits_server() {
            return group.overdue > 0;
        }
        if job.is_by_hand {
            return member.fault(policy).is_some();
        }

        let notes = &self.record.repairs;
        let is_unmended = |it: &RemovedMachine| !is_due(Some(it.at), UNMENDED_SECONDS, self.now);
        let is_back = !job.uses_spare && notes.earlier_removal(member).is_some_and(is_unmended);
        let has_lasted = |it: &Suspect| it.has_lasted(policy, self.now);

        (is_back || notes.suspect(group, member).is_some_and(has_lasted))
            && !member.is_in_other_hands()
            && self.may_touch(group, member, policy).is_ok()
    }

    /// A Node is Ready before its agent has said what it found, so that is waited for.
    fn is_delivered(
        &self,
        job: &mut Replacement,
        group: &Group,
        hopefuls: &[&Member],
        policy: &RepairPolicy,
    ) -> bool {
        let mut sound = hopefuls.iter().filter(|it| group.is_sound(it, policy));
        let has_sound = sound.clone().next().is_some();
        job.sound_since = has_sound.then(|| job.sound_since.unwrap_or(self.now));

        let has_agents = group.members.iter().any(|it| it.verdict().is_some());
        let has_waited = is_due(job.sound_since, policy.report_seconds(), self.now);
        let needs_report = has_agents && !has_waited;
        sound.any(|member| member.verdict().is_some() || !needs_report)
    }

    fn order(
        &mut self,
        job: &mut Replacement,
        group: &Group,
        old: Option<&Member>,
        policy: &ControllerPolicy,
    ) -> Turn {
        let plan = order_for(self.cluster, group, old);
        let resize = match self.sendable(job, group, plan, policy) {
            Ok(resize) => resize,
            Err(turn) => return turn,
        };

        job.orders += 1;
        job.owes_member |= old.is_some_and(|old| is_swapped(group, old));
        self.send_for(job, group, resize)
    }

    /// The request of a plan. Fails with why it cannot be sent yet, or with the move of the fence
    /// that comes first.
    fn sendable(
        &mut self,
        job: &Replacement,
        group: &Group,
        plan: ResizePlan,
        policy: &ControllerPolicy,
    ) -> Result<Resize, Turn> {
        let resize = match plan.resize {
            Ok(Some(resize)) => resize,
            Ok(None) => return Err(job.waiting("waiting for the members to change")),
            Err(refusal) => return Err(job.held_up_by(refusal)),
        };
        names_its_victims(&resize)
            .and_then(|()| check_resize(self.cluster, group, &resize))
            .map_err(|refusal| job.held_up_by(refusal))?;

        match self.fence_before(group, &resize, policy.fence) {
            FenceStep::Done => Ok(resize),
            FenceStep::Move(max) => Err(Turn::Act(self.move_fence(group, max))),
            FenceStep::Wait(awaited) => Err(job.waiting(awaited)),
        }
    }

    fn send_for(&mut self, job: &mut Replacement, group: &Group, resize: Resize) -> Turn {
        let action = self.send(group, resize, Reason::ResizeSent);
        job.sent_at = self.now;
        job.serial = Some(self.record.serial);
        job.drained_at = None;
        Turn::Act(action)
    }
}

fn ending(job: &Replacement, fate: OldMember, lacks_member: bool, new: &[&Member]) -> Failure {
    let name = &job.name;
    let successor = new.first().map(|member| &member.name);

    let (reason, message) = match (fate, successor) {
        _ if lacks_member => return job.failed("no new member was sound"),
        (OldMember::Gone, Some(new)) => (Reason::Replaced, format!("{new} has replaced {name}")),
        (OldMember::Gone, None) => (Reason::Replaced, format!("{name} has gone")),
        (_, Some(new)) => (
            Reason::FaultCleared,
            format!("{name} stays after all; {new} is kept for the next repair"),
        ),
        (_, None) => (Reason::FaultCleared, format!("{name} stays after all")),
    };
    Failure::new(reason, message)
}
