//! Some catalogs list Nova or Cinder without the API's version. Asking a service for its versions
//! costs a request, so that is done only after a call was not found, and only once.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Deserialize;

use super::Session;
use crate::http::{HttpError, Reply, Request};

/// A service's root URL, with the version added once the catalog is known to lack it.
pub(super) struct VersionedEndpoint {
    service_types: &'static [&'static str],
    version: &'static str,
    discovered: Mutex<Option<Discovered>>,
}

struct Discovered {
    /// A later login may bring another catalog, to which this does not apply.
    catalog_url: String,
    root: String,
}

#[derive(Deserialize)]
struct VersionList {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    id: String,
}

impl VersionedEndpoint {
    /// `version` is as a path has it: `v2.1`, `v3`.
    pub fn new(service_types: &'static [&'static str], version: &'static str) -> Self {
        Self {
            service_types,
            version,
            discovered: Mutex::default(),
        }
    }

    /// With no trailing slash.
    pub async fn root(&self, session: &Session) -> Result<String, HttpError> {
        let catalog_url = session.endpoint(self.service_types).await?;
        Ok(self.known_root(&catalog_url).unwrap_or(catalog_url))
    }

    /// Whether a missing version explains `error`. If so, [`Self::root`] has it from now on.
    pub async fn recovers_from(
        &self,
        session: &Session,
        error: &HttpError,
    ) -> Result<bool, HttpError> {
        if !matches!(error.status(), Some(300 | 404)) {
            return Ok(false);
        }

        let catalog_url = session.endpoint(self.service_types).await?;
        if self.known_root(&catalog_url).is_some() {
            return Ok(false);
        }

        // The list may come with status 300, so only a failure that may pass is an error.
        let request = Request::get(format!("{catalog_url}/"))
            .unfollowed()
            .retried();
        let reply = Box::pin(session.send(request)).await?;
        let is_offered = self.is_offered_in(&reply);
        if let Err(error) = reply.success()
            && error.is_transient()
        {
            return Err(error);
        }

        let suffix = format!("/{}", self.version);
        let was_missing = is_offered && !catalog_url.contains(&suffix);
        let mut root = catalog_url.clone();
        if was_missing {
            root += &suffix;
        }

        *self.discovered() = Some(Discovered { catalog_url, root });
        Ok(was_missing)
    }

    /// A URL that has its version already answers with something other than a list.
    fn is_offered_in(&self, reply: &Reply) -> bool {
        let Ok(VersionList { versions }) = reply.json() else {
            return false;
        };
        versions
            .iter()
            .any(|it| it.id.trim_end_matches(".0") == self.version)
    }

    fn known_root(&self, catalog_url: &str) -> Option<String> {
        match &*self.discovered() {
            Some(known) if known.catalog_url == catalog_url => Some(known.root.clone()),
            _ => None,
        }
    }

    fn discovered(&self) -> MutexGuard<'_, Option<Discovered>> {
        self.discovered
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
