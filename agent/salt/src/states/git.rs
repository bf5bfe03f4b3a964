//! `git.config_set` and `git.config_unset`, through `git config`. A value may be a token, so no
//! report shows one.
//!
//! Copies <https://github.com/saltstack/salt/blob/v3008.4/salt/states/git.py>

use std::rc::Rc;

use plimsoll_core::machine::{Action, Command, Machine};
use plimsoll_core::{Failure, Reason};

use super::plan::PlanBuilder;
use super::tool::{tool_resource, whole};
use super::{BuildResult, DeclaredState, RunResult};
use crate::error::{Result, bail};
use crate::functions::CommandOptions;
use crate::lowstate::StateParams;
use crate::python::{Dict, Value};
use crate::tree::Tree;

/// How `git config` exits if no key matches.
const NO_SUCH_KEY: i32 = 1;

/// A user's configuration, or a repository's.
struct GitConfig {
    tree: Rc<Tree>,
    options: CommandOptions,
    scope: &'static str,
}

/// Builds `git.config_set`.
pub fn config_set(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let config = GitConfig::read(state)?;
    let key = state.name.clone();
    let values = wanted_values(state.params)?;

    tool_resource(move |context| {
        let machine = context.machine;
        let mut plan = PlanBuilder::default();

        if config.look_up(machine, "--get-all", &key, None)? != values {
            let mut verb = "--replace-all";
            for value in &values {
                let command = config.command(machine, verb, &key, Some(value))?;
                plan.add(&key, "set", [Action::Tool(command)]);
                verb = "--add";
            }
        }
        Ok(plan.into_plan("set", &key))
    })
}

fn wanted_values(params: &StateParams) -> Result<Vec<String>> {
    let many = params.take("multivar");
    let values = match (params.text("value"), many.given(), many.as_sequence()) {
        (Some(value), None, _) => vec![value],
        (None, _, Some(items)) => items.iter().map(Value::to_string).collect(),
        (None, Some(text), _) => text.to_string().split(',').map(str::to_owned).collect(),
        _ => Vec::new(),
    };

    if values.is_empty() {
        bail!("give either `value` or `multivar`");
    }
    Ok(values)
}

/// Builds `git.config_unset`, whose name is a regular expression for whole keys.
pub fn config_unset(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let config = GitConfig::read(state)?;
    let name = state.name.clone();
    let keys = format!("^{}$", name.trim_start_matches('^').trim_end_matches('$'));
    let values = state.params.text("value_regex");
    let takes_all = state.params.flag("all", false);

    tool_resource(move |context| {
        let machine = context.machine;
        let mut plan = PlanBuilder::default();

        for entry in config.look_up(machine, "--get-regexp", &keys, values.as_deref())? {
            let key = entry.lines().next().unwrap_or_default();
            if !plan.changes.contains_key(key) {
                let command = config.command(machine, "--unset-all", key, values.as_deref())?;
                plan.add(key, "unset", [Action::Tool(command)]);
            } else if !takes_all {
                let cause = "it has several values; give `all: True` or a narrower `value_regex`";
                return Err(Failure::cannot(Reason::InvalidState, "unset", key, cause));
            }
        }
        Ok(plan.into_plan("unset", &name))
    })
}

impl GitConfig {
    fn read(state: &DeclaredState<'_, '_>) -> Result<Self> {
        let params = state.params;
        params.accept("password output_encoding");
        let repository = params.take("repo");
        let scope = match params.flag("global", false) {
            true => "--global",
            false if repository.is_true() => "--local",
            false => bail!("give `repo` or `global: True`"),
        };

        let place = Dict::from_iter([("cwd", repository), ("runas", params.take("user"))]);
        Ok(Self {
            tree: state.tree.clone(),
            options: CommandOptions::read(&StateParams::from_dict(&place))?,
            scope,
        })
    }

    fn command(
        &self,
        machine: &dyn Machine,
        verb: &str,
        key: &str,
        value: Option<&str>,
    ) -> RunResult<Command> {
        let mut words = vec!["git", "config", self.scope, "--null", verb, "--", key];
        words.extend(value);

        let words = words.into_iter().map(str::to_owned).collect();
        self.options.command(machine, &self.tree, words)
    }

    /// Each entry is a value, or for `--get-regexp` a key, a line break and a value.
    fn look_up(
        &self,
        machine: &dyn Machine,
        verb: &str,
        key: &str,
        value: Option<&str>,
    ) -> RunResult<Vec<String>> {
        let output = machine.query(&self.command(machine, verb, key, value)?)?;
        if output.code == NO_SUCH_KEY && output.stderr.is_empty() {
            return Ok(Vec::new());
        }

        let answer = whole(output.or_failure(Reason::ToolFailed, "ask", "git")?, "git")?;
        Ok(answer.split_terminator('\0').map(str::to_owned).collect())
    }
}
