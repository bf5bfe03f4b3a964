//! Neutron: the project's quota of ports and floating IPs.

use super::Session;
use super::quota_set::{self, QuotaSet};
use crate::http::{HttpError, escape};

/// Holds `port` and `floatingip`, among others.
pub(super) async fn quota(session: &Session, project: &str) -> Result<QuotaSet, HttpError> {
    let endpoint = session.endpoint(&["network"]).await?;
    let root = endpoint.trim_end_matches("/v2.0");
    let url = format!("{root}/v2.0/quotas/{}/details", escape(project));

    match quota_set::read(session, &url).await {
        // Neutron knows this call by two spellings.
        Err(error) if error.status() == Some(404) => {
            quota_set::read(session, &format!("{url}.json")).await
        }
        quotas => quotas,
    }
}
