//! The project's servers. A listing silently leaves out those of a cell that is down, so absence
//! from it proves nothing: only a 404, or a deleted status, says that a server is gone.

use std::collections::{HashMap, HashSet};

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::Failure;
use plimsoll_core::group::{DeletedServer, Launch, PoolServers, Server};
use serde::Deserialize;
use serde_json::json;

use super::{Link, Nova, next_link};
use crate::http::{HttpError, Request, escape};
use crate::openstack::Session;
use crate::openstack::paging::Pager;

/// How many servers one reading of the cluster may ask for singly.
const MAX_CONFIRMATIONS: usize = 50;
/// How far back Nova is asked for deleted servers.
const DELETED_WITHIN: SignedDuration = SignedDuration::from_hours(4);

/// One reading of the project's servers, to be looked up by id or by name.
#[derive(Default)]
pub(in crate::openstack) struct ServerIndex {
    listed: Vec<ListedServer>,
    position_by_id: HashMap<String, usize>,
    position_by_name: HashMap<String, usize>,
    gone: HashSet<String>,
    confirmations: usize,
    /// By Nova's clock.
    listed_at: Timestamp,
}

struct ListedServer {
    server: Server,
    /// Its id or its name.
    flavor: String,
}

#[derive(Deserialize)]
struct ServerPage {
    servers: Vec<ServerBody>,
    servers_links: Option<Vec<Link>>,
}

#[derive(Deserialize)]
struct ServerReply {
    server: ServerBody,
}

#[derive(Deserialize)]
struct ServerBody {
    id: String,
    name: Option<String>,
    status: Option<String>,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task_state: Option<String>,
    /// In UTC, with no zone. Null if it has never run, and empty if Nova leaves it out.
    #[serde(rename = "OS-SRV-USG:launched_at", default = "left_out")]
    launched_at: Option<String>,
    flavor: Option<FlavorReference>,
    fault: Option<Fault>,
    updated: Option<String>,
    /// Empty for a server that never had a host.
    #[serde(rename = "hostId")]
    host_id: Option<String>,
}

/// Has one or the other, by the API's microversion.
#[derive(Deserialize)]
struct FlavorReference {
    id: Option<String>,
    original_name: Option<String>,
}

#[derive(Deserialize)]
struct Fault {
    message: Option<String>,
}

impl Nova {
    /// Lists every page. Call it before anything else of Nova's, as it finds the API's version.
    pub async fn servers(&self, session: &Session) -> Result<ServerIndex, Failure> {
        let failed = |error: HttpError| error.cannot("list", "the project's servers");

        loop {
            let error = match self.list_servers(session).await {
                Ok(servers) => return Ok(servers),
                Err(error) => error,
            };

            let is_cured = self.endpoint.recovers_from(session, &error).await;
            if !is_cured.map_err(failed)? {
                return Err(failed(error));
            }
        }
    }

    async fn list_servers(&self, session: &Session) -> Result<ServerIndex, HttpError> {
        let root = self.endpoint.root(session).await?;
        let mut pager = Pager::new(format!("{root}/servers/detail"));
        let mut servers = ServerIndex::default();

        loop {
            let reply = session.get(pager.url()).await?;
            let page: ServerPage = reply.json()?;
            servers.listed_at = reply.date().try_into().unwrap_or_default();
            for server in page.servers {
                servers.add(server);
            }

            if !pager.advance(&reply, next_link(&page.servers_links))? {
                return Ok(servers);
            }
        }
    }

    /// The servers that gave up a machine in the last hours, each with its flavor. A listing by
    /// time is the one that shows them to a project member.
    pub async fn deleted_servers(
        &self,
        session: &Session,
    ) -> Result<Vec<(String, DeletedServer)>, HttpError> {
        let root = self.endpoint.root(session).await?;
        let since = format!("{:.0}", Timestamp::now() - DELETED_WITHIN);
        let query = format!("changes-since={}", escape(&since));
        let mut pager = Pager::with_query(format!("{root}/servers/detail"), &query);
        let mut deleted = Vec::new();

        loop {
            let reply = session.get(pager.url()).await?;
            let page: ServerPage = reply.json()?;
            deleted.extend(
                page.servers
                    .into_iter()
                    .filter_map(ServerBody::into_deleted),
            );

            if !pager.advance(&reply, next_link(&page.servers_links))? {
                return Ok(deleted);
            }
        }
    }

    /// See <https://docs.openstack.org/api-ref/compute/#stop-server-os-stop-action>.
    pub async fn stop(&self, session: &Session, id: &str) -> Result<(), HttpError> {
        let root = self.endpoint.root(session).await?;
        let url = format!("{root}/servers/{}/action", escape(id));
        let request = Request::post(url).json(&json!({"os-stop": null}));
        session.send(request).await?.success().map(drop)
    }

    /// Asks singly for those of `ids` that the listing lacks. One that cannot be asked for stays
    /// neither listed nor gone.
    pub async fn confirm_missing(
        &self,
        session: &Session,
        servers: &mut ServerIndex,
        ids: &[&str],
    ) {
        let Ok(root) = self.endpoint.root(session).await else {
            return;
        };

        for id in ids {
            if servers.by_id(id).is_some() || servers.confirmations >= MAX_CONFIRMATIONS {
                continue;
            }
            servers.confirmations += 1;

            let reply = session.get(&format!("{root}/servers/{}", escape(id))).await;
            match reply.and_then(|reply| reply.json()) {
                Ok(ServerReply { server }) => servers.add(server),
                Err(error) if error.status() == Some(404) => {
                    servers.gone.insert((*id).to_owned());
                }
                // The others would most likely fail as slowly.
                Err(_) => servers.confirmations = MAX_CONFIRMATIONS,
            }
        }
    }
}

fn left_out() -> Option<String> {
    Some(String::new())
}

/// A server that runs has been launched, whatever Nova says of when.
fn launch(launched_at: Option<&str>, status: Option<&str>, now: Timestamp) -> Launch {
    let Some(text) = launched_at else {
        return match status {
            Some("BUILD" | "ERROR") => Launch::Never,
            _ => Launch::Unknown,
        };
    };

    let time = text.parse::<DateTime>();
    match time.and_then(|time| Offset::UTC.to_timestamp(time)) {
        Ok(then) => {
            let seconds = (now.as_second() - then.as_second()).max(0);
            Launch::SecondsAgo(seconds.try_into().unwrap_or(u32::MAX))
        }
        Err(_) => Launch::Unknown,
    }
}

impl ServerBody {
    fn is_deleted(&self) -> bool {
        matches!(self.status.as_deref(), Some("DELETED" | "SOFT_DELETED"))
    }

    /// Its id or its name; empty if Nova gave neither.
    fn flavor(&self) -> String {
        let reference = self.flavor.as_ref();
        let flavor = reference.and_then(|it| it.id.as_ref().or(it.original_name.as_ref()));
        flavor.cloned().unwrap_or_default()
    }

    /// `None` unless it had a machine, and has been deleted.
    fn into_deleted(self) -> Option<(String, DeletedServer)> {
        let flavor = self.flavor();
        if !self.is_deleted() || self.host_id.as_deref() == Some("") || flavor.is_empty() {
            return None;
        }

        let at = self.updated?.parse().ok()?;
        Some((flavor, DeletedServer { id: self.id, at }))
    }
}

impl ServerIndex {
    /// Nova lists the newest first, and this turns that round.
    pub fn oldest_first(&self) -> impl Iterator<Item = &Server> {
        self.listed.iter().rev().map(|listed| &listed.server)
    }

    /// `None` does not mean that it is gone: see [`Self::is_gone`].
    pub fn by_id(&self, id: &str) -> Option<&Server> {
        Some(&self.listed[*self.position_by_id.get(id)?].server)
    }

    /// The newest of that name.
    pub fn by_name(&self, name: &str) -> Option<&Server> {
        Some(&self.listed[*self.position_by_name.get(name)?].server)
    }

    /// Whether Nova has said outright that it no longer exists.
    pub fn is_gone(&self, id: &str) -> bool {
        self.gone.contains(id)
    }

    /// The id or the name of each flavor that a server has, once.
    pub fn flavors(&self) -> Vec<&str> {
        let mut flavors = Vec::new();
        for ListedServer { flavor, .. } in &self.listed {
            if !flavor.is_empty() && !flavors.contains(&flavor.as_str()) {
                flavors.push(flavor.as_str());
            }
        }
        flavors
    }

    /// The servers that hold a machine, of the flavors with these ids and names.
    pub fn of_pool(&self, flavors: &[String]) -> PoolServers {
        let mut pool = PoolServers::default();
        for ListedServer { server, flavor } in &self.listed {
            if !flavors.contains(flavor) || matches!(&*server.status, "ERROR" | "SHELVED_OFFLOADED")
            {
                continue;
            }

            pool.count += 1;
            if server.status == "BUILD" {
                pool.building.push(server.id.clone());
            }
        }
        pool
    }

    fn add(&mut self, body: ServerBody) {
        if body.is_deleted() {
            self.gone.insert(body.id);
            return;
        }
        if self.position_by_id.contains_key(&body.id) {
            return;
        }

        let flavor = body.flavor();
        let server = Server {
            id: body.id,
            launch: launch(
                body.launched_at.as_deref(),
                body.status.as_deref(),
                self.listed_at,
            ),
            name: body.name.unwrap_or_default(),
            status: body.status.unwrap_or_default(),
            is_deleting: body.task_state.as_deref() == Some("deleting"),
            fault: body
                .fault
                .and_then(|fault| fault.message)
                .unwrap_or_default(),
        };

        let position = self.listed.len();
        self.position_by_id.insert(server.id.clone(), position);
        self.position_by_name
            .entry(server.name.clone())
            .or_insert(position);
        self.listed.push(ListedServer { server, flavor });
    }
}
