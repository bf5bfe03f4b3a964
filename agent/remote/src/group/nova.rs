//! Nova: the project's servers, and flavors.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use plimsoll_core::Failure;
use plimsoll_core::group::{Flavor, Server};
use serde::Deserialize;
use serde_json::Value;

use super::Cloud;
use super::api::{Pages, entries, is_closed, items, malformed, number, text};
use crate::http::{Error, Request, escape};

const MAX_CONFIRMATIONS: usize = 50;
const FLAVOR_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Servers {
    /// Each with the id or the name of its flavor.
    list: Vec<(Server, String)>,
    ids: HashMap<String, usize>,
    names: HashMap<String, usize>,
    gone: HashSet<String>,
    confirmations: usize,
}

#[derive(Deserialize)]
struct Page {
    servers: Vec<Entry>,
    #[serde(default)]
    servers_links: Value,
}

#[derive(Deserialize)]
struct Single {
    server: Entry,
}

#[derive(Deserialize)]
struct Entry {
    id: String,
    name: Option<String>,
    status: Option<String>,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task_state: Option<String>,
    #[serde(default)]
    flavor: Value,
    #[serde(default)]
    fault: Value,
}

impl Servers {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Server> {
        self.list.iter().map(|(server, _)| server)
    }

    pub fn by_id(&self, id: &str) -> Option<&Server> {
        self.ids.get(id).map(|at| &self.list[*at].0)
    }

    pub fn by_name(&self, name: &str) -> Option<&Server> {
        self.names.get(name).map(|at| &self.list[*at].0)
    }

    pub fn is_gone(&self, id: &str) -> bool {
        self.gone.contains(id)
    }

    /// Those that hold a machine.
    pub fn count_of(&self, flavor: &Flavor) -> u32 {
        let is_of = |its: &String| *its == flavor.id || *its == flavor.name;
        self.list
            .iter()
            .filter(|(server, its)| is_of(its) && server.status != "ERROR")
            .count() as u32
    }

    fn add(&mut self, entry: Entry) {
        let (id, name, status) = (
            entry.id,
            entry.name.unwrap_or_default(),
            entry.status.unwrap_or_default(),
        );
        if matches!(&*status, "DELETED" | "SOFT_DELETED") {
            self.gone.insert(id);
        } else if !self.ids.contains_key(&id) {
            self.ids.insert(id.clone(), self.list.len());
            self.names.entry(name.clone()).or_insert(self.list.len());
            let flavor = entry.flavor["id"]
                .as_str()
                .unwrap_or(text(&entry.flavor["original_name"]))
                .to_owned();
            let (is_deleting, fault) = (
                entry.task_state.as_deref() == Some("deleting"),
                text(&entry.fault["message"]).into(),
            );
            self.list.push((
                Server {
                    id,
                    name,
                    status,
                    is_deleting,
                    fault,
                },
                flavor,
            ));
        }
    }
}

impl Cloud {
    pub(super) async fn nova(&self) -> Result<String, Error> {
        self.root(&["compute"]).await
    }

    /// The first call to Nova in every pass.
    pub(super) async fn servers(&self) -> Result<Servers, Failure> {
        let failed = |error: Error| error.cannot("list", "the project's servers");
        loop {
            match self.list_servers().await {
                Err(error)
                    if self
                        .discover(&["compute"], "v2.1", &error)
                        .await
                        .map_err(failed)? => {}
                listed => return listed.map_err(failed),
            }
        }
    }

    async fn list_servers(&self) -> Result<Servers, Error> {
        let (mut servers, mut pages) = (
            Servers::default(),
            Pages::from(format!("{}/servers/detail", self.nova().await?)),
        );
        loop {
            let page: Page = self.fetch(Request::get(&pages.url)).await?.json()?;
            page.servers
                .into_iter()
                .for_each(|entry| servers.add(entry));
            if !pages.turn(next_of(&page.servers_links))? {
                return Ok(servers);
            }
        }
    }

    /// A listing silently leaves out the servers of a cell that is down. Only a 404 says that one is gone.
    pub(super) async fn confirm_missing(&self, servers: &mut Servers, ids: &[&str]) {
        let Ok(nova) = self.nova().await else { return };
        for id in ids {
            if servers.by_id(id).is_some() || servers.confirmations >= MAX_CONFIRMATIONS {
                continue;
            }
            servers.confirmations += 1;
            let reply = self
                .fetch(Request::get(format!("{nova}/servers/{}", escape(id))))
                .await;
            match reply.and_then(|reply| reply.json::<Single>()) {
                Ok(found) => servers.add(found.server),
                Err(error) if error.status() == Some(404) => {
                    servers.gone.insert((*id).to_owned());
                }
                Err(_) => servers.confirmations = MAX_CONFIRMATIONS,
            }
        }
    }

    /// By id or by name.
    pub(super) async fn flavor(&self, wanted: &str) -> Result<Flavor, Failure> {
        let known = self
            .memory()
            .flavors
            .get(wanted)
            .filter(|(read, _)| read.elapsed() < FLAVOR_LIFETIME)
            .cloned();
        if let Some((_, flavor)) = known {
            return Ok(flavor);
        }
        let flavor = self
            .read_flavor(wanted)
            .await
            .map_err(|error| error.cannot("read flavor", wanted))?;
        self.memory()
            .flavors
            .insert(wanted.to_owned(), (Instant::now(), flavor.clone()));
        Ok(flavor)
    }

    async fn read_flavor(&self, wanted: &str) -> Result<Flavor, Error> {
        let flavors = format!("{}/flavors", self.nova().await?);
        let found = match self.get(format!("{flavors}/{}", escape(wanted))).await {
            Err(error) if error.status() == Some(404) => {
                self.flavor_named(&format!("{flavors}/detail"), wanted)
                    .await?
            }
            found => found?["flavor"].clone(),
        };
        let size = |key| number(&found[key]);
        let (vcpus, ram_mib) = size("vcpus")
            .zip(size("ram"))
            .ok_or_else(|| malformed(&flavors, "vcpus or ram"))?;
        let id = found["id"].as_str().unwrap_or(wanted).to_owned();
        let specs = match self
            .get(format!("{flavors}/{}/os-extra_specs", escape(&id)))
            .await
        {
            Err(error) if is_closed(&error) => found.clone(),
            specs => specs?,
        };
        let spelt = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        Ok(Flavor {
            id,
            name: found["name"].as_str().unwrap_or(wanted).to_owned(),
            vcpus,
            ram_mib,
            disk_gib: size("disk").unwrap_or(0),
            scratch_gib: size("OS-FLV-EXT-DATA:ephemeral").unwrap_or(0)
                + (size("swap").unwrap_or(0) + 1023) / 1024,
            extra_specs: entries(&specs["extra_specs"])
                .map(|(key, value)| (key.clone(), spelt(value)))
                .collect(),
        })
    }

    async fn flavor_named(&self, first: &str, name: &str) -> Result<Value, Error> {
        let mut pages = Pages::from(first.to_owned());
        loop {
            let page = self.get(pages.url.clone()).await?;
            if let Some(found) = items(&page["flavors"])
                .iter()
                .find(|flavor| flavor["name"] == name || flavor["id"] == name)
            {
                return Ok(found.clone());
            }
            if !pages.turn(next_of(&page["flavors_links"]))? {
                return Err(malformed(first, "such flavor"));
            }
        }
    }
}

fn next_of(links: &Value) -> Option<&str> {
    items(links).iter().find(|link| link["rel"] == "next")?["href"].as_str()
}
