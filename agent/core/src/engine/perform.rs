//! Runs one step: plans it, records the restarts that its change will owe, performs it, and checks
//! it.

use super::{
    GraphStep, Mode, NestedRun, PendingRestarts, PlanContext, PlannedChange, ResourcePlan,
    StepOutcome, StepReport, StepResult, unfinished,
};
use crate::machine::{Action, Machine, StepLabel, UnitName, Verb};
use crate::systemd::is_unit_path;
use crate::{Failure, Reason};

/// Ends a resource that would go on preparing for ever.
const MAX_PREPARATIONS: usize = 4;

/// A unit that watches a step, and what is done to it if that step changes.
pub(super) type Watcher<'a> = (&'a UnitName, Verb);

/// A step that is to run, and what the rest of the graph means for it.
pub(super) struct StepRun<'a> {
    pub step: &'a GraphStep,
    /// Something that it watches has changed.
    pub notified: bool,
    /// It is the step that makes any restart that is pending for its unit.
    pub makes_restart: bool,
    pub watchers: &'a [Watcher<'a>],
}

/// Runs steps on a machine, and keeps its record of pending restarts.
pub(super) struct Performer<'a> {
    pub machine: &'a mut dyn Machine,
    pub mode: Mode,
    pending: PendingRestarts,
    /// A dry run has left a change unmade.
    changes_pending: bool,
}

impl<'a> Performer<'a> {
    pub fn new(machine: &'a mut dyn Machine, mode: Mode) -> Result<Self, Failure> {
        Ok(Self {
            pending: PendingRestarts::load(machine)?,
            machine,
            mode,
            changes_pending: false,
        })
    }

    /// The restart or reload that is owed to the step's unit, if the step could make it.
    pub fn pending_verb(&self, step: &GraphStep) -> Option<Verb> {
        match step.resource.unit() {
            Some((unit, Some(_))) => self.pending.units.get(unit).copied(),
            _ => None,
        }
    }

    /// Runs a step, as often as its `retry` asks.
    pub fn run(&mut self, run: &StepRun<'_>) -> StepReport {
        let began = self.machine.elapsed();
        let options = &run.step.options;

        let mut report = self.attempt_and_check(run);
        if let Some(retry) = options.retry
            && self.mode == Mode::Apply
        {
            for attempt in 2..=retry.attempts {
                if report.result() == Some(retry.until) || report.outcome == StepOutcome::Deferred {
                    break;
                }
                self.machine.sleep(retry.interval);
                report = self.attempt_and_check(run);
                report.comment += &format!(" (attempt {attempt} of {})", retry.attempts);
            }
        }

        report.took = self.machine.elapsed().saturating_sub(began);
        report.recurs = options.recurs;
        report
    }

    /// A dry run of this step alone, which leaves no trace.
    pub fn dry_run(&mut self, step: &GraphStep) -> StepReport {
        let mut scratch = Performer {
            machine: &mut *self.machine,
            mode: Mode::DryRun,
            pending: self.pending.clone(),
            changes_pending: self.changes_pending,
        };

        scratch.attempt_and_check(&StepRun {
            step,
            notified: false,
            makes_restart: false,
            watchers: &[],
        })
    }

    /// For a step whose requisites say that it is not needed: neither, then, is its restart.
    pub fn skip(&mut self, step: &GraphStep, makes_restart: bool, why: &str) -> StepReport {
        if makes_restart && let Err(failure) = self.clear_pending_restart(step) {
            return StepReport::failed(step.label.clone(), failure);
        }
        StepReport::new(step.label.clone(), StepOutcome::NotNeeded, why)
    }

    /// Ends the run. systemd is reloaded now, if no step for a unit has done that.
    pub fn finish(&mut self) -> Result<(), Failure> {
        if self.mode == Mode::Apply {
            self.machine.pass_ends();
        }
        self.reload_systemd_if_pending()
    }

    /// Where a step has checks, they alone decide its result.
    fn attempt_and_check(&mut self, run: &StepRun<'_>) -> StepReport {
        let step = run.step;
        let mut report = match self.attempt(run) {
            Ok(report) => report,
            Err(failure) => StepReport::failed(step.label.clone(), failure),
        };
        if step.options.checks.is_empty() || !self.machine.is_live() {
            return report;
        }

        match (self.check(step), &report.outcome) {
            (Err(failure), _) => {
                report.comment = failure.message.clone();
                report.outcome = StepOutcome::Failed(failure);
            }
            (Ok(()), StepOutcome::Failed(_)) if report.changed() => {
                report.outcome = StepOutcome::Changed
            }
            (Ok(()), StepOutcome::Failed(_)) => report.outcome = StepOutcome::Unchanged,
            (Ok(()), _) => report.counts_as_success = true,
        }
        report
    }

    fn check(&self, step: &GraphStep) -> Result<(), Failure> {
        for command in &step.options.checks {
            let output = self.machine.query(command)?;
            output.or_failure(Reason::CheckFailed, "confirm", &step.label.id)?;
        }
        Ok(())
    }

    /// An `Err` leaves the pending restarts as they are, since a change may have been half made.
    fn attempt(&mut self, run: &StepRun<'_>) -> Result<StepReport, Failure> {
        let step = run.step;
        let label = step.label.clone();
        if step.resource.unit().is_some() {
            self.reload_systemd_if_pending()?;
        }

        let before = self.pending.clone();
        let mut prepared = Vec::new();
        let report = match self.plan(run, &mut prepared)? {
            Ok(ResourcePlan::Change(change)) => self.make_change(run, change, &before)?,
            Ok(ResourcePlan::Nested(converge)) => return self.run_nested(run, converge),
            Ok(ResourcePlan::Holds(comment)) => {
                StepReport::new(label, StepOutcome::Unchanged, comment)
            }
            Ok(ResourcePlan::Deferred(why)) => {
                StepReport::new(label, StepOutcome::Deferred, format!("deferred: {why}"))
            }
            Ok(ResourcePlan::Report(result)) => self.report_of(label, result),
            Ok(ResourcePlan::Prepare(_)) => {
                let cause = "it is never ready";
                return Err(Failure::cannot(Reason::Internal, "plan", &label.id, cause));
            }
            Err(failure) => StepReport::failed(label, failure),
        };

        if report.changed_without_failing() {
            self.add_pending_restarts(&[], run.watchers)?;
        } else if !report.has_failed() || !prepared.is_empty() || report.changed() {
            // Watchers are told only of a change that succeeded.
            self.update_pending(|pending| pending.units = before.units)?;
        }

        if run.makes_restart && !report.has_failed() {
            self.clear_pending_restart(step)?;
        }

        let is_done = matches!(
            report.outcome,
            StepOutcome::Changed | StepOutcome::Unchanged
        );
        if is_done && self.mode == Mode::Apply {
            unfinished::set(self.machine, step, false)?;
        }
        Ok(report)
    }

    /// Asks the resource for its plan, and again after each preparation that it wants.
    /// The inner result is the resource's last answer; the outer fails if a record cannot be read
    /// or saved.
    fn plan(
        &mut self,
        run: &StepRun<'_>,
        prepared: &mut Vec<Result<(), Failure>>,
    ) -> Result<Result<ResourcePlan, Failure>, Failure> {
        let pending_restart = self.pending_verb(run.step).filter(|_| run.makes_restart);
        let is_unfinished = unfinished::includes(self.machine, run.step)?;
        let dry_run = self.mode == Mode::DryRun;

        loop {
            let context = PlanContext {
                machine: self.machine,
                notified: run.notified,
                pending_restart,
                changes_pending: self.changes_pending,
                is_unfinished,
                dry_run,
                prepared,
            };
            let may_prepare = !dry_run && prepared.len() < MAX_PREPARATIONS;
            let actions = match run.step.resource.plan(&context) {
                Ok(ResourcePlan::Prepare(actions)) if may_prepare => actions,
                answer => return Ok(answer),
            };

            self.add_pending_restarts(&actions, run.watchers)?;
            prepared.push(self.perform_all(&actions));
        }
    }

    fn perform_all(&mut self, actions: &[Action]) -> Result<(), Failure> {
        for action in actions {
            self.machine.perform(action)?;
        }
        Ok(())
    }

    /// `before` is what was pending when the step began.
    fn make_change(
        &mut self,
        run: &StepRun<'_>,
        change: PlannedChange,
        before: &PendingRestarts,
    ) -> Result<StepReport, Failure> {
        let PlannedChange {
            summary,
            mut changes,
            actions,
        } = change;
        let label = run.step.label.clone();

        self.add_pending_restarts(&actions, run.watchers)?;
        if self.mode == Mode::DryRun {
            self.changes_pending = true;
            let report = StepReport::new(
                label,
                StepOutcome::Pending(actions),
                format!("would {summary}"),
            );
            return Ok(report.with_changes(changes));
        }

        unfinished::set(self.machine, run.step, true)?;
        for (index, action) in actions.iter().enumerate() {
            // Only a command or a failure leaves anything to judge.
            let Some(ended) = self.machine.perform(action).transpose() else {
                continue;
            };
            if let Some(result) = run.step.resource.conclude(&ended) {
                return Ok(self.report_of(label, result));
            }

            if ended.is_err() && index == 0 {
                // Nothing has changed, so no restart is due. If this cannot be saved, one too many
                // is the safe side.
                let _ = self.update_pending(|pending| *pending = before.clone());
            }

            let output = ended?;
            changes.extend(output.as_changes());
            if let Err(failure) = output.or_failure(Reason::CommandFailed, "run", &label.name) {
                return Ok(StepReport::failed(label, failure).with_changes(changes));
            }
        }

        Ok(StepReport::new(label, StepOutcome::Changed, summary).with_changes(changes))
    }

    fn run_nested(
        &mut self,
        run: &StepRun<'_>,
        converge: NestedRun,
    ) -> Result<StepReport, Failure> {
        let inner = converge(self.machine, self.mode);
        // The inner run keeps the same record.
        if self.mode == Mode::Apply {
            self.pending = PendingRestarts::load(self.machine)?;
        }

        let report = inner?.as_one_step(run.step.label.clone());
        self.changes_pending |= report.is_pending();
        if report.changed_without_failing() {
            self.add_pending_restarts(&[], run.watchers)?;
        }
        Ok(report)
    }

    fn report_of(&self, label: StepLabel, said: StepResult) -> StepReport {
        let StepResult { result, changes } = said;

        let report = match result {
            Err(failure) => StepReport::failed(label, failure),
            Ok(comment) if changes.is_empty() => {
                StepReport::new(label, StepOutcome::Unchanged, comment)
            }
            Ok(comment) if self.mode == Mode::Apply => {
                StepReport::new(label, StepOutcome::Changed, comment)
            }
            Ok(comment) => StepReport {
                counts_as_success: true,
                ..StepReport::new(label, StepOutcome::Pending(Vec::new()), comment)
            },
        };
        report.with_changes(changes)
    }

    /// Records what these actions will owe, before they are performed.
    fn add_pending_restarts(
        &mut self,
        actions: &[Action],
        watchers: &[Watcher<'_>],
    ) -> Result<(), Failure> {
        self.update_pending(|pending| {
            pending.daemon_reload |= actions.iter().filter_map(Action::path).any(is_unit_path);
            for (unit, verb) in watchers {
                pending.add(unit, *verb);
            }
        })
    }

    fn clear_pending_restart(&mut self, step: &GraphStep) -> Result<(), Failure> {
        let unit = step.resource.unit().map(|(unit, _)| unit);
        self.update_pending(|pending| pending.units.retain(|other, _| Some(other) != unit))
    }

    fn reload_systemd_if_pending(&mut self) -> Result<(), Failure> {
        if self.pending.daemon_reload && self.mode == Mode::Apply && self.machine.is_live() {
            self.machine.perform(&Action::ReloadUnits)?;
            self.update_pending(|pending| pending.daemon_reload = false)?;
        }
        Ok(())
    }

    /// The change counts only once it is saved. A dry run keeps it in memory.
    fn update_pending(&mut self, change: impl FnOnce(&mut PendingRestarts)) -> Result<(), Failure> {
        let mut updated = self.pending.clone();
        change(&mut updated);

        // An offline root has nothing running that could be owed anything.
        if updated == self.pending || !self.machine.is_live() {
            return Ok(());
        }

        if self.mode == Mode::Apply {
            updated.save(self.machine)?;
        }
        self.pending = updated;
        Ok(())
    }
}
