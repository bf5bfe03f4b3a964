//! What any state may carry: `onlyif`, `unless`, `creates`, `check_cmd`, `retry` and `failhard`.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use plimsoll_core::engine::{Retry, Rules};
use plimsoll_core::machine::{Command, Finished, Machine, Verb};
use plimsoll_core::resource::{Context, Plan, Resource, Verdict};
use plimsoll_core::systemd::UnitName;
use plimsoll_core::{Failure, Reason};

use super::{DeclaredState, PlanResult};
use crate::error::Result;
use crate::functions::{self, CommandOptions, RenderSession, inspect_target};
use crate::lowstate::{LowChunk, StateParams};
use crate::python::{CallArgs, Dict, Value, nested, string_list};
use crate::tree::{RootKind, Tree};

const LAUNCH_KEYS: [&str; 8] = [
    "cwd",
    "runas",
    "env",
    "prepend_path",
    "umask",
    "timeout",
    "success_retcodes",
    "shell",
];
const CONDITIONAL: [&str; 9] = [
    "onlyif",
    "unless",
    "creates",
    "onchanges",
    "onchanges_any",
    "onfail",
    "onfail_any",
    "onfail_all",
    "prereq",
];

enum Condition {
    Command(String),
    Function {
        name: String,
        args: CallArgs,
        key: Option<Value>,
    },
}

struct Guarded {
    inner: Rc<dyn Resource>,
    tree: Rc<Tree>,
    launch: CommandOptions,
    only_if: Vec<Condition>,
    unless: Vec<Condition>,
    creates: Vec<PathBuf>,
    /// It is left out once it has run for this generation.
    rests: bool,
}

pub(super) fn is_conditional(chunk: &LowChunk) -> bool {
    chunk
        .args
        .iter()
        .any(|arg| CONDITIONAL.contains(&&*arg.key))
}

pub(super) fn apply(
    state: &mut DeclaredState<'_, '_>,
    inner: Rc<dyn Resource>,
) -> Result<(Rc<dyn Resource>, Rules)> {
    let params = state.params;
    let has_conflict = state.builder.conflicts.contains(state.chunk);
    let recurs = (state.always_changes || has_conflict)
        && !state.only_reaction
        && !is_conditional(state.chunk);
    // Of two rivals only the one that tears down may rest; the other then has nothing to do.
    let rests =
        recurs && (state.always_changes || matches!(&*state.chunk.function, "absent" | "dead"));
    // These two run it on their new contents instead.
    let has_own_check = matches!(
        state.chunk.full_function().as_str(),
        "file.managed" | "file.serialize"
    );
    let check = |line: &String| Command::new(state.tree.shell(), ["-c", line]);
    let checks = if has_own_check {
        Vec::new()
    } else {
        string_list(&params.take("check_cmd"))
            .iter()
            .map(check)
            .collect()
    };
    let rules = Rules {
        checks,
        retry: retry(state),
        halts_on_failure: params.flag("failhard", false),
        recurs,
    };
    let (only_if, unless) = (conditions(state, "onlyif")?, conditions(state, "unless")?);
    let creates = string_list(&params.take("creates"));
    if only_if.is_empty() && unless.is_empty() && creates.is_empty() && !rests {
        return Ok((inner, rules));
    }
    let excluded = string_list(&params.take("cmd_opts_exclude"));
    let shared = LAUNCH_KEYS
        .into_iter()
        .filter(|key| !excluded.iter().any(|other| other == key))
        .map(|key| (key, params.take(key)));
    let launch =
        CommandOptions::read(&StateParams::from_dict(&shared.collect())).unwrap_or_default();
    let creates = creates.into_iter().map(PathBuf::from).collect();
    Ok((
        Rc::new(Guarded {
            inner,
            tree: state.tree.clone(),
            launch,
            only_if,
            unless,
            creates,
            rests,
        }),
        rules,
    ))
}

fn retry(state: &mut DeclaredState<'_, '_>) -> Option<Retry> {
    let written = state.params.take("retry");
    let options = match written {
        Value::Dict(options) => options.copy(),
        Value::None | Value::Bool(false) => return None,
        _ => Dict::default(),
    };
    let number = |key: &str, default| {
        options
            .remove(&key.into())
            .and_then(|value| value.int().ok())
            .map_or(default, |value| value.clamp(0, 1 << 20) as u32)
    };
    let (attempts, interval, splay, until) = (
        number("attempts", 2),
        number("interval", 30),
        number("splay", 0),
        number("until", 1),
    );
    for key in options.keys() {
        state.warn(
            "retry",
            &format!("has no option `{key}`, so Salt ignores it"),
        );
    }
    // The splay only has to differ between machines.
    let spread = if splay == 0 {
        0
    } else {
        state.tree.id().bytes().fold(0_u32, |sum, byte| {
            sum.wrapping_mul(31).wrapping_add(byte.into())
        }) % (splay + 1)
    };
    Some(Retry {
        attempts,
        interval: Duration::from_secs((interval + spread).into()),
        until: until != 0,
    })
}

fn conditions(state: &mut DeclaredState<'_, '_>, key: &'static str) -> Result<Vec<Condition>> {
    let mut conditions = Vec::new();
    for item in state
        .chunk
        .arg(key)
        .map(|arg| arg.value.one_or_many())
        .unwrap_or_default()
    {
        match &item {
            Value::Str(line) => conditions.push(Condition::Command(line.to_string())),
            Value::Dict(call) if call.get("fun").is_some() => {
                let named = call.copy();
                let [name, positional, key] =
                    ["fun", "args", "get_return"].map(|key| named.remove(&key.into()));
                let name = name.unwrap_or_default().to_string();
                if !functions::exists(&name) {
                    return Err(functions::unsupported_error(&name));
                }
                conditions.push(Condition::Function {
                    name,
                    args: CallArgs {
                        positional: positional.map(|all| all.one_or_many()).unwrap_or_default(),
                        named,
                    },
                    key,
                });
            }
            other => {
                state.warn(
                    key,
                    &format!(
                        "is {}, not a command, so Salt ignores it; put it in quotes",
                        other.kind()
                    ),
                );
                // It counts as a condition that lets the state run.
                return Ok(if key == "unless" {
                    Vec::new()
                } else {
                    conditions
                });
            }
        }
    }
    Ok(conditions)
}

impl Guarded {
    /// `None` if a command could not be started, which skips the state under either keyword.
    fn holds(
        &self,
        condition: &Condition,
        machine: &dyn Machine,
    ) -> std::result::Result<Option<bool>, Failure> {
        match condition {
            Condition::Command(line) => Ok(match self.launch.query(machine, &self.tree, line) {
                Ok(finished) => Some(self.launch.succeeded(finished.code)),
                Err(failure) => (failure.reason == Reason::CommandTimedOut).then_some(false),
            }),
            Condition::Function { name, args, key } => {
                let mut session = RenderSession::new(&self.tree, RootKind::States, Some(machine));
                let answer = functions::call(&mut session, name, args)?;
                Ok(Some(
                    !session.command_failed
                        && key
                            .as_ref()
                            .map_or(Some(answer.clone()), |key| {
                                nested::traverse(&answer, key, ":")
                            })
                            .is_some_and(|value| value.is_true()),
                ))
            }
        }
    }

    fn all_hold(
        &self,
        conditions: &[Condition],
        if_unknown: bool,
        machine: &dyn Machine,
    ) -> std::result::Result<bool, Failure> {
        conditions.iter().try_fold(true, |all, condition| {
            Ok(all && self.holds(condition, machine)?.unwrap_or(if_unknown))
        })
    }

    fn excuse(&self, context: &Context<'_>) -> std::result::Result<Option<Plan>, Failure> {
        let machine = context.machine;
        let exists =
            |all, path: &PathBuf| Ok::<_, Failure>(all && inspect_target(machine, path)?.is_some());
        let created = !self.creates.is_empty() && self.creates.iter().try_fold(true, exists)?;
        let needs_commands =
            self.only_if
                .iter()
                .chain(&self.unless)
                .any(|condition| match condition {
                    Condition::Command(_) => true,
                    Condition::Function { name, .. } => {
                        name.starts_with("cmd.") || name.starts_with("pkg.")
                    }
                });
        if needs_commands && !machine.is_live() && !created {
            return Ok(Some(Plan::Deferred(
                "its `onlyif` or `unless` needs the running machine".into(),
            )));
        }
        let reasons = [
            (
                !self.all_hold(&self.only_if, false, machine)?,
                "`onlyif` is false",
            ),
            (
                !self.unless.is_empty() && self.all_hold(&self.unless, true, machine)?,
                "`unless` is true",
            ),
            (created, "what it creates exists"),
            (
                self.rests && self.tree.has_held.get() && !context.notified,
                "it has already run for this version of the tree",
            ),
        ];
        Ok(reasons
            .into_iter()
            .rfind(|(applies, _)| *applies)
            .map(|(_, why)| Plan::Holds(format!("not run: {why}"))))
    }
}

impl Resource for Guarded {
    fn plan(&self, context: &Context<'_>) -> PlanResult {
        let excuse = if context.prepared.is_empty() {
            self.excuse(context)?
        } else {
            None
        };
        excuse.map_or_else(|| self.inner.plan(context), Ok)
    }

    fn conclude(&self, ended: &std::result::Result<Finished, Failure>) -> Option<Verdict> {
        self.inner.conclude(ended)
    }

    fn path(&self) -> Option<&Path> {
        self.inner.path()
    }

    fn unit(&self) -> Option<(&UnitName, Option<Verb>)> {
        self.inner.unit()
    }
}
