//! A pass in the shape that `salt-call --out=json state.apply` prints, with a few keys of our own.
//! <https://docs.saltproject.io/en/latest/ref/states/writing.html#return-data>

use plimsoll_core::Reason;
use plimsoll_core::engine::{GraphReport, StepOutcome, StepReport};
use serde_json::{Map, Value, json};

/// salt-call files its result under the minion's name, which is `local` when there is no master.
pub fn local(contents: Value) -> Value {
    Map::from_iter([("local".to_owned(), contents)]).into()
}

/// Each state by Salt's key for it, in the order that they ran.
pub fn states(report: &GraphReport) -> Value {
    let mut states = Map::new();
    for (run_number, step) in report.steps.iter().enumerate() {
        states.insert(step.label.key(), state(step, run_number));
    }
    states.into()
}

/// The reason code of a state that failed or was not tried.
pub fn reason(step: &StepReport) -> Option<Reason> {
    match &step.outcome {
        StepOutcome::Failed(failure) => Some(failure.reason.clone()),
        StepOutcome::Blocked(_) => Some(Reason::RequisiteFailed),
        _ => None,
    }
}

fn state(step: &StepReport, run_number: usize) -> Value {
    let mut state = json!({
        "name": step.label.name,
        "result": step.result(),
        "changes": step.changes,
        "comment": step.comment,
        "duration": step.took.as_micros() as f64 / 1000.0,
        "__run_num__": run_number,
        "__id__": step.label.id,
        "__sls__": step.label.sls,
    });

    if let Some(reason) = reason(step) {
        state["reason"] = reason.as_str().into();
    }
    if step.outcome == StepOutcome::Deferred {
        state["deferred"] = true.into();
    }
    if step.recurs {
        state["changes_every_run"] = true.into();
    }
    state
}
