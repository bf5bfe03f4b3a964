//! Judges what plimsoll's own requests deleted, and counts the losses that no client can prevent.

use super::cloud::{Basis, Call, Machine, MachinePhase};
use super::history::{History, RuleCheck};
use crate::group::Driver;

/// Over all the histories of one run.
#[derive(Debug, Default)]
pub struct Totals {
    pub histories: u64,
    pub resizes: u64,
    pub commands_resized: u64,
    /// Removals that the driver gave up half-way, as a Machine appeared after the read.
    pub half_done_removals: u64,
    /// Healthy nodes that went unnamed because a rival wrote, and that plimsoll had seen.
    pub seen_lost_to_a_rival: u64,
    /// Those that it had not.
    pub unseen_lost_to_a_rival: u64,
    /// Servers that went unnamed because a rival wrote, before they had joined.
    pub unjoined_lost_to_a_rival: u64,
    /// Nodes that Cluster API took because they were not ready, which plimsoll could not know.
    pub unready_lost: u64,
    /// Nodes that a repair removed.
    pub faulty_removed: u64,
    /// Those of them that it had switched off.
    pub dead_removed: u64,
}

impl Totals {
    /// Every server that went unnamed because a rival wrote.
    pub fn lost_to_a_rival(&self) -> u64 {
        self.healthy_lost_to_a_rival() + self.unjoined_lost_to_a_rival
    }

    /// Those of them that had joined.
    pub fn healthy_lost_to_a_rival(&self) -> u64 {
        self.seen_lost_to_a_rival + self.unseen_lost_to_a_rival
    }
}

/// Behind the fence, no call of ours may find a count above all that it knew of.
pub fn check_fence(call: &Call, basis: &Basis, found: u32) -> RuleCheck {
    let known = [call.count, basis.node_count, basis.machines.len() as u32, 1];
    match known.iter().any(|count| found <= *count) {
        true => Ok(()),
        false => Err(format!("a count of {found} got past the fence")),
    }
}

impl History<'_> {
    /// One of our calls has deleted a machine. It must not be a healthy one that nobody named,
    /// unless the rival raced us.
    pub fn account_for(&mut self, machine: &Machine, call: &Call, basis: &Basis) -> RuleCheck {
        let Some(server) = machine.server else {
            return Ok(());
        };

        // That an earlier removal named it is no excuse: that one failed, and may be long forgotten.
        let has_old_mark = machine.is_marked && !basis.meant.contains(&server);
        if has_old_mark && machine.phase == MachinePhase::Active && !self.has_rival {
            return Err(format!("a node went for its old mark: {machine:?}"));
        }

        let is_leaving = machine.phase == MachinePhase::Draining;
        let was_named_unbuilt = basis.unbuilt.contains(&machine.index);
        if is_leaving || was_named_unbuilt || self.doomed.contains(&server) {
            return Ok(());
        }

        let was_raced = self.cloud.pools[call.group].rival != basis.rival;
        let as_read = basis.machines.iter().find(|it| it.server == Some(server));
        match machine.phase {
            MachinePhase::Active if basis.is_for_repair => {
                return Err(format!("a repair took another node: {machine:?}"));
            }
            MachinePhase::Active if machine.is_flaky && self.cloud.driver != Driver::Heat => {
                let was_known = basis.could_read_nodes && as_read.is_some_and(|it| it.is_flaky);
                if was_known && !was_raced && !self.was_disturbed(call.group, basis) {
                    return Err(format!("a node known not to be ready went: {machine:?}"));
                }
                self.totals.unready_lost += 1;
            }
            MachinePhase::Active if !was_raced => {
                return Err(format!("a healthy node was removed: {machine:?}"));
            }
            MachinePhase::Active if as_read.is_some() && self.setup.has_fence => {
                return Err(format!(
                    "behind the fence, a node that was seen went: {machine:?}"
                ));
            }
            MachinePhase::Active if as_read.is_some() => self.totals.seen_lost_to_a_rival += 1,
            MachinePhase::Active => self.totals.unseen_lost_to_a_rival += 1,
            MachinePhase::Building | MachinePhase::Booting if was_raced => {
                self.totals.unjoined_lost_to_a_rival += 1
            }
            _ => {}
        }
        Ok(())
    }

    /// The driver has given up one of our removals half-way. The read must not have shown why.
    pub fn account_for_half_done(&self, group: usize, basis: &Basis) -> RuleCheck {
        let sight = self.cloud.sight;
        let could_tell_age = sight.has_launch_times || sight.has_kubeconfig;
        let machines = &self.cloud.pools[group].machines;

        // One that has been deleted since the read would otherwise have had its ID by now.
        let still_lacks_id = |was: &Machine| {
            let mut booting = machines
                .iter()
                .filter(|is| is.phase == MachinePhase::Booting);
            booting.any(|is| is.index == was.index && !is.has_provider_id)
        };
        let is_evident = |machine: &&Machine| match machine.phase {
            MachinePhase::Building | MachinePhase::Broken => true,
            MachinePhase::Booting => could_tell_age && still_lacks_id(machine),
            _ => false,
        };

        match basis.machines.iter().find(is_evident) {
            Some(machine) => Err(format!("{machine:?} of pool {group} broke a removal")),
            None => Ok(()),
        }
    }

    /// Whether the health check was replacing a Machine around the time of the read, so that a
    /// member that was named may have gone by itself.
    fn was_disturbed(&self, group: usize, basis: &Basis) -> bool {
        let machines = &self.cloud.pools[group].machines;
        let has_gone = |was: &Machine| machines.iter().all(|is| is.index != was.index);
        basis.machines.iter().any(has_gone)
    }
}
