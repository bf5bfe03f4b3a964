//! What every read of the cloud shares: retries, paging, and replies that may leave anything out.

use plimsoll_core::group::Reading;
use serde_json::Value;

use super::Cloud;
use crate::http::{Error, Kind, Reply, Request, shown};

const MAX_PAGES: usize = 200;

impl Cloud {
    pub(super) async fn fetch(&self, request: Request) -> Result<Reply, Error> {
        Box::pin(self.session.send(request.retried()))
            .await?
            .success()
    }

    pub(super) async fn get(&self, url: String) -> Result<Value, Error> {
        self.fetch(Request::get(url)).await?.json()
    }

    /// The catalog's URL for a service, with the version that [`Self::discover`] found it to lack.
    pub(super) async fn root(&self, types: &[&str]) -> Result<String, Error> {
        let listed = self.session.endpoint(types).await?;
        Ok(self
            .memory()
            .versioned
            .get(&listed)
            .cloned()
            .unwrap_or(listed))
    }

    /// After a call was not found, asks once whether the catalog left out the version. Says whether it had.
    pub(super) async fn discover(
        &self,
        types: &[&str],
        version: &str,
        error: &Error,
    ) -> Result<bool, Error> {
        if !matches!(error.status(), Some(300 | 404)) {
            return Ok(false);
        }
        let listed = self.session.endpoint(types).await?;
        if self.memory().versioned.contains_key(&listed) {
            return Ok(false);
        }
        let reply = Box::pin(
            self.session
                .send(Request::get(format!("{listed}/")).unfollowed().retried()),
        )
        .await?;
        let offer: Value = reply.json().unwrap_or_default();
        let is_wanted = |offered: &Value| text(&offered["id"]).trim_end_matches(".0") == version;
        let lacks = !listed.contains(&format!("/{version}"))
            && items(&offer["versions"]).iter().any(is_wanted);
        if let Some(error) = reply.success().err().filter(Error::is_transient) {
            return Err(error);
        }
        let root = if lacks {
            format!("{listed}/{version}")
        } else {
            listed.clone()
        };
        self.memory().versioned.insert(listed, root);
        Ok(lacks)
    }
}

/// The pages of one listing.
pub(super) struct Pages {
    first: String,
    /// The one to read now.
    pub url: String,
    count: usize,
}

impl Pages {
    pub fn from(first: String) -> Self {
        Self {
            url: first.clone(),
            first,
            count: 1,
        }
    }

    /// Moves to the page of a `next` link, if there is one. Only its query is taken: behind a proxy
    /// the rest often names the wrong host, which must not be sent the token.
    pub fn turn(&mut self, link: Option<&str>) -> Result<bool, Error> {
        let Some((_, query)) = link.and_then(|link| link.split_once('?')) else {
            return Ok(false);
        };
        let next = format!("{}?{query}", self.first);
        if next == self.url {
            return Err(malformed(
                &self.first,
                "end: the next page is this page again",
            ));
        }
        if self.count == MAX_PAGES {
            return Err(malformed(
                &self.first,
                &format!("end within the limit of {MAX_PAGES} pages"),
            ));
        }
        (self.url, self.count) = (next, self.count + 1);
        Ok(true)
    }
}

/// Tells a service or a call that we will never have from one that failed this time.
pub(super) fn reading<T>(result: Result<T, Error>, what: &str) -> Reading<T> {
    match result {
        Ok(value) => Reading::Read(value),
        Err(error) if is_closed(&error) => Reading::Unavailable,
        Err(error) => Reading::Failed(error.cannot("read", what)),
    }
}

pub(super) fn is_closed(error: &Error) -> bool {
    matches!(
        error.kind,
        Kind::NoEndpoint | Kind::Status(403..=406 | 410 | 501)
    )
}

pub(super) fn malformed(url: &str, lacking: &str) -> Error {
    Error {
        kind: Kind::BadReply,
        message: format!("GET {}: the reply has no {lacking}", shown(url)),
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Labels, and some of Neutron's counts, are numbers in quotes.
pub(super) fn number(value: &Value) -> Option<i64> {
    value
        .as_i64()
        .or_else(|| value.as_str()?.trim().parse().ok())
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
