//! What the agent keeps of a pass, read from the document that `run --once` prints.

use serde_json::Value;

use super::{counted, summarise};
use crate::{Failure, Reason};

/// States that failed only because of something else.
const CONSEQUENCES: [Reason; 2] = [Reason::RequisiteFailed, Reason::Cancelled];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Names the desired state. Unknown if it did not compile.
    pub generation: Option<String>,
    /// The document of `capacity`, or null.
    pub capacity: Value,
    pub changed: usize,
    /// Changes that a dry run left unmade.
    pub pending: usize,
    pub causes: Vec<Failure>,
    pub skipped: usize,
    pub files: Vec<String>,
    pub units: Vec<String>,
}

impl Report {
    /// For a pass that gave no document.
    pub fn broken(failure: Failure) -> Self {
        Self {
            causes: vec![failure],
            ..Self::default()
        }
    }

    pub fn from_document(document: &Value) -> Self {
        let mut report = Self {
            generation: document["generation"].as_str().map(str::to_owned),
            capacity: document["capacity"].clone(),
            files: strings(&document["managed"]["files"]).collect(),
            units: strings(&document["managed"]["units"]).collect(),
            ..Self::default()
        };
        report
            .causes
            .extend(serde_json::from_value::<Failure>(document["error"].clone()));
        let verdict = &report.capacity["verdict"];
        if verdict["outcome"] == "refused" && report.causes.is_empty() {
            report.causes.push(Failure::new(
                Reason::HardwareShortfall,
                verdict["message"].as_str().unwrap_or_default(),
            ));
        }
        for (key, state) in document["states"].as_object().into_iter().flatten() {
            report.count(key, state);
        }
        report
    }

    pub fn failure(&self) -> Option<Failure> {
        summarise(&self.causes, self.skipped)
    }

    pub fn needs_drain(&self) -> bool {
        self.causes
            .iter()
            .any(|cause| cause.reason == Reason::NeedsDrain)
    }

    /// Whether it only failed to make a change, and the node runs on as before.
    pub(super) fn left_node_as_it_was(&self) -> bool {
        self.causes
            .iter()
            .all(|cause| matches!(cause.reason, Reason::NeedsDrain | Reason::RolledBack))
    }

    /// One line, without the causes.
    pub fn outcome(&self) -> String {
        let generation = self.generation.as_deref().unwrap_or("the desired state");
        if !self.causes.is_empty() {
            format!(
                "Could not reach {generation}: {}",
                counted(self.causes.len(), "error")
            )
        } else if self.pending > 0 {
            let changes = counted(self.pending, "change");
            format!(
                "Observing only: {changes} short of {generation}; set `manage = true` to let the agent make changes"
            )
        } else {
            format!("Done applying {generation}")
        }
    }

    fn count(&mut self, key: &str, state: &Value) {
        let reason = state["reason"]
            .as_str()
            .filter(|reason| !reason.is_empty())
            .map_or(Reason::StateFailed, Reason::from);
        let has_changes = state["changes"]
            .as_object()
            .is_some_and(|changes| !changes.is_empty());
        self.changed += usize::from(has_changes && !state["result"].is_null());
        match state["result"].as_bool() {
            None => self.pending += 1,
            Some(true) => {}
            Some(false) if CONSEQUENCES.contains(&reason) => self.skipped += 1,
            Some(false) => {
                let (id, comment) = (
                    state["__id__"].as_str().unwrap_or(key),
                    state["comment"].as_str(),
                );
                let message = format!("{id}: {}", comment.unwrap_or("failed"));
                self.causes.push(Failure { reason, message });
            }
        }
    }
}

fn strings(list: &Value) -> impl Iterator<Item = String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_failure_is_one_cause_however_many_states_it_stops() {
        let report = Report::from_document(&json!({"states": {
            "a": {"__id__": "docker", "result": false, "reason": Reason::UnitFailed, "comment": "it exited"},
            "b": {"result": false, "reason": Reason::RequisiteFailed},
            "c": {"result": false, "reason": Reason::Cancelled},
            "d": {"result": true, "changes": {"diff": "+"}},
        }}));
        let failure = Failure::new(
            Reason::UnitFailed,
            "docker: it exited (2 states skipped as a result)",
        );
        assert_eq!((report.failure(), report.changed), (Some(failure), 1));
    }

    #[test]
    fn a_failure_outside_the_states_has_a_reason() {
        let reason = |document| Report::from_document(&document).failure().unwrap().reason;
        assert_eq!(
            reason(json!({"error": {"reason": Reason::InvalidConfig, "message": "m"}})),
            Reason::InvalidConfig
        );
        assert_eq!(
            reason(json!({"capacity": {"verdict": {"outcome": "refused"}}})),
            Reason::HardwareShortfall
        );
    }
}
