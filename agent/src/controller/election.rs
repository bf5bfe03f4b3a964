//! Elects one leader among the instances of a controller, through a Kubernetes Lease.
//! The leader's work is dropped, wherever it stands, before another instance may begin.

use std::pin::Pin;

use jiff::Timestamp;
use plimsoll_core::Failure;
use plimsoll_remote::kube::{Kube, Lease};

/// One instance's part in the election.
pub struct Election<'a> {
    kube: &'a Kube,
    lease: Lease,
}

impl<'a> Election<'a> {
    /// For the Lease of this name, in the controller's namespace.
    pub fn new(kube: &'a Kube, name: &str) -> Self {
        let lease = Lease::new(&namespace(kube), name, identity());
        Self { kube, lease }
    }

    /// Waits for the Lease, and does `work` for as long as it is ours. Gives why that ended.
    pub async fn lead(&mut self, work: Pin<Box<dyn Future<Output = Failure> + '_>>) -> Failure {
        self.lease.acquire(self.kube).await;

        tokio::select! {
            // First, so that a leader that was frozen stops before it acts.
            biased;
            lost = self.lease.hold(self.kube) => lost,
            failure = work => failure,
        }
    }

    /// Lets the next leader start at once. If that fails, the Lease runs out by itself.
    pub async fn resign(&self) {
        let _ = tokio::time::timeout(Lease::RETRY, self.lease.release(self.kube)).await;
    }
}

/// Where a controller keeps its Lease and its records.
pub fn namespace(kube: &Kube) -> String {
    kube.namespace().unwrap_or_else(|| "kube-system".into())
}

/// Different after a restart, when the host's name and the process id may both be the same.
fn identity() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}_{}", host.display(), Timestamp::now().as_nanosecond())
}
