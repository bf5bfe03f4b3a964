//! Turns one chunk into one step, and accounts for each of its arguments.
//!
//! Which arguments a function must know follows `format_call` in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/utils/args.py>

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::digest::Hasher;
use plimsoll_core::engine::{GraphStep, Resource, StepOptions, StepRole};
use plimsoll_core::{Failure, Reason};

use super::conflicts::ConflictingStates;
use super::pkg::PackageTransaction;
use super::resource::FailingResource;
use super::table::{self, StateFunction};
use super::{BuildResult, guards};
use crate::error::{Error, Result, bail};
use crate::lowstate::{
    Diagnostics, GUARD_KEYWORDS, LowChunk, ORDERING_KEYWORDS, StateArg, StateParams,
    split_single_key,
};
use crate::python::{Value, format, has_word};
use crate::tree::Tree;

/// Here each is always so, or makes no difference to the machine.
const WITHOUT_EFFECT: &str = "reload_modules aggregate";

/// Salt's `file` states have these, and they do nothing on Linux or without a `source`.
const IDLE_IN_SALT: &str = "win_owner win_perms win_deny_perms win_inheritance win_perms_reset \
    source_hash source_hash_name verify_ssl";

/// Salt takes these in any state. Each is accepted only if it is false or empty.
const REFUSED_EVERYWHERE: &str =
    "fire_event provider reload_grains reload_pillar runas_password no_log onfail_stop";

/// A `provider` may name these, which are what plimsoll does anyway.
const OWN_PROVIDERS: &str = "service:systemd service:systemd_service pkg:apt pkg:aptpkg pkg:yum \
    pkg:yumpkg pkg:dnf user:useradd group:groupadd cmd:cmdmod sysctl:linux_sysctl";

/// An agent that keeps the earlier reading of its tree goes on refusing these, so that an upgrade
/// alone does not set them off.
const NEWER_MODULES: &str =
    "alternatives cron git host iptables locale lvm ssh_auth ssh_known_hosts sysfs timezone";

/// What the states of one tree share while they are built.
pub struct StepBuilder<'a> {
    pub tree: &'a Rc<Tree>,
    pub chunks: &'a [LowChunk],
    pub conflicts: ConflictingStates<'a>,
    pub diagnostics: &'a mut Diagnostics,
    /// Takes in each state and what it would write. What it is fed, and in which order, names
    /// the generation, so neither may change.
    pub generation: Hasher,
    /// The package transaction that the next state may join.
    pub transaction: Option<Rc<PackageTransaction>>,
}

/// One state as it is being built: what a row of [`table`] is given.
pub struct DeclaredState<'a, 'b> {
    pub builder: &'a mut StepBuilder<'b>,
    pub tree: Rc<Tree>,
    pub chunk: &'a LowChunk,
    pub name: String,
    pub params: &'a StateParams,
    /// Only Salt's `mod_watch` is wanted of it, to run at the end for a `listen`.
    pub is_listener: bool,
    /// Set by a state that changes whenever it runs.
    pub always_changes: bool,
    /// Set by a state whose change is not atomic.
    pub is_resumable: bool,
}

impl DeclaredState<'_, '_> {
    /// What follows the dot, such as `managed`.
    pub fn function(&self) -> &str {
        &self.chunk.function
    }

    /// The state's name as an absolute path, with `~/` expanded.
    pub fn path(&self) -> Result<PathBuf> {
        let home = self.tree.input.environment.get("HOME");
        let path = match (self.name.strip_prefix("~/"), home) {
            (Some(rest), Some(home)) => Path::new(home).join(rest),
            _ => PathBuf::from(&self.name),
        };

        if !path.is_absolute() {
            bail!(
                "`{}` is not an absolute path; give the state a `name`",
                self.name
            );
        }
        Ok(path.components().collect())
    }

    /// The grain, such as `Debian` or `RedHat`. Empty if it is unknown.
    pub fn os_family(&self) -> String {
        let grain = self.tree.grains().get("os_family");
        grain.map(|family| family.to_string()).unwrap_or_default()
    }

    /// A setting of one of Salt's modules, found as `config.option` finds it, or `Value::None`.
    pub fn module_option(&self, key: &str) -> Value {
        let tree = &self.tree;
        let layers = [tree.options(), tree.grains(), tree.read_pillar()];
        let found = layers.iter().find_map(|layer| layer.get(key));
        found.unwrap_or_default()
    }

    /// Warns about an argument, at its own line. The message continues the argument's name.
    pub fn warn(&mut self, key: &str, message: &str) {
        let origin = match self.chunk.arg(key) {
            Some(arg) => &arg.origin,
            None => &self.chunk.origin,
        };
        let warning = origin.error(format!("`{key}` {message}"));
        self.builder.diagnostics.warn(warning);
    }

    /// Whether to read an argument as the current rules do. If so, the generation shows it.
    pub fn takes_newer_reading(&mut self) -> bool {
        let is_allowed = self.tree.notes.allows_newer_rule();
        if is_allowed {
            self.add_to_generation("newer reading");
        }
        is_allowed
    }

    /// Makes the generation depend on something that the arguments do not show.
    pub fn add_to_generation(&mut self, text: &str) {
        self.builder.generation.update(text.as_bytes());
    }
}

impl StepBuilder<'_> {
    /// The chunk's step, as yet without requisites. What cannot be built is a step that fails.
    pub fn step(&mut self, chunk: &LowChunk, is_listener: bool) -> GraphStep {
        let mut label = chunk.label();
        self.generation.update(label.key().as_bytes());
        for arg in &chunk.args {
            self.generation.update(arg.key.as_bytes());
            self.generation.update(b"=");
            self.generation.update(format::repr(&arg.value).as_bytes());
        }

        if is_listener {
            label.id = format!("listener_{}", label.id);
            label.function = "mod_watch".into();
        }

        // An unknown function refuses the whole tree, so its step never runs.
        self.tree.notes.move_to(&chunk.origin);
        let name = chunk.full_function();
        let function = self.tree.python.check_state(&name);
        let function = function.and_then(|()| self.check_rules_allow(chunk));
        let function = function.and_then(|()| table::find(&name));
        let function = function.map_err(|error| error.at(&chunk.origin));
        let function = match self.diagnostics.ok_or_report(function) {
            Some(function) if !is_listener || chunk.has_mod_watch() => function,
            _ => {
                let message = format!("{}: `{}` states cannot listen", chunk.origin, chunk.module);
                let failure = Failure::new(Reason::InvalidState, message);
                return GraphStep::new(label, FailingResource(failure));
            }
        };

        let (resource, options) = self.build(chunk, function, is_listener);
        GraphStep {
            label,
            resource,
            options,
            requisites: Vec::new(),
            role: StepRole::Ordinary,
        }
    }

    fn check_rules_allow(&self, chunk: &LowChunk) -> Result<()> {
        let has_key_id = chunk.arg("keyid").is_some_and(|arg| arg.value.is_true());
        let is_newer =
            has_word(NEWER_MODULES, &chunk.module) || (*chunk.module == *"pkgrepo" && has_key_id);

        if is_newer && !self.tree.notes.allows_newer_rule() {
            let message = format!(
                "an earlier plimsoll refused this `{}`",
                chunk.full_function()
            );
            return Err(Error::unsupported(message));
        }
        Ok(())
    }

    fn build(
        &mut self,
        chunk: &LowChunk,
        function: &StateFunction,
        is_listener: bool,
    ) -> (Rc<dyn Resource>, StepOptions) {
        let params = StateParams::new(chunk.args.clone());
        params.accept(ORDERING_KEYWORDS);
        params.accept(WITHOUT_EFFECT);
        params.accept(GUARD_KEYWORDS);
        self.screen_arguments(chunk, function, &params);

        let mut state = DeclaredState {
            tree: self.tree.clone(),
            builder: self,
            chunk,
            name: chunk.name.to_string(),
            params: &params,
            is_listener,
            always_changes: false,
            is_resumable: false,
        };
        let built = (function.build)(&mut state);
        let took_all_it_knows = built.is_ok();

        let guarded =
            fail_when_run(built, chunk).and_then(|inner| guards::apply(&mut state, inner));
        let (resource, options) = match guarded {
            Ok(guarded) => guarded,
            Err(error) => {
                let error = error.at(&chunk.origin);
                self.diagnostics.error(error.clone());
                let refused: Rc<dyn Resource> = Rc::new(FailingResource(error.into()));
                (refused, StepOptions::default())
            }
        };

        if took_all_it_knows {
            self.report_unused(chunk, function, &params);
        }
        (resource, options)
    }

    /// Takes the arguments that are refused or have no effect, before the state's builder runs.
    fn screen_arguments(
        &mut self,
        chunk: &LowChunk,
        function: &StateFunction,
        params: &StateParams,
    ) {
        for arg in &chunk.args {
            let is_refused =
                has_word(function.refuses, &arg.key) || has_word(REFUSED_EVERYWHERE, &arg.key);
            let runs_as_root = *arg.key == *"runas" && arg.value.as_str() == Some("root");

            if let Some(objection) = objection_to(arg, chunk, is_refused) {
                let message = format!("`{}` of `{}` {objection}", arg.key, chunk.full_function());
                self.diagnostics.error(arg.origin.error(message));
            } else if *arg.key == *"parallel" && arg.value.is_true() {
                let message = "`parallel` has no effect: states run one at a time";
                self.diagnostics.warn(arg.origin.error(message));
            } else if !(is_refused || runs_as_root || matches!(&*arg.key, "saltenv" | "parallel")) {
                continue;
            }
            params.accept(&arg.key);
        }
    }

    fn report_unused(&mut self, chunk: &LowChunk, function: &StateFunction, params: &StateParams) {
        for arg in params.unused() {
            if *chunk.module == *"file" && function.takes_kwargs && has_word(IDLE_IN_SALT, &arg.key)
            {
                continue;
            }

            let hint = params.did_you_mean(&arg.key);
            let message = format!(
                "`{}` has no argument `{}`{hint}",
                chunk.full_function(),
                arg.key
            );

            let is_global = matches!(&*arg.key, "runas" | "saltenv" | "fire_event" | "parallel");
            if function.takes_kwargs || is_global {
                let warning = arg.origin.error(format!("Salt ignores this: {message}"));
                self.diagnostics.warn(warning);
            } else {
                self.diagnostics.error(arg.origin.error(message));
            }
        }
    }
}

/// Why an argument refuses the whole tree, if it does.
fn objection_to(arg: &StateArg, chunk: &LowChunk, is_refused: bool) -> Option<&'static str> {
    let text = arg.value.as_str();
    if text.is_some_and(|text| text.starts_with("__slot__:")) {
        return Some("is a slot, and slots are not supported");
    }

    match &*arg.key {
        "saltenv" if text != Some("base") => Some("is not supported; only `base` is"),
        "umask" if *chunk.module != *"cmd" => {
            Some("is supported only for `cmd` states; give a `mode`")
        }
        "provider" if names_own_providers(&arg.value, &chunk.module) => None,
        _ if is_refused && arg.value.is_true() => Some("is not supported"),
        _ => None,
    }
}

/// A `provider` is one name, for the state's own module, or a list of `module: name`.
fn names_own_providers(provider: &Value, own_module: &str) -> bool {
    provider.one_or_many().iter().all(|item| {
        let (module, name) = split_single_key(item);
        let module = module.as_deref().unwrap_or(own_module);
        has_word(OWN_PROVIDERS, &format!("{module}:{name}"))
    })
}

/// Salt finds a wrong argument only when it runs the state, and runs the others regardless.
fn fail_when_run(built: BuildResult, chunk: &LowChunk) -> BuildResult {
    match built {
        Err(error) if !error.is_unsupported() => {
            Ok(Rc::new(FailingResource(error.at(&chunk.origin).into())))
        }
        other => other,
    }
}
