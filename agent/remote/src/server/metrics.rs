//! Serves one page of Prometheus text at `/metrics`, or other short pages of text.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MAX_CONNECTIONS: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// Gives the status and the text for a path.
pub type Pages = dyn Fn(&str) -> (StatusCode, String) + Send + Sync;

/// Never returns.
pub async fn serve(listener: TcpListener, render: Arc<dyn Fn() -> String + Send + Sync>) {
    let pages = Arc::new(move |path: &str| match path {
        "/metrics" => (StatusCode::OK, render()),
        _ => (StatusCode::NOT_FOUND, "only /metrics is served\n".into()),
    });
    serve_pages(listener, pages).await;
}

/// Never returns. Each connection gets one answer, so an idle one cannot keep a scraper out for
/// long.
pub async fn serve_pages(listener: TcpListener, pages: Arc<Pages>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));

    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (stream, _) = super::accept(&listener).await;

        let pages = pages.clone();
        let service = service_fn(move |request| std::future::ready(answer(&request, &*pages)));
        let connection = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);

        tokio::spawn(async move {
            let _ = tokio::time::timeout(TIME_LIMIT, connection).await;
            drop(slot);
        });
    }
}

fn answer(request: &Request<Incoming>, pages: &Pages) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, page) = pages(request.uri().path());

    let mut response = Response::new(page.into());
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    Ok(response)
}
