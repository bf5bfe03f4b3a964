//! What must never happen. Each effect is held against the world as it really is, not as the agent
//! sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::Violation;
use super::shell::Process;
use super::world::{BundleKind, KUBELET, World};
use crate::agent::{Effect, Notice, PassMode, Preparation, RecordWrite, SystemdState};
use crate::fleet::Grant;
use crate::heat::{Deployment, OwedSignal};

/// What the manual promises.
const LEAVE_LASTS: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Rules {
    /// The first answer that was sent to each deployment.
    answers: BTreeMap<String, Value>,
    accepted: BTreeSet<String>,
    /// The grants on which the node has stored its report.
    used_grants: BTreeSet<Timestamp>,
    /// A bundle that is in use under a grant, until its pass begins. After a crash, the agent
    /// applies it unasked.
    granted_bundle: Option<u64>,
    /// The true time until which a leave holds the node.
    leaving_until: Option<Duration>,
    has_clock_stepped_in_leave: bool,
    /// Whether systemd said so at the last inspection.
    knows_of_shutdown: bool,
    pub has_been_unmanaged: bool,
}

fn require(holds: bool, otherwise: &str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl Rules {
    /// Called just before the effect is performed.
    pub fn check(
        &mut self,
        effect: &Effect,
        world: &World,
        process: &Process,
    ) -> Result<(), Violation> {
        match effect {
            Effect::StartPass(mode) => self.check_pass(*mode, world, process),
            Effect::StartTrial { .. } => self.check_not_held(world),
            Effect::Prepare(preparation) => self.check_preparation(preparation, world, process),
            Effect::StopUnits(units) => check_stop(units, world, process),
            Effect::SignalHeat(signals) => signals
                .iter()
                .try_for_each(|signal| self.check_signal(signal)),
            Effect::Log(Notice::DeploymentFinished { deployment, .. }) => require(
                !self.answers.contains_key(&deployment.id),
                "a deployment was run again after its answer was sent",
            ),
            Effect::PublishStatus(status) if status.paused_until.is_some() => {
                require(
                    !process.has_pass(),
                    "the status says paused, and a pass is running",
                )?;
                require(
                    !process.has_trial(),
                    "the status says paused, and a trial is running",
                )
            }
            Effect::Store(write) => {
                self.note_write(write, world);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn check_not_held(&self, world: &World) -> Result<(), Violation> {
        require(!world.is_paused(), "work began while paused")?;

        let is_leaving = self.leaving_until.is_some_and(|until| world.time < until);
        require(!is_leaving, "work began while leaving")
    }

    fn check_pass(
        &mut self,
        mode: PassMode,
        world: &World,
        process: &Process,
    ) -> Result<(), Violation> {
        self.check_not_held(world)?;
        require(!process.has_pass(), "two passes ran at once")?;
        require(!self.knows_of_shutdown, "a pass began during a shutdown")?;
        require(
            world.policy.manage || mode == PassMode::DryRun,
            "a pass applied without `manage`",
        )?;

        let applies_granted_bundle =
            self.granted_bundle.is_some() && self.granted_bundle == world.disk.active_bundle;
        if applies_granted_bundle && mode != PassMode::DryRun && !self.has_open_join(world) {
            self.live_grant(world)?;
        }
        if self.live_grant(world).is_ok() {
            self.granted_bundle = None;
        }
        if mode == PassMode::ApplyWithReboot {
            let is_allowed = self.live_grant(world)?.reboot;
            require(
                is_allowed,
                "a pass might reboot without a grant that says so",
            )?;
        }
        if matches!(mode, PassMode::ApplyDrained | PassMode::ApplyWithReboot) {
            let grant = self.live_grant(world)?;
            require(
                grant.drain,
                "a pass took the node for drained without a grant that says so",
            )?;
        }
        Ok(())
    }

    fn check_preparation(
        &mut self,
        preparation: &Preparation,
        world: &World,
        process: &Process,
    ) -> Result<(), Violation> {
        self.check_not_held(world)?;
        require(
            !process.has_pass(),
            "the desired state changed under a pass",
        )?;

        match preparation {
            Preparation::Bundle(serial) => {
                let kind = world.kind_of(Some(*serial));
                require(
                    kind != Some(BundleKind::DoesNotCompile),
                    "a bundle that does not compile was used",
                )?;

                let is_gated = world.policy.controller_paces_rollouts && world.policy.manage;
                let needs_grant =
                    is_gated && world.has_been_changed && kind != Some(BundleKind::ChangesNothing);
                require(!needs_grant, "a bundle was used without a grant")
            }
            Preparation::GrantedChange { record, bundle } => {
                self.granted_bundle = bundle.or(self.granted_bundle);
                let grant = self.live_grant(world)?;
                let is_allowed = record
                    .in_hand
                    .as_ref()
                    .is_some_and(|change| grant.allows(change));
                let is_named =
                    bundle.is_none_or(|serial| grant.change == format!("bundle-{serial}"));
                require(
                    is_allowed && is_named,
                    "a change began without a grant for it",
                )
            }
            Preparation::HeatInputs(_) | Preparation::Rejoin { .. } => Ok(()),
        }
    }

    fn live_grant<'a>(&self, world: &'a World) -> Result<&'a Grant, Violation> {
        let grant = world
            .grant
            .as_ref()
            .ok_or("a change began without a grant")?;
        require(
            !self.used_grants.contains(&grant.at),
            "a grant was used twice",
        )?;
        Ok(grant)
    }

    fn check_signal(&mut self, signal: &OwedSignal) -> Result<(), Violation> {
        let id = &signal.deployment.id;
        let first = self
            .answers
            .entry(id.clone())
            .or_insert_with(|| signal.body.clone());
        require(
            *first == signal.body,
            "a deployment got two different answers",
        )?;

        let inputs_seen = signal
            .body
            .get("hardware")
            .map(|hardware| &hardware["inputs"]);
        require(
            inputs_seen.is_none_or(|inputs| inputs == id),
            "a join was answered by a pass with other inputs",
        )
    }

    fn note_write(&mut self, write: &RecordWrite, world: &World) {
        match write {
            RecordWrite::Leave(_) => {
                self.leaving_until = Some(world.time + LEAVE_LASTS);
                self.has_clock_stepped_in_leave = false;
                self.note_listing(world);
            }
            RecordWrite::Rollout(record) => {
                self.granted_bundle = None;
                self.used_grants
                    .extend(record.last.iter().map(|attempt| attempt.grant));
            }
            RecordWrite::FirstChange | RecordWrite::HeldGeneration(_) | RecordWrite::Ledger(_) => {}
        }
    }

    /// A join that is still open ends a leave.
    pub fn note_listing(&mut self, world: &World) {
        if self.has_open_join(world) {
            self.leaving_until = None;
        }
    }

    fn has_open_join(&self, world: &World) -> bool {
        let mut joins = world.deployments.iter().filter(|it| !it.is_delete());
        joins.any(|join| !self.answers.contains_key(&join.id))
    }

    pub fn note_clock_step(&mut self) {
        self.has_clock_stepped_in_leave = true;
    }

    /// A new agent has only the wall clock to tell how long ago a leave began.
    pub fn note_crash(&mut self) {
        self.granted_bundle = None;
        if self.has_clock_stepped_in_leave {
            self.leaving_until = None;
        }
    }

    pub fn note_systemd_state(&mut self, state: Option<&SystemdState>) {
        self.knows_of_shutdown = state.is_some_and(|state| state.is_shutting_down == Ok(true));
    }

    pub fn note_accepted(&mut self, deployment: &Deployment) {
        self.accepted.insert(deployment.id.clone());
    }

    pub fn is_every_deployment_answered(&self, world: &World) -> bool {
        world
            .deployments
            .iter()
            .all(|deployment| self.accepted.contains(&deployment.id))
    }
}

fn check_stop(units: &[String], world: &World, process: &Process) -> Result<(), Violation> {
    require(!world.is_paused(), "units were stopped while paused")?;
    require(!process.has_pass(), "units were stopped under a pass")?;
    require(
        !process.has_trial(),
        "units were stopped while a trial is running",
    )?;

    let stops_kubelet = units.contains(&KUBELET.into());
    require(
        stops_kubelet || !world.is_kubelet_running,
        "a leave left the kubelet running",
    )
}
