//! The `Status` call of the Container Runtime Interface, v1.

use std::path::Path;

use plimsoll_core::{Failure, Reason};
use plimsoll_proto::cri::StatusRequest;
use plimsoll_proto::cri::runtime_service_client::RuntimeServiceClient;

use super::local;
use crate::server::grpc::Channel;

/// Succeeds if the runtime says `RuntimeReady`. Its network need not be ready.
pub(super) fn check_ready(socket: &Path) -> Result<(), Failure> {
    let peer = socket.display().to_string();
    let answer = local::ask(&peer, async {
        let mut client = RuntimeServiceClient::new(Channel::unix(socket).await?);
        Ok(client.status(StatusRequest {}).await)
    })?;

    let reply = answer.map_err(|status| refusal(&peer, &status))?;
    let conditions = reply.into_inner().status.unwrap_or_default().conditions;

    let why_not = match conditions.iter().find(|it| it.r#type == "RuntimeReady") {
        Some(ready) if ready.status => return Ok(()),
        Some(ready) => &ready.message,
        None => "it reports no RuntimeReady condition",
    };
    Err(Failure::new(
        Reason::Unhealthy,
        format!("{peer} is not ready: {why_not}"),
    ))
}

fn refusal(peer: &str, status: &tonic::Status) -> Failure {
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
