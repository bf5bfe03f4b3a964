//! The one HTTP client. Every exchange has a time limit and a size limit, and a request that
//! carries a secret never follows a redirect to another host. An [`Error`] says whether the peer
//! may have acted, and shows the URL without its query, which may be a signature.

mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod pace;
mod proxy;
mod reply;
mod request;
mod route;
mod tls;
mod url;

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
pub use http::Method;
use http::Uri;
use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_rustls::HttpsConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use plimsoll_core::Failure;

pub use self::error::{Error, Kind};
pub(crate) use self::pace::PATIENCE;
use self::pace::Rate;
pub use self::proxy::Proxies;
pub use self::reply::Reply;
pub use self::request::Request;
use self::route::Route;
pub use self::tls::{Identity, Tls, crypto_provider};
pub(crate) use self::url::is_loopback;
pub use self::url::{escape, shown};

/// Below Apache's 5 s, so that a write rarely meets a connection that the server is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REDIRECTS: usize = 5;
/// Of a reply that is no success, only this much is read: its status matters more than its page.
const MAX_ERROR_BYTES: usize = 1 << 20;

/// Clones share their connections, and one limit on the rate of requests.
#[derive(Clone)]
pub struct Client {
    pool: hyper_util::client::legacy::Client<HttpsConnector<Route>, Full<Bytes>>,
    proxies: Arc<Proxies>,
    rate: Arc<Rate>,
    has_identity: bool,
}

type Sink<'a> = Option<&'a mut (dyn Write + Send)>;

impl Client {
    /// Takes its proxies from the environment.
    pub fn new(tls: &Tls) -> Result<Self, Failure> {
        Self::through(Proxies::as_kubectl(), tls)
    }

    pub fn through(proxies: Proxies, tls: &Tls) -> Result<Self, Failure> {
        let proxies = Arc::new(proxies);
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_title_case_headers(true)
            .build(tls.connector(Route(proxies.clone()))?);
        Ok(Self {
            pool,
            proxies,
            rate: Arc::default(),
            has_identity: tls.identity.is_some(),
        })
    }

    /// Sends once, unless the request is [`Request::retried`]. Only a GET follows redirects.
    pub async fn send(&self, request: &Request) -> Result<Reply, Error> {
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            let answer = self.in_time(request, None).await;
            tries += 1;
            let kind = answer
                .as_ref()
                .map_or_else(|error| error.kind, |reply| Kind::Status(reply.status));
            let asked = answer.as_ref().ok().and_then(Reply::retry_after);
            match pace::pause(tries, began.elapsed(), asked) {
                Some(pause) if request.is_retried && kind.is_transient() => {
                    tokio::time::sleep(pause).await
                }
                _ => return answer,
            }
        }
    }

    /// Streams the body of a success into `sink`, and fails on any other status.
    pub async fn download(
        &self,
        request: &Request,
        sink: &mut (dyn Write + Send),
    ) -> Result<(), Error> {
        self.in_time(request, Some(sink)).await?.success().map(drop)
    }

    async fn in_time(&self, request: &Request, sink: Sink<'_>) -> Result<Reply, Error> {
        let wait = self.rate.book(Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let late = |_| {
            request.error(
                Kind::Lost,
                format!("no answer in {} s", request.timeout.as_secs_f32()),
            )
        };
        // Boxed, so that callers' futures do not each hold a copy of this one.
        tokio::time::timeout(request.timeout, Box::pin(self.follow(request, sink)))
            .await
            .map_err(late)?
    }

    async fn follow(&self, request: &Request, mut sink: Sink<'_>) -> Result<Reply, Error> {
        if let Some(name) = request.bad_header {
            return Err(request.error(
                Kind::Invalid,
                format!("the value for `{name}` holds a control character"),
            ));
        }
        let mut uri =
            url::parse(&request.url).map_err(|problem| request.error(Kind::Invalid, problem))?;
        let has_secret = self.has_identity || !request.secrets.is_empty();
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.exchange(request, &uri, &mut sink).await?;
            let moved = request.follows_redirects && matches!(reply.status, 301..=303 | 307 | 308);
            let Some(location) = reply.header("location").filter(|_| moved) else {
                return Ok(reply);
            };
            uri = url::redirect(&uri, location, has_secret)
                .map_err(|problem| request.error(Kind::BadReply, problem))?;
        }
        Err(request.error(
            Kind::BadReply,
            format!("more than the limit of {MAX_REDIRECTS} redirects"),
        ))
    }

    async fn exchange(
        &self,
        request: &Request,
        uri: &Uri,
        sink: &mut Sink<'_>,
    ) -> Result<Reply, Error> {
        let proxy = self
            .proxies
            .choose(uri)
            .map_err(|problem| request.error(Kind::Invalid, problem))?;
        let mut target = request.target();
        if let Some(proxy) = &proxy {
            target += &format!(
                " through the proxy {}",
                shown(&proxy.to_string()).trim_end_matches('/')
            );
        }
        let failed = |kind, cause| Error {
            kind,
            message: format!("{target}: {cause}"),
        };
        let answer = self
            .pool
            .request(message(request, uri, proxy.as_ref()))
            .await
            .map_err(|error| {
                failed(
                    if error.is_connect() {
                        Kind::Unreachable
                    } else {
                        Kind::Lost
                    },
                    error::root_cause(&error),
                )
            })?;
        let (head, frames) = answer.into_parts();
        let mut body = Vec::new();
        if head.status.is_success() {
            let into: &mut (dyn Write + Send) = if let Some(sink) = sink {
                *sink
            } else {
                &mut body
            };
            copy(frames, into, request.max_bytes)
                .await
                .map_err(|(kind, cause)| failed(kind, cause))?;
        } else {
            let _ = copy(frames, &mut body, MAX_ERROR_BYTES).await;
        }
        tracing::debug!("{target}: {}", head.status);
        let secrets = request.secrets.clone();
        Ok(Reply {
            status: head.status.as_u16(),
            body: body.into(),
            headers: head.headers,
            target,
            secrets,
        })
    }
}

fn message(request: &Request, uri: &Uri, proxy: Option<&Uri>) -> http::Request<Full<Bytes>> {
    let mut message = http::Request::new(Full::new(request.body.clone()));
    *message.method_mut() = request.method.clone();
    *message.uri_mut() = url::without_login(uri);
    *message.headers_mut() = request.headers.clone();
    if let Some(login) = url::basic_login(uri) {
        message.headers_mut().entry(AUTHORIZATION).or_insert(login);
    }
    // A tunnel has logged in already, and the server must not see this.
    if let Some(login) = proxy
        .filter(|_| uri.scheme_str() == Some("http"))
        .and_then(url::basic_login)
    {
        message.headers_mut().insert(PROXY_AUTHORIZATION, login);
    }
    message
}

async fn copy(
    mut frames: Incoming,
    into: &mut (dyn Write + Send),
    max_bytes: usize,
) -> Result<(), (Kind, String)> {
    let mut length = 0;
    loop {
        // What the peer has announced counts too, so that it is refused before it is read.
        if frames.size_hint().lower().saturating_add(length) > max_bytes as u64 {
            return Err((
                Kind::BadReply,
                format!("the reply is larger than the limit of {max_bytes} bytes"),
            ));
        }
        let Some(frame) = frames.frame().await else {
            return Ok(());
        };
        let cut = |error| {
            (
                Kind::Lost,
                format!("the reply was cut short: {}", error::root_cause(&error)),
            )
        };
        let data = frame.map_err(cut)?.into_data().unwrap_or_default();
        length += data.len() as u64;
        if length <= max_bytes as u64 {
            into.write_all(&data)
                .map_err(|error| (Kind::Lost, error.to_string()))?;
        }
    }
}
