//! Remembers each service's `Retry-After`, so that a loop that asks again and again honours it too.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::http::{Client, Error, Kind, PATIENCE, Reply, Request, shown};

/// A service that asks for more is asked again after this.
const LONGEST: Duration = Duration::from_secs(300);

/// When each service may be asked again.
#[derive(Default)]
pub(super) struct Respites(Mutex<HashMap<String, Instant>>);

impl Respites {
    /// A read waits out a short pause. A write never waits, since what it was planned on would grow old.
    pub async fn send(&self, client: &Client, request: &Request) -> Result<Reply, Error> {
        // Services that share a host differ in the first part of their path.
        let service = shown(&request.url)
            .split('/')
            .take(4)
            .collect::<Vec<_>>()
            .join("/");
        let left = self
            .all()
            .get(&service)
            .and_then(|until| until.checked_duration_since(Instant::now()));
        match left {
            Some(left) if request.is_retried && left <= PATIENCE => tokio::time::sleep(left).await,
            Some(_) => {
                return Err(request.error(
                    Kind::Status(429),
                    "not sent: the service has asked for a pause",
                ));
            }
            None => {}
        }
        let reply = client.send(request).await?;
        if let Some(pause) = reply.retry_after() {
            self.all()
                .insert(service, Instant::now() + pause.min(LONGEST));
        }
        Ok(reply)
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
