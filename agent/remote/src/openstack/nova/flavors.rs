//! Flavors. Magnum keeps whatever its user wrote, an id or a name, and Nova looks up only ids.

use plimsoll_core::group::Flavor;
use plimsoll_core::{Failure, Reason};
use serde::Deserialize;

use super::{Link, Nova, next_link};
use crate::http::{HttpError, Reply, escape};
use crate::openstack::Session;
use crate::openstack::fields::{JsonTable, LooseInt, as_text};
use crate::openstack::paging::Pager;
use crate::openstack::session::is_unavailable;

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
        if let Some(Some(flavor)) = self.flavors.get(wanted) {
            return Ok(flavor);
        }

        let found = self.read_flavor(session, wanted).await?;
        found.ok_or_else(|| {
            let cause = "Nova lists no such flavor for this project";
            Failure::cannot(Reason::BadReply, "read flavor", wanted, cause)
        })
    }

    /// As [`Self::flavor`], for one that may well have been deleted since a server was made of it.
    pub async fn find_flavor(
        &self,
        session: &Session,
        wanted: &str,
    ) -> Result<Option<Flavor>, Failure> {
        match self.flavors.get(wanted) {
            Some(known) => Ok(known),
            None => self.read_flavor(session, wanted).await,
        }
    }

    async fn read_flavor(
        &self,
        session: &Session,
        wanted: &str,
    ) -> Result<Option<Flavor>, Failure> {
        // Boxed, as it has many callers and is seldom run.
        let found = Box::pin(self.fetch_flavor(session, wanted)).await;
        let found = found.map_err(|error| error.cannot("read flavor", wanted))?;

        self.flavors.put(wanted, found.clone());
        Ok(found)
    }

    async fn fetch_flavor(
        &self,
        session: &Session,
        wanted: &str,
    ) -> Result<Option<Flavor>, HttpError> {
        let flavors_url = format!("{}/flavors", self.endpoint.root(session).await?);

        let found = match session
            .get(&format!("{flavors_url}/{}", escape(wanted)))
            .await
        {
            Ok(reply) => Some(
                reply
                    .json::<FlavorReply>()?
                    .flavor
                    .checked(wanted, &reply)?,
            ),
            Err(error) if error.status() == Some(404) => {
                find_in_listing(session, &flavors_url, wanted).await?
            }
            Err(error) => return Err(error),
        };
        let Some(mut flavor) = found else {
            return Ok(None);
        };

        // Where this call is closed to us they stay unknown, unless they came with the flavor.
        let specs_url = format!("{flavors_url}/{}/os-extra_specs", escape(&flavor.id));
        match session.get(&specs_url).await {
            Ok(reply) => {
                let ExtraSpecsReply { extra_specs } = reply.json()?;
                flavor.extra_specs = Some(as_text(extra_specs));
            }
            Err(error) if is_unavailable(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(Some(flavor))
    }
}

async fn find_in_listing(
    session: &Session,
    flavors_url: &str,
    wanted: &str,
) -> Result<Option<Flavor>, HttpError> {
    let mut pager = Pager::new(format!("{flavors_url}/detail"));

    loop {
        let reply = session.get(pager.url()).await?;
        let page: FlavorPage = reply.json()?;
        if let Some(found) = page.flavors.into_iter().find(|body| body.is_called(wanted)) {
            return found.checked(wanted, &reply).map(Some);
        }

        if !pager.advance(&reply, next_link(&page.flavors_links))? {
            return Ok(None);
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
            extra_specs: self.extra_specs.map(as_text),
        })
    }
}
