//! Heat as a node sees it: polls for the server's software deployments and answers them, as Heat's
//! stack user or through a signed URL. Nothing is retried here; the agent's schedule does that.

use std::time::Duration;

use plimsoll_core::Failure;
use plimsoll_core::heat::{Deployment, Signal, StackResource, Transport};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;

use super::fields::JsonTable;
use super::{Credential, IdOrName, Login, Session, TokenScope, heat};
use crate::http::{Client, ErrorKind, HttpError, Method, Reply, Request, escape};

/// The listing repeats every other group's scripts; Magnum's come to some hundreds of kilobytes.
const MAX_METADATA_BYTES: usize = 8 << 20;
/// Short, because a leave must be answered within two minutes.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Polls and signals for one server.
pub struct DeploymentClient {
    client: Client,
    interface: String,
    metadata: MetadataSource,
}

enum MetadataSource {
    HeatApi(Box<ResourceApi>),
    TempUrl(Box<Request>),
}

/// One resource of a stack, reached as the user that Heat made for it.
struct ResourceApi {
    session: Session,
    path: String,
}

/// Read as a `Value`, because serde's error for a wrong type quotes it, and it may hold a password.
#[derive(Deserialize)]
struct MetadataReply {
    metadata: Value,
}

impl DeploymentClient {
    /// Contacts nothing yet. `interface` chooses among the catalog's endpoints.
    pub fn new(client: Client, transport: &Transport, interface: &str) -> Self {
        let metadata = match transport {
            Transport::HeatApi(server) => {
                MetadataSource::HeatApi(Box::new(ResourceApi::new(&client, server, interface)))
            }
            Transport::TempUrl(url) => {
                MetadataSource::TempUrl(Box::new(Request::get(url.expose_secret())))
            }
        };

        Self {
            client,
            interface: interface.to_owned(),
            metadata,
        }
    }

    /// The server's metadata, which lists its deployments. It is always an object.
    pub async fn poll(&self) -> Result<Value, Failure> {
        let metadata = self.read_metadata().await;
        metadata.map_err(|error| error.cannot("poll", "Heat"))
    }

    /// Sends a deployment's answer, in the way that the deployment asks for.
    pub async fn signal(&self, deployment: &Deployment, body: &Value) -> Result<(), Failure> {
        let signal = deployment.signal.as_ref().map_err(Failure::clone)?;

        let sent = self.send_signal(signal, body).await;
        sent.map_err(|error| error.cannot("answer the deployment", &deployment.resource))
    }

    async fn read_metadata(&self) -> Result<Value, HttpError> {
        match &self.metadata {
            MetadataSource::HeatApi(api) => {
                let request = Request::get(api.url("metadata").await?);
                let reply = api.send(with_poll_limits(request)).await?;

                let MetadataReply { metadata } = reply.json()?;
                require_object(&reply, metadata)
            }
            MetadataSource::TempUrl(request) => {
                let request = with_poll_limits(Request::clone(request));
                let reply = self.client.send(&request).await?.success()?;

                // Heat makes the object empty, and fills it when there is something to say.
                if reply.body.is_empty() {
                    return Ok(JsonTable::new().into());
                }
                require_object(&reply, reply.json()?)
            }
        }
    }

    async fn send_signal(&self, signal: &Signal, body: &Value) -> Result<(), HttpError> {
        match signal {
            Signal::Unwanted => {}
            Signal::HeatApi(resource) => {
                let api = ResourceApi::new(&self.client, resource, &self.interface);
                let request = Request::post(api.url("signal").await?);
                api.send(request.json(body).timeout(TIMEOUT)).await?;
            }
            Signal::SignedUrl { url, put } => {
                let method = if *put { Method::PUT } else { Method::POST };
                let request = Request::new(method, url.expose_secret())
                    .json(body)
                    .timeout(TIMEOUT);
                self.client.send(&request).await?.success()?;
            }
        }
        Ok(())
    }
}

fn with_poll_limits(request: Request) -> Request {
    request.max_bytes(MAX_METADATA_BYTES).timeout(TIMEOUT)
}

fn require_object(reply: &Reply, metadata: Value) -> Result<Value, HttpError> {
    if !metadata.is_object() {
        return Err(reply.error(ErrorKind::BadReply, "the reply holds no server metadata"));
    }
    Ok(metadata)
}

impl ResourceApi {
    fn new(client: &Client, resource: &StackResource, interface: &str) -> Self {
        let credential = Credential::Password {
            user: IdOrName::Id(resource.user_id.clone()),
            password: resource.password.clone(),
            scope: TokenScope::Project(IdOrName::Id(resource.project_id.clone())),
        };
        let login = Login {
            region: resource.region.clone(),
            interface: interface.to_owned(),
            ..Login::new(&resource.auth_url, credential)
        };

        // The stack's id is `NAME/UUID`, and its slash belongs to the path.
        let stack: Vec<String> = resource.stack_id.split('/').map(escape).collect();
        let name = escape(&resource.resource_name);

        Self {
            session: Session::new(client.clone(), login),
            path: format!("stacks/{}/resources/{name}", stack.join("/")),
        }
    }

    async fn url(&self, leaf: &str) -> Result<String, HttpError> {
        let endpoint = self.session.endpoint(heat::SERVICE_TYPES).await?;
        Ok(format!("{endpoint}/{}/{leaf}", self.path))
    }

    /// Gives only a success.
    async fn send(&self, request: Request) -> Result<Reply, HttpError> {
        let mut answer = self.session.send(request).await.and_then(Reply::success);

        // A wrong catalog entry is the usual cause, and nothing on the node shows where the URL
        // came from.
        if let Err(error) = &mut answer {
            let interface = &self.session.login().interface;
            error.message += &format!(" (the catalog's {interface} orchestration endpoint)");
        }
        answer
    }
}
