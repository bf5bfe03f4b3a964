//! Steps in the order that they run. A step can refer only to earlier ones, so there is never a cycle.

use crate::resource::Resource;

/// How Salt names a state; the profile's steps are named the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// `file`, of `file.managed`.
    pub module: String,
    pub function: String,
    pub id: String,
    pub name: String,
    pub sls: String,
}

impl Label {
    /// `state` is `module.function`.
    pub fn new(sls: &str, id: &str, state: &str, name: &str) -> Self {
        let (module, function) = state.split_once('.').unwrap_or((state, ""));
        Self { module: module.into(), function: function.into(), id: id.into(), name: name.into(), sls: sls.into() }
    }

    pub fn key(&self) -> String {
        format!("{}_|-{}_|-{}_|-{}", self.module, self.id, self.name, self.function)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// Runs only if the other did not fail.
    Require,
    /// As `Require`, and is notified if the other changed.
    Watch,
    /// As `Require`, and runs only if one such other changed.
    OnChanges,
    /// Runs only if one such other failed.
    OnFail,
}

pub struct Step {
    pub label: Label,
    pub resource: Box<dyn Resource>,
    pub requisites: Vec<(Relation, StepId)>,
}

impl Step {
    pub fn new(label: Label, resource: impl Resource + 'static) -> Self {
        Self { label, resource: Box::new(resource), requisites: Vec::new() }
    }

    pub fn after(mut self, relation: Relation, others: impl IntoIterator<Item = StepId>) -> Self {
        self.requisites.extend(others.into_iter().map(|other| (relation, other)));
        self
    }
}

#[derive(Default)]
pub struct Graph {
    pub(super) steps: Vec<Step>,
}

impl Graph {
    pub fn add(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        StepId(self.steps.len() - 1)
    }

    pub fn resources(&self) -> impl Iterator<Item = &dyn Resource> {
        self.steps.iter().map(|step| step.resource.as_ref())
    }
}
