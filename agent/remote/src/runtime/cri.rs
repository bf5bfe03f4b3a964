//! A few calls of the Container Runtime Interface, v1. None starts anything: only the kubelet does.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use http::uri::PathAndQuery;
use plimsoll_core::node::Sandbox;
use plimsoll_core::{Failure, Reason};
use plimsoll_proto::cri;
use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use super::local;
use crate::server::grpc::Channel;

/// The kubelet's own limit.
const MAX_REPLY_BYTES: usize = 16 << 20;
const SANDBOX_READY: i32 = 0;
const CONTAINER_RUNNING: i32 = 1;

/// Succeeds if the runtime says that this condition holds: `RuntimeReady` or `NetworkReady`.
pub(super) fn check_condition(socket: &Path, name: &str) -> Result<(), Failure> {
    let reply: cri::StatusResponse = call(socket, "RuntimeService/Status", &())?;
    let conditions = reply.status.unwrap_or_default().conditions;

    let why_not = match conditions.into_iter().find(|it| it.r#type == name) {
        Some(ready) if ready.status => return Ok(()),
        Some(ready) => ready.message,
        None => format!("it reports no {name} condition"),
    };
    let message = format!("{} is not ready: {why_not}", socket.display());
    Err(Failure::new(Reason::Unhealthy, message))
}

/// Running or not.
pub(super) fn sandboxes(socket: &Path) -> Result<Vec<Sandbox>, Failure> {
    let reply: cri::ListPodSandboxResponse = call(socket, "RuntimeService/ListPodSandbox", &())?;

    let mut sandboxes = Vec::new();
    for item in reply.items {
        let pod = item.metadata.unwrap_or_default();
        sandboxes.push(Sandbox {
            id: item.id,
            pod_name: pod.name,
            pod_uid: pod.uid,
            is_ready: item.state == SANDBOX_READY,
        });
    }
    Ok(sandboxes)
}

pub(super) fn runs_container(socket: &Path, sandbox_id: &str) -> Result<bool, Failure> {
    let request = cri::ListContainersRequest {
        filter: Some(cri::ContainerFilter {
            pod_sandbox_id: sandbox_id.into(),
        }),
    };
    let reply: cri::ListContainersResponse =
        call(socket, "RuntimeService/ListContainers", &request)?;

    let mut containers = reply.containers.iter();
    Ok(containers.any(|it| it.state == CONTAINER_RUNNING))
}

/// Both calls succeed for a sandbox that has gone already.
pub(super) fn remove_sandbox(socket: &Path, sandbox_id: &str) -> Result<(), Failure> {
    let request = cri::PodSandboxRequest {
        pod_sandbox_id: sandbox_id.into(),
    };
    let () = call(socket, "RuntimeService/StopPodSandbox", &request)?;
    call(socket, "RuntimeService/RemovePodSandbox", &request)
}

pub(super) fn has_image(socket: &Path, name: &str) -> Result<bool, Failure> {
    let request = cri::ImageStatusRequest {
        image: Some(cri::ImageSpec { image: name.into() }),
    };
    let reply: cri::ImageStatusResponse = call(socket, "ImageService/ImageStatus", &request)?;
    Ok(reply.image.is_some())
}

/// An image whose repository is called `pause`. A runtime pins the one that it uses.
pub(super) fn pause_image(socket: &Path) -> Result<Option<String>, Failure> {
    let reply: cri::ListImagesResponse = call(socket, "ImageService/ListImages", &())?;

    let mut unpinned = None;
    for image in reply.images {
        let name = image
            .repo_tags
            .into_iter()
            .find(|it| it.contains("/pause:"));
        if image.pinned && name.is_some() {
            return Ok(name);
        }
        unpinned = unpinned.or(name);
    }
    Ok(unpinned)
}

fn call<Reply: Message + Default>(
    socket: &Path,
    method: &str,
    request: &impl Message,
) -> Result<Reply, Failure> {
    let reply = exchange(socket, method, request.encode_to_vec())?;
    Reply::decode(reply).map_err(|error| {
        let peer = socket.display();
        Failure::cannot(Reason::BadReply, "read the reply of", peer, error)
    })
}

/// Not generic, so that the binary holds the I/O of a call once.
fn exchange(socket: &Path, method: &str, request: Vec<u8>) -> Result<Bytes, Failure> {
    let peer = socket.display().to_string();
    let answer = local::ask(&peer, async {
        let path = PathAndQuery::try_from(format!("/runtime.v1.{method}"))?;
        let channel = Channel::unix(socket).await?;
        let mut client =
            tonic::client::Grpc::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);

        client.ready().await?;
        let request = tonic::Request::new(request);
        Ok(client.unary(request, path, Encoded).await)
    })?;

    match answer {
        Ok(reply) => Ok(reply.into_inner()),
        Err(status) => Err(refusal(&peer, &status)),
    }
}

fn refusal(peer: &str, status: &Status) -> Failure {
    match status.code() {
        tonic::Code::Unimplemented => Failure::new(
            Reason::NoCriService,
            format!("{peer} does not serve CRI v1"),
        ),
        _ => Failure::new(
            Reason::Unhealthy,
            format!("{peer} answers: {}", status.message()),
        ),
    }
}

/// Passes on messages that are encoded already.
struct Encoded;

impl Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
