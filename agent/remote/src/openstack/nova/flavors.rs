//! Flavors. Magnum keeps whatever its user wrote, an id or a name, and Nova looks up only ids.

use std::collections::{BTreeMap, HashMap};
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use plimsoll_core::Failure;
use plimsoll_core::group::Flavor;
use serde::Deserialize;
use serde_json::Value;

use super::{Link, Nova, next_link};
use crate::http::{HttpError, Reply, escape};
use crate::openstack::Session;
use crate::openstack::fields::{JsonTable, LooseInt};
use crate::openstack::paging::Pager;
use crate::openstack::session::is_unavailable;

const CACHE_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
struct FlavorPage {
    flavors: Vec<FlavorBody>,
    flavors_links: Option<Vec<Link>>,
}

#[derive(Deserialize)]
struct FlavorReply {
    flavor: FlavorBody,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FlavorBody {
    id: Option<String>,
    name: Option<String>,
    vcpus: LooseInt,
    ram: LooseInt,
    disk: LooseInt,
    #[serde(rename = "OS-FLV-EXT-DATA:ephemeral")]
    ephemeral_gib: LooseInt,
    #[serde(rename = "swap")]
    swap_mib: LooseInt,
    extra_specs: Option<JsonTable>,
}

#[derive(Deserialize)]
struct ExtraSpecsReply {
    extra_specs: JsonTable,
}

impl Nova {
    /// By id or by name. The answer may be some minutes old.
    pub async fn flavor(&self, session: &Session, wanted: &str) -> Result<Flavor, Failure> {
        if let Some((read_at, flavor)) = self.flavor_cache().get(wanted)
            && read_at.elapsed() < CACHE_LIFETIME
        {
            return Ok(flavor.clone());
        }

        let flavor = self
            .read_flavor(session, wanted)
            .await
            .map_err(|error| error.cannot("read flavor", wanted))?;

        let entry = (Instant::now(), flavor.clone());
        self.flavor_cache().insert(wanted.to_owned(), entry);
        Ok(flavor)
    }

    async fn read_flavor(&self, session: &Session, wanted: &str) -> Result<Flavor, HttpError> {
        let flavors_url = format!("{}/flavors", self.endpoint.root(session).await?);

        let mut flavor = match session
            .get(&format!("{flavors_url}/{}", escape(wanted)))
            .await
        {
            Ok(reply) => reply
                .json::<FlavorReply>()?
                .flavor
                .checked(wanted, &reply)?,
            Err(error) if error.status() == Some(404) => {
                find_in_listing(session, &flavors_url, wanted).await?
            }
            Err(error) => return Err(error),
        };

        // Where this call is closed to us, whatever came with the flavor itself has to do.
        let specs_url = format!("{flavors_url}/{}/os-extra_specs", escape(&flavor.id));
        match session.get(&specs_url).await {
            Ok(reply) => flavor.extra_specs = as_text(reply.json::<ExtraSpecsReply>()?.extra_specs),
            Err(error) if is_unavailable(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(flavor)
    }

    fn flavor_cache(&self) -> MutexGuard<'_, HashMap<String, (Instant, Flavor)>> {
        self.flavors.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn find_in_listing(
    session: &Session,
    flavors_url: &str,
    wanted: &str,
) -> Result<Flavor, HttpError> {
    let mut pager = Pager::new(format!("{flavors_url}/detail"));

    loop {
        let reply = session.get(pager.url()).await?;
        let page: FlavorPage = reply.json()?;
        if let Some(found) = page.flavors.into_iter().find(|body| body.is_called(wanted)) {
            return found.checked(wanted, &reply);
        }

        if !pager.advance(&reply, next_link(&page.flavors_links))? {
            return Err(reply.lacks("such flavor"));
        }
    }
}

impl FlavorBody {
    fn is_called(&self, wanted: &str) -> bool {
        self.name.as_deref() == Some(wanted) || self.id.as_deref() == Some(wanted)
    }

    /// Fails if a size is missing, which would make a server seem to cost nothing.
    fn checked(self, wanted: &str, reply: &Reply) -> Result<Flavor, HttpError> {
        let (Some(vcpus), Some(ram_mib), Some(disk_gib)) = (self.vcpus.0, self.ram.0, self.disk.0)
        else {
            return Err(reply.lacks("vcpus, ram or disk"));
        };

        let ephemeral_gib = self.ephemeral_gib.0.unwrap_or(0);
        let swap_gib = self.swap_mib.0.unwrap_or(0).saturating_add(1023) / 1024;

        Ok(Flavor {
            id: self.id.unwrap_or_else(|| wanted.to_owned()),
            name: self.name.unwrap_or_else(|| wanted.to_owned()),
            vcpus,
            ram_mib,
            disk_gib,
            scratch_gib: ephemeral_gib.saturating_add(swap_gib),
            extra_specs: as_text(self.extra_specs.unwrap_or_default()),
        })
    }
}

/// An extra spec may be a number.
fn as_text(extra_specs: JsonTable) -> BTreeMap<String, String> {
    let mut texts = BTreeMap::new();
    for (key, value) in extra_specs {
        let text = match value {
            Value::String(text) => text,
            other => other.to_string(),
        };
        texts.insert(key, text);
    }
    texts
}
