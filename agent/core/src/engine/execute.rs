//! Takes each step in turn: consults its requisites, plans it, and performs the plan.

use super::{Graph, Label, Outcome, Owed, Relation, Report, Step, StepId, StepReport};
use crate::Failure;
use crate::machine::{Action, Machine, Verb};
use crate::resource::{Change, Context, Plan};
use crate::systemd::{UnitName, is_unit_path};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
}

/// Fails only if the record of what is owed cannot be read; a step's failure is in the report.
pub fn converge(graph: &Graph, machine: &mut dyn Machine, mode: Mode) -> Result<Report, Failure> {
    let owed = Owed::load(machine)?;
    let mut pass = Pass { machine, mode, owed, report: Report::default(), changes_pending: false };
    for (step, watchers) in graph.steps.iter().zip(watching_units(graph)) {
        let began = pass.machine.elapsed();
        let mut done = pass.take(step, &watchers);
        done.took = pass.machine.elapsed().saturating_sub(began);
        pass.report.steps.push(done);
    }
    if let Err(failure) = pass.reload_if_owed() {
        let label = Label::new("plimsoll", "daemon-reload", "service.reloaded", "systemd");
        pass.report.steps.push(StepReport::failed(label, failure));
    }
    Ok(pass.report)
}

/// For each step, the units that its change would restart or reload.
fn watching_units(graph: &Graph) -> Vec<Vec<(&UnitName, Verb)>> {
    let mut watchers = vec![Vec::new(); graph.steps.len()];
    for step in &graph.steps {
        let Some((unit, Some(verb))) = step.resource.unit() else { continue };
        for (_, watched) in step.requisites.iter().filter(|(relation, _)| *relation == Relation::Watch) {
            watchers[watched.0].push((unit, verb));
        }
    }
    watchers
}

enum Gate {
    Open {
        notified: bool,
    },
    NotNeeded(&'static str),
    /// Holds the failures at the root of the chain.
    Blocked(Vec<StepId>),
}

fn gate(step: &Step, earlier: &[StepReport]) -> Gate {
    let related =
        |wanted| step.requisites.iter().filter(move |(relation, _)| *relation == wanted).map(|(_, id)| &earlier[id.0]);
    let mut causes = Vec::new();
    for (_, id) in step.requisites.iter().filter(|(relation, _)| *relation != Relation::OnFail) {
        match &earlier[id.0].outcome {
            Outcome::Failed(_) => causes.push(*id),
            Outcome::Blocked(roots) => causes.extend(roots),
            _ => {}
        }
    }
    causes.sort();
    causes.dedup();
    let unmet =
        |relation, met: fn(&StepReport) -> bool| related(relation).next().is_some() && !related(relation).any(met);
    if !causes.is_empty() {
        Gate::Blocked(causes)
    } else if unmet(Relation::OnFail, |other| other.result() != Some(true)) {
        Gate::NotNeeded("nothing that it handles has failed")
    } else if unmet(Relation::OnChanges, StepReport::changed) {
        Gate::NotNeeded("nothing that it follows has changed")
    } else {
        Gate::Open { notified: related(Relation::Watch).any(StepReport::changed) }
    }
}

struct Pass<'a> {
    machine: &'a mut dyn Machine,
    mode: Mode,
    owed: Owed,
    report: Report,
    changes_pending: bool,
}

impl Pass<'_> {
    fn take(&mut self, step: &Step, watchers: &[(&UnitName, Verb)]) -> StepReport {
        let label = step.label.clone();
        match gate(step, &self.report.steps) {
            Gate::NotNeeded(why) => StepReport::new(label, Outcome::Unchanged, why),
            Gate::Blocked(causes) => {
                let names: Vec<&str> = causes.iter().map(|id| self.report.steps[id.0].label.id.as_str()).collect();
                StepReport::new(
                    label,
                    Outcome::Blocked(causes),
                    format!("not run, because {} failed", names.join(", ")),
                )
            }
            Gate::Open { notified } => {
                self.attempt(step, notified, watchers).unwrap_or_else(|failure| StepReport::failed(label, failure))
            }
        }
    }

    fn attempt(&mut self, step: &Step, notified: bool, watchers: &[(&UnitName, Verb)]) -> Result<StepReport, Failure> {
        let unit = step.resource.unit().filter(|(_, verb)| verb.is_some()).map(|(unit, _)| unit);
        if step.resource.unit().is_some() {
            self.reload_if_owed()?;
        }
        let owed = unit.and_then(|unit| self.owed.units.get(unit)).copied();
        let context = Context { machine: self.machine, notified, owed, changes_pending: self.changes_pending };
        let label = step.label.clone();
        let done = match step.resource.plan(&context)? {
            Plan::Holds(comment) => StepReport::new(label, Outcome::Unchanged, comment),
            Plan::Deferred(why) => StepReport::new(label, Outcome::Deferred, format!("deferred: {why}")),
            Plan::Change(change) => self.make(label, change, watchers)?,
        };
        if let Some(unit) = unit.filter(|_| done.result() != Some(false)) {
            self.update_owed(|owed| owed.units.retain(|other, _| other != unit))?;
        }
        Ok(done)
    }

    fn make(&mut self, label: Label, change: Change, watchers: &[(&UnitName, Verb)]) -> Result<StepReport, Failure> {
        let Change { summary, mut changes, actions } = change;
        let before = self.owed.clone();
        self.update_owed(|owed| {
            owed.daemon_reload |= actions.iter().filter_map(Action::path).any(is_unit_path);
            watchers.iter().for_each(|(unit, verb)| owed.add(unit, *verb));
        })?;
        if self.mode == Mode::DryRun {
            self.changes_pending = true;
            return Ok(StepReport {
                changes,
                ..StepReport::new(label, Outcome::Pending(actions), format!("would {summary}"))
            });
        }
        for (index, action) in actions.iter().enumerate() {
            let finished = self.machine.perform(action).inspect_err(|_| {
                // Nothing has changed, so no restart is due. If this cannot be saved, one too many is the safe side.
                if index == 0 {
                    let _ = self.update_owed(|owed| *owed = before.clone());
                }
            })?;
            let Some(finished) = finished else { continue };
            changes.insert("retcode".into(), finished.code.into());
            changes.insert("stdout".into(), finished.stdout.trim_end().into());
            changes.insert("stderr".into(), finished.stderr.trim_end().into());
            if let Err(failure) = finished.or_failure("CommandFailed", "run", &label.name) {
                return Ok(StepReport { changes, ..StepReport::failed(label, failure) });
            }
        }
        Ok(StepReport { changes, ..StepReport::new(label, Outcome::Changed, summary) })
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
