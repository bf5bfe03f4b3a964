//! Whether the kubelet still reaches its API server after a change.
//!
//! One that is cut off, say by a proxy, stays healthy and starts static pods. But its Node turns
//! NotReady, and its pods are evicted. plimsoll asks the same server with the same credential, so
//! a server that answers plimsoll and no longer hears the kubelet points to the change.

use std::time::Duration;

use jiff::Timestamp;

use super::health::HealthResult;
use super::probe::NodeIdentity;
use super::transaction::Transaction;
use crate::node::Component;
use crate::node::effective::NodeConfig;
use crate::{Failure, Reason};

/// The default of `nodeLeaseDurationSeconds`. A kubelet renews its Lease four times as often: see
/// <https://kubernetes.io/docs/reference/node/node-status/#heartbeats>.
const LEASE_SECONDS: u64 = 40;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The Node's Lease, as it was once the new kubelet answered.
pub(super) struct LeaseWatch {
    identity: NodeIdentity,
    renewed_at: Option<Timestamp>,
    /// Readings of [`crate::machine::Machine::elapsed`].
    began: Duration,
    until: Duration,
}

impl Transaction<'_> {
    /// Whether the kubelet has lately renewed its Lease. It stamps that by this machine's clock.
    pub fn is_heard(&self, node: &NodeConfig) -> bool {
        let Some((_, Some(renewed_at))) = self.read_lease(node) else {
            return false;
        };
        let age = self.options.now.duration_since(renewed_at).as_secs();
        age < lease_seconds(node) as i64
    }

    /// `None` if the kubelet has no API server now, or that does not answer plimsoll either. If the
    /// change has spoilt the kubeconfig, the one from `before` still serves.
    pub fn watch_lease(&self, before: &NodeConfig, after: &NodeConfig) -> Option<LeaseWatch> {
        let new = NodeIdentity::of(self.machine, after)?;
        let is_same = NodeIdentity::of(self.machine, before) == Some(new);
        let (identity, renewed_at) = match self.read_lease(after) {
            None if !is_same => self.read_lease(before)?,
            found => found?,
        };

        let began = self.machine.elapsed();
        Some(LeaseWatch {
            identity,
            renewed_at,
            began,
            until: began + Duration::from_secs(lease_seconds(after)),
        })
    }

    /// Waits for the next renewal. One question without an answer clears the change.
    pub fn await_renewal(&self, watch: &LeaseWatch) -> HealthResult {
        let prober = self.options.prober;
        while prober.lease_renewed_at(&watch.identity) == Ok(watch.renewed_at) {
            let now = self.machine.elapsed();
            if now >= watch.until {
                let message = format!(
                    "the kubelet no longer reaches its API server, which does answer plimsoll: \
                     it has not renewed its Lease for {} s",
                    (now - watch.began).as_secs()
                );
                return Err((Component::Kubelet, Failure::new(Reason::Unhealthy, message)));
            }
            self.machine.sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn read_lease(&self, node: &NodeConfig) -> Option<(NodeIdentity, Option<Timestamp>)> {
        let identity = NodeIdentity::of(self.machine, node)?.ok()?;
        let renewed_at = self.options.prober.lease_renewed_at(&identity).ok()?;
        Some((identity, renewed_at))
    }
}

/// At least the default, since a kubelet that has just started needs some seconds.
fn lease_seconds(node: &NodeConfig) -> u64 {
    let settings = &node.program(Component::Kubelet).settings.value;
    let configured = settings["nodeLeaseDurationSeconds"].as_u64();
    configured
        .unwrap_or(0)
        .clamp(LEASE_SECONDS, u32::MAX.into())
}
