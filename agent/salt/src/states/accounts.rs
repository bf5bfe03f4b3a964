//! What the `user` and `group` states share. They read `/etc`, and write through the shadow tools.

use plimsoll_core::engine::{PlanContext, ResourcePlan};
use plimsoll_core::machine::{Action, Command};

use super::BuildResult;
use super::plan::{PlanBuilder, deferred};
use super::resource::closure_resource;
use crate::error::{Result, bail};
use crate::functions::accounts::read_database;
use crate::lowstate::StateParams;
use crate::python::string_list;

/// The name, if it can be given to a tool and stored in `/etc/passwd` or `/etc/group`.
pub fn account_name(name: &str) -> Result<String> {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || ":,/".contains(c);
    if name.is_empty() || name.starts_with('-') || name.contains(is_forbidden) {
        bail!("{name:?} cannot name a user or a group");
    }
    Ok(name.to_owned())
}

/// An argument that lists users or groups. `None`, for one not given, differs from an empty list.
pub fn account_names(params: &StateParams, key: &'static str) -> Result<Option<Vec<String>>> {
    let written = params.take(key);
    if written.given().is_none() {
        return Ok(None);
    }

    let names = string_list(&written);
    for name in &names {
        account_name(name)?;
    }
    Ok(Some(names))
}

/// Runs `program OPTIONS... SUBJECT`.
pub fn account_tool(program: &str, mut options: Vec<String>, subject: &str) -> Action {
    options.push(subject.to_owned());
    Action::Tool(Command::new(program, options))
}

/// An offline root's accounts can be read, but not changed.
pub fn defer_if_offline(
    context: &PlanContext<'_>,
    plan: PlanBuilder,
    verb: &str,
    name: &str,
) -> ResourcePlan {
    if context.machine.is_live() || plan.actions.is_empty() {
        plan.into_plan(verb, name)
    } else {
        deferred()
    }
}

/// The state that runs `program` while `/etc/DATABASE` has a row for the name.
pub fn removal(
    name: String,
    database: &'static str,
    program: &'static str,
    options: Vec<String>,
) -> BuildResult {
    closure_resource(move |context| {
        let mut plan = PlanBuilder::default();
        let rows = read_database(context.machine, database)?;
        if rows.iter().any(|row| row[0] == name) {
            let remove = account_tool(program, options.clone(), &name);
            plan.add(&name, "removed", [remove]);
        }
        Ok(defer_if_offline(context, plan, "remove", &name))
    })
}
