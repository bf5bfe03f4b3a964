//! Leadership through a Kubernetes Lease. Another holder's expiry is timed on our own monotonic
//! clock, from when we last saw its Lease change, so the machines' clocks need not agree.
//! The rule and the three durations are client-go's:
//! <https://pkg.go.dev/k8s.io/client-go/tools/leaderelection>.

use std::time::Duration;

use jiff::Timestamp;
use plimsoll_core::{Failure, Reason};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Kube;
use crate::http::{HttpError, escape};

/// One instance's claim to a Lease.
pub struct Lease {
    collection: String,
    name: String,
    identity: String,
    /// The holder's last write, and when we first saw it.
    observed: Option<(LeaseSpec, Instant)>,
}

#[derive(Deserialize)]
struct LeaseObject {
    /// Sent back as it came, so that its `resourceVersion` guards the write.
    metadata: Value,
    #[serde(default)]
    spec: LeaseSpec,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<u64>,
    acquire_time: Option<String>,
    renew_time: Option<String>,
    lease_transitions: Option<u64>,
}

impl Lease {
    /// How long the others wait for a leader that has stopped renewing.
    pub const DURATION: Duration = Duration::from_secs(15);
    /// A leader that has not renewed for this long must stop, well before another may start.
    pub const DEADLINE: Duration = Duration::from_secs(10);
    /// The time between two claims.
    pub const RETRY: Duration = Duration::from_secs(2);

    /// Sends nothing. No two running instances may share an `identity`.
    pub fn new(namespace: &str, name: &str, identity: String) -> Self {
        let namespace = escape(namespace);

        Self {
            collection: format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
            name: name.to_owned(),
            identity,
            observed: None,
        }
    }

    /// Waits until it is ours.
    pub async fn acquire(&mut self, kube: &Kube) {
        let mut last_logged = String::new();

        loop {
            let why_not = match timeout(Self::DEADLINE / 2, self.claim(kube)).await {
                Ok(Ok(true)) => break,
                Ok(Ok(false)) => "another instance leads".to_owned(),
                Ok(Err(error)) => error.message,
                Err(_) => "the API server does not answer".to_owned(),
            };

            if why_not != last_logged {
                tracing::info!("waiting for Lease {}: {why_not}", self.name);
                last_logged = why_not;
            }
            sleep(Self::RETRY).await;
        }

        tracing::info!("leading, as {}", self.identity);
    }

    /// Renews it, and returns only when the caller must stop leading.
    pub async fn hold(&mut self, kube: &Kube) -> Failure {
        let mut cause = "the API server did not answer in time".to_owned();
        let mut renewed_at = Instant::now();

        loop {
            sleep(Self::RETRY).await;

            // A renewal counts from when it was asked for, since the others may see it from then.
            let asked_at = Instant::now();
            match timeout_at(renewed_at + Self::DEADLINE, self.claim(kube)).await {
                Ok(Ok(true)) => renewed_at = asked_at,
                Ok(Ok(false)) => return self.lost("another instance took it"),
                Ok(Err(error)) if renewed_at.elapsed() + Self::RETRY < Self::DEADLINE => {
                    cause = error.message;
                }
                _ => return self.lost(&cause),
            }
        }
    }

    /// Takes or renews it. `false` if another holds it.
    pub async fn claim(&mut self, kube: &Kube) -> Result<bool, HttpError> {
        // A conflict need not mean a rival: a label may have been added, or an earlier renewal
        // whose answer was lost may have landed. Only another read can tell.
        let mut has_conflicted = false;
        loop {
            match self.read_and_claim(kube).await {
                Err(error) if error.status() == Some(409) && !has_conflicted => {
                    has_conflicted = true;
                }
                claimed => return claimed,
            }
        }
    }

    async fn read_and_claim(&mut self, kube: &Kube) -> Result<bool, HttpError> {
        let written = match self.read(kube).await? {
            None => {
                let lease = LeaseObject {
                    metadata: json!({"name": self.name}),
                    spec: self.claimed_spec(None),
                };
                kube.create(&self.collection, &lease.to_json()).await
            }
            Some(mut lease) => {
                if !self.may_claim(&lease.spec) {
                    return Ok(false);
                }
                lease.spec = self.claimed_spec(Some(&lease.spec));
                kube.put(&self.path(), &lease.to_json()).await
            }
        };

        written.map(|_| true)
    }

    /// Lets the next leader start at once. Does nothing if it is not ours.
    pub async fn release(&self, kube: &Kube) -> Result<(), HttpError> {
        if let Some(mut lease) = self.read(kube).await?
            && lease.spec.holder() == self.identity
        {
            lease.spec.holder_identity = Some(String::new());
            kube.put(&self.path(), &lease.to_json()).await?;
        }
        Ok(())
    }

    async fn read(&self, kube: &Kube) -> Result<Option<LeaseObject>, HttpError> {
        match kube.find(&self.path()).await? {
            Some(reply) => reply.json().map(Some),
            None => Ok(None),
        }
    }

    fn may_claim(&mut self, spec: &LeaseSpec) -> bool {
        spec.holder().is_empty() || spec.holder() == self.identity || self.has_expired(spec)
    }

    fn has_expired(&mut self, spec: &LeaseSpec) -> bool {
        // Any change starts the count again.
        self.observed.take_if(|(observed, _)| observed != spec);
        let (_, unchanged_since) = self
            .observed
            .get_or_insert_with(|| (spec.clone(), Instant::now()));

        let duration = spec.lease_duration_seconds.map(Duration::from_secs);
        unchanged_since.elapsed() >= duration.unwrap_or(Self::DURATION)
    }

    /// What to write in place of `old`, to hold the Lease from now.
    fn claimed_spec(&self, old: Option<&LeaseSpec>) -> LeaseSpec {
        let now = format!("{:.6}", Timestamp::now());
        let mut acquire_time = None;
        let mut transitions = 0;

        if let Some(old) = old {
            transitions = old.lease_transitions.unwrap_or(0);
            if old.holder() == self.identity {
                acquire_time = old.acquire_time.clone();
            } else {
                transitions = transitions.saturating_add(1);
            }
        }

        LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(Self::DURATION.as_secs()),
            acquire_time: acquire_time.or(Some(now.clone())),
            renew_time: Some(now),
            lease_transitions: Some(transitions),
        }
    }

    fn lost(&self, cause: &str) -> Failure {
        Failure::cannot(Reason::LeaseLost, "renew Lease", &self.name, cause)
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, escape(&self.name))
    }
}

impl LeaseObject {
    fn to_json(&self) -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": self.metadata,
            "spec": {
                "holderIdentity": self.spec.holder_identity,
                "leaseDurationSeconds": self.spec.lease_duration_seconds,
                "acquireTime": self.spec.acquire_time,
                "renewTime": self.spec.renew_time,
                "leaseTransitions": self.spec.lease_transitions,
            },
        })
    }
}

impl LeaseSpec {
    /// Empty if nobody holds it.
    fn holder(&self) -> &str {
        self.holder_identity.as_deref().unwrap_or_default()
    }
}
