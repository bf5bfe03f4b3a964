//! What a pass over the profile gives back.

use std::path::PathBuf;

use super::proof::Proof;
use super::settings::changed_settings;
use super::undo::Undone;
use crate::Failure;
use crate::engine::{Graph, GraphReport, StepOutcome, StepReport};
use crate::machine::StepLabel;
use crate::node::Finding;
use crate::node::profile::label;
use crate::systemd::UnitName;

/// The steps that a pass took, and what it manages.
#[derive(Default)]
pub struct ConvergeReport {
    pub report: GraphReport,
    /// What the checks found that did not stop the change.
    pub warnings: Vec<Finding>,
    /// The files to watch for drift.
    pub files: Vec<PathBuf>,
    /// The units to watch for drift.
    pub units: Vec<UnitName>,
    /// The kubelet was left alone, since another program has yet to join it.
    pub awaits_join: bool,
    /// The machine has been told to reboot, and the next boot's first pass goes on from here.
    pub is_rebooting: bool,
    /// The name of a reboot that the system requires, and that nobody has allowed yet.
    pub wants_reboot: Option<String>,
    /// These ran as a graph of their own, and join the report at the end.
    pub(super) package_steps: Vec<StepReport>,
    /// What became of the pod that followed the change.
    pub(super) proof: Option<Proof>,
}

impl ConvergeReport {
    /// Takes the graph's files and units as those to watch.
    pub fn manages(&mut self, graph: &Graph) {
        self.files.clear();
        self.units.clear();

        for resource in graph.resources() {
            if let Some(path) = resource.path() {
                self.files.push(path.to_owned());
            }
            if let Some((unit, _)) = resource.unit() {
                self.units.push(unit.clone());
            }
        }

        self.units.sort();
        self.units.dedup();
    }

    /// Adds a failed step for each reason why nothing was written.
    pub(super) fn add_refusals(&mut self, failures: Vec<Failure>) {
        for (number, failure) in (1..).zip(failures) {
            let name = format!("{}-{number}", failure.reason);
            let step = label("check", "node.checked", &name);
            self.report.steps.push(StepReport::failed(step, failure));
        }
    }

    /// Adds the step of a reboot that has begun, or that a dry run leaves out.
    pub(super) fn add_reboot(&mut self, step: StepLabel, outcome: StepOutcome, comment: &str) {
        self.is_rebooting = outcome == StepOutcome::Changed;

        let mut step = StepReport::new(step, outcome, comment);
        step.changes.insert("reboot".into(), true.into());
        self.report.steps.push(step);
    }

    /// In the order of their steps.
    pub(super) fn failures(&self) -> impl Iterator<Item = &Failure> {
        let steps = self.report.steps.iter();
        steps.filter_map(|step| match &step.outcome {
            StepOutcome::Failed(failure) => Some(failure),
            _ => None,
        })
    }

    /// The comment of each step that changed something.
    pub(super) fn changes(&self) -> Vec<String> {
        let steps = self.report.steps.iter();
        steps
            .filter(|step| step.outcome == StepOutcome::Changed)
            .map(|step| step.comment.clone())
            .collect()
    }

    /// Each key and flag that a step changed.
    pub(super) fn settings(&self) -> Vec<String> {
        let steps = self.report.steps.iter();
        steps
            .filter(|step| step.outcome == StepOutcome::Changed)
            .flat_map(changed_settings)
            .collect()
    }

    /// Adds a step that says what a rollback did, if it did anything.
    pub(super) fn add_undo(&mut self, undone: &Undone) {
        let Some(summary) = undone.summary() else {
            return;
        };
        let name = label("undo", "node.restored", "undo");
        let mut step = StepReport::new(name, StepOutcome::Changed, summary);
        step.changes.insert("undone".into(), true.into());
        self.report.steps.push(step);
    }

    /// For a change that the machine did not take: the files that were put back count as unchanged,
    /// and the first failure says what became of the rest.
    pub(super) fn take_back(&mut self, undone: &Undone, stuck: Option<Failure>) {
        for step in &mut self.report.steps {
            if undone
                .files
                .iter()
                .any(|path| path.as_os_str() == &*step.label.name)
            {
                let comment = format!("undone: {}", step.comment);
                *step = StepReport::new(step.label.clone(), StepOutcome::Unchanged, comment);
            }
        }

        let sequel = match (stuck, undone.summary()) {
            (Some(failure), _) => failure.message,
            (None, Some(summary)) => format!("the change was undone: {summary}"),
            (None, None) => return,
        };
        let Some(cause) = self.failures().next().cloned() else {
            return;
        };
        let told = Failure::new(cause.reason.clone(), format!("{cause}; {sequel}"));
        self.replace_failure(&cause, &told);
    }

    /// Makes every step that failed with `old` report `new`.
    pub(super) fn replace_failure(&mut self, old: &Failure, new: &Failure) {
        for step in &mut self.report.steps {
            if matches!(&step.outcome, StepOutcome::Failed(failure) if failure == old) {
                *step = StepReport::failed(step.label.clone(), new.clone());
            }
        }
    }

    /// This report of a repair, and then the steps of the profile that was refused.
    pub(super) fn followed_by(mut self, mut refused: Self) -> Self {
        self.report.steps.append(&mut refused.report.steps);
        self.package_steps = refused.package_steps;
        self
    }

    /// The report as the caller gets it.
    pub(super) fn finished(mut self) -> Self {
        self.report.steps.append(&mut self.package_steps);
        self
    }
}
