//! A systemd unit: whether it runs, and whether it starts at boot.

use crate::engine::{PlanContext, Resource, ResourcePlan};
use crate::machine::{Action, UnitName, UnitState, Verb};
use crate::{Failure, Reason};

/// A unit in this state. One that is to run also gets any restart that is pending for it.
pub struct Service {
    pub unit: UnitName,
    /// `None` leaves it as it is.
    pub running: Option<bool>,
    /// `None` leaves it as it is.
    pub enabled: Option<bool>,
    /// `Restart` or `Reload`.
    pub on_change: Verb,
}

impl Service {
    fn must_run(&self) -> bool {
        self.running == Some(true)
    }

    fn verb_for_boot(&self, found: &UnitState) -> Option<Verb> {
        match (self.enabled, found.enabled) {
            (Some(true), Some(false)) => Some(Verb::Enable),
            (Some(false), Some(true)) => Some(Verb::Disable),
            _ => None,
        }
    }

    fn verb_for_now(&self, found: &UnitState, context: &PlanContext<'_>) -> Option<Verb> {
        if !context.machine.is_live() {
            return None;
        }

        match (self.running?, found.active) {
            // `start` would join a start that is already under way with the old files.
            (true, false) if context.pending_restart.is_some() && found.main_pid != 0 => {
                Some(Verb::Restart)
            }
            (true, false) => Some(Verb::Start),
            (true, true) => context.pending_restart,
            (false, true) => Some(Verb::Stop),
            (false, false) => None,
        }
    }

    fn plan_for_missing(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let unit = &self.unit;
        if !self.must_run() && self.enabled != Some(true) {
            return Ok(ResourcePlan::Holds(format!("{unit} is not installed")));
        }

        if context.changes_pending {
            let summary = format!("set up {unit} once it is installed");
            let changes = [(unit.as_str(), true.into())];
            return Ok(ResourcePlan::change(summary, changes, Vec::new()));
        }

        if !context.machine.is_live() {
            let why = format!("{unit} is not installed in this root");
            return Ok(ResourcePlan::Deferred(why));
        }

        let cause = "there is no such unit; install it first";
        Err(Failure::cannot(Reason::UnitNotFound, "start", unit, cause))
    }
}

impl Resource for Service {
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let unit = &self.unit;
        let state = context.machine.unit(unit)?;
        if !state.found {
            return self.plan_for_missing(context);
        }
        if state.masked && self.must_run() {
            let cause = format!("it is masked; run `systemctl unmask {unit}`");
            return Err(Failure::cannot(Reason::UnitMasked, "start", unit, cause));
        }

        let mut verbs = Vec::new();
        verbs.extend(self.verb_for_boot(&state));
        verbs.extend(self.verb_for_now(&state, context));
        if verbs.is_empty() {
            return Ok(ResourcePlan::Holds(format!("{unit} is as declared")));
        }

        let mut actions = Vec::new();
        if state.stale {
            actions.push(Action::ReloadUnits);
        }
        for &verb in &verbs {
            let unit = unit.clone();
            actions.push(Action::Control { verb, unit });
        }

        let names: Vec<String> = verbs.iter().map(Verb::to_string).collect();
        let summary = format!("{} {unit}", names.join(" and "));
        let changes = [(unit.as_str(), names.into())];
        Ok(ResourcePlan::change(summary, changes, actions))
    }

    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        Some((&self.unit, self.must_run().then_some(self.on_change)))
    }
}
