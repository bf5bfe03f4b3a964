//! The gRPC API of `proto/agent`, and the standard health service.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use plimsoll_core::node::{Generation, History};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::machine::Host;
use plimsoll_proto::agent::agent_server::{self, AgentServer};
use plimsoll_proto::agent::{self as proto, state::Outcome};
use plimsoll_proto::health::health_check_response::ServingStatus;
use plimsoll_proto::health::health_server::{self, Health, HealthServer};
use plimsoll_proto::health::{HealthCheckRequest, HealthCheckResponse};
use plimsoll_remote::grpc;
use serde_json::Value;
use tokio::net::UnixListener;
use tokio::sync::{Mutex, Semaphore};
use tonic::codegen::Service;
use tonic::{Request, Response, Status};

use super::pass::{Finished, Order, Pass};
use super::{Agent, Purpose, Snapshot};

const MAX_CONNECTIONS: usize = 64;

type Answer<T> = Result<Response<T>, Status>;

struct Api {
    agent: Arc<Agent>,
    planning: Mutex<()>,
}

pub async fn serve(listener: UnixListener, agent: Arc<Agent>) {
    let api = Arc::new(Api {
        agent,
        planning: Mutex::new(()),
    });
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let own_user = nix::unistd::geteuid().as_raw();
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        // The socket's mode says the same, but anyone who can may change a mode.
        if !stream
            .peer_cred()
            .is_ok_and(|peer| peer.uid() == 0 || peer.uid() == own_user)
        {
            continue;
        }
        let (agent, health) = (
            AgentServer::from_arc(api.clone()),
            HealthServer::from_arc(api.clone()),
        );
        tokio::spawn(async move {
            let route = |request: tonic::codegen::http::Request<_>| {
                let for_health =
                    request.uri().path().split('/').nth(1) == Some(health_server::SERVICE_NAME);
                if for_health {
                    health.clone().call(request)
                } else {
                    agent.clone().call(request)
                }
            };
            grpc::serve(Box::new(stream), &route).await;
            drop(slot);
        });
    }
}

impl Api {
    /// The view now, and each time that it changes.
    fn follow<T: Clone + PartialEq + Send + 'static>(
        &self,
        view: impl Fn(&Snapshot) -> T + Send + 'static,
    ) -> BoxStream<'static, Result<T, Status>> {
        Box::pin(stream::unfold(
            (self.agent.snapshot.clone(), view, None),
            async |(mut snapshots, view, sent)| {
                loop {
                    let now = view(&snapshots.borrow_and_update());
                    if sent.as_ref() != Some(&now) {
                        return Some((Ok(now.clone()), (snapshots, view, Some(now))));
                    }
                    snapshots.changed().await.ok()?;
                }
            },
        ))
    }
}

#[tonic::async_trait]
impl agent_server::Agent for Api {
    type WatchStatusStream = BoxStream<'static, Result<proto::Status, Status>>;

    async fn get_status(&self, _: Request<proto::GetStatusRequest>) -> Answer<proto::Status> {
        Ok(Response::new(status(&self.agent.snapshot.borrow())))
    }

    async fn watch_status(
        &self,
        _: Request<proto::WatchStatusRequest>,
    ) -> Answer<Self::WatchStatusStream> {
        Ok(Response::new(self.follow(status)))
    }

    async fn get_capacity(&self, _: Request<proto::GetCapacityRequest>) -> Answer<proto::Capacity> {
        let measured = match &*self.agent.measured.borrow() {
            Some(Ok(report)) => serde_json::json!(report),
            Some(Err(failure)) => return Err(Status::unavailable(&failure.message)),
            None => {
                return Err(Status::unavailable(
                    "the agent has not measured the machine yet",
                ));
            }
        };
        Ok(Response::new(proto::Capacity {
            capacity: Some(resources(&measured["capacity"])),
            allocatable: Some(resources(&measured["allocatable"])),
            hardware_json: measured["hardware"].to_string(),
        }))
    }

    async fn get_history(&self, _: Request<proto::GetHistoryRequest>) -> Answer<proto::History> {
        let history = History::load(&Host::new(
            self.agent.target.root(),
            self.agent.state.clone(),
        ));
        let History {
            current,
            generations,
        } = history.map_err(|failure| Status::internal(failure.message))?;
        Ok(Response::new(proto::History {
            current,
            generations: generations.into_iter().map(generation).collect(),
        }))
    }

    async fn plan(&self, _: Request<proto::PlanRequest>) -> Answer<proto::Pass> {
        let _one_at_a_time = self.planning.lock().await;
        let started = Pass::start(&self.agent, Order::Look);
        Ok(Response::new(pass(
            &started
                .map_err(|failure| Status::internal(failure.message))?
                .finish()
                .await,
        )))
    }

    async fn apply(&self, _: Request<proto::ApplyRequest>) -> Answer<proto::Pass> {
        if !self.agent.manages() {
            return Err(Status::failed_precondition(
                "the agent changes nothing without `manage = true`",
            ));
        }
        let progressing = self.agent.snapshot.borrow().conditions.progressing.clone();
        if matches!(progressing.reason, Reason::Paused | Reason::Leaving) {
            return Err(Status::failed_precondition(progressing.message));
        }
        let finished = self.agent.request_pass(Purpose::Caller).await.await;
        Ok(Response::new(pass(&*finished.map_err(|_| {
            Status::aborted("the node is leaving, or the agent stopping")
        })?)))
    }
}

#[tonic::async_trait]
impl Health for Api {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Answer<HealthCheckResponse> {
        match health(&request.get_ref().service, &self.agent.snapshot.borrow()) {
            unknown if unknown.status() == ServingStatus::ServiceUnknown => {
                Err(Status::not_found("unknown service"))
            }
            known => Ok(Response::new(known)),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Answer<Self::WatchStream> {
        let service = request.into_inner().service;
        Ok(Response::new(
            self.follow(move |snapshot| health(&service, snapshot)),
        ))
    }
}

/// The agent serves whenever it answers; `node` only while the node is available.
fn health(service: &str, snapshot: &Snapshot) -> HealthCheckResponse {
    let status = match service {
        "" | agent_server::SERVICE_NAME => ServingStatus::Serving,
        "node" if snapshot.conditions.available.holds == Some(true) => ServingStatus::Serving,
        "node" => ServingStatus::NotServing,
        _ => ServingStatus::ServiceUnknown,
    };
    HealthCheckResponse {
        status: status.into(),
    }
}

fn status(snapshot: &Snapshot) -> proto::Status {
    let conditions = snapshot
        .conditions
        .by_type()
        .map(|(name, condition)| proto::Condition {
            r#type: name.into(),
            status: condition.status().into(),
            reason: condition.reason.to_string(),
            message: condition.message.clone(),
            since: format!("{:.0}", condition.since),
        });
    proto::Status {
        conditions: conditions.into(),
        generation: snapshot
            .last
            .as_ref()
            .and_then(|report| report.generation.clone())
            .unwrap_or_default(),
        paused_until: snapshot
            .paused_until
            .map(|until| format!("{until:.0}"))
            .unwrap_or_default(),
    }
}

fn resources(measured: &Value) -> proto::Resources {
    proto::Resources {
        cpu_millis: measured["cpu_millis"].as_u64(),
        memory_bytes: measured["memory_bytes"].as_u64(),
        ephemeral_storage_bytes: measured["ephemeral_storage_bytes"].as_u64(),
        pods: measured["pods"].as_u64(),
    }
}

fn failure(failure: Failure) -> proto::Failure {
    proto::Failure {
        reason: failure.reason.to_string(),
        message: failure.message,
    }
}

fn generation(generation: Generation) -> proto::Generation {
    proto::Generation {
        number: generation.number,
        time: format!("{:.0}", generation.time),
        verdict: serde_json::json!(generation.verdict)
            .as_str()
            .unwrap_or_default()
            .into(),
        failure: generation.failure.map(failure),
        changes: generation.changes,
    }
}

fn pass(finished: &Finished) -> proto::Pass {
    proto::Pass {
        generation: finished.report.generation.clone().unwrap_or_default(),
        states: finished
            .states
            .as_object()
            .into_iter()
            .flatten()
            .map(state)
            .collect(),
        failure: finished.report.failure().map(failure),
    }
}

fn state((key, state): (&String, &Value)) -> proto::State {
    let text = |name: &str| state[name].as_str().unwrap_or_default().to_owned();
    let changes = state["changes"]
        .as_object()
        .filter(|changes| !changes.is_empty());
    let outcome = match (state["result"].as_bool(), changes) {
        (Some(false), _) => Outcome::Failed,
        (None, _) => Outcome::Pending,
        (Some(true), Some(_)) => Outcome::Changed,
        (Some(true), None) if state["deferred"] == true => Outcome::Deferred,
        (Some(true), None) => Outcome::Unchanged,
    };
    proto::State {
        key: key.clone(),
        outcome: outcome.into(),
        reason: text("reason"),
        comment: text("comment"),
        changes_json: changes
            .map(|_| state["changes"].to_string())
            .unwrap_or_default(),
    }
}
