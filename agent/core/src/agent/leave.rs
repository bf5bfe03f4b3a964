//! What a leave does to the node: it turns repairs off, and stops the kubelet and the runtime.
//! Heat is always told that it succeeded, with the truth in the details.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Agent, Effect, Lifecycle, Moment, RecordName, RecordWrite, UnitActivities};
use crate::Failure;
use crate::safeguard::Safeguard;
use crate::systemd::Activity;

/// A server that is still there after this long was not deleted after all.
pub(super) const REJOIN_AFTER: Duration = Duration::from_secs(10 * 60);

/// The sockets too, or the next client would start the services again.
pub(super) const NODE_UNITS: [&str; 6] = [
    "kubelet.service",
    "cri-docker.socket",
    "cri-docker.service",
    "docker.socket",
    "docker.service",
    "containerd.service",
];

/// Every worker runs these, whichever runtime the kubelet talks to.
const ESSENTIAL_UNITS: [&str; 2] = ["kubelet.service", "containerd.service"];

/// Stored for as long as the node is leaving.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaveRecord {
    /// When the node rejoins, if it is still here.
    pub until: Timestamp,
    /// The units to start then.
    pub stopped: Vec<String>,
}

/// A leave whose units are being stopped.
pub(super) struct LeaveInProgress {
    units: Vec<String>,
    /// Why systemd could not say which of them were running.
    doubt: Option<Failure>,
}

impl Agent {
    /// `found` is what systemd said of [`NODE_UNITS`], where there is one to ask.
    pub(super) fn begin_leave(
        &mut self,
        found: Option<Result<UnitActivities, Failure>>,
        now: Moment,
        effects: &mut Vec<Effect>,
    ) {
        if !self.policy.manages() {
            let details = "Leaving: stopped nothing, because `manage = true` is not set";
            self.heat.finish_leave(details, effects);
            return;
        }

        let is_paused = self.holds.pause(now).is_some() && Safeguard::PauseHoldsLeave.is_on();
        let leave = LeaveInProgress::plan(found.filter(|_| !is_paused));

        // The record comes first, so that a crash leaves repairs off and knows what to start again.
        let record = self.holds.begin_leave(self.units_to_restart(&leave), now);
        effects.push(Effect::Store(RecordWrite::Leave(record)));
        effects.push(Effect::DismissCallers);
        self.schedule.ask();

        if is_paused {
            let details = "Leaving: stopped nothing, because the agent is paused";
            self.heat.finish_leave(details, effects);
        } else {
            effects.push(Effect::StopUnits(leave.units.clone()));
            self.lifecycle = Lifecycle::StoppingUnits(leave);
        }
    }

    pub(super) fn end_leave(&mut self, result: Result<(), Failure>, effects: &mut Vec<Effect>) {
        let Lifecycle::StoppingUnits(leave) = &self.lifecycle else {
            return;
        };

        let record = self.broken_records.get(&RecordName::Leave);
        let repairs = record.map_or("repairs are off", |failure| &failure.message);
        let details = format!("Leaving: {repairs}; {}", leave.describe(result));

        self.heat.finish_leave(&details, effects);
        self.lifecycle = Lifecycle::Idle;
    }

    /// In doubt, a rejoin starts only what a worker needs or was known to run: starting an unused
    /// dockerd would change the firewall.
    fn units_to_restart(&self, leave: &LeaveInProgress) -> Vec<String> {
        let mut units = Vec::new();
        for unit in NODE_UNITS.map(String::from) {
            let was_running = match leave.doubt {
                None => leave.units.contains(&unit),
                Some(_) => {
                    ESSENTIAL_UNITS.contains(&&*unit) || self.holds.running_units().contains(&unit)
                }
            };
            if was_running || self.holds.units_stopped_by_leave().contains(&unit) {
                units.push(unit);
            }
        }
        units
    }
}

impl LeaveInProgress {
    fn plan(found: Option<Result<UnitActivities, Failure>>) -> Self {
        let mut units = NODE_UNITS.map(String::from).to_vec();
        let mut doubt = None;

        match found {
            Some(Ok(found)) => units.retain(|unit| found.get(unit) == Some(&Activity::Running)),
            Some(Err(failure)) if Safeguard::StopUnitsInDoubt.is_on() => doubt = Some(failure),
            Some(Err(_)) | None => units.clear(),
        }
        Self { units, doubt }
    }

    fn describe(&self, stopped: Result<(), Failure>) -> String {
        let units = self.units.join(", ");
        let outcome = match stopped {
            Ok(()) if units.is_empty() => "found nothing running to stop".into(),
            Ok(()) => format!("stopped {units}"),
            Err(failure) => failure.message,
        };

        match &self.doubt {
            Some(doubt) => {
                format!("could not tell what was running ({doubt}), so tried them all; {outcome}")
            }
            None => outcome,
        }
    }
}
