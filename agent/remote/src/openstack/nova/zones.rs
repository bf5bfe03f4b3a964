//! Availability zones: which hosts make one up, and whether any of them is enabled.

use serde::Deserialize;

use super::Nova;
use crate::http::{HttpError, Request};
use crate::openstack::Session;

/// A set of hosts. Placement knows it by the same UUID.
#[derive(Clone, Deserialize)]
pub(in crate::openstack) struct Aggregate {
    pub uuid: String,
    pub availability_zone: Option<String>,
}

#[derive(Deserialize)]
struct AggregateList {
    aggregates: Vec<Aggregate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ZoneList {
    availability_zone_info: Vec<Zone>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    zone_name: String,
    zone_state: ZoneState,
}

#[derive(Deserialize)]
struct ZoneState {
    available: bool,
}

impl Nova {
    /// By default only an administrator may list them.
    pub async fn aggregates(&self, session: &Session) -> Result<Vec<Aggregate>, HttpError> {
        let root = self.endpoint.root(session).await?;
        let request = Request::get(format!("{root}/os-aggregates"))
            .header("openstack-api-version", "compute 2.41");

        let AggregateList { aggregates } = session.read(request).await?.json()?;
        Ok(aggregates)
    }

    /// The zones whose hosts are all disabled. Anyone may ask, and Nova takes no server there.
    pub async fn disabled_zones(&self, session: &Session) -> Result<Vec<String>, HttpError> {
        let root = self.endpoint.root(session).await?;
        let list: ZoneList = session
            .get(&format!("{root}/os-availability-zone"))
            .await?
            .json()?;

        let zones = list.availability_zone_info.into_iter();
        let disabled = zones.filter(|zone| !zone.zone_state.available);
        Ok(disabled.map(|zone| zone.zone_name).collect())
    }
}
