//! A Kubernetes API client that speaks plain JSON. Its files are read again before each request,
//! because the kubelet's certificate and a pod's token are both replaced while they are in use.

mod access;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use plimsoll_core::Failure;
use plimsoll_core::text::printable;
use serde_json::Value;

use self::access::Access;
use crate::http::{Client, Error, Kind, Method, Reply, Request};

const PAGE_SIZE: &str = "250";
const MAX_PAGES: usize = 400;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A `path` starts with `/`; names go into it through [`crate::http::escape`]. An error's
/// [`Error::status`] tells 404, 409 and 429 apart.
pub struct Kube {
    source: Source,
    connection: Mutex<Connection>,
}

#[derive(Clone, Copy, Debug)]
pub enum Patch {
    Merge,
    /// Merges lists by their key, such as conditions by `type`.
    Strategic,
}

enum Source {
    Kubeconfig(PathBuf),
    ServiceAccount { server: String },
}

struct Connection {
    access: Access,
    client: Client,
}

impl Source {
    fn read(&self) -> Result<Access, Failure> {
        match self {
            Self::Kubeconfig(path) => Access::from_kubeconfig(path),
            Self::ServiceAccount { server } => {
                Access::from_service_account(server, Path::new(SERVICE_ACCOUNT))
            }
        }
    }
}

impl Connection {
    fn new(access: Access) -> Result<Self, Failure> {
        Ok(Self {
            client: Client::through(access.proxies(), &access.tls())?,
            access,
        })
    }
}

impl Kube {
    /// Uses the file's current context. Sends nothing.
    pub fn from_kubeconfig(path: &Path) -> Result<Self, Failure> {
        Self::new(Source::Kubeconfig(path.to_owned()))
    }

    /// The pod's service account, or `None` outside a pod.
    pub fn in_cluster() -> Result<Option<Self>, Failure> {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .filter(|value: &String| !value.is_empty())
        };
        let address = variable("KUBERNETES_SERVICE_HOST").zip(variable("KUBERNETES_SERVICE_PORT"));
        let Some((host, port)) = address else {
            return Ok(None);
        };
        let host = if host.contains(':') {
            format!("[{host}]")
        } else {
            host
        };
        Self::new(Source::ServiceAccount {
            server: format!("https://{host}:{port}"),
        })
        .map(Some)
    }

    fn new(source: Source) -> Result<Self, Failure> {
        let connection = Mutex::new(Connection::new(source.read()?)?);
        Ok(Self { source, connection })
    }

    /// The context's or the pod's namespace, if it has one.
    pub fn namespace(&self) -> Option<String> {
        self.connection().access.namespace.clone()
    }

    /// The Node that the client certificate belongs to, if it is a kubelet's.
    pub fn node_name(&self) -> Option<String> {
        self.connection().access.node_name()
    }

    /// Gives the reply whatever its status; a GET is retried. `complete` adds the query, body or time limit.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        complete: impl FnOnce(Request) -> Request,
    ) -> Result<Reply, Error> {
        let is_read = method == Method::GET;
        let (client, request) = self.prepare(method, path);
        client
            .send(&complete(if is_read { request.retried() } else { request }))
            .await
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, Error> {
        let reply = self.send(Method::GET, path, |request| request).await?;
        if reply.status == 404 {
            Ok(None)
        } else {
            reply.success()?.json().map(Some)
        }
    }

    /// The items of every page. `query` holds selectors, such as `("fieldSelector", "spec.nodeName=a")`.
    pub async fn list(&self, path: &str, query: &[(&str, &str)]) -> Result<Vec<Value>, Error> {
        let mut items = Vec::new();
        self.for_each(path, query, &mut |item| items.push(item))
            .await?;
        Ok(items)
    }

    /// Like [`Self::list`], holding one page at a time.
    pub async fn for_each(
        &self,
        path: &str,
        query: &[(&str, &str)],
        take: &mut (dyn FnMut(Value) + Send),
    ) -> Result<(), Error> {
        let mut next = String::new();
        for _ in 0..MAX_PAGES {
            let paging = [("limit", PAGE_SIZE), ("continue", &next)];
            let pairs = query
                .iter()
                .chain(&paging)
                .filter(|(_, value)| !value.is_empty());
            let complete = |request| {
                pairs.fold(request, |request: Request, (name, value)| {
                    request.query(name, value)
                })
            };
            let reply = self.send(Method::GET, path, complete).await?.success()?;
            let mut page: Value = reply.json()?;
            match page.get_mut("items").map(Value::take) {
                Some(Value::Array(items)) => items.into_iter().for_each(&mut *take),
                Some(Value::Null) => {}
                _ => return Err(reply.error(Kind::BadReply, "the reply is not a list")),
            }
            match page["metadata"]["continue"].as_str().unwrap_or_default() {
                "" => return Ok(()),
                token if token == next => {
                    return Err(reply.error(Kind::BadReply, "the next page is this page again"));
                }
                token => next = token.to_owned(),
            }
        }
        Err(Error {
            kind: Kind::BadReply,
            message: format!("GET {path}: more than the limit of {MAX_PAGES} pages"),
        })
    }

    /// `path` is the collection's.
    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, Error> {
        self.write(Method::POST, path, "application/json", object)
            .await
    }

    /// Fails with 409 if the object's `resourceVersion` is no longer the stored one.
    pub async fn put(&self, path: &str, object: &Value) -> Result<Value, Error> {
        self.write(Method::PUT, path, "application/json", object)
            .await
    }

    pub async fn patch(&self, path: &str, kind: Patch, patch: &Value) -> Result<Value, Error> {
        let content_type = match kind {
            Patch::Merge => "application/merge-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
        };
        self.write(Method::PATCH, path, content_type, patch).await
    }

    /// `false` if it was gone already.
    pub async fn delete(&self, path: &str) -> Result<bool, Error> {
        let reply = self.send(Method::DELETE, path, |request| request).await?;
        if reply.status == 404 {
            Ok(false)
        } else {
            reply.success().map(|_| true)
        }
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        kind: &'static str,
        body: &Value,
    ) -> Result<Value, Error> {
        self.send(method, path, |request| request.body(kind, body.to_string()))
            .await?
            .success()?
            .json()
    }

    fn prepare(&self, method: Method, path: &str) -> (Client, Request) {
        let mut connection = self.connection();
        // A certificate and its key may be caught half replaced; the last good pair serves meanwhile.
        if let Err(failure) = self.refresh(&mut connection) {
            tracing::warn!(
                "using the Kubernetes credentials read earlier: {}",
                printable(&failure.message)
            );
        }
        (
            connection.client.clone(),
            connection.access.request(method, path),
        )
    }

    fn refresh(&self, connection: &mut Connection) -> Result<(), Failure> {
        let access = self.source.read()?;
        if access != connection.access {
            *connection = Connection::new(access)?;
        }
        Ok(())
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
