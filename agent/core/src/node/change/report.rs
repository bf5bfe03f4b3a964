//! What a pass over the profile gives back.

use std::path::PathBuf;

use crate::Failure;
use crate::engine::{Graph, GraphReport, StepOutcome, StepReport};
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
    /// These ran as a graph of their own, and join the report at the end.
    pub(super) package_steps: Vec<StepReport>,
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
