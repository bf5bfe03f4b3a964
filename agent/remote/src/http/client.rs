//! Sends a request. From the outside in: retries, the rate and time limits, redirects, one
//! exchange.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy as pool;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use plimsoll_core::Failure;
use tokio::time::timeout;

use super::connector::ProxyConnector;
use super::error::root_cause;
use super::pace::{self, RateLimiter};
use super::{ErrorKind, HttpError, Proxies, Reply, Request, TlsOptions, url};

/// Below Apache's 5 s, so that a write rarely meets a connection that the server is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// Well below the 50 s after which Octavia cuts an idle connection: see `timeout_client_data` in
/// <https://docs.openstack.org/api-ref/load-balancer/v2/#create-listener>.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 5;
/// Of a reply that is no success, only this much is read: its status matters more than its page.
const MAX_ERROR_BYTES: u64 = 1 << 20;

/// An HTTP client. Clones share their connections, and one limit on the rate of requests.
#[derive(Clone)]
pub struct Client {
    pool: pool::Client<HttpsConnector<ProxyConnector>, Full<Bytes>>,
    proxies: Arc<Proxies>,
    rate_limiter: Arc<RateLimiter>,
    has_identity: bool,
}

/// Where the body of a success goes, if not into the [`Reply`].
type Sink<'a> = Option<&'a mut (dyn Write + Send)>;

impl Client {
    /// Takes its proxies from the environment, by kubectl's rules.
    pub fn new(tls: &TlsOptions) -> Result<Self, Failure> {
        Self::through(Proxies::as_kubectl(), tls)
    }

    /// Uses these proxies, whatever the environment says.
    pub fn through(proxies: Proxies, tls: &TlsOptions) -> Result<Self, Failure> {
        Self::build(proxies, tls, false)
    }

    /// For a long and quiet stream. Where the server speaks HTTP/2, pings keep it open.
    pub fn pinging(proxies: Proxies, tls: &TlsOptions) -> Result<Self, Failure> {
        Self::build(proxies, tls, true)
    }

    fn build(proxies: Proxies, tls: &TlsOptions, offers_http2: bool) -> Result<Self, Failure> {
        let proxies = Arc::new(proxies);
        let connector = tls.wrap(ProxyConnector(proxies.clone()), offers_http2)?;

        let pool = pool::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_title_case_headers(true)
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_INTERVAL)
            // hyper takes a connection for idle once the pool has let go of it.
            .http2_keep_alive_while_idle(true)
            .build(connector);

        Ok(Self {
            pool,
            proxies,
            rate_limiter: Arc::default(),
            has_identity: tls.identity.is_some(),
        })
    }

    /// Gives a reply of any status. Sends once, unless the request is [`Request::retried`].
    pub async fn send(&self, request: &Request) -> Result<Reply, HttpError> {
        let began = Instant::now();
        let mut tries = 0;

        loop {
            let answer = self.try_once(request, None).await;
            tries += 1;

            let (kind, retry_after) = match &answer {
                Ok(reply) => (ErrorKind::Status(reply.status), reply.retry_after()),
                Err(error) => (error.kind, None),
            };
            if !request.is_retried || !kind.is_transient() {
                return answer;
            }

            let Some(delay) = pace::retry_delay(tries, began.elapsed(), retry_after) else {
                return answer;
            };
            tokio::time::sleep(delay).await;
        }
    }

    /// Streams the body of a success into `sink`, and fails on any other status.
    pub async fn download(
        &self,
        request: &Request,
        sink: &mut (dyn Write + Send),
    ) -> Result<(), HttpError> {
        let reply = self.try_once(request, Some(sink)).await?;

        // Nothing is left after the bytes that the caller has.
        if request.first_byte == 0 || reply.status != StatusCode::RANGE_NOT_SATISFIABLE {
            reply.success()?;
        }
        Ok(())
    }

    async fn try_once(&self, request: &Request, sink: Sink<'_>) -> Result<Reply, HttpError> {
        let wait = self.rate_limiter.reserve(Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }

        // Boxed, so that callers' futures do not each hold a copy of this one.
        let exchanges = Box::pin(self.follow_redirects(request, sink));
        match timeout(request.timeout, exchanges).await {
            Ok(answer) => answer,
            Err(_) => {
                let cause = format!("no answer in {} s", request.timeout.as_secs_f32());
                Err(request.error(ErrorKind::Lost, cause))
            }
        }
    }

    async fn follow_redirects(
        &self,
        request: &Request,
        mut sink: Sink<'_>,
    ) -> Result<Reply, HttpError> {
        let mut uri = request.validate()?;
        let has_secret = self.has_identity || !request.secrets.is_empty();

        for _ in 0..=MAX_REDIRECTS {
            let reply = self.exchange(request, &uri, &mut sink).await?;
            if !request.follows_redirects {
                return Ok(reply);
            }

            let Some(location) = reply.redirect_location() else {
                return Ok(reply);
            };
            uri = url::redirect(&uri, location, has_secret)
                .map_err(|problem| request.error(ErrorKind::BadReply, problem))?;
        }

        let cause = format!("more than the limit of {MAX_REDIRECTS} redirects");
        Err(request.error(ErrorKind::BadReply, cause))
    }

    async fn exchange(
        &self,
        request: &Request,
        uri: &Uri,
        sink: &mut Sink<'_>,
    ) -> Result<Reply, HttpError> {
        let proxy = self
            .proxies
            .choose(uri)
            .map_err(|problem| request.error(ErrorKind::Invalid, problem))?;
        let target = describe_target(request, proxy.as_ref());

        let message = wire_message(request, uri, proxy.as_ref());
        let silence = request.max_silence;
        let (head, frames) = match timeout(silence, self.pool.request(message)).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(error)) => return Err(transport_error(&target, &error)),
            Err(_) => return Err(fell_silent(&target, silence)),
        };

        let mut body = Vec::new();
        if !head.status.is_success() {
            let _ = copy_body(&target, frames, &mut body, 0..MAX_ERROR_BYTES, silence).await;
        } else {
            let into: &mut (dyn Write + Send) = match sink {
                Some(sink) => *sink,
                None => &mut body,
            };
            let start = match head.status {
                StatusCode::PARTIAL_CONTENT => 0,
                _ => request.first_byte,
            };
            let wanted = start..request.max_bytes as u64;
            copy_body(&target, frames, into, wanted, silence).await?;
        }
        tracing::debug!("{target}: {}", head.status);

        Ok(Reply {
            status: head.status.as_u16(),
            body: body.into(),
            headers: head.headers,
            target,
            secrets: request.secrets.clone(),
        })
    }
}

fn describe_target(request: &Request, proxy: Option<&Uri>) -> String {
    let target = request.target();
    let Some(proxy) = proxy else {
        return target;
    };

    let proxy = url::redacted(&proxy.to_string());
    format!("{target} through the proxy {}", proxy.trim_end_matches('/'))
}

fn fell_silent(target: &str, silence: Duration) -> HttpError {
    let cause = format!("it sent nothing for {} s", silence.as_secs_f32());
    HttpError::at(target, ErrorKind::Lost, &cause)
}

fn transport_error(target: &str, error: &pool::Error) -> HttpError {
    let kind = if error.is_connect() {
        ErrorKind::Unreachable
    } else {
        ErrorKind::Lost
    };
    HttpError::at(target, kind, &root_cause(error))
}

/// The request as it is sent, with the logins of the URL and the proxy moved into headers.
fn wire_message(request: &Request, uri: &Uri, proxy: Option<&Uri>) -> http::Request<Full<Bytes>> {
    let mut headers = request.headers.clone();
    if let Some(login) = url::basic_login(uri) {
        headers.entry(AUTHORIZATION).or_insert(login);
    }

    // For HTTPS the tunnel has logged in already, and the server must not see this.
    if uri.scheme_str() == Some("http")
        && let Some(login) = proxy.and_then(url::basic_login)
    {
        headers.insert(PROXY_AUTHORIZATION, login);
    }

    let mut message = http::Request::new(Full::new(request.body.clone()));
    *message.method_mut() = request.method.clone();
    *message.uri_mut() = url::without_login(uri);
    *message.headers_mut() = headers;
    message
}

/// Leaves out what comes before `wanted`, and fails on a body that goes past it.
async fn copy_body(
    target: &str,
    mut frames: Incoming,
    into: &mut (dyn Write + Send),
    wanted: Range<u64>,
    max_silence: Duration,
) -> Result<(), HttpError> {
    let max_bytes = wanted.end;
    let mut length = 0;

    loop {
        // What the peer has announced counts too, so that it is refused before it is read.
        if frames.size_hint().lower().saturating_add(length) > max_bytes {
            let cause = format!("the reply is larger than the limit of {max_bytes} bytes");
            return Err(HttpError::at(target, ErrorKind::BadReply, &cause));
        }

        let Ok(frame) = timeout(max_silence, frames.frame()).await else {
            return Err(fell_silent(target, max_silence));
        };
        let data = match frame {
            None => return Ok(()),
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(error)) => {
                let cause = format!("the reply was cut short: {}", root_cause(&error));
                return Err(HttpError::at(target, ErrorKind::Lost, &cause));
            }
        };

        let unwanted = wanted.start.saturating_sub(length).min(data.len() as u64);
        length += data.len() as u64;
        if length <= max_bytes {
            into.write_all(&data[unwanted as usize..])
                .map_err(|error| HttpError::at(target, ErrorKind::Lost, &error))?;
        }
    }
}
