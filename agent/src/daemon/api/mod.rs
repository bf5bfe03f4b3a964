//! The gRPC API of `proto/agent`, and the standard health service.

mod replies;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use plimsoll_core::agent::AgentStatus;
use plimsoll_core::node::GenerationHistory;
use plimsoll_host::machine::Host;
use plimsoll_proto::agent as proto;
use plimsoll_proto::agent::agent_server::{self, AgentServer};
use plimsoll_proto::health::health_check_response::ServingStatus;
use plimsoll_proto::health::health_server::{self, Health, HealthServer};
use plimsoll_proto::health::{HealthCheckRequest, HealthCheckResponse};
use plimsoll_remote::server::grpc;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tonic::codegen::{Service, http};
use tonic::{Request, Response, Status};

use super::pass_process::PassProcess;
use super::{Message, Shared};

const MAX_CONNECTIONS: usize = 64;
/// For when the process has run out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

type Reply<T> = Result<Response<T>, Status>;
type ReplyStream<T> = BoxStream<'static, Result<T, Status>>;

struct Api {
    shared: Arc<Shared>,
    /// Held during a `Plan`, so that callers cannot start any number of processes.
    planning: Mutex<()>,
}

/// Never returns.
pub async fn serve(listener: UnixListener, shared: Arc<Shared>) {
    let api = Arc::new(Api {
        shared,
        planning: Mutex::new(()),
    });
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));

    while let Ok(slot) = slots.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) if is_trusted(&stream) => {
                drop(tokio::spawn(serve_connection(stream, api.clone(), slot)))
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

/// The socket's mode says the same, but anyone who can may change a mode.
fn is_trusted(stream: &UnixStream) -> bool {
    let own_user = nix::unistd::geteuid().as_raw();
    stream
        .peer_cred()
        .is_ok_and(|peer| peer.uid() == 0 || peer.uid() == own_user)
}

async fn serve_connection(stream: UnixStream, api: Arc<Api>, _slot: OwnedSemaphorePermit) {
    let agent = AgentServer::from_arc(api.clone());
    let health = HealthServer::from_arc(api);

    grpc::serve(Box::new(stream), &|request: http::Request<_>| {
        if request.uri().path().split('/').nth(1) == Some(health_server::SERVICE_NAME) {
            health.clone().call(request)
        } else {
            agent.clone().call(request)
        }
    })
    .await;
}

/// Sends a view of the status now, and each time that the view changes.
struct StatusFollower<T> {
    statuses: watch::Receiver<AgentStatus>,
    view: Box<dyn Fn(&AgentStatus) -> T + Send>,
    sent: Option<T>,
}

impl<T: Clone + PartialEq> StatusFollower<T> {
    async fn next(mut self) -> Option<(Result<T, Status>, Self)> {
        loop {
            let view = (self.view)(&self.statuses.borrow_and_update());
            if self.sent.as_ref() != Some(&view) {
                self.sent = Some(view.clone());
                return Some((Ok(view), self));
            }
            self.statuses.changed().await.ok()?;
        }
    }
}

impl Api {
    fn follow<T: Clone + PartialEq + Send + 'static>(
        &self,
        view: impl Fn(&AgentStatus) -> T + Send + 'static,
    ) -> Reply<ReplyStream<T>> {
        let follower = StatusFollower {
            statuses: self.shared.status.subscribe(),
            view: Box::new(view),
            sent: None,
        };
        Ok(Response::new(Box::pin(stream::unfold(
            follower,
            StatusFollower::next,
        ))))
    }
}

#[tonic::async_trait]
impl agent_server::Agent for Api {
    type WatchStatusStream = ReplyStream<proto::Status>;

    async fn get_status(&self, _: Request<proto::GetStatusRequest>) -> Reply<proto::Status> {
        Ok(Response::new(replies::status(&self.shared.status.borrow())))
    }

    async fn watch_status(
        &self,
        _: Request<proto::WatchStatusRequest>,
    ) -> Reply<Self::WatchStatusStream> {
        self.follow(replies::status)
    }

    async fn get_capacity(&self, _: Request<proto::GetCapacityRequest>) -> Reply<proto::Capacity> {
        match &*self.shared.capacity.borrow() {
            Some(Ok(report)) => Ok(Response::new(replies::capacity(report))),
            Some(Err(failure)) => Err(Status::unavailable(&failure.message)),
            None => Err(Status::unavailable(
                "the agent has not measured the machine yet",
            )),
        }
    }

    async fn get_history(&self, _: Request<proto::GetHistoryRequest>) -> Reply<proto::History> {
        let host = Host::new(self.shared.target.root(), self.shared.state.clone());
        let history =
            GenerationHistory::load(&host).map_err(|failure| Status::internal(failure.message))?;
        Ok(Response::new(replies::history(history)))
    }

    /// Like `apply --dry-run`, it is a person's own request, so a pause does not hold it.
    async fn plan(&self, _: Request<proto::PlanRequest>) -> Reply<proto::Pass> {
        let _one_at_a_time = self.planning.lock().await;
        let report = PassProcess::dry_run(&self.shared, None).await;
        Ok(Response::new(replies::pass(&report)))
    }

    async fn apply(&self, _: Request<proto::ApplyRequest>) -> Reply<proto::Pass> {
        if !self.shared.config().manage {
            return Err(Status::failed_precondition(
                "the agent changes nothing without `manage = true`",
            ));
        }
        if let Some(refusal) = self.shared.status.borrow().refusal_to_apply() {
            return Err(Status::failed_precondition(refusal));
        }

        let (caller, report) = oneshot::channel();
        self.shared.send(Message::Apply(caller)).await;
        match report.await {
            Ok(report) => Ok(Response::new(replies::pass(&report))),
            Err(_) => Err(Status::aborted(
                "the node is leaving, or the agent stopping",
            )),
        }
    }
}

#[tonic::async_trait]
impl Health for Api {
    type WatchStream = ReplyStream<HealthCheckResponse>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Reply<HealthCheckResponse> {
        let health = replies::health(&request.get_ref().service, &self.shared.status.borrow());
        match health.status() {
            ServingStatus::ServiceUnknown => Err(Status::not_found("unknown service")),
            _ => Ok(Response::new(health)),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Reply<Self::WatchStream> {
        let service = request.into_inner().service;
        self.follow(move |status| replies::health(&service, status))
    }
}
