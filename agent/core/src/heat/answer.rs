//! What Heat is told. It fails a deployment on the mere presence of an error output, and shows
//! only that output in the stack's reason, so the cause goes there and nothing else does.

use serde_json::{Map, Value, json};

use super::Deployment;
use crate::status::Report;
use crate::{Failure, Reason};

/// Heat refuses a signal above 1 MiB.
const MAX_BODY_BYTES: usize = 900_000;

#[derive(Clone, Debug)]
pub struct Answer {
    pub summary: String,
    pub failure: Option<Failure>,
    outputs: Map<String, Value>,
}

impl Answer {
    pub fn success(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            failure: None,
            outputs: Map::new(),
        }
    }

    pub fn failure(failure: Failure) -> Self {
        Self {
            failure: Some(failure),
            ..Self::success("")
        }
    }

    /// Success means that the node is as desired. A pass that might only look can find that too.
    pub fn to_join(report: &Report) -> Self {
        let not_managed =
            (report.pending > 0).then(|| Failure::new(Reason::NotManaged, report.outcome()));
        let measured = ["capacity", "allocatable", "hardware"]
            .map(|name| (name, report.capacity[name].clone()));
        let outputs = measured
            .into_iter()
            .chain([("generation", report.generation.clone().into())]);
        Self {
            summary: report.outcome(),
            failure: report.failure().or(not_managed),
            outputs: outputs
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name.into(), value))
                .collect(),
        }
    }

    /// Always a success: a failure would only keep a server that nobody wants.
    pub fn to_leave(details: &str) -> Self {
        Self {
            outputs: Map::from_iter([("details".into(), details.into())]),
            ..Self::success(details)
        }
    }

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
            if !deployment.error_outputs.contains(name)
                && value.to_string().len() < MAX_BODY_BYTES / 8
            {
                body[name] = value.clone();
            }
        }
        if let (Some(cause), Some(name)) = (cause, deployment.error_outputs.first()) {
            body[name] = cause.into();
        }
        body
    }
}
