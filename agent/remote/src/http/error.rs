//! Why an exchange failed, and whether the peer may have acted on it.

use plimsoll_core::{Failure, Reason};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

const MAX_EXPLANATION_CHARS: usize = 400;
/// Hiding a shorter one would cut up ordinary words, and so give it away.
const MIN_HIDDEN_BYTES: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The URL or a header is malformed. Nothing was sent.
    Invalid,
    /// No connection, or no TLS session. Nothing was sent.
    Unreachable,
    /// The service catalog lacks the service. Nothing was sent.
    NoEndpoint,
    /// The request may have arrived, but no whole answer did.
    Lost,
    Status(u16),
    /// Keystone's status, which says nothing of the object that was asked for. Nothing was sent.
    NoLogin(u16),
    /// Too large, not the expected JSON, or a redirect that may not be followed.
    BadReply,
}

impl Kind {
    pub(super) fn is_transient(self) -> bool {
        match self {
            Self::Status(status) | Self::NoLogin(status) => {
                matches!(status, 408 | 429 | 500 | 502..=504)
            }
            kind => matches!(kind, Self::Unreachable | Self::Lost),
        }
    }
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        match self.kind {
            Kind::Status(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.kind.is_transient()
    }

    /// Whether a write may have taken effect. A gateway's 5xx says nothing of what is behind it.
    pub fn may_have_acted(&self) -> bool {
        matches!(self.kind, Kind::Lost | Kind::BadReply | Kind::Status(500..))
    }

    pub fn reason(&self) -> Reason {
        match self.kind {
            Kind::Invalid => Reason::InvalidRequest,
            Kind::Unreachable => Reason::Unreachable,
            Kind::NoEndpoint => Reason::NoEndpoint,
            Kind::Lost => Reason::NoAnswer,
            Kind::Status(status) | Kind::NoLogin(status) => match status {
                401 => Reason::Unauthorized,
                403 => Reason::Forbidden,
                404 => Reason::NotFound,
                409 => Reason::Conflict,
                429 => Reason::RateLimited,
                500.. => Reason::ServerError,
                _ => Reason::RequestRejected,
            },
            Kind::BadReply => Reason::BadReply,
        }
    }

    /// "cannot `action` `object`: GET url: cause".
    pub fn cannot(&self, action: &str, object: impl std::fmt::Display) -> Failure {
        Failure::cannot(self.reason(), action, object, self)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error.reason(), error.message)
    }
}

pub(super) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let cause = error.to_string();
    let advice = match () {
        () if cause.contains("not valid yet") => "; check this machine's clock",
        () if cause.contains("certificate expired") => "; renew it, or check this machine's clock",
        () if cause.contains("UnknownIssuer") => {
            "; no trusted CA signed it, so name the file of the one that did"
        }
        () => "",
    };
    cause + advice
}

/// Each service wraps its message differently. A body that is not JSON may be a proxy's page that
/// repeats the request, so it is never shown.
pub(super) fn explanation(body: &[u8], secrets: &[SecretString]) -> Option<String> {
    let document: Value = serde_json::from_slice(body).ok()?;
    let wrapped = document
        .as_object()?
        .values()
        .map(|inner| inner.get(0).unwrap_or(inner));
    let mut places = std::iter::once(&document).chain(wrapped);
    let text = places.find_map(|place| {
        ["detail", "message", "faultstring"]
            .iter()
            .find_map(|key| place[key].as_str())
    })?;
    let secrets = secrets
        .iter()
        .map(ExposeSecret::expose_secret)
        .filter(|secret| secret.len() >= MIN_HIDDEN_BYTES);
    let text = secrets.fold(text.to_owned(), |text, secret| {
        text.replace(secret, "<hidden>")
    });
    Some(
        text.split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(MAX_EXPLANATION_CHARS)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_service_s_explanation_is_found() {
        for body in [
            r#"{"errors": [{"title": "Bad", "detail": "too\n many"}]}"#,
            r#"{"error": {"code": 401, "message": "too many"}}"#,
            r#"{"badRequest": {"message": "too many"}}"#,
            r#"{"kind": "Status", "message": "too many"}"#,
        ] {
            assert_eq!(
                explanation(body.as_bytes(), &[]).as_deref(),
                Some("too many")
            );
        }
        assert_eq!(explanation(b"<html>?temp_url_sig=1</html>", &[]), None);
    }
}
