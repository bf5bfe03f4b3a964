//! The controller's probes, which answer from its first moment. `/healthz` shows that its event
//! loop turns. `/readyz` shows that it can answer the autoscaler, or says what it waits for.

use std::sync::Arc;

use plimsoll_core::Failure;
use plimsoll_remote::http::StatusCode;
use plimsoll_remote::server;
use tokio::sync::watch;

use super::controller::GroupController;
use super::listen::listen;

/// How far the controller has come.
pub struct Health {
    stage: watch::Sender<Stage>,
}

enum Stage {
    /// With the reason that it has not been found.
    FindingCluster(String),
    Running(Arc<GroupController>),
}

impl Health {
    /// Serves the probes, if there is an `address`.
    pub async fn start(address: Option<&str>) -> Result<Self, Failure> {
        let (stage, seen) = watch::channel(Stage::FindingCluster("no answer yet".into()));

        if let Some(address) = address {
            let listener = listen(address).await?;
            let pages = Arc::new(move |path: &str| seen.borrow().page(path));
            tokio::spawn(server::metrics::serve_pages(listener, pages));
        }
        Ok(Self { stage })
    }

    /// A try to find the cluster has failed for this `cause`.
    pub fn cloud_failed(&self, cause: &str) {
        self.stage.send_replace(Stage::FindingCluster(cause.into()));
    }

    /// From now on it is as ready as this controller is.
    pub(super) fn follow(&self, controller: Arc<GroupController>) {
        self.stage.send_replace(Stage::Running(controller));
    }
}

impl Stage {
    fn page(&self, path: &str) -> (StatusCode, String) {
        match (path, self.awaited()) {
            ("/healthz", _) | ("/readyz", None) => (StatusCode::OK, "ok\n".into()),
            ("/readyz", Some(awaited)) => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("waiting for {awaited}\n"),
            ),
            _ => (
                StatusCode::NOT_FOUND,
                "only /healthz and /readyz are served\n".into(),
            ),
        }
    }

    /// A controller whose later reads fail stays ready: it still answers, and its metrics are
    /// what raises the alarm.
    fn awaited(&self) -> Option<String> {
        match self {
            Self::FindingCluster(cause) => Some(format!("the cloud: {cause}")),
            Self::Running(controller) if !controller.is_leading() => Some("the Lease".into()),
            Self::Running(controller) if controller.latest_view().is_none() => {
                Some("the first read of the cluster and its record".into())
            }
            Self::Running(_) => None,
        }
    }
}
