//! Takes each step in turn, and decides from its requisites whether it runs.

use super::gate::{Gate, RequisiteReports};
use super::perform::{Performer, StepRun, Watcher};
use super::{
    Graph, GraphReport, GraphStep, Mode, Requisite, StepId, StepOutcome, StepReport, StepRole,
    unfinished,
};
use crate::machine::{Machine, StepLabel, UnitName};
use crate::{Failure, Reason};

/// Fails only if the record of pending restarts cannot be read; a step's failure is in the report.
pub fn converge(
    graph: &Graph,
    machine: &mut dyn Machine,
    mode: Mode,
) -> Result<GraphReport, Failure> {
    let units = graph.resources().filter_map(|resource| resource.unit());
    machine.expect_units(units.map(|(unit, _)| unit.clone()).collect());

    let watchers = watchers_by_step(graph);
    let mut run = GraphRun {
        performer: Performer::new(machine, mode)?,
        watching_units: watchers.iter().flatten().map(|(unit, _)| *unit).collect(),
        report: GraphReport::default(),
        fates: Vec::new(),
        halted: false,
    };

    let total = graph.steps.len();
    for (index, step) in graph.steps.iter().enumerate() {
        if !run.performer.machine.step_begins(index, total, &step.label) {
            run.report.steps.push(cancelled(step));
            break;
        }

        let fate = run.take(step, &watchers[index]);
        run.fates.push(fate);
    }

    if let Err(failure) = run.performer.finish() {
        let label = StepLabel::new("plimsoll", "daemon-reload", "service.reloaded", "systemd");
        run.report.steps.push(StepReport::failed(label, failure));
    }
    Ok(run.report)
}

/// For each step, the units that its change would restart or reload.
fn watchers_by_step(graph: &Graph) -> Vec<Vec<Watcher<'_>>> {
    let mut watchers = vec![Vec::new(); graph.steps.len()];

    for step in &graph.steps {
        if step.role != StepRole::Trial
            && let Some((unit, Some(verb))) = step.resource.unit()
        {
            for StepId(watched) in step.depends_on(Requisite::notifies) {
                watchers[watched].push((unit, verb));
            }
        }
    }
    watchers
}

fn cancelled(step: &GraphStep) -> StepReport {
    let message = "the pass was asked to stop before this state; apply again";
    StepReport::failed(step.label.clone(), Failure::new(Reason::Cancelled, message))
}

/// What one step of the graph came to.
enum StepFate {
    /// Its place in the report.
    Reported(usize),
    /// A trial that ran.
    Tried(Box<StepReport>),
    Skipped,
}

/// A graph, part of the way through.
struct GraphRun<'a> {
    performer: Performer<'a>,
    /// Units whose pending restart is left to a step that watches.
    watching_units: Vec<&'a UnitName>,
    report: GraphReport,
    /// One for each step so far.
    fates: Vec<StepFate>,
    /// A step with `halts_on_failure` has failed. Only listeners still run.
    halted: bool,
}

impl GraphRun<'_> {
    fn take(&mut self, step: &GraphStep, watchers: &[Watcher<'_>]) -> StepFate {
        let requisites = self.requisites_of(step);
        let recurs = requisites.follow_a_recurring_change();

        let gate = match (step.role, self.trial_of(step)) {
            (StepRole::Listener, _) if self.is_called(step, &requisites) => {
                Gate::Open { notified: true }
            }
            (StepRole::Listener, _) => return StepFate::Skipped,
            // It was held back at its trial, and that was reported.
            (_, Some(StepFate::Reported(at))) => return StepFate::Reported(*at),
            _ if self.halted => return StepFate::Skipped,
            _ => self.gate_of(step, &requisites),
        };

        let makes_restart = self.makes_pending_restart(step);
        let mut report = match gate {
            Gate::Open { .. } if step.role == StepRole::Trial => {
                return StepFate::Tried(self.performer.dry_run(step).into());
            }
            Gate::Open { notified } => self.performer.run(&StepRun {
                step,
                notified,
                makes_restart,
                watchers,
            }),
            Gate::NotNeeded(why) => self.performer.skip(step, makes_restart, why),
            Gate::Blocked => match self.trial_of(step) {
                Some(StepFate::Tried(trial)) => blocked_after_trial(step, trial),
                _ => self.blocked(step),
            },
        };
        report.recurs |= recurs;

        if step.options.halts_on_failure
            && report.has_failed()
            && self.performer.mode == Mode::Apply
        {
            self.halted = true;
        }

        self.report.steps.push(report);
        StepFate::Reported(self.report.steps.len() - 1)
    }

    /// What set off an unfinished step will not do so again. If the record cannot be read, running
    /// the step reports that.
    fn gate_of(&self, step: &GraphStep, requisites: &RequisiteReports<'_>) -> Gate {
        match requisites.gate() {
            Gate::NotNeeded(_)
                if unfinished::includes(self.performer.machine, step) != Ok(false) =>
            {
                Gate::Open { notified: false }
            }
            gate => gate,
        }
    }

    fn report_of(&self, id: StepId) -> Option<&StepReport> {
        match &self.fates[id.0] {
            StepFate::Reported(at) => Some(&self.report.steps[*at]),
            StepFate::Tried(trial) => Some(trial),
            StepFate::Skipped => None,
        }
    }

    fn requisites_of(&self, step: &GraphStep) -> RequisiteReports<'_> {
        let mut reports = Vec::new();
        for (requisite, id) in &step.requisites {
            if let Some(report) = self.report_of(*id) {
                reports.push((*requisite, report));
            }
        }
        RequisiteReports(reports)
    }

    fn trial_of(&self, step: &GraphStep) -> Option<&StepFate> {
        match step.role {
            StepRole::AfterTrial(trial) => Some(&self.fates[trial.0]),
            _ => None,
        }
    }

    fn is_called(&self, listener: &GraphStep, requisites: &RequisiteReports<'_>) -> bool {
        // As in Salt, a step that was already held back at its trial does not listen.
        let was_held_back = listener
            .depends_on(|requisite| requisite == Requisite::Prereq)
            .any(|trial| matches!(self.fates[trial.0], StepFate::Reported(_)));
        if was_held_back {
            return false;
        }

        let is_due = requisites.any(&[Requisite::Listen], StepReport::changed)
            || self.performer.pending_verb(listener).is_some();
        let mut reported = self.report.steps.iter();
        is_due && !reported.any(|report| report.label == listener.label)
    }

    /// Whether this is a step that makes the restart owed to its unit.
    fn makes_pending_restart(&self, step: &GraphStep) -> bool {
        let Some((unit, Some(_))) = step.resource.unit() else {
            return false;
        };

        let watches = step.depends_on(Requisite::notifies).next().is_some();
        watches || !self.watching_units.contains(&unit)
    }

    /// Names the steps that failed in the first place, not those that they blocked on the way here.
    fn blocked(&self, step: &GraphStep) -> StepReport {
        let mut causes = Vec::new();
        let mut names = Vec::new();
        for id in step.depends_on(Requisite::needs_success) {
            let Some(failed) = self.report_of(id).filter(|report| report.has_failed()) else {
                continue;
            };
            match (&failed.outcome, &self.fates[id.0]) {
                (StepOutcome::Blocked(roots), _) => causes.extend(roots),
                (_, StepFate::Reported(at)) => causes.push(StepId(*at)),
                // A trial has no place in the report.
                _ => names.push(failed.label.id.as_str()),
            }
        }

        causes.sort();
        causes.dedup();
        for cause in &causes {
            names.push(&self.report.steps[cause.0].label.id);
        }
        if names.is_empty() {
            names.push("a requisite");
        }

        let comment = format!("not run, because {} failed", names.join(", "));
        StepReport::new(step.label.clone(), StepOutcome::Blocked(causes), comment)
    }
}

/// Salt repeats what the trial said, less the changes.
fn blocked_after_trial(step: &GraphStep, trial: &StepReport) -> StepReport {
    let outcome = match trial.result() {
        Some(true) => StepOutcome::Unchanged,
        None => StepOutcome::Pending(Vec::new()),
        Some(false) => {
            let mut repeated = trial.clone();
            repeated.changes.clear();
            return repeated;
        }
    };

    StepReport::new(step.label.clone(), outcome, "not run: a requisite failed")
}
