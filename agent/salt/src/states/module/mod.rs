//! `module.run` and `module.wait`, for some common calls and every function that templates have.
//!
//! Copies `run`, and the `_run` and `_legacy_run` behind its two syntaxes, in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/module.py>

mod mutating;

use std::rc::Rc;

use plimsoll_core::engine::{Changes, PlanContext, ResourcePlan};
use plimsoll_core::{Failure, Reason};

use super::plan::{PlanBuilder, deferred, failed_with_changes, not_notified, one_change};
use super::resource::closure_resource;
use super::{BuildResult, DeclaredState, PlanResult};
use crate::error::SourceLocation;
use crate::functions::{self, RenderSession};
use crate::python::{CallArgs, Dict, Value, json};
use crate::tree::{RootKind, Tree};

struct ModuleRun {
    tree: Rc<Tree>,
    origin: SourceLocation,
    calls: Vec<FunctionCall>,
    is_legacy: bool,
    /// It runs only when something that it watches has changed.
    waits: bool,
}

struct FunctionCall {
    /// `module.function`.
    function: String,
    args: CallArgs,
}

/// Builds any of the `module` states.
pub fn run(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let given = state.params.rest();
    let is_legacy =
        given.is_empty() || !given.keys().iter().all(|key| key.to_string().contains('.'));

    let mut calls = Vec::new();
    if is_legacy {
        calls.push(FunctionCall::legacy(&state.name, &given));
    } else {
        for (function, items) in given.entries() {
            calls.push(FunctionCall::from_items(&function.to_string(), &items));
        }
    }

    for FunctionCall { function, .. } in &calls {
        let supported = if mutating::exists(function) {
            state.tree.python.check_function(function)
        } else {
            functions::check_supported(&state.tree, function)
        };
        if let Err(error) = supported {
            state
                .builder
                .diagnostics
                .error(error.at(&state.chunk.origin));
        }
    }

    let run = ModuleRun {
        tree: state.tree.clone(),
        origin: state.chunk.origin.clone(),
        calls,
        is_legacy,
        waits: state.function() != "run",
    };
    state.always_changes = !run.waits;
    closure_resource(move |context| run.plan(context))
}

impl FunctionCall {
    /// Mappings among the items are keyword arguments. A tag after a colon lets a function be
    /// named twice.
    fn from_items(function: &str, items: &Value) -> Self {
        let mut args = CallArgs::default();
        for item in items.given().map(Value::one_or_many).unwrap_or_default() {
            match &item {
                Value::Dict(named) => args.named.update(named),
                _ => args.positional.push(item),
            }
        }

        Self {
            function: function.split(':').next().unwrap_or(function).to_owned(),
            args,
        }
    }

    /// The older syntax: the state's name is the function, and `m_name` stands for its `name`.
    fn legacy(function: &str, given: &Dict) -> Self {
        let named: Dict = given
            .entries()
            .into_iter()
            .map(|(key, value)| (key.to_string().trim_start_matches("m_").to_owned(), value))
            .collect();
        if let Some(Value::Dict(kwargs)) = &named.remove(&"kwargs".into()) {
            named.update(kwargs);
        }

        Self {
            function: function.to_owned(),
            args: CallArgs {
                positional: Vec::new(),
                named,
            },
        }
    }
}

impl ModuleRun {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        if self.waits && !context.notified {
            return Ok(not_notified());
        }
        if !context.machine.is_live() {
            return Ok(deferred());
        }

        let names: Vec<&str> = self.calls.iter().map(|call| &*call.function).collect();
        let names = names.join(", ");
        if context.dry_run {
            return Ok(ResourcePlan::change(
                format!("call {names}"),
                [],
                Vec::new(),
            ));
        }

        self.tree.notes.move_to(&self.origin);
        let mut plan = PlanBuilder::default();
        for FunctionCall { function, args } in &self.calls {
            if mutating::exists(function) {
                let actions = mutating::actions(context, function, args)
                    .map_err(|error| error.context(function))?;
                plan.add(function, true, actions);
                continue;
            }

            let mut session =
                RenderSession::new(&self.tree, RootKind::States, Some(context.machine));
            let answer = functions::call(&mut session, function, args)?;
            if means_failure(&answer) {
                return Ok(self.failed(function, &answer));
            }
            plan.add(function, json::to_json(&answer), []);
        }
        Ok(plan.into_plan("call", names))
    }

    fn failed(&self, function: &str, answer: &Value) -> ResourcePlan {
        let failure = Failure::new(Reason::CallFailed, format!("`{function}` failed"));
        let changes = if self.is_legacy {
            one_change("ret", json::to_json(answer))
        } else {
            Changes::new()
        };
        failed_with_changes(failure, changes)
    }
}

/// `False`, or a mapping whose `retcode` is not zero.
fn means_failure(answer: &Value) -> bool {
    match answer {
        Value::Dict(fields) => fields.get("retcode").is_some_and(|code| code.is_true()),
        other => other.is(&Value::Bool(false)),
    }
}
