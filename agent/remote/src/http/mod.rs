//! The one HTTP client. Every exchange has a time limit and a size limit, and a request that
//! carries a secret never follows a redirect to another host. An [`Error`] says whether the peer
//! may have acted, and shows the URL without its query, which may be a signature.

mod error;
mod tls;
mod url;

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
pub use http::Method;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, USER_AGENT};
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use plimsoll_core::Failure;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::error::{Error, Kind};
pub use self::tls::{Identity, Tls, crypto_provider};
pub use self::url::{escape, shown};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
pub const DEFAULT_MAX_BYTES: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below Apache's 5 s, so that a write rarely meets a connection that the server is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REDIRECTS: usize = 5;

/// Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    pool: hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    has_identity: bool,
}

#[derive(Clone)]
pub struct Request {
    method: Method,
    url: String,
    headers: HeaderMap,
    body: Bytes,
    timeout: Duration,
    max_bytes: usize,
    bad_header: Option<&'static str>,
}

/// An answer of any status.
pub struct Reply {
    pub status: u16,
    pub body: Bytes,
    headers: HeaderMap,
    /// The method and the URL, fit to show.
    target: String,
}

type Sink<'a> = Option<&'a mut (dyn Write + Send)>;

impl Client {
    pub fn new(tls: &Tls) -> Result<Self, Failure> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_title_case_headers(true)
            .build(tls.connector(tcp)?);
        Ok(Self { pool, has_identity: tls.identity.is_some() })
    }

    /// Sends once. Only a GET follows redirects.
    pub async fn send(&self, request: &Request) -> Result<Reply, Error> {
        self.in_time(request, None).await
    }

    /// Streams the body of a success into `sink`, and fails on any other status.
    pub async fn download(&self, request: &Request, sink: &mut (dyn Write + Send)) -> Result<(), Error> {
        self.in_time(request, Some(sink)).await?.success().map(drop)
    }

    async fn in_time(&self, request: &Request, sink: Sink<'_>) -> Result<Reply, Error> {
        let late = |_| request.error(Kind::Lost, format!("no answer in {} s", request.timeout.as_secs_f32()));
        // Boxed, so that callers' futures do not each hold a copy of this one.
        tokio::time::timeout(request.timeout, Box::pin(self.follow(request, sink))).await.map_err(late)?
    }

    async fn follow(&self, request: &Request, mut sink: Sink<'_>) -> Result<Reply, Error> {
        if let Some(name) = request.bad_header {
            return Err(request.error(Kind::Invalid, format!("the value for `{name}` holds a control character")));
        }
        let mut uri = url::parse(&request.url).map_err(|problem| request.error(Kind::Invalid, problem))?;
        let has_secret = self.has_identity || request.headers.values().any(HeaderValue::is_sensitive);
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.exchange(request, &uri, &mut sink).await?;
            let moved = request.method == Method::GET && matches!(reply.status, 301..=303 | 307 | 308);
            let Some(location) = reply.header(LOCATION.as_str()).filter(|_| moved) else { return Ok(reply) };
            uri =
                url::redirect(&uri, location, has_secret).map_err(|problem| request.error(Kind::BadReply, problem))?;
        }
        Err(request.error(Kind::BadReply, format!("more than {MAX_REDIRECTS} redirects")))
    }

    async fn exchange(&self, request: &Request, uri: &Uri, sink: &mut Sink<'_>) -> Result<Reply, Error> {
        let mut message = http::Request::new(Full::new(request.body.clone()));
        *message.method_mut() = request.method.clone();
        *message.uri_mut() = uri.clone();
        *message.headers_mut() = request.headers.clone();
        let answer = self.pool.request(message).await.map_err(|error| {
            let kind = if error.is_connect() { Kind::Unreachable } else { Kind::Lost };
            request.error(kind, error::root_cause(&error))
        })?;
        let (head, mut frames) = answer.into_parts();
        let (mut body, mut length) = (Vec::new(), 0);
        while let Some(frame) = frames.frame().await {
            let frame = frame.map_err(|error| request.error(Kind::Lost, error::root_cause(&error)))?;
            let Some(data) = frame.data_ref() else { continue };
            length += data.len();
            if length
                > sink.as_ref().filter(|_| !head.status.is_success()).map_or(request.max_bytes, |_| DEFAULT_MAX_BYTES)
            {
                let cause = format!("the reply is larger than the limit of {} bytes", request.max_bytes);
                return Err(request.error(Kind::BadReply, cause));
            }
            match sink.as_mut().filter(|_| head.status.is_success()) {
                Some(sink) => sink.write_all(data).map_err(|error| request.error(Kind::Lost, error))?,
                None => body.extend_from_slice(data),
            }
        }
        tracing::debug!("{}: {}", request.target(), head.status);
        Ok(Reply { status: head.status.as_u16(), body: body.into(), headers: head.headers, target: request.target() })
    }
}

impl Request {
    /// Text from a user or a peer goes into `url` through [`escape`].
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        let agent = HeaderValue::from_static(concat!("plimsoll/", env!("CARGO_PKG_VERSION")));
        Self {
            method,
            url: url.into(),
            headers: HeaderMap::from_iter([(USER_AGENT, agent)]),
            body: Bytes::new(),
            timeout: DEFAULT_TIMEOUT,
            max_bytes: DEFAULT_MAX_BYTES,
            bad_header: None,
        }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn post(url: impl Into<String>) -> Self {
        Self::new(Method::POST, url)
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        let joint = if self.url.contains('?') { '&' } else { '?' };
        self.url = format!("{}{joint}{}={}", self.url, escape(name), escape(value));
        self
    }

    /// Replaces an earlier value. `name` is in lower case.
    pub fn header(self, name: &'static str, value: &str) -> Self {
        self.with_header(name, value, false)
    }

    pub fn secret_header(self, name: &'static str, value: &SecretString) -> Self {
        self.with_header(name, value.expose_secret(), true)
    }

    pub fn bearer(self, token: &SecretString) -> Self {
        self.with_header("authorization", &format!("Bearer {}", token.expose_secret()), true)
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn body(mut self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.body = body.into();
        self
    }

    /// For the whole exchange, redirects and body included.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn max_bytes(mut self, max_bytes: usize) -> Self {
        self.max_bytes = max_bytes;
        self
    }

    fn with_header(mut self, name: &'static str, value: &str, secret: bool) -> Self {
        match HeaderValue::from_str(value) {
            Ok(mut value) => {
                value.set_sensitive(secret);
                self.headers.insert(name, value);
            }
            Err(_) => self.bad_header = Some(name),
        }
        self
    }

    fn target(&self) -> String {
        format!("{} {}", self.method, shown(&self.url))
    }

    fn error(&self, kind: Kind, cause: impl std::fmt::Display) -> Error {
        Error { kind, message: format!("{}: {cause}", self.target()) }
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Turns any status but 2xx into an error that holds the peer's own explanation, shortened.
    pub fn success(self) -> Result<Self, Error> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        let phrase = StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason());
        let explanation = error::explanation(&self.body).or(phrase.map(str::to_owned)).unwrap_or_default();
        Err(self.error(Kind::Status(self.status), format!("HTTP {}: {explanation}", self.status)))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body)
            .map_err(|error| self.error(Kind::BadReply, format!("unexpected reply: {error}")))
    }

    pub fn error(&self, kind: Kind, cause: impl std::fmt::Display) -> Error {
        Error { kind, message: format!("{}: {cause}", self.target) }
    }
}
