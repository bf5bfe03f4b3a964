//! Why an exchange failed, and whether the peer may have acted on it.

use std::fmt::Display;

use plimsoll_core::{Failure, Reason};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

const MAX_EXPLANATION_CHARS: usize = 400;
/// Hiding a shorter one would cut up ordinary words, and so give it away.
const MIN_HIDDEN_BYTES: usize = 6;

/// A failed exchange. Its message holds no secret, and is fit to show.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct HttpError {
    pub kind: ErrorKind,
    pub message: String,
}

/// How far an exchange got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The URL or a header is malformed. Nothing was sent.
    Invalid,
    /// No connection, or no TLS session. Nothing was sent.
    Unreachable,
    /// The service catalog lacks the service. Nothing was sent.
    NoEndpoint,
    /// The request may have arrived, but no whole answer did.
    Lost,
    /// The peer answered with this status, which is no success.
    Status(u16),
    /// The login's status, which says nothing of the object that was asked for. Nothing was sent.
    NoLogin(u16),
    /// Too large, not the expected JSON, or a redirect that may not be followed.
    BadReply,
}

impl ErrorKind {
    pub(super) fn is_transient(self) -> bool {
        match self {
            Self::Status(status) | Self::NoLogin(status) => {
                matches!(status, 408 | 429 | 500 | 502..=504)
            }
            kind => matches!(kind, Self::Unreachable | Self::Lost),
        }
    }
}

impl HttpError {
    /// `target` is the method and the redacted URL.
    pub(crate) fn at(target: &str, kind: ErrorKind, cause: &dyn Display) -> Self {
        Self {
            kind,
            message: format!("{target}: {cause}"),
        }
    }

    /// The status that the service which was asked gave, if it answered.
    pub fn status(&self) -> Option<u16> {
        match self.kind {
            ErrorKind::Status(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.kind.is_transient()
    }

    /// Whether a write may have taken effect. A gateway's 5xx says nothing of what is behind it.
    pub fn may_have_acted(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Lost | ErrorKind::BadReply | ErrorKind::Status(500..)
        )
    }

    /// The reason code that a user sees.
    pub fn reason(&self) -> Reason {
        match self.kind {
            ErrorKind::Invalid => Reason::InvalidRequest,
            ErrorKind::Unreachable => Reason::Unreachable,
            ErrorKind::NoEndpoint => Reason::NoEndpoint,
            ErrorKind::Lost => Reason::NoAnswer,
            ErrorKind::Status(status) | ErrorKind::NoLogin(status) => match status {
                401 => Reason::Unauthorized,
                403 => Reason::Forbidden,
                404 => Reason::NotFound,
                409 => Reason::Conflict,
                429 => Reason::RateLimited,
                500.. => Reason::ServerError,
                _ => Reason::RequestRejected,
            },
            ErrorKind::BadReply => Reason::BadReply,
        }
    }

    /// "cannot `action` `object`: GET url: cause".
    pub fn cannot(&self, action: &str, object: impl Display) -> Failure {
        Failure::cannot(self.reason(), action, object, self)
    }
}

impl From<HttpError> for Failure {
    fn from(error: HttpError) -> Self {
        Self::new(error.reason(), error.message)
    }
}

/// The innermost error's text, with advice for the certificate errors that private clouds meet
/// most.
pub(super) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let cause = error.to_string();

    let advice = if cause.contains("not valid yet") {
        "; check this machine's clock"
    } else if cause.contains("certificate expired") {
        "; renew it, or check this machine's clock"
    } else if cause.contains("UnknownIssuer") {
        "; no trusted CA signed it, so name the file of the one that did"
    } else {
        ""
    };
    cause + advice
}

/// The peer's own words from an error's body, on one line and without `secrets`.
/// A body that is not JSON may be a proxy's page that repeats the request, so it is never shown.
pub(super) fn explanation(body: &[u8], secrets: &[SecretString]) -> Option<String> {
    let document: Value = serde_json::from_slice(body).ok()?;
    let mut text = find_message(&document)?.to_owned();

    for secret in secrets.iter().map(ExposeSecret::expose_secret) {
        if secret.len() >= MIN_HIDDEN_BYTES {
            text = text.replace(secret, "<hidden>");
        }
    }

    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    Some(line.chars().take(MAX_EXPLANATION_CHARS).collect())
}

/// No struct fits: the message is at the top, or in an object or a list under a key that varies
/// with the service and the error.
fn find_message(document: &Value) -> Option<&str> {
    if let Some(message) = message_of(document) {
        return Some(message);
    }

    let mut wrapped = document.as_object()?.values();
    wrapped.find_map(|inner| message_of(inner.get(0).unwrap_or(inner)))
}

fn message_of(object: &Value) -> Option<&str> {
    ["detail", "message", "faultstring"]
        .iter()
        .find_map(|key| object.get(key)?.as_str())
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
