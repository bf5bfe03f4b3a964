//! What Heat is told. It fails a deployment on the mere presence of an error output, and shows
//! only that output in the stack's reason, so the cause goes there and nothing else does.
//! See `signal_software_deployment` in
//! <https://opendev.org/openstack/heat/src/branch/master/heat/engine/service_software_config.py>.

use serde_json::{Map, Value, json};

use super::Deployment;
use crate::status::PassSummary;
use crate::{Failure, Reason};

/// Heat refuses a signal above 1 MiB.
const MAX_BODY_BYTES: usize = 900_000;
const MAX_OUTPUT_BYTES: usize = MAX_BODY_BYTES / 8;

/// How a deployment ended.
#[derive(Clone, Debug)]
pub struct Answer {
    summary: String,
    pub failure: Option<Failure>,
    outputs: Map<String, Value>,
}

impl Answer {
    fn success(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            failure: None,
            outputs: Map::new(),
        }
    }

    /// For a deployment that failed before any pass.
    pub fn failure(failure: Failure) -> Self {
        Self {
            failure: Some(failure),
            ..Self::success("")
        }
    }

    /// For a deployment that asks nothing of the node.
    pub fn acknowledgement() -> Self {
        Self::success("Nothing to do")
    }

    /// For a join that will never finish.
    pub fn overtaken_by_leave() -> Self {
        let message = "the node was told to leave before this deployment finished";
        Self::failure(Failure::new(Reason::Leaving, message))
    }

    /// Success means that the node is as desired. A pass that might only look can find that too.
    pub fn to_join(pass: &PassSummary) -> Self {
        let mut answer = Self::success(pass.outcome());
        let not_managed =
            (pass.pending > 0).then(|| Failure::new(Reason::NotManaged, pass.outcome()));
        answer.failure = pass.failure().or(not_managed);

        if let Some(measured) = &pass.capacity {
            answer.add_output("capacity", json!(measured.capacity));
            answer.add_output("allocatable", json!(measured.allocatable));
            answer.add_output("hardware", measured.hardware.clone());
        }
        if let Some(generation) = &pass.generation {
            answer.add_output("generation", json!(generation));
        }
        answer
    }

    /// Always a success: a failure would only keep a server that nobody wants.
    pub fn to_leave(details: &str) -> Self {
        let mut answer = Self::success(details);
        answer.add_output("details", details.into());
        answer
    }

    fn add_output(&mut self, name: &str, value: Value) {
        if value.to_string().len() < MAX_OUTPUT_BYTES {
            self.outputs.insert(name.into(), value);
        }
    }

    /// The signal's body, for the outputs that this deployment declares.
    pub(super) fn body(&self, deployment: &Deployment) -> Value {
        let cause = self
            .failure
            .as_ref()
            .map(|failure| format!("{}: {}", failure.reason, failure.message));
        let mut body = json!({
            "deploy_status_code": if cause.is_some() { 2 } else { 0 },
            "deploy_stdout": self.summary,
            "deploy_stderr": cause.as_deref().unwrap_or_default(),
        });

        for (name, value) in &self.outputs {
            if !deployment.error_outputs.contains(name) {
                body[name] = value.clone();
            }
        }
        if let (Some(cause), Some(name)) = (cause, deployment.error_outputs.first()) {
            body[name] = cause.into();
        }
        body
    }
}
