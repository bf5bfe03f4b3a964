//! Serves one page of Prometheus text at `/metrics`.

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

/// Never returns. Each connection gets one answer, so an idle one cannot keep a scraper out for
/// long.
pub async fn serve(listener: TcpListener, render: Arc<dyn Fn() -> String + Send + Sync>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));

    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (stream, _) = super::accept(&listener).await;

        let render = render.clone();
        let service = service_fn(move |request| std::future::ready(answer(&request, &*render)));
        let connection = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);

        tokio::spawn(async move {
            let _ = tokio::time::timeout(TIME_LIMIT, connection).await;
            drop(slot);
        });
    }
}

fn answer(
    request: &Request<Incoming>,
    render: &dyn Fn() -> String,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, page) = match request.uri().path() {
        "/metrics" => (StatusCode::OK, render().into()),
        _ => (StatusCode::NOT_FOUND, "only /metrics is served\n".into()),
    };

    let mut response = Response::new(page);
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    Ok(response)
}
