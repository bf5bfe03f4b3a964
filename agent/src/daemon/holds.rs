//! The reasons to leave the node alone. A pause and a leave are records, so they outlast a reboot;
//! every hold has an end, so a forgotten one cannot strand a node.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::Failure;
use plimsoll_core::status::Hold;
use plimsoll_host::state::StateDir;
use serde::{Deserialize, Serialize};

use super::systemd::{self, Activity};

pub const PAUSE: &str = "pause";
const LEAVING: &str = "leaving";

/// Package upgrades stop a unit and start it again themselves.
const STOPPED_UNIT_GRACE: SignedDuration = SignedDuration::from_mins(5);
const REJOIN_AFTER: SignedDuration = SignedDuration::from_mins(10);
const STOP_LIMIT: Duration = Duration::from_secs(35);
/// The sockets too, or the next client would start the services again.
const NODE_UNITS: [&str; 6] = [
    "kubelet.service",
    "cri-docker.socket",
    "cri-docker.service",
    "docker.socket",
    "docker.service",
    "containerd.service",
];

#[derive(Serialize, Deserialize)]
pub struct Pause {
    pub until: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Leaving {
    until: Timestamp,
    stopped: Vec<String>,
}

pub(super) struct Holds {
    state: StateDir,
    /// Whether there is a running systemd to ask: not under `--root`.
    live: bool,
    paused_until: Option<Timestamp>,
    leaving: Option<Leaving>,
    /// The managed units that the last pass left running, and until when each stopped one is left.
    running: Vec<String>,
    stopped: BTreeMap<String, Timestamp>,
    of_machine: Option<Hold>,
    troubles: BTreeMap<&'static str, Failure>,
}

impl Holds {
    pub fn load(state: StateDir, live: bool) -> Self {
        let (paused_until, leaving, running, stopped, of_machine, troubles) = Default::default();
        let mut holds = Self {
            state,
            live,
            paused_until,
            leaving,
            running,
            stopped,
            of_machine,
            troubles,
        };
        holds.read_pause();
        let leaving = holds.state.load::<Leaving>(LEAVING);
        // The clock may have been set back since.
        let latest = Timestamp::now() + REJOIN_AFTER;
        holds.leaving = holds.note(LEAVING, leaving).map(|it| Leaving {
            until: it.until.min(latest),
            ..it
        });
        holds
    }

    pub fn read_pause(&mut self) {
        let pause = self.state.load::<Pause>(PAUSE);
        self.paused_until = self.note(PAUSE, pause).map(|pause| pause.until);
    }

    pub fn paused_until(&self) -> Option<Timestamp> {
        self.paused_until.filter(|until| *until > Timestamp::now())
    }

    /// A pause or a leave, which hold back every pass.
    pub fn declared(&self) -> Option<Hold> {
        let leaving = self.leaving.as_ref().map(|leaving| Hold::Leaving {
            until: leaving.until,
        });
        self.paused_until()
            .map(|until| Hold::Paused { until })
            .or(leaving)
    }

    pub fn current(&self) -> Option<Hold> {
        self.declared().or(self.of_machine.clone())
    }

    pub fn troubles(&self) -> impl Iterator<Item = Failure> {
        self.troubles.values().cloned()
    }

    pub fn running_units(&self) -> &[String] {
        &self.running
    }

    /// A pass that changed nothing stopped nothing, so a unit that went down meanwhile is still owed its grace.
    pub async fn note_running(&mut self, managed: &[String], changed: bool) {
        if self.live {
            let now = systemd::units_that_are(Activity::Running, managed).await;
            let is_new_loss = |unit: &String| {
                !changed && self.running.contains(unit) && !self.stopped.contains_key(unit)
            };
            self.running = managed
                .iter()
                .filter(|unit| now.contains(unit) || is_new_loss(unit))
                .cloned()
                .collect();
            self.stopped.clear();
        }
    }

    /// Whether the machine's own state forbids a pass now.
    pub async fn look_at_machine(&mut self, was_asked_for: bool) -> Option<&Hold> {
        if !self.live {
            return None;
        }
        let units = if was_asked_for {
            &[]
        } else {
            self.running.as_slice()
        };
        let (shutting_down, stopped) = tokio::join!(
            systemd::is_shutting_down(),
            systemd::units_that_are(Activity::StoppedCleanly, units)
        );
        let now = Timestamp::now();
        let deadline = |unit: &String| {
            *self
                .stopped
                .get(unit)
                .unwrap_or(&Timestamp::MAX)
                .min(&(now + STOPPED_UNIT_GRACE))
        };
        self.stopped = stopped
            .iter()
            .map(|unit| (unit.clone(), deadline(unit)))
            .collect();
        let waited_for = self
            .stopped
            .iter()
            .filter(|(_, until)| **until > now)
            .max_by_key(|(_, until)| **until);
        let waited_for = waited_for.map(|(unit, until)| Hold::UnitStopped {
            unit: unit.clone(),
            until: *until,
        });
        self.of_machine = shutting_down.then_some(Hold::ShuttingDown).or(waited_for);
        self.of_machine.as_ref()
    }

    /// Records the leave, then stops kubelet and the runtime. Gives what happened, in words.
    pub async fn leave(&mut self) -> String {
        let candidates = if self.live {
            NODE_UNITS.map(String::from).to_vec()
        } else {
            Vec::new()
        };
        let running = systemd::units_that_are(Activity::Running, &candidates).await;
        let earlier = self
            .leaving
            .take()
            .map(|leaving| leaving.stopped)
            .unwrap_or_default();
        let stopped = candidates
            .into_iter()
            .filter(|unit| running.contains(unit) || earlier.contains(unit))
            .collect();
        let leaving = Leaving {
            until: Timestamp::now() + REJOIN_AFTER,
            stopped,
        };
        let recorded = self.state.save(LEAVING, &leaving);
        let mut details = vec![
            recorded
                .clone()
                .map_or_else(|failure| failure.message, |()| "repairs are off".into()),
        ];
        self.note(LEAVING, recorded.map(Some));
        (self.leaving, self.of_machine) = (Some(leaving), None);
        self.running.clear();
        details.push(if running.is_empty() {
            "found nothing running to stop".into()
        } else {
            match systemd::control(&["stop"], &running, STOP_LIMIT).await {
                Ok(()) => format!("stopped {}", running.join(", ")),
                Err(cause) => format!("cannot stop all of {}: {cause}", running.join(", ")),
            }
        });
        format!("Leaving: {}", details.join("; "))
    }

    pub fn has_outstayed_leave(&self) -> bool {
        self.paused_until().is_none()
            && self
                .leaving
                .as_ref()
                .is_some_and(|it| it.until <= Timestamp::now())
    }

    /// Ends a leave. With `may_change`, also starts what it stopped, which no pass may manage.
    pub async fn rejoin(&mut self, may_change: bool) {
        let Some(Leaving { stopped, .. }) = self.leaving.take() else {
            return;
        };
        tracing::info!("the node is still here, so it rejoins");
        if !may_change {
            return;
        }
        if !stopped.is_empty()
            && let Err(cause) =
                systemd::control(&["start", "--no-block"], &stopped, STOP_LIMIT).await
        {
            tracing::warn!("cannot start {}: {cause}", stopped.join(", "));
        }
        let removed = self.state.remove(LEAVING);
        self.note(LEAVING, removed.map(Some));
    }

    fn note<T>(&mut self, record: &'static str, result: Result<Option<T>, Failure>) -> Option<T> {
        self.troubles.remove(record);
        result.unwrap_or_else(|failure| {
            self.troubles.insert(record, failure);
            None
        })
    }
}
