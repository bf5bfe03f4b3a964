//! A whole answer, and what can be read from it.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use secrecy::SecretString;
use serde::de::DeserializeOwned;

use super::{Error, Kind, error, shown};

/// An answer of any status.
pub struct Reply {
    pub status: u16,
    pub body: Bytes,
    pub(super) headers: HeaderMap,
    /// The method and the URL, fit to show.
    pub(super) target: String,
    pub(super) secrets: Vec<SecretString>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The time by the peer's clock, or failing that by ours.
    pub fn date(&self) -> SystemTime {
        self.header("date")
            .and_then(|date| httpdate::parse_http_date(date).ok())
            .unwrap_or_else(SystemTime::now)
    }

    /// How long a busy peer asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        let asked = self
            .header("retry-after")
            .filter(|_| self.status == 429 || self.status >= 500)?;
        match asked.parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            Err(_) => Some(
                httpdate::parse_http_date(asked)
                    .ok()?
                    .duration_since(self.date())
                    .unwrap_or_default(),
            ),
        }
    }

    /// Turns any status but 2xx into an error that holds the peer's own explanation, shortened.
    pub fn success(self) -> Result<Self, Error> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        let phrase = StatusCode::from_u16(self.status)
            .ok()
            .and_then(|status| status.canonical_reason());
        let explanation =
            error::explanation(&self.body, &self.secrets).or(phrase.map(str::to_owned));
        let advice = match (self.retry_after(), self.header("location")) {
            (Some(pause), _) => format!(" (it asks for a pause of {} s)", pause.as_secs()),
            (None, Some(location)) => format!(" (it points to {})", shown(location)),
            (None, None) => String::new(),
        };
        let cause = format!(
            "HTTP {}: {}{advice}",
            self.status,
            explanation.unwrap_or_default()
        );
        Err(self.error(Kind::Status(self.status), cause))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body)
            .map_err(|error| self.error(Kind::BadReply, format!("unexpected reply: {error}")))
    }

    pub fn error(&self, kind: Kind, cause: impl std::fmt::Display) -> Error {
        Error {
            kind,
            message: format!("{}: {cause}", self.target),
        }
    }
}
