//! Cinder: the project's quota of volumes.

use super::Session;
use super::discovery::VersionedEndpoint;
use super::quota_set::{self, QuotaSet};
use crate::http::{HttpError, escape};

const SERVICE_TYPES: &[&str] = &["block-storage", "volumev3", "block-store", "volume"];

/// Remembers where Cinder's v3 API is.
pub(super) struct Cinder {
    endpoint: VersionedEndpoint,
}

impl Cinder {
    /// Contacts nothing yet.
    pub fn new() -> Self {
        Self {
            endpoint: VersionedEndpoint::new(SERVICE_TYPES, "v3"),
        }
    }

    /// Holds `volumes` and `gigabytes`, among others.
    pub async fn quota(&self, session: &Session, project: &str) -> Result<QuotaSet, HttpError> {
        loop {
            let root = self.endpoint.root(session).await?;
            let url = format!("{root}/os-quota-sets/{}?usage=true", escape(project));

            match quota_set::read(session, &url).await {
                Err(error) if self.endpoint.recovers_from(session, &error).await? => continue,
                quotas => return quotas,
            }
        }
    }
}
