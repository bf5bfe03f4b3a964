//! Runs one step: plans it, records what its change will owe, performs it, and checks it.

use super::{Label, Mode, Outcome, Owed, Step, StepReport};
use crate::machine::{Action, Machine, Verb};
use crate::resource::{Change, Context, Nested, Plan, Verdict};
use crate::systemd::{UnitName, is_unit_path};
use crate::{Failure, Reason};

const MAX_PREPARATIONS: usize = 4;

pub(super) type Watchers<'a> = Vec<(&'a UnitName, Verb)>;

pub(super) struct Performer<'a> {
    pub machine: &'a mut dyn Machine,
    pub mode: Mode,
    owed: Owed,
    changes_pending: bool,
}

impl<'a> Performer<'a> {
    pub fn new(machine: &'a mut dyn Machine, mode: Mode) -> Result<Self, Failure> {
        Ok(Self {
            owed: Owed::load(machine)?,
            machine,
            mode,
            changes_pending: false,
        })
    }

    pub fn owed_to(&self, step: &Step) -> Option<Verb> {
        let (unit, _) = step.resource.unit().filter(|(_, verb)| verb.is_some())?;
        self.owed.units.get(unit).copied()
    }

    pub fn run(
        &mut self,
        step: &Step,
        notified: bool,
        settles: bool,
        watchers: &Watchers<'_>,
    ) -> StepReport {
        let began = self.machine.elapsed();
        let mut done = self.checked_attempt(step, notified, settles, watchers);
        if let Some(retry) = step.rules.retry.filter(|_| self.mode == Mode::Apply) {
            for attempt in 2..=retry.attempts {
                if done.result() == Some(retry.until) || done.outcome == Outcome::Deferred {
                    break;
                }
                self.machine.sleep(retry.interval);
                done = self.checked_attempt(step, notified, settles, watchers);
                done.comment += &format!(" (attempt {attempt} of {})", retry.attempts);
            }
        }
        StepReport {
            took: self.machine.elapsed().saturating_sub(began),
            recurs: step.rules.recurs,
            ..done
        }
    }

    /// A dry run of this step alone, which leaves no trace.
    pub fn rehearse(&mut self, step: &Step) -> StepReport {
        let before = (
            std::mem::replace(&mut self.mode, Mode::DryRun),
            self.owed.clone(),
            self.changes_pending,
        );
        let done = self.checked_attempt(step, false, false, &Vec::new());
        (self.mode, self.owed, self.changes_pending) = before;
        done
    }

    /// For a step whose requisites say that it is not needed: neither, then, is its restart.
    pub fn waive(&mut self, step: &Step, settles: bool, why: &str) -> StepReport {
        match if settles { self.settle(step) } else { Ok(()) } {
            Ok(()) => StepReport::new(step.label.clone(), Outcome::NotNeeded, why),
            Err(failure) => StepReport::failed(step.label.clone(), failure),
        }
    }

    pub fn finish(&mut self) -> Result<(), Failure> {
        if self.mode == Mode::Apply {
            self.machine.pass_ends();
        }
        self.reload_if_owed()
    }

    /// Where a step has checks, they alone decide its result.
    fn checked_attempt(
        &mut self,
        step: &Step,
        notified: bool,
        settles: bool,
        watchers: &Watchers<'_>,
    ) -> StepReport {
        let attempt = self.attempt(step, notified, settles, watchers);
        let mut done =
            attempt.unwrap_or_else(|failure| StepReport::failed(step.label.clone(), failure));
        if step.rules.checks.is_empty() || !self.machine.is_live() {
            return done;
        }
        let check = |command| {
            self.machine
                .query(command)?
                .or_failure(Reason::CheckFailed, "confirm", &step.label.id)
                .map(drop)
        };
        match (step.rules.checks.iter().try_for_each(check), &done.outcome) {
            (Err(failure), _) => {
                (done.comment, done.outcome) = (failure.message.clone(), Outcome::Failed(failure))
            }
            (Ok(()), Outcome::Failed(_)) => {
                done.outcome = if done.changed() {
                    Outcome::Changed
                } else {
                    Outcome::Unchanged
                }
            }
            (Ok(()), _) => done.assured = true,
        }
        done
    }

    fn attempt(
        &mut self,
        step: &Step,
        notified: bool,
        settles: bool,
        watchers: &Watchers<'_>,
    ) -> Result<StepReport, Failure> {
        if step.resource.unit().is_some() {
            self.reload_if_owed()?;
        }
        let (label, before) = (step.label.clone(), self.owed.clone());
        let (owed, dry_run) = (
            self.owed_to(step).filter(|_| settles),
            self.mode == Mode::DryRun,
        );
        let mut prepared = Vec::new();
        let done = loop {
            let changes_pending = self.changes_pending;
            let context = Context {
                machine: self.machine,
                notified,
                owed,
                changes_pending,
                dry_run,
                prepared: &prepared,
            };
            match step.resource.plan(&context) {
                Ok(Plan::Prepare(actions)) if !dry_run && prepared.len() < MAX_PREPARATIONS => {
                    self.owe(&actions, watchers)?;
                    prepared.push(
                        actions
                            .iter()
                            .try_for_each(|action| self.machine.perform(action).map(drop)),
                    );
                }
                Ok(Plan::Prepare(_)) => {
                    return Err(Failure::cannot(
                        Reason::Internal,
                        "plan",
                        &label.id,
                        "it is never ready",
                    ));
                }
                Ok(Plan::Change(change)) => break self.make(step, change, watchers, &before)?,
                Ok(Plan::Nested(converge)) => return self.nest(label, converge, watchers),
                Ok(Plan::Holds(comment)) => {
                    break StepReport::new(label, Outcome::Unchanged, comment);
                }
                Ok(Plan::Deferred(why)) => {
                    break StepReport::new(label, Outcome::Deferred, format!("deferred: {why}"));
                }
                Ok(Plan::Says(verdict)) => break self.report(label, verdict),
                Err(failure) => break StepReport::failed(label, failure),
            }
        };
        let failed = done.result() == Some(false);
        if done.changed() && !failed {
            self.owe(&[], watchers)?;
        } else if !failed || !prepared.is_empty() || done.changed() {
            // Watchers are told only of a change that succeeded.
            self.update_owed(|owed| owed.units = before.units)?;
        }
        if settles && !failed {
            self.settle(step)?;
        }
        Ok(done)
    }

    fn make(
        &mut self,
        step: &Step,
        change: Change,
        watchers: &Watchers<'_>,
        before: &Owed,
    ) -> Result<StepReport, Failure> {
        let (
            label,
            Change {
                summary,
                mut changes,
                actions,
            },
        ) = (step.label.clone(), change);
        self.owe(&actions, watchers)?;
        if self.mode == Mode::DryRun {
            self.changes_pending = true;
            let pending =
                StepReport::new(label, Outcome::Pending(actions), format!("would {summary}"));
            return Ok(StepReport { changes, ..pending });
        }
        for (index, action) in actions.iter().enumerate() {
            let Some(ended) = self.machine.perform(action).transpose() else {
                continue;
            };
            if let Some(verdict) = step.resource.conclude(&ended) {
                return Ok(self.report(label, verdict));
            }
            let finished = ended.inspect_err(|_| {
                // Nothing has changed, so no restart is due. If this cannot be saved, one too many is the safe side.
                if index == 0 {
                    let _ = self.update_owed(|owed| *owed = before.clone());
                }
            })?;
            changes.extend(finished.as_changes());
            if let Err(failure) = finished.or_failure(Reason::CommandFailed, "run", &label.name) {
                return Ok(StepReport {
                    changes,
                    ..StepReport::failed(label, failure)
                });
            }
        }
        Ok(StepReport {
            changes,
            ..StepReport::new(label, Outcome::Changed, summary)
        })
    }

    fn nest(
        &mut self,
        label: Label,
        converge: Nested,
        watchers: &Watchers<'_>,
    ) -> Result<StepReport, Failure> {
        let inner = converge(self.machine, self.mode);
        if self.mode == Mode::Apply {
            self.owed = Owed::load(self.machine)?;
        }
        let done = inner?.as_one(label);
        self.changes_pending |= done.result().is_none();
        if done.changed() && done.result() != Some(false) {
            self.owe(&[], watchers)?;
        }
        Ok(done)
    }

    fn report(&self, label: Label, Verdict { result, changes }: Verdict) -> StepReport {
        let done = match result {
            Err(failure) => StepReport::failed(label, failure),
            Ok(comment) if changes.is_empty() => {
                StepReport::new(label, Outcome::Unchanged, comment)
            }
            Ok(comment) if self.mode == Mode::Apply => {
                StepReport::new(label, Outcome::Changed, comment)
            }
            Ok(comment) => StepReport {
                assured: true,
                ..StepReport::new(label, Outcome::Pending(Vec::new()), comment)
            },
        };
        StepReport { changes, ..done }
    }

    fn owe(&mut self, actions: &[Action], watchers: &Watchers<'_>) -> Result<(), Failure> {
        self.update_owed(|owed| {
            owed.daemon_reload |= actions.iter().filter_map(Action::path).any(is_unit_path);
            watchers
                .iter()
                .for_each(|(unit, verb)| owed.add(unit, *verb));
        })
    }

    fn settle(&mut self, step: &Step) -> Result<(), Failure> {
        let unit = step.resource.unit().map(|(unit, _)| unit);
        self.update_owed(|owed| owed.units.retain(|other, _| Some(other) != unit))
    }

    fn reload_if_owed(&mut self) -> Result<(), Failure> {
        if self.owed.daemon_reload && self.mode == Mode::Apply && self.machine.is_live() {
            self.machine.perform(&Action::ReloadUnits)?;
            self.update_owed(|owed| owed.daemon_reload = false)?;
        }
        Ok(())
    }

    /// An offline root has nothing running that could be owed anything.
    fn update_owed(&mut self, change: impl FnOnce(&mut Owed)) -> Result<(), Failure> {
        let mut owed = self.owed.clone();
        change(&mut owed);
        if owed != self.owed && self.machine.is_live() {
            if self.mode == Mode::Apply {
                owed.save(self.machine)?;
            }
            self.owed = owed;
        }
        Ok(())
    }
}
