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

        notes.written_off = written_off + nodes.min(left);
        let message = format!(
            "{refusal}; the target size leaves out {} that never ran, which still take quota",
            notes.written_off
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

        let Some(victims) = unbuilt_victims(group, sent - unlisted) else {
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
        let noted = self.groups.get(&group.name).map(|notes| notes.written_off);
        noted.unwrap_or(0).min(group.undelivered())
    }
}

impl Group {
    /// How much of its size has failed, or has no server.
    pub(super) fn undelivered(&self) -> u32 {
        self.ordered() + self.count_in(MemberState::Failed)
    }
}

/// So many members that never had a machine, the failed and then the newest. `None` if there are
/// fewer.
fn unbuilt_victims(group: &Group, count: u32) -> Option<Vec<Victim>> {
    let has_failed = |member: &&Member| match group.driver {
        Driver::Heat => member.is_vacant(),
        Driver::ClusterApi | Driver::CapiHelm => member.is_stillborn(),
    };
    let newest_first = group.members.iter().rev();
    let failed = newest_first.clone().filter(has_failed);
    let ordered = newest_first.filter(|member| member.awaits_server());

    let victims: Vec<_> = failed
        .chain(ordered)
        .take(count as usize)
        .map(Victim::of)
        .collect();
    (victims.len() == count as usize).then_some(victims)
}
