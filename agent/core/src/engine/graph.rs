//! Steps in the order that they run. A step can refer only to earlier ones, so there is never a cycle.

use std::rc::Rc;
use std::time::Duration;

use crate::machine::Command;
use crate::resource::Resource;

/// How Salt names a state; the profile's steps are named the same way.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
        Self {
            module: module.into(),
            function: function.into(),
            id: id.into(),
            name: name.into(),
            sls: sls.into(),
        }
    }

    pub fn key(&self) -> String {
        [&*self.module, &self.id, &self.name, &self.function].join("_|-")
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct StepId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// Runs only if the other did not fail.
    Require,
    /// Runs unless one such other failed and none succeeded.
    RequireAny,
    /// As `Require`, and is notified if the other changed.
    Watch,
    WatchAny,
    /// Runs only if one such other changed, without failing.
    OnChanges,
    OnChangesAny,
    /// Runs only if one such other failed.
    OnFail,
    OnFailAny,
    /// Runs only if every such other failed.
    OnFailAll,
    /// Runs only if one such other, a [`Role::Trial`], would change.
    Prereq,
    /// Calls a [`Role::Listener`] if the other changed.
    Listen,
}

impl Relation {
    pub fn notifies(self) -> bool {
        matches!(self, Self::Watch | Self::WatchAny | Self::Listen)
    }

    pub(super) fn needs_success(self) -> bool {
        matches!(
            self,
            Self::Require | Self::RequireAny | Self::Watch | Self::WatchAny | Self::Prereq
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    /// A dry run of a later step, for the steps that prepare for it. It is not reported.
    Trial,
    AfterTrial(StepId),
    /// Reported only if it is called, and once however often.
    Listener,
}

#[derive(Clone, Default)]
pub struct Rules {
    /// Run after the step; if there are any, they decide whether it succeeded.
    pub checks: Vec<Command>,
    pub retry: Option<Retry>,
    pub halts_on_failure: bool,
    /// It changes on every run, by its own definition.
    pub recurs: bool,
}

#[derive(Clone, Copy)]
pub struct Retry {
    pub attempts: u32,
    pub interval: Duration,
    /// The result that ends the attempts.
    pub until: bool,
}

pub struct Step {
    pub label: Label,
    pub resource: Rc<dyn Resource>,
    pub requisites: Vec<(Relation, StepId)>,
    pub role: Role,
    pub rules: Rules,
}

impl Step {
    pub fn new(label: Label, resource: impl Resource + 'static) -> Self {
        Self {
            label,
            resource: Rc::new(resource),
            requisites: Vec::new(),
            role: Role::Ordinary,
            rules: Rules::default(),
        }
    }

    pub fn after(mut self, relation: Relation, others: impl IntoIterator<Item = StepId>) -> Self {
        self.requisites
            .extend(others.into_iter().map(|other| (relation, other)));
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
