//! A systemd unit: whether it runs, and whether it starts at boot.

use serde_json::Value;

use super::{Change, Context, Plan, Resource};
use crate::machine::{Action, Verb};
use crate::systemd::{UnitName, UnitState};
use crate::{Failure, Reason};

pub struct Service {
    pub unit: UnitName,
    /// `None` leaves it as it is.
    pub running: Option<bool>,
    pub enabled: Option<bool>,
    /// `Restart` or `Reload`.
    pub on_change: Verb,
}

impl Service {
    fn verbs(&self, found: &UnitState, context: &Context<'_>) -> Vec<Verb> {
        let at_boot = match (self.enabled, found.enabled) {
            (Some(true), Some(false)) => Some(Verb::Enable),
            (Some(false), Some(true)) => Some(Verb::Disable),
            _ => None,
        };
        let now = match (self.running, found.active) {
            _ if !context.machine.is_live() => None,
            // `start` would join a start that is already under way with the old files.
            (Some(true), false) if context.owed.is_some() && found.main_pid != 0 => {
                Some(Verb::Restart)
            }
            (Some(true), false) => Some(Verb::Start),
            (Some(true), true) => context.owed,
            (Some(false), true) => Some(Verb::Stop),
            _ => None,
        };
        at_boot.into_iter().chain(now).collect()
    }

    fn plan_for_missing(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let unit = &self.unit;
        if self.running != Some(true) && self.enabled != Some(true) {
            Ok(Plan::Holds(format!("{unit} is not installed")))
        } else if context.changes_pending {
            Ok(Plan::change(
                format!("set up {unit} once it is installed"),
                [(unit.as_str(), true.into())],
                Vec::new(),
            ))
        } else if context.machine.is_live() {
            Err(Failure::cannot(
                Reason::UnitNotFound,
                "start",
                unit,
                "there is no such unit; install it first",
            ))
        } else {
            Ok(Plan::Deferred(format!(
                "{unit} is not installed in this root"
            )))
        }
    }
}

impl Resource for Service {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        let unit = &self.unit;
        let found = context.machine.unit(unit)?;
        if !found.found {
            return self.plan_for_missing(context);
        }
        if found.masked && self.running == Some(true) {
            return Err(Failure::cannot(
                Reason::UnitMasked,
                "start",
                unit,
                format!("it is masked; run `systemctl unmask {unit}`"),
            ));
        }
        let verbs = self.verbs(&found, context);
        if verbs.is_empty() {
            return Ok(Plan::Holds(format!("{unit} is as declared")));
        }
        let names: Vec<String> = verbs.iter().map(Verb::to_string).collect();
        let reload = found.stale.then_some(Action::ReloadUnits);
        let controls = verbs.into_iter().map(|verb| Action::Control {
            verb,
            unit: unit.clone(),
        });
        Ok(Plan::Change(Change {
            summary: format!("{} {unit}", names.join(" and ")),
            changes: [(unit.to_string(), Value::from(names))]
                .into_iter()
                .collect(),
            actions: reload.into_iter().chain(controls).collect(),
        }))
    }

    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        Some((
            &self.unit,
            (self.running == Some(true)).then_some(self.on_change),
        ))
    }
}
