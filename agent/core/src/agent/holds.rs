//! The reasons to leave the node alone. A pause and a leave are records, so they outlast a reboot.
//! Each hold that the agent makes itself has an end, so that a forgotten one cannot strand a node.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::leave::{LeaveRecord, REJOIN_AFTER};
use super::{LONGEST_SLEEP, Moment, SystemdState, UnitActivities};
use crate::Failure;
use crate::safeguard::Safeguard;
use crate::status::Hold;
use crate::systemd::Activity;

/// Package upgrades stop a unit and start it again themselves.
const STOPPED_UNIT_GRACE: Duration = Duration::from_secs(5 * 60);

/// What `plimsoll pause` stores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PauseRecord {
    pub until: Timestamp,
    /// How long it was to last. Earlier releases did not record this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seconds: Option<u64>,
}

impl PauseRecord {
    /// The longest pause that can be asked for.
    pub const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

    /// A pause that begins now.
    pub fn lasting(length: Duration, now: Timestamp) -> Self {
        Self {
            until: now.checked_add(length).unwrap_or(Timestamp::MAX),
            seconds: Some(length.as_secs() + u64::from(length.subsec_nanos() > 0)),
        }
    }

    /// If more is left of it than its whole length, the clock has been set back. It then begins
    /// again, since nothing says how much of it has passed.
    pub fn after_clock_went_back(&self, now: Timestamp) -> Option<Self> {
        let length = self.seconds.map_or(Self::LONGEST, Duration::from_secs);
        let again = Self::lasting(length, now);
        (again.until < self.until).then_some(again)
    }
}

#[derive(Default)]
pub(super) struct Holds {
    pause: Pause,
    leave: Option<Leave>,
    /// The managed units that the last pass left running.
    running_units: Vec<String>,
    /// Those of them that someone has stopped cleanly, and until when each is left stopped.
    stopped_units: BTreeMap<String, Deadline>,
    is_shutting_down: bool,
    /// The uptime before which there is no point in asking systemd again.
    ask_systemd_at: Duration,
}

#[derive(Default)]
enum Pause {
    #[default]
    None,
    Until(Timestamp),
    /// The record cannot be read. Someone may be at work on the node, so it counts as a pause.
    Unknown,
}

struct Leave {
    ends: Deadline,
    stopped_units: Vec<String>,
}

/// The end of a hold. The uptime decides, so that a step of the wall clock neither shortens nor
/// stretches it.
#[derive(Clone, Copy)]
struct Deadline {
    uptime: Duration,
    /// For messages.
    wall: Timestamp,
}

impl Deadline {
    fn after(delay: Duration, now: Moment) -> Self {
        Self {
            uptime: now.uptime + delay,
            wall: now.wall.checked_add(delay).unwrap_or(Timestamp::MAX),
        }
    }
}

impl Holds {
    /// A pause or a leave, which hold back all work.
    pub fn declared(&self, now: Moment) -> Option<Hold> {
        let leave = self.leave.as_ref().map(|leave| Hold::Leaving {
            until: leave.ends.wall,
        });
        self.pause(now).or(leave)
    }

    /// What the machine's own state says against a pass, as of the last time that systemd was
    /// asked.
    pub fn of_machine(&self, now: Moment) -> Option<Hold> {
        if self.is_shutting_down {
            return Some(Hold::ShuttingDown);
        }

        let (unit, deadline) = self
            .stopped_units
            .iter()
            .max_by_key(|(_, deadline)| deadline.uptime)?;
        (deadline.uptime > now.uptime).then(|| Hold::UnitStopped {
            unit: unit.clone(),
            until: deadline.wall,
        })
    }

    /// The uptimes at which a hold ends, or is worth another look.
    pub fn deadlines(&self, now: Moment) -> [Option<Duration>; 4] {
        let pause_ends = match self.pause {
            Pause::Until(until) => Some(now.uptime + time_until(until, now)),
            Pause::None | Pause::Unknown => None,
        };
        let leave_ends = self.leave.as_ref().map(|leave| leave.ends.uptime);
        let grace_ends = self
            .stopped_units
            .values()
            .map(|deadline| deadline.uptime)
            .max();
        [
            pause_ends,
            leave_ends,
            grace_ends,
            Some(self.ask_systemd_at),
        ]
    }

    pub fn pause(&self, now: Moment) -> Option<Hold> {
        match self.pause {
            Pause::Until(until) if until > now.wall => Some(Hold::Paused { until }),
            Pause::Unknown => Some(Hold::PauseUnknown),
            Pause::Until(_) | Pause::None => None,
        }
    }

    pub fn take_pause(&mut self, record: &Result<Option<PauseRecord>, Failure>) {
        self.pause = match record {
            Ok(Some(record)) => Pause::Until(record.until),
            Err(_) if Safeguard::UnknownPauseHolds.is_on() => Pause::Unknown,
            Ok(None) | Err(_) => Pause::None,
        };
    }

    /// Carries on a leave across a restart. A record that cannot be read is taken for one that has
    /// just begun.
    pub fn restore_leave(&mut self, record: Result<Option<LeaveRecord>, Failure>, now: Moment) {
        self.leave = match record {
            Ok(Some(record)) if Safeguard::LeaveOutlastsRestart.is_on() => Some(Leave {
                // The clock may have been set back since.
                ends: Deadline::after(time_until(record.until, now).min(REJOIN_AFTER), now),
                stopped_units: record.stopped,
            }),
            Err(_) if Safeguard::UnknownLeaveHolds.is_on() => Some(Leave {
                ends: Deadline::after(REJOIN_AFTER, now),
                stopped_units: Vec::new(),
            }),
            Ok(_) | Err(_) => None,
        };
    }

    /// Turns repairs off, and gives the record that says so. `units` are to be started again on a
    /// rejoin.
    pub fn begin_leave(&mut self, units: Vec<String>, now: Moment) -> LeaveRecord {
        let ends = Deadline::after(REJOIN_AFTER, now);
        self.leave = Some(Leave {
            ends,
            stopped_units: units.clone(),
        });
        self.running_units.clear();
        self.stopped_units.clear();
        LeaveRecord {
            until: ends.wall,
            stopped: units,
        }
    }

    pub fn end_leave(&mut self) {
        self.leave = None;
    }

    pub fn is_leaving(&self) -> bool {
        self.leave.is_some()
    }

    /// Whether the node was to leave, and is still here after all this time.
    pub fn has_outstayed_leave(&self, now: Moment) -> bool {
        self.leave
            .as_ref()
            .is_some_and(|leave| leave.ends.uptime <= now.uptime)
    }

    pub fn units_stopped_by_leave(&self) -> &[String] {
        self.leave
            .as_ref()
            .map_or(&[], |leave| &leave.stopped_units)
    }

    pub fn running_units(&self) -> &[String] {
        &self.running_units
    }

    /// Notes which of the `managed` units a pass left running.
    pub fn take_units_after_pass(
        &mut self,
        managed: &[String],
        found: &Result<UnitActivities, Failure>,
        pass_changed: bool,
    ) {
        let mut running = Vec::new();
        for unit in managed {
            let was_running = self.running_units.contains(unit);
            let counts_as_running = match found {
                Ok(found) if found.get(unit) == Some(&Activity::Running) => true,
                // A pass that changed nothing stopped nothing, so this unit is still owed its
                // grace.
                Ok(_) => was_running && !pass_changed && !self.stopped_units.contains_key(unit),
                Err(_) => was_running,
            };
            if counts_as_running {
                running.push(unit.clone());
            }
        }

        self.running_units = running;
        self.stopped_units.clear();
    }

    /// Takes in what systemd said before a pass. Where it said nothing, what it said last stands:
    /// a systemd that is broken for good is the pass's to report.
    pub fn take_systemd_state(&mut self, state: &SystemdState, now: Moment) {
        if let Ok(is_shutting_down) = state.is_shutting_down {
            self.is_shutting_down = is_shutting_down;
        }
        if let Ok(units) = &state.units {
            let before = std::mem::take(&mut self.stopped_units);
            for (unit, activity) in units {
                if *activity == Activity::StoppedCleanly {
                    let fresh = Deadline::after(STOPPED_UNIT_GRACE, now);
                    let deadline = before.get(unit).copied().unwrap_or(fresh);
                    self.stopped_units.insert(unit.clone(), deadline);
                }
            }
        }
    }

    /// For a pass that someone asked for, which need not wait for a stopped unit.
    pub fn forget_stopped_units(&mut self) {
        self.stopped_units.clear();
    }

    pub fn note_asking_systemd(&mut self, now: Moment) {
        self.ask_systemd_at = now.uptime + LONGEST_SLEEP;
    }

    pub fn ask_systemd_again(&mut self) {
        self.ask_systemd_at = Duration::ZERO;
    }

    pub fn may_ask_systemd(&self, now: Moment) -> bool {
        self.ask_systemd_at <= now.uptime
    }
}

fn time_until(time: Timestamp, now: Moment) -> Duration {
    time.duration_since(now.wall)
        .try_into()
        .unwrap_or(Duration::ZERO)
}
