//! Placement: what the project uses, and where one more server could go. By default it shows the
//! second only to administrators and services.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use plimsoll_core::group::{Candidates, PlacementRequest, RequestGroup};
use serde::Deserialize;

use super::Session;
use super::fields::{JsonTable, LooseInt};
use crate::http::{HttpError, Request};

const SERVICE_TYPES: &[&str] = &["placement"];
/// Keeps the reply small. A cloud with more free hosts than this shows this many.
const MAX_CANDIDATES: &str = "1000";
/// Nova's mark on the root provider of a host whose compute service is disabled.
const DISABLED: &str = "COMPUTE_STATUS_DISABLED";

/// The minor versions that are tried, in turn. Nova asks in the first.
const MICROVERSIONS: [u8; 3] = [36, 29, 17];
const HAS_ROOT_REQUIRED: u8 = 35;
/// By then it also has request groups, forbidden traits and aggregates.
const HAS_TREES: u8 = 29;

/// Amounts by resource class, such as `VCPU`.
type Resources = BTreeMap<String, i64>;

/// Remembers which microversion Placement speaks.
#[derive(Default)]
pub(super) struct Placement {
    versions_refused: AtomicUsize,
}

#[derive(Deserialize)]
struct UsagesReply {
    usages: JsonTable,
}

#[derive(Deserialize)]
struct CandidatesReply {
    allocation_requests: Vec<AllocationRequest>,
    #[serde(default)]
    provider_summaries: BTreeMap<String, ProviderSummary>,
}

#[derive(Deserialize)]
struct AllocationRequest {
    /// By provider.
    #[serde(default)]
    allocations: BTreeMap<String, Allocation>,
}

#[derive(Deserialize)]
struct Allocation {
    resources: Resources,
}

#[derive(Deserialize)]
struct ProviderSummary {
    resources: BTreeMap<String, Inventory>,
    #[serde(default)]
    traits: Vec<String>,
    root_provider_uuid: Option<String>,
}

/// The capacity is less what is reserved, as a machine is while Ironic cleans it.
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

impl Placement {
    /// How many more servers could be placed, if each is asked for like this.
    pub async fn servers_that_fit(
        &self,
        session: &Session,
        wanted: &PlacementRequest,
    ) -> Result<i64, HttpError> {
        let root = session.endpoint(SERVICE_TYPES).await?;

        loop {
            let refused = self.versions_refused.load(Ordering::Relaxed);
            let minor = MICROVERSIONS[refused];

            match session.read(candidates_request(&root, wanted, minor)).await {
                Err(error) if error.status() == Some(406) && refused + 1 < MICROVERSIONS.len() => {
                    self.versions_refused.store(refused + 1, Ordering::Relaxed);
                }
                Err(error) if was_never_enrolled(&error) => return Ok(0),
                reply => {
                    let reply: CandidatesReply = reply?.json()?;
                    return Ok(reply.candidates(wanted, minor).servers_that_fit());
                }
            }
        }
    }
}

fn candidates_request(root: &str, wanted: &PlacementRequest, minor: u8) -> Request {
    let mut request = Request::get(format!("{root}/allocation_candidates"))
        .query("limit", MAX_CANDIDATES)
        .header("openstack-api-version", &format!("placement 1.{minor}"));

    // Without trees a host is one provider, and the forbidden traits are checked in the reply.
    if minor < HAS_TREES {
        let mut all = wanted.merged();
        all.forbidden.clear();
        return with_group(request, "", &all);
    }

    // Numbers suit every version, whatever the flavor calls its groups.
    request = with_group(request, "", &wanted.unnamed);
    for (index, group) in wanted.named.iter().enumerate() {
        request = with_group(request, &(index + 1).to_string(), group);
    }

    if let Some(policy) = &wanted.group_policy {
        request = request.query("group_policy", policy);
    }
    if !wanted.aggregates.is_empty() {
        request = request.query("member_of", &format!("in:{}", wanted.aggregates.join(",")));
    }
    if minor >= HAS_ROOT_REQUIRED {
        request = request.query("root_required", &format!("!{DISABLED}"));
    }
    request
}

fn with_group(mut request: Request, suffix: &str, group: &RequestGroup) -> Request {
    let mut resources = Vec::new();
    for (class, amount) in &group.resources {
        resources.push(format!("{class}:{amount}"));
    }
    let mut traits = group.required.clone();
    traits.extend(group.forbidden.iter().map(|name| format!("!{name}")));

    for (parameter, values) in [("resources", resources), ("required", traits)] {
        if !values.is_empty() {
            request = request.query(&format!("{parameter}{suffix}"), &values.join(","));
        }
    }
    request
}

/// Placement refuses a class or a trait that no machine has ever had, and Nova then finds no host.
fn was_never_enrolled(error: &HttpError) -> bool {
    error.status() == Some(400)
        && (error.message.contains("resource class") || error.message.contains("No such trait"))
}

impl CandidatesReply {
    /// Leaves out the providers that an older version could not be asked to.
    fn candidates(&self, wanted: &PlacementRequest, minor: u8) -> Candidates {
        let whole = wanted.merged();
        let forbidden = if minor < HAS_TREES {
            &whole.forbidden[..]
        } else {
            &[]
        };

        let mut usable = Vec::new();
        let mut candidates = Candidates::default();
        for (uuid, provider) in &self.provider_summaries {
            let is_forbidden = forbidden.iter().any(|name| provider.has(name));
            if !is_forbidden && !self.root_of(provider).has(DISABLED) {
                usable.push(uuid);
                candidates.free.push(provider.free());
            }
        }

        for request in &self.allocation_requests {
            candidates.ways.extend(request.way(&usable));
        }

        // A reply that does not say who gives what is read as one of hosts that give it all.
        if self
            .allocation_requests
            .iter()
            .all(|it| it.allocations.is_empty())
        {
            let hosts = 0..usable.len();
            candidates.ways = hosts
                .map(|at| vec![(at, whole.resources.clone())])
                .collect();
        }
        candidates
    }

    fn root_of<'a>(&'a self, provider: &'a ProviderSummary) -> &'a ProviderSummary {
        let uuid = provider.root_provider_uuid.as_ref();
        let root = uuid.and_then(|uuid| self.provider_summaries.get(uuid));
        root.unwrap_or(provider)
    }
}

impl AllocationRequest {
    /// What it takes of each provider, by its position in `usable`, which is sorted. `None` if it
    /// needs any other.
    fn way(&self, usable: &[&String]) -> Option<Vec<(usize, Resources)>> {
        let mut way = Vec::new();
        for (uuid, allocation) in &self.allocations {
            let position = usable.binary_search(&uuid).ok()?;
            way.push((position, allocation.resources.clone()));
        }
        Some(way)
    }
}

impl ProviderSummary {
    fn has(&self, name: &str) -> bool {
        self.traits.iter().any(|own| own == name)
    }

    /// Nothing is free of a class whose figures are not numbers.
    fn free(&self) -> Resources {
        let mut free = Resources::new();
        for (class, inventory) in &self.resources {
            let left = match (inventory.capacity.0, inventory.used.0) {
                (Some(capacity), Some(used)) => capacity.saturating_sub(used),
                _ => 0,
            };
            free.insert(class.clone(), left);
        }
        free
    }
}
