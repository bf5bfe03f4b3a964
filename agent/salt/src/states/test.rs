//! The `test` states, which only pretend.
//!
//! Copies the functions of the same names, and `mod_watch`, in
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/states/test.py>

use plimsoll_core::engine::{Changes, PlanContext, ResourcePlan, StepResult};
use plimsoll_core::{Failure, Reason};

use super::plan::one_change;
use super::resource::closure_resource;
use super::{BuildResult, DeclaredState};
use crate::error::{Error, Result, bail};
use crate::lowstate::StateParams;
use crate::python::{Value, nested, string_list};

const PRETENDED_CHANGE: &str = "something pretended to change";

/// Each argument of `check_pillar`, and the kinds of value that it allows; with none, any.
const PILLAR_CHECKS: [(&str, &[&str]); 6] = [
    ("present", &[]),
    ("boolean", &["a boolean"]),
    // Python's booleans are integers.
    ("integer", &["an integer", "a boolean"]),
    ("string", &["text"]),
    ("listing", &["a list"]),
    ("dictionary", &["a mapping"]),
];

#[derive(Clone, Copy)]
struct TestResult {
    succeeds: bool,
    changes: bool,
}

struct TestState {
    own: TestResult,
    /// What a watch makes of any of these states, if it has not changed by itself.
    on_watch: TestResult,
    fails_dry_run: bool,
    is_listener: bool,
    comment: String,
}

/// Builds any of the `test` states but `check_pillar`.
pub fn pretend(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    let function = state.function();
    let is_configurable = function == "configurable_test_state";

    let on_watch = TestResult {
        succeeds: boolean(params, "result")?,
        changes: boolean(params, "changes")?,
    };
    let own = if is_configurable {
        on_watch
    } else {
        TestResult {
            succeeds: !function.starts_with("fail"),
            changes: function.ends_with("with_changes"),
        }
    };
    let fails_dry_run = if is_configurable {
        params.flag("allow_test_mode_failure", false) && !own.succeeds
    } else {
        !own.succeeds && !own.changes
    };

    let comment = match params.text("comment") {
        _ if function == "show_notification" => params
            .nonempty("text")
            .ok_or("the argument `text` is missing")?,
        Some(comment) => comment,
        None if own.succeeds => "Success!".into(),
        None => "Failure!".into(),
    };
    for warning in string_list(&params.take("warnings")) {
        state.warn("warnings", &format!("says: {warning}"));
    }

    let test = TestState {
        own,
        on_watch,
        fails_dry_run,
        is_listener: state.is_listener,
        comment,
    };
    closure_resource(move |context| Ok(test.plan(context)))
}

/// True unless it is given.
fn boolean(params: &StateParams, key: &'static str) -> Result<bool> {
    match params.take(key) {
        Value::Str(word) if word.eq_ignore_ascii_case("random") => Err(Error::unsupported(
            format!("a random `{key}` is not supported"),
        )),
        Value::Bool(_) | Value::None => Ok(params.flag(key, true)),
        _ => bail!("`{key}` must be True or False"),
    }
}

impl TestState {
    fn plan(&self, context: &PlanContext<'_>) -> ResourcePlan {
        if self.is_listener || (context.notified && !self.own.changes) {
            return self.report(self.on_watch);
        }
        if !context.dry_run {
            return self.report(self.own);
        }

        if self.own.changes && !self.fails_dry_run {
            let changes = [("testing", PRETENDED_CHANGE.into())];
            return ResourcePlan::change("pretend to change".into(), changes, Vec::new());
        }
        self.report(TestResult {
            succeeds: !self.fails_dry_run,
            changes: self.own.changes,
        })
    }

    fn report(&self, pretended: TestResult) -> ResourcePlan {
        let result = if pretended.succeeds {
            Ok(self.comment.clone())
        } else {
            Err(Failure::new(Reason::TestFailed, &self.comment))
        };
        let changes = if pretended.changes {
            one_change("testing", PRETENDED_CHANGE.into())
        } else {
            Changes::new()
        };
        ResourcePlan::Report(StepResult { result, changes })
    }
}

/// `test.check_pillar`. Its message names keys and kinds, never values.
pub fn check_pillar(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let params = state.params;
    params.accept("verbose");
    if !PILLAR_CHECKS
        .iter()
        .any(|(check, _)| params.take(check).is_true())
    {
        bail!("name the pillar keys to check");
    }

    let mut faults = Vec::new();
    for (check, kinds) in PILLAR_CHECKS {
        for key in string_list(&params.take(check)) {
            let found = nested::get(&state.tree.pillar, &key);
            match found.as_ref().and_then(Value::given) {
                None => faults.push(format!("`{key}` is missing")),
                Some(value) if kinds.is_empty() || kinds.contains(&value.kind()) => {}
                Some(value) => {
                    faults.push(format!("`{key}` is {}, not {}", value.kind(), kinds[0]))
                }
            }
        }
    }

    closure_resource(move |_| {
        if faults.is_empty() {
            return Ok(ResourcePlan::Holds("the pillar has these keys".into()));
        }
        let message = format!("in the pillar, {}", faults.join("; "));
        Err(Failure::new(Reason::PillarIncomplete, message))
    })
}
