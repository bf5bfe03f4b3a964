//! Leadership through a Kubernetes Lease. Another holder's expiry is timed on our own monotonic
//! clock, from when we last saw its Lease change, so the machines' clocks need not agree.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::{Failure, Reason};
use serde_json::{Value, json};

use super::api::{number, text};
use crate::http::{Error, escape};
use crate::kube::Kube;

pub struct Lease {
    collection: String,
    name: String,
    identity: String,
    /// The holder's last write, and when we first saw it.
    seen: Option<(Value, Instant)>,
}

impl Lease {
    pub const DURATION: Duration = Duration::from_secs(15);
    /// A leader that has not renewed for this long must stop, well before another may start.
    pub const DEADLINE: Duration = Duration::from_secs(10);
    pub const RETRY: Duration = Duration::from_secs(2);

    pub fn new(namespace: &str, name: &str, identity: String) -> Self {
        let collection = format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            escape(namespace)
        );
        Self {
            collection,
            name: name.to_owned(),
            identity,
            seen: None,
        }
    }

    /// Waits until it is ours.
    pub async fn acquire(&mut self, kube: &Kube) {
        let mut said = String::new();
        loop {
            let waiting = match tokio::time::timeout(Self::DEADLINE / 2, self.claim(kube)).await {
                Ok(Ok(true)) => return tracing::info!("leading, as {}", self.identity),
                Ok(Ok(false)) => "another instance leads".to_owned(),
                Ok(Err(error)) => error.message,
                Err(_) => "the API server does not answer".to_owned(),
            };
            if std::mem::replace(&mut said, waiting) != said {
                tracing::info!("waiting for Lease {}: {said}", self.name);
            }
            tokio::time::sleep(Self::RETRY).await;
        }
    }

    /// Renews it, and returns only when the caller must stop leading.
    pub async fn hold(&mut self, kube: &Kube) -> Failure {
        let mut cause = "the API server did not answer in time".to_owned();
        let mut renewed = tokio::time::Instant::now();
        loop {
            tokio::time::sleep(Self::RETRY).await;
            let asked = tokio::time::Instant::now();
            match tokio::time::timeout_at(renewed + Self::DEADLINE, self.claim(kube)).await {
                Ok(Ok(true)) => renewed = asked,
                Ok(Err(error)) if renewed.elapsed() + Self::RETRY < Self::DEADLINE => {
                    cause = error.message
                }
                Ok(Ok(false)) => {
                    return Failure::cannot(
                        Reason::LeaseLost,
                        "renew Lease",
                        &self.name,
                        "another instance took it",
                    );
                }
                _ => return Failure::cannot(Reason::LeaseLost, "renew Lease", &self.name, cause),
            }
        }
    }

    /// Takes or renews it. `false` if another holds it.
    pub async fn claim(&mut self, kube: &Kube) -> Result<bool, Error> {
        let now = format!("{:.6}", Timestamp::now());
        let found = kube.get(&self.path()).await?;
        let exists = found.is_some();
        let new = || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.name}});
        let mut lease = found.unwrap_or_else(new);
        let old = lease["spec"].clone();
        let is_ours = old["holderIdentity"] == *self.identity;
        if !is_ours && !text(&old["holderIdentity"]).is_empty() && !self.has_expired(&old) {
            return Ok(false);
        }
        let Some(fields) = lease.as_object_mut() else {
            return Ok(false);
        };
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": Self::DURATION.as_secs(),
            "acquireTime": old["acquireTime"].as_str().filter(|_| is_ours).unwrap_or(&now),
            "renewTime": now,
            "leaseTransitions": number(&old["leaseTransitions"]).unwrap_or(0) + i64::from(exists && !is_ours),
        });
        fields.insert("spec".into(), spec);
        let written = if exists {
            kube.put(&self.path(), &lease).await
        } else {
            kube.create(&self.collection, &lease).await
        };
        match written {
            Err(error) if error.status() == Some(409) => Ok(false),
            written => written.map(|_| true),
        }
    }

    /// Lets the next leader start at once.
    pub async fn release(&self, kube: &Kube) -> Result<(), Error> {
        let ours = kube
            .get(&self.path())
            .await?
            .filter(|lease| lease["spec"]["holderIdentity"] == *self.identity);
        let Some(mut lease) = ours else { return Ok(()) };
        lease["spec"]["holderIdentity"] = "".into();
        kube.put(&self.path(), &lease).await.map(drop)
    }

    fn has_expired(&mut self, spec: &Value) -> bool {
        self.seen.take_if(|(seen, _)| seen != spec);
        let (_, since) = self
            .seen
            .get_or_insert_with(|| (spec.clone(), Instant::now()));
        since.elapsed()
            >= spec["leaseDurationSeconds"]
                .as_u64()
                .map_or(Self::DURATION, Duration::from_secs)
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, escape(&self.name))
    }
}
