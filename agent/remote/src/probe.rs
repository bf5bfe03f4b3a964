//! Asks the kubelet, the CRI runtime and dockerd on this machine whether they work. No proxy is ever used.

use std::error::Error;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use plimsoll_core::node::{DockerStatus, Prober};
use plimsoll_core::{Failure, Reason};
use plimsoll_proto::cri::StatusRequest;
use plimsoll_proto::cri::runtime_service_client::RuntimeServiceClient;
use serde_json::Value;
use tokio::net::{TcpStream, UnixStream};

use crate::grpc::{Channel, Stream};

const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 4 << 20;

type Asked<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Blocks the caller, which is a pass with no event loop of its own.
pub struct LocalProber;

impl Prober for LocalProber {
    fn kubelet(&self, healthz: SocketAddr) -> Result<(), Failure> {
        ask(&format!("http://{healthz}/healthz"), async {
            get(Box::new(TcpStream::connect(healthz).await?), "/healthz")
                .await
                .map(drop)
        })
    }

    fn cri(&self, socket: &Path) -> Result<(), Failure> {
        let peer = socket.display().to_string();
        let reply = ask(&peer, async {
            Ok(RuntimeServiceClient::new(Channel::unix(socket).await?)
                .status(StatusRequest {})
                .await)
        })?;
        let status = reply.map_err(|status| match status.code() {
            tonic::Code::Unimplemented => Failure::new(
                Reason::NoCriService,
                format!("{peer} does not serve CRI v1"),
            ),
            _ => Failure::new(
                Reason::Unhealthy,
                format!("{peer} answers: {}", status.message()),
            ),
        })?;
        let conditions = status.into_inner().status.unwrap_or_default().conditions;
        let ready = conditions
            .into_iter()
            .find(|condition| condition.r#type == "RuntimeReady")
            .unwrap_or_default();
        if ready.status {
            Ok(())
        } else {
            Err(Failure::new(
                Reason::Unhealthy,
                format!("{peer} is not ready: {}", ready.message),
            ))
        }
    }

    fn docker(&self, socket: &Path) -> Result<DockerStatus, Failure> {
        let info = ask_docker(socket, "/info")?.pop().unwrap_or_default();
        let running_containers = info["ContainersRunning"].as_u64().unwrap_or(0);
        Ok(DockerStatus {
            live_restore: info["LiveRestoreEnabled"] == true,
            running_containers,
        })
    }

    fn docker_reloaded_at(&self, socket: &Path) -> Result<u64, Failure> {
        let filter = crate::http::escape(r#"{"type":["daemon"],"event":["reload"]}"#);
        let now = jiff::Timestamp::now();
        let until = format!("{}.{:09}", now.as_second(), now.subsec_nanosecond());
        let events = ask_docker(
            socket,
            &format!("/events?since=1&until={until}&filters={filter}"),
        )?;
        Ok(events
            .iter()
            .filter_map(|event| event["timeNano"].as_u64())
            .max()
            .unwrap_or(0))
    }
}

fn ask_docker(socket: &Path, path: &str) -> Result<Vec<Value>, Failure> {
    ask(&socket.display().to_string(), async {
        let body = get(Box::new(UnixStream::connect(socket).await?), path).await?;
        Ok(serde_json::Deserializer::from_slice(&body)
            .into_iter()
            .collect::<Result<_, _>>()?)
    })
}

fn ask<T>(peer: &str, question: impl Future<Output = Asked<T>>) -> Result<T, Failure> {
    let answer = || -> Asked<T> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, question).await })?
    };
    answer().map_err(|error| {
        Failure::new(
            Reason::Unhealthy,
            format!("{peer} does not answer: {error}"),
        )
    })
}

async fn get(stream: Box<dyn Stream>, path: &str) -> Asked<Bytes> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let reply = sender
        .send_request(
            http::Request::get(path)
                .header("host", "localhost")
                .body(Empty::<Bytes>::new())?,
        )
        .await?;
    if !reply.status().is_success() {
        return Err(format!("HTTP {}", reply.status()).into());
    }
    match Limited::new(reply.into_body(), MAX_REPLY_BYTES)
        .collect()
        .await
    {
        Err(error) if error.is::<LengthLimitError>() => Err(format!(
            "its reply is past the limit of {} MiB",
            MAX_REPLY_BYTES >> 20
        )
        .into()),
        body => Ok(body?.to_bytes()),
    }
}
