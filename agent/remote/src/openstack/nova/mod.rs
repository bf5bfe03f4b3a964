//! Nova: the project's servers, flavors, quota, server groups and zones.

mod flavors;
mod servers;
mod zones;

use plimsoll_core::group::{Flavor, QuotaUsage};
use serde::Deserialize;

pub(super) use self::servers::ServerIndex;
pub(super) use self::zones::Aggregate;
use super::Session;
use super::cache::Cache;
use super::discovery::VersionedEndpoint;
use super::fields::{JsonTable, LooseInt};
use super::quota_set::{self, QuotaSet};
use super::session::is_unavailable;
use crate::http::{HttpError, escape};

/// Nova's type in the catalog.
pub(super) const SERVICE_TYPES: &[&str] = &["compute"];

/// Each quota's name, and the keys of its limit and its usage in `/limits`.
const ABSOLUTE_LIMITS: [(&str, &str, Option<&str>); 4] = [
    ("instances", "maxTotalInstances", Some("totalInstancesUsed")),
    ("cores", "maxTotalCores", Some("totalCoresUsed")),
    ("ram", "maxTotalRAMSize", Some("totalRAMUsed")),
    ("server_group_members", "maxServerGroupMembers", None),
];

/// Remembers where Nova's v2.1 API is, and the flavors that were read lately.
pub(super) struct Nova {
    endpoint: VersionedEndpoint,
    /// By the id or the name that was asked for. `None` for one that Nova does not have.
    flavors: Cache<Option<Flavor>>,
}

/// A group of servers with a scheduling policy. Its size has a quota of its own.
#[derive(Deserialize)]
pub(super) struct ServerGroup {
    pub name: Option<String>,
    /// The servers' ids.
    pub members: Vec<String>,
}

#[derive(Deserialize)]
struct ServerGroupList {
    server_groups: Vec<ServerGroup>,
}

#[derive(Deserialize)]
struct LimitsReply {
    limits: Limits,
}

#[derive(Deserialize)]
struct Limits {
    absolute: JsonTable,
}

#[derive(Deserialize)]
struct Link {
    rel: String,
    href: String,
}

impl Nova {
    /// Contacts nothing yet.
    pub fn new() -> Self {
        Self {
            endpoint: VersionedEndpoint::new(SERVICE_TYPES, "v2.1"),
            flavors: Cache::new(),
        }
    }

    /// Holds `instances`, `cores`, `ram` and `server_group_members`. Without a `project` they are
    /// those of the token's.
    pub async fn quota(
        &self,
        session: &Session,
        project: Option<&str>,
    ) -> Result<QuotaSet, HttpError> {
        let root = self.endpoint.root(session).await?;

        if let Some(project) = project {
            let detail_url = format!("{root}/os-quota-sets/{}/detail", escape(project));
            match quota_set::read(session, &detail_url).await {
                Err(error) if is_unavailable(&error) => {}
                quotas => return quotas,
            }
        }

        // This is open to more credentials, but leaves out what is reserved.
        let reply = session.get(&format!("{root}/limits")).await?;
        let LimitsReply { limits } = reply.json()?;
        quota_set::require_some(limits.to_quota_set(), &reply)
    }

    /// All of the project's.
    pub async fn server_groups(&self, session: &Session) -> Result<Vec<ServerGroup>, HttpError> {
        let root = self.endpoint.root(session).await?;
        let reply = session.get(&format!("{root}/os-server-groups")).await?;

        let ServerGroupList { server_groups } = reply.json()?;
        Ok(server_groups)
    }
}

impl Limits {
    fn to_quota_set(&self) -> QuotaSet {
        let mut quotas = QuotaSet::new();

        for (name, limit_key, used_key) in ABSOLUTE_LIMITS {
            let limit = LooseInt::of(self.absolute.get(limit_key)).0;
            let used = match used_key {
                Some(key) => LooseInt::of(self.absolute.get(key)).0,
                None => Some(0),
            };

            if let (Some(limit), Some(used)) = (limit, used) {
                quotas.insert(
                    name.to_owned(),
                    QuotaUsage {
                        limit,
                        used,
                        reserved: 0,
                    },
                );
            }
        }
        quotas
    }
}

/// The link to a listing's next page.
fn next_link(links: &Option<Vec<Link>>) -> Option<&str> {
    let next = links.iter().flatten().find(|link| link.rel == "next")?;
    Some(&next.href)
}
