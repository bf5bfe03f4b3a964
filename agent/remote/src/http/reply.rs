//! A whole answer, and what can be read from it.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use secrecy::SecretString;
use serde::de::DeserializeOwned;

use super::{ErrorKind, HttpError, error, redacted};

/// An answer of any status.
pub struct Reply {
    pub status: u16,
    pub body: Bytes,
    pub(super) headers: HeaderMap,
    /// The method and the URL, fit to show.
    pub(super) target: String,
    /// What the request held, to be kept out of errors.
    pub(super) secrets: Vec<SecretString>,
}

impl Reply {
    /// The first header of this name, if it is text.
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
        if self.status != 429 && self.status < 500 {
            return None;
        }

        let asked = self.header("retry-after")?;
        if let Ok(seconds) = asked.parse() {
            return Some(Duration::from_secs(seconds));
        }

        let until = httpdate::parse_http_date(asked).ok()?;
        Some(until.duration_since(self.date()).unwrap_or_default())
    }

    pub(super) fn redirect_location(&self) -> Option<&str> {
        match self.status {
            301..=303 | 307 | 308 => self.header("location"),
            _ => None,
        }
    }

    /// Turns any status but 2xx into an error that holds the peer's own explanation, shortened.
    pub fn success(self) -> Result<Self, HttpError> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }

        let explanation = error::explanation(&self.body, &self.secrets);
        let explanation = explanation.as_deref().unwrap_or(self.status_phrase());

        let advice = match (self.retry_after(), self.header("location")) {
            (Some(pause), _) => format!(" (it asks for a pause of {} s)", pause.as_secs()),
            (None, Some(location)) => format!(" (it points to {})", redacted(location)),
            (None, None) => String::new(),
        };

        let cause = format!("HTTP {}: {explanation}{advice}", self.status);
        Err(self.error(ErrorKind::Status(self.status), cause))
    }

    /// Reads the body, whatever the status. One that does not fit `T` is [`ErrorKind::BadReply`].
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, HttpError> {
        serde_json::from_slice(&self.body).map_err(|error| self.unexpected(error))
    }

    /// An error that names the request that this answers.
    pub fn error(&self, kind: ErrorKind, cause: impl Display) -> HttpError {
        HttpError::at(&self.target, kind, &cause)
    }

    /// The error for a reply that parses, but does not hold `what`.
    pub(crate) fn lacks(&self, what: &str) -> HttpError {
        self.error(ErrorKind::BadReply, format!("the reply has no {what}"))
    }

    /// Apart from [`Self::json`], so that the binary does not hold a copy for each type.
    fn unexpected(&self, error: serde_json::Error) -> HttpError {
        self.error(ErrorKind::BadReply, format!("unexpected reply: {error}"))
    }

    fn status_phrase(&self) -> &'static str {
        let status = StatusCode::from_u16(self.status).ok();
        status
            .and_then(|status| status.canonical_reason())
            .unwrap_or_default()
    }
}
