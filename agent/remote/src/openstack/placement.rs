//! Placement: what the project uses, and how much hardware is free. Many clouds show the second
//! only to administrators.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Session;
use super::fields::{JsonTable, LooseInt};
use crate::http::{HttpError, Request};

const SERVICE_TYPES: &[&str] = &["placement"];
/// Keeps the reply small. A cloud with more free hosts than this shows this many.
const MAX_CANDIDATES: &str = "1000";

/// Amounts by resource class, such as `VCPU`.
type Resources = BTreeMap<String, i64>;

#[derive(Deserialize)]
struct UsagesReply {
    usages: JsonTable,
}

#[derive(Deserialize)]
struct AllocationCandidates {
    allocation_requests: Vec<IgnoredAny>,
    provider_summaries: Option<BTreeMap<String, ProviderSummary>>,
}

#[derive(Deserialize)]
struct ProviderSummary {
    resources: BTreeMap<String, Inventory>,
}

#[derive(Deserialize)]
struct Inventory {
    capacity: LooseInt,
    used: LooseInt,
}

/// What the project's servers hold. A class that they do not use is absent.
pub(super) async fn usages(session: &Session, project: &str) -> Result<Resources, HttpError> {
    let root = session.endpoint(SERVICE_TYPES).await?;
    let request = Request::get(format!("{root}/usages"))
        .query("project_id", project)
        .header("openstack-api-version", "placement 1.9");

    let reply = session.read(request).await?;
    let UsagesReply { usages } = reply.json()?;

    let mut amounts = Resources::new();
    for (class, used) in usages {
        let Some(used) = LooseInt::from(used).0 else {
            return Err(reply.lacks(&format!("number for {class}")));
        };
        amounts.insert(class, used);
    }
    Ok(amounts)
}

/// How many more servers could be placed, if each takes `needed` on a host with these `traits`.
pub(super) async fn servers_that_fit(
    session: &Session,
    needed: &Resources,
    traits: &[&str],
) -> Result<i64, HttpError> {
    let root = session.endpoint(SERVICE_TYPES).await?;
    let candidates: AllocationCandidates = match session
        .read(candidates_request(&root, needed, traits))
        .await
    {
        Err(error) if was_never_enrolled(&error) => return Ok(0),
        reply => reply?.json()?,
    };

    let providers = candidates.provider_summaries.unwrap_or_default();
    let total = providers
        .values()
        .filter_map(|provider| provider.servers_that_fit(needed))
        .reduce(i64::saturating_add);

    // Where no one provider has all that is needed, each candidate counts as one server.
    Ok(total.unwrap_or(candidates.allocation_requests.len() as i64))
}

fn candidates_request(root: &str, needed: &Resources, traits: &[&str]) -> Request {
    let resources: Vec<_> = needed
        .iter()
        .map(|(class, amount)| format!("{class}:{amount}"))
        .collect();
    let request = Request::get(format!("{root}/allocation_candidates"))
        .query("resources", &resources.join(","))
        .query("limit", MAX_CANDIDATES)
        .header("openstack-api-version", "placement 1.17");

    if traits.is_empty() {
        return request;
    }
    request.query("required", &traits.join(","))
}

/// Placement refuses a class or a trait that no machine has ever had.
fn was_never_enrolled(error: &HttpError) -> bool {
    error.status() == Some(400)
        && (error.message.contains("resource class") || error.message.contains("No such trait"))
}

impl ProviderSummary {
    /// `None` if it lacks one of the classes.
    fn servers_that_fit(&self, needed: &Resources) -> Option<i64> {
        let mut fewest = None;

        for (class, amount) in needed {
            let inventory = match self.resources.get(class) {
                // Disk may come from a provider that many hosts share.
                None if class == "DISK_GB" => continue,
                inventory => inventory?,
            };

            let free = inventory.capacity.0?.saturating_sub(inventory.used.0?);
            let fit = free.max(0).checked_div(*amount)?;
            fewest = Some(fit.min(fewest.unwrap_or(fit)));
        }
        fewest
    }
}
