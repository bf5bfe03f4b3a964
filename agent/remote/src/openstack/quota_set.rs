//! The table of limits and usage that Nova, Cinder and Neutron all answer with, but for two names.

use std::collections::BTreeMap;

use plimsoll_core::group::QuotaUsage;
use serde::Deserialize;
use serde_json::Value;

use super::Session;
use super::fields::{JsonTable, LooseInt};
use crate::http::{HttpError, Reply};

/// By the service's own name for each resource.
pub(super) type QuotaSet = BTreeMap<String, QuotaUsage>;

/// The aliases are Neutron's.
#[derive(Deserialize)]
struct QuotaReply {
    #[serde(alias = "quota")]
    quota_set: JsonTable,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QuotaEntry {
    limit: LooseInt,
    #[serde(alias = "used")]
    in_use: LooseInt,
    reserved: LooseInt,
}

/// Reads every limit that comes with its usage. A reply with none is an error.
pub(super) async fn read(session: &Session, url: &str) -> Result<QuotaSet, HttpError> {
    let reply = session.get(url).await?;
    let QuotaReply { quota_set } = reply.json()?;

    let mut quotas = QuotaSet::new();
    for (name, entry) in quota_set {
        if let Some(usage) = usage_of(&entry) {
            quotas.insert(name, usage);
        }
    }
    require_some(quotas, &reply)
}

/// An empty table would read as a project with no limits.
pub(super) fn require_some(quotas: QuotaSet, reply: &Reply) -> Result<QuotaSet, HttpError> {
    if quotas.is_empty() {
        return Err(reply.lacks("limit with its usage"));
    }
    Ok(quotas)
}

/// `None` for what is no quota: the table also holds the project's `id`.
fn usage_of(entry: &Value) -> Option<QuotaUsage> {
    let entry = QuotaEntry::deserialize(entry).ok()?;

    Some(QuotaUsage {
        limit: entry.limit.0?,
        used: entry.in_use.0?.max(0),
        reserved: entry.reserved.0.unwrap_or(0).max(0),
    })
}
