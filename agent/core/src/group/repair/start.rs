//! Decides, for each member that has been faulty for long enough, whether it is only reported,
//! cordoned, or replaced.

use super::replacement::{Replacement, order_for};
use super::{Cordon, LocalVolume, NodeMark, RepairPolicy, Turn};
use crate::group::controller::ControllerStep;
use crate::group::removal::{Leeway, route};
use crate::group::{
    ControllerAction, ControllerPolicy, Driver, FailureCause, Group, Member, Resize, Route, Victim,
    seconds_between,
};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

const DAY_SECONDS: u64 = 24 * 3600;

impl ControllerStep<'_> {
    /// The next write of any repair. Cordons come first, so that no drained pod lands on a faulty
    /// node.
    pub(in crate::group) fn replace_faulty(
        &mut self,
        policy: &ControllerPolicy,
    ) -> Option<ControllerAction> {
        let now = self.now;
        let begun = &mut self.record.repairs.begun;
        begun.retain(|at| seconds_between(*at, now) < DAY_SECONDS);
        self.end_abandoned_replacement(policy);

        if !policy.repair.is_watching() || !self.sees_every_node() {
            return None;
        }
        for (group, member) in self.cluster.workers() {
            if let Some(action) = self.tend_member(group, member, policy) {
                if let Some(replacement) = &mut self.record.repairs.in_hand {
                    replacement.doubt_drain();
                }
                return Some(action);
            }
        }

        let notes = &self.record.repairs;
        let is_ours = notes.in_hand.as_ref().is_some_and(|it| !it.is_by_hand);
        if !is_ours || !policy.repair.may_act() || notes.halt.is_some() {
            return None;
        }
        match self.advance_replacement(policy)? {
            Turn::Act(action) => Some(action),
            Turn::Wait(_) | Turn::End(_) => None,
        }
    }

    fn tend_member(
        &mut self,
        group: &Group,
        member: &Member,
        policy: &ControllerPolicy,
    ) -> Option<ControllerAction> {
        let notes = &self.record.repairs;
        let replacement = notes.replacement_of(group, member);
        if replacement.is_some_and(|it| it.is_by_hand) {
            return None;
        }
        let Some(ailment) = group.ailment(member, &policy.repair) else {
            return self.return_to_service(group, member, &policy.repair);
        };
        if member.cordon() == Cordon::Lifted && policy.repair.may_act() {
            return mark(group, member, NodeMark::CalledOff);
        }
        if notes.halt.is_some() || replacement.is_some() {
            return None;
        }

        let suspect = notes.suspect(group, member)?;
        let verdict = if suspect.is_given_up {
            return None;
        } else if !suspect.has_lasted(&policy.repair, self.now) {
            Failure::new(Reason::FaultSeen, "waiting to see whether it lasts")
        } else if let Err(reason) = self.may_touch(group, member, &policy.repair) {
            reason
        } else if let Some(cordon) = self.cordon(group, member, &policy.repair) {
            let message = format!("{} has {ailment}: cordoning it", member.name);
            self.say(group, Reason::Replacing, message);
            return Some(cordon);
        } else {
            match self.plan_replacement(group, member, policy) {
                Err(reason) => reason,
                Ok(replacement) if policy.repair.may_act() => {
                    self.begin_replacement(replacement);
                    Failure::new(Reason::Replacing, "replacing it")
                }
                Ok(replacement) => Failure::new(Reason::DryRun, replacement.outline()),
            }
        };

        let message = format!("{} has {ailment}: {verdict}", member.name);
        let status = Failure::new(verdict.reason, message);
        let suspect = self.record.repairs.suspect_mut(group, member)?;
        if suspect.status.replace(status.clone()).as_ref() != Some(&status) {
            self.report(group, status);
        }
        None
    }

    /// Undoes what a repair wrote on the Node of a member that has nothing wrong with it now.
    fn return_to_service(
        &mut self,
        group: &Group,
        member: &Member,
        policy: &RepairPolicy,
    ) -> Option<ControllerAction> {
        // The next lower count would take a marked one, and with it any pod that had come back.
        if !member.cordon().is_a_repair_s() || !policy.may_act() || member.machine.may_be_marked {
            return None;
        }

        let message = format!("{} is sound again: uncordoning it", member.name);
        self.say(group, Reason::FaultCleared, message);
        mark(group, member, NodeMark::Cleared)
    }

    fn cordon(
        &self,
        group: &Group,
        member: &Member,
        policy: &RepairPolicy,
    ) -> Option<ControllerAction> {
        let is_due = policy.may_act() && member.cordon() == Cordon::Nobody;
        mark(group, member, NodeMark::Cordoned).filter(|_| is_due)
    }

    /// Fails for a member whose fault is only to be reported.
    pub(super) fn may_touch(
        &self,
        group: &Group,
        member: &Member,
        policy: &RepairPolicy,
    ) -> Result<(), Failure> {
        let is_checked = group.driver != Driver::Heat && group.settings.has_health_check;
        let owner = match member.cordon() {
            _ if group.autoscaled => "Magnum's own autoscaler drives its group",
            _ if group.is_left_out => "its group has autoscale = false",
            _ if is_checked && !member.has_ready_node() => "Cluster API's health check replaces it",
            Cordon::Lifted | Cordon::CalledOff => "somebody has uncordoned it",
            _ => return keeps_no_data(member, policy),
        };

        let message = format!("leaving it alone, as {owner}");
        Err(Failure::new(Reason::LeftAlone, message))
    }

    /// Fails for a member that stays cordoned for now.
    fn plan_replacement(
        &self,
        group: &Group,
        member: &Member,
        policy: &ControllerPolicy,
    ) -> Result<Replacement, Failure> {
        let notes = &self.record.repairs;
        if let Some(machine) = notes.earlier_removal(member) {
            let uuid = &machine.system_uuid;
            let message = format!(
                "its machine, {uuid}, was removed for a fault before, so it stays to keep that \
                 out of the pool; have it mended or put in maintenance"
            );
            return Err(Failure::new(Reason::MachineReturned, message));
        }

        self.within_daily_limit(&policy.repair)?;
        if self.record.backoff_seconds(&group.name, self.now).is_some() {
            let message = "its group does not grow for a while after a failed join";
            return Err(Failure::new(Reason::BackingOff, message));
        }
        self.new_replacement(group, member, &policy.repair)
    }

    fn within_daily_limit(&self, policy: &RepairPolicy) -> Result<(), Failure> {
        let most = policy.max_per_day();
        if self.record.repairs.begun.len() < most {
            return Ok(());
        }

        let message = format!("{most} replacements have begun in 24 hours, which is max_per_day");
        Err(Failure::new(Reason::DailyLimitReached, message))
    }

    /// What the controller and `group replace` both ask before they begin.
    pub(super) fn new_replacement(
        &self,
        group: &Group,
        member: &Member,
        policy: &RepairPolicy,
    ) -> Result<Replacement, Failure> {
        can_be_chosen(group, member)?;

        let notes = &self.record.repairs;
        if let Some(other) = &notes.in_hand {
            let message = format!(
                "{} is being replaced; uncordon it to call that off",
                other.name
            );
            return Err(Failure::new(Reason::ReplacementWaiting, message));
        }
        // Otherwise somebody else's new member would pass for the replacement.
        let is_moving = group.unlisted > 0 || group.members.iter().any(Member::is_moving);
        if is_moving || !group.status.is_quiet() || group.unsettled().is_some() {
            let message = format!("waiting for {} to come to rest", group.name);
            return Err(Failure::new(Reason::ClusterBusy, message));
        }

        let mut replacement = Replacement::new(group, member, self.now);
        let spares = notes.spares.get(&group.name).into_iter().flatten();
        for id in spares {
            if let Some(spare) = group.staying().find(|it| it.id == *id) {
                replacement.use_spare(spare);
            }
        }
        if replacement.uses_spare {
            return Ok(replacement);
        }

        match order_for(self.cluster, group, Some(member)).resize {
            Ok(_) => Ok(replacement),
            Err(refusal) if is_shortage(&refusal) && policy.remove_first => {
                replacement.remove_first();
                Ok(replacement)
            }
            Err(refusal) => Err(refusal),
        }
    }

    pub(super) fn begin_replacement(&mut self, replacement: Replacement) {
        let notes = &mut self.record.repairs;
        if replacement.uses_spare {
            notes.spares.remove(&replacement.group);
        }
        if !replacement.is_by_hand {
            notes.begun.push(self.now);
        }
        notes.in_hand = Some(replacement);
    }

    /// How many servers that were deleted behind Heat's back may be ordered again.
    pub(in crate::group) fn servers_to_restore(&self, group: &Group, policy: &RepairPolicy) -> u32 {
        let missing = group.count(|it| it.cause() == Some(FailureCause::ServerMissing));
        let notes = &self.record.repairs;
        let left = policy.max_per_day().saturating_sub(notes.begun.len());

        let is_on = policy.may_act() && notes.halt.is_none();
        match is_on && missing as usize <= policy.max_faulty() {
            true => missing.min(left as u32),
            false => 0,
        }
    }

    /// Counts them against the daily limit.
    pub(in crate::group) fn note_restored(&mut self, servers: u32) {
        let times = std::iter::repeat_n(self.now, servers as usize);
        self.record.repairs.begun.extend(times);
    }

    /// Says how a repair stands. Whatever needs an operator is a warning.
    pub(super) fn report(&mut self, group: &Group, status: Failure) {
        match status.reason {
            Reason::FaultSeen
            | Reason::FaultCleared
            | Reason::Replacing
            | Reason::ReplacementWaiting
            | Reason::Replaced
            | Reason::DryRun => self.say(group, status.reason, status.message),
            _ => self.warn(group, status),
        }
    }
}

/// `None` for a member that has no Node.
pub(super) fn mark(group: &Group, member: &Member, mark: NodeMark) -> Option<ControllerAction> {
    Some(ControllerAction::MarkNode {
        group: group.name.clone(),
        member: Victim::of(member),
        node: member.node.as_ref()?.name.clone(),
        mark,
    })
}

pub(super) fn keeps_no_data(member: &Member, policy: &RepairPolicy) -> Result<(), Failure> {
    let cause = match member.health().map(|health| &health.local_volume) {
        _ if policy.local_volumes => return Ok(()),
        None | Some(LocalVolume::None) => return Ok(()),
        Some(LocalVolume::Unknown) => "the PersistentVolumes could not be listed".to_owned(),
        Some(LocalVolume::Named(name)) => format!("the PersistentVolume {name} would go with it"),
    };

    let message = format!("leaving it alone, as {cause}");
    Err(Failure::new(Reason::LocalVolumes, message))
}

/// Asked before anything is added, since a group whose driver cannot choose would only grow.
pub(super) fn can_be_chosen(group: &Group, member: &Member) -> Result<(), Failure> {
    let removal = Resize::new(group.size() - 1, vec![Victim::of(member)]);
    match route(group, removal, &Leeway::Nobody) {
        Err(hindrance) if hindrance.reason != Reason::RemovalWaiting => {
            return Err(Failure::new(hindrance.reason, hindrance.cause));
        }
        _ => {}
    }

    let needs_count = match group.driver {
        Driver::Heat => false,
        Driver::ClusterApi => member.has_never_run(),
        Driver::CapiHelm => true,
    };
    match needs_count && !group.has_exact_members {
        true => refuse_bare_count(&member.id),
        false => Ok(()),
    }
}

/// Fails for a request that leaves the choice to Cluster API.
pub(super) fn names_its_victims(resize: &Resize) -> Result<(), Failure> {
    match resize.remove.first() {
        _ if resize.route != Route::Count => Ok(()),
        first => refuse_bare_count(first.map_or("MEMBER", |victim| &victim.id)),
    }
}

/// Cluster API ranks a Node that has just stopped being Ready with the members that never joined,
/// and no read can rule one out. Nobody has asked a repair to take that risk.
fn refuse_bare_count(member: &str) -> Result<(), Failure> {
    if !Safeguard::RepairNamesVictims.is_on() {
        return Ok(());
    }

    let message = format!(
        "only a lower count removes {member}, which never joined, and Cluster API could take an \
         unhealthy Node instead; give --management-kubeconfig, or run `plimsoll group resize \
         --remove {member}`, naming any unhealthy member too"
    );
    Err(Failure::new(Reason::RemovalUnsupported, message))
}

/// Whether a removal would make room.
pub(super) fn is_shortage(refusal: &Failure) -> bool {
    matches!(refusal.reason, Reason::QuotaExceeded | Reason::AboveMaximum)
}
