//! Opens the connection for a URL: straight to its host, to a proxy, or for HTTPS through a tunnel,
//! so that a proxy never sees what is inside.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::codegen::{Service, StdError};

use super::{Proxies, url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens TCP connections for the pool, through a proxy where one applies.
#[derive(Clone)]
pub(super) struct ProxyConnector(pub Arc<Proxies>);

/// A TCP stream that can tell hyper whether its far end is a proxy.
pub(super) struct ProxyStream {
    stream: TokioIo<TcpStream>,
    /// Requests must then spell out their whole URL.
    ends_at_proxy: bool,
}

impl Service<Uri> for ProxyConnector {
    type Response = ProxyStream;
    type Error = StdError;
    type Future = BoxFuture<'static, Result<ProxyStream, StdError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, to: Uri) -> Self::Future {
        let proxy = self.0.choose(&to);
        Box::pin(async move { open(to, proxy?).await })
    }
}

async fn open(to: Uri, proxy: Option<Uri>) -> Result<ProxyStream, StdError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));

    match proxy {
        Some(proxy) if to.scheme_str() == Some("https") => {
            let login = url::basic_login(&proxy);
            let mut tunnel = Tunnel::new(proxy, tcp);
            if let Some(login) = login {
                tunnel = tunnel.with_auth(login);
            }

            Ok(ProxyStream {
                stream: tunnel.call(to).await?,
                ends_at_proxy: false,
            })
        }
        proxy => Ok(ProxyStream {
            ends_at_proxy: proxy.is_some(),
            stream: tcp.call(proxy.unwrap_or(to)).await?,
        }),
    }
}

impl Connection for ProxyStream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.ends_at_proxy)
    }
}

impl Read for ProxyStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl Write for ProxyStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
