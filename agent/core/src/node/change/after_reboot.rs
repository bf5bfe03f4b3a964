//! Judges a reboot that `reboot` began: keeps the kernel's new arguments, or falls back.
//!
//! Unlike a boot that nobody asked for, a trial gets no benefit of the doubt. An argument can cut
//! the node off, so an API server that has fallen silent counts against it too.

use std::time::Duration;

use super::attempt::AttemptOutcome;
use super::options::RebootConsent;
use super::pod::PodResult;
use super::proof::Proof;
use super::reboot::{
    PendingReboot, SHUTDOWN_LIMIT, TrialBoot, WorkedBefore, boot_step, reboot_action,
    require_success, still_up, with,
};
use super::record::{GenerationVerdict, HeldProfile};
use super::report::ConvergeReport;
use super::room::Cluster;
use super::transaction::{Transaction, WAITS_FOR_RETRY, rolled_back};
use crate::engine::{Mode, StepOutcome, StepReport};
use crate::machine::{Action, UnitName, Verb};
use crate::node::Profile;
use crate::node::boot_loader::{RunningKernel, TRIAL_TIMER};
use crate::node::effective::NodeConfig;
use crate::{Failure, Reason};

const RETRY_INTERVAL: Duration = Duration::from_secs(3);

impl Transaction<'_> {
    /// Deals with the record's reboot, if it has one, and says whether that is all for this pass.
    pub fn follow_reboot(
        &mut self,
        declared: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<bool, Failure> {
        let Some(pending) = self.record.reboot.clone() else {
            return Ok(false);
        };
        let Some(boot_id) = self.boot_id() else {
            return Ok(false);
        };
        if self.options.mode == Mode::DryRun {
            if pending.trial.is_some() && RunningKernel::read(self.machine)?.is_on_trial {
                let comment = format!("this boot is a trial; {}", self.how_a_trial_is_kept());
                let outcome = StepOutcome::Pending(Vec::new());
                done.report
                    .steps
                    .push(StepReport::new(boot_step(), outcome, comment));
            }
            return Ok(false);
        }
        if boot_id == pending.boot_id {
            return self.follow_shutdown(&pending, declared, done);
        }
        let Some(trial) = &pending.trial else {
            self.judge_required_reboot(&pending.before, declared, done)?;
            return Ok(false);
        };

        // After a power cut in the midst of keeping them, the usual entry has them already.
        let kernel = RunningKernel::read(self.machine)?;
        let is_tried =
            kernel.added == trial.added && (kernel.is_on_trial || trial.failure.is_none());
        if !is_tried {
            let cause = trial.failure.clone().unwrap_or_else(|| did_not_boot(trial));
            self.note_fall_back(trial, declared, &cause)?;
            return Ok(false);
        }

        let failure = match &trial.failure {
            None => self.judge_trial(trial, &pending.before, done)?,
            known => known.clone(),
        };
        if let Some(cause) = failure {
            self.fall_back(&cause, done)?;
            return Ok(true);
        }
        Ok(self.record.reboot.is_some() || trial.profile == *declared)
    }

    /// The machine has yet to go down, or a crash came before it was told to.
    fn follow_shutdown(
        &mut self,
        pending: &PendingReboot,
        declared: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<bool, Failure> {
        let is_same = pending.trial.iter().all(|it| it.profile == *declared);
        if is_same && self.options.reboot != RebootConsent::None {
            self.arm_and_reboot(done)?;
            return Ok(true);
        }

        let waited = self.options.now.duration_since(pending.asked_at);
        if waited.unsigned_abs() < SHUTDOWN_LIMIT {
            self.await_shutdown("the machine has been told to reboot", done);
            return Ok(true);
        }

        self.call_off_reboot()?;
        if let Some(trial) = &pending.trial {
            self.note_fall_back(trial, declared, &still_up())?;
        }
        Ok(false)
    }

    /// There is nothing to fall back to, so each pass fails until the node works. What no longer
    /// does may have been given up on purpose, so a new profile or `--retry` ends that too.
    fn judge_required_reboot(
        &mut self,
        before: &WorkedBefore,
        declared: &Profile,
        done: &mut ConvergeReport,
    ) -> Result<(), Failure> {
        if self.options.retry || !self.record.worked_last_time(declared) {
            self.record.reboot = None;
            return self.save();
        }

        let result = self.prove_reboot(before)?;
        if let PodResult::Failed(failure) = result {
            done.report
                .steps
                .push(StepReport::failed(boot_step(), failure));
            return Ok(());
        }

        let comment = format!("after the reboot, {}", Proof::from(&result).message);
        let step = StepReport::new(boot_step(), StepOutcome::Unchanged, comment);
        done.report.steps.push(step);
        self.record.reboot = None;
        self.save()
    }

    /// Applies the rest of the profile, and keeps it all. Gives the cause, if the trial has failed.
    fn judge_trial(
        &mut self,
        trial: &TrialBoot,
        before: &WorkedBefore,
        done: &mut ConvergeReport,
    ) -> Result<Option<Failure>, Failure> {
        // The agent that the profile names may have failed its own trial meanwhile.
        let hold = self.record.hold.as_ref();
        if let Some(held) = hold.filter(|held| held.profile == trial.profile) {
            return Ok(Some(held.why.clone()));
        }
        let mut result = self.prove_reboot(before)?;

        let drained = self.options.drained;
        self.options.drained |= trial.drained;
        let outcome = self.attempt(&trial.profile, done);
        self.options.drained = drained;

        if let AttemptOutcome::RolledBack(cause) = outcome? {
            self.reject(&trial.profile, &cause, done);
            return Ok(Some(cause));
        }
        if done.failures().any(|it| it.reason == Reason::Cancelled) {
            return Ok(None);
        }

        // The kubelet may work under this kernel only with the profile's own settings.
        let failure = done.failures().next().cloned();
        if matches!(result, PodResult::Failed(_)) && failure.is_none() && done.report.changed() > 0
        {
            result = self.prove_reboot(before)?;
        }

        match (&result, failure) {
            (PodResult::Failed(cause), _) => Ok(Some(cause.clone())),
            (_, Some(cause)) => Ok(Some(cause)),
            (PodResult::NotTried(why), None) if before.pod.is_some() => {
                let message = format!("a pod started before it, and now none can be tried: {why}");
                Ok(Some(Failure::new(Reason::PodDoesNotStart, message)))
            }
            (_, None) => match self.keep_trial(trial, &result, done) {
                Err(stop) if stop.reason == Reason::Cancelled => Err(stop),
                kept => Ok(kept.err()),
            },
        }
    }

    /// Whether all works that did before. Each part gets the whole timeout, as just after a boot
    /// a program may exit a few times, and the pod network comes up with its plugin's pods.
    fn prove_reboot(&mut self, before: &WorkedBefore) -> Result<PodResult, Failure> {
        let node = NodeConfig::read(self.machine, self.options.versions)?;
        let checker = self.options.health_checker();
        self.machine.step_begins(0, 1, &boot_step());

        if let Err((_, failure)) = checker.wait_out_failures(self.machine, &before.programs) {
            return Ok(PodResult::Failed(failure));
        }

        let (machine, prober) = (&*self.machine, self.options.prober);
        let answers = || !Cluster::ask(machine, &node, prober).is_silent();
        if before.api_server && !checker.poll(machine, Duration::MAX, &answers) {
            let message = "the node no longer reaches its API server";
            return Ok(PodResult::Failed(Failure::new(Reason::Unhealthy, message)));
        }

        let began = self.machine.elapsed();
        loop {
            let result = self.prove(&node, &[], before.pod.as_ref());
            if !matches!(result, PodResult::Failed(_)) || checker.has_timed_out(self.machine, began)
            {
                return Ok(result);
            }
            self.machine.sleep(RETRY_INTERVAL);
        }
    }

    fn keep_trial(
        &mut self,
        trial: &TrialBoot,
        result: &PodResult,
        done: &mut ConvergeReport,
    ) -> Result<(), Failure> {
        let unit = UnitName::known(TRIAL_TIMER);
        if self.machine.unit(&unit)?.active {
            let verb = Verb::Stop;
            self.machine.perform(&Action::Control { verb, unit })?;
        }
        self.remove_trial()?;

        // From this write on there is no falling back, so it comes last.
        let mut steps = self.write_boot_files(self.default_entry_with(&trial.added)?)?;
        require_success(&steps)?;
        done.report.steps.append(&mut steps);

        let comment = format!("boot {} from now on", with(&trial.added));
        let mut step = StepReport::new(boot_step(), StepOutcome::Changed, &comment);
        step.changes
            .insert("new".into(), trial.added.clone().into());
        done.report.steps.push(step);

        self.note_boot(result);
        self.record.note_kept_boot(&trial.profile, comment);
        self.record.reboot = None;
        if self.boot_to_prove().is_some() {
            self.record.unbooted = None;
        }

        // The next pass would only come to the same end.
        self.save().ok();
        Ok(())
    }

    /// The profile's files stay for now. The first pass of the next boot puts them back.
    fn fall_back(&mut self, cause: &Failure, done: &mut ConvergeReport) -> Result<(), Failure> {
        let pending = self.record.reboot.as_mut();
        if let Some(trial) = pending.and_then(|it| it.trial.as_mut()) {
            let message = format!("after a boot {}, {cause}", with(&trial.added));
            let failure = Failure::new(cause.reason.clone(), message);
            trial.failure.get_or_insert(failure);
        }

        // Without it the cause is lost, and the node falls back all the same.
        self.save().ok();
        // A loader that has failed to forget the entry would otherwise boot it for ever.
        self.remove_trial().ok();
        self.machine.perform(&reboot_action())?;

        let failure = rolled_back("the node reboots into its usual entry", cause);
        let step = StepReport::failed(boot_step(), failure);
        done.report.steps.push(step);
        self.await_shutdown("reboot into the usual entry", done);
        Ok(())
    }

    /// Holds the profile back, so that it gets no second reboot.
    fn note_fall_back(
        &mut self,
        trial: &TrialBoot,
        declared: &Profile,
        cause: &Failure,
    ) -> Result<(), Failure> {
        // The loader has forgotten the entry, so one that stays does no harm.
        self.remove_trial().ok();

        self.record.condemn(&trial.profile, trial.since, cause);
        if self.record.next_generation_number() == trial.since {
            let verdict = GenerationVerdict::RolledBack;
            let nothing = ConvergeReport::default();
            self.add_generation(&trial.profile, verdict, Some(cause.clone()), &nothing);
        }

        // Any other trial was that of a rollback, or of a profile that has been replaced.
        self.record.hold = (trial.profile == *declared).then(|| HeldProfile {
            profile: declared.clone(),
            why: rolled_back(WAITS_FOR_RETRY, cause),
            instead: self.record.last_good_profile(),
        });
        self.record.reboot = None;
        self.save()
    }
}

fn did_not_boot(trial: &TrialBoot) -> Failure {
    let message = format!(
        "the machine was reset before any pass had proved its boot {}",
        with(&trial.added)
    );
    Failure::new(Reason::BootFailed, message)
}
