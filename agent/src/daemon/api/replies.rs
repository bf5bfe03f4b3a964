//! Turns the agent's own types into those of the API. Protocol buffers give an empty string for
//! what is not set.

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_core::agent::AgentStatus;
use plimsoll_core::capacity::Resources;
use plimsoll_core::engine::{StepOutcome, StepReport};
use plimsoll_core::node::{Generation, GenerationHistory};
use plimsoll_core::status::PassReport;
use plimsoll_proto::agent::{self as proto, agent_server, state};
use plimsoll_proto::health::HealthCheckResponse;
use plimsoll_proto::health::health_check_response::ServingStatus;
use serde_json::json;

use crate::capacity::CapacityReport;
use crate::output::salt_json;

/// The agent serves whenever it answers; `node` only while the node is available.
pub fn health(service: &str, status: &AgentStatus) -> HealthCheckResponse {
    let serving = match service {
        "" | agent_server::SERVICE_NAME => ServingStatus::Serving,
        "node" if status.conditions.available.holds == Some(true) => ServingStatus::Serving,
        "node" => ServingStatus::NotServing,
        _ => ServingStatus::ServiceUnknown,
    };
    HealthCheckResponse {
        status: serving.into(),
    }
}

pub fn status(status: &AgentStatus) -> proto::Status {
    let mut conditions = Vec::new();
    for (name, condition) in status.conditions.by_type() {
        conditions.push(proto::Condition {
            r#type: name.into(),
            status: condition.status().into(),
            reason: condition.reason.to_string(),
            message: condition.message.clone(),
            since: time(condition.since),
        });
    }

    let generation = status
        .last_pass
        .as_ref()
        .and_then(|pass| pass.generation.clone());
    proto::Status {
        conditions,
        generation: generation.unwrap_or_default(),
        paused_until: status.paused_until.map(time).unwrap_or_default(),
    }
}

pub fn capacity(report: &CapacityReport) -> proto::Capacity {
    proto::Capacity {
        capacity: Some(resources(&report.capacity)),
        allocatable: Some(resources(&report.allocatable)),
        hardware_json: json!(report.hardware).to_string(),
    }
}

fn resources(resources: &Resources) -> proto::Resources {
    proto::Resources {
        cpu_millis: Some(resources.cpu_millis),
        memory_bytes: Some(resources.memory_bytes),
        ephemeral_storage_bytes: resources.ephemeral_storage_bytes,
        pods: Some(resources.pods),
    }
}

pub fn history(history: GenerationHistory) -> proto::History {
    proto::History {
        current: history.current,
        generations: history.generations.into_iter().map(generation).collect(),
    }
}

fn generation(generation: Generation) -> proto::Generation {
    proto::Generation {
        number: generation.number,
        time: time(generation.time),
        // Spelt as `plimsoll history` spells it in JSON.
        verdict: json!(generation.verdict)
            .as_str()
            .unwrap_or_default()
            .into(),
        failure: generation.failure.map(failure),
        changes: generation.changes,
        name: generation.name.unwrap_or_default(),
        settings: generation.settings,
        proof: generation.proof.map(|it| it.message).unwrap_or_default(),
        boot_proof: generation
            .boot_proof
            .map(|it| it.message)
            .unwrap_or_default(),
    }
}

pub fn pass(report: &PassReport) -> proto::Pass {
    proto::Pass {
        generation: report.generation.clone().unwrap_or_default(),
        states: report.states.steps.iter().map(state).collect(),
        failure: report.summary().failure().map(failure),
    }
}

fn state(step: &StepReport) -> proto::State {
    let outcome = match step.result() {
        Some(false) => state::Outcome::Failed,
        None => state::Outcome::Pending,
        Some(true) if step.changed() => state::Outcome::Changed,
        Some(true) if step.outcome == StepOutcome::Deferred => state::Outcome::Deferred,
        Some(true) => state::Outcome::Unchanged,
    };
    let changes = step.changed().then(|| json!(step.changes).to_string());

    proto::State {
        key: step.label.key(),
        outcome: outcome.into(),
        reason: salt_json::reason(step)
            .map(|reason| reason.to_string())
            .unwrap_or_default(),
        comment: step.comment.clone(),
        changes_json: changes.unwrap_or_default(),
    }
}

fn failure(failure: Failure) -> proto::Failure {
    proto::Failure {
        reason: failure.reason.to_string(),
        message: failure.message,
    }
}

/// RFC 3339, to the second.
fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}
