//! What any state may carry: `onlyif`, `unless`, `creates`, `check_cmd`, `retry` and `failhard`.
//!
//! Copies `State._run_check`, and the `_run_check_onlyif`, `_run_check_unless` and
//! `_run_check_creates` that it calls, in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/state.py>

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::engine::{PlanContext, Resource, ResourcePlan, StepOptions, StepResult};
use plimsoll_core::machine::{Command, CommandOutput, Machine, Verb};
use plimsoll_core::systemd::UnitName;
use plimsoll_core::{Failure, Reason};

use super::conflicts::is_conditional;
use super::{DeclaredState, PlanResult, RunResult, retry};
use crate::error::{Result, SourceLocation};
use crate::functions::{self, CommandOptions, RenderSession, inspect_target};
use crate::lowstate::StateParams;
use crate::python::{CallArgs, Dict, Value, nested, string_list};
use crate::tree::{RootKind, Tree};

/// The state's arguments that also apply to the commands of its `onlyif` and `unless`.
const COMMAND_OPTIONS: [&str; 8] = [
    "cwd",
    "runas",
    "env",
    "prepend_path",
    "umask",
    "timeout",
    "success_retcodes",
    "shell",
];

/// One item of an `onlyif` or an `unless`.
enum Condition {
    Command(String),
    Function(FunctionCondition),
    /// Empty text or an empty list, nearly always from a pillar key that is not set. It fails the
    /// state, as in Salt.
    Empty(Failure),
}

/// `fun: module.function`, with its arguments.
struct FunctionCondition {
    origin: SourceLocation,
    name: String,
    args: CallArgs,
    /// The path to the part of the answer that counts.
    get_return: Option<Value>,
}

/// A state that runs only if its guards let it.
struct GuardedResource {
    inner: Rc<dyn Resource>,
    tree: Rc<Tree>,
    options: CommandOptions,
    only_if: Vec<Condition>,
    unless: Vec<Condition>,
    /// With an empty list there is nothing left to create.
    creates: Option<Vec<PathBuf>>,
    /// It is left out once it has run for this generation.
    once_per_generation: bool,
}

/// Wraps a state in its guards, if it has any, and reads the options that the engine applies to it.
pub fn apply(
    state: &mut DeclaredState<'_, '_>,
    inner: Rc<dyn Resource>,
) -> Result<(Rc<dyn Resource>, StepOptions)> {
    let params = state.params;
    let never_settles = state.always_changes || state.builder.conflicts.contains(state.chunk);
    let recurs = never_settles && !state.is_listener && !is_conditional(state.chunk);

    // Of two conflicting states, only the one that tears down is left out. The other then has
    // nothing to do.
    let tears_down = matches!(state.function(), "absent" | "dead");
    let once_per_generation = recurs && (state.always_changes || tears_down);

    let options = StepOptions {
        checks: check_commands(state),
        retry: retry::read(state),
        halts_on_failure: params.flag("failhard", state.tree.config.is_on("failhard")),
        recurs,
        is_resumable: state.is_resumable,
    };

    let only_if = conditions(state, "onlyif")?;
    let unless = conditions(state, "unless")?;
    let creates = created_paths(state);
    if only_if.is_empty() && unless.is_empty() && creates.is_none() && !once_per_generation {
        return Ok((inner, options));
    }

    let guarded = GuardedResource {
        inner,
        tree: state.tree.clone(),
        options: command_options(params)?,
        only_if,
        unless,
        creates,
        once_per_generation,
    };
    Ok((Rc::new(guarded), options))
}

/// `None` if the state has no `creates`, or one that can never exist.
fn created_paths(state: &mut DeclaredState<'_, '_>) -> Option<Vec<PathBuf>> {
    let written = state.params.take("creates");
    let paths = string_list(written.given()?);

    // Salt never finds an empty path, and always finds all of an empty list.
    let is_void = if paths.is_empty() {
        !state.takes_newer_reading()
    } else {
        paths.iter().any(String::is_empty) && state.takes_newer_reading()
    };
    (!is_void).then(|| paths.into_iter().map(PathBuf::from).collect())
}

/// The `check_cmd` to run after the state.
fn check_commands(state: &DeclaredState<'_, '_>) -> Vec<Command> {
    // These two run it on their new contents instead.
    if *state.chunk.module == *"file" && matches!(state.function(), "managed" | "serialize") {
        return Vec::new();
    }

    let written = state.params.take("check_cmd");
    let mut lines = string_list(&written);
    if written.given().is_some() && (lines.is_empty() || lines.iter().any(String::is_empty)) {
        // Salt too runs the state, and only then fails it.
        lines = vec!["echo 'the check_cmd is empty' >&2; false".into()];
    }

    lines
        .iter()
        .map(|line| Command::new(state.tree.shell(), ["-c", line]))
        .collect()
}

fn command_options(params: &StateParams) -> Result<CommandOptions> {
    let excluded = string_list(&params.take("cmd_opts_exclude"));
    let shared: Dict = COMMAND_OPTIONS
        .into_iter()
        .filter(|key| !excluded.iter().any(|other| other == key))
        .map(|key| (key, params.take(key)))
        .collect();
    if let Ok(options) = CommandOptions::read(&StateParams::from_dict(&shared)) {
        return Ok(options);
    }

    // A state may mean something else by `env` or `timeout`. Only what a command cannot take is
    // left out, so that `runas` and `cwd` still hold.
    for (key, value) in shared.entries() {
        let alone = Dict::from_iter([(key.clone(), value)]);
        if CommandOptions::read(&StateParams::from_dict(&alone)).is_err() {
            shared.remove(&key);
        }
    }
    CommandOptions::read(&StateParams::from_dict(&shared))
}

fn conditions(state: &mut DeclaredState<'_, '_>, key: &'static str) -> Result<Vec<Condition>> {
    let Some(arg) = state.chunk.arg(key) else {
        return Ok(Vec::new());
    };

    let empty = || {
        let message = format!("`{key}` is empty; look for a variable that is not set");
        Condition::Empty(arg.origin.error(message).into())
    };
    let items = arg.value.one_or_many();
    if items.is_empty() {
        return Ok(vec![empty()]);
    }

    let mut conditions = Vec::new();
    for item in items {
        match &item {
            Value::Str(line) if line.trim().is_empty() => conditions.push(empty()),
            Value::Str(line) => conditions.push(Condition::Command(line.to_string())),
            Value::Dict(call) if call.get("fun").is_some() => {
                let call = FunctionCondition::read(&state.tree, call, &arg.origin)?;
                conditions.push(Condition::Function(call));
            }
            other => {
                let kind = other.kind();
                state.warn(
                    key,
                    &format!("is {kind}, not a command, so Salt ignores it; put it in quotes"),
                );

                // It counts as a condition that lets the state run.
                if key == "unless" {
                    conditions.clear();
                }
                break;
            }
        }
    }
    Ok(conditions)
}

impl Condition {
    fn runs_a_command(&self) -> bool {
        match self {
            Self::Command(_) => true,
            Self::Empty(_) => false,
            Self::Function(call) => call.name.starts_with("cmd.") || call.name.starts_with("pkg."),
        }
    }
}

impl FunctionCondition {
    fn read(tree: &Tree, call: &Dict, origin: &SourceLocation) -> Result<Self> {
        let named = call.copy();
        let name = named.remove(&"fun".into()).unwrap_or_default().to_string();
        functions::check_supported(tree, &name)?;

        let positional = match named.remove(&"args".into()) {
            Some(args) => args.one_or_many(),
            None => Vec::new(),
        };
        let get_return = named.remove(&"get_return".into());
        Ok(Self {
            origin: origin.clone(),
            name,
            args: CallArgs { positional, named },
            get_return,
        })
    }

    fn holds(&self, tree: &Rc<Tree>, machine: &dyn Machine) -> RunResult<bool> {
        tree.notes.move_to(&self.origin);
        let module = self.name.split('.').next().unwrap_or_default();
        if matches!(module, "config" | "grains" | "match" | "pillar") {
            tree.note_late_rendering();
        }

        let mut session = RenderSession::new(tree, RootKind::States, Some(machine));
        let answer = functions::call(&mut session, &self.name, &self.args)?;
        if session.command_failed {
            return Ok(false);
        }

        Ok(match &self.get_return {
            Some(path) => nested::traverse(&answer, path, ":").is_some_and(|part| part.is_true()),
            None => answer.is_true(),
        })
    }
}

impl GuardedResource {
    /// Stops at the first condition that is false.
    ///
    /// A command that cannot be started counts as `if_not_started`, and is no failure: Salt skips
    /// the state then, under either keyword.
    fn all_hold(
        &self,
        conditions: &[Condition],
        if_not_started: bool,
        machine: &dyn Machine,
    ) -> RunResult<bool> {
        for condition in conditions {
            let holds = match condition {
                Condition::Empty(failure) => return Err(failure.clone()),
                Condition::Function(call) => call.holds(&self.tree, machine)?,
                Condition::Command(line) => match self.options.query(machine, &self.tree, line) {
                    Ok(finished) => self.options.succeeded(finished.code),
                    Err(failure) if failure.reason == Reason::CommandTimedOut => false,
                    Err(_) => if_not_started,
                },
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_created(&self, machine: &dyn Machine) -> RunResult<bool> {
        for path in self.creates.iter().flatten() {
            if inspect_target(machine, path)?.is_none() {
                return Ok(false);
            }
        }
        Ok(self.creates.is_some())
    }

    /// The answer to give in place of the state's own, if it is not to run.
    fn skip(&self, context: &PlanContext<'_>) -> RunResult<Option<ResourcePlan>> {
        let machine = context.machine;
        let is_created = !context.is_unfinished && self.is_created(machine)?;

        let mut conditions = self.only_if.iter().chain(&self.unless);
        if conditions.any(Condition::runs_a_command) && !machine.is_live() && !is_created {
            let why = "its `onlyif` or `unless` needs the running machine";
            return Ok(Some(ResourcePlan::Deferred(why.into())));
        }

        // As in Salt, each keyword's commands run even if another has settled the matter.
        let only_if = self.all_hold(&self.only_if, false, machine)?;
        let unless = !self.unless.is_empty() && self.all_hold(&self.unless, true, machine)?;

        if context.is_unfinished {
            // The other guards only say that the work is done, and half of it may satisfy them.
            return if only_if {
                Ok(None)
            } else {
                Err(held_halfway())
            };
        }

        let why = if self.once_per_generation
            && self.tree.is_generation_held.get()
            && !context.notified
        {
            "it has already run for this version of the tree"
        } else if is_created {
            "what it creates exists"
        } else if unless {
            "`unless` is true"
        } else if !only_if {
            "`onlyif` is false"
        } else {
            return Ok(None);
        };
        Ok(Some(ResourcePlan::Holds(format!("not run: {why}"))))
    }
}

fn held_halfway() -> Failure {
    let message = "an earlier pass left this half done, and now its `onlyif` is false; \
                   make that true, or apply the state once without it";
    Failure::new(Reason::Unfinished, message)
}

impl Resource for GuardedResource {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        // A state that is asked again, after a download for one, has already passed its guards.
        if context.prepared.is_empty()
            && let Some(skipped) = self.skip(context)?
        {
            return Ok(skipped);
        }
        self.inner.plan(context)
    }

    fn conclude(&self, ended: &RunResult<CommandOutput>) -> Option<StepResult> {
        self.inner.conclude(ended)
    }

    fn path(&self) -> Option<&Path> {
        self.inner.path()
    }

    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        self.inner.unit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_that_no_command_can_take_leaves_the_others_in_force() {
        let args = Dict::from_iter([("cwd", "/srv"), ("env", "base")]);

        let options = command_options(&StateParams::from_dict(&args)).unwrap();

        assert_eq!(options.directory, Some(PathBuf::from("/srv")));
    }
}
