//! A request, built step by step. A bad header is remembered, and reported when the request is
//! sent.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue, USER_AGENT};
use http::{Method, Uri};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{ErrorKind, HttpError, escape, redacted, url};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_MAX_BYTES: usize = 16 << 20;

/// What to send, and the limits on its answer. Only a GET follows redirects.
#[derive(Clone)]
pub struct Request {
    pub(super) method: Method,
    pub(crate) url: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) timeout: Duration,
    pub(super) max_silence: Duration,
    pub(super) max_bytes: usize,
    pub(super) first_byte: u64,
    pub(super) bad_header: Option<&'static str>,
    pub(super) secrets: Vec<SecretString>,
    pub(super) follows_redirects: bool,
    pub(crate) is_retried: bool,
}

impl Request {
    /// Text from a user or a peer goes into `url` through [`escape`].
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        let agent = HeaderValue::from_static(concat!("plimsoll/", env!("CARGO_PKG_VERSION")));

        Self {
            follows_redirects: method == Method::GET,
            method,
            url: url.into(),
            headers: HeaderMap::from_iter([(USER_AGENT, agent)]),
            body: Bytes::new(),
            timeout: DEFAULT_TIMEOUT,
            max_silence: Duration::MAX,
            max_bytes: DEFAULT_MAX_BYTES,
            first_byte: 0,
            bad_header: None,
            secrets: Vec::new(),
            is_retried: false,
        }
    }

    /// A GET, which is not [`Self::retried`] unless asked.
    pub fn get(url: impl Into<String>) -> Self {
        Self::new(Method::GET, url)
    }

    /// A POST, with no body yet.
    pub fn post(url: impl Into<String>) -> Self {
        Self::new(Method::POST, url)
    }

    /// Adds a parameter to the URL, escaped.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url = format!("{}{separator}{}={}", self.url, escape(name), escape(value));
        self
    }

    /// `name` is in lower case.
    pub fn header(self, name: &'static str, value: &str) -> Self {
        self.with_header(name, value, false)
    }

    /// A header whose value is also held as a secret: see [`Self::holding`].
    pub fn secret_header(self, name: &'static str, value: &SecretString) -> Self {
        self.with_header(name, value.expose_secret(), true)
            .holding(value)
    }

    /// Logs in with a bearer token, which is held as a secret.
    pub fn bearer(self, token: &SecretString) -> Self {
        let value = format!("Bearer {}", token.expose_secret());
        self.with_header("authorization", &value, true)
            .holding(token)
    }

    /// Keeps the secret out of errors, should the peer repeat it, and the request with its host.
    pub fn holding(mut self, secret: &SecretString) -> Self {
        self.secrets.push(secret.clone());
        self
    }

    /// For a request that is harmless to repeat: it is sent again after a failure that may pass.
    pub fn retried(mut self) -> Self {
        self.is_retried = true;
        self
    }

    /// A redirect is then the reply.
    pub fn unfollowed(mut self) -> Self {
        self.follows_redirects = false;
        self
    }

    /// Sets the body, as `application/json`.
    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// Sets the body and its `Content-Type`.
    pub fn body(mut self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.headers
            .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.body = body.into();
        self
    }

    /// For one try, redirects and body included.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long the peer may send nothing, for a request whose [`Self::timeout`] is long.
    pub fn max_silence(mut self, limit: Duration) -> Self {
        self.max_silence = limit;
        self
    }

    /// A success with a larger body is [`ErrorKind::BadReply`].
    pub fn max_bytes(mut self, max_bytes: usize) -> Self {
        self.max_bytes = max_bytes;
        self
    }

    /// Leaves out the start of the body, also if the server knows nothing of ranges.
    pub fn resuming_at(mut self, first_byte: u64) -> Self {
        self.first_byte = first_byte;
        match first_byte {
            0 => self,
            _ => self.header("range", &format!("bytes={first_byte}-")),
        }
    }

    fn with_header(mut self, name: &'static str, value: &str, is_secret: bool) -> Self {
        match HeaderValue::from_str(value) {
            Ok(mut value) => {
                value.set_sensitive(is_secret);
                self.headers.append(name, value);
            }
            Err(_) => self.bad_header = Some(name),
        }
        self
    }

    /// The parsed URL, if the request can be sent at all.
    pub(super) fn validate(&self) -> Result<Uri, HttpError> {
        if let Some(name) = self.bad_header {
            let cause = format!("the value for `{name}` holds a control character");
            return Err(self.error(ErrorKind::Invalid, cause));
        }

        url::parse(&self.url).map_err(|problem| self.error(ErrorKind::Invalid, problem))
    }

    /// The method and the URL, fit to show.
    pub(super) fn target(&self) -> String {
        format!("{} {}", self.method, redacted(&self.url))
    }

    /// An error that names this request.
    pub(crate) fn error(&self, kind: ErrorKind, cause: impl std::fmt::Display) -> HttpError {
        HttpError::at(&self.target(), kind, &cause)
    }
}
