//! The autoscaler's `DecreaseTargetSize`, which takes back orders that were never delivered.
//! An error from it ends the autoscaler's loop for every group, and so does a success that leaves
//! the target as it was (`fixNodeGroupSize` in
//! <https://github.com/kubernetes/autoscaler/blob/cluster-autoscaler-1.36.1/cluster-autoscaler/core/static_autoscaler.go>).
//! So what cannot be taken back is written off: it stays, and the reported target leaves it out.

use jiff::Timestamp;

use super::{Cluster, ClusterRecord, Decision, Driver, Group, Member, MemberState, Victim, is_due};
use crate::safeguard::Safeguard;
use crate::{Failure, Reason};

/// A call that comes again within this time was not a mistake made on an old list.
const REPEATED_WITHIN_SECONDS: u64 = 5 * 60;

impl ClusterRecord {
    /// Takes back nodes that never ran: first those still queued, then those already sent.
    /// `cluster` is the one from [`ClusterRecord::foresee`], and `group` is one of its groups.
    pub fn decrease(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        nodes: u32,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let Err(refusal) = self.take_back(cluster, group, nodes, now) else {
            return Ok(());
        };

        // More than that is asked only by mistake, or when some members have no Node either.
        let written_off = self.written_off(group);
        let left = group.undelivered() - written_off;
        let notes = self.notes_of(&group.name);
        let is_repeat = !is_due(notes.decrease_refused_at, REPEATED_WITHIN_SECONDS, now);
        if left == 0 || (nodes > left && !is_repeat) || !Safeguard::WriteOff.is_on() {
            notes.decrease_refused_at = Some(now);
            return Err(refusal);
        }

        notes.written_off += nodes.min(left);
        let message = format!(
            "{refusal}; the target size leaves out {} that never ran, which still take quota",
            written_off + nodes.min(left)
        );
        let warning = Failure::new(Reason::OrderWrittenOff, message);
        self.note(Decision::warning(cluster, group, warning, now));
        Ok(())
    }

    fn take_back(
        &mut self,
        cluster: &Cluster,
        group: &Group,
        nodes: u32,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let queued = self.queued_growth(group);
        let sent = nodes.saturating_sub(queued);
        let unlisted = match group.driver {
            Driver::Heat => 0,
            Driver::ClusterApi | Driver::CapiHelm => {
                group.unlisted.saturating_sub(queued).min(sent)
            }
        };

        // Those that the target leaves out already would not lower it.
        let given_up = &self.notes_of(&group.name).given_up;
        let Some(victims) = unbuilt_victims(group, sent - unlisted, given_up) else {
            let change = format!("{} by {nodes}", group.name);
            let cause = "that would delete a member that has a server; name it in DeleteNodes";
            return Err(Failure::cannot(
                Reason::WouldDeleteNodes,
                "lower",
                change,
                cause,
            ));
        };

        self.place_removal(cluster, group, unlisted, victims, now)?;
        self.cancel_growth(group, nodes.min(queued));
        Ok(())
    }

    /// How many of the group's members the reported target leaves out.
    pub(super) fn written_off(&self, group: &Group) -> u32 {
        let Some(notes) = self.groups.get(&group.name) else {
            return 0;
        };

        let given_up = group.count(|it| it.is_undelivered() && notes.given_up.contains(&it.id));
        (notes.written_off + given_up).min(group.undelivered())
    }

    /// The autoscaler has been told that these go. Should the removal come to nothing, a target
    /// that rose again for those that never ran would end each of its loops.
    pub(super) fn give_up_on(&mut self, group: &Group, victims: &[Victim]) {
        for victim in victims {
            if group.member(&victim.id).is_some_and(Member::is_undelivered) {
                let given_up = &mut self.notes_of(&group.name).given_up;
                given_up.retain(|id| *id != victim.id);
                given_up.push(victim.id.clone());
            }
        }
    }

    /// Keeps so many orders without a server out of the target, as they could not be taken back.
    pub(super) fn write_off_unmet(&mut self, group: &Group, nodes: u32) {
        let notes = self.notes_of(&group.name);
        notes.written_off = notes.written_off.max(nodes);
    }

    /// Forgets what was written off and has since gone, or has been delivered after all.
    pub(super) fn review_write_offs(&mut self, group: &Group) {
        let notes = self.notes_of(&group.name);
        notes
            .given_up
            .retain(|id| group.member(id).is_some_and(Member::is_undelivered));
        notes.written_off = notes.written_off.min(group.undelivered());
    }
}

impl Member {
    fn is_undelivered(&self) -> bool {
        self.awaits_server() || self.state == MemberState::Failed
    }
}

impl Group {
    /// How much of its size has failed, or has no server.
    pub(super) fn undelivered(&self) -> u32 {
        self.unlisted + self.count(Member::is_undelivered)
    }
}

/// So many members that never had a machine, the failed and then the newest. `None` if there are
/// fewer.
fn unbuilt_victims(group: &Group, count: u32, passed_over: &[String]) -> Option<Vec<Victim>> {
    let has_failed = |member: &&Member| match group.driver {
        Driver::Heat => member.is_vacant(),
        Driver::ClusterApi | Driver::CapiHelm => member.is_stillborn(),
    };
    let newest_first = group.members.iter().rev();
    let failed = newest_first.clone().filter(has_failed);
    let ordered = newest_first.filter(|member| member.awaits_server());

    let victims: Vec<_> = failed
        .chain(ordered)
        .filter(|member| !passed_over.contains(&member.id))
        .take(count as usize)
        .map(Victim::of)
        .collect();
    (victims.len() == count as usize).then_some(victims)
}
