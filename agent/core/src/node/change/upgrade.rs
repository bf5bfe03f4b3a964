//! Keeps an upgrade of plimsoll alone from restarting anything.

use super::record::{GenerationVerdict, generation_name};
use super::transaction::Transaction;
use crate::engine::Mode;
use crate::node::effective::NodeConfig;
use crate::node::profile::ProfilePlan;
use crate::node::{Finding, Profile};
use crate::{Failure, Reason};

impl Transaction<'_> {
    /// Whether a person or the controller has allowed this pass.
    pub fn is_asked(&self) -> bool {
        !self.options.unattended || self.options.drained
    }

    /// Whether nobody has allowed a pass since an earlier release may have run here. One that
    /// refused every profile has left no generation.
    pub fn is_just_upgraded(&self) -> bool {
        !self.is_asked() && self.record.owned.is_of_earlier_release()
    }

    /// Whether all that is new in this pass is plimsoll's own release.
    pub fn is_only_upgraded(&self, profile: &Profile) -> bool {
        let mut generations = self.record.generations.iter();
        let in_force = generations.rfind(|it| it.verdict != GenerationVerdict::RolledBack);

        self.is_just_upgraded() && in_force.is_some_and(|it| it.profile == *profile)
    }

    /// At the first pass over an earlier release's generations, notes what is declared.
    pub fn note_upgrade(&mut self, declared: &Profile) -> Result<(), Failure> {
        let is_first = self.record.declared_at_upgrade.is_none()
            && !self.record.generations.is_empty()
            && self.is_just_upgraded();
        if !is_first || !self.machine.is_live() || self.options.mode != Mode::Apply {
            return Ok(());
        }

        self.record.declared_at_upgrade = Some(generation_name(declared));
        self.save()
    }

    /// Refuses a restart for a profile that the earlier release had, and did not apply. It may have
    /// refused what this one accepts.
    pub fn restart_for_upgrade(
        &self,
        profile: &Profile,
        plan: &ProfilePlan,
        node: &NodeConfig,
    ) -> Result<Option<Finding>, Failure> {
        let was_left_over = self.is_just_upgraded()
            && self.record.declared_at_upgrade == Some(generation_name(profile))
            && self.record.pending.is_none()
            && !self.is_only_upgraded(profile);
        if !was_left_over {
            return Ok(None);
        }

        for &component in &plan.components {
            if plan.restarts(component) && self.machine.unit(&component.unit())?.active {
                let at = node.program(component).place_of(&[""]);
                let message = format!(
                    "this would restart {component} for a profile that the plimsoll before this \
                     one did not apply"
                );
                let fix = "run `plimsoll apply`, or let the controller grant it";
                return Ok(Some(Finding::error(Reason::NeedsDrain, &at, message, fix)));
            }
        }
        Ok(None)
    }
}
