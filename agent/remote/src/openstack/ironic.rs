//! Ironic: the machines that the credential may see. A project sees those that it owns or leases.

use std::sync::atomic::{AtomicBool, Ordering};

use plimsoll_core::group::IronicNode;
use serde::Deserialize;

use super::Session;
use super::cache::Cache;
use super::paging::Pager;
use crate::http::{ErrorKind, HttpError, Request};

const SERVICE_TYPES: &[&str] = &["baremetal", "bare-metal"];
const FIELDS: &str =
    "uuid,resource_class,traits,provision_state,power_state,maintenance,instance_uuid";

/// Remembers whether Ironic is within our reach.
pub(super) struct Ironic {
    has_answered: AtomicBool,
    /// Why it was not, lately. Trying takes a while.
    out_of_reach: Cache<String>,
}

#[derive(Deserialize)]
struct NodePage {
    nodes: Vec<NodeBody>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct NodeBody {
    resource_class: Option<String>,
    traits: Option<Vec<String>>,
    provision_state: Option<String>,
    power_state: Option<String>,
    maintenance: bool,
    instance_uuid: Option<String>,
    owner: Option<String>,
    lessee: Option<String>,
}

impl Ironic {
    /// Contacts nothing yet.
    pub fn new() -> Self {
        Self {
            has_answered: AtomicBool::new(false),
            out_of_reach: Cache::new(),
        }
    }

    /// Many catalogs list an Ironic that only the operator's network reaches. Until it has answered
    /// once, one that cannot be reached counts as absent, and so does not stop growth.
    pub async fn machines(&self, session: &Session) -> Result<Vec<IronicNode>, HttpError> {
        let endpoint = session.endpoint(SERVICE_TYPES).await?;
        if let Some(message) = self.out_of_reach.get(&endpoint) {
            return Err(absent(message));
        }

        let url = format!("{}/v1/nodes", endpoint.trim_end_matches("/v1"));
        let with_leases = format!("fields={FIELDS},owner,lessee");
        let mut listed = list(session, &url, &with_leases, "1.65").await;

        // An Ironic from before leases shows a credential all of its nodes, or none.
        if listed.as_ref().is_err_and(|it| it.status() == Some(406)) {
            listed = list(session, &url, &format!("fields={FIELDS}"), "1.37").await;
        }

        let is_unreachable = |error: &HttpError| error.kind == ErrorKind::Unreachable;
        match listed {
            Err(error) if is_unreachable(&error) && !self.has_answered.load(Ordering::Relaxed) => {
                self.out_of_reach.put(&endpoint, error.message.clone());
                Err(absent(error.message))
            }
            listed => {
                self.has_answered.store(true, Ordering::Relaxed);
                listed
            }
        }
    }
}

fn absent(message: String) -> HttpError {
    HttpError {
        kind: ErrorKind::NoEndpoint,
        message,
    }
}

async fn list(
    session: &Session,
    url: &str,
    query: &str,
    microversion: &str,
) -> Result<Vec<IronicNode>, HttpError> {
    let project = session.project_id().await?;
    let mut pager = Pager::with_query(url.to_owned(), query);
    let mut machines = Vec::new();

    loop {
        let request =
            Request::get(pager.url()).header("x-openstack-ironic-api-version", microversion);
        let reply = session.read(request).await?;
        let page: NodePage = reply.json()?;

        for node in page.nodes {
            machines.push(IronicNode {
                is_leased: node.lessee.is_some() && node.lessee == project && node.owner != project,
                resource_class: node.resource_class.unwrap_or_default(),
                traits: node.traits.unwrap_or_default(),
                provision_state: node.provision_state.unwrap_or_default(),
                power_state: node.power_state,
                in_maintenance: node.maintenance,
                server: node.instance_uuid,
            });
        }

        if !pager.advance(&reply, page.next.as_deref())? {
            return Ok(machines);
        }
    }
}
