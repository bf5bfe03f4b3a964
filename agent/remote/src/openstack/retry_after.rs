//! Remembers each service's `Retry-After`, so that a loop that asks again and again honours it too.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::http::{Client, ErrorKind, HttpError, RETRY_WINDOW, Reply, Request, redacted};

/// A service that asks for more is asked again after this.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Holds back the requests to a service that has asked for a pause.
#[derive(Default)]
pub(super) struct RetryAfterGate {
    /// By [`service_of`].
    closed_until: Mutex<HashMap<String, Instant>>,
}

impl RetryAfterGate {
    /// A read waits out a short pause. A write never waits, since what it was planned on would grow
    /// old.
    pub async fn send(&self, client: &Client, request: &Request) -> Result<Reply, HttpError> {
        let service = service_of(&request.url);

        if let Some(pause) = self.remaining_pause(&service) {
            if !request.is_retried || pause > RETRY_WINDOW {
                let cause = "not sent: the service has asked for a pause";
                return Err(request.error(ErrorKind::Status(429), cause));
            }
            tokio::time::sleep(pause).await;
        }

        let reply = client.send(request).await?;
        if let Some(pause) = reply.retry_after() {
            let until = Instant::now() + pause.min(LONGEST_PAUSE);
            self.closed_until().insert(service, until);
        }
        Ok(reply)
    }

    fn remaining_pause(&self, service: &str) -> Option<Duration> {
        self.closed_until()
            .get(service)?
            .checked_duration_since(Instant::now())
    }

    fn closed_until(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.closed_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// `https://host/first`: services that share a host differ in the first part of their path.
fn service_of(url: &str) -> String {
    let url = redacted(url);
    let parts: Vec<_> = url.split('/').take(4).collect();
    parts.join("/")
}
