//! Decides whether a profile needs a reboot, and begins one that is allowed. `after_reboot` takes
//! over in the next boot.
//!
//! New kernel arguments are booted once, from an entry of their own, and the rest of their profile
//! waits until then. So whatever goes wrong, a reset brings the node back as it was.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::attempt::AttemptOutcome;
use super::options::RebootConsent;
use super::probe::{Probes, probes};
use super::proof::PodBaseline;
use super::report::ConvergeReport;
use super::room::Cluster;
use super::transaction::Transaction;
use crate::digest::Algorithm;
use crate::engine::{self, Mode, StepOutcome, StepReport};
use crate::machine::{Action, Command, StepLabel};
use crate::node::boot_loader::{self, BootFile, BootLoader, KernelArguments, RunningKernel};
use crate::node::effective::NodeConfig;
use crate::node::profile::label;
use crate::node::{Component, Profile, ProfileScope};
use crate::{Failure, Reason};

/// How long a machine may take to go down. The kubelet can hold that up, to stop its pods first.
pub(super) const SHUTDOWN_LIMIT: Duration = Duration::from_secs(15 * 60);
/// Debian's packages make this file, and add their names to the next.
const REBOOT_REQUIRED: &str = "/run/reboot-required";
const REQUIRING_PACKAGES: &str = "/run/reboot-required.pkgs";
/// What the checks say of the running kernel, and need not say of the next.
const CURED_BY_A_BOOT: [Reason; 3] = [
    Reason::CgroupV1,
    Reason::NoMemoryCgroup,
    Reason::ReservationUnmet,
];

/// A reboot that no pass has judged yet. It is stored in the node's record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PendingReboot {
    /// The boot that it is to end.
    pub boot_id: String,
    pub asked_at: Timestamp,
    pub before: WorkedBefore,
    /// `None` if it is the system that requires it.
    pub trial: Option<TrialBoot>,
}

/// What must work after the reboot too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct WorkedBefore {
    pub programs: Probes,
    pub pod: Option<PodBaseline>,
    pub api_server: bool,
}

/// A profile whose kernel arguments get one boot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TrialBoot {
    pub profile: Profile,
    pub added: Vec<String>,
    /// The number that its generation gets.
    pub since: u64,
    /// The pass that began it was told that the node is drained.
    pub drained: bool,
    /// Set before the reboot that ends a trial which has failed.
    pub failure: Option<Failure>,
}

impl Transaction<'_> {
    /// As [`Self::attempt`], and the kernel's arguments too.
    pub fn attempt_with_arguments(
        &mut self,
        profile: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<AttemptOutcome, Failure> {
        if self.options.scope != ProfileScope::Node {
            return self.attempt(profile, done);
        }

        let declared = profile.kernel.all_arguments()?;
        let mut added = declared.words().to_vec();
        if self.machine.is_live() {
            let kernel = RunningKernel::read(self.machine)?;
            match kernel.additions_for(&declared) {
                Ok(additions) if additions == kernel.added => added = additions,
                additions => return self.change_arguments(profile, additions, done),
            }
        }

        let outcome = self.attempt(profile, done)?;
        if matches!(outcome, AttemptOutcome::Applied) && done.failures().next().is_none() {
            self.keep_in_boot_files(&declared, &added, done)?;
        }
        Ok(outcome)
    }

    /// Has an image boot with these arguments, or a running node go on booting with them.
    fn keep_in_boot_files(
        &mut self,
        declared: &KernelArguments,
        added: &[String],
        done: &mut ConvergeReport,
    ) -> Result<(), Failure> {
        let files = match (self.machine.is_live(), added.is_empty()) {
            (true, true) => return Ok(()),
            (true, false) => self.default_entry_with(added),
            // A profile that says nothing of them must not fail on a boot partition.
            (false, true) => Ok(boot_loader::in_image(self.machine, declared).unwrap_or_default()),
            (false, false) => boot_loader::in_image(self.machine, declared),
        };

        let mut steps = match files {
            Ok(files) if files.is_empty() && !added.is_empty() => {
                let comment = "this root has no boot loader, so the node will ask for a reboot";
                vec![StepReport::new(boot_step(), StepOutcome::Deferred, comment)]
            }
            Ok(files) => self.write_boot_files(files)?,
            Err(failure) if failure.reason == Reason::CannotTryBoot => {
                let comment =
                    "the kernel has the arguments, from a boot loader that is not managed";
                vec![StepReport::new(
                    boot_step(),
                    StepOutcome::Unchanged,
                    comment,
                )]
            }
            Err(failure) => vec![StepReport::failed(boot_step(), failure)],
        };
        steps.retain(|step| !added.is_empty() || step.outcome != StepOutcome::Unchanged);
        done.report.steps.append(&mut steps);
        Ok(())
    }

    pub fn default_entry_with(&self, added: &[String]) -> Result<Vec<BootFile>, Failure> {
        self.boot_loader()?.as_default(self.machine, added)
    }

    fn boot_loader(&self) -> Result<BootLoader, Failure> {
        BootLoader::find(self.machine, &RunningKernel::read(self.machine)?)
    }

    pub fn write_boot_files(&mut self, files: Vec<BootFile>) -> Result<Vec<StepReport>, Failure> {
        let graph = boot_loader::graph(files);
        Ok(engine::converge(&graph, self.machine, self.options.mode)?.steps)
    }

    /// For a profile whose arguments the running kernel does not have.
    fn change_arguments(
        &mut self,
        profile: &Profile,
        added: Result<Vec<String>, Failure>,
        done: &mut ConvergeReport,
    ) -> Result<AttemptOutcome, Failure> {
        if let Some(meanwhile) = self.profile_until_reboot(profile) {
            match self.attempt(&meanwhile, done)? {
                AttemptOutcome::Applied => {}
                AttemptOutcome::Refused => *done = ConvergeReport::default(),
                rolled_back => return Ok(rolled_back),
            }
        }

        let mut refusals = self.refusals_but_for_the_kernel(profile)?;
        let begun = added.and_then(|added| {
            let is_possible = refusals.iter().all(|it| it.reason == Reason::NeedsDrain);
            let seconds = self.options.timing.boot_seconds();
            self.boot_loader()?.trial(self.machine, &added, seconds)?;

            if is_possible && self.options.reboot == RebootConsent::None {
                return Err(needs_reboot(&added));
            }
            if refusals.is_empty() {
                self.begin_trial(profile, added, done)?;
            }
            Ok(())
        });

        refusals.extend(begun.err());
        if refusals.is_empty() {
            return Ok(AttemptOutcome::Applied);
        }
        done.add_refusals(refusals);
        Ok(AttemptOutcome::Refused)
    }

    /// What to apply where no earlier generation can be kept to. A new node needs its kubelet in
    /// order to ask for a grant, and to show that pods started before the trial.
    fn profile_until_reboot(&self, profile: &Profile) -> Option<Profile> {
        if self.record.fallback_for(profile).is_some() {
            return None;
        }
        if self.record.worked_last_time(profile) {
            return Some(profile.clone());
        }

        let will_reboot = self.options.unattended || self.options.reboot != RebootConsent::None;
        will_reboot.then(|| profile.without_kernel_arguments())
    }

    /// Checks the rest of the profile, and fetches its programs, before the node goes down for it.
    fn refusals_but_for_the_kernel(&mut self, profile: &Profile) -> Result<Vec<Failure>, Failure> {
        let options = self.options;
        self.options.may_stage |= options.mode == Mode::Apply;
        self.options.mode = Mode::DryRun;

        let mut dry_run = ConvergeReport::default();
        let outcome = self.attempt(profile, &mut dry_run);
        self.options = options;
        if !matches!(outcome?, AttemptOutcome::Refused) {
            return Ok(Vec::new());
        }

        let refusals = dry_run.failures();
        let lasting = refusals.filter(|it| !CURED_BY_A_BOOT.contains(&it.reason));
        Ok(lasting.cloned().collect())
    }

    fn begin_trial(
        &mut self,
        profile: &Profile,
        added: Vec<String>,
        done: &mut ConvergeReport,
    ) -> Result<(), Failure> {
        let trial = TrialBoot {
            profile: profile.clone(),
            added,
            since: self.record.next_generation_number(),
            drained: self.options.drained,
            failure: None,
        };
        self.begin_reboot(Some(trial), done)
    }

    /// With the setting, asks for the reboot that a package has asked for, or makes it.
    pub fn reboot_if_required(
        &mut self,
        profile: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<(), Failure> {
        if !profile.kernel.reboot_when_required || !self.machine.is_live() {
            return Ok(());
        }
        done.files.push(REBOOT_REQUIRED.into());

        let Some(request) = self.reboot_request()? else {
            let has_served = self.record.rebooted_for.take().is_some();
            let must_save = has_served && self.options.mode == Mode::Apply;
            return if must_save { self.save() } else { Ok(()) };
        };
        if self.record.reboot.is_some() || done.failures().next().is_some() {
            return Ok(());
        }

        let comment = if self.record.rebooted_for.as_ref() == Some(&request) {
            format!("{REBOOT_REQUIRED} is back after a reboot for it, so it gets no other")
        } else if self.options.reboot == RebootConsent::None {
            done.wants_reboot = Some(request);
            format!("{REBOOT_REQUIRED} waits for `plimsoll apply --reboot` or a grant")
        } else {
            self.record.rebooted_for = Some(request);
            if let Err(failure) = self.begin_reboot(None, done) {
                done.add_refusals(vec![failure]);
            }
            return Ok(());
        };

        let step = StepReport::new(boot_step(), StepOutcome::NotNeeded, comment);
        done.report.steps.push(step);
        Ok(())
    }

    /// A name that nodes share if the same packages have asked them for a reboot.
    fn reboot_request(&self) -> Result<Option<String>, Failure> {
        if !self.machine.exists(Path::new(REBOOT_REQUIRED))? {
            return Ok(None);
        }
        let packages = self.machine.read(Path::new(REQUIRING_PACKAGES))?;
        let hash = Algorithm::Sha256.hex(&packages.unwrap_or_default());
        Ok(Some(format!("reboot-{}", &hash[..8])))
    }

    fn begin_reboot(
        &mut self,
        trial: Option<TrialBoot>,
        done: &mut ConvergeReport,
    ) -> Result<(), Failure> {
        if self.options.mode == Mode::DryRun {
            let outcome = StepOutcome::Pending(vec![reboot_action()]);
            done.add_reboot(boot_step(), outcome, &format!("would {}", purpose(&trial)));
            return Ok(());
        }

        let boot_id = self.boot_id().ok_or_else(|| {
            let cause = "the machine has no boot ID, by which a pass could tell that it is back";
            Failure::cannot(Reason::RebootFailed, "reboot", "the node", cause)
        })?;
        let before = self.what_works()?;

        self.record.reboot = Some(PendingReboot {
            boot_id,
            asked_at: self.options.now,
            before,
            trial,
        });
        self.arm_and_reboot(done)
    }

    /// It also looks at the Node once more, since someone may have uncordoned it after the grant.
    fn what_works(&mut self) -> Result<WorkedBefore, Failure> {
        let node = NodeConfig::read(self.machine, self.options.versions)?;
        let checker = self.options.health_checker();

        let mut programs = Probes::new();
        for component in Component::ALL {
            let mut probe = probes(&node, &[component]);
            if node.has(component) && checker.check_all_once(self.machine, &probe).is_ok() {
                programs.append(&mut probe);
            }
        }
        let pod = self.pod_that_starts(&node, &[]);
        self.remove_pod().ok();

        let cluster = Cluster::ask(self.machine, &node, self.options.prober);
        let is_cordoned = matches!(&cluster, Cluster::Answers(bound) if bound.is_cordoned);
        if self.options.reboot == RebootConsent::Grant && !is_cordoned {
            let message = "the reboot was granted, but the Node is not seen to be cordoned now";
            return Err(Failure::new(Reason::NeedsReboot, message));
        }

        Ok(WorkedBefore {
            programs,
            pod,
            api_server: matches!(cluster, Cluster::Answers(_)),
        })
    }

    /// For the record's reboot. It can be repeated, and if it fails, the reboot is called off.
    pub fn arm_and_reboot(&mut self, done: &mut ConvergeReport) -> Result<(), Failure> {
        let trial = self.record.reboot.as_ref().and_then(|it| it.trial.clone());

        let begun = self
            .save()
            .and_then(|()| trial.as_ref().map_or(Ok(()), |trial| self.arm(trial)))
            .and_then(|()| self.machine.perform(&reboot_action()));
        if let Err(failure) = begun {
            self.call_off_reboot()?;
            return Err(failure);
        }

        let mut comment = purpose(&trial);
        if trial.is_some() && !self.options.unattended {
            comment += &format!("; {}", self.how_a_trial_is_kept());
        }
        self.await_shutdown(&comment, done);
        Ok(())
    }

    pub fn how_a_trial_is_kept(&self) -> String {
        format!(
            "unless an agent with manage = true runs, run `plimsoll apply` within {} s of the boot, \
             or the machine reboots into its old arguments",
            self.options.timing.boot_seconds()
        )
    }

    fn arm(&mut self, trial: &TrialBoot) -> Result<(), Failure> {
        self.remove_trial()?;

        let loader = self.boot_loader()?;
        let seconds = self.options.timing.boot_seconds();
        let change = loader.trial(self.machine, &trial.added, seconds)?;

        require_success(&self.write_boot_files(change.files)?)?;
        loader.confirm_once_only(self.machine)?;
        self.run_all(change.commands)
    }

    /// The record stays until the next boot is known to be a usual one.
    pub fn call_off_reboot(&mut self) -> Result<(), Failure> {
        self.remove_trial()?;
        self.record.reboot = None;
        self.record.rebooted_for = None;
        self.save()
    }

    /// Takes the trial's entry and timer away. The running kernel keeps its arguments.
    pub fn remove_trial(&mut self) -> Result<(), Failure> {
        let change = boot_loader::end_of_trial(self.machine)?;
        self.run_all(change.commands)?;
        require_success(&self.write_boot_files(change.files)?)
    }

    fn run_all(&mut self, commands: Vec<Command>) -> Result<(), Failure> {
        for command in commands {
            self.machine.perform(&Action::Tool(command))?;
        }
        Ok(())
    }

    /// The agent must not get to report this pass: it is for the next boot's to finish.
    pub fn await_shutdown(&mut self, comment: &str, done: &mut ConvergeReport) {
        done.add_reboot(boot_step(), StepOutcome::Changed, comment);

        if self.options.unattended && !self.is_stopped_within(SHUTDOWN_LIMIT, &boot_step()) {
            done.add_refusals(vec![still_up()]);
        }
    }
}

pub(super) fn boot_step() -> StepLabel {
    label("boot", "node.booted", "kernel")
}

pub(super) fn reboot_action() -> Action {
    Action::Tool(Command::new("systemctl", ["reboot"]))
}

pub(super) fn still_up() -> Failure {
    let minutes = SHUTDOWN_LIMIT.as_secs() / 60;
    let message = format!("the machine was told to reboot, and was still up after {minutes} min");
    Failure::new(Reason::RebootFailed, message)
}

/// The first failure among these steps.
pub(super) fn require_success(steps: &[StepReport]) -> Result<(), Failure> {
    for step in steps {
        if let StepOutcome::Failed(failure) = &step.outcome {
            return Err(failure.clone());
        }
    }
    Ok(())
}

fn needs_reboot(added: &[String]) -> Failure {
    let message = format!(
        "the node must reboot, to run its kernel {}; drain the node, then run `plimsoll apply --reboot`",
        with(added)
    );
    Failure::new(Reason::NeedsReboot, message)
}

fn purpose(trial: &Option<TrialBoot>) -> String {
    match trial {
        Some(trial) => format!("reboot once {}", with(&trial.added)),
        None => format!("reboot for {REBOOT_REQUIRED}"),
    }
}

pub(super) fn with(added: &[String]) -> String {
    match added {
        [] => "without plimsoll's arguments".into(),
        _ => format!("with {}", added.join(" ")),
    }
}
