//! All that outlasts the agent's process: the machine, its state directory, Heat, the bundle
//! server, and the Node with a controller behind it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::agent::{AgentPolicy, LeaveRecord, PassMode, PauseRecord, RolloutRecord};
use crate::capacity::Resources;
use crate::dice::Dice;
use crate::fleet::{Grant, GrantPhase, RolloutStatus};
use crate::heat::{Deployment, Ledger};
use crate::status::{Managed, MeasuredCapacity, PassSummary};
use crate::{Failure, Reason};

pub const KUBELET: &str = "kubelet.service";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BundleKind {
    Ordinary,
    NeedsDrain,
    /// Its pass ends in a reboot, and the first pass after that keeps it.
    NeedsReboot,
    /// Its pass ends in a restart of the agent, and the new agent reports on it.
    UpgradesAgent,
    HasFailingState,
    ChangesNothing,
    DoesNotCompile,
}

#[derive(Default)]
pub struct Disk {
    pub pause: Option<PauseRecord>,
    pub leave: Option<LeaveRecord>,
    pub ledger: Ledger,
    pub rollout: RolloutRecord,
    pub held_generation: Option<String>,
    pub active_bundle: Option<u64>,
    pub staged_bundle: Option<u64>,
    /// The id of the deployment whose inputs are stored.
    pub inputs: Option<String>,
}

/// What a pass read when it started.
#[derive(Clone)]
pub struct PassInput {
    pub mode: PassMode,
    pub bundle: Option<u64>,
    pub inputs: Option<String>,
    /// The configuration has a URL, and there is no bundle to work from.
    pub lacks_bundle: bool,
}

pub struct World {
    /// True time, since the history began.
    pub time: Duration,
    pub clock_error: SignedDuration,
    /// As the configuration file says.
    pub policy: AgentPolicy,
    pub disk: Disk,

    /// Whether any pass has ever changed the machine.
    pub has_been_changed: bool,
    pub applied_bundle: Option<u64>,
    /// The node's own configuration has a state that always fails.
    pub has_failing_state: bool,
    /// The node's own configuration has been edited in a way that needs a drain.
    pub has_edit_needing_drain: bool,
    pub is_kubelet_running: bool,
    pub is_shutting_down: bool,
    pub boots: u32,
    /// The bundle whose kernel arguments the machine runs with.
    pub booted_bundle: Option<u64>,

    /// All that were ever published, by serial.
    pub bundles: BTreeMap<u64, BundleKind>,
    pub deployments: Vec<Deployment>,
    pub node_status: Option<RolloutStatus>,
    pub grant: Option<Grant>,
    pub is_api_server_down: bool,
    counter: u64,
}

impl World {
    pub fn new(dice: &mut Dice) -> Self {
        let policy = AgentPolicy {
            manage: true,
            dry_run: false,
            has_systemd: true,
            controller_paces_rollouts: !dice.one_in(5),
            pass_interval: Duration::from_secs(1800),
            patience: Duration::from_secs(600),
            heat_poll: Duration::from_secs(45),
            bundle_poll: dice.one_in(2).then_some(Duration::from_secs(30)),
        };

        Self {
            time: Duration::ZERO,
            clock_error: SignedDuration::ZERO,
            policy,
            disk: Disk::default(),
            has_been_changed: false,
            applied_bundle: None,
            has_failing_state: dice.one_in(3),
            has_edit_needing_drain: false,
            is_kubelet_running: false,
            is_shutting_down: false,
            boots: 0,
            booted_bundle: None,
            bundles: BTreeMap::from([(0, BundleKind::Ordinary)]),
            deployments: Vec::new(),
            node_status: None,
            grant: None,
            is_api_server_down: false,
            counter: 0,
        }
    }

    /// Higher each time.
    pub fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// What the machine's own clock says.
    pub fn wall(&self) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + self.time + self.clock_error
    }

    pub fn is_paused(&self) -> bool {
        self.disk
            .pause
            .is_some_and(|pause| pause.until > self.wall())
    }

    pub fn newest_bundle(&self) -> Option<u64> {
        self.bundles.keys().copied().max()
    }

    pub fn has_usable_bundle_waiting(&self) -> bool {
        let newest = self.newest_bundle();
        newest != self.disk.active_bundle
            && self.kind_of(newest) != Some(BundleKind::DoesNotCompile)
    }

    pub fn kind_of(&self, bundle: Option<u64>) -> Option<BundleKind> {
        bundle.map(|serial| self.bundles[&serial])
    }

    pub fn pass_input(&self, mode: PassMode) -> PassInput {
        PassInput {
            mode,
            bundle: self.disk.active_bundle,
            inputs: self.disk.inputs.clone(),
            lacks_bundle: self.policy.bundle_poll.is_some() && self.disk.active_bundle.is_none(),
        }
    }

    pub fn lacks_its_reboot(&self) -> bool {
        self.needs_reboot(&self.pass_input(PassMode::DryRun))
    }

    fn needs_reboot(&self, input: &PassInput) -> bool {
        self.kind_of(input.bundle) == Some(BundleKind::NeedsReboot)
            && self.booted_bundle != input.bundle
    }

    /// Whether the pass ends the agent's process before it can report.
    pub fn is_ended_by(&mut self, input: &PassInput) -> bool {
        if self.needs_reboot(input) && input.mode == PassMode::ApplyWithReboot {
            self.boots += 1;
            self.booted_bundle = input.bundle;
            self.time += Duration::from_secs(120);
            return true;
        }

        let is_upgrade = self.kind_of(input.bundle) == Some(BundleKind::UpgradesAgent);
        if !is_upgrade || self.applied_bundle == input.bundle {
            return false;
        }
        self.converge(input).changed > 0
    }

    /// Makes the changes that the pass may make, and says how it went.
    pub fn converge(&mut self, input: &PassInput) -> PassSummary {
        let kind = self.kind_of(input.bundle);
        if input.lacks_bundle {
            return PassSummary::broken(Failure::new(Reason::BundleMissing, ""));
        }
        if kind == Some(BundleKind::DoesNotCompile) {
            return PassSummary::broken(Failure::new(Reason::InvalidTree, ""));
        }

        let is_new =
            input.bundle != self.applied_bundle && kind != Some(BundleKind::ChangesNothing);
        let needs_drain =
            self.has_edit_needing_drain || (is_new && kind == Some(BundleKind::NeedsDrain));
        let mut summary = self.empty_summary(input);

        let is_drained = matches!(
            input.mode,
            PassMode::ApplyDrained | PassMode::ApplyWithReboot
        );
        if self.needs_reboot(input) {
            summary.causes.push(Failure::new(Reason::NeedsReboot, ""));
        } else if needs_drain && !is_drained {
            summary.causes.push(Failure::new(Reason::NeedsDrain, ""));
        } else if input.mode == PassMode::DryRun {
            summary.pending = is_new.into();
        } else {
            summary.changed = is_new.into();
            self.applied_bundle = input.bundle;
            self.has_edit_needing_drain = false;
        }
        if self.has_failing_state || kind == Some(BundleKind::HasFailingState) {
            summary.causes.push(Failure::new(Reason::CommandFailed, ""));
        }

        self.is_kubelet_running |= input.mode != PassMode::DryRun;
        summary
    }

    /// Its `hardware` shows which inputs the pass saw, and differs from that of every other pass.
    fn empty_summary(&mut self, input: &PassInput) -> PassSummary {
        PassSummary {
            generation: Some(format!("{:?}", input.bundle)),
            managed: Some(Managed {
                files: vec!["/file".into()],
                units: vec![KUBELET.into()],
            }),
            capacity: Some(MeasuredCapacity {
                capacity: Resources::default(),
                allocatable: Resources::default(),
                hardware: json!({"inputs": input.inputs, "pass": self.next_number()}),
            }),
            ..PassSummary::default()
        }
    }

    /// One round of a controller that grants whatever is asked, and lets go once the node has
    /// reported or has stopped asking.
    pub fn run_controller(&mut self) {
        let Some(status) = self.node_status.clone() else {
            return;
        };

        if let Some(grant) = &self.grant {
            let has_reported = status.last.is_some_and(|attempt| attempt.grant == grant.at);
            let is_wanted = status.wants.is_some_and(|change| grant.allows(&change));
            if has_reported || !is_wanted {
                self.grant = None;
            }
        } else if let Some(change) = status.wants {
            self.grant = Some(Grant {
                change: change.name,
                phase: GrantPhase::Granted,
                at: Timestamp::UNIX_EPOCH + Duration::from_secs(self.next_number()),
                agent_started: status.started,
                drain: change.drain,
                reboot: change.reboot,
                cordoned: change.drain,
                was_ready: true,
            });
        }
    }
}
