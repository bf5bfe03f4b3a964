//! What every read of the cloud shares: one retry, and replies that may leave anything out.

use std::time::Duration;

use plimsoll_core::group::Reading;
use serde_json::Value;

use super::Cloud;
use crate::http::{Error, Kind, Reply, Request};

pub(super) const MAX_PAGES: usize = 200;
const RETRY_AFTER: Duration = Duration::from_millis(300);

impl Cloud {
    pub(super) async fn fetch(&self, request: Request) -> Result<Reply, Error> {
        let attempt = || Box::pin(async { self.session.send(request.clone()).await?.success() });
        match attempt().await {
            Err(error) if error.is_transient() => {
                tokio::time::sleep(RETRY_AFTER).await;
                attempt().await
            }
            answered => answered,
        }
    }

    pub(super) async fn get(&self, url: String) -> Result<Value, Error> {
        self.fetch(Request::get(url)).await?.json()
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
    matches!(error.kind, Kind::NoEndpoint | Kind::Status(403..=406 | 410 | 501))
}

pub(super) fn malformed(url: &str, lacking: &str) -> Error {
    Error { kind: Kind::BadReply, message: format!("GET {}: the reply has no {lacking}", crate::http::shown(url)) }
}

/// The query of a `next` link. The rest is ignored: behind a proxy it often names the wrong host.
pub(super) fn next_query(link: &str) -> Option<&str> {
    link.split_once('?').map(|(_, query)| query)
}

pub(super) fn too_many_pages(url: &str) -> Error {
    malformed(url, &format!("end within the limit of {MAX_PAGES} pages"))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Labels, and some of Neutron's counts, are numbers in quotes.
pub(super) fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.trim().parse().ok())
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
