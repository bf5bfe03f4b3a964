//! One blocking question to a program on this machine, within a time limit and a size limit.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use plimsoll_core::{Failure, Reason};

use crate::server::grpc::Stream;

const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_REPLY_MIB: usize = 4;

type ProbeResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Runs `question` on an event loop of its own. Any error makes `peer` [`Reason::Unhealthy`].
pub(super) fn ask<T>(
    peer: &str,
    question: impl Future<Output = ProbeResult<T>>,
) -> Result<T, Failure> {
    ask_within(peer, TIME_LIMIT, question)
}

/// As [`ask`], with another time limit.
pub(super) fn ask_within<T>(
    peer: &str,
    limit: Duration,
    question: impl Future<Output = ProbeResult<T>>,
) -> Result<T, Failure> {
    block_on(limit, question).map_err(|error| {
        Failure::new(
            Reason::Unhealthy,
            format!("{peer} does not answer: {error}"),
        )
    })
}

fn block_on<T>(limit: Duration, question: impl Future<Output = ProbeResult<T>>) -> ProbeResult<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;

    // The timer can only be made inside the runtime.
    runtime.block_on(async { tokio::time::timeout(limit, question).await })?
}

/// The body of a successful GET, on a stream that is already open.
pub(super) async fn get(stream: Box<dyn Stream>, path: &str) -> ProbeResult<Bytes> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);

    let request = http::Request::get(path)
        .header("host", "localhost")
        .body(Empty::<Bytes>::new())?;
    let reply = sender.send_request(request).await?;
    if !reply.status().is_success() {
        return Err(format!("HTTP {}", reply.status()).into());
    }

    let body = Limited::new(reply.into_body(), MAX_REPLY_MIB << 20);
    match body.collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(format!("its reply is past the limit of {MAX_REPLY_MIB} MiB").into())
        }
        Err(error) => Err(error),
    }
}
