//! Chooses a service's endpoint from the catalog that comes with a token.

use serde::Deserialize;

use super::{EndpointOverride, Login};
use crate::http::{ErrorKind, HttpError, redacted};

/// A service of the catalog. Every field is optional, so that an odd entry for a service that we
/// never use cannot fail the login.
#[derive(Deserialize)]
pub(super) struct CatalogEntry {
    id: Option<String>,
    r#type: Option<String>,
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: Option<String>,
    url: Option<String>,
    region_id: Option<String>,
    /// The older name of `region_id`.
    region: Option<String>,
}

/// A service, at the interface and the region that the login asks for.
pub(super) struct ServiceEndpoint {
    pub service_id: Option<String>,
    pub region: Option<String>,
    pub url: String,
}

/// The first fitting endpoint of the first of these service types that has one.
pub(super) fn find(
    catalog: &[CatalogEntry],
    login: &Login,
    types: &[&str],
) -> Result<ServiceEndpoint, HttpError> {
    // Old settings say `publicURL`.
    let interface = overridden(login, types, |own| &own.interface)
        .unwrap_or(&login.interface)
        .trim_end_matches("URL");
    let region = overridden(login, types, |own| &own.region).or(login.region.as_deref());

    for wanted in types {
        for entry in catalog {
            if entry.r#type.as_deref() == Some(wanted)
                && let Some(found) = entry.endpoint_at(interface, region)
            {
                return Ok(found);
            }
        }
    }

    let mut message = format!(
        "the catalog of {} has no {interface} endpoint for {}",
        redacted(&login.auth_url),
        types.join(" or ")
    );
    if let Some(region) = region {
        message += &format!(" in region {region}");
    }

    Err(HttpError {
        kind: ErrorKind::NoEndpoint,
        message,
    })
}

/// One setting of the first of these service types that has its own.
pub(super) fn overridden<'a>(
    login: &'a Login,
    types: &[&str],
    setting: fn(&EndpointOverride) -> &Option<String>,
) -> Option<&'a str> {
    let mut overrides = types.iter().filter_map(|kind| login.services.get(*kind));
    overrides.find_map(|own| setting(own).as_deref())
}

impl CatalogEntry {
    fn endpoint_at(&self, interface: &str, region: Option<&str>) -> Option<ServiceEndpoint> {
        let mut endpoints = self.endpoints.iter().flatten();
        let endpoint = endpoints.find(|endpoint| endpoint.fits(interface, region))?;

        Some(ServiceEndpoint {
            service_id: self.id.clone(),
            region: endpoint.region_id.clone().or(endpoint.region.clone()),
            url: endpoint.url.clone()?,
        })
    }
}

impl Endpoint {
    fn fits(&self, interface: &str, region: Option<&str>) -> bool {
        let is_in_region = region.is_none()
            || self.region_id.as_deref() == region
            || self.region.as_deref() == region;

        is_in_region && self.interface.as_deref() == Some(interface) && self.url.is_some()
    }
}
