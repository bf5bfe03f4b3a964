//! Keystone's unified limits, which a cloud may use in place of Nova's own quota.
//! Logging in is [`Session`]'s job.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::fields::LooseInt;
use super::session::is_unavailable;
use super::{Session, nova};
use crate::http::{ErrorKind, HttpError, Request};

/// The aliases make it fit `/registered_limits` as well as `/limits`.
#[derive(Deserialize)]
struct LimitList {
    #[serde(alias = "registered_limits")]
    limits: Vec<Limit>,
    truncated: Option<bool>,
}

#[derive(Deserialize)]
struct Limit {
    resource_name: String,
    #[serde(alias = "default_limit")]
    resource_limit: LooseInt,
    service_id: Option<String>,
    region_id: Option<String>,
    project_id: Option<String>,
    domain_id: Option<String>,
}

/// What a limit must be filed under to bind us.
struct LimitScope<'a> {
    service_id: Option<String>,
    region: Option<String>,
    project: &'a str,
}

/// Nova's limits by resource name: the project's own over the registered ones.
/// Empty if the cloud has none, or keeps them from us.
pub(super) async fn compute_limits(
    session: &Session,
    project: &str,
) -> Result<BTreeMap<String, i64>, HttpError> {
    let scope = LimitScope::of_nova(session, project).await?;
    let keystone = session.login().identity_url();

    let mut limits = BTreeMap::new();
    for list in ["registered_limits", "limits"] {
        match read_limits(session, &format!("{keystone}/{list}"), &scope).await {
            Err(error) if is_unavailable(&error) => {}
            found => limits.extend(found?),
        }
    }
    Ok(limits)
}

async fn read_limits(
    session: &Session,
    url: &str,
    scope: &LimitScope<'_>,
) -> Result<Vec<(String, i64)>, HttpError> {
    let mut reply = session.get(url).await?;
    let mut list: LimitList = reply.json()?;

    // Keystone has no pages: it cuts a list at the operator's `list_limit`. One service's may fit.
    if let (Some(true), Some(service_id)) = (list.truncated, &scope.service_id) {
        reply = session
            .read(Request::get(url).query("service_id", service_id))
            .await?;
        list = reply.json()?;
    }
    if list.truncated == Some(true) {
        return Err(reply.lacks("end: Keystone cut the list short at its `list_limit`"));
    }

    let mut limits = Vec::new();
    for limit in list
        .limits
        .into_iter()
        .filter(|limit| scope.includes(limit))
    {
        let Some(amount) = limit.resource_limit.0 else {
            return Err(reply.lacks(&format!("number for {}", limit.resource_name)));
        };
        limits.push((limit.resource_name, amount));
    }
    Ok(limits)
}

impl<'a> LimitScope<'a> {
    async fn of_nova(session: &Session, project: &'a str) -> Result<Self, HttpError> {
        let (service_id, region) = match session.in_catalog(nova::SERVICE_TYPES).await {
            Ok(nova) => (nova.service_id, nova.region),
            // The login may name a Nova that the catalog lacks.
            Err(error) if error.kind == ErrorKind::NoEndpoint => (None, None),
            Err(error) => return Err(error),
        };

        Ok(Self {
            service_id,
            region,
            project,
        })
    }

    fn includes(&self, limit: &Limit) -> bool {
        let is_for_a_domain = limit.domain_id.is_some() && limit.project_id.is_none();

        !is_for_a_domain
            && agrees(limit.service_id.as_deref(), self.service_id.as_deref())
            && agrees(limit.region_id.as_deref(), self.region.as_deref())
            && agrees(limit.project_id.as_deref(), Some(self.project))
    }
}

/// What either side leaves open matches anything.
fn agrees(theirs: Option<&str>, ours: Option<&str>) -> bool {
    theirs.is_none() || ours.is_none() || theirs == ours
}
