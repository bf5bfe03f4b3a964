//! Carries tonic's generated clients and servers over HTTP/2, without tonic's transport or router.
//! Streams and handlers are boxed, so that the binary holds one copy of the HTTP/2 code for each
//! side.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tonic::body::Body;
use tonic::codegen::Service;

const MAX_CALLS_PER_CONNECTION: u32 = 100;
/// A peer whose machine has gone would otherwise hold its connection for ever.
const PING_EVERY: Duration = Duration::from_secs(120);

/// A connection of any kind: TCP, TLS or a Unix socket.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// What a generated server's `call` returns.
pub type ResponseFuture = BoxFuture<'static, Result<Response<Body>, Infallible>>;

/// Answers calls on one accepted connection until the peer leaves.
/// `handle` is usually `|request| server.clone().call(request)`, with [`tonic::codegen::Service`]
/// in scope.
pub async fn serve(
    stream: Box<dyn Stream>,
    handle: &(dyn Fn(Request<Incoming>) -> ResponseFuture + Sync),
) {
    let served = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .serve_connection(TokioIo::new(stream), hyper::service::service_fn(handle))
        .await;

    if let Err(error) = served {
        tracing::debug!("a gRPC connection ended: {error}");
    }
}

/// One connection, for a generated client's `new`. It does not reconnect, and sets no time limit.
#[derive(Clone, Debug)]
pub struct Channel(SendRequest<Body>);

impl Channel {
    /// Connects to a Unix socket.
    pub async fn unix(socket: &Path) -> io::Result<Self> {
        Self::over(Box::new(UnixStream::connect(socket).await?)).await
    }

    /// Speaks HTTP/2 on a stream that is already open.
    pub async fn over(stream: Box<dyn Stream>) -> io::Result<Self> {
        let handshake =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;

        tokio::spawn(connection);
        Ok(Self(sender))
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Response<Incoming>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_ready(context).map_err(io::Error::other)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let mut sender = self.0.clone();

        Box::pin(async move {
            // HTTP/2 wants a scheme and a host, even on a Unix socket.
            let uri = Uri::builder()
                .scheme("http")
                .authority("localhost")
                .path_and_query(request.uri().path());
            *request.uri_mut() = uri.build().map_err(io::Error::other)?;

            sender.send_request(request).await.map_err(io::Error::other)
        })
    }
}
