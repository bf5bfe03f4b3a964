//! Polls and signals as Heat's stack user, or through a signed URL.

use plimsoll_core::Failure;
use plimsoll_core::heat::{Deployment, Signal, StackResource, Transport};
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::http::{Client, Error, Kind, Method, Reply, Request, escape};
use crate::openstack::{Credential, Login, Named, Scope, Session};

/// The listing repeats every other group's scripts; Magnum's come to some hundreds of kilobytes.
const MAX_METADATA_BYTES: usize = 8 << 20;
/// Short, because a leave must be answered within two minutes.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15);

pub struct Heat {
    client: Client,
    interface: String,
    source: Source,
}

enum Source {
    Api(Box<ResourceApi>),
    Url(Request),
}

struct ResourceApi {
    session: Session,
    path: String,
}

impl Heat {
    /// Contacts nothing yet. `interface` chooses among the catalog's endpoints.
    pub fn new(client: Client, transport: &Transport, interface: &str) -> Self {
        let source = match transport {
            Transport::HeatApi(server) => {
                Source::Api(Box::new(ResourceApi::new(&client, server, interface)))
            }
            Transport::TempUrl(url) => Source::Url(Request::get(url.expose_secret())),
        };
        Self {
            client,
            interface: interface.to_owned(),
            source,
        }
    }

    /// The server's metadata, which lists its deployments.
    pub async fn poll(&self) -> Result<Value, Failure> {
        let limited = |request: Request| request.max_bytes(MAX_METADATA_BYTES).timeout(TIMEOUT);
        let (reply, pointer) = match &self.source {
            Source::Api(api) => (
                api.send("metadata", |url| limited(Request::get(url))).await,
                "/metadata",
            ),
            Source::Url(request) => (
                self.client
                    .send(&limited(request.clone()))
                    .await
                    .and_then(Reply::success),
                "",
            ),
        };
        let metadata = reply.and_then(|reply| {
            // Heat makes the object empty, and fills it when there is something to say.
            let mut body = if reply.body.is_empty() {
                serde_json::json!({})
            } else {
                reply.json()?
            };
            let metadata = body
                .pointer_mut(pointer)
                .filter(|metadata| metadata.is_object())
                .map(Value::take);
            metadata
                .ok_or_else(|| reply.error(Kind::BadReply, "the reply holds no server metadata"))
        });
        metadata.map_err(|error| error.cannot("poll", "Heat"))
    }

    pub async fn signal(&self, deployment: &Deployment, body: &Value) -> Result<(), Failure> {
        let request = |method, url: &str| Request::new(method, url).json(body).timeout(TIMEOUT);
        let sent = match deployment.signal.as_ref().map_err(Clone::clone)? {
            Signal::Unwanted => return Ok(()),
            Signal::HeatApi(resource) => {
                let api = ResourceApi::new(&self.client, resource, &self.interface);
                api.send("signal", |url| request(Method::POST, url)).await
            }
            Signal::SignedUrl { url, put } => {
                let request = request(
                    if *put { Method::PUT } else { Method::POST },
                    url.expose_secret(),
                );
                self.client.send(&request).await.and_then(Reply::success)
            }
        };
        sent.map(drop)
            .map_err(|error| error.cannot("answer the deployment", &deployment.resource))
    }
}

impl ResourceApi {
    fn new(client: &Client, resource: &StackResource, interface: &str) -> Self {
        let credential = Credential::Password {
            user: Named::Id(resource.user_id.clone()),
            password: resource.password.clone(),
            scope: Scope::Project(Named::Id(resource.project_id.clone())),
        };
        let mut login = Login::new(&resource.auth_url, credential);
        login.region.clone_from(&resource.region);
        login.interface = interface.to_owned();
        let stack: Vec<String> = resource.stack_id.split('/').map(escape).collect();
        let path = format!(
            "stacks/{}/resources/{}",
            stack.join("/"),
            escape(&resource.resource_name)
        );
        Self {
            session: Session::new(client.clone(), login),
            path,
        }
    }

    async fn send(
        &self,
        leaf: &str,
        request: impl FnOnce(&str) -> Request,
    ) -> Result<Reply, Error> {
        let endpoint = self.session.endpoint(&["orchestration"]).await?;
        let reply = self
            .session
            .send(request(&format!("{endpoint}/{}/{leaf}", self.path)))
            .await;
        // A wrong catalog entry is the usual cause, and nothing on the node shows where the URL came from.
        reply.and_then(Reply::success).map_err(|error| {
            let origin = format!(
                "the catalog's {} orchestration endpoint",
                self.session.login().interface
            );
            Error {
                message: format!("{error} ({origin})"),
                ..error
            }
        })
    }
}
