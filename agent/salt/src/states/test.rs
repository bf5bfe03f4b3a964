//! The `test` states, which only pretend.

use plimsoll_core::resource::{Changes, Plan, Verdict};
use plimsoll_core::{Failure, Reason};

use super::{BuildResult, DeclaredState, closure_resource};
use crate::error::{Error, bail};
use crate::python::{Value, nested, string_list};

pub(super) fn pretend(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let (params, function, only_reaction) = (
        state.params,
        state.chunk.function.clone(),
        state.only_reaction,
    );
    let configurable = *function == *"configurable_test_state";
    let setting = |key| match params.take(key) {
        Value::Str(word) if word.eq_ignore_ascii_case("random") => Err(Error::unsupported(
            format!("a random `{key}` is not supported"),
        )),
        Value::Bool(_) | Value::None => Ok(params.flag(key, true)),
        _ => bail!("`{key}` must be True or False"),
    };
    // What a watch makes of any of these states, if it has not changed by itself.
    let reaction = (setting("result")?, setting("changes")?);
    let (succeeds, changes) = if configurable {
        reaction
    } else {
        (
            !function.starts_with("fail"),
            function.ends_with("with_changes"),
        )
    };
    let fails_dry = !succeeds
        && if configurable {
            params.flag("allow_test_mode_failure", false)
        } else {
            !changes
        };
    let comment = match params.text("comment") {
        _ if *function == *"show_notification" => params
            .nonempty("text")
            .ok_or("the argument `text` is missing")?,
        comment => comment.unwrap_or_else(|| if succeeds { "Success!" } else { "Failure!" }.into()),
    };
    for warning in string_list(&params.take("warnings")) {
        state.warn("warnings", &format!("says: {warning}"));
    }
    closure_resource(move |context| {
        let reacts = only_reaction || (context.notified && !changes);
        let (succeeds, changes) = if reacts {
            reaction
        } else {
            (succeeds, changes)
        };
        let pretended = [("testing", "something pretended to change".into())];
        if context.dry_run && changes && !reacts && !fails_dry {
            return Ok(Plan::change(
                "pretend to change".into(),
                pretended,
                Vec::new(),
            ));
        }
        let fails = if context.dry_run && !reacts {
            fails_dry
        } else {
            !succeeds
        };
        let changes: Changes = pretended
            .into_iter()
            .filter(|_| changes)
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        Ok(Plan::Says(Verdict {
            result: if fails {
                Err(Failure::new(Reason::TestFailed, &comment))
            } else {
                Ok(comment.clone())
            },
            changes,
        }))
    })
}

pub(super) fn check_pillar(state: &mut DeclaredState<'_, '_>) -> BuildResult {
    let demands: [(&str, &[&str]); 6] = [
        ("present", &[]),
        ("boolean", &["a boolean"]),
        ("integer", &["an integer", "a boolean"]),
        ("string", &["text"]),
        ("listing", &["a list"]),
        ("dictionary", &["a mapping"]),
    ];
    state.params.accept("verbose");
    if !demands
        .iter()
        .any(|(demand, _)| state.params.take(demand).is_true())
    {
        bail!("name the pillar keys to check");
    }
    let mut faults = Vec::new();
    for (demand, kinds) in demands {
        for key in string_list(&state.params.take(demand)) {
            match nested::get(&state.tree.pillar, &key).filter(|value| value.given().is_some()) {
                None => faults.push(format!("`{key}` is missing")),
                Some(value) if kinds.is_empty() || kinds.contains(&value.kind()) => {}
                Some(value) => {
                    faults.push(format!("`{key}` is {}, not {}", value.kind(), kinds[0]))
                }
            }
        }
    }
    closure_resource(move |_| match faults.is_empty() {
        true => Ok(Plan::Holds("the pillar has these keys".into())),
        false => Err(Failure::new(
            Reason::PillarIncomplete,
            format!("in the pillar, {}", faults.join("; ")),
        )),
    })
}
