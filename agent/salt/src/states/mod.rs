//! Salt's state functions as resources. To add one, write its builder and give it a row in [`table`].
//!
//! An argument is supported if the builder takes it. One that is left over is refused, or draws a
//! warning where Salt's own function would swallow it.

mod account;
mod archive;
mod command;
mod conflicts;
mod file;
mod file_source;
mod graph;
mod group;
mod guards;
mod ini;
mod kernel;
mod module;
mod mount;
mod node;
mod package;
mod repository;
mod service;
mod table;
mod template;
mod test;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::digest::Hasher;
use plimsoll_core::engine::{Role, Rules, Step};
use plimsoll_core::machine::Action;
use plimsoll_core::resource::{Change, Changes, Context, Plan, Resource};
use plimsoll_core::{Failure, Reason};

pub use graph::build_graph;
#[cfg(any(test, fuzzing))]
pub use ini::Ini;

use self::conflicts::ConflictingStates;
use self::table::StateFunction;
use crate::error::{Error, Result, bail};
use crate::lowstate::{Diagnostics, GUARD_KEYWORDS, LowChunk, ORDERING_KEYWORDS, StateParams};
use crate::python::{format, list_contains};
use crate::tree::Tree;

type BuildResult = Result<Rc<dyn Resource>>;
type PlanResult = std::result::Result<Plan, Failure>;

/// Here each is always so, or makes no difference to the machine.
const WITHOUT_EFFECT: &str = "reload_modules aggregate";

struct StepBuilder<'a> {
    pub tree: &'a Rc<Tree>,
    pub chunks: &'a [LowChunk],
    pub conflicts: ConflictingStates<'a>,
    pub diagnostics: &'a mut Diagnostics,
    pub generation: Hasher,
    /// The package transaction that the next state may join.
    pub batch: Option<Rc<package::PackageTransaction>>,
}

/// One state as it is being built.
struct DeclaredState<'a, 'b> {
    builder: &'a mut StepBuilder<'b>,
    tree: Rc<Tree>,
    chunk: &'a LowChunk,
    name: String,
    params: &'a StateParams,
    /// It is the reaction alone that is wanted, for a listener.
    only_reaction: bool,
    /// Set by a state that changes whenever it runs.
    always_changes: bool,
}

impl DeclaredState<'_, '_> {
    fn path(&self) -> Result<PathBuf> {
        let home = self.tree.input.environment.get("HOME");
        let path = self.name.strip_prefix("~/").zip(home).map_or_else(
            || PathBuf::from(&self.name),
            |(rest, home)| Path::new(home).join(rest),
        );
        if !path.is_absolute() {
            bail!(
                "`{}` is not an absolute path; give the state a `name`",
                self.name
            );
        }
        Ok(path.components().collect())
    }

    fn warn(&mut self, key: &str, message: &str) {
        let origin = self
            .chunk
            .arg(key)
            .map_or(&self.chunk.origin, |arg| &arg.origin);
        self.builder
            .diagnostics
            .warn(origin.error(format!("`{key}` {message}")));
    }
}

impl StepBuilder<'_> {
    pub fn step(&mut self, chunk: &LowChunk, only_reaction: bool) -> Step {
        let mut label = chunk.label();
        self.generation.update(label.key().as_bytes());
        for arg in &chunk.args {
            [&arg.key, "=", &format::repr(&arg.value)]
                .iter()
                .for_each(|part| self.generation.update(part.as_bytes()));
        }
        if only_reaction {
            (label.id, label.function) = (format!("listener_{}", label.id), "mod_watch".into());
        }
        let function = self.diagnostics.ok_or_report(
            table::find(&chunk.full_function()).map_err(|error| error.at(&chunk.origin)),
        );
        let Some(function) = function.filter(|_| !only_reaction || chunk.has_mod_watch()) else {
            let message = format!("{}: `{}` states cannot listen", chunk.origin, chunk.module);
            return Step::new(
                label,
                FailingResource(Failure::new(Reason::InvalidState, message)),
            );
        };
        let (resource, rules) = self.build(chunk, function, only_reaction);
        Step {
            label,
            resource,
            rules,
            requisites: Vec::new(),
            role: Role::Ordinary,
        }
    }

    fn build(
        &mut self,
        chunk: &LowChunk,
        function: &StateFunction,
        only_reaction: bool,
    ) -> (Rc<dyn Resource>, Rules) {
        let params = StateParams::new(chunk.args.clone());
        params.accept(ORDERING_KEYWORDS);
        params.accept(WITHOUT_EFFECT);
        self.refuse_arguments(chunk, function, &params);
        let (tree, name) = (self.tree.clone(), chunk.name.to_string());
        let mut state = DeclaredState {
            builder: self,
            tree,
            chunk,
            name,
            params: &params,
            only_reaction,
            always_changes: false,
        };
        params.accept(GUARD_KEYWORDS);
        let built = (function.build)(&mut state);
        let is_whole = built.is_ok();
        let built = built.or_else(|error| state.builder.fail_later(chunk, error));
        let (resource, rules) = match built.and_then(|inner| guards::apply(&mut state, inner)) {
            Ok(guarded) => guarded,
            Err(error) => (self.refuse(chunk, error), Rules::default()),
        };
        for arg in params.unused().into_iter().filter(|_| is_whole) {
            let what = format!(
                "`{}` has no argument `{}`{}",
                chunk.full_function(),
                arg.key,
                params.did_you_mean(&arg.key)
            );
            if function.swallows_extras
                || matches!(&*arg.key, "runas" | "saltenv" | "fire_event" | "parallel")
            {
                self.diagnostics
                    .warn(arg.origin.error(format!("Salt ignores this: {what}")));
            } else {
                self.diagnostics.error(arg.origin.error(what));
            }
        }
        (resource, rules)
    }

    fn refuse_arguments(
        &mut self,
        chunk: &LowChunk,
        function: &StateFunction,
        params: &StateParams,
    ) {
        const EVERYWHERE: &str =
            "fire_event provider reload_grains reload_pillar runas_password no_log onfail_stop";
        for arg in &chunk.args {
            let is_listed =
                list_contains(function.refuses, &arg.key) || list_contains(EVERYWHERE, &arg.key);
            let problem = match &*arg.key {
                _ if arg
                    .value
                    .as_str()
                    .is_some_and(|text| text.starts_with("__slot__:")) =>
                {
                    "is a slot, and slots are not supported"
                }
                "saltenv" if arg.value.as_str() != Some("base") => {
                    "is not supported; only `base` is"
                }
                "umask" if *chunk.module != *"cmd" => {
                    "is supported only for `cmd` states; give a `mode`"
                }
                _ if is_listed && arg.value.is_true() => "is not supported",
                "parallel" if arg.value.is_true() => {
                    self.diagnostics.warn(
                        arg.origin
                            .error("`parallel` has no effect: states run one at a time"),
                    );
                    ""
                }
                key if is_listed
                    || matches!(key, "saltenv" | "parallel")
                    || (key == "runas" && arg.value.as_str() == Some("root")) =>
                {
                    ""
                }
                _ => continue,
            };
            params.accept(&arg.key);
            if !problem.is_empty() {
                self.diagnostics.error(arg.origin.error(format!(
                    "`{}` of `{}` {problem}",
                    arg.key,
                    chunk.full_function()
                )));
            }
        }
    }

    /// Salt finds a wrong argument only when it runs the state, and runs the others regardless.
    fn fail_later(&mut self, chunk: &LowChunk, error: Error) -> BuildResult {
        if error.is_unsupported() {
            Err(error)
        } else {
            Ok(Rc::new(FailingResource(error.at(&chunk.origin).into())))
        }
    }

    fn refuse(&mut self, chunk: &LowChunk, error: Error) -> Rc<dyn Resource> {
        let error = error.at(&chunk.origin);
        self.diagnostics.error(error.clone());
        Rc::new(FailingResource(error.into()))
    }
}

struct FailingResource(Failure);

impl Resource for FailingResource {
    fn plan(&self, _: &Context<'_>) -> PlanResult {
        Err(self.0.clone())
    }
}

struct ClosureResource {
    path: Option<PathBuf>,
    plan: Box<dyn Fn(&Context<'_>) -> PlanResult>,
}

impl Resource for ClosureResource {
    fn plan(&self, context: &Context<'_>) -> PlanResult {
        (self.plan)(context)
    }

    fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }
}

fn closure_resource(plan: impl Fn(&Context<'_>) -> PlanResult + 'static) -> BuildResult {
    Ok(Rc::new(ClosureResource {
        path: None,
        plan: Box::new(plan),
    }))
}

/// For a state that keeps a path as declared.
fn path_resource(
    path: PathBuf,
    plan: impl Fn(&Context<'_>, &Path) -> PlanResult + 'static,
) -> BuildResult {
    Ok(Rc::new(ClosureResource {
        path: Some(path.clone()),
        plan: Box::new(move |context| plan(context, &path)),
    }))
}

/// For states that run the system's own tools.
fn live_resource(plan: impl Fn(&Context<'_>) -> PlanResult + 'static) -> BuildResult {
    closure_resource(move |context| {
        if context.machine.is_live() {
            plan(context)
        } else {
            Ok(deferred())
        }
    })
}

fn deferred() -> Plan {
    Plan::Deferred("this needs the running machine".into())
}

/// A change that Salt's dry run announces without listing, so that it sets off no `onchanges` there.
fn without_dry_run_changes(context: &Context<'_>, plan: Plan) -> Plan {
    match plan {
        Plan::Change(change) if context.dry_run => Plan::Change(Change {
            changes: Changes::new(),
            ..change
        }),
        other => other,
    }
}

/// Gathers several changes into the plan of one state.
#[derive(Default)]
struct PlanBuilder {
    changes: Changes,
    actions: Vec<Action>,
    deferred: bool,
}

impl PlanBuilder {
    fn add(
        &mut self,
        key: impl ToString,
        what: impl Into<serde_json::Value>,
        actions: impl IntoIterator<Item = Action>,
    ) {
        self.changes.insert(key.to_string(), what.into());
        self.actions.extend(actions);
    }

    fn include(&mut self, key: impl ToString, plan: Plan) {
        match plan {
            Plan::Change(change) => self.add(key, change.changes, change.actions),
            Plan::Deferred(_) => self.deferred = true,
            _ => {}
        }
    }

    fn into_plan(self, verb: &str, object: impl std::fmt::Display) -> Plan {
        match (
            self.changes.is_empty() && self.actions.is_empty(),
            self.deferred,
        ) {
            (true, true) => deferred(),
            (true, false) => Plan::Holds(format!("{object} is as declared")),
            _ => Plan::Change(Change {
                summary: format!("{verb} {object}"),
                changes: self.changes,
                actions: self.actions,
            }),
        }
    }
}
