//! Whether a program works. `active`, one good reply and a Ready Node are each true of broken nodes,
//! so a change counts only when every program answers and keeps its process for a while.
//! Every probe is local: an API server that is down rolls nothing back.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machine::{Command, Machine};
use crate::node::effective::{Node, containerd, docker, kubelet};
use crate::node::{Component, Key};
use crate::systemd::UnitState;
use crate::{Failure, Reason};

const POLL: Duration = Duration::from_secs(1);

pub trait Prober {
    fn kubelet(&self, healthz: SocketAddr) -> Result<(), Failure>;
    /// Whether the runtime says that it is ready. Its network need not be: that comes with the first pods.
    fn cri(&self, socket: &Path) -> Result<(), Failure>;
    fn docker(&self, socket: &Path) -> Result<DockerStatus, Failure>;
    /// When dockerd last applied its file after a SIGHUP, in its own terms; later is greater.
    fn docker_reloaded_at(&self, socket: &Path) -> Result<u64, Failure>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DockerStatus {
    pub live_restore: bool,
    pub running_containers: u64,
}

/// `[verify]` in the configuration.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// For each program to start answering.
    #[schemars(example = Self::default().timeout_seconds)]
    timeout_seconds: u32,
    /// For all of them to stay up after that.
    #[schemars(example = Self::default().hold_seconds)]
    hold_seconds: u32,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            timeout_seconds: 180,
            hold_seconds: 15,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Probe {
    Kubelet(SocketAddr),
    Cri(PathBuf),
    Docker(PathBuf),
    /// There is nothing to ask but systemd.
    Process,
}

pub(super) type Probes = BTreeMap<Component, Probe>;

pub(super) fn probes(node: &Node, components: &[Component]) -> Probes {
    let probe = |component| {
        let program = node.program(component);
        match component {
            Component::Containerd
                if program
                    .settings
                    .list(&["disabled_plugins"])
                    .into_iter()
                    .any(containerd::names_cri) =>
            {
                None
            }
            Component::Containerd => Some(Probe::Cri(containerd::socket(program))),
            Component::CriDockerd => node
                .cri_socket()
                .filter(|_| node.cri() == Some(component))
                .map(Probe::Cri),
            Component::Docker => docker::socket(program).map(Probe::Docker),
            Component::Kubelet => {
                let port = kubelet::value_of(program, &Key::of(&["healthzPort"]))?
                    .as_u64()?
                    .try_into()
                    .ok()
                    .filter(|port| *port > 0)?;
                let bound = program
                    .settings
                    .text(&["healthzBindAddress"])
                    .and_then(|address| address.parse::<IpAddr>().ok());
                Some(Probe::Kubelet(
                    (
                        bound
                            .filter(|address| !address.is_unspecified())
                            .unwrap_or(Ipv4Addr::LOCALHOST.into()),
                        port,
                    )
                        .into(),
                ))
            }
        }
    };
    components
        .iter()
        .map(|&component| (component, probe(component).unwrap_or(Probe::Process)))
        .collect()
}

#[derive(Clone, Copy)]
pub(super) struct Doctor<'a> {
    pub prober: &'a dyn Prober,
    pub timing: Timing,
}

impl Doctor<'_> {
    /// systemd is asked first, since a call to a stopped dockerd would start it.
    pub fn look(
        &self,
        machine: &dyn Machine,
        component: Component,
        probe: &Probe,
    ) -> Result<UnitState, Failure> {
        let state = machine.unit(&component.unit())?;
        self.ask(&state, probe).map(|()| state)
    }

    /// One look, with the program's own words if it fails.
    pub fn examine(
        &self,
        machine: &dyn Machine,
        component: Component,
        probe: &Probe,
    ) -> Result<(), Failure> {
        let failed =
            |failure: Failure| unhealthy(machine, component, &failure.message, machine.elapsed());
        self.look(machine, component, probe)
            .map(drop)
            .map_err(failed)
    }

    fn ask(&self, state: &UnitState, probe: &Probe) -> Result<(), Failure> {
        match probe {
            _ if !state.active => Err(Failure::new(Reason::Unhealthy, "it is not running")),
            Probe::Kubelet(address) => self.prober.kubelet(*address),
            Probe::Cri(socket) => self.prober.cri(socket),
            Probe::Docker(socket) => self.prober.docker(socket).map(drop),
            Probe::Process => Ok(()),
        }
    }

    /// Gives up early on a program that keeps exiting, or that says it lacks the service.
    pub fn wait(
        &self,
        machine: &dyn Machine,
        component: Component,
        probe: &Probe,
    ) -> Result<(), Failure> {
        let began = machine.elapsed();
        let mut first_restarts = None;
        loop {
            let state = machine.unit(&component.unit())?;
            let Err(failure) = self.ask(&state, probe) else {
                return Ok(());
            };
            let exits = state
                .restarts
                .saturating_sub(*first_restarts.get_or_insert(state.restarts))
                + u32::from(!state.active);
            let why = if state.failed || exits > 1 {
                "it keeps exiting".to_owned()
            } else if failure.reason == Reason::NoCriService {
                failure.message
            } else if self.is_late(machine, began) {
                format!("after {} s, {failure}", self.timing.timeout_seconds)
            } else {
                machine.sleep(POLL);
                continue;
            };
            return Err(unhealthy(machine, component, &why, began));
        }
    }

    /// Waits for all to answer, then for the set time to pass with no new process. One exit is forgiven.
    pub fn hold(&self, machine: &dyn Machine, probes: &Probes) -> Result<(), (Component, Failure)> {
        let began = machine.elapsed();
        let mut forgiven = false;
        loop {
            for (component, probe) in probes {
                self.wait(machine, *component, probe)
                    .map_err(|failure| (*component, failure))?;
            }
            match self.first_to_falter(machine, probes) {
                None => return Ok(()),
                Some((component, why)) if forgiven => {
                    return Err((component, unhealthy(machine, component, &why, began)));
                }
                Some(_) => forgiven = true,
            }
        }
    }

    fn first_to_falter(
        &self,
        machine: &dyn Machine,
        probes: &Probes,
    ) -> Option<(Component, String)> {
        let until = machine.elapsed() + Duration::from_secs(self.timing.hold_seconds.into());
        let mut pids = BTreeMap::new();
        loop {
            let is_last = machine.elapsed() >= until;
            for (component, probe) in probes {
                match self.look(machine, *component, probe) {
                    Ok(state)
                        if *pids.entry(component).or_insert(state.main_pid) == state.main_pid => {}
                    Ok(_) => return Some((*component, "it answered, then exited".into())),
                    Err(failure) => {
                        return Some((
                            *component,
                            format!("it answered at first, but then {failure}"),
                        ));
                    }
                }
            }
            if is_last {
                return None;
            }
            machine.sleep(3 * POLL);
        }
    }

    /// Polls until the test passes or the time is up.
    pub fn until(&self, machine: &dyn Machine, limit: Duration, test: impl Fn() -> bool) -> bool {
        let began = machine.elapsed();
        while !test() {
            if self.is_late(machine, began) || machine.elapsed() - began > limit {
                return false;
            }
            machine.sleep(POLL);
        }
        true
    }

    fn is_late(&self, machine: &dyn Machine, began: Duration) -> bool {
        machine.elapsed() - began >= Duration::from_secs(self.timing.timeout_seconds.into())
    }
}

/// Quotes what the program itself last complained of.
pub(super) fn unhealthy(
    machine: &dyn Machine,
    component: Component,
    why: &str,
    since: Duration,
) -> Failure {
    let since = format!(
        "--since=-{}s",
        machine.elapsed().saturating_sub(since).as_secs() + 30
    );
    let own_lines = format!("_SYSTEMD_UNIT={}", component.unit());
    let log = machine.query(&Command::new(
        "journalctl",
        ["--quiet", "--output=cat", "--lines=300", &since, &own_lines],
    ));
    let quoted = last_complaints(&log.map(|finished| finished.stdout).unwrap_or_default());
    Failure::new(
        Reason::Unhealthy,
        format!("{component} does not work: {why}{quoted}"),
    )
}

fn last_complaints(log: &str) -> String {
    let is_complaint = |line: &&str| {
        ["fail", "error", "unable", "invalid", "panic"]
            .iter()
            .any(|word| line.to_lowercase().contains(word))
    };
    let is_chatter = |line: &&str| {
        line.contains("level=info")
            || (line.starts_with('I') && line[1..].starts_with(|c: char| c.is_ascii_digit()))
    };
    let mut lines: Vec<&str> = log
        .lines()
        .rev()
        .filter(|line| is_complaint(line) && !is_chatter(line))
        .take(3)
        .collect();
    lines.dedup();
    lines
        .iter()
        .rev()
        .map(|line| format!("\n  {}", line.chars().take(500).collect::<String>()))
        .collect()
}
