//! Whether a program works. `active`, one good reply and a Ready Node are each true of broken
//! nodes, so a change counts only when every program answers and keeps its process for a while.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::journal::unhealthy;
use super::probe::{Probe, Prober, Probes};
use crate::machine::Machine;
use crate::node::Component;
use crate::systemd::UnitState;
use crate::{Failure, Reason};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often a running program is asked before it counts as silent.
const LIVENESS_TRIES: u32 = 3;

/// `[verify]` in the configuration.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VerifyTiming {
    /// For each program to start answering, and for a new pod to start.
    #[schemars(example = Self::default().timeout_seconds)]
    timeout_seconds: u32,
    /// For all of them to stay up after that.
    #[schemars(example = Self::default().hold_seconds)]
    hold_seconds: u32,
    /// For a pass to keep new kernel arguments, once the machine is up with them. It then reboots.
    #[schemars(example = Self::default().boot_seconds)]
    boot_seconds: u32,
}

impl VerifyTiming {
    pub(super) fn boot_seconds(&self) -> u32 {
        self.boot_seconds
    }
}

impl Default for VerifyTiming {
    fn default() -> Self {
        Self {
            timeout_seconds: 180,
            hold_seconds: 15,
            boot_seconds: 1800,
        }
    }
}

/// What systemd and a program's probe say of it together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Liveness {
    Answers,
    /// It has a process, but gives no good answer. What it is running is unknown.
    Silent,
    Stopped,
}

/// Whether the unit is known to have no process. One that is starting or stopping is not active,
/// but has one.
pub(super) fn is_stopped(state: &UnitState) -> bool {
    !state.active && state.main_pid == 0
}

/// Names the first program that does not work.
pub(super) type HealthResult<T = ()> = Result<T, (Component, Failure)>;

/// The start of the time for which the programs must keep their processes.
pub(super) struct HoldStart {
    /// A reading of [`Machine::elapsed`].
    at: Duration,
    pids: BTreeMap<Component, u32>,
}

impl HoldStart {
    /// Other work can fill the time from here on.
    pub fn now(machine: &dyn Machine, probes: &Probes) -> Self {
        let mut pids = BTreeMap::new();
        for &component in probes.keys() {
            // If systemd stays silent, the hold itself fails on that.
            if let Ok(state) = machine.unit(&component.unit()) {
                pids.insert(component, state.main_pid);
            }
        }

        Self {
            at: machine.elapsed(),
            pids,
        }
    }
}

/// Probes programs, and waits for them within the configured times.
#[derive(Clone, Copy)]
pub(super) struct HealthChecker<'a> {
    pub prober: &'a dyn Prober,
    pub timing: VerifyTiming,
}

impl HealthChecker<'_> {
    /// For decisions that one slow answer must not sway. Fails if systemd cannot be asked.
    pub fn liveness(
        &self,
        machine: &dyn Machine,
        component: Component,
        probe: &Probe,
    ) -> Result<Liveness, Failure> {
        let mut tries = 0;
        loop {
            let state = machine.unit(&component.unit())?;
            if is_stopped(&state) {
                return Ok(Liveness::Stopped);
            }
            if self.ask(&state, probe).is_ok() {
                return Ok(Liveness::Answers);
            }

            tries += 1;
            if tries == LIVENESS_TRIES {
                return Ok(Liveness::Silent);
            }
            machine.sleep(POLL_INTERVAL);
        }
    }

    /// Asks each program once, without waiting.
    pub fn check_all_once(&self, machine: &dyn Machine, probes: &Probes) -> HealthResult {
        for (&component, probe) in probes {
            if let Err(failure) = self.check_once(machine, component, probe) {
                let quoted = unhealthy(machine, component, &failure.message, machine.elapsed());
                return Err((component, quoted));
            }
        }
        Ok(())
    }

    /// Waits for an answer. Gives up early on a program that keeps exiting, or that says it lacks
    /// the service.
    pub fn wait_for(
        &self,
        machine: &dyn Machine,
        component: Component,
        probe: &Probe,
    ) -> Result<(), Failure> {
        let began = machine.elapsed();
        let mut restarts_at_first = None;

        let why = loop {
            let state = machine.unit(&component.unit())?;
            let Err(failure) = self.ask(&state, probe) else {
                return Ok(());
            };

            let restarts_at_first = *restarts_at_first.get_or_insert(state.restarts);
            let exits = state.restarts.saturating_sub(restarts_at_first) + u32::from(!state.active);
            if state.failed || exits > 1 {
                break "it keeps exiting".to_owned();
            }
            if failure.reason == Reason::NoCriService {
                break failure.message;
            }
            if self.has_timed_out(machine, began) {
                break format!("after {} s, {failure}", self.timing.timeout_seconds);
            }

            machine.sleep(POLL_INTERVAL);
        };
        Err(unhealthy(machine, component, &why, began))
    }

    /// Waits for each program in turn.
    pub fn wait_for_all(&self, machine: &dyn Machine, probes: &Probes) -> HealthResult {
        for (&component, probe) in probes {
            self.wait_for(machine, component, probe)
                .map_err(|failure| (component, failure))?;
        }
        Ok(())
    }

    /// Waits for all to answer, then for `hold_seconds` to pass with no new process. One exit is
    /// forgiven.
    pub fn wait_until_stable(&self, machine: &dyn Machine, probes: &Probes) -> HealthResult {
        self.wait_for_all(machine, probes)?;
        self.finish_hold(machine, probes, HoldStart::now(machine, probes))
    }

    /// Waits for the rest of `hold_seconds` to pass with no new process. One exit is forgiven.
    pub fn finish_hold(
        &self,
        machine: &dyn Machine,
        probes: &Probes,
        start: HoldStart,
    ) -> HealthResult {
        let began = start.at;
        if self.first_unstable(machine, probes, start).is_none() {
            return Ok(());
        }

        self.wait_for_all(machine, probes)?;
        match self.first_unstable(machine, probes, HoldStart::now(machine, probes)) {
            None => Ok(()),
            Some((component, why)) => Err((component, unhealthy(machine, component, &why, began))),
        }
    }

    /// As [`Self::wait_until_stable`], but no number of exits ends it before `timeout_seconds`.
    pub fn wait_out_failures(&self, machine: &dyn Machine, probes: &Probes) -> HealthResult {
        let began = machine.elapsed();
        loop {
            let health = self.wait_until_stable(machine, probes);
            if health.is_ok() || self.has_timed_out(machine, began) {
                return health;
            }
            machine.sleep(3 * POLL_INTERVAL);
        }
    }

    /// Says whether `test` passed within both `limit` and `timeout_seconds`.
    pub fn poll(&self, machine: &dyn Machine, limit: Duration, test: &dyn Fn() -> bool) -> bool {
        let began = machine.elapsed();
        while !test() {
            if self.has_timed_out(machine, began) || machine.elapsed() - began > limit {
                return false;
            }
            machine.sleep(POLL_INTERVAL);
        }
        true
    }

    /// The first program that stops answering, or gets a new process, within `hold_seconds`.
    fn first_unstable(
        &self,
        machine: &dyn Machine,
        probes: &Probes,
        start: HoldStart,
    ) -> Option<(Component, String)> {
        let until = start.at + Duration::from_secs(self.timing.hold_seconds.into());
        let mut first_pids = start.pids;
        loop {
            let is_last_round = machine.elapsed() >= until;

            for (&component, probe) in probes {
                let pid = match self.check_once(machine, component, probe) {
                    Ok(state) => state.main_pid,
                    Err(failure) => {
                        let why = format!("it answered at first, but then {failure}");
                        return Some((component, why));
                    }
                };
                if pid != *first_pids.entry(component).or_insert(pid) {
                    return Some((component, "it answered, then exited".into()));
                }
            }

            if is_last_round {
                return None;
            }
            machine.sleep(
                until
                    .saturating_sub(machine.elapsed())
                    .min(3 * POLL_INTERVAL),
            );
        }
    }

    fn check_once(
        &self,
        machine: &dyn Machine,
        component: Component,
        probe: &Probe,
    ) -> Result<UnitState, Failure> {
        let state = machine.unit(&component.unit())?;
        self.ask(&state, probe)?;
        Ok(state)
    }

    fn ask(&self, state: &UnitState, probe: &Probe) -> Result<(), Failure> {
        // A call to a stopped dockerd would start it, through its socket unit.
        if !state.active {
            return Err(Failure::new(Reason::Unhealthy, "it is not running"));
        }

        match probe {
            Probe::Kubelet(address) => self.prober.kubelet(*address),
            Probe::Cri(socket) => self.prober.cri(socket),
            Probe::Docker(socket) => self.prober.docker(socket).map(drop),
            Probe::Process => Ok(()),
        }
    }

    /// Whether `timeout_seconds` have passed since this reading of [`Machine::elapsed`].
    pub fn has_timed_out(&self, machine: &dyn Machine, began: Duration) -> bool {
        machine.elapsed() - began >= Duration::from_secs(self.timing.timeout_seconds.into())
    }
}
