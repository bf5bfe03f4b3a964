//! Takes each step in turn, and decides from its requisites whether it runs.

use super::gate::{Gate, gate};
use super::perform::{Performer, Watchers};
use super::{Graph, Label, Outcome, Relation, Report, Role, Step, StepId, StepReport};
use crate::machine::Machine;
use crate::systemd::UnitName;
use crate::{Failure, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
}

/// Fails only if the record of what is owed cannot be read; a step's failure is in the report.
pub fn converge(graph: &Graph, machine: &mut dyn Machine, mode: Mode) -> Result<Report, Failure> {
    machine.expect_units(
        graph
            .resources()
            .filter_map(|resource| Some(resource.unit()?.0.clone()))
            .collect(),
    );
    let watchers = watching_units(graph);
    let watching = watchers.iter().flatten().map(|(unit, _)| *unit).collect();
    let performer = Performer::new(machine, mode)?;
    let mut pass = Pass {
        performer,
        watching,
        report: Report::default(),
        turns: Vec::new(),
        halted: false,
    };
    for (step, watchers) in graph.steps.iter().zip(&watchers) {
        if !pass
            .performer
            .machine
            .step_begins(pass.turns.len(), graph.steps.len(), &step.label)
        {
            let failure = Failure::new(
                Reason::Cancelled,
                "the pass was asked to stop before this state; apply again",
            );
            pass.report
                .steps
                .push(StepReport::failed(step.label.clone(), failure));
            break;
        }
        let turn = pass.take(step, watchers);
        pass.turns.push(turn);
    }
    if let Err(failure) = pass.performer.finish() {
        let label = Label::new("plimsoll", "daemon-reload", "service.reloaded", "systemd");
        pass.report.steps.push(StepReport::failed(label, failure));
    }
    Ok(pass.report)
}

/// For each step, the units that its change would restart or reload.
fn watching_units(graph: &Graph) -> Vec<Watchers<'_>> {
    let mut watchers = vec![Vec::new(); graph.steps.len()];
    for step in graph.steps.iter().filter(|step| step.role != Role::Trial) {
        let Some((unit, Some(verb))) = step.resource.unit() else {
            continue;
        };
        for (_, watched) in step
            .requisites
            .iter()
            .filter(|(relation, _)| relation.notifies())
        {
            watchers[watched.0].push((unit, verb));
        }
    }
    watchers
}

/// What one step of the graph came to.
enum Turn {
    /// Its place in the report.
    Reported(usize),
    Tried(Box<StepReport>),
    Skipped,
}

struct Pass<'a> {
    performer: Performer<'a>,
    /// Units whose owed restart is left to a step that watches.
    watching: Vec<&'a UnitName>,
    report: Report,
    turns: Vec<Turn>,
    /// A step with `halts_on_failure` has failed. Only listeners still run.
    halted: bool,
}

impl Pass<'_> {
    fn outcome_of(&self, id: StepId) -> Option<&StepReport> {
        match &self.turns[id.0] {
            Turn::Reported(at) => Some(&self.report.steps[*at]),
            Turn::Tried(trial) => Some(trial),
            Turn::Skipped => None,
        }
    }

    fn take(&mut self, step: &Step, watchers: &Watchers<'_>) -> Turn {
        let earlier = step
            .requisites
            .iter()
            .filter_map(|(relation, id)| Some((*relation, self.outcome_of(*id)?)));
        let earlier: Vec<(Relation, &StepReport)> = earlier.collect();
        let trial = if let Role::AfterTrial(trial) = step.role {
            Some(&self.turns[trial.0])
        } else {
            None
        };
        let gate = match (step.role, trial) {
            (Role::Listener, _) if self.is_called(step, &earlier) => Gate::Open { notified: true },
            (Role::Listener, _) => return Turn::Skipped,
            (_, Some(Turn::Reported(at))) => return Turn::Reported(*at),
            _ if self.halted => return Turn::Skipped,
            _ => gate(&earlier),
        };
        let set_off = |relation: &Relation| {
            relation.notifies() || matches!(relation, Relation::OnChanges | Relation::OnChangesAny)
        };
        let echoes = earlier
            .iter()
            .any(|(relation, other)| set_off(relation) && other.recurs && other.changed());
        let mut done = match (gate, trial) {
            (Gate::Open { .. }, _) if step.role == Role::Trial => {
                return Turn::Tried(self.performer.rehearse(step).into());
            }
            (Gate::Open { notified }, _) => {
                self.performer
                    .run(step, notified, self.settles(step), watchers)
            }
            (Gate::NotNeeded(why), _) => self.performer.waive(step, self.settles(step), why),
            // Salt repeats what the trial said, less the changes.
            (Gate::Blocked, Some(Turn::Tried(trial))) => match trial.result() {
                Some(false) => StepReport {
                    changes: Default::default(),
                    ..(**trial).clone()
                },
                Some(true) => StepReport::new(
                    step.label.clone(),
                    Outcome::Unchanged,
                    "not run: a requisite failed",
                ),
                None => StepReport::new(
                    step.label.clone(),
                    Outcome::Pending(Vec::new()),
                    "not run: a requisite failed",
                ),
            },
            (Gate::Blocked, _) => self.blocked(step),
        };
        self.halted |= step.rules.halts_on_failure
            && done.result() == Some(false)
            && self.performer.mode == Mode::Apply;
        done.recurs |= echoes;
        self.report.steps.push(done);
        Turn::Reported(self.report.steps.len() - 1)
    }

    fn is_called(&self, listener: &Step, heard: &[(Relation, &StepReport)]) -> bool {
        let was_heard = heard
            .iter()
            .any(|(relation, other)| *relation == Relation::Listen && other.changed());
        // As in Salt, a step that was already held back at its trial does not listen.
        let is_deaf = listener.requisites.iter().any(|(relation, id)| {
            *relation == Relation::Prereq && matches!(self.turns[id.0], Turn::Reported(_))
        });
        let due = !is_deaf && (was_heard || self.performer.owed_to(listener).is_some());
        due && !self
            .report
            .steps
            .iter()
            .any(|done| done.label == listener.label)
    }

    /// Whether this is a step that makes the restart owed to its unit.
    fn settles(&self, step: &Step) -> bool {
        let Some((unit, Some(_))) = step.resource.unit() else {
            return false;
        };
        let watches = step
            .requisites
            .iter()
            .any(|(relation, _)| relation.notifies());
        watches || !self.watching.contains(&unit)
    }

    fn blocked(&self, step: &Step) -> StepReport {
        let (mut causes, mut names) = (Vec::new(), Vec::new());
        for (_, id) in step
            .requisites
            .iter()
            .filter(|(relation, _)| relation.needs_success())
        {
            match (&self.turns[id.0], self.outcome_of(*id)) {
                (
                    _,
                    Some(StepReport {
                        outcome: Outcome::Blocked(roots),
                        ..
                    }),
                ) => causes.extend(roots),
                (Turn::Reported(at), Some(other)) if other.result() == Some(false) => {
                    causes.push(StepId(*at))
                }
                (_, Some(trial)) if trial.result() == Some(false) => {
                    names.push(trial.label.id.as_str())
                }
                _ => {}
            }
        }
        causes.sort();
        causes.dedup();
        names.extend(
            causes
                .iter()
                .map(|id| self.report.steps[id.0].label.id.as_str()),
        );
        let cause = if names.is_empty() {
            "a requisite".to_owned()
        } else {
            names.join(", ")
        };
        StepReport::new(
            step.label.clone(),
            Outcome::Blocked(causes),
            format!("not run, because {cause} failed"),
        )
    }
}
