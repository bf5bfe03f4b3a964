//! A command. It cannot be observed, so it counts as a change whenever it runs.

use super::{Context, Plan, Resource};
use crate::Failure;
use crate::machine::{Action, Command};

pub struct Run {
    /// What reports call it.
    pub name: String,
    pub command: Command,
    /// Runs only when something that it watches has changed.
    pub waits: bool,
}

impl Resource for Run {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Failure> {
        if self.waits && !context.notified {
            return Ok(Plan::Holds("nothing that it watches has changed".into()));
        }
        if !context.machine.is_live() {
            return Ok(Plan::Deferred("commands need the running machine".into()));
        }
        let actions = vec![Action::Run(self.command.clone())];
        Ok(Plan::change(format!("run `{}`", self.name), [("cmd", self.name.as_str().into())], actions))
    }
}
